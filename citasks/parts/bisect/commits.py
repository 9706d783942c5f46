"""Finds the commit that breaks the test, with the packages held still."""

from dataclasses import replace

from citasks.parts.bisect.findings import Finding, known_failure, listed
from citasks.parts.bisect.search import Verdict, boundary
from citasks.parts.bisect.trials import LACKS_TEST, Point, Trials


def find_commit(trials: Trials, good: str, bad: Point) -> Finding:
    clone = trials.clone
    last_good, suspects = _narrow(trials, good, bad)
    if not suspects:
        return Finding("unknown", f"The failed run has no commit that {clone.describe(good)} lacks.")
    facts = {
        "good": last_good,
        "bad": suspects[-1],
        "commits": [{"commit": commit, "subject": clone.subject(commit)} for commit in suspects],
    }
    described = [clone.describe(commit) for commit in suspects]
    if not last_good:
        before = [replace(bad, commit=parent) for parent in clone.parents(suspects[-1])[:1]]
        if before and trials.run(before[0], clone.describe(before[0].commit)).why == LACKS_TEST:
            text = f"The test is new in {described[-1]}, and fails there too."
            return Finding("unknown", text, *known_failure(trials.failure, "never passed"), facts)
        text = f"It fails from {described[-1]} on, and no earlier commit of the range could be shown to pass."
        return Finding("unknown", text, "Name a commit on which it passes with --good.", facts=facts)
    passing = f"The last that passes is {clone.describe(last_good)}."
    if len(suspects) > 1:
        text = (
            f"The cause is among {listed(described)}.\nThe last of them fails, and the others were skipped."
        )
        return Finding(
            "commit", f"{text} {passing}", *known_failure(trials.failure, f"by {described[-1]}"), facts
        )
    return Finding(
        "commit",
        f"The cause is {described[0]}.\n{passing}",
        *known_failure(trials.failure, described[0]),
        facts,
    )


def _narrow(trials: Trials, good: str, bad: Point) -> tuple[str, list[str]]:
    """Return the last commit that is confirmed to pass, if any, and those from there to the first that fails.

    Only first parents are searched, as each of those was once the branch's head. A merge is then looked into.
    """
    commits = trials.clone.line(good, bad.commit)
    if not commits:
        return "", []

    def verdict_of(commit: str, times: int = 1) -> Verdict:
        return trials.run(replace(bad, commit=commit), trials.clone.describe(commit), times).verdict

    last, first = boundary(len(commits) - 1, lambda at: verdict_of(commits[at]))
    suspects, parents = commits[last + 1 : first + 1] or commits[-1:], trials.clone.parents(commits[first])
    if len(suspects) == 1 and len(parents) == 2 and verdict_of(parents[1]) is Verdict.FAIL:
        within = _narrow(trials, parents[0], replace(bad, commit=parents[1]))
        if within[0] and len(within[1]) == 1:
            return within
    verdicts = [verdict_of(commits[at], trials.repeats) for at in (last, first)]
    return commits[last] if verdicts == [Verdict.PASS, Verdict.FAIL] else "", suspects
