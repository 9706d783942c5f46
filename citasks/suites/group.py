"""Runs a worker's pytest processes as a group of ranks, and makes one result of theirs.

A suite without `ranks` has groups of one.
"""

import math
import re
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from citasks.results import Case, Outcome
from citasks.suites import identity
from citasks.suites.events import Collection, joined, junit_names
from citasks.suites.job import Cancelled, SuiteJob
from citasks.suites.pytest_process import start_pytest
from citasks.suites.rank import Rank
from citasks.suites.supervised import TICK_SECONDS
from citasks.suites.tracker import leak_note

GRACE_SECONDS = 2  # after a rank has failed, for the others to end by themselves
ENDED = "it was ended, as another rank had failed"

# What gloo, NCCL and the store raise when another rank has gone.
_PEER_ERROR = re.compile(r"(closed|reset) by (remote )?peer|remote process exited|Broken pipe|Failed to recv")


def torchrun_variables(rank: int, size: int, port: str) -> dict[str, str]:
    return {
        **dict.fromkeys(["RANK", "LOCAL_RANK", "ROLE_RANK"], str(rank)),
        **dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE", "ROLE_WORLD_SIZE"], str(size)),
        **dict.fromkeys(["GROUP_RANK", "TORCHELASTIC_RESTART_COUNT", "TORCHELASTIC_MAX_RESTARTS"], "0"),
        "GROUP_WORLD_SIZE": "1",
        "ROLE_NAME": "default",
        "TORCHELASTIC_RUN_ID": f"citasks-{port}",
        "TORCHELASTIC_USE_AGENT_STORE": "False",  # rank 0 hosts the store
    }


