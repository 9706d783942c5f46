"""Signals, kills and measures a set of running processes.

psutil is imported late, as it would slow the start of every command.
"""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from citasks.core.base import host


class ProcessTree:
    """The processes of `pids` that are alive. With `top`, only that one of them and those below it.

    A `top` that has ended, or whose number has gone to a stranger, gives an empty tree.
    """

    def __init__(self, pids: Iterable[int], top: int | None = None) -> None:
        import psutil

        self._members: list[psutil.Process] = []  # parents come before their children
        for pid in pids:
            with suppress(psutil.Error):
                if top is None:
                    self._members.append(psutil.Process(pid))
                elif pid == top and (process := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE:
                    self._members = [process, *process.children(recursive=True)]

    @property
    def is_empty(self) -> bool:
        return not self._members

    def kill(self) -> None:
        for member in self._members:
            if member.is_running():  # and its number is not a stranger's by now
                host.kill(member.pid)

    def describe(self) -> list[str]:
        import psutil

        lines = []
        for member in self._members:
            with suppress(psutil.Error):
                lines.append(f"{member.pid} {' '.join(member.cmdline())[:200]}")
        return lines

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
                    host.send_signal(member.pid, number)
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


def list_descendants(ancestor: int) -> list[int]:
    import psutil

    with suppress(psutil.Error):
        return [process.pid for process in psutil.Process(ancestor).children(recursive=True)]
    return []
