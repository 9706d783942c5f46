"""Decides whether the reports hold a whole run, as only that is held against `fail_under`."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from citasks.core.config.model import Project
from citasks.core.reports import completeness
from citasks.core.reports.completeness import JobReport
from citasks.parts.coverage.keys import CoverageKeys, has_measurement

Suites = Mapping[str, Sequence[str]]  # by cell

MOST_NAMED = 3  # cells


@dataclass(frozen=True)
class Scope:
    suites: Suites  # those with coverage that make up the run
    lack: str  # why it is not whole


def find_scope(
    project: Project, jobs: Sequence[JobReport], expected: Suites, yet_to_start: Collection[str]
) -> Scope:
    """Find the run that the reports are of: what is `expected`, or else that of the newest report."""
    cells = [cell for cell in project.cells if not cell.settings.advisory]  # a broken one would lift the gate
    measuring = {
        cell.name: [suite.name for suite in cell.suites if CoverageKeys.of(suite).coverage] for cell in cells
    }
    names = sorted({name for suites in measuring.values() for name in suites})

    def among(asked: Suites) -> Suites:
        return {cell: [name for name in measuring.get(cell, ()) if name in asked[cell]] for cell in asked}

    runs: list[Suites] = [measuring]
    having = [job.cell for job in jobs if any(map(has_measurement, job.suites.values()))]
    if expected:
        runs = [among(expected)]
    elif having:
        newest = max(having, key=lambda cell: cell.started)
        if all(newest.name != cell.name for cell in project.cells):  # it is from `run-suite`
            runs = [{f"suite-{name}": [name] for name in names}]
        elif newest.request.profile in project.profiles:
            runs.append(among(project.expected(project.profiles[newest.request.profile])))
        elif any(cell.request.by_default for cell in having):
            runs.append({cell.name: measuring.get(cell.name, []) for cell in project.default_cells})
    scopes = []
    for run in runs:
        suites = {cell: measured for cell, measured in run.items() if measured}
        lacks = _list_lacks(suites, names, jobs, yet_to_start, are_demanded=bool(expected))
        scopes.append(Scope(suites, next(lacks, "")))
    return next((scope for scope in scopes if not scope.lack), scopes[-1])


def _list_lacks(
    suites: Suites,
    names: Sequence[str],
    jobs: Sequence[JobReport],
    yet_to_start: Collection[str],
    *,
    are_demanded: bool,
) -> Iterator[str]:
    """Yield what keeps the run from being whole. An absent cell is named only if it was asked for."""
    if not names:
        yield "No suite of this configuration has coverage = true."
    for name in names:
        if not any(name in measured for measured in suites.values()):
            yield f"The run leaves out the suite {name}."
    yield from (f"{cell} is yet to run." for cell in yet_to_start if cell in suites)
    in_scope = [job for job in jobs if job.cell.name in suites]
    for job in in_scope:
        cell = job.cell
        for name in suites[cell.name]:
            if name in cell.request.planned and not (cell.finished and name in job.suites):
                yield f"{cell.label} has not finished the suite {name}."
    reported = {job.cell.name for job in in_scope}
    owed = {cell: measured for cell, measured in suites.items() if are_demanded or cell in reported}
    yield from (gap.message for gap in completeness.gaps(in_scope, owed))
    if len(owed) < len(suites):
        counted = sorted({job.cell.name for job in jobs if any(map(has_measurement, job.suites.values()))})
        if 0 < len(counted) <= MOST_NAMED:
            yield f"It counts only {' and '.join(counted)}."
        else:
            yield f"It counts only {len(owed)} of {len(suites)} cells."
