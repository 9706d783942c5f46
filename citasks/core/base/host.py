"""All that depends on the operating system: locks, the layout of an environment, and ending processes."""

import fcntl
import os
import platform
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

if TYPE_CHECKING:
    import psutil  # the functions import it late, as it slows the start of every command

Lockable = int | IO[Any]

SYSTEMS = {"linux": "Linux", "linux-arm": "Linux on Arm", "macos": "macOS", "windows": "Windows"}

# The signals by which a terminal or a CI agent asks a program to stop, beside Ctrl-C's.
STOP_SIGNALS = (signal.SIGTERM, signal.SIGHUP)
KEYBOARD_SIGNALS = (signal.SIGINT, signal.SIGQUIT)


def name_system() -> str:
    """Name this machine's system as the axis `os` does."""
    if sys.platform == "linux" and platform.machine() == "aarch64":
        return "linux-arm"
    return {"darwin": "macos", "win32": "windows"}.get(sys.platform, sys.platform)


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


def send_signal(pid: int, number: int) -> None:
    """Signal a process, unless it has ended."""
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


def was_terminated(exit_code: int) -> bool:
    """Say whether a process died of the signal that a scheduler sends to all of a job that it cancels."""
    return exit_code == -signal.SIGTERM


def was_killed(exit_code: int) -> bool:
    return exit_code == -signal.SIGKILL


class ProcessTree:
    """The processes that are now below `ancestor`. With `top`, only that one of them and those below it.

    A `top` that has ended, or whose number has gone to a stranger, gives an empty tree.
    """

    def __init__(self, ancestor: int, top: int | None = None) -> None:
        import psutil

        self._members: list[psutil.Process] = []  # parents come before their children
        with suppress(psutil.Error):
            self._members = _find_members(ancestor, top)

    @property
    def is_empty(self) -> bool:
        return not self._members

    def kill(self) -> None:
        import psutil

        for member in self._members:
            with suppress(psutil.Error):
                member.kill()

    def list_open_files(self) -> list[Path]:
        import psutil

        paths: list[Path] = []
        for member in self._members:
            with suppress(psutil.Error, OSError):
                paths += [Path(file.path) for file in member.open_files()]
        return paths

    def wait(self, seconds: float) -> None:
        import psutil

        psutil.wait_procs(self._members, seconds)

    def signal_in_turn(
        self, number: int, is_wanted: Callable[[int, int], bool], *, most: int, pause: float
    ) -> None:
        """Signal those of the first `most` members for whose pid and parent's pid `is_wanted` holds."""
        import psutil

        for member in self._members[:most]:
            with suppress(psutil.Error):
                if is_wanted(member.pid, member.ppid()):
                    member.send_signal(number)
                    time.sleep(pause)

    def sum_processor_seconds(self) -> float:
        """Add up the time that the members have computed for, with their children that have ended."""
        import psutil

        total = 0.0
        for member in self._members:
            with suppress(psutil.Error):
                times = member.cpu_times()
                total += times.user + times.system + times.children_user + times.children_system
        return total


def _find_members(ancestor: int, top: int | None) -> list["psutil.Process"]:
    import psutil

    descendants: list[psutil.Process] = psutil.Process(ancestor).children(recursive=True)
    if top is None:
        return descendants
    for descendant in descendants:
        if descendant.pid == top and descendant.status() != psutil.STATUS_ZOMBIE:
            return [descendant, *descendant.children(recursive=True)]
    return []


def is_hangup_ignored() -> bool:
    """Say whether this process runs under nohup."""
    return signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
