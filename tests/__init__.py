"""A regular package, so that no installed `tests` package takes precedence."""
