"""What the part `known_failures` attaches to."""

from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

from citasks.core.config.load import PATH, check_selectors
from citasks.core.config.model import Project
from citasks.core.part import Part
from citasks.parts.known_failures.keys import NAME, KnownFailureKeys

if TYPE_CHECKING:
    from citasks.core.cell_run import CellRun
    from citasks.core.reports.findings import CellSummary
    from citasks.core.reports.listener import MergeListener
    from citasks.core.reports.merge import Merge
    from citasks.core.runner.job import SuiteJob


class KnownFailuresPart(Part):
    keys = {"project": KnownFailureKeys}

    def link(self, project: Project) -> Project:
        for index, known in enumerate(KnownFailureKeys.of(project).known_failures):
            check_selectors(project, known.cells, f"{PATH}.known-failures[{index}].cells")
        return project

    def around_suite(self, run: "CellRun", job: "SuiteJob") -> AbstractContextManager["SuiteJob"]:
        is_debugged = job.share.effect.debugs  # pytest would not stop at a known failure
        if KnownFailureKeys.of(run.project).known_failures and run.recording and not is_debugged:
            from citasks.parts.known_failures.entries import entries_for
            from citasks.parts.known_failures.judging import attach

            entries = entries_for(run.project, run.cell)
            if entries:
                attach(job, entries)
        return nullcontext(job)

    def on_result(self, summary: "CellSummary") -> None:
        if any(NAME in suite.extra for suite in summary.result.suites):
            from citasks.core.reports.findings import as_warnings
            from citasks.parts.known_failures.notes import known_failure_notes

            summary.sections.append(as_warnings(known_failure_notes([summary.result])))

    def on_merge(self, merge: "Merge") -> "MergeListener":
        from citasks.parts.known_failures.merging import KnownFailureNotes

        return KnownFailureNotes()


PART = KnownFailuresPart()
