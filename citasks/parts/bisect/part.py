"""What the part `bisect` attaches to."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from citasks.core.config.keys import Keys
from citasks.core.part import Part

if TYPE_CHECKING:
    from citasks.core.cell_run import CellRun
    from citasks.core.reports.listener import MergeListener
    from citasks.core.reports.merge import Merge


@dataclass(frozen=True)
class BisectKeys(Keys):
    bisect_minutes: int = 0


class BisectPart(Part):
    needs = ("coverage", "curves", "data", "history", "known_failures", "page")
    keys = {"profile": BisectKeys}

    def prepare_cell(self, run: "CellRun") -> None:
        profile = run.selection.profile
        if profile and BisectKeys.of(profile).bisect_minutes:
            run.when_red.append(partial(_bisect, run, BisectKeys.of(profile).bisect_minutes))

    def on_merge(self, merge: "Merge") -> "MergeListener":
        from citasks.parts.bisect.merging import Answers

        return Answers()


def _bisect(run: "CellRun", minutes: int) -> None:
    from citasks.parts.bisect.run import bisect_first_failure

    bisect_first_failure(run.project, run.cell, run.selection, minutes)


PART = BisectPart()
