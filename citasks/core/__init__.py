"""Runs a cell, and knows of no feature beyond that. Start reading at `run.run_cell`."""
