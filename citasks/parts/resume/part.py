"""What the part `resume` attaches to."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from citasks.core.base.results import CellResult
from citasks.core.part import Flag, Part

if TYPE_CHECKING:
    from citasks.core.cell_run import CellRun
    from citasks.core.runner.job import SuiteJob

RESUME = "--resume-report"


class ResumePart(Part):
    flags = (Flag(RESUME, "DIR"),)

    def carry_over(self, reports: Path, result: CellResult, flags: Mapping[str, str]) -> Sequence[str]:
        if RESUME not in flags:
            return ()
        from citasks.parts.resume.earlier import fetch_earlier
        from citasks.parts.resume.resuming import RESUMED

        fetch_earlier(Path(flags[RESUME]), reports, result)
        return [RESUMED]

    def around_suite(self, run: "CellRun", job: "SuiteJob") -> AbstractContextManager["SuiteJob"]:
        if run.recording and job.environment:
            from citasks.parts.resume.conditions import attach

            attach(job, run.cell, job.environment, run.recording)
        return nullcontext(job)


PART = ResumePart()
