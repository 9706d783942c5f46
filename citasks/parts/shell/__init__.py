"""`exec`: a command or a shell in a cell's environment."""
