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

from citasks.core.base import files
from citasks.core.base.results import Case, Outcome, list_suite_properties
from citasks.core.runner import identity
from citasks.core.runner.events import Collection, joined, junit_names
from citasks.core.runner.job import Cancelled, SuiteJob
from citasks.core.runner.parent import Parent
from citasks.core.runner.pytest_process import start_pytest
from citasks.core.runner.rank import ENDED, Rank
from citasks.core.runner.supervised import TICK_SECONDS
from citasks.core.runner.tracker import report_leaks
from citasks.core.runner.waiting import WaitWatch

GRACE_SECONDS = 2  # after a rank has failed, for the others to end by themselves

# What gloo, NCCL and the store raise when another rank has gone. It orders failures, and excuses none.
PEER_ERROR = re.compile(r"(closed|reset) by (remote )?peer|remote process exited|Broken pipe|Failed to recv")


def _make_torchrun_variables(rank: int, size: int, variables: Mapping[str, str]) -> dict[str, str]:
    return {
        **dict.fromkeys(["RANK", "LOCAL_RANK", "ROLE_RANK"], str(rank)),
        **dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE", "ROLE_WORLD_SIZE"], str(size)),
        **dict.fromkeys(["GROUP_RANK", "TORCHELASTIC_RESTART_COUNT", "TORCHELASTIC_MAX_RESTARTS"], "0"),
        "GROUP_WORLD_SIZE": "1",
        "ROLE_NAME": "default",
        "TORCHELASTIC_RUN_ID": f"citasks-{variables['MASTER_PORT']}",
        "TORCHELASTIC_USE_AGENT_STORE": "False",  # rank 0 hosts the store
    }


class Group(ExitStack):
    def __init__(
        self,
        job: SuiteJob,
        variables: Mapping[str, str],
        cancel: threading.Event,
        role: str,
        parent: Parent | None = None,
        **orders: Any,
    ) -> None:
        """Fork the processes from `parent`, whose orders they then have, or else start new interpreters."""
        super().__init__()
        self.ranks: list[Rank] = []
        self.variables = variables
        self._cancel = cancel
        for number in range(job.suite.ranks or 1):
            rank_variables = dict(variables)
            if job.suite.ranks:
                rank_variables |= _make_torchrun_variables(number, job.suite.ranks, variables)
            pytest = parent.fork(self, rank_variables) if parent else None
            pytest = pytest or self.enter_context(start_pytest(job, role, variables=rank_variables, **orders))
            self.ranks.append(Rank(job, pytest.supervised, pytest.events, pytest.channel))

    @property
    def is_alive(self) -> bool:
        return not any(rank.supervised.ending for rank in self.ranks)

    @property
    def is_out_of_step(self) -> bool:
        """Whether a rank may have left out a collective in the last test, or can no longer use CUDA."""
        expected_failures = {rank.events.expected_failures for rank in self.ranks}
        is_uneven = len(self.ranks) > 1 and (
            len(expected_failures) > 1 or any(rank.has_failed for rank in self.ranks)
        )
        is_unusable = any(rank.events.is_spoiled or rank.killed_pids for rank in self.ranks)
        return is_uneven or is_unusable or not self.is_alive

    def tell(self, order: Mapping[str, object] | None) -> None:
        """Send each rank an order, or with None, tell it that there are no more."""
        for rank in self.ranks:
            rank.tell(order)

    def wait(self, seconds: float = math.inf) -> list[dict[str, Any]]:
        """Wait until each rank has replied or ended, and return the replies, or none if a rank has ended."""
        deadline, watch = time.monotonic() + seconds, WaitWatch(self.ranks)
        while waiting := self._list_ranks_at_work():
            if self._cancel.is_set():
                self.close()  # here, so that all workers' tests are ended side by side
                raise Cancelled
            for rank in waiting:
                rank.poll(TICK_SECONDS if rank is waiting[0] else 0)
            if time.monotonic() > deadline:
                self._end_ranks(f"it took more than {seconds:g} s")
            elif len(self.ranks) == 1:
                waiting[0].enforce_timeouts()
            else:
                self._watch_ranks(watch)
        replies = [rank.reply for rank in self.ranks if rank.reply is not None]
        return replies if len(replies) == len(self.ranks) else []

    def judge_test(self, test: str, collection: Collection) -> Case:
        """Judge the test that `wait` has waited for."""
        blank = Case(*junit_names(test), Outcome.ERROR, test_id=test, target=collection.targets[test])
        cases = []
        for rank in self.ranks:
            case = identity.check_case(rank.judge(blank), collection, rank.events)
            cases.append(replace(case, output=case.output + report_leaks(test, rank.exit.leaks)))
        return cases[0] if len(cases) == 1 else _merge_results(self.ranks, cases)

    def list_earlier_tries(self, collection: Collection) -> list[Case]:
        """List the failures after which the last test was tried again in its process."""
        return [
            identity.check_case(case, collection, rank.events) for rank in self.ranks for case in rank.tries
        ]

    def failed_shared_teardown(self, test: str) -> bool:
        """Say whether one has failed, other than for want of a rank that failed in the test itself."""
        cases = [case for rank in self.ranks for case in (rank.failure, *rank.cases)]
        failed_before = len(self.ranks) > 1 and any(case and case.outcome is Outcome.FAILED for case in cases)
        return not failed_before and any(rank.events.shared_teardowns[test] for rank in self.ranks)

    def _list_ranks_at_work(self) -> list[Rank]:
        return [rank for rank in self.ranks if not rank.has_answered]

    def _watch_ranks(self, watch: WaitWatch) -> None:
        job = self.ranks[0].job
        if job.was_debugged and files.is_locked(job.debugger_flag):
            return
        now = time.monotonic()
        for rank in self.ranks:
            rank.note_failure(now)
        at_work = self._list_ranks_at_work()
        since_failure = now - min(rank.failed_at for rank in self.ranks)
        # After an expected failure, a rank is cut short only if it may fail too, or its result would be lost.
        undecided = [rank for rank in at_work if not rank.events.expected_failures]
        may_all_fail = bool(undecided) and all(rank.events.may_fail for rank in undecided)
        is_settled = may_all_fail or any(rank.has_failed for rank in self.ranks)
        if is_settled and since_failure > GRACE_SECONDS:
            self._end_ranks(ENDED)
            return
        why = max((rank.why_overdue() for rank in at_work), default="") or watch.why_stuck()
        if why:
            self._end_ranks(why)

    def _end_ranks(self, why: str) -> None:
        """End the ranks that are at work. All show their stacks first, as one's death frees the others."""
        at_work = [rank for rank in self.ranks if not (rank.has_answered or rank.why_ended)]
        for rank in at_work:
            rank.supervised.write_stacks(rank.test_pid)
        for rank in at_work:
            rank.end(why)


