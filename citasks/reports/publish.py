"""Merges what is there, writes the report in all its forms, and tells people of it."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from citasks import console, providers
from citasks.errors import UsageError
from citasks.reports import ci_summary, store
from citasks.reports.durations import DURATIONS, write_durations
from citasks.reports.junit.model import MERGED
from citasks.reports.junit.write import writing
from citasks.reports.merge import Merge, ReportFiles, find_report_files
from citasks.reports.overview import Overview
from citasks.reports.page.write import Page
from citasks.reports.summary import write_summary
from citasks.results import CellResult

PAGE, SUMMARY = "index.html", "summary.json"
MOST_PRINTED = 10  # causes, and rows that passed


def write_reports(
    reports: Path,
    *,
    sources: Sequence[str] = (),
    output: Path | None = None,
    expected: Sequence[str] = (),
    partial: bool = False,
    durations: Path | None = None,
) -> Overview:
    """`partial` is for a merge while other cells may still run: what they owe is pending, and no error.
    `durations` is the committed file, whose figures are kept where this run has none."""
    output = (output or reports / store.JUNIT).resolve()
    merge = Merge(reports, expected=expected, partial=partial)
    overview, page = Overview(merge.cells), Page()
    with store.lock(reports):
        found = find_report_files(reports, sources, output)
        _protect(output, found, reports, partial=partial)
        with writing(output, MERGED) as writer:
            for part in merge.parts(found):
                overview.add(part)
                page.add(part)
                writer.add(part.suite, merge.with_distinct_names(part))
        write_summary(reports / SUMMARY, overview)
        page.write(reports / PAGE, overview)
        write_durations(reports / DURATIONS, merge.durations, durations)
    return overview


def final_report(
    reports: Path,
    *,
    sources: Sequence[str] = (),
    output: Path | None = None,
    expected: Sequence[str] = (),
    durations: Path | None = None,
) -> bool:
    """The last merge of a run, told to people. Returns whether it passed."""
    published = write_reports(reports, sources=sources, output=output, expected=expected, durations=durations)
    _print_sources(published)
    _print_causes(published)
    if published.status == "empty":
        places = ", ".join(sources) or _shown(reports)
        console.error(f"No test was found in {places}.\nRun a cell first, or name JUnit files with --source.")
    console.say(f"{published.counts}: {_shown(reports / PAGE)}, {_shown(output or reports / store.JUNIT)}")
    ci_summary.post_summary("test-report", lambda: ci_summary.report_summary(published), ok=published.ok)
    return published.ok


def annotate_ci(result: CellResult, root: Path | None = None) -> None:
    """Tell the CI provider of one cell. `root` is the project, which may lie below the checkout's top."""
    ci_summary.redact_secrets()
    failures = [case for suite in result.suites for case in suite.failures]
    for case in failures[: providers.MOST_ANNOTATIONS]:
        title = f"{result.label}: {case.test_id or case.name}"
        message = "\n".join(filter(None, [case.message or case.outcome.value, case.rerun]))
        console.annotate(title, message, case.file and _in_checkout(case.file, root), case.line)
    name = store.cell_folder(Path(), result.name, result.shard).name
    ci_summary.post_summary(name, lambda: ci_summary.cell_summary(result), ok=result.ok)


def _protect(output: Path, found: ReportFiles, reports: Path, *, partial: bool) -> None:
    if output.is_dir() or output in [(reports / name).resolve() for name in (PAGE, SUMMARY, DURATIONS)]:
        raise UsageError(f"{output} cannot be the merged report.", "Give --output a file such as merged.xml.")
    if output in found.loose:
        if not partial:
            raise UsageError(
                f"{_shown(output)} is another tool's report, and the merge would overwrite it.",
                "Rename it to have it merged, or choose another --output.",
            )
        aside = output.replace(output.with_name(f"other-{output.name}"))  # a cell must end with its report
        console.warn(f"{_shown(output)} was another tool's report, and is now merged as {_shown(aside)}")
        found.loose = sorted({*found.loose, aside} - {output})


def _print_sources(overview: Overview) -> None:
    """Every cell; of files, which may be thousands, a few and all that failed."""
    rows = []
    for position, (source, records) in enumerate(overview.sources().items()):
        counts = overview.counts_of(source)
        earlier = next((cell for cell in records if cell.run != overview.latest_run), None)
        run = f"{earlier.run} (earlier: {earlier.started})" if earlier else records[0].run if records else ""
        if records or not counts.ok or position < MOST_PRINTED:
            rows.append(["ok" if counts.ok else "FAILED", source, counts, run])
    if rows:
        console.table(["", "cell or file", "result", "run" if overview.cells else ""], rows)
    if (left_out := len(overview.sources()) - len(rows)) > 0:
        console.say(f"{left_out} more files have no failure.")


def _print_causes(overview: Overview) -> None:
    causes = list(overview.causes())
    for cause, shared in causes[:MOST_PRINTED]:
        first = overview.first_failure(cause)
        console.say(f"\n{cause.count} x {cause.message}{f' ({shared})' if shared else ''}")
        console.say(f"  {first.pointer.rerun or f'{first.source}: {first.name}'}")
    if len(causes) > MOST_PRINTED:
        console.say(f"\n{len(causes) - MOST_PRINTED} more causes are on the page.")
    if causes:
        console.say()


def _in_checkout(file: str, root: Path | None) -> str:
    checkout = os.environ.get(providers.current().checkout_variable)
    with suppress(ValueError):
        if root and checkout:
            return str((root / file).resolve().relative_to(Path(checkout).resolve()))
    return file


def _shown(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
