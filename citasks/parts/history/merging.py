"""Tells a merge what the history knows of its runs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from citasks.core.reports.listener import MergeListener, Summary, View
from citasks.core.reports.merge import RUN, Merge, MergedSuite
from citasks.core.reports.overview import MOST_FINDINGS, Finding, Overview
from citasks.parts.history import run_file
from citasks.parts.history.comparison import (
    Change,
    Failing,
    Flake,
    HistoryComparison,
    history_sections,
    join_changes,
)
from citasks.parts.history.history import History
from citasks.parts.history.new_skips import NewSkips, find_new_skips, new_skips_section
from citasks.parts.history.part import NAME
from citasks.parts.history.run_file import Origin, has_failed

HERE = Path(__file__).parent
MOST_AGES = 5  # lines on since when the failures of one cause have failed


class HistoryNotes(MergeListener):
    """Adds the merged runs to the history, and holds their failures against it."""

    def __init__(self, merge: Merge) -> None:
        self._comparison: HistoryComparison | None = None
        self._since: dict[int, list[Origin | None]] = {}  # of each failure, by its cause's `id`
        self._changes: dict[str, dict[str, list[Change]]] = {}  # by cell and record
        self._change_of: dict[int, Change | None] = {}  # by the finding's `id`
        if merge.project:
            history = History(merge.project.root)
            history.take(() if merge.is_of_narrowed_runs else merge.found.cells)
            self._comparison = HistoryComparison(history)

    def add(self, suite: MergedSuite, findings: Sequence[Finding]) -> None:
        comparison = self._comparison if suite.cell else None
        flakes = comparison.flakes(suite.source, suite.name) if comparison and findings else {}
        failing = self._ask_since(suite, findings)
        changes = self._ask_changes(suite, findings)
        for finding in findings:
            since, flake = failing.get(id(finding)), flakes.get(finding.case.title)
            finding.extra.update(history=since and since.describe(), flake=flake and flake.describe())
            self._change_of[id(finding)] = changes.get(finding.case.earlier)
            if since and finding.cause:
                self._since.setdefault(id(finding.cause), []).append(since.since)

    def describe(self, overview: Overview, summary: Summary) -> None:
        for cause, _ in overview.causes:
            cause.notes += _word_ages(self._since.get(id(cause), ()))
        changes = []
        by_cell = {name: self._list_changes(name) for name in self._changes}
        self._point_to_changes(overview, summary, by_cell)
        for source, (name, records) in zip(summary["sources"], overview.sources().items(), strict=True):
            found = by_cell.get(name, [])
            changes += [(f"{name}: ", change) for change in found]
            source["changes"] = [change.describe() for change in found]
            for described, record in zip(source["records"], records, strict=True):
                described["changed"] = record.extra.get(NAME, {}).get("changed", {})
        flakes = list(self._find_flakes(overview))
        summary["flake_rates"] = [
            {"source": source, "suite": suite, "test": test, **flake.describe()}
            for source, suite, test, flake in islice(flakes, MOST_FINDINGS)
        ]
        runs = {(cell.name, cell.run) for cell in overview.cells.values()}
        shown_now = [
            (f"{source}: {test}", flake)
            for source, _, test, flake in flakes
            if any((source, run) in runs for run in flake.seen_in)
        ]
        overview.sections += history_sections(changes, shown_now)
        new_skips = list(self._find_new_skips(overview))
        summary["new_skips"] = [{"source": source, **skips.describe()} for source, skips in new_skips]
        overview.sections.append(new_skips_section((f"{source}: ", skips) for source, skips in new_skips))
        data = {"flakeRates": summary["flake_rates"], "newSkips": summary["new_skips"]}
        overview.views.append(View(HERE / "page.js", data, style=HERE / "page.css"))

    def _ask_since(self, suite: MergedSuite, findings: Sequence[Finding]) -> dict[int, Failing]:
        """Ask the history about all failures of a suite at once. The answers are by the finding's `id`."""
        if not (self._comparison and suite.cell and suite.folder):
            return {}
        found: dict[int, Failing] = {}
        failures = [finding for finding in findings if has_failed(finding.case)]
        for earlier in {finding.case.earlier for finding in failures}:
            tests = {
                id(finding): finding.case.title for finding in failures if finding.case.earlier == earlier
            }
            failing = self._comparison.failing(
                suite.cell, suite.name, earlier or suite.cell.run, tests.values()
            )
            found |= {number: failing[test] for number, test in tests.items()}
        return found

    def _ask_changes(self, suite: MergedSuite, findings: Sequence[Finding]) -> dict[str, Change]:
        """Compare the packages of the runs that a suite's results are from, which need not be the latest.

        The answers are by a case's `earlier`.
        """
        if not (self._comparison and suite.cell and suite.folder):
            return {}
        own_files = run_file.in_folder(suite.folder.parent)
        found = {}
        for earlier in sorted({"", *(finding.case.earlier for finding in findings)}):
            run = earlier or suite.suite.lookup(RUN)
            change = self._comparison.change(suite.cell, suite.name, run, own_files)
            if change:
                found[earlier] = change
                self._changes.setdefault(suite.source, {}).setdefault(suite.label, []).append(change)
        return found

    def _list_changes(self, cell: str) -> list[Change]:
        """List the changes of all of a cell's records. Its shards mostly say the same."""
        found = [change for changes in self._changes[cell].values() for change in join_changes(changes)]
        return [change for index, change in enumerate(found) if change not in found[:index]]

    def _point_to_changes(
        self, overview: Overview, summary: Summary, by_cell: dict[str, list[Change]]
    ) -> None:
        """Give each finding the position of its own change among those of its cell."""
        for kind, findings in overview.findings.items():
            for finding, described in zip(findings, summary[kind], strict=True):
                own = self._change_of[id(finding)]
                described["change"] = own and list(map(own.is_like, by_cell[finding.source])).index(True)

    def _find_new_skips(self, overview: Overview) -> Iterator[tuple[str, NewSkips]]:
        if self._comparison:
            for source, shards in overview.sources().items():
                yield from ((source, skips) for skips in find_new_skips(self._comparison.history, shards))

    def _find_flakes(self, overview: Overview) -> Iterator[tuple[str, str, str, Flake]]:
        """Yield each flaky test that the history knows in the report's suites, after its cell and suite."""
        for source in dict.fromkeys(cell.name for cell in overview.cells.values()):
            for suite in overview.totals.get(source, ()):
                found = self._comparison.flakes(source, suite) if self._comparison else {}
                yield from ((source, suite, test, flake) for test, flake in found.items())


def _word_ages(origins: Sequence[Origin | None]) -> list[str]:
    """Say how many of a cause's failures are new, and since when the others have failed."""
    counts = Counter(since and since.run for since in origins)
    first = {since.run: since for since in sorted(filter(None, origins), reverse=True)}  # cells end apart
    lines = [f"{counts[None]} new"] if counts[None] else []
    lines += [f"{counts[run]} failing since {since}" for run, since in first.items()]
    if len(lines) > MOST_AGES:
        return [*lines[:MOST_AGES], f"others failing since {len(lines) - MOST_AGES} earlier runs"]
    return lines
