"""The default box tracker: correlation filters for overlapping parts."""