def _result_priority(rank: Rank, case: Case) -> int:
    """Order the ranks' results by how much they say of the test."""
    if case.message == ENDED:
        return 5
    if case.outcome.is_bad:
        return 1 if PEER_ERROR.search(case.message + case.detail[-2000:]) else 0
    if rank.events.expected_failures:
        return 2
    return 3 if case.outcome is Outcome.PASSED else 4


def _merge_results(ranks: Sequence[Rank], cases: Sequence[Case]) -> Case:
    """Let the first failure stand for all ranks, or else a pass, with what each of them has to say."""

    def sort_key(number: int) -> tuple[int, float]:
        return _result_priority(ranks[number], cases[number]), ranks[number].failed_at

    order = sorted(range(len(cases)), key=sort_key)
    first_rank, chosen = ranks[order[0]], cases[order[0]]
    has_failed = chosen.outcome.is_bad or first_rank.events.expected_failures
    if any(rank.why_ended for rank in ranks) and not has_failed:
        message = "it left the others waiting, as after a rerun"
        chosen = replace(chosen, outcome=Outcome.ERROR, message=message)
    if chosen.outcome.is_bad and first_rank.why_ended in ("", ENDED):  # a timeout is no one rank's
        chosen = replace(chosen, message=f"rank {order[0]}: {chosen.message}")
    details = [
        f"On rank {number}: {joined(cases[number].message, cases[number].detail)}"
        for number in order
        if cases[number].outcome.is_bad
    ]
    outputs = [f"[rank {number}]\n{case.output}" for number, case in enumerate(cases) if case.output]
    return replace(
        chosen,
        detail=joined(*details),
        output=joined(*outputs),
        seconds=max(case.seconds for case in cases),
        gpu_mib=max(case.gpu_mib for case in cases),
        gpu_left_mib=max(case.gpu_left_mib for case in cases),
        properties=tuple(dict.fromkeys(pair for case in cases for pair in case.properties)),
        suite_properties=tuple(list_suite_properties(cases)),
    )
