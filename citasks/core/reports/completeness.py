"""Decides whether the reports add up: every suite of every cell, each test once, on one checkout."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from citasks.core.base.results import CHECKS, EDITABLE, SETUP, CellResult, Shard, SuiteResult
from citasks.core.config.load import RESERVED_SUITES
from citasks.core.part import missing_part, parts
from citasks.core.reports.skips import LIMIT_ADVICE

MOST_NAMED = 20  # missing shards in one message


@dataclass(frozen=True)
class Gap:
    """Something that a complete report would have. One that `may_close` is pending while cells still run."""

    cell: str
    name: str
    message: str
    next_step: str
    may_close: bool = False
    blocked_by: str = ""  # the suite whose failure, if it has one, explains this gap


@dataclass(frozen=True)
class JobReport:
    """What one job has reported of a cell."""

    cell: CellResult
    suites: Mapping[str, SuiteResult]  # with those that an earlier run left in its folder
    with_unrun_tests: Collection[str] = ()  # suites that pass although some of their tests never ran
    is_merged: bool = False  # it is known only from a merged file, which has its own gaps
    checks: Collection[str] = ()  # those that have a result
    folder: Path | None = None

    @classmethod
    def of(cls, cell: CellResult) -> "JobReport":
        return cls(cell, {suite.name: suite for suite in cell.suites})

    def covers(self, suite: str) -> bool:
        return suite in self.suites or self.cell.request.asks_for(suite)


def gaps(jobs: Sequence[JobReport], expected: Mapping[str, Sequence[str]], run: str = "") -> Iterator[Gap]:
    """Yield what is wrong between the jobs' reports. Shards must always add up.

    `expected` names the cells that must be whole, each with its suites, and under CHECKS the checks.
    With `run`, all must be of that run.
    """
    if CHECKS in expected:
        yield from _check_gaps([job for job in jobs if job.cell.name == CHECKS], expected[CHECKS])
        expected = {**expected, CHECKS: [CHECKS]}
    for name in dict.fromkeys([*expected, *(job.cell.name for job in jobs)]):
        of_cell = [job for job in jobs if job.cell.name == name]
        found = list(_split_gaps(name, [job for job in of_cell if not job.is_merged]))
        yield from found
        if name in expected and not of_cell:
            next_step = "Check that its job ran, and that its test-reports folder was gathered."
            subject = "The checks" if name == CHECKS else f"The cell {name}"
            yield Gap(name, "reported", f"{subject} left no report.", next_step, may_close=True)
        elif name in expected and not found:
            yield from _whole_gaps(name, of_cell, expected[name])
    yield from _find_mixed_cells(jobs, expected)
    if run:
        yield from _stale_gaps(jobs, run)


def remarks(jobs: Sequence[JobReport]) -> Iterator[Gap]:
    """Yield what keeps each cell from being whole, for a merge that does not demand that it is."""
    required = {job.cell.name: job.cell.request.required for job in jobs if job.cell.request.required}
    for name, suites in required.items():
        of_cell = [job for job in jobs if job.cell.name == name and not job.is_merged]
        if not any(_split_gaps(name, of_cell)):
            yield from _whole_gaps(name, of_cell, suites)


def cell_gaps(cell: CellResult, label: str, reported: Sequence[str]) -> Iterator[Gap]:
    """Yield what one cell lacks. `reported` names the suites that have a JUnit file."""
    if not cell.finished:
        last = f" Its last finished step was {cell.steps[-1].name}." if cell.steps else ""
        message = f"{label} did not finish: it was killed, or is still running.{last}"
        yield Gap(cell.name, "finished", message, "Look at the end of its job's log.", may_close=True)
    for suite in dict.fromkeys([*cell.request.planned, *(suite.name for suite in cell.suites)]):
        if suite not in reported:
            message = f"The suite {suite} was planned in {label}, and left no report."
            next_step = "Look at its job's log, and check that the job uploads all of test-reports."
            yield Gap(
                cell.name,
                f"{suite} reported",
                message,
                next_step,
                may_close=not cell.finished,
                blocked_by=SETUP,
            )


def missing_parts(report: JobReport, label: str) -> Iterator[Gap]:
    """Yield the parts that wrote to a record and are absent here, since each may hold a gate."""
    writers = {*report.cell.extra, *(name for suite in report.suites.values() for name in suite.extra)}
    for name in sorted(writers.difference(parts())):
        error = missing_part(name, f"The report of {label}")
        yield Gap(report.cell.name, f"part {name}", error.cause, error.next_step)


def _check_gaps(jobs: Sequence[JobReport], checks: Sequence[str]) -> Iterator[Gap]:
    if not jobs:
        return
    for check in checks:
        if not any(check in job.checks for job in jobs):
            next_step = "Give the job of the checks and the merge the same profile."
            yield Gap(CHECKS, f"{check} reported", f"The check {check} left no report.", next_step)


def _whole_gaps(name: str, jobs: Sequence[JobReport], suites: Sequence[str]) -> Iterator[Gap]:
    run_all = f"Run all of {name} again, on one checkout and with no arguments that select tests."
    for suite in suites:
        having = [job for job in jobs if suite in job.suites]
        shards = Counter(job.cell.shard or Shard(1, 1) for job in having)
        is_planned = any(suite in job.cell.request.planned for job in jobs)
        if not having and not is_planned:  # `cell_gaps` names a suite that was planned
            next_step = "Check that a job runs it, and that this job's test-reports folder was gathered."
            message = f"The suite {suite} of {name} left no report."
            yield Gap(name, f"{suite} reported", message, next_step, blocked_by=SETUP)
        elif any(job.suites[suite].sources == EDITABLE for job in having):
            message = f"The suite {suite} of {name} is partial: it ran with --editable, and tested no wheel."
            yield Gap(name, f"{suite} whole", message, f"Run all of {name} again, without --editable.")
        elif any(job.suites[suite].narrowed for job in having):
            message = f"The suite {suite} of {name} is partial: only some of its tests ran."
            yield Gap(name, f"{suite} whole", message, run_all)
        elif any(suite in job.with_unrun_tests for job in having):
            message = (
                f"The suite {suite} of {name} is partial: a failure kept some of its tests from running."
            )
            yield Gap(name, f"{suite} whole", message, run_all, blocked_by=suite)
        elif len({shard.total for shard in shards}) > 1 or any(times > 1 for times in shards.values()):
            message = f"The suite {suite} of {name} is doubled: several jobs reported the same tests."
            yield Gap(name, f"{suite} once", message, "Run it in one job, and gather that job once.")
    if len(_sources_of(jobs, suites)) > 1:
        message = f"The results of {name} are partial: they come from different sources."
        yield Gap(name, "one checkout", message, run_all)


def _sources_of(jobs: Sequence[JobReport], suites: Sequence[str]) -> set[str]:
    return {job.suites[suite].sources for job in jobs for suite in suites if suite in job.suites}


def _find_mixed_cells(jobs: Sequence[JobReport], expected: Mapping[str, Sequence[str]]) -> Iterator[Gap]:
    """Yield the cells that ran on other sources than the latest did.

    A fingerprint made with git cannot be compared with one made without, as in an image that lacks it.
    """
    latest: dict[str, tuple[str, str]] = {}  # a cell and its sources, by the kind of fingerprint
    newest_first = sorted(jobs, key=lambda job: (not job.cell.advisory, job.cell.started), reverse=True)
    for name in dict.fromkeys(job.cell.name for job in newest_first if job.cell.name in expected):
        found = _sources_of([job for job in jobs if job.cell.name == name], expected[name])
        if len(found) != 1:
            continue
        (sources,) = found
        other, theirs = latest.setdefault(sources.partition(":")[0], (name, sources))
        if theirs != sources:
            next_step = "Run all cells on one commit, and let no job edit the checkout."
            yield Gap(name, "one checkout", f"{name} ran on other sources than {other}.", next_step)


def _stale_gaps(jobs: Sequence[JobReport], run: str) -> Iterator[Gap]:
    """Yield the reports that are from another run.

    A machine that keeps its checkout keeps its reports, which would stand in for a job that left none.
    """
    stale = {}
    for job in jobs:
        for other in {job.cell.run, *(suite.run for suite in job.suites.values())} - {run, ""}:
            when = f" ({job.cell.started})" if other == job.cell.run else ", in part"
            stale[job.cell.label] = job.cell.name, f"is from the run {other}{when}"
    for label, (name, origin) in stale.items():
        next_step = (
            "Empty test-reports before each job. "
            "If it is meant, give all jobs, and the containers that you start, one CITASKS_RUN."
        )
        yield Gap(name, "from this run", f"The report of {label} {origin}, not from {run}.", next_step)


def _split_gaps(name: str, jobs: Sequence[JobReport]) -> Iterator[Gap]:
    """Check the shards of each suite. Suites that the same jobs ran are checked, and named, as one."""
    results = [suite for job in jobs for suite in job.suites.values()]
    suites = {suite.name for suite in results if suite.name.partition(".")[0] not in RESERVED_SUITES}
    suites |= {suite for job in jobs for suite in job.cell.request.only}
    groups: dict[tuple[int, ...], list[str]] = {}
    for suite in sorted(suites) or [""]:
        covering = tuple(index for index, job in enumerate(jobs) if job.covers(suite) or not suite)
        is_command = any(result.name == suite and result.in_one_shard for result in results)
        are_suites_named = any(job.cell.request.only for job in jobs)
        if not (is_command and are_suites_named):  # other shards hold no trace of such a command
            groups.setdefault(covering, []).append(suite)
    for covering, names in groups.items():
        cells = [
            replace(job.cell, suites=tuple(job.suites[suite] for suite in names if suite in job.suites))
            for job in (jobs[index] for index in covering)
        ]
        if any(cell.shard for cell in cells):
            label = name if len(groups) == 1 else f"{name} ({', '.join(names)})"
            yield from (replace(gap, cell=name) for gap in _shard_gaps(label, cells))


def _shard_gaps(name: str, cells: Sequence[CellResult]) -> Iterator[Gap]:
    totals = sorted({cell.shard.total if cell.shard else 1 for cell in cells})
    if len(totals) > 1:
        message = f"The reports of {name} come from different splits: into {_join_words(totals)} shards."
        yield Gap(name, "shards of one split", message, "Remove the reports of the earlier run.")
        return
    present = Counter(cell.shard.number if cell.shard else 1 for cell in cells)
    missing = [f"{index}/{totals[0]}" for index in range(1, totals[0] + 1) if index not in present]
    if missing:
        subject, verb = ("Shard", "is") if len(missing) == 1 else ("Shards", "are")
        message = f"{subject} {_join_words(missing)} of {name} {verb} missing."
        next_step = "Check that every shard's job ran, and that its test-reports folder was gathered."
        yield Gap(name, "all shards present", message, next_step, may_close=True)
    for index, times in sorted(present.items()):
        if times > 1:
            message = f"Shard {index}/{totals[0]} of {name} is doubled: it was reported {times} times."
            yield Gap(
                name, f"shard {index} once", message, "Give each job its own --shard, and gather it once."
            )
    yield from _find_disagreements(name, cells)
    yield from _find_excess_skips(name, cells)
    if not missing:
        yield from _find_idle_suites(name, cells)


def _find_idle_suites(name: str, cells: Sequence[CellResult]) -> Iterator[Gap]:
    idle = Counter(suite.name for cell in cells for suite in cell.suites if suite.idle)
    for suite in (suite for suite, shards in idle.items() if shards == len(cells)):
        message = f"In {suite}, every test was skipped, in all shards of {name}."
        yield Gap(name, f"{suite} ran", message, "Set allow-empty = true if that is expected here.")
    whole = [suite for cell in cells for suite in cell.suites if not suite.narrowed]
    lacking = Counter((suite.name, output) for suite in whole for output in suite.lacks)
    for (suite, output), shards in lacking.items():
        if shards == len(cells):
            message = f"In {suite}, no shard of {name} wrote the {output}."
            yield Gap(name, f"{suite} {output}", message, "Check that a test of the suite saves it.")


def _find_excess_skips(name: str, cells: Sequence[CellResult]) -> Iterator[Gap]:
    """Hold the shards' skips together against the limit. A shard that is past it alone has failed for it."""
    from_several_runs = len({cell.run for cell in cells}) > 1  # the older ones may be about to run again
    results = [suite for cell in cells for suite in cell.suites]
    limits = {result.name: result.max_skipped for result in results if result.max_skipped is not None}
    for suite, limit in limits.items():
        skips = [result.skips for result in results if result.name == suite]
        if max(skips) <= limit < sum(skips):
            message = (
                f"The shards of {name} have {sum(skips)} skips in {suite}, and `max-skipped` is {limit}."
            )
            yield Gap(name, f"{suite} max-skipped", message, LIMIT_ADVICE, from_several_runs)


