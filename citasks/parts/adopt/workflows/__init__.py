"""Drafts the table from the GitHub workflows of a project. Their text is read, and none of it is run."""
