"""The default skeleton tracker: limb templates and a shape prior."""
