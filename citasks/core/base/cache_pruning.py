"""Keeps the cache within its limits of age and size."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from citasks.core.base import cache, console
from citasks.core.base.errors import CitasksError

KEPT_DAYS = 30
KEPT_GB = 50

Inode = tuple[int, int]  # a device, and a number on it


class Usage(NamedTuple):
    path: Path
    last_used: float
    size: int  # in bytes, without the files that are counted for another entry


class _Inventory(NamedTuple):
    path: Path
    last_used: float
    sizes: dict[Inode, int]

    def usage(self, counted: set[Inode]) -> Usage:
        size = sum(length for inode, length in self.sizes.items() if inode not in counted)
        return Usage(self.path, self.last_used, size)


def prune(
    days: float, size: float, *, dry_run: bool
) -> Iterator[tuple[Usage, Literal["removed", "in use", "kept"]]]:
    """Keep the entries that were used within `days` and fit into `size` bytes, the last used first.

    Yields each entry with what became of it. Environments share files by hard links, and such a file counts
    once: for an entry that stays, if there is one.
    """
    found = sorted(_take_inventories(), key=lambda entry: entry.last_used, reverse=True)
    in_use = set()
    all_sizes = {inode: length for entry in found for inode, length in entry.sizes.items()}
    if sum(all_sizes.values()) >= size:
        in_use = {entry.path for entry in found if not cache.remove_if_unused(entry.path, dry_run=True)}
    counted: set[Inode] = set()
    total, unwanted = 0, []
    for entry in sorted(found, key=lambda entry: entry.path not in in_use):  # those in use come first
        usage = entry.usage(counted)
        is_wanted = time.time() - entry.last_used < days * cache.DAY and total + usage.size < size
        if is_wanted or entry.path in in_use:
            counted.update(entry.sizes)
            total += usage.size
            yield usage, "kept" if is_wanted else "in use"
        else:
            unwanted.append(entry)
    for entry in unwanted:
        usage = entry.usage(counted)
        counted.update(entry.sizes)
        yield usage, "removed" if cache.remove_if_unused(entry.path, dry_run) else "in use"
    if not dry_run:
        cache.remove_spare_locks()


def prune_daily() -> None:
    """Prune the cache, unless that was done within a day. No failure of it is the run's."""
    with suppress(OSError, CitasksError):
        marker = cache.folder() / "last-pruned"
        if not marker.exists() or abs(time.time() - marker.stat().st_mtime) > cache.DAY:
            marker.touch()
            list(prune(KEPT_DAYS, size_limit() * 1e9, dry_run=False))


def size_limit() -> float:
    """Return how many GB the cache may hold."""
    text = os.environ.get("CITASKS_CACHE_SIZE") or str(KEPT_GB)
    with suppress(ValueError):
        if float(text) >= 0:
            return float(text)
    console.warn(f"CITASKS_CACHE_SIZE is {text!r}, which is no number of GB; going on with {KEPT_GB}")
    return KEPT_GB


def _take_inventories() -> Iterator[_Inventory]:
    for path in (path for kind in cache.kinds() for path in cache.entry_paths(kind)):
        with suppress(FileNotFoundError):  # another run is replacing it
            members = (Path(parent, name).lstat() for parent, _, names in os.walk(path) for name in names)
            sizes = {(member.st_dev, member.st_ino): member.st_size for member in members}
            yield _Inventory(path, path.lstat().st_mtime, sizes)
