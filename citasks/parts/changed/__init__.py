"""Leaves out the suites that no change since a git ref affects."""
