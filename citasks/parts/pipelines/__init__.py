"""Tells a CI provider which jobs to run, and for which event."""
