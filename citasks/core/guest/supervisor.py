"""Runs a command, then ends every process that it left. It does so early when its own stdin closes,
which is how tests stop even after citasks is killed.

Usage: supervisor.py OUTPUT_FILE PSUTIL_FOLDER COMMAND... It prints how the command ended, as JSON.
The folder is empty on Linux, where /proc serves.
"""

import contextlib
import importlib
import json
import os
import select
import signal
import sys
import time
from typing import Callable, Collection, Dict, List, Optional, Set, Tuple

LINGER_SECONDS = 0.5  # for helpers that exit by themselves when their parent has
RANK_SECONDS = 15.0  # for other ranks to finish their own pytest session
TERMINATE_SECONDS = 0.5
KILL_SECONDS = 30.0  # freeing a GPU's memory takes a while
PR_SET_CHILD_SUBREAPER = 36
START_TIME = 19  # its place in a process's status

_elders: Set[Tuple[str, int]] = set()  # processes older than this one, of which a large host has thousands


def adopt_orphans() -> None:
    """Become the parent of whatever a descendant orphans, so that no daemon gets out of sight."""
    import ctypes

    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


class _Strays:
    """Finds a command's processes on macOS, which has no /proc, and where orphans cannot be adopted.

    They are those that have inherited a variable or the command's process group, and all below those.
    """

    def __init__(self, psutil_folder: str) -> None:
        sys.path.append(psutil_folder)
        self._psutil = importlib.import_module("psutil")
        # psutil raises the first two when macOS withholds the command or the variables of some process.
        self._failures = (OSError, SystemError, self._psutil.Error)
        self._mark = "CITASKS_SUPERVISOR_" + os.urandom(8).hex()
        os.environ[self._mark] = "1"
        self.group = 0

    def list_pids(self) -> List[int]:
        found: Set[int] = set()
        for process in self._psutil.process_iter():
            with contextlib.suppress(*self._failures):
                is_ours = os.getpgid(process.pid) == self.group or self._mark in process.environ()
                if is_ours and process.status() != self._psutil.STATUS_ZOMBIE:
                    found.update(member.pid for member in (process, *process.children(recursive=True)))
        return sorted(found - {os.getpid()})

    def describe(self, pid: int) -> str:
        with contextlib.suppress(*self._failures):
            return " ".join(self._psutil.Process(pid).cmdline())
        return ""


_strays: Optional[_Strays] = None


def _describe(pid: int) -> str:
    return _strays.describe(pid) if _strays else read_proc(str(pid), "cmdline").replace("\0", " ")


def descendants(spared: Collection[int] = ()) -> List[int]:
    """List the processes below this one, apart from those in `spared` and below them."""
    has_children = _reap()
    if _strays:
        return _strays.list_pids()
    return unreaped_descendants(spared) if has_children else []


def unreaped_descendants(spared: Collection[int]) -> List[int]:
    """List the processes below this one, with the dead ones whose exit codes no one has waited for."""
    children: Dict[int, List[int]] = {}
    born = int(_read_status("self")[START_TIME])
    for entry in os.scandir("/proc"):
        key = (entry.name, entry.inode())
        status = _read_status(entry.name) if entry.name.isdigit() and key not in _elders else None
        if status and int(status[START_TIME]) < born:
            _elders.add(key)
        elif status:
            children.setdefault(int(status[1]), []).append(int(entry.name))
    found = [os.getpid()]
    for parent in found:
        found.extend(child for child in children.pop(parent, ()) if child not in spared)
    return found[1:]


def end_leftovers(
    folder: str, spared: Collection[int] = (), hurried: Callable[[], bool] = lambda: False
) -> List[str]:
    """End what a finished process left running, and describe each such leak."""

    def has_work_left(pid: int) -> bool:
        """Spare another rank, and torch's helper, which empties /dev/shm two seconds after its last user."""
        is_rank = os.path.exists(os.path.join(folder, "rank.{}".format(pid)))
        return is_rank or _describe(pid).startswith("torch_shm_manager")

    if not descendants(spared):
        return []
    _wait_until(lambda: hurried() or not any(map(has_work_left, descendants(spared))), RANK_SECONDS)
    _wait_until(lambda: hurried() or not descendants(spared), LINGER_SECONDS)
    leaked = descendants(spared)
    leaks = ["{} {}".format(pid, _describe(pid)[:200]) for pid in leaked]
    end_descendants(spared)
    return [leak.strip() for leak in leaks]


def end_descendants(spared: Collection[int] = ()) -> None:
    _send_signal(descendants(spared), signal.SIGTERM)
    _wait_until(lambda: not descendants(spared), TERMINATE_SECONDS)
    _wait_until(lambda: not _send_signal(descendants(spared), signal.SIGKILL), KILL_SECONDS)


def exit_code(status: int) -> int:
    return -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)


def _reap() -> bool:
    """Collect the children that have exited. Says whether any other remains."""
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def read_proc(pid: str, name: str) -> str:
    try:
        with open("/proc/{}/{}".format(pid, name), "rb") as file:
            return file.read().decode(errors="replace")
    except OSError:
        return ""


def _read_status(pid: str) -> List[str]:
    return read_proc(pid, "stat").rpartition(")")[2].split()


def _send_signal(pids: List[int], number: int) -> int:
    sent = 0
    for pid in pids:
        try:
            os.kill(pid, number)
        except (ProcessLookupError, PermissionError):
            continue
        sent += 1
    return sent


def _wait_until(condition: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)


def _is_dismissed() -> bool:
    return bool(select.select([0], [], [], 0)[0])


def _spawn(command: List[str], output_file: str) -> int:
    output = os.open(output_file, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
    redirections = [
        (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
        (os.POSIX_SPAWN_DUP2, output, 1),
        (os.POSIX_SPAWN_DUP2, output, 2),
    ]
    restored = [signal.SIGXFSZ]  # Python ignores it, and children would inherit that
    return os.posix_spawnp(
        command[0], command, os.environ, file_actions=redirections, setpgroup=0, setsigdef=restored
    )


def catch_signals() -> int:
    """Return a pipe that gets the number of each signal."""
    signals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup)
    for number in (signal.SIGCHLD, signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, frame: None)
    return signals


def main(output_file: str, psutil_folder: str, command: List[str]) -> Dict[str, object]:
    global _strays
    if psutil_folder:
        _strays = _Strays(psutil_folder)
    else:
        adopt_orphans()
    signals = catch_signals()
    try:
        child = _spawn(command, output_file)
    except OSError as error:
        return {"code": 127, "leaks": [], "problem": "cannot start {}: {}".format(command[0], error.strerror)}
    if _strays:
        _strays.group = child
    return watch(child, os.path.dirname(output_file), signals)


def watch(child: int, folder: str, signals: int) -> Dict[str, object]:
    while True:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if pid == child:
            return {"code": exit_code(status), "leaks": end_leftovers(folder, hurried=_is_dismissed)}
        if not pid:
            ready = select.select([0, signals], [], [])[0]
            if 0 in ready or set(os.read(signals, 512)) != {signal.SIGCHLD}:
                end_leftovers(folder, hurried=lambda: True)
                return {"code": -signal.SIGKILL, "leaks": []}


if __name__ == "__main__":
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # end quietly when citasks is no longer there to read
    print(json.dumps(main(sys.argv[1], sys.argv[2], sys.argv[3:])))
