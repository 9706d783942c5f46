"""Proves that nothing is missing: every cell finished, and its shards together ran each test once."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from citasks.results import CellResult

MOST_NAMED = 20  # missing shards in one message


@dataclass(frozen=True)
class Gap:
    """Something that a complete report would have. One that `may_close` is pending while cells still run."""

    cell: str
    name: str
    message: str
    next_step: str
    may_close: bool = False


def cell_gaps(cell: CellResult, label: str, reported: Sequence[str]) -> Iterator[Gap]:
    """Yield what one cell lacks. `reported` names the suites that have a JUnit file."""
    if not cell.finished:
        last = f" Its last finished step was {cell.steps[-1].name}." if cell.steps else ""
        message = f"{label} did not finish: it was killed, or is still running.{last}"
        yield Gap(cell.name, "finished", message, "Look at the end of its job's log.", may_close=True)
    for suite in dict.fromkeys([*cell.planned, *(suite.name for suite in cell.suites)]):
        if suite not in reported:
            message = f"The suite {suite} was planned in {label}, and left no report."
            next_step = "Look at its job's log, and check that the job uploads all of test-reports."
            yield Gap(cell.name, f"{suite} reported", message, next_step, may_close=not cell.finished)


def stale_gaps(cells: Sequence[CellResult], run: str) -> Iterator[Gap]:
    """Yield the cells that are from another run.

    A machine that keeps its checkout keeps its reports, which would stand in for a job that left none.
    """
    for cell in cells:
        if cell.run != run:
            message = (
                f"The report of {cell.label} is from the run {cell.run} ({cell.started}), not from {run}."
            )
            next_step = "Empty test-reports before each job. If it is meant, give all jobs one CITASKS_RUN."
            yield Gap(cell.name, "from this run", message, next_step)


def matrix_gaps(cells: Sequence[CellResult], expected: Sequence[str]) -> Iterator[Gap]:
    by_name: dict[str, list[CellResult]] = {}
    for cell in cells:
        by_name.setdefault(cell.name, []).append(cell)
    for name in dict.fromkeys(expected):
        if name not in by_name:
            next_step = "Check that its job ran, and that its test-reports folder was gathered."
            yield Gap(name, "reported", f"The cell {name} left no report.", next_step, may_close=True)
    for name, parts in by_name.items():
        if any(part.shard for part in parts):
            yield from _shard_gaps(name, parts)


def _shard_gaps(name: str, parts: Sequence[CellResult]) -> Iterator[Gap]:
    totals = sorted({part.shard.total if part.shard else 1 for part in parts})
    if len(totals) > 1:
        message = f"The reports of {name} come from different splits: into {_listed(totals)} shards."
        yield Gap(name, "shards of one split", message, "Remove the reports of the earlier run.")
        return
    present = Counter(part.shard.number if part.shard else 1 for part in parts)
    missing = [f"{index}/{totals[0]}" for index in range(1, totals[0] + 1) if index not in present]
    if missing:
        subject, verb = ("Shard", "is") if len(missing) == 1 else ("Shards", "are")
        message = f"{subject} {_listed(missing)} of {name} {verb} missing."
        next_step = "Check that every shard's job ran, and that its test-reports folder was gathered."
        yield Gap(name, "all shards present", message, next_step, may_close=True)
    for index, times in sorted(present.items()):
        if times > 1:
            message = f"Shard {index}/{totals[0]} of {name} is doubled: it was reported {times} times."
            yield Gap(
                name, f"shard {index} once", message, "Give each job its own --shard, and gather it once."
            )
    yield from _disagreements(name, parts)
    if not missing:
        yield from _idle_suites(name, parts)


def _idle_suites(name: str, parts: Sequence[CellResult]) -> Iterator[Gap]:
    idle = Counter(suite.name for part in parts for suite in part.suites if suite.idle)
    for suite in (suite for suite, shards in idle.items() if shards == len(parts)):
        message = f"In {suite}, every test was skipped, in all shards of {name}."
        yield Gap(name, f"{suite} ran", message, "Set allow-empty = true if that is expected here.")


def _disagreements(name: str, parts: Sequence[CellResult]) -> Iterator[Gap]:
    from_several_runs = len({part.run for part in parts}) > 1  # the older ones may be about to run again
    for suite in sorted({suite.name for part in parts for suite in part.suites if suite.collected}):
        collected, durations = {}, {}
        for part in parts:
            index = part.shard.number if part.shard else 1
            result = next((each for each in part.suites if each.name == suite), None)
            if result and result.collected:
                collected[index], durations[index] = result.collected, result.durations
            elif result is None and part.planned and suite not in part.planned:
                collected[index] = ""
        if sides := _sides(collected):
            message = f"The shards of {name} collected different tests in {suite}: {sides}."
            next_step = (
                "Run all shards on one commit with the same arguments, and keep test ids free of chance."
            )
            yield Gap(name, f"{suite} collected alike", message, next_step, from_several_runs)
        if sides := _sides(durations):
            message = f"The shards of {name} used different durations to split {suite}: {sides}."
            next_step = "Commit the durations file, and let no job change it."
            yield Gap(name, f"{suite} split alike", message, next_step, from_several_runs)


def _sides(digests: dict[int, str]) -> str:
    """Word a disagreement as "shard 1 and 3 against shard 2". It is empty where all agree."""
    sides: dict[str, list[int]] = {}
    for index, digest in sorted(digests.items()):
        sides.setdefault(digest, []).append(index)
    return " against ".join(f"shard {_listed(side)}" for side in sides.values()) if len(sides) > 1 else ""


def _listed(items: Sequence[object]) -> str:
    words = [str(item) for item in items[:MOST_NAMED]]
    if len(items) > MOST_NAMED:
        words.append(f"{len(items) - MOST_NAMED} more")
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
