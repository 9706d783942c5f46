"""Reads loss curves as scripts and spreadsheets save them, and compares them with baselines, as tests."""
