"""Makes sure that a test id means the same test in every process of a run. See guest/parameters.py."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from citasks.core.base import files
from citasks.core.base.results import Case, Outcome
from citasks.core.runner.events import Collection, Events, Parameters, joined
from citasks.core.runner.job import SuiteJob

MISSING = "another process collected different tests, as happens with random ids"
MOVED = "another process collected different parameters under the same id"
FIX_MISSING = "Give the parameters fixed `ids`, or seed what draws them."
FIX_MOVED = "Their order changes from one process to the next. Sort them, or give `ids` that name them."


def check(case: Case, plan: Collection | None, events: Events) -> Case:
    """Turn a result into an error if its process ran something other than the planned test."""
    test = case.test_id
    if test in events.missing:
        return replace(case, outcome=Outcome.ERROR, message=MISSING, detail=FIX_MISSING, is_blameless=True)
    if plan and _has_moved(plan.parameters.get(test, ()), events.parameters.get(test, ())):
        detail = joined(FIX_MOVED, case.detail)
        return replace(case, outcome=Outcome.ERROR, message=MOVED, detail=detail, is_blameless=True)
    return case


def compare(job: SuiteJob, ours: Collection, trial: Collection) -> Iterator[Case]:
    """Yield a problem if two collections disagree, since the other shards' will then disagree too."""
    tests, others = ours.parameters, trial.parameters
    if not ours.halted and (lost := ours.missing_from(trial)):
        yield random_ids(job, lost)
    if moved := [test for test in tests if _has_moved(tests[test], others.get(test, ()))]:
        yield job.problem("parameters", f"{MOVED}: {moved[0]}", joined(FIX_MOVED, "\n".join(moved[:20])))


def random_ids(job: SuiteJob, lost: Sequence[str]) -> Case:
    return job.problem("random ids", f"{MISSING}: {lost[0]}", joined(FIX_MISSING, "\n".join(lost[:20])))


def digest(ours: Collection, trial: Collection | None) -> str:
    """Sum up what shards must agree on: the ids, and the order of the values that are not drawn at random.

    The values themselves are left out, as they may hold a machine's paths.
    """
    again = trial.parameters if trial else {}
    ranks = [
        (test, index, rank)
        for test, given in sorted(ours.parameters.items())
        for index, ((values, rank), (others, _)) in enumerate(zip(given, again.get(test, ()), strict=False))
        if rank and values == others
    ]
    return files.digest(ours.digest, ranks)


def _has_moved(ours: Parameters, theirs: Parameters) -> bool:
    pairs = zip(ours, theirs, strict=False)
    return any(values == others and rank != other for (values, rank), (others, other) in pairs)
