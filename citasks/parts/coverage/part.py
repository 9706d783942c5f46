"""What the part `coverage` attaches to."""

from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

from citasks.core.config.keys import Footprint
from citasks.core.config.model import Project
from citasks.core.part import Part
from citasks.parts.coverage.keys import HTML, XML, CoverageKeys

if TYPE_CHECKING:
    from citasks.core.cell_run import CellRun
    from citasks.core.reports.listener import MergeListener
    from citasks.core.reports.merge import Merge
    from citasks.core.runner.job import SuiteJob

MEASURED = Footprint(
    tools=("coverage",), evidence=("coverage/.coverage*", "coverage/measured-*.json"), is_gated=True
)


class CoveragePart(Part):
    keys = {"suite": CoverageKeys}
    merged_files = {XML: "", HTML: ""}

    def link(self, project: Project) -> Project:
        return project.map_suites(
            lambda suite: suite.with_footprint(MEASURED) if CoverageKeys.of(suite).coverage else suite
        )

    def around_suite(self, run: "CellRun", job: "SuiteJob") -> AbstractContextManager["SuiteJob"]:
        if not (CoverageKeys.of(job.suite).coverage and run.recording):
            return nullcontext(job)
        from citasks.parts.coverage.suite import measured

        return nullcontext(measured(job))

    def on_merge(self, merge: "Merge") -> "MergeListener":
        from citasks.parts.coverage.merging import CoverageGate

        return CoverageGate(merge)


PART = CoveragePart()
