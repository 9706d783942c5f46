"""A comparison outside any cell, stored in the reports as a small cell of its own."""

import os
import re
import time
from dataclasses import replace
from pathlib import Path

from citasks import console, files
from citasks.config.model import Project
from citasks.config.suites import Curve
from citasks.curves.check import check_curve
from citasks.reports import store
from citasks.reports.publish import annotate_ci, write_reports
from citasks.results import CellResult

SUITE = "curve"


def compare_and_report(curve: Curve, project: Project, name: str, not_before: float) -> bool:
    started = time.time()
    name = "curve-" + re.sub(r"[^\w.-]+", "-", name or os.path.relpath(curve.actual)).strip(".-")[-150:]
    result = CellResult(name, name, planned=(SUITE,))
    history = Path(curve.history) if curve.history else _history_in_cache(project, name)
    folder = store.begin_cell(project.reports, result)
    cases = check_curve(
        curve,
        Path.cwd(),
        not_before=not_before,
        suite_folder=folder / SUITE,
        history=history,
        run=result.run,
    )
    suite = store.write_suite(folder, SUITE, cases, time.time() - started)
    result = replace(result, suites=(suite,), finished=True)
    store.save_cell(folder, result)
    write_reports(project.reports, partial=True, durations=project.root / project.durations)
    for case in cases:
        console.say(f"{case.outcome.value}: " + "\n".join(filter(None, [case.detail, case.output])))
    annotate_ci(result)
    return result.ok


def _history_in_cache(project: Project, name: str) -> Path:
    return files.cache_folder("curves") / f"{name}-{files.digest(project.root)}.json"
