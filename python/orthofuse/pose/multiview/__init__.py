"""3-D poses from several calibrated cameras. The search is in `rust/pose/src/multiview/`."""
