"""`citasks init`: vendors citasks into a project, and drafts its configuration."""
