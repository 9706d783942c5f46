"""What containers and Slurm share: sending cells to run elsewhere, and gathering their reports."""
