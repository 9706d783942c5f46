"""What depends on the operating system, in a cell's Python. citasks' own `host` builds on this."""

import contextlib
import os
import signal
import sys
from typing import Any, Iterator

if sys.platform == "win32":
    from .win32 import lock as lock
    from .win32 import open_for_appending as open_for_appending
    from .win32 import take_channel as take_channel
    from .win32 import try_lock as try_lock
    from .win32 import unlock as unlock

    STACK_SIGNAL = 0  # there is none, so a process writes its stack when its time is up
else:
    import fcntl

    STACK_SIGNAL = getattr(signal, "SIGRTMAX", signal.SIGUSR2)  # one that tests have no reason to handle

    def take_channel(handle: int) -> int:
        """Return the descriptor of the channel that citasks has passed on, and keep it from children."""
        os.set_inheritable(handle, False)
        return handle

    def open_for_appending(path: str) -> int:
        return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)

    def lock(descriptor: int, shared: bool = False) -> None:
        """Wait for a file's lock. It lasts until every process that has inherited the file has closed it."""
        fcntl.flock(descriptor, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)

    def try_lock(descriptor: int, shared: bool = False) -> bool:
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def unlock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_UN)


def decode_output(output: bytes) -> str:
    return output.decode(errors="replace").replace(os.linesep, "\n")


def prepare_streams() -> None:
    """On Windows, write to files and pipes in UTF-8, as citasks and CI providers read them."""
    for stream in (sys.__stdout__, sys.__stderr__) if sys.platform == "win32" else ():
        if stream and hasattr(stream, "reconfigure"):  # Python 3.6 lacks it
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")


def relative_path(path: Any, start: Any = os.curdir) -> str:
    """Spell a path from `start`, with forward slashes. One on another drive stays whole."""
    try:
        spelled = os.path.relpath(str(path), str(start))  # noqa: TID251
    except ValueError:
        spelled = os.path.abspath(str(path))
    return spelled.replace(os.sep, "/")


@contextlib.contextmanager
def working_in(folder: str) -> Iterator[None]:
    """Change the working folder for a while. Except on Windows, the present one may have been deleted."""
    here = os.getcwd() if sys.platform == "win32" else os.open(".", getattr(os, "O_PATH", os.O_RDONLY))
    os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(here)
        if isinstance(here, int):
            os.close(here)
