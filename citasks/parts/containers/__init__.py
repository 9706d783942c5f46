"""Runs cells in containers, and builds, caches and prunes their images."""
