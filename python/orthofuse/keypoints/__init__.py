"""Keypoint data types, with no file access."""
