"""Keeps two lock files for each target: one to change it, and one that the runs which use it share.

The second also holds a note that says whether a run made the mount.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum
from pathlib import Path

from citasks.core.base import console, files, host, host_locks


class Note(bytes, Enum):
    STAYS = b""
    RUN_IS_MOUNTING = b"mounting"
    RUN_HAS_MOUNTED = b"mounted"


@contextmanager
def changing(target: Path) -> Iterator[None]:
    """Give one process at a time the right to mount or unmount at `target`."""
    with _open_lock(target, "gate") as gate:
        if not take_if_free(gate):
            console.warn(f"waiting for another citasks run that is mounting {target}")
            host.lock(gate)
        yield


@contextmanager
def using(target: Path) -> Iterator[int]:
    """Count as a user of `target` for as long as any process has the descriptor that this yields."""
    with _open_lock(target, "users") as users:
        host.lock(users, shared=True)
        yield users


def take_if_free(descriptor: int) -> bool:
    """Give up our share of a lock, and take all of it if nobody else has one."""
    host.unlock(descriptor)
    return host.try_lock(descriptor)


def read_note(target: Path) -> Note:
    with _open_lock(target, "users") as users:
        written = os.read(users, 100)
    return next((note for note in Note if note.value == written), Note.STAYS)


def write_note(target: Path, note: Note) -> None:
    with _open_lock(target, "users") as users:
        os.ftruncate(users, os.write(users, note.value))


@contextmanager
def _open_lock(target: Path, role: str) -> Iterator[int]:
    path = host_locks.folder() / f"mount-{files.digest(target)}.{role}.lock"
    descriptor = host_locks.open_or_create(path, "mount lock")
    try:
        yield descriptor
    finally:
        os.close(descriptor)
