"""Keeps a lock file for each device, shared by all users of the host.

The kernel frees it when its owner dies.
"""

import fcntl
import os
import pwd
import stat
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from citasks.errors import CitasksError
from citasks.gpu_vendors.base import Device

DEFAULT_FOLDER = "/tmp/citasks-locks"  # not TMPDIR, which CI agents set for each job
NOTE_BYTES = 300
FLAGS = os.O_NOFOLLOW | os.O_NONBLOCK


def folder() -> Path:
    return Path(os.environ.get("CITASKS_LOCKS") or DEFAULT_FOLDER).absolute()


def take(device: Device) -> int | None:
    """Take the device's lock, and return its descriptor. Returns None if another run has it."""
    descriptor = _open_or_create(_path(device))
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    with suppress(OSError):  # the lock holds without its note
        os.pwrite(descriptor, _note().encode(errors="replace")[:NOTE_BYTES].ljust(NOTE_BYTES), 0)
    return descriptor


def release(descriptor: int) -> None:
    fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing is not enough while a child has a copy
    os.close(descriptor)


def owner(device: Device) -> str | None:
    """Say who has the device's lock. This creates and changes nothing."""
    try:
        descriptor = os.open(_path(device), os.O_RDONLY | FLAGS)
    except OSError:
        return None
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        note = os.read(descriptor, NOTE_BYTES).decode(errors="replace")
        return "".join(filter(str.isprintable, note)).strip() or "another citasks run"
    finally:
        os.close(descriptor)
    return None


def _path(device: Device) -> Path:
    return folder() / f"{device.vendor}-{quote(device.id, safe='')}.lock"


def _note() -> str:
    user = str(os.getuid())
    with suppress(KeyError):  # a container may have no name for it
        user = pwd.getpwuid(os.getuid()).pw_name
    return f"citasks (pid {os.getpid()}, user {user}, since {time.strftime('%F %T')}, in {Path.cwd()})"


def _open_or_create(path: Path) -> int:
    next_step = "Set CITASKS_LOCKS, for every user of this host, to a folder that all can write to."
    try:
        _make_shared_folder(path.parent)
        # Two steps, as Linux refuses O_CREAT on another user's file in a sticky folder.
        try:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL | FLAGS)
            os.fchmod(descriptor, 0o666)
        except FileExistsError:
            descriptor = os.open(path, (os.O_RDWR if os.access(path, os.W_OK) else os.O_RDONLY) | FLAGS)
    except OSError as error:
        raise CitasksError(f"Cannot open the device lock {path}: {error.strerror}.", next_step) from None
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode) or status.st_nlink != 1:
        os.close(descriptor)
        raise CitasksError(f"The device lock {path} is not a plain file.", "Delete it.")
    return descriptor


def _make_shared_folder(path: Path) -> None:
    with suppress(FileExistsError):
        path.mkdir(parents=True)
        path.chmod(0o1777)
