"""Stores results, merges them, and writes what is made from them: JUnit, the summary and the durations."""
