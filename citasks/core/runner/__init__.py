"""Runs a suite in an environment, and accounts for every test that it collected."""
