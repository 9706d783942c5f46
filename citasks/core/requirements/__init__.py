"""Reads requirement files as pip does, and adjusts their lines without touching the files."""
