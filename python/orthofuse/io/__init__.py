"""Readers and writers. Nothing is re-exported, so that a module imports only its own libraries."""
