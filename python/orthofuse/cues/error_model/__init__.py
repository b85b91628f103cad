"""The error model of partial results, its calibration and its file format."""
