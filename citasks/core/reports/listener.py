"""How a part takes part in a merge, once `Part.on_merge` has returned its listener."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from citasks.core.base.results import CellResult
    from citasks.core.reports.merge import MergedSuite
    from citasks.core.reports.overview import Finding, Overview

Summary = dict[str, Any]  # the content of summary.json


@dataclass(frozen=True)
class View:
    """What a part shows in a browser, for whichever part writes such a form of the report."""

    script: Path | None = None
    data: Mapping[str, object] = field(default_factory=dict)
    html: str = ""  # it shows where scripts are off, too
    style: Path | None = None


class MergeListener:
    """Follows one merge. The methods stand in the order of their calls."""

    def add(self, suite: "MergedSuite", findings: Sequence["Finding"]) -> None:
        """See a suite pass by, with those of its cases that need a look."""

    def check(self) -> Iterable["MergedSuite"]:
        """Give further suites, once all reports are read. A failure in one fails the merge."""
        return ()

    def describe(self, overview: "Overview", summary: Summary) -> None:
        """Add to the summary, and to the overview's notes, sections and views."""

    def write(self, overview: "Overview", summary: Summary) -> None:
        """Write a form of the report, once every listener has described its share."""

    def announce(self, results: "Sequence[CellResult] | None") -> bool:
        """Speak after these cells of a command, or after a run's last merge. False fails that command."""
        return True
