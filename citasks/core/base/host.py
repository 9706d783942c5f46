"""All that depends on the operating system: locks, the layout of an environment, and ending processes."""

import fcntl
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

Lockable = int | IO[Any]

# The signals by which a terminal or a CI agent asks a program to stop, beside Ctrl-C's.
STOP_SIGNALS = (signal.SIGTERM, signal.SIGHUP)
KEYBOARD_SIGNALS = (signal.SIGINT, signal.SIGQUIT)


def lock(file: Lockable, *, shared: bool = False) -> None:
    """Wait for a file's lock. It lasts until every process that has inherited the file has closed it."""
    fcntl.flock(file, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)


def try_lock(file: Lockable, *, shared: bool = False) -> bool:
    try:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def unlock(file: Lockable) -> None:
    fcntl.flock(file, fcntl.LOCK_UN)


def claim_alone(file: Lockable) -> None:
    """Raise OSError unless no other process, in any container, has the file open. Only Linux can tell."""
    if sys.platform != "linux":
        raise OSError("this system cannot tell who has a file open")
    fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # the default would kill us if another process opens it
    fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)


def programs_in(environment: Path) -> Path:
    return environment / "bin"


def python_in(environment: Path) -> Path:
    return programs_in(environment) / "python"


def environment_of(python: Path) -> Path:
    return python.parent.parent


def site_packages_in(environment: Path) -> list[Path]:
    return list(environment.glob("lib/python*/site-packages"))


def end_group(leader: int, *, gently: bool) -> None:
    """End a process that was started in a session of its own, and the others of its group."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGTERM if gently else signal.SIGKILL)


def is_hangup_ignored() -> bool:
    """Say whether this process runs under nohup."""
    return signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
