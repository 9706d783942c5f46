"""Tells ranks that wait for another in vain from ranks that are only slow."""

import time
from collections.abc import Sequence

from citasks.core.base import console
from citasks.core.base.results import Outcome
from citasks.core.runner.rank import Rank

WINDOW_SECONDS = 10  # over which the use of the processor is measured
IDLE_SHARE = 0.03  # of one core; gloo's threads take a little even while they wait
IDLE_SECONDS = 300  # unless the suite has a `test-timeout`
NEXT_STEP = "Skip, fail or return on all ranks alike."


class WaitWatch:
    """Watches a group's ranks while they carry out one order."""

    def __init__(self, ranks: Sequence[Rank]) -> None:
        self._ranks = ranks
        self._measured_at = self._active_at = time.monotonic()
        self._processor_seconds: dict[int, float] = {}  # by the number of each rank that is at work
        self._has_warned = False

    def why_stuck(self) -> str:
        """Say who waits for whom, once the wait has passed its limit."""
        now = time.monotonic()
        if now - self._measured_at < WINDOW_SECONDS:
            return ""
        at_work = {number: rank for number, rank in enumerate(self._ranks) if not rank.has_answered}
        before = self._processor_seconds
        used = {number: rank.supervised.sum_processor_seconds() for number, rank in at_work.items()}
        allowed = IDLE_SHARE * (now - self._measured_at)
        self._measured_at, self._processor_seconds = now, used
        has_same_ranks = used.keys() == before.keys()
        if not has_same_ranks or any(abs(used[number] - before[number]) > allowed for number in used):
            self._active_at = now
            return ""
        return self._judge_idle_ranks(now - self._active_at)

    def _judge_idle_ranks(self, idle_seconds: float) -> str:
        endings = list(map(_describe_ending, self._ranks))
        left = [f"rank {number} had {ending}" for number, ending in enumerate(endings) if ending]
        waiting = [number for number, ending in enumerate(endings) if not ending]
        at_work = [number for number, rank in enumerate(self._ranks) if not rank.has_answered]
        if not left or (not waiting and len(at_work) == len(self._ranks)):  # no rank is ahead of another
            return ""
        waiters = " and ".join(f"rank {number}" for number in waiting or at_work)
        why = f"{' and '.join(left)}, but {waiters} still waited, and did nothing for {idle_seconds:.0f} s"
        has_test_timeout = self._ranks[0].job.suite.test_timeout is not None
        if not self._has_warned:
            self._has_warned = True
            limit = "`test-timeout`" if has_test_timeout else f"{IDLE_SECONDS} s; `test-timeout` changes it"
            console.warn(f"{why}. The limit is {limit}.\n{NEXT_STEP}")
        return "" if has_test_timeout or idle_seconds < IDLE_SECONDS else f"{why}\n{NEXT_STEP}"


def _describe_ending(rank: Rank) -> str:
    if rank.events.expected_failures:
        return "failed as expected"
    if any(case.outcome is Outcome.SKIPPED for case in rank.results):
        return "skipped the test"
    if rank.has_answered:
        return "finished"
    return "reached its teardown" if " in pytest_runtest_teardown" in rank.read_main_stack() else ""
