"""Lets syrupy work in a process that runs only some of its suite's tests."""

import importlib
import os
from typing import Any

from . import system
from .recorder import FOLDER


class PartialSession:
    """A pytest plugin. syrupy takes a snapshot for unused if no test of this process has asked for it."""

    def __init__(self, config: Any) -> None:
        self._config = config
        report: Any = importlib.import_module("syrupy.report")
        report.SnapshotReport.unused = property(lambda _: report.SnapshotCollections())

    def pytest_runtest_logfinish(self) -> None:
        """Write new snapshots in turn, since each worker rewrites the file that a module's tests share."""
        if self._config.option.update_snapshots:
            with open(os.path.join(os.path.dirname(FOLDER), "snapshots.lock"), "a") as lock:
                system.lock(lock.fileno())
                # Before version 3, syrupy has no queue and writes at once.
                getattr(self._config._syrupy, "flush_snapshot_write_queue", lambda: None)()
