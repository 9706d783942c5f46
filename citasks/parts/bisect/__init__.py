"""Finds the package, commit or test that makes a test fail. Start reading at `run.bisect`."""
