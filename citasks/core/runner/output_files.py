"""Finds the files of a suite that `clean` and `artifacts` name."""

import glob
import os
from pathlib import Path

from citasks.core.config.model import REPORTS
from citasks.core.runner.job import SuiteJob

OURS = ("citasks", REPORTS)


def find_matches(job: SuiteJob, pattern: str) -> list[Path]:
    """Expand a glob in the project.

    Links among the parents are resolved, so that a path is judged by where it really lies. citasks' own
    folders are left out, as `**/*.ckpt` finds the artifacts of other suites too.
    """
    names = glob.glob(pattern, root_dir=job.root, recursive=True)  # noqa: PTH207 (Path.glob refuses /abs)
    paths = [Path(os.path.normpath(job.root / name)) for name in names]
    paths = [path.parent.resolve() / path.name for path in paths]
    return [path for path in paths if not any(path.is_relative_to(job.root / name) for name in OURS)]
