"""Makes the environment of a cell, proves it, and keeps it for the next run."""
