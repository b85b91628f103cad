"""Fit an error model from runs of the integration loop."""
