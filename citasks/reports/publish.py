"""Merges what is there, writes the report in all its forms, and tells people of it."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from citasks import console, ownership
from citasks.config.model import Project
from citasks.errors import UsageError
from citasks.reports import bisections, ci_summary, narrowed_runs, store
from citasks.reports.coverage.announce import announce
from citasks.reports.durations import DURATIONS, write_durations
from citasks.reports.findings import sections_of_merge
from citasks.reports.history import History
from citasks.reports.junit import MERGED
from citasks.reports.junit.write import writing
from citasks.reports.merge import Merge, MergedSuite
from citasks.reports.overview import Overview
from citasks.reports.page.write import PROBE, Page
from citasks.reports.past import Past
from citasks.reports.report_files import ReportFiles, find_report_files
from citasks.reports.sections import print_sections
from citasks.reports.store import PAGE, SUMMARY
from citasks.reports.summary import write_summary
from citasks.results import CellResult

JUNIT_MARK = f'<testsuites name="{MERGED}"'
# What tells each of the merge's files from a file of that name that the user keeps in the folder.
MARKS = {
    PAGE: "content=\"default-src 'none'; style-src 'unsafe-inline'; img-src data:",
    PROBE: 'width="1" height="1"/>',
    SUMMARY: ownership.JSON_MARK,
    DURATIONS: ownership.JSON_MARK,
}


def write_reports(
    reports: Path,
    *,
    sources: Sequence[str] = (),
    output: Path | None = None,
    expected: Mapping[str, Sequence[str]] | None = None,
    partial: bool = False,
    yet_to_start: Sequence[str] = (),
    durations: Path | None = None,
    history: History | None = None,
    project: Project | None = None,
) -> Overview:
    """Merge the reports, and write junit.xml, the summary, the page and the durations.

    `expected` names the cells that must be whole, each with its suites. `partial` is for a merge while
    other cells may still run: what they owe is pending, and no error. `durations` is the committed file,
    whose figures are kept where this run has none. `history` takes the runs, and tells of earlier ones.
    """
    output = (output or reports / store.JUNIT).resolve()
    merge = Merge(reports, expected or {}, yet_to_start if partial else None, project)
    with store.lock(reports):
        found = find_report_files(reports, sources, output)
        _protect(output, found, reports, partial=partial)
        if history:
            history.take(found.cells)
        past = Past(history) if history else None
        overview = _write(reports, output, merge, merge.parts(found), past, bisections.load(found.cells))
        write_durations(reports / DURATIONS, merge.durations, durations)
    for run in () if partial else merge.left_out:
        console.say(f"The narrowed run of {run} is left out, as there is a whole one.")
    return overview


def write_narrowed(reports: Path, history: History, yet_to_start: Sequence[str] | None) -> Overview | None:
    """Merge the narrowed runs alone, or remove their files once there are none. See `Merge` on pending."""
    home = reports / store.NARROWED
    output = home.resolve() / store.JUNIT
    with store.lock(reports):
        records = sorted(reports.glob(f"*{store.APART}/{store.RECORD}"))
        found = ReportFiles(cells=[record.parent.resolve() for record in records])
        if found.cells:
            _protect(output, found, home, partial=True)
            merge = Merge(home, {}, yet_to_start)
            return _write(home, output, merge, merge.parts(found), Past(history))
        for name, mark in {**MARKS, store.JUNIT: JUNIT_MARK}.items():
            if ownership.has_mark(home / name, mark):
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
        output, merge = (home / store.JUNIT).resolve(), Merge(home, {}, None)
        with store.lock(reports):
            _protect(output, find_report_files(home, [str(output)], output), home, partial=True)
            _write(home, output, merge, [merge.unfinished(cell)])


def print_report(
    overview: Overview, reports: Path, sources: Sequence[str] = (), output: Path | None = None
) -> None:
    """Tell the log and the CI provider of a run's last merge."""
    sections = sections_of_merge(overview)
    print_sections(sections)
    if overview.status == "empty":
        places = ", ".join(sources) or _shown(reports)
        console.error(f"No test was found in {places}.\nRun a cell first, or name JUnit files with --source.")
    console.say(f"\n{overview.counts}: {_shown(reports / PAGE)}, {_shown(output or reports / store.JUNIT)}")
    ci_summary.post_summary("test-report", sections, ok=overview.ok)
    if overview.coverage:
        announce(overview.coverage, None, reports)


def _write(
    reports: Path,
    output: Path,
    merge: Merge,
    parts: Iterable[MergedSuite],
    past: Past | None = None,
    answers: Sequence[bisections.Answer] = (),
) -> Overview:
    overview, page = Overview(merge.cells, merge.remarks, past), Page()
    with writing(output, MERGED) as writer:
        for part in parts:
            overview.add(part)
            page.add(part)
            writer.add(part.suite, merge.for_junit_file(part))
    overview.coverage, overview.bisections = merge.coverage, answers
    write_summary(reports / SUMMARY, overview)
    page.write(reports / PAGE, overview)
    return overview


def _protect(output: Path, found: ReportFiles, reports: Path, *, partial: bool) -> None:
    if output.is_dir() or output in [(reports / name).resolve() for name in (PAGE, SUMMARY, DURATIONS)]:
        raise UsageError(f"{output} cannot be the merged report.", "Give --output a file such as merged.xml.")
    if output in found.loose:
        if not partial:
            raise UsageError(
                f"{_shown(output)} is another tool's report, and the merge would overwrite it.",
                "Rename it to have it merged, or choose another --output.",
            )
        aside = ownership.rename_foreign(output)  # a cell must end with its report
        console.warn(f"{_shown(output)} was another tool's report, and is now merged as {_shown(aside)}")
        found.loose = sorted({*found.loose, aside} - {output})
    is_merge = ownership.has_mark(output, JUNIT_MARK)
    if output == (reports / store.JUNIT).resolve():
        ownership.make_way(output, is_ours=is_merge)
    elif not is_merge:
        ownership.refuse_tracked(output, "Choose another --output.")
    for name, mark in MARKS.items():
        ownership.make_way(reports / name, is_ours=ownership.has_mark(reports / name, mark))


def _shown(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
