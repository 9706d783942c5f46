"""Writes index.html: one file that holds its data, its style and its script, and needs no network."""
