"""Tells of the runs that have ended, and merges their reports."""

from collections.abc import Sequence
from pathlib import Path

from citasks.core import summary
from citasks.core.base.results import CellResult
from citasks.core.config.model import Project
from citasks.core.part import parts
from citasks.core.recovery import recover
from citasks.core.reports import narrowed_runs, store
from citasks.core.reports.ci_summary import annotate_ci
from citasks.core.reports.findings import CellSummary, sections_of_cell
from citasks.core.reports.masked_folder import mask_reports
from citasks.core.reports.publish import print_report, write_narrowed, write_reports
from citasks.core.reports.sections import print_sections

_unmerged: list[CellResult] = []  # the runs that this command has ended since its last merge


def announce(ended: CellSummary, *, summarize: bool = True) -> None:
    """Tell the parts, the CI provider and the log of a run that has ended, and keep it for the next merge."""
    _unmerged.append(ended.result)
    for part in parts().values():
        part.on_result(ended)
    sections = sections_of_cell(ended)
    annotate_ci(ended.result, sections, ended.project.root)
    if summarize:
        print_sections(sections)
        summary.show_report(ended.result, ended.project.reports)


def publish(project: Project, results: Sequence[CellResult]) -> bool:
    """Tell of runs that have ended elsewhere, and merge them as `merge_ended_runs` does."""
    for result in results:
        announce(CellSummary(project, result))
    return merge_ended_runs(project)


def merge_ended_runs(project: Project, yet_to_start: Sequence[str] = ()) -> bool:
    """Merge the reports as they stand, if a run has ended since the last merge.

    `yet_to_start` names the cells that the command still owes. Returns False if a part fails the command.
    """
    reports, results = project.reports, list(_unmerged)
    if not results:
        return True
    listeners = []
    if narrowed_runs.changes_main_report(reports, results):
        overview = write_reports(reports, partial=True, yet_to_start=yet_to_start, project=project)
        listeners = overview.merge.listeners
    write_narrowed(project, yet_to_start if any(result.narrowed for result in results) else ())
    mask_reports(reports, [])
    _unmerged.clear()
    verdicts = [listener.announce(results) for listener in listeners]
    return all(verdicts)


def publish_final(
    project: Project,
    *,
    expect_all: bool = False,
    profile: str = "",
    sources: Sequence[str] = (),
    output: Path | None = None,
) -> bool:
    """Make the last merge of a run, in which nothing is pending any more. Returns whether it passed."""
    recover(project.reports)
    expected = project.expected(project.profile(profile)) if expect_all else {}
    try:
        overview = write_reports(
            project.reports,
            sources=sources,
            output=output,
            expected=expected,
            project=project,
        )
    finally:
        mask_reports(project.reports)
    print_report(overview, project.reports, sources, output)
    return overview.ok


def publish_narrowed(project: Project) -> bool:
    """Make the last merge of a narrowed run, whose shards must add up too. Returns whether it passed."""
    overview = write_narrowed(project, None)
    if overview:
        print_report(overview, project.reports / store.NARROWED)
    return bool(overview and overview.ok)
