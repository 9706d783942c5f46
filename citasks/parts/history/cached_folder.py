"""Names the folder in the cache that holds a checkout's history."""

from pathlib import Path

from citasks.core.base import cache, files


def cached_history(root: Path) -> Path:
    """Return the folder for the project at `root`, creating it."""
    return cache.lasting_folder("history", f"{root.name[:40]}-{files.digest(root)}")
