"""The calls of Windows that both citasks and a cell's Python make."""

import ctypes
import msvcrt
import os
import sys
import time
from ctypes import wintypes
from typing import Any

assert sys.platform == "win32"

kernel32: Any = ctypes.WinDLL("kernel32", use_last_error=True)
kernel32.CreateFileW.restype = wintypes.HANDLE

APPEND_ONLY = 0x100084  # FILE_APPEND_DATA, FILE_READ_ATTRIBUTES and SYNCHRONIZE
SHARE_ALL, OPEN_ALWAYS = 7, 4
FAIL_IMMEDIATELY, EXCLUSIVE = 1, 2
ERROR_LOCK_VIOLATION = 33
LOCKED_BYTE = 1 << 30  # locks are mandatory here, so ours lies far behind the file's content


class _Overlapped(ctypes.Structure):
    _fields_ = (("internal", ctypes.c_void_p * 2), ("offset", ctypes.c_uint64), ("event", wintypes.HANDLE))


def open_for_appending(path: str) -> int:
    """C's O_APPEND seeks and then writes, so two processes overwrite each other. This access does not."""
    handle = kernel32.CreateFileW(path, APPEND_ONLY, SHARE_ALL, None, OPEN_ALWAYS, 0, None)
    if handle == wintypes.HANDLE(-1).value:
        raise ctypes.WinError(ctypes.get_last_error())
    return msvcrt.open_osfhandle(handle, os.O_NOINHERIT)


def try_lock(descriptor: int, shared: bool = False) -> bool:
    handle, place = _find_handle(descriptor), ctypes.byref(_Overlapped(offset=LOCKED_BYTE))
    if kernel32.LockFileEx(handle, FAIL_IMMEDIATELY | (0 if shared else EXCLUSIVE), 0, 1, 0, place):
        return True
    if ctypes.get_last_error() != ERROR_LOCK_VIOLATION:
        raise ctypes.WinError(ctypes.get_last_error())
    return False


def lock(descriptor: int, shared: bool = False) -> None:
    while not try_lock(descriptor, shared):  # Ctrl-C could not end a wait in the kernel
        time.sleep(0.05)


def unlock(descriptor: int) -> None:
    kernel32.UnlockFileEx(_find_handle(descriptor), 0, 1, 0, ctypes.byref(_Overlapped(offset=LOCKED_BYTE)))


def take_channel(handle: int) -> int:
    os.set_handle_inheritable(handle, False)
    return msvcrt.open_osfhandle(handle, os.O_NOINHERIT)


def _find_handle(descriptor: int) -> wintypes.HANDLE:
    return wintypes.HANDLE(msvcrt.get_osfhandle(descriptor))
