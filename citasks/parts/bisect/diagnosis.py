"""Decides which search a failure calls for: first whether it comes back, then which side has broken it."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace

from citasks.core.base.errors import CitasksError
from citasks.parts.bisect.build_tools import find_build_tool
from citasks.parts.bisect.commits import find_commit
from citasks.parts.bisect.ends import NAME_ONE, lock_as_of
from citasks.parts.bisect.findings import Finding, known_failure
from citasks.parts.bisect.mixes import LockInterpolator, changes
from citasks.parts.bisect.order import earlier_tests, find_order
from citasks.parts.bisect.packages import PackageSearch
from citasks.parts.bisect.search import Verdict
from citasks.parts.bisect.trials import Flaky, Point, Trials

AGAIN = "the failed run's sources and packages"
ELSEWHERE = (
    "Look at what citasks does not hold still: the machine, variables, data, files that git ignores, "
    "and pytest's arguments, which may follow a `--`."
)


def diagnose(trials: Trials, good: Point | None, bad: Point) -> Iterator[Finding]:
    """Yield each cause once it is confirmed."""
    try:
        yield from _reproduce_failure(trials, good, bad)
    except Flaky as flaky:
        rate = flaky.failed / flaky.runs
        text = f"It is flaky: it failed {flaky.failed} times of {flaky.runs} ({rate:.0%})."
        if flaky.where != AGAIN:
            text += f" That was with {flaky.where}."
        facts = {"failed": flaky.failed, "runs": flaky.runs, "rate": rate}
        yield Finding(
            "flaky", text, *known_failure(trials.failure, f"flaky: fails {rate:.0%} of runs"), facts
        )


def _reproduce_failure(trials: Trials, good: Point | None, bad: Point) -> Iterator[Finding]:
    failure = trials.failure
    alone = trials.run(bad, AGAIN, trials.repeats)
    if alone.verdict is Verdict.PASS:
        order = find_order(trials, bad) if failure.is_test else None
        if order:
            yield order
            return
        trials.run(bad, AGAIN, 2 * trials.repeats)
        text = f"It passed {2 * trials.repeats} times here, so it is rarely flaky or has another cause."
        yield Finding("unknown", text, ELSEWHERE)
        return
    if alone.verdict is Verdict.SKIP:  # it may build on the tests before it, most likely those of its file
        earlier = earlier_tests(trials) if failure.is_test else []
        file = failure.case.test_id.partition("::")[0]
        choices = ([test for test in earlier if test.startswith(f"{file}::")], earlier)
        points = (replace(bad, before=tuple(tests)) for tests in choices)
        found = next((point for point in points if trials.confirms(point, AGAIN, Verdict.FAIL)), None)
        if not found:
            yield Finding("unknown", f"The failure does not come back here, as {alone.why}", ELSEWHERE)
            return
        bad = found
    if good is None:
        yield Finding(
            "unknown", "It fails every time, and the history has no run in which it passed.", NAME_ONE
        )
    else:
        yield from _cross_ends(trials, replace(good, before=bad.before), bad)


def _cross_ends(trials: Trials, good: Point, bad: Point) -> Iterator[Finding]:
    """Try each end's sources with the other's packages, and search wherever a pass lies beside a failure.

    Both sides are at fault if each breaks the test by itself, and also if it takes both.
    """
    old_packages, old_sources = replace(bad, lock=good.lock), replace(good, lock=bad.lock)
    labels = {
        old_packages.key: "the bad sources with the good packages",
        old_sources.key: "the good sources with the bad packages",
        good.key: "the good sources and packages",
        bad.key: AGAIN,
    }

    def verdict(point: Point) -> Verdict:
        return trials.run(point, labels.get(point.key) or trials.clone.describe(point.commit)).verdict

    def first_edge(*edges: tuple[Point, Point], start: Verdict = Verdict.PASS) -> tuple[Point, Point] | None:
        return next(
            (edge for edge in edges if verdict(edge[1]) is Verdict.FAIL and verdict(edge[0]) is start), None
        )

    by_commits = ((old_sources, bad), (good, old_packages))
    packages, commits = first_edge((old_packages, bad), (good, old_sources)), first_edge(*by_commits)
    if not (packages or commits):  # the test may be younger than the good run
        commits = first_edge(*by_commits, start=Verdict.SKIP)
    if not (packages or commits):
        yield find_build_tool(trials, good, bad) or _explain_missing_edge(trials, good, bad)
    if packages and packages[1] == bad:
        yield from _search_packages(trials, *packages, bad)
    if commits:
        finding = find_commit(trials, good.commit, commits[1])
        last_good, first_bad = (str(finding.facts.get(key, "")) for key in ("good", "bad"))
        lacks_packages = first_bad and verdict(old_packages) is Verdict.SKIP and commits[1] == bad
        then = _try_in_its_day(trials, replace(bad, commit=first_bad)) if lacks_packages else None
        if then:
            yield from _cross_ends(trials, then, bad)
            return
        if verdict(old_packages) is verdict(old_sources) is Verdict.PASS:
            finding = replace(finding, text=f"{finding.text}\nIt fails only with the new packages.")
        yield finding
        if packages and packages[1] != bad and last_good:  # a commit may have adapted to the new packages
            packages = first_edge((replace(good, commit=last_good), replace(bad, commit=last_good)))
    if packages and packages[1] != bad:
        yield from _search_packages(trials, *packages, bad)


def _search_packages(trials: Trials, passing: Point, failing: Point, bad: Point) -> Iterator[Finding]:
    with ExitStack() as held:
        interpolator = LockInterpolator(trials, passing.lock, failing.lock, held)
        yield from PackageSearch(trials, interpolator, passing, failing).findings(bad.commit)


def _try_in_its_day(trials: Trials, point: Point) -> Point | None:
    """Try a commit with the packages of its day. It may only have begun to use one that broke later."""
    day = trials.clone.day(point.commit)
    with suppress(CitasksError):
        then = replace(point, lock=lock_as_of(trials, point.commit, day))
        label = f"{trials.clone.describe(point.commit)} with the packages of {day}"
        return then if trials.run(then, label).verdict is Verdict.PASS else None
    return None


def _explain_missing_edge(trials: Trials, good: Point, bad: Point) -> Finding:
    if good.commit == bad.commit and not changes(good.lock, bad.lock):
        text = (
            f"The good end has the same packages, and the same sources: {trials.clone.describe(bad.commit)}."
        )
        return Finding("unknown", text, f"Give --good an earlier date or a commit. Or: {ELSEWHERE}")
    result = trials.run(good, "the good sources and packages")
    if result.verdict is Verdict.FAIL:
        return Finding(
            "unknown", "It now fails on the good sources and packages too.", f"{ELSEWHERE} Or: {NAME_ONE}"
        )
    if result.verdict is Verdict.SKIP:
        return Finding("unknown", f"The good run cannot be repeated, as {result.why}", NAME_ONE)
    text = "Neither end's sources work with the other's packages, so the two cannot be told apart."
    return Finding("unknown", text, "Name a later good run with --good.")
