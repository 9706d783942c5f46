"""A Job Object of Windows: a set of processes that none can leave, and that ends with its last handle."""

import ctypes
import sys
import time
import weakref
from ctypes import wintypes

assert sys.platform == "win32"

from citasks.core.guest.win32 import kernel32

PROCESS_ID_LIST, EXTENDED_LIMITS = 3, 9  # classes of information
KILL_ON_CLOSE = 0x2000
DIE_ON_UNHANDLED_EXCEPTION = 0x400  # in place of a dialog that waits for a click
MOST_LISTED = 4096
END_SECONDS = 30

kernel32.CreateJobObjectW.restype = wintypes.HANDLE


class _Limits(ctypes.Structure):
    """JOBOBJECT_EXTENDED_LIMIT_INFORMATION, of which only the flags are set."""

    _fields_ = (
        ("times", ctypes.c_int64 * 2),
        ("flags", wintypes.DWORD),
        ("working_set", ctypes.c_size_t * 2),
        ("most_processes", wintypes.DWORD),
        ("affinity", ctypes.c_size_t),
        ("classes", wintypes.DWORD * 2),
        ("counters", ctypes.c_uint64 * 6),
        ("memory", ctypes.c_size_t * 4),
    )


class _ProcessIds(ctypes.Structure):
    _fields_ = (
        ("assigned", wintypes.DWORD),
        ("listed", wintypes.DWORD),
        ("ids", ctypes.c_size_t * MOST_LISTED),
    )


class JobObject:
    def __init__(self) -> None:
        self._handle = wintypes.HANDLE(_check(kernel32.CreateJobObjectW(None, None)))
        weakref.finalize(self, kernel32.CloseHandle, self._handle)
        limits = _Limits(flags=KILL_ON_CLOSE | DIE_ON_UNHANDLED_EXCEPTION)
        _check(
            kernel32.SetInformationJobObject(
                self._handle, EXTENDED_LIMITS, ctypes.byref(limits), ctypes.sizeof(limits)
            )
        )

    def admit(self, process: int) -> None:
        """Take in a process that was started suspended, and let it run."""
        try:
            _check(kernel32.AssignProcessToJobObject(self._handle, wintypes.HANDLE(process)))
        except OSError:
            kernel32.TerminateProcess(wintypes.HANDLE(process), 1)
            raise
        ctypes.WinDLL("ntdll").NtResumeProcess(wintypes.HANDLE(process))

    def list_pids(self) -> list[int]:
        found = _ProcessIds()
        kernel32.QueryInformationJobObject(
            self._handle, PROCESS_ID_LIST, ctypes.byref(found), ctypes.sizeof(found), None
        )
        return list(found.ids[: found.listed])

    def end(self, exit_code: int) -> None:
        """End all its processes, and wait until they have let go of their files."""
        kernel32.TerminateJobObject(self._handle, wintypes.UINT(exit_code))
        deadline = time.monotonic() + END_SECONDS
        while self.list_pids() and time.monotonic() < deadline:
            time.sleep(0.01)


def _check(result: int | None) -> int:
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())
    return result
