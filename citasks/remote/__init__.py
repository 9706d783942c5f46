"""Runs cells elsewhere: in a container, in a CI provider's matrix, or on a Slurm cluster."""
