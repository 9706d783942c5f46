"""Tells the terminal and the CI provider of the coverage figure."""

from collections.abc import Sequence
from pathlib import Path

from citasks.core.base import console, host
from citasks.core.base.results import CellResult
from citasks.core.reports import ci_summary
from citasks.core.reports.sections import Entry, Section, print_sections
from citasks.parts.coverage.figure import Figure
from citasks.parts.coverage.keys import COVERAGE


def announce(figure: Figure, results: Sequence[CellResult] | None, reports: Path) -> bool:
    """Announce the figure after these cells, or after the last merge. Returns False if it fails them."""
    if results is not None and not any(result.name in figure.runs for result in results):
        return True
    fails = bool(figure.problems) if results is None else any(map(figure.fails, results))
    sections = coverage_sections(figure, fails=fails)
    print_sections(sections)
    if figure.html:
        console.say(f"Coverage report: {host.relative_path(reports / figure.html)}")
    elif figure.advice:
        console.say(figure.advice)
    ci_summary.post_summary(COVERAGE, sections, ok=not fails)
    return not fails


def coverage_sections(figure: Figure, *, fails: bool) -> list[Section]:
    text = str(figure)
    if figure.problems and not fails:
        text += " This command ran only a part, and is not gated."
    sections = [Section([Entry(text)], alert=console.error if fails else None)]
    if not fails and figure.percent is not None and figure.percent < figure.fail_under and figure.not_gated:
        gate = "python3 -m citasks merge-reports --expect-all"
        warning = Entry(f"this part is under fail_under. Only `{gate}` gates separate jobs.")
        sections.append(Section([warning], alert=console.warn))
    return sections
