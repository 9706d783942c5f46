"""Opens the lock files that all users and runs of a host share, whichever cache each of them has."""

import os
import stat
from contextlib import suppress
from pathlib import Path

from citasks.core.base import host
from citasks.core.base.errors import CitasksError

DEFAULT_FOLDER = f"{host.SHARED_FOLDER}/citasks-locks"
FLAGS = host.PLAIN_FILE_ONLY


def folder() -> Path:
    return Path(os.environ.get("CITASKS_LOCKS") or DEFAULT_FOLDER).absolute()


def make_shared(path: Path) -> None:
    """Make a folder in which every user can create files, unless it is there."""
    with suppress(FileExistsError):
        path.mkdir(parents=True)
        path.chmod(0o1777)


def open_or_create(path: Path, title: str) -> int:
    """Open a lock file, and return its descriptor. A new one can be written by every user."""
    next_step = "Set CITASKS_LOCKS, for every user of this host, to a folder that all can write to."
    try:
        make_shared(path.parent)
        # Two steps, as Linux refuses O_CREAT on another user's file in a sticky folder.
        try:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL | FLAGS)
            os.chmod(descriptor if os.chmod in os.supports_fd else path, 0o666)  # noqa: PTH101
        except FileExistsError:
            descriptor = os.open(path, (os.O_RDWR if os.access(path, os.W_OK) else os.O_RDONLY) | FLAGS)
    except OSError as error:
        raise CitasksError(f"Cannot open the {title} {path}: {error.strerror}.", next_step) from None
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode) or status.st_nlink != 1:
        os.close(descriptor)
        raise CitasksError(f"The {title} {path} is not a plain file.", "Delete it.")
    return descriptor
