"""Runs a suite through `run_job` itself, which spares the start of invoke and shows the `SuiteResult`."""

import os
import sys
from pathlib import Path

from citasks.core.config.suites import Suite
from citasks.core.runner.arguments import Share
from citasks.core.runner.job import SuiteJob, suite_variables
from citasks.core.runner.run import run_job


def variables(**more):
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONHASHSEED"}
    return {**inherited, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", **more}


def make_job(root, keys=None, env=None, *, arguments=(), **fields):
    suite = Suite("s", **{"pytest": ("tests",), **(keys or {})})
    return SuiteJob(
        suite=suite,
        root=root,
        folder=root / "test-reports/cell/s",
        python=Path(sys.executable),
        variables=suite_variables(suite, variables(**env or {}), root, "", {}),
        rerun=("rerun",),
        **{"share": Share(arguments=tuple(arguments)), **fields},
    )


def run_directly(root, keys=None, env=None, **fields):
    return run_job(make_job(root, keys, env, **fields))
