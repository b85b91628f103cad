"""Numeric routines that several applications share. They depend on NumPy and SciPy alone."""
