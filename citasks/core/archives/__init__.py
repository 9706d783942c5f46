"""Unpacks archives over a folder, and keeps a record of which files there are ours."""
