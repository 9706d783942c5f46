"""Runs cells and checks from start to end, and records their results."""
