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
from citasks.core.base.results import Case, Outcome
from citasks.core.runner import identity
from citasks.core.runner.events import Collection, joined, junit_names
from citasks.core.runner.job import Cancelled, SuiteJob
from citasks.core.runner.pytest_process import start_pytest
from citasks.core.runner.rank import ENDED, Rank
from citasks.core.runner.supervised import TICK_SECONDS
from citasks.core.runner.tracker import leak_note
from citasks.core.runner.waiting import WaitWatch

GRACE_SECONDS = 2  # after a rank has failed, for the others to end by themselves

# What gloo, NCCL and the store raise when another rank has gone. It orders failures, and excuses none.
PEER_ERROR = re.compile(r"(closed|reset) by (remote )?peer|remote process exited|Broken pipe|Failed to recv")


def _torchrun_variables(rank: int, size: int, variables: Mapping[str, str]) -> dict[str, str]:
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
        self, job: SuiteJob, variables: Mapping[str, str], cancel: threading.Event, role: str, **orders: Any
    ) -> None:
        super().__init__()
        self.ranks: list[Rank] = []
        self._cancel = cancel
        for rank in range(job.suite.ranks or 1):
            own = _torchrun_variables(rank, job.suite.ranks, variables) if job.suite.ranks else {}
            pytest = self.enter_context(start_pytest(job, role, variables={**variables, **own}, **orders))
            self.ranks.append(Rank(job, pytest.supervised, pytest.events, pytest.channel))

    @property
    def is_alive(self) -> bool:
        return not any(each.supervised.ending for each in self.ranks)

    @property
    def is_out_of_step(self) -> bool:
        """Whether a rank may have left out a collective in the last test, or can no longer use CUDA."""
        ends = {each.events.expected_failures for each in self.ranks}
        is_uneven = len(self.ranks) > 1 and (len(ends) > 1 or any(each.has_failed for each in self.ranks))
        return is_uneven or not self.is_alive or any(each.events.is_spoiled for each in self.ranks)

    def tell(self, order: Mapping[str, object] | None) -> None:
        """Send each rank an order, or with None, tell it that there are no more."""
        for each in self.ranks:
            each.tell(order)

    def wait(self, seconds: float = math.inf) -> list[dict[str, Any]]:
        """Wait until each rank has replied or ended, and return the replies, or none if a rank has ended."""
        deadline, watch = time.monotonic() + seconds, WaitWatch(self.ranks)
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
                self._watch_ranks(watch)
        replies = [each.reply for each in self.ranks if each.reply is not None]
        return replies if len(replies) == len(self.ranks) else []

    def result(self, test: str, collection: Collection) -> Case:
        """Judge the test that `wait` has waited for."""
        blank = Case(*junit_names(test), Outcome.ERROR, test_id=test, target=collection.targets[test])
        cases = []
        for each in self.ranks:
            case = identity.check(each.judge(blank), collection, each.events)
            cases.append(replace(case, output=case.output + leak_note(test, each.exit.leaks)))
        return cases[0] if len(cases) == 1 else _merged(self.ranks, cases)

    def failed_shared_teardown(self, test: str) -> bool:
        """Say whether one has failed, other than for want of a rank that failed in the test itself."""
        cases = [case for each in self.ranks for case in (each.failure, *each.cases)]
        failed_before = len(self.ranks) > 1 and any(case and case.outcome is Outcome.FAILED for case in cases)
        return not failed_before and any(each.events.shared_teardowns[test] for each in self.ranks)

    def _watch_ranks(self, watch: WaitWatch) -> None:
        job = self.ranks[0].job
        if job.was_debugged and files.is_locked(job.debugger_flag):
            return
        now = time.monotonic()
        for each in self.ranks:
            each.note_failure(now)
        at_work = [each for each in self.ranks if not each.has_answered]
        since_failure = now - min(each.failed_at for each in self.ranks)
        # After an expected failure, a rank is cut short only if it may fail too, or its result would be lost.
        undecided = [each for each in at_work if not each.events.expected_failures]
        is_settled = any(each.has_failed for each in self.ranks) or (
            undecided and all(each.events.may_fail for each in undecided)
        )
        if is_settled and since_failure > GRACE_SECONDS:
            self._end(ENDED)
        elif why := max((each.why_overdue() for each in at_work), default="") or watch.why_stuck():
            self._end(why)

    def _end(self, why: str) -> None:
        """End the ranks that are at work. All show their stacks first, as one's death frees the others."""
        at_work = [each for each in self.ranks if not (each.has_answered or each.why_ended)]
        for each in at_work:
            each.supervised.write_stacks(each.test_pid)
        for each in at_work:
            each.end(why)


def _standing(rank: Rank, case: Case) -> int:
    """Order the ranks' results by how much they say of the test."""
    if case.message == ENDED:
        return 5
    if case.outcome.is_bad:
        return 1 if PEER_ERROR.search(case.message + case.detail[-2000:]) else 0
    if rank.events.expected_failures:
        return 2
    return 3 if case.outcome is Outcome.PASSED else 4


def _merged(ranks: Sequence[Rank], cases: Sequence[Case]) -> Case:
    """Let the first failure stand for all ranks, or else a pass, with what each of them has to say."""
    order = sorted(range(len(cases)), key=lambda n: (_standing(ranks[n], cases[n]), ranks[n].failed_at))
    first, case = ranks[order[0]], cases[order[0]]
    if any(each.why_ended for each in ranks) and not (case.outcome.is_bad or first.events.expected_failures):
        case = replace(case, outcome=Outcome.ERROR, message="it left the others waiting, as after a rerun")
    if case.outcome.is_bad and first.why_ended in ("", ENDED):  # a timeout is no one rank's
        case = replace(case, message=f"rank {order[0]}: {case.message}")
    failed = (number for number in order if cases[number].outcome.is_bad)
    return replace(
        case,
        detail=joined(
            *(f"On rank {each}: {joined(cases[each].message, cases[each].detail)}" for each in failed)
        ),
        output=joined(
            *(f"[rank {number}]\n{each.output}" for number, each in enumerate(cases) if each.output)
        ),
        seconds=max(each.seconds for each in cases),
        gpu_mib=max(each.gpu_mib for each in cases),
        gpu_left_mib=max(each.gpu_left_mib for each in cases),
    )
