"""Tells ranks that wait for another in vain from ranks that are only slow."""

import time
from collections.abc import Sequence

from citasks.results import Outcome
from citasks.suites.rank import Rank

WINDOW_SECONDS = 10  # over which the use of the processor is measured
IDLE_SHARE = 0.03  # of one core; gloo's threads take a little even while they wait
IDLE_SECONDS = 300  # for a wait that cannot be told from a sleep

# The innermost frame of a process that only another can wake. DDP waits in the backward pass.
_WAITS_FOR_RANK = (
    "/torch/distributed/distributed_c10d.py",
    "/torch/distributed/rendezvous.py",
    "/torch/autograd/",
    "/torch/nn/parallel/",
)


class WaitWatch:
    """Watches a group's ranks while they carry out one order."""

    def __init__(self, ranks: Sequence[Rank]) -> None:
        self._ranks = ranks
        self._measured_at = self._active_at = time.monotonic()
        self._processor_seconds: dict[int, float] = {}  # by the number of each rank that is at work

    def why_stuck(self) -> str:
        """Say who waits for whom, once it is clear that the wait will not end."""
        now = time.monotonic()
        if now - self._measured_at < WINDOW_SECONDS:
            return ""
        at_work = {number: rank for number, rank in enumerate(self._ranks) if not rank.has_answered}
        before = self._processor_seconds
        used = {number: rank.supervised.processor_seconds() for number, rank in at_work.items()}
        allowed = IDLE_SHARE * (now - self._measured_at)
        self._measured_at, self._processor_seconds = now, used
        if used.keys() != before.keys() or any(abs(used[n] - before[n]) > allowed for n in used):
            self._active_at = now
            return ""
        return self._judge_idle_ranks(now - self._active_at)

    def _judge_idle_ranks(self, idle_seconds: float) -> str:
        stacks = [rank.main_stack() for rank in self._ranks]
        endings = list(map(_how_it_ended, self._ranks, stacks))
        left = [f"rank {number} had {ending}" for number, ending in enumerate(endings) if ending]
        waiting = [number for number, ending in enumerate(endings) if not ending]
        at_work = [number for number, rank in enumerate(self._ranks) if not rank.has_answered]
        if not left or (not waiting and len(at_work) == len(self._ranks)):  # no rank is ahead of another
            return ""
        is_certain = all(_waits_for_rank(stacks[number]) for number in at_work)
        has_own_limit = self._ranks[0].job.suite.test_timeout is not None
        if not is_certain and (has_own_limit or idle_seconds < IDLE_SECONDS):
            return ""
        waiters = " and ".join(f"rank {number}" for number in waiting or at_work)
        return f"{' and '.join(left)}, but {waiters} still waited, and did nothing for {idle_seconds:.0f} s"


def _how_it_ended(rank: Rank, stack: str) -> str:
    if rank.events.expected_failures:
        return "failed as expected"
    if any(case.outcome is Outcome.SKIPPED for case in rank.results):
        return "skipped the test"
    if rank.has_answered:
        return "finished"
    return "reached its teardown" if " in pytest_runtest_teardown" in stack else ""


def _waits_for_rank(stack: str) -> bool:
    innermost_frame = stack.partition("\n")[0]
    is_listening = "/socket.py" in innermost_frame and innermost_frame.endswith(" in accept")
    return is_listening or any(place in innermost_frame for place in _WAITS_FOR_RANK)
