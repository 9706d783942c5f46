"""What the part `history` attaches to."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from citasks.core.config.model import Project
from citasks.core.part import Part

if TYPE_CHECKING:
    from citasks.core.cell_run import CellRun
    from citasks.core.reports.findings import CellSummary
    from citasks.core.reports.listener import MergeListener
    from citasks.core.reports.merge import Merge
    from citasks.core.runner.job import SuiteJob

NAME = "history"  # in a cell's record


class HistoryPart(Part):
    def link(self, project: Project) -> Project:
        return replace(project, recent_durations=partial(_recent_durations, project.root))

    def around_suite(self, run: "CellRun", job: "SuiteJob") -> AbstractContextManager["SuiteJob"]:
        if job.suite.has_workers and run.recording:
            from citasks.parts.history.history import History

            job.additions.gpu_peaks = History(job.root).gpu_peaks(run.recording.result.name, job.suite.name)
        return nullcontext(job)

    def on_result(self, summary: "CellSummary") -> None:
        from citasks.parts.history.cell_summary import add_history
        from citasks.parts.history.remember import remember_recording

        if summary.recording:
            remember_recording(summary.project, summary.result, summary.recording)
        add_history(summary)

    def on_merge(self, merge: "Merge") -> "MergeListener":
        from citasks.parts.history.merging import HistoryNotes

        return HistoryNotes(merge)


def _recent_durations(root: Path, cell: str, suite: str) -> Mapping[str, float]:
    from citasks.parts.history.history import History

    return History(root).durations(cell, suite)


PART = HistoryPart()
