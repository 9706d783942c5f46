"""What the part `bisect` attaches to."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from citasks.core.base.results import CellResult
from citasks.core.config.keys import Keys
from citasks.core.config.model import Project
from citasks.core.part import Part

if TYPE_CHECKING:
    from citasks.core.reports.findings import CellSummary
    from citasks.core.reports.listener import MergeListener
    from citasks.core.reports.merge import Merge


@dataclass(frozen=True)
class BisectKeys(Keys):
    bisect_minutes: int = 0
    """Minutes for a failed job to find the cause."""


class BisectPart(Part):
    needs = ("coverage", "curves", "data", "history", "known_failures", "page")
    keys = {"profile": BisectKeys}

    def on_result(self, summary: "CellSummary") -> None:
        may_bisect = any(
            BisectKeys.of(profile).bisect_minutes for profile in summary.project.profiles.values()
        )
        if may_bisect and summary.recording and not summary.result.ok:
            summary.recording.follow_ups.append(partial(_bisect, summary.project, summary.result))

    def on_merge(self, merge: "Merge") -> "MergeListener":
        from citasks.parts.bisect.merging import Answers

        return Answers()


def _bisect(project: Project, result: CellResult) -> None:
    profile = project.profile()
    minutes = BisectKeys.of(profile).bisect_minutes if profile else 0
    if minutes:
        from citasks.parts.bisect.run import bisect_first_failure

        bisect_first_failure(project, result, minutes)


PART = BisectPart()
