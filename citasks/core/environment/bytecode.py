"""Keeps the bytecode that a run compiled, so that a remade environment does not compile torch again.

uv links files from its cache, so they keep their times and old bytecode stays valid. Python checks that
for itself, and replaces what does not fit.
"""

import os
from contextlib import ExitStack, suppress
from pathlib import Path

from citasks.core.base import cache, files, host


def carry_over(python: str, lock: str, packages: Path, held: ExitStack) -> None:
    """Give a new environment the bytecode of the last with this lock, and save its own once `held` ends."""
    key = files.digest(python, lock)
    held.callback(_save, key, packages)
    with cache.open_entry("bytecode", key) as entry:
        _link(entry.path, packages, add_folders=False)  # any folder in site-packages can be imported


def _save(key: str, packages: Path) -> None:
    with suppress(OSError), cache.open_entry("bytecode", key) as entry:
        _link(packages, entry.path, add_folders=True)


def _link(source: Path, target: Path, *, add_folders: bool) -> None:
    for folder, _, names in os.walk(source):
        if not folder.endswith("__pycache__"):
            continue
        twin = target / host.relative_path(folder, source)
        with suppress(OSError):  # no hard links here: the next run is slower, and no more
            twin.mkdir(parents=add_folders, exist_ok=True)
            for name in set(names).difference(os.listdir(twin)):  # noqa: PTH208
                if "-pytest-" not in name:  # pytest's own has the path of its environment in it
                    os.link(f"{folder}/{name}", f"{twin}/{name}")
