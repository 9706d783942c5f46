"""What the part `curves` attaches to."""

from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

from citasks.core.config.keys import Footprint
from citasks.core.config.model import Project
from citasks.core.config.suites import Suite
from citasks.core.part import Part
from citasks.parts.curves.keys import PLOTS, CurveKeys

if TYPE_CHECKING:
    from citasks.core.cell_run import CellRun
    from citasks.core.reports.listener import MergeListener
    from citasks.core.reports.merge import Merge
    from citasks.core.runner.job import SuiteJob


class CurvesPart(Part):
    needs = ("history",)
    keys = {"suite": CurveKeys}

    def link(self, project: Project) -> Project:
        return project.map_suites(_link_suite)

    def around_suite(self, run: "CellRun", job: "SuiteJob") -> AbstractContextManager["SuiteJob"]:
        curve = CurveKeys.of(job.suite).curve
        if curve and run.recording:
            from citasks.parts.curves.suite import CurveCheck

            job.additions.listeners.append(CurveCheck(curve, job, run.recording.result))
        return nullcontext(job)

    def on_merge(self, merge: "Merge") -> "MergeListener | None":
        if not any(any(folder.glob(f"*/{PLOTS}")) for folder in merge.found.cells):
            return None
        from citasks.parts.curves.merging import Plots

        return Plots()


def _link_suite(suite: Suite) -> Suite:
    curve = CurveKeys.of(suite).curve
    if curve is None:
        return suite
    why = "any of its tests may be the one that writes the curve"
    return suite.with_footprint(Footprint(reads=(curve.baseline,), indivisible=why))


PART = CurvesPart()
