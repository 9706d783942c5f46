"""Merges what is there, writes the report in all its forms, and tells people of it."""

import gc
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from citasks.core.base import console, ownership
from citasks.core.base.errors import UsageError
from citasks.core.base.results import CellResult
from citasks.core.config.model import Project
from citasks.core.part import merged_files, orphaned_files
from citasks.core.reports import ci_summary, narrowed_runs, store
from citasks.core.reports.durations import DURATIONS, write_durations
from citasks.core.reports.findings import sections_of_merge
from citasks.core.reports.junit import MERGED
from citasks.core.reports.junit.write import writing
from citasks.core.reports.merge import Merge, MergedSuite
from citasks.core.reports.overview import Overview
from citasks.core.reports.report_files import ReportFiles, find_report_files
from citasks.core.reports.sections import print_sections
from citasks.core.reports.store import SUMMARY
from citasks.core.reports.summary import summarize, write_summary

JUNIT_MARK = f'<testsuites name="{MERGED}"'


def write_reports(
    reports: Path,
    *,
    sources: Sequence[str] = (),
    output: Path | None = None,
    expected: Mapping[str, Sequence[str]] | None = None,
    partial: bool = False,
    yet_to_start: Sequence[str] = (),
    project: Project | None = None,
) -> Overview:
    """Merge the reports, and write junit.xml, the summary, the durations and the parts' files.

    `expected` names the cells that must be whole, each with its suites. `partial` is for a merge while
    other cells may still run: what they owe is pending, and no error. The project's committed
    durations are kept where this run has none.
    """
    output = (output or reports / store.JUNIT).resolve()
    with store.lock(reports):
        found = find_report_files(reports, sources, output)
        _protect_other_files(output, found, reports, partial=partial)
        merge = Merge(reports, found, expected or {}, yet_to_start if partial else None, project)
        overview = _write_merged_files(output, merge, merge.suites())
        committed = project.root / project.durations if project else None
        write_durations(reports / DURATIONS, merge.durations, committed)
    if not partial:
        for run in merge.left_out:
            console.say(f"The narrowed run of {run} is left out, as there is a whole one.")
    return overview


def write_narrowed(project: Project, yet_to_start: Sequence[str] | None) -> Overview | None:
    """Merge the narrowed runs alone, or remove their files once there are none. See `Merge` on pending."""
    reports = project.reports
    home = reports / store.NARROWED
    output = home.resolve() / store.JUNIT
    with store.lock(reports):
        records = sorted(reports.glob(f"*{store.APART}/{store.RECORD}"))
        found = ReportFiles(cells=[record.parent.resolve() for record in records])
        if found.cells:
            _protect_other_files(output, found, home, partial=True)
            merge = Merge(home, found, {}, yet_to_start, project)
            return _write_merged_files(output, merge, merge.suites())
        for name, mark in {**marks(), store.JUNIT: JUNIT_MARK}.items():
            if mark and ownership.has_mark(home / name, mark):
                (home / name).unlink()
        with suppress(OSError):
            home.rmdir()
    return None


def write_unfinished(reports: Path, cell: CellResult) -> None:
    """Replace the merged files with ones that say a run has begun, in case it is killed before its merge."""
    homes = [reports / store.NARROWED] if cell.narrowed else []
    if narrowed_runs.changes_main_report(reports, [cell]):
        homes.append(reports)
    for home in homes:
        output, merge = (home / store.JUNIT).resolve(), Merge(home, ReportFiles(), {}, None)
        with store.lock(reports):
            _protect_other_files(output, find_report_files(home, [str(output)], output), home, partial=True)
            _write_merged_files(output, merge, [merge.unfinished(cell)])


def print_report(
    overview: Overview, reports: Path, sources: Sequence[str] = (), output: Path | None = None
) -> None:
    """Tell the log and the CI provider of a run's last merge."""
    sections = sections_of_merge(overview)
    print_sections(sections)
    if overview.status == "empty":
        places = ", ".join(sources) or _shorten_path(reports)
        console.error(f"No test was found in {places}.\nRun a cell first, or name JUnit files with --source.")
    shown = [*(reports / name for name in readable_files()), output or reports / store.JUNIT]
    console.say(f"\n{overview.counts}: {', '.join(map(_shorten_path, shown))}")
    ci_summary.post_summary("test-report", sections, ok=overview.ok)
    for listener in overview.merge.listeners:
        listener.announce(None)


def marks() -> dict[str, str]:
    """Name the merge's files, each with a text that tells it from a user's. Without one, its part looks."""
    return {**merged_files(), SUMMARY: ownership.JSON_MARK, DURATIONS: ownership.JSON_MARK}


def readable_files() -> list[str]:
    """Name the merge's files that open in a browser."""
    return [name for name in merged_files() if name.endswith(".html")]


@contextmanager
def _collecting_garbage_rarely() -> Iterator[None]:
    """Cases form no cycles, and looking for some after every few hundred would take a fifth of a merge."""
    thresholds = gc.get_threshold()
    gc.set_threshold(100_000)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


@_collecting_garbage_rarely()
def _write_merged_files(output: Path, merge: Merge, suites: Iterable[MergedSuite]) -> Overview:
    overview = Overview(merge)
    with writing(output, MERGED) as writer:
        for suite in suites:
            findings = overview.add(suite)
            for listener in merge.listeners:
                listener.add(suite, findings)
            writer.add(suite.suite, merge.for_junit_file(suite))
    overview.note_tolerated()
    summary = summarize(overview)
    for listener in merge.listeners:
        listener.describe(overview, summary)
    write_summary(merge.reports / SUMMARY, summary)
    for listener in merge.listeners:
        listener.write(overview, summary)
    return overview


def _protect_other_files(output: Path, found: ReportFiles, reports: Path, *, partial: bool) -> None:
    if output.is_dir() or output in [(reports / name).resolve() for name in marks()]:
        raise UsageError(f"{output} cannot be the merged report.", "Give --output a file such as merged.xml.")
    if output in found.loose:
        if not partial:
            raise UsageError(
                f"{_shorten_path(output)} is another tool's report, and the merge would overwrite it.",
                "Rename it to have it merged, or choose another --output.",
            )
        aside = ownership.rename_foreign(output)  # a cell must end with its report
        console.warn(
            f"{_shorten_path(output)} was another tool's report, and is now merged as {_shorten_path(aside)}"
        )
        found.loose = sorted({*found.loose, aside} - {output})
    is_merge = ownership.has_mark(output, JUNIT_MARK)
    if output == (reports / store.JUNIT).resolve():
        ownership.make_way(output, is_ours=is_merge)
    elif not is_merge:
        ownership.refuse_tracked(output, "Choose another --output.")
    for name, mark in marks().items():
        if mark:
            ownership.make_way(reports / name, is_ours=ownership.has_mark(reports / name, mark))
    for name, mark in orphaned_files().items():  # they would go on showing an earlier verdict
        if mark and ownership.has_mark(reports / name, mark):
            (reports / name).unlink()


def _shorten_path(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
