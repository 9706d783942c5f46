"""Keeps a lock file for each device, shared by all users of the host.

The kernel frees it when its owner dies.
"""

import getpass
import os
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from citasks.core.base import host, host_locks
from citasks.core.base.gpu_vendors.base import Device

NOTE_BYTES = 300


def take(device: Device) -> int | None:
    """Take the device's lock, and return its descriptor. Returns None if another run has it."""
    descriptor = host_locks.open_or_create(_locate_lock(device), "device lock")
    if not host.try_lock(descriptor, shared=False):
        os.close(descriptor)
        return None
    with suppress(OSError):  # the lock holds without its note
        os.write(descriptor, _describe_this_run().encode(errors="replace")[:NOTE_BYTES].ljust(NOTE_BYTES))
    return descriptor


def release(descriptor: int) -> None:
    host.unlock(descriptor)  # closing is not enough while a child has a copy
    os.close(descriptor)


def owner(device: Device) -> str | None:
    """Say who has the device's lock. This creates and changes nothing."""
    try:
        descriptor = os.open(_locate_lock(device), os.O_RDONLY | host_locks.FLAGS)
    except OSError:
        return None
    try:
        if host.try_lock(descriptor, shared=True):
            return None
        note = os.read(descriptor, NOTE_BYTES).decode(errors="replace")
        return "".join(filter(str.isprintable, note)).strip() or "another citasks run"
    finally:
        os.close(descriptor)


def _locate_lock(device: Device) -> Path:
    return host_locks.folder() / f"{device.vendor}-{quote(device.id, safe='')}.lock"


def _describe_this_run() -> str:
    user = str(host.user_id())
    with suppress(KeyError, OSError):  # a container may have no name for it
        user = getpass.getuser()
    return f"citasks (pid {os.getpid()}, user {user}, since {time.strftime('%F %T')}, in {Path.cwd()})"
