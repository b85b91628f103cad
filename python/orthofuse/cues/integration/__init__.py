"""The integration loop: strategies, scheduling, budgets and convergence checks."""
