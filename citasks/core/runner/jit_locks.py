"""Removes the lock that torch leaves when it is killed while it builds an extension just in time.

torch waits for ever for that file to go. A live build keeps it open, which is how the two are told apart.
"""

import os
from contextlib import suppress
from pathlib import Path

from citasks.core.base import console, host
from citasks.core.runner.job import SuiteJob


def remove_dead_locks(job: SuiteJob) -> list[Path]:
    """Remove the locks of dead builds and nothing else. Returns the locks that may be in use."""
    locks: list[Path] = []
    with suppress(OSError):  # a home that this user may not read
        locks = _find_locks(job)
    for lock in locks:
        with suppress(OSError):  # it is open, another user's, or on a file system that cannot tell
            _remove_unless_open(lock)
    return [lock for lock in locks if os.path.lexists(lock)]


def _find_locks(job: SuiteJob) -> list[Path]:
    configured = job.variables.get("TORCH_EXTENSIONS_DIR")
    if configured:
        return list((job.cwd / configured).glob("*/lock"))
    home = job.variables.get("HOME") or os.path.expanduser("~")  # noqa: PTH111 (Path.home may raise)
    folder = Path(job.variables.get("XDG_CACHE_HOME") or f"{home}/.cache", "torch_extensions")
    # Newer releases of torch add a level, such as py311_cu118.
    return [*folder.glob("*/lock"), *folder.glob("*/*/lock")]


def _remove_unless_open(lock: Path) -> None:
    with lock.open("rb") as file:
        host.claim_alone(file)
        is_still_there = os.path.samestat(os.fstat(file.fileno()), lock.stat())
        if is_still_there and not file.read(1):  # torch's is empty
            lock.unlink()
            console.say(f"Removed {lock}, which a killed build of a torch extension had left.")
