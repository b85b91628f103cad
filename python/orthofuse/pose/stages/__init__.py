"""The stages of `fuse_poses`. Each is a function of immutable inputs; none calls another."""
