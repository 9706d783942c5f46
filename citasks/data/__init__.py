"""Provides data for tests: downloads, archives and mounts."""
