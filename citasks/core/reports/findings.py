"""Lists the sections that tell of one cell, and of a run's last merge."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from citasks.core.base import console
from citasks.core.base.results import CHECKS, SETUP, Case, CaseKind, CellResult
from citasks.core.config.model import Project
from citasks.core.reports.causes import Cause
from citasks.core.reports.merge import COMPLETENESS
from citasks.core.reports.overview import Overview
from citasks.core.reports.sections import Entry, Section, shortened
from citasks.core.reports.skips import describe_skips
from citasks.core.reports.tolerated import cell_notes

if TYPE_CHECKING:
    from citasks.core.recording import Recording

MOST_FAILURES = 20
MOST_CAUSES = 10
MOST_PASSED_FILES = 10
MOST_ROWS = 256  # of the table, and of warnings


@dataclass
class CellSummary:
    """What is said of a run that has ended. Parts add to it in `Part.on_result`."""

    project: Project
    result: CellResult
    recording: "Recording | None" = None  # absent if it ran on another machine
    sections: list[Section] = field(default_factory=list)
    # Each is given a suite's name and a failure of it, and words what it knows of that.
    commentators: list[Callable[[str, Case], str]] = field(default_factory=list)

    @property
    def held_errors(self) -> dict[tuple[str, str], str]:
        return self.recording.held_errors if self.recording else {}


def sections_of_cell(summary: CellSummary) -> list[Section]:
    result = summary.result
    shard = f" shard {result.shard}" if result.shard else ""
    heading = f"{result.id}{shard}: {'passed' if result.ok else 'FAILED'}"
    if result.is_partial:
        heading += " (partial)"
    columns = ["suite", "passed", "failed", "errors", "skipped", "flaky", "known", "time"]
    rows = [[suite.name, *vars(suite.counts).values(), f"{suite.seconds:.1f} s"] for suite in result.suites]
    skip_reasons = sum((Counter(suite.skip_reasons) for suite in result.suites), Counter[str]())
    return [
        Section(heading=heading, ok=result.ok, table=[columns, *rows]),
        describe_skips(skip_reasons),
        _describe_failures(summary),
        _describe_errors(summary),
        Section([Entry(note) for note in cell_notes(result)]),
        *summary.sections,
    ]


def sections_of_merge(overview: Overview) -> list[Section]:
    causes = [_describe_cause(overview, cause, shared) for cause, shared in overview.causes[:MOST_CAUSES]]
    remarks = [f"{remark.message} --expect-all would fail for this." for remark in overview.merge.remarks]
    return [
        _describe_sources(overview),
        describe_skips(overview.skip_reasons),
        Section(shortened(causes, MOST_CAUSES, "causes", len(overview.causes))),
        *overview.sections,
        as_warnings([*remarks, *overview.notes]),
    ]


def _describe_failures(summary: CellSummary) -> Section:
    result = summary.result
    failures = [(suite.name, case) for suite in result.suites for case in suite.failures]
    causes = [(suite, case) for suite, case in failures if case.kind is not CaseKind.NOT_RUN]
    entries = []
    for suite, case in causes[:MOST_FAILURES] or failures[:1]:
        message = "" if (suite, case.name) in summary.held_errors else case.message[:300]
        details = [message, *(comment(suite, case) for comment in summary.commentators)]
        entries.append(Entry(f"{case.outcome.name} {case.title}", details, case.rerun, "rerun: "))
    total = sum(suite.counts.failed + suite.counts.errors for suite in result.suites)
    return Section(shortened(entries, MOST_FAILURES, "tests that failed or were not run", total))


def _describe_errors(summary: CellSummary) -> Section:
    """Give each error whole, with its next step, and once even if it stopped several suites."""
    stopped: dict[str, list[str]] = {}
    for (suite, name), text in summary.held_errors.items():
        stopped.setdefault(text, []).append(name if suite in (SETUP, CHECKS) else suite)
    entries = []
    for text, names in stopped.items():
        subject = f"\nThis is the error of {', '.join(names)}." if len(summary.held_errors) > 1 else ""
        entries.append(Entry(text + subject))
    return Section(entries, alert=console.error)


def _describe_sources(overview: Overview) -> Section:
    """Give a row to every cell, failures first. Files may be thousands, so few that passed get one."""
    sources, latest_run = overview.sources(), overview.latest_run
    rows = []
    for position, (source, records) in enumerate(sources.items()):
        counts = overview.counts_of(source)
        earlier = next((cell for cell in records if cell.run != latest_run), None)
        run = records[0].run if records else ""
        if earlier:
            run = f"{earlier.run} (earlier: {earlier.started})"
        if records or not counts.ok or position < MOST_PASSED_FILES:
            verdict = "advisory" if source in overview.advisory else "ok" if counts.ok else "FAILED"
            rows.append([verdict, source, str(counts), run])
    rows = sorted(rows, key=lambda row: row[0] != "FAILED")[:MOST_ROWS]
    columns = ["", "cell or file", "result", "run" if overview.cells else ""]
    rest = shortened([], 0, "cells or files", len(sources) - len(rows))
    return Section(rest, str(overview.counts), overview.ok, [columns, *rows])


def _describe_cause(overview: Overview, cause: Cause, shared: str) -> Entry:
    first = overview.first_failure(cause)
    details = [] if first.case.rerun else [f"{first.source}: {first.case.name}"]
    if first.suite == COMPLETENESS:  # no cell has printed this error, whose text ends in the next step
        details.append(first.case.detail.rpartition("\n")[2])
    if cause.consequences:
        details.append(f"{cause.consequences} of these were only kept from running by it.")
    text = f"{cause.count} x {cause.message}"
    if shared:
        text += f" ({shared})"
    return Entry(text, [*details, *cause.notes], first.case.rerun)


def as_warnings(notes: list[str]) -> Section:
    return Section(shortened([Entry(note) for note in notes], MOST_ROWS, "warnings"), alert=console.warn)
