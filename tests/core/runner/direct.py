"""Runs a suite through `run_suite` itself, which spares the start of invoke and shows the `SuiteResult`."""

import os
import sys
from pathlib import Path

from citasks.core.config.suites import Suite
from citasks.core.runner.job import SuiteJob
from citasks.core.runner.run import run_suite


def variables(**more):
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONHASHSEED"}
    return {**inherited, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", **more}


def run_directly(root, keys=None, env=None, **job):
    suite = Suite("s", **{"pytest": ("tests",), **(keys or {})})
    folder = root / "test-reports/cell/s"
    return run_suite(
        SuiteJob(suite, root, folder, Path(sys.executable), variables(**env or {}), ("rerun",), **job)
    )
