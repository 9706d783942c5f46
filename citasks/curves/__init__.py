"""Loss curves as tests: read as scripts and spreadsheets save them, compared, and kept for plots."""
