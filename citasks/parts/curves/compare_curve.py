"""`compare-curve`: compares a curve outside any cell, and reports that as a small cell of its own."""

import re
import time
from pathlib import Path

from citasks.core.base import console, host
from citasks.core.base.results import CellResult, Request
from citasks.core.config.model import Project
from citasks.core.recording import record
from citasks.core.reports import store
from citasks.parts.curves.check import check_curve
from citasks.parts.curves.keys import NAME, Curve
from citasks.parts.history.history import History

SUITE = "curve"


def compare_and_report(curve: Curve, project: Project, name: str, not_before: float) -> bool:
    started = time.time()
    name = "curve-" + re.sub(r"[^\w.-]+", "-", name or host.relative_path(curve.actual)).strip(".-")[-150:]
    history = Path(curve.history) if curve.history else History(project.root).trend(name, SUITE)
    with record(
        project, CellResult(name, name, request=Request(planned=(SUITE,))), summarize=False
    ) as recording:
        folder, run = recording.folder, recording.result.run
        cases = check_curve(
            curve, Path.cwd(), not_before=not_before, suite_folder=folder / SUITE, history=history, run=run
        )
        recording.add(store.write_suite(folder, SUITE, cases, time.time() - started).with_extra(NAME))
        for case in cases:
            console.say(f"{case.outcome.value}: " + "\n".join(filter(None, [case.detail, case.output])))
    return recording.result.ok
