"""Holds a run against the history: since when each failure fails, which tests are flaky, and what changed."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from citasks.core.base.results import SETUP, Case, CellResult
from citasks.core.reports.sections import Entry, Section, shortened
from citasks.core.reports.text import counted
from citasks.parts.history import old_stores
from citasks.parts.history.history import History
from citasks.parts.history.run_file import VERSIONS, Origin, Run, has_failed
from citasks.parts.history.versions import as_versions, changed_versions

MOST_FLAKES = 1_000  # of one suite of a cell
MOST_SHOWN = 20  # flaky tests, and comparisons of packages


@dataclass(frozen=True)
class Failing:
    since: Origin | None = None  # none for a new failure
    last_pass: Origin | None = None

    def __str__(self) -> str:
        if self.since:
            return f"failing since {self.since}"
        if self.last_pass:
            return f"new: it did not fail in {self.last_pass}"
        return "new: no earlier pass is known"

    def describe(self) -> dict[str, object]:
        origins = {key: origin and origin.describe() for key, origin in vars(self).items()}
        return {"new": self.since is None, **origins}


@dataclass(frozen=True)
class Flake:
    # The runs in which it passed on a retry, or failed on sources and packages on which it also passed.
    flaky: int
    runs: int
    seen_in: frozenset[str]  # the names of the runs that show it to be flaky

    def __str__(self) -> str:
        share = f"{self.flaky / self.runs:.0%}"
        return f"flaky in {self.flaky} of {counted(self.runs, 'run')} ({share})"

    def describe(self) -> dict[str, float]:
        return {"flaky": self.flaky, "runs": self.runs, "rate": round(self.flaky / self.runs, 4)}


@dataclass(frozen=True)
class Change:
    """How the packages of some failed suites differ from those of their last green run."""

    suites: tuple[str, ...]
    green: Origin | None
    packages: Mapping[str, tuple[str, str]]  # the green run's version, and ours

    def is_like(self, other: "Change") -> bool:
        return (self.green, self.packages) == (other.green, other.packages)

    @property
    def heading(self) -> str:
        suites = ", ".join(self.suites)
        if self.green is None:
            return f"No green run of {suites} is known."
        since = f"since the last green run of {suites}, {self.green}"
        return f"Changed {since}:" if self.packages else f"No package has changed {since}."

    @property
    def lines(self) -> list[str]:
        return [
            f"{name}: {old or 'absent'} -> {new or 'absent'}" for name, (old, new) in self.packages.items()
        ]

    def describe(self) -> dict[str, object]:
        return {
            "suites": self.suites,
            "green": self.green and self.green.describe(),
            "packages": self.packages,
        }


def join_changes(changes: Iterable[Change]) -> list[Change]:
    """Join the changes that say the same of several suites, and put the latest green run first."""
    joined: list[Change] = []
    for change in changes:
        alike = next(filter(change.is_like, joined), None)
        if alike:
            joined.remove(alike)
        suites = dict.fromkeys([*(alike.suites if alike else ()), *change.suites])
        joined.append(replace(change, suites=tuple(suites)))
    return sorted(joined, key=lambda change: change.green or (), reverse=True)


def history_sections(
    changes: Iterable[tuple[str, Change]], flakes: Iterable[tuple[str, Flake]]
) -> list[Section]:
    """Word the changes, each after its prefix, and the rates of the named tests."""
    changed_first = sorted(changes, key=lambda pair: not pair[1].packages)
    compared = [Entry(prefix + change.heading, change.lines) for prefix, change in changed_first]
    rates = [Entry(f"{test} is {flake}") for test, flake in flakes]
    return [
        Section(shortened(compared, MOST_SHOWN, "comparisons of packages")),
        Section(shortened(rates, MOST_SHOWN, "flaky tests")),
    ]


def _is_narrowed(run: Run) -> bool:
    return bool(run.suites) and all(suite.narrowed for suite in run.suites.values())


class HistoryComparison:
    """Answers from the history, and keeps the answers, as each form of the report asks again."""

    def __init__(self, history: History) -> None:
        self.history = history
        self._failing: dict[tuple[str, bool, str, str], dict[str, Failing]] = {}
        self._flakes: dict[tuple[str, str], dict[str, Flake]] = {}

    def failing(self, cell: CellResult, suite: str, run: str, tests: Iterable[str]) -> Mapping[str, Failing]:
        """Say since when these failures of `run` have failed. To ask for many at once costs no more."""
        found = self._failing.setdefault((cell.label, cell.narrowed, suite, run), {})
        unknown = {test for test in tests if test not in found}
        if unknown:
            found |= self._follow_back(cell, suite, run, unknown)
        return found

    def note(self, cell: CellResult, suite: str, case: Case) -> str:
        """Word what is known of a failure. Nothing is of a test that was not run."""
        if not has_failed(case):
            return ""
        test = case.title
        failing = self.failing(cell, suite, case.earlier or cell.run, [test])[test]
        return "; ".join(map(str, filter(None, [failing, self.flakes(cell.name, suite).get(test)])))

    def flakes(self, cell: str, suite: str) -> Mapping[str, Flake]:
        """Return the suite's flaky tests, the worst first."""
        if (cell, suite) not in self._flakes:
            self._flakes[cell, suite] = self._find_flakes(self.history.runs(cell, suite), suite)
        return self._flakes[cell, suite]

    def flakes_shown_by(self, cell: CellResult) -> list[tuple[str, Flake]]:
        """List the tests that this run, alone or with an earlier one, shows to be flaky."""
        found = (pair for suite in cell.suites for pair in self.flakes(cell.name, suite.name).items())
        return [(test, flake) for test, flake in found if cell.run in flake.seen_in]

    def changes(self, cell: CellResult) -> list[Change]:
        """Compare the packages of the run's failed suites with their last green ones, the latest first."""
        return join_changes(filter(None, (self.change(cell, suite.name, cell.run) for suite in cell.suites)))

    def change(self, cell: CellResult, suite: str, run: str, own: Collection[str] = ()) -> Change | None:
        """Compare the packages that a suite had in `run` with its last green ones, if it failed there.

        A pipeline's runs have one name. `own` names the files in the cell's folder, which tell them apart.
        """
        namesakes = [
            other
            for other in self._runs_as_large(cell)
            if (other.origin.run, other.shard) == (run, cell.shard) and suite in other.suites
        ]
        found = max(namesakes, key=lambda other: other.path.name in own, default=None)
        if found is None or len(found.suites[suite].failed) <= len(found.suites[suite].known):
            return None
        ours = found.read(suite, VERSIONS, as_versions)
        if ours is None:
            return None
        origin, green = self._green_versions(found, suite) or (None, ours)
        return Change((suite,), origin, changed_versions(green, ours))

    def _runs_as_large(self, cell: CellResult) -> list[Run]:
        """List the cell's runs. What happened in a narrowed one has no bearing on a whole one."""
        runs = self.history.runs(cell.name)
        return [run for run in runs if cell.narrowed or not _is_narrowed(run)]

    def _green_versions(self, run: Run, suite: str) -> tuple[Origin, dict[str, str]] | None:
        """Find the last green packages. A failed setup has no suite, so the latest of any suite serves."""
        names = {suite, suite.partition(".")[0]}
        if suite == SETUP:
            names = {name for earlier in self.history.runs(run.cell) for name in earlier.suites}
        known, before = run.suites[suite].known, run.origin
        greens = []
        for name in names:
            green = self.history.last_green(run.cell, name, known, before)
            if green:
                greens.append((green, name))
        for green, name in sorted(greens, key=lambda pair: (pair[0].origin, pair[1]), reverse=True):
            versions = green.read(name, VERSIONS, as_versions)
            if versions is not None:
                return green.origin, versions
        return old_stores.last_green(self.history.root, run.cell)

    def _follow_back(self, cell: CellResult, suite: str, name: str, tests: set[str]) -> dict[str, Failing]:
        runs = self._runs_as_large(cell)
        positions = (
            index for index, run in enumerate(runs) if (run.origin.run, run.shard) == (name, cell.shard)
        )
        failures: dict[str, set[Origin]] = {test: set() for test in tests}
        passes: dict[str, Origin] = {}
        for run in runs[next(positions, 0) :]:
            result = run.suites.get(suite)
            failed = result.failed if result else {}
            for test in tests & failed.keys():
                failures[test] |= {run.origin, failed[test]}
            ended = run.passed(suite, tests) if result else set()
            # What is no test, such as a module that cannot be collected, passes by not being there.
            had_chance = result.is_whole if result else suite == SETUP
            if had_chance and run.shard == cell.shard:
                ended |= {test for test in tests if "::" not in test and test not in failed}
            passes |= dict.fromkeys(ended, run.origin)
            tests = tests - ended
            if not tests:
                break
        found = {}
        for test, origins in failures.items():
            last = passes.get(test)
            first = min((origin for origin in origins if not last or origin > last), default=None)
            found[test] = Failing(first if first and first.run != name else None, last)
        return found

    def _find_flakes(self, runs: Sequence[Run], suite: str) -> dict[str, Flake]:
        shown: dict[str, set[str]] = {}  # by test, the names of the runs that show it
        flaky: Counter[str] = Counter()
        alike: dict[tuple[str, str, bool], list[Run]] = {}
        for run in reversed(runs):
            result = run.suites[suite]
            alike.setdefault((run.sources or run.path.name, result.versions, result.narrowed), []).append(run)
        for group in alike.values():
            failed = Counter(test for run in group for test in run.suites[suite].failed)
            failed_last: dict[str, bool] = {}  # the last time that it ran
            changed: set[str] = set()
            for run in group:
                result = run.suites[suite]
                now = dict.fromkeys(run.passed(suite, failed), False)
                now |= dict.fromkeys(result.failed, True)
                turned = {test for test, fails in now.items() if failed_last.get(test, fails) != fails}
                for test in (*turned, *result.retried):
                    shown.setdefault(test, set()).add(run.origin.run)
                failed_last |= now
                changed |= turned
                flaky.update(result.retried)
            flaky.update({test: failed[test] for test in changed})
        tests = {test for test, _ in flaky.most_common(MOST_FLAKES)}
        ran: Counter[str] = Counter()
        for run in runs if tests else ():
            retried = tests.intersection(run.suites[suite].retried)
            failed_now = tests & run.suites[suite].failed.keys()
            ran.update(retried | failed_now | run.passed(suite, tests - retried))
        found = {test: Flake(flaky[test], ran[test], frozenset(shown[test])) for test in sorted(tests)}
        return dict(sorted(found.items(), key=lambda pair: -pair[1].flaky / pair[1].runs))
