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


def check_case(case: Case, plan: Collection | None, events: Events) -> Case:
    """Turn a result into an error if its process ran something other than the planned test."""
    test = case.test_id
    if test in events.missing:
        return replace(case, outcome=Outcome.ERROR, message=MISSING, detail=FIX_MISSING, is_blameless=True)
    if plan and _has_moved(plan.parameters.get(test, ()), events.parameters.get(test, ())):
        detail = joined(FIX_MOVED, case.detail)
        return replace(case, outcome=Outcome.ERROR, message=MOVED, detail=detail, is_blameless=True)
    return case


def compare_collections(job: SuiteJob, ours: Collection, trial: Collection) -> Iterator[Case]:
    """Yield a problem if two collections disagree, since the other shards' will then disagree too."""
    tests, others = ours.parameters, trial.parameters
    lost = ours.missing_from(trial)
    if lost and not ours.halted:
        yield blame_random_ids(job, lost)
    moved = [test for test in tests if _has_moved(tests[test], others.get(test, ()))]
    if moved:
        yield job.problem("parameters", f"{MOVED}: {moved[0]}", joined(FIX_MOVED, "\n".join(moved[:20])))


def blame_random_ids(job: SuiteJob, lost: Sequence[str]) -> Case:
    return job.problem("random ids", f"{MISSING}: {lost[0]}", joined(FIX_MISSING, "\n".join(lost[:20])))


def digest_collection(ours: Collection, trial: Collection | None) -> str:
    """Sum up what shards must agree on: the ids, and the order of the values that are not drawn at random.

    The values themselves are left out, as they may hold a machine's paths.
    """
    again = trial.parameters if trial else {}
    positions = []
    for test, given in sorted(ours.parameters.items()):
        pairs = zip(given, again.get(test, ()), strict=False)
        for index, ((values, position), (trial_values, _)) in enumerate(pairs):
            if position and values == trial_values:
                positions.append((test, index, position))
    return files.digest(ours.digest, positions)


def _has_moved(ours: Parameters, theirs: Parameters) -> bool:
    return any(
        our_values == their_values and our_position != their_position
        for (our_values, our_position), (their_values, their_position) in zip(ours, theirs, strict=False)
    )
