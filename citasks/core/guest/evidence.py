"""Keeps a test's output and Python stack in named files, where they outlive a crash."""

import faulthandler
import os
import sys
import traceback
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, List, NoReturn

from .system import STACK_SIGNAL, decode_output

OUTPUT_LIMIT = 1 << 20  # bytes of one stream in one phase of a test; the middle of more is cut
LONGEST_WAIT = 30 * 24 * 3600.0  # seconds, which faulthandler takes on any system

# Taken now, because a test's mocks, or pyfakefs, are still in force when its output is cut.
if TYPE_CHECKING:
    real_os = os
else:
    real_os = SimpleNamespace(**vars(os))


def excerpt(descriptor: int) -> bytes:
    """Read a file's content, or its start and end if it is past the limit."""
    size = real_os.fstat(descriptor).st_size
    if size <= OUTPUT_LIMIT:
        return _read_at(descriptor, 0, size)
    half = OUTPUT_LIMIT // 2 - 100
    # Cutting between lines where there are any keeps a secret whole, for the mask to find.
    head = _read_at(descriptor, 0, half).rsplit(b"\n", 1)[0]
    tail = _read_at(descriptor, size - half, half).split(b"\n", 1)
    end = tail[-1] or tail[0]
    return head + "\n[... {} bytes cut ...]\n".format(size - len(head) - len(end)).encode() + end


def _read_at(descriptor: int, position: int, size: int) -> bytes:
    real_os.lseek(descriptor, position, os.SEEK_SET)
    return real_os.read(descriptor, size)


def take(path: str) -> str:
    """Return what a file holds, and empty it."""
    try:
        with open(path, "rb+") as file:
            content = excerpt(file.fileno())
            file.truncate(0)
    except FileNotFoundError:
        return ""
    return decode_output(content)


def take_stack(folder: str, pid: int) -> str:
    return take(_path(folder, "stack", pid))


def take_output(folder: str, pid: int) -> str:
    return take(_path(folder, "out", pid)) + take(_path(folder, "err", pid))


class Evidence:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._pid = 0
        self._stack = -1
        self._captures: List[int] = []
        self._exit_now = os._exit

    def arm(self, capture_manager: Any) -> None:
        """Open this process's files. Call it while pytest's capture is suspended."""
        if self._pid == real_os.getpid():
            return
        self._pid = os.getpid()
        self._stack = self._open("stack")
        faulthandler.enable(self._stack)
        if sys.platform != "win32":
            faulthandler.register(STACK_SIGNAL, self._stack)
        os._exit = self._exit_with_stack
        # pytest captures into unnamed files, which die with it. It has no public way to name them.
        capture = getattr(capture_manager, "_global_capturing", None)
        self._captures = []
        for stream in ("out", "err"):
            captured = getattr(capture, stream, None)
            if hasattr(captured, "targetfd_save"):
                named, unnamed = self._open(stream), captured.tmpfile.fileno()  # type: ignore[union-attr]
                os.dup2(named, unnamed, inheritable=False)
                os.close(named)
                self._captures.append(unnamed)

    def expect_timeout(self, seconds: float) -> None:
        """Where no signal can ask for the stack, write it when citasks is about to end the test."""
        if not STACK_SIGNAL:
            faulthandler.dump_traceback_later(min(max(seconds, 0.001), LONGEST_WAIT), file=self._stack)

    def disarm(self) -> None:
        os._exit = self._exit_now

    def shorten_captures(self) -> None:
        """Cut what a test printed down to the limit, before pytest reads all of it into memory."""
        for descriptor in self._captures:
            if real_os.fstat(descriptor).st_size > OUTPUT_LIMIT:
                kept = excerpt(descriptor)
                real_os.ftruncate(descriptor, 0)
                real_os.write(descriptor, kept)

    def _exit_with_stack(self, status: int) -> NoReturn:
        if os.getpid() == self._pid:
            stack = "".join(traceback.format_stack()[-9:-1])
            os.write(
                self._stack, "os._exit({}) was called:\n{}".format(status, stack).encode(errors="replace")
            )
        self._exit_now(status)

    def _open(self, kind: str) -> int:
        flags = os.O_RDWR | os.O_CREAT | os.O_APPEND | getattr(os, "O_BINARY", 0)
        return os.open(_path(self._folder, kind, self._pid), flags, 0o666)


def _path(folder: str, kind: str, pid: int) -> str:
    return os.path.join(folder, "{}.{}".format(kind, pid))
