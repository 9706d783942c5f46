"""Gives pdb the terminal that citasks runs in. Otherwise a test's process has none."""

import fcntl
import os
import sys
import time
from typing import Any, Dict

import pytest

from .recorder import Wrapper, describe_report, emit

HANDOVER_SECONDS = 0.3  # for citasks to print what came before, and to take its progress bar away


class Debugger:
    """`flag` is a file that tells citasks to put the timeouts aside. Its lock lets ranks take turns."""

    def __init__(self, terminal: str, flag: str) -> None:
        self._terminal, self._flag = terminal, flag
        self._lock = -1
        self._replaced: Dict[int, int] = {}

    @pytest.hookimpl(hookwrapper=True)
    def pytest_exception_interact(self, node: Any, report: Any) -> Wrapper:
        """Take the terminal before pytest prints the traceback."""
        if node.config.getoption("usepdb", False):
            capture = node.config.pluginmanager.getplugin("capturemanager")
            if capture:
                capture.suspend_global_capture(in_=True)
            self.pytest_enter_pdb()
            emit("shown", **describe_report(report))
        yield
        self.pytest_leave_pdb()

    def pytest_enter_pdb(self) -> None:
        if self._lock < 0:
            self._lock = os.open(self._flag, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
            fcntl.flock(self._lock, fcntl.LOCK_EX)
            time.sleep(HANDOVER_SECONDS)
        sys.stdout.flush()
        terminal = os.open(self._terminal, os.O_RDWR | os.O_NOCTTY)
        for descriptor in (0, 1, 2):
            if not os.isatty(descriptor):
                self._replaced[descriptor] = os.dup(descriptor)
                os.dup2(terminal, descriptor)
        os.close(terminal)

    def pytest_leave_pdb(self) -> None:
        sys.stdout.flush()
        for descriptor, earlier in self._replaced.items():
            if os.isatty(descriptor):  # or else pytest captures it again
                os.dup2(earlier, descriptor)
            os.close(earlier)
        self._replaced.clear()
        if self._lock >= 0:
            os.close(self._lock)
            self._lock = -1

    def pytest_keyboard_interrupt(self, excinfo: Any) -> None:
        if "Quitting debugger" in str(excinfo.value):
            with open(self._flag, "a") as flag:
                flag.write("quit")
        self.pytest_leave_pdb()
