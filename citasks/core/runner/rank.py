"""One pytest process of a worker: sends it orders, takes its replies, and judges the test that it ran."""

import json
import math
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from citasks.core.base import host
from citasks.core.base.results import Case, Outcome
from citasks.core.guest import evidence, messages
from citasks.core.guest.system import STACK_SIGNAL
from citasks.core.runner.events import joined, plain
from citasks.core.runner.process_exit import AFTER_WRONG_CODE, ProcessExit
from citasks.core.runner.pytest_process import NO_TESTS_COLLECTED, PytestProcess
from citasks.core.runner.supervised import STACK_SECONDS

ENDED = "it was ended, as another rank had failed"


@dataclass
class Rank(PytestProcess):
    reply: dict[str, Any] | None = None
    failed_at: float = math.inf  # when it first failed during the last order
    failure: Case | None = None  # its result as it stood at that first failure
    why_ended: str = ""  # the reason that `end` was given during the last order
    tries: list[Case] = field(default_factory=list)  # of the last order, each of which another has followed
    _received: bytes = b""

    @property
    def has_answered(self) -> bool:
        return self.reply is not None or self.supervised.ending is not None

    @property
    def exit(self) -> ProcessExit:
        """How the test's process ended: a server tells that of its child."""
        told = (self.reply or {}).get("exit")
        return ProcessExit(**told) if told else self.supervised.ending or ProcessExit(0)

    @property
    def has_failed(self) -> bool:
        """Whether it has failed unexpectedly, or been rerun. The other ranks may then wait for it in vain."""
        is_bad = any(case.outcome.is_bad or case.attempts for case in self.results)
        return is_bad or self.exit.code not in (0, NO_TESTS_COLLECTED)

    @property
    def results(self) -> list[Case]:
        return [*(running.case for running in self.events.running.values()), *self.cases]

    @property
    def test_pid(self) -> int | None:
        return next((running.pid for running in self.events.running.values()), None)

    def tell(self, order: Mapping[str, object] | None) -> None:
        self.reply, self.cases, self.idle_since = None, [], time.monotonic()
        self.failed_at, self.failure, self.why_ended, self.tries = math.inf, None, "", []
        if self.channel and order is None:
            self.channel.close()
            self.channel = None
        elif self.channel and order is not None:
            with suppress(OSError):  # its ending says more
                messages.send(self.channel.fileno(), dict(order))

    def poll(self, seconds: float) -> None:
        """Wait a moment for its reply or its end, and take in its results."""
        self.supervised.wait(self.channel, seconds)
        if self.channel and host.wait_for_pipes([self.channel.fileno()], 0):
            received = b""
            with suppress(ConnectionError):
                received = self.channel.read(1 << 16)
            self._received += received
            if not received:
                self.channel = None
        if self._received.endswith(b"\n"):
            self.reply, self._received = json.loads(self._received), b""
        for case in self.read():
            (self.tries if case.test_id in self.events.retried else self.cases).append(case)

    def note_failure(self, now: float) -> None:
        if self.failed_at > now and not self.why_ended and (self.has_failed or self.events.expected_failures):
            self.failed_at = now
            self.failure = next(iter(self.results), None)

    def read_main_stack(self) -> str:
        """Ask where its test's main thread stands. Empty if no test is running, or it does not answer."""
        pid = self.test_pid
        if pid is None:
            return ""
        host.send_signal(pid, STACK_SIGNAL)
        time.sleep(STACK_SECONDS)
        stacks = evidence.take_stack(str(self.events.folder), pid)
        return stacks.rpartition("(most recent call first):\n")[2]  # Python writes it last

    def end(self, why: str) -> None:
        """Kill its test's process, or all of it if no test is running."""
        self.why_ended = why
        self.killed |= dict.fromkeys(self.events.running, why)
        self.process_killed = "" if self.events.running else why
        self.supervised.kill(self.test_pid)

    def judge(self, blank: Case) -> Case:
        """Decide a test's result. What pytest reported stands only if its processes agree."""
        output, ending = plain(self.supervised.take_output()), self.exit
        uncaptured = self.events.uncaptured  # otherwise the output is only pytest's own
        why = self.explain_ending(ending)
        if blank.test_id in self.events.running:
            case = self.abandon(blank.test_id, f"{ending} during the test", output if uncaptured else "")
            return self._restore_failure(case)
        namesakes = (case for case in self.cases if case.test_id == blank.test_id)
        reported = max(namesakes, key=lambda case: case.outcome.is_bad, default=None)
        if reported is None:
            if self.why_ended == ENDED:
                return replace(blank, message=ENDED, detail=self.events.take_leftovers())
            details = [case.detail for case in self.cases]
            detail = joined(self.advise_on_ending(), *details, self.events.take_leftovers())
            return replace(blank, message=f"the test never started: {why}", detail=detail, output=output)
        if self.why_ended:
            return self._restore_failure(replace(reported, outcome=Outcome.ERROR, message=self.why_ended))
        rank_failures = self.events.take_rank_failures()
        case = replace(
            reported, detail=joined(reported.detail, *(f"In another rank: {text}" for text in rank_failures))
        )
        case = replace(case, output=case.output + output if uncaptured else case.output)
        if case.outcome.is_bad:
            return case
        if rank_failures:
            return replace(
                case,
                outcome=Outcome.FAILED,
                message=f"another rank failed: {rank_failures[0].splitlines()[0]}",
            )
        if ending.code:
            message = self.events.stuck or f"{why}, although the test had {case.outcome.value}"
            next_step = self.advise_on_ending(AFTER_WRONG_CODE)
            detail = joined(next_step, self.events.take_leftovers(), "" if uncaptured else output[-20_000:])
            return replace(case, outcome=Outcome.ERROR, message=message, detail=detail)
        return case

    def _restore_failure(self, case: Case) -> Case:
        """Restore the failure of a rank that was then ended while it waited in its teardown."""
        seen = self.failure
        if self.why_ended != ENDED or seen is None or seen.outcome is Outcome.PASSED:
            return case
        return replace(case, outcome=seen.outcome, message=seen.message, line=seen.line)