def _find_disagreements(name: str, cells: Sequence[CellResult]) -> Iterator[Gap]:
    from_several_runs = len({cell.run for cell in cells}) > 1  # the older ones may be about to run again
    results = [suite for cell in cells for suite in cell.suites]
    excused = {result.name for result in results if result.excuse}
    for suite in sorted(excused & {result.name for result in results if not result.excuse}):
        message = f"Some shards of {name} ran {suite}, and others left it out."
        next_step = "Give all shards the same arguments, commits and secrets."
        yield Gap(name, f"{suite} in all shards", message, next_step, from_several_runs)
    for suite in sorted({suite.name for cell in cells for suite in cell.suites if suite.collected}):
        collected, durations = {}, {}
        for cell in cells:
            index = cell.shard.number if cell.shard else 1
            result = next((result for result in cell.suites if result.name == suite), None)
            if result and result.collected:
                collected[index], durations[index] = result.collected, result.durations
            elif result is None and cell.request.planned and suite not in cell.request.planned:
                collected[index] = ""
        sides = _describe_sides(collected)
        if sides:
            message = f"The shards of {name} collected different tests in {suite}: {sides}."
            next_step = (
                "Run all shards on one commit with the same arguments. Sort parameters, and seed random ids."
            )
            yield Gap(name, f"{suite} collected alike", message, next_step, from_several_runs)
        sides = _describe_sides(durations)
        if sides:
            message = f"The shards of {name} used different durations to split {suite}: {sides}."
            next_step = "Give all jobs the same test-reports/split.json and the same durations file."
            yield Gap(name, f"{suite} split alike", message, next_step, from_several_runs)


def _describe_sides(digests: dict[int, str]) -> str:
    """Word a disagreement as "shard 1 and 3 against shard 2". It is empty where all agree."""
    sides: dict[str, list[int]] = {}
    for index, digest in sorted(digests.items()):
        sides.setdefault(digest, []).append(index)
    return " against ".join(f"shard {_join_words(side)}" for side in sides.values()) if len(sides) > 1 else ""


def _join_words(items: Sequence[object]) -> str:
    words = [str(item) for item in items[:MOST_NAMED]]
    if len(items) > MOST_NAMED:
        words.append(f"{len(items) - MOST_NAMED} more")
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