class Group(ExitStack):
    def __init__(
        self, job: SuiteJob, variables: Mapping[str, str], cancel: threading.Event, role: str, **orders: Any
    ) -> None:
        super().__init__()
        self.ranks: list[Rank] = []
        self._cancel = cancel
        self._failures: dict[int, Case | None] = {}  # by rank, in the order in which they were seen
        self._failed_at = math.inf
        self._ended: dict[int, str] = {}  # why
        for rank in range(job.suite.ranks or 1):
            own = (
                torchrun_variables(rank, job.suite.ranks, variables["MASTER_PORT"]) if job.suite.ranks else {}
            )
            pytest = self.enter_context(start_pytest(job, role, variables={**variables, **own}, **orders))
            self.ranks.append(Rank(job, pytest.supervised, pytest.events, pytest.channel))

    @property
    def is_alive(self) -> bool:
        return not any(each.supervised.ending for each in self.ranks)

    @property
    def had_failure(self) -> bool:
        return bool(self._failures or self._ended)

    def tell(self, order: Mapping[str, object] | None) -> None:
        """Send each rank an order, or with None, tell it that there are no more."""
        self._failures, self._failed_at, self._ended = {}, math.inf, {}
        for each in self.ranks:
            each.tell(order)

    def wait(self, seconds: float = math.inf) -> list[dict[str, Any]]:
        """Wait until each rank has replied or ended, and return the replies, or none if a rank has ended."""
        deadline = time.monotonic() + seconds
        while waiting := [each for each in self.ranks if not each.has_answered]:
            if self._cancel.is_set():
                self.close()  # here, so that all workers' tests are ended side by side
                raise Cancelled
            for each in waiting:
                each.poll(TICK_SECONDS if each is waiting[0] else 0)
            if time.monotonic() > deadline:
                self._end(f"it took more than {seconds:g} s")
            elif len(self.ranks) == 1:
                waiting[0].enforce_timeouts()
            else:
                self._watch_ranks()
        replies = [each.reply for each in self.ranks if each.reply is not None]
        return replies if len(replies) == len(self.ranks) else []

    def result(self, test: str, collection: Collection) -> Case:
        """Judge the test that `wait` has waited for."""
        blank = Case(*junit_names(test), Outcome.ERROR, test_id=test, target=collection.targets[test])
        cases = []
        for each in self.ranks:
            case = identity.check(each.judge(blank), collection, each.events)
            cases.append(replace(case, output=case.output + leak_note(test, each.exit.leaks)))
        return cases[0] if len(cases) == 1 else self._merged(cases)

    def failed_shared_teardown(self, test: str) -> bool:
        """Say whether one has failed, other than for want of a rank that failed in the test itself."""
        cases = [*self._failures.values(), *(case for each in self.ranks for case in each.cases)]
        failed_before = len(self.ranks) > 1 and any(case and case.outcome is Outcome.FAILED for case in cases)
        return not failed_before and any(each.events.shared_teardowns[test] for each in self.ranks)

    def _watch_ranks(self) -> None:
        for rank, each in enumerate(self.ranks):
            if rank not in self._failures and rank not in self._ended and each.has_failed:
                self._failures[rank] = next((running.case for running in each.events.running.values()), None)
                self._failed_at = min(self._failed_at, time.monotonic())
        overdue = (each.why_overdue() for each in self.ranks if not each.has_answered)
        if (
            why := ENDED
            if time.monotonic() > self._failed_at + GRACE_SECONDS
            else next(filter(None, overdue), "")
        ):
            self._end(why)

    def _end(self, why: str) -> None:
        """End the ranks that are at work. All show their stacks first, as one's death frees the others."""
        ranks = [
            rank for rank, each in enumerate(self.ranks) if not (each.has_answered or rank in self._ended)
        ]
        for rank in ranks:
            self.ranks[rank].supervised.write_stacks(self.ranks[rank].test_pid)
        for rank in ranks:
            self._ended[rank] = why
            self.ranks[rank].end(why)

    def _merged(self, cases: Sequence[Case]) -> Case:
        """Let the first failure stand for all, or else a pass, with what each rank has to say."""
        verdicts = dict(enumerate(cases))
        for rank, why in self._ended.items():
            seen = self._failures.get(rank)
            if why == ENDED and seen and seen.outcome is not Outcome.PASSED:  # it hung in its teardown
                verdicts[rank] = replace(
                    cases[rank], outcome=seen.outcome, message=seen.message, line=seen.line
                )
            elif why == ENDED:
                del verdicts[rank]
        was_cut_short = len(verdicts) < len(cases)

        def weight(rank: int) -> tuple[bool, bool, bool, int]:
            case, order = verdicts[rank], [*self._failures, rank]
            is_consequence = bool(_PEER_ERROR.search(case.message + case.detail[-2000:]))
            is_expected = bool(self.ranks[rank].events.expected_failures)
            is_cause = case.outcome.is_bad and not is_consequence
            return not is_cause, not is_expected, not case.outcome.is_bad, order.index(rank)

        first = min(
            verdicts, key=lambda rank: (*weight(rank), cases[rank].outcome is Outcome.SKIPPED), default=0
        )
        case = verdicts.get(first, cases[0])
        if was_cut_short and case.outcome is Outcome.PASSED:
            case = replace(case, outcome=Outcome.ERROR, message="it was retried on one rank alone")
        order = sorted(range(len(cases)), key=lambda rank: rank != first)
        details = (
            f"On rank {rank}: {joined(verdicts.get(rank, cases[rank]).message, cases[rank].detail)}"
            for rank in order
            if cases[rank].outcome.is_bad
        )
        outputs = (f"[rank {rank}]\n{each.output}" for rank, each in enumerate(cases) if each.output)
        is_one_ranks = case.outcome.is_bad and self._ended.get(first, ENDED) == ENDED
        return replace(
            case,
            message=f"rank {first}: {case.message}" if is_one_ranks else case.message,
            detail=joined(*details),
            output=joined(*outputs),
            seconds=max(each.seconds for each in cases),
            gpu_mib=max(each.gpu_mib for each in cases),
            gpu_left_mib=max(each.gpu_left_mib for each in cases),
        )
