"""Filter, smooth and fit whole logs."""
