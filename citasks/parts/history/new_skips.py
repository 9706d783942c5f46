"""Finds the tests that passed in their suite's last green run, and are skipped now."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from citasks.core.base.results import Case, CellResult
from citasks.core.reports.sections import Entry, Section, shortened
from citasks.core.reports.skips import word_reason
from citasks.core.reports.text import counted
from citasks.parts.history.history import History
from citasks.parts.history.run_file import SKIPS, Origin, Run

MOST_NAMED = 10  # tests of one suite, in the log
MOST_DESCRIBED = 1_000  # the same in summary.json
MOST_SUITES = 20


@dataclass(frozen=True)
class NewSkips:
    suite: str
    green: Origin
    reasons: Mapping[str, str]  # by test

    def word(self, prefix: str) -> Entry:
        named = [f"{test}: {reason}" for test, reason in sorted(self.reasons.items())[:MOST_NAMED]]
        if len(self.reasons) > MOST_NAMED:
            named.append(f"and {len(self.reasons) - MOST_NAMED} more")
        tests = counted(len(self.reasons), "test")
        return Entry(
            f"{prefix}{self.suite} now skips {tests} that passed in its last green {self.green}:", named
        )

    def describe(self) -> dict[str, object]:
        return {
            "suite": self.suite,
            "green": self.green.describe(),
            "count": len(self.reasons),
            "tests": [
                {"test": test, "reason": reason}
                for test, reason in sorted(self.reasons.items())[:MOST_DESCRIBED]
            ],
        }


def list_skips(cases: Iterable[Case]) -> dict[str, dict[str, str]]:
    """Make the member of a run's file that has the reasons for its skips."""
    skips = [case for case in cases if case.is_skip]
    return {
        "tests": {case.test_id: word_reason(case) for case in skips if case.test_id},
        "paths": {case.name: word_reason(case) for case in skips if case.is_collection},
    }


def find_new_skips(history: History, shards: Iterable[CellResult]) -> list[NewSkips]:
    """Compare each suite of a cell's run, or of its shards, with the green run before it."""
    found: dict[str, NewSkips] = {}
    for shard in shards:
        for suite in (suite.name for suite in shard.suites if suite.skips):
            run = _find_run(history, shard, suite)
            if run is None:
                continue
            green = history.last_green_shards(run.cell, suite, run.suites[suite].known, run.origin)
            reasons = _find_former_passes(run, suite, green)
            if reasons:
                earlier = found.get(suite, NewSkips(suite, green[0].origin, {}))
                found[suite] = NewSkips(suite, earlier.green, {**earlier.reasons, **reasons})
    return list(found.values())


def new_skips_section(found: Iterable[tuple[str, NewSkips]]) -> Section:
    """Word the suites' new skips, each after its prefix."""
    entries = [skips.word(prefix) for prefix, skips in found]
    return Section(shortened(entries, MOST_SUITES, "suites with new skips"))


def _find_run(history: History, shard: CellResult, suite: str) -> Run | None:
    """Find the history's file for this result. A narrowed run in the same pipeline has the same name."""
    for run in history.runs(shard.name, suite):
        is_as_large = shard.narrowed or not run.suites[suite].narrowed
        if (run.origin.run, run.shard) == (shard.run, shard.shard) and is_as_large:
            return run
    return None


def _find_former_passes(run: Run, suite: str, green: Iterable[Run]) -> dict[str, str]:
    tests, paths = run.read(suite, SKIPS, _as_skips) or ({}, {})
    reasons: dict[str, str] = {}
    for shard in green:
        reasons |= {test: tests[test] for test in shard.passed(suite, tests)}
        for path, reason in paths.items():
            for start in (f"{path}::", f"{path}/"):
                reasons |= dict.fromkeys(shard.passed_under(suite, start), reason)
    return reasons


def _as_skips(stored: Mapping[str, Mapping[str, str]]) -> tuple[dict[str, str], dict[str, str]]:
    return dict(stored["tests"]), dict(stored["paths"])
