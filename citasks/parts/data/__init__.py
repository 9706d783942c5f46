"""Fetches the files, models and git repositories that suites need."""
