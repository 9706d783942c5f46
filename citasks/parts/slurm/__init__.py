"""Runs cells as a Slurm job array."""
