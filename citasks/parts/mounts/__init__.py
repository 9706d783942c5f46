"""Mounts the shares, buckets and folders that suites need."""
