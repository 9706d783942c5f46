"""Gathers the suites' plots for the page."""

from collections.abc import Sequence
from pathlib import Path

from citasks.core.reports.listener import MergeListener, Summary, View
from citasks.core.reports.merge import MergedSuite
from citasks.core.reports.overview import Finding, Overview
from citasks.parts.curves.plots import Plot, load_plots

HERE = Path(__file__).parent


class Plots(MergeListener):
    def __init__(self) -> None:
        self._plots: list[Plot] = []

    def add(self, suite: MergedSuite, findings: Sequence[Finding]) -> None:
        for plot in load_plots(suite.folder) if suite.folder else ():
            self._plots.append({**plot, "source": suite.source, "suite": suite.name})

    def describe(self, overview: Overview, summary: Summary) -> None:
        overview.views.append(View(HERE / "page.js", {"plots": self._plots}, style=HERE / "page.css"))
