"""Keeps what an earlier attempt at a run has proven."""
