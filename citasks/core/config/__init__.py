"""Reads `[tool.citasks]` once, into frozen, typed cells."""
