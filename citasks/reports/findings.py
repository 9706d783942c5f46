"""Lists the sections that tell of one cell, and of a run's last merge. Each feature words its own."""

from citasks import console
from citasks.reports import bisections
from citasks.reports.causes import Cause
from citasks.reports.overview import Overview
from citasks.reports.past import Past, history_sections
from citasks.reports.run_file import key_of
from citasks.reports.sections import Entry, Section, shortened
from citasks.reports.tolerated import cell_notes, known_failure_notes
from citasks.results import CaseKind, CellResult

MOST_FAILURES = 20
MOST_CAUSES = 10
MOST_PASSED_FILES = 10
MOST_ROWS = 256  # of the table, and of warnings


def sections_of_cell(result: CellResult, past: Past) -> list[Section]:
    shard = f" shard {result.shard}" if result.shard else ""
    heading = f"{result.id}{shard}: {'passed' if result.ok else 'FAILED'}{' (partial)' * result.is_partial}"
    columns = ["suite", "passed", "failed", "errors", "skipped", "flaky", "time"]
    rows = [[suite.name, *vars(suite.counts).values(), f"{suite.seconds:.1f} s"] for suite in result.suites]
    changes = [("", change) for change in past.changes(result)]
    return [
        Section(heading=heading, ok=result.ok, table=[columns, *rows]),
        _failures(result, past),
        Section([Entry(note) for note in cell_notes(result)]),
        _warnings(known_failure_notes([result])),
        *history_sections(changes, past.flakes_shown_by(result)),
    ]


def sections_of_merge(overview: Overview) -> list[Section]:
    causes = [_cause(overview, cause, shared) for cause, shared in overview.causes[:MOST_CAUSES]]
    changes = [
        (f"{source}: ", change) for source in overview.sources() for change in overview.changes(source)
    ]
    remarks = [f"{remark.message} --expect-all would fail for this." for remark in overview.remarks]
    return [
        _sources(overview),
        Section(shortened(causes, MOST_CAUSES, "causes", len(overview.causes))),
        *history_sections(changes, overview.flakes_shown()),
        *map(bisections.as_section, overview.bisections),
        _warnings([*remarks, *overview.notes()]),
    ]


def _failures(result: CellResult, past: Past) -> Section:
    failures = [(suite.name, case) for suite in result.suites for case in suite.failures]
    causes = [(suite, case) for suite, case in failures if case.kind is not CaseKind.NOT_RUN]
    entries = []
    for suite, case in causes[:MOST_FAILURES] or failures[:1]:
        details = [case.message[:300], past.note(result, suite, case)]
        entries.append(Entry(f"{case.outcome.name} {key_of(case)}", details, case.rerun, "rerun: "))
    total = sum(suite.counts.failed + suite.counts.errors for suite in result.suites)
    return Section(shortened(entries, MOST_FAILURES, "tests that failed or were not run", total))


def _sources(overview: Overview) -> Section:
    """Give a row to every cell, failures first. Files may be thousands, so few that passed get one."""
    sources, latest_run = overview.sources(), overview.latest_run
    rows = []
    for position, (source, records) in enumerate(sources.items()):
        counts = overview.counts_of(source)
        earlier = next((cell for cell in records if cell.run != latest_run), None)
        run = f"{earlier.run} (earlier: {earlier.started})" if earlier else records[0].run if records else ""
        if records or not counts.ok or position < MOST_PASSED_FILES:
            verdict = "advisory" if source in overview.advisory else "ok" if counts.ok else "FAILED"
            rows.append([verdict, source, str(counts), run])
    rows = sorted(rows, key=lambda row: row[0] != "FAILED")[:MOST_ROWS]
    columns = ["", "cell or file", "result", "run" if overview.cells else ""]
    rest = shortened([], 0, "cells or files", len(sources) - len(rows))
    return Section(rest, str(overview.counts), overview.ok, [columns, *rows])


def _cause(overview: Overview, cause: Cause, shared: str) -> Entry:
    first = overview.first_failure(cause)
    details = [] if first.case.rerun else [f"{first.source}: {first.case.name}"]
    if cause.consequences:
        details.append(f"{cause.consequences} of these were only kept from running by it.")
    text = f"{cause.count} x {cause.message}{f' ({shared})' if shared else ''}"
    return Entry(text, [*details, *overview.ages(cause)], first.case.rerun)


def _warnings(notes: list[str]) -> Section:
    return Section(shortened([Entry(note) for note in notes], MOST_ROWS, "warnings"), alert=console.warn)
