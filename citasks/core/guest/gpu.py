"""Pins CUDA's faults and memory on the test that caused them."""

import contextlib
import ctypes
import gc
import math
import os
import sys
import unittest.case
from types import SimpleNamespace
from typing import Any, Dict, List, Optional

import pytest

DRIVER = "libcuda.so.1"
MIB = 1 << 20
MUCH_MEMORY = 256 * MIB  # well above the workspaces that cuBLAS keeps

_cuda: Any = None
_expected_errors: List[str] = []


def is_in_use() -> bool:
    """Say whether torch has started CUDA. Asking never starts it."""
    global _cuda
    module = sys.modules.get("torch.cuda")
    if _cuda is None and _is_complete(module):
        _cuda = SimpleNamespace(**vars(module))  # taken now, as tests mock these functions
    return bool(_cuda and _cuda.is_initialized())


def loaded_driver() -> Optional[ctypes.CDLL]:
    """Return NVIDIA's driver, if some library has loaded it."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            return ctypes.CDLL(DRIVER, os.RTLD_NOLOAD)
    return None


def is_driver_started() -> bool:
    """Say whether any library has started the driver, which answers nothing before that."""
    driver = loaded_driver()
    return bool(driver and not driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())))


def watch_expected_errors() -> None:
    """Note the errors that `pytest.raises` and `assertRaises` catch, since a test may want a fault."""
    for context in (type(pytest.raises(RuntimeError)), unittest.case._AssertRaisesContext):

        def watched(self: Any, kind: Any, error: Any, stack: Any, leave: Any = context.__exit__) -> Any:
            __tracebackhide__ = True
            is_expected = leave(self, kind, error, stack)
            if is_expected and isinstance(error, RuntimeError):
                _expected_errors.extend(argument for argument in error.args if isinstance(argument, str))
            return is_expected

        context.__exit__ = watched  # type: ignore[method-assign]


class Usage:
    """One test's use of the GPU, from before its set-up to after its teardown."""

    def __init__(self) -> None:
        del _expected_errors[:]
        for device in _list_used_devices():
            _ask_torch("reset_peak_memory_stats", device)
        self._allowed = _sum_allocated()

    def allow_fixtures(self) -> None:
        self._allowed = max(self._allowed, _sum_allocated())

    def memory(self, has_passed: bool) -> Dict[str, int]:
        """Return the peak and what was left behind, in MiB. A failure's traceback rightly holds memory."""
        if has_passed and _sum_allocated() - self._allowed >= MUCH_MEMORY:
            gc.collect()
        left = _sum_allocated() - self._allowed if has_passed else 0
        peak = max((_ask_torch("max_memory_allocated", device) for device in _list_used_devices()), default=0)
        return {"peak": max(1, math.ceil(peak / MIB)), "left": left // MIB if left >= MUCH_MEMORY else 0}


def fault() -> str:
    """Wait for the kernels that are queued, and return the error that they end with, if any."""
    try:
        if is_in_use():
            _cuda.synchronize()
            for device in _list_used_devices() if _ask_torch("device_count") > 1 else ():
                _cuda.synchronize(device)
    except RuntimeError as error:
        return str(error).strip() or repr(error)
    return ""


def was_expected(error: str, failures: str) -> bool:
    """Say whether the test has caught this error on purpose, or already failed with it."""
    return any(error.splitlines()[0] in text for text in (failures, *_expected_errors))


def _is_complete(module: Any) -> bool:
    members = getattr(module, "__dict__", {})
    return "is_initialized" in members and not getattr(members.get("__spec__"), "_initializing", False)


def _list_used_devices() -> List[int]:
    """List the devices on which torch holds memory. Waiting for another would start a context there."""
    count = _ask_torch("device_count") if is_in_use() else 0
    return [device for device in range(count) if count == 1 or _ask_torch("max_memory_reserved", device)]


def _sum_allocated() -> int:
    return sum(_ask_torch("memory_allocated", device) for device in _list_used_devices())


def _ask_torch(function: str, *arguments: int) -> int:
    """Ask torch for a figure. An old torch, another allocator or a test's mock may have none to give."""
    try:
        return int(getattr(_cuda, function)(*arguments) or 0)
    except Exception:
        return 0
