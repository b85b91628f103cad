"""Fusion of estimates: objectives, solvers and results."""
