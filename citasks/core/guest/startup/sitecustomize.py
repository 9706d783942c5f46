"""Runs at the start of every Python under a suite, as this folder is on its PYTHONPATH."""

import importlib
import os
import sys


def _run_shadowed_sitecustomize():  # type: () -> None
    from importlib.machinery import PathFinder
    from importlib.util import module_from_spec

    # A run inside another run may have two copies of this folder on its path, which would run each other.
    others = [entry for entry in sys.path if not os.path.exists(os.path.join(entry, "citasks_guest.py"))]
    spec = PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        spec.loader.exec_module(module_from_spec(spec))


if sys.version_info >= (3, 6):  # a test may start any Python, even 2.7
    _run_shadowed_sitecustomize()
    if importlib.import_module("citasks_guest.core.guest.wheel_guard").SOURCES:
        importlib.import_module("citasks_guest.core.guest.wheel_guard").install()
        importlib.import_module("citasks_guest.core.guest.import_guard").install()
    importlib.import_module("citasks_guest.core.guest.coverage_paths").install()
    for _module in os.environ.get("CITASKS_STARTUP", "").split():
        importlib.import_module("citasks_guest." + _module).start()
