"""Stores results, merges them, and writes all that is made from them: JUnit, the summary and the page."""
