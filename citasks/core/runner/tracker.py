"""Takes in a suite's results: journals them, writes their logs, and decides on retries and on `-x`."""

import re
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace

from citasks.core.base import console, files, masking, process
from citasks.core.base.results import Case, CaseKind, Outcome
from citasks.core.runner.events import Collection, joined, junit_names
from citasks.core.runner.jit_locks import remove_dead_locks
from citasks.core.runner.job import SuiteJob
from citasks.core.runner.journal import Journal

_LABELS = {Outcome.PASSED: "PASS", Outcome.FAILED: "FAIL", Outcome.ERROR: "ERROR", Outcome.SKIPPED: "SKIP"}


class ResultTracker:
    def __init__(self, job: SuiteJob, journal: Journal) -> None:
        self.job = job
        self.journal = journal
        self.collection: Collection | None = None
        self.plain_collection: Collection | None = None  # without the command line's arguments
        self.trial_collection: Collection | None = None  # another process's, for a shard to compare with
        self.is_narrowed = False  # known once the tests have run
        self.may_lack_cases = False  # something has kept cases from being made, even as not run
        self.executed = 0  # tests whose body ran
        self.is_one_session = not job.suite.has_workers  # one pytest saw every test, and came to its end
        self.final: set[str] = set()  # tests that get no further try, whatever `retries` leaves
        self.advance: Callable[[int], None] = lambda amount: None
        self._failures = 0
        self._gpu_peak = (0, "")
        self._lock = threading.Lock()

    def plan(self, collection: Collection) -> None:
        if self.collection is None:
            self.collection = collection
            self.journal.plan(collection.targets)
            self.begin()
            self.executed += len(collection.kept)
            if not self.job.share.arguments:
                for rule in collection.idle_rules:
                    console.warn(f"suite {self.job.suite.name}: `skip` has {rule!r}, which names no test")

    def begin(self) -> None:
        for listener in self.job.additions.listeners:
            listener.begin(self)

    def judge(self, case: Case) -> Case:
        for listener in self.job.additions.listeners:
            case = listener.judge(self, case)
        return case

    def add(self, case: Case, *, show: bool, shown: Sequence[Case] = ()) -> None:
        """Take in a result. `show` prints it, for one that pytest's own output does not tell of.

        `shown` has the tracebacks and outputs that the debugger has printed, which are not printed again.
        """
        with self._lock:
            if not case.test_id:
                self._add_problem(self.judge(case), show, shown)
                return
            error = case.message if case.outcome is Outcome.ERROR else ""
            if case.outcome is Outcome.ERROR:  # it may have been killed during a build
                remove_dead_locks(self.job)
            if case.outcome is not Outcome.SKIPPED:
                self.executed += 1
            case = self.judge(case)
            show |= case.kind is CaseKind.TOLERATED
            if case.kind is CaseKind.TOLERATED and error:
                console.warn(f"the {case.kind.value} failure {case.test_id} ended in an error: {error}")
            if not (self.journal.tries(case.test_id) or self.journal.recalls(case)):
                (self.job.folder / self._name_log(case)).unlink(missing_ok=True)  # an earlier run's
            self._gpu_peak = max(self._gpu_peak, (case.gpu_mib, case.test_id))
            if case.gpu_left_mib:
                note = f"{case.test_id} left {case.gpu_left_mib:,} MiB allocated on the GPU"
                console.warn(note)
                case = replace(case, output=f"{case.output}\n{note}\n")
            rerun = self._spell_rerun(case.target)
            case = replace(case, rerun=rerun, target="", file=case.file and self.job.relative(case.file))
            self.journal.record(self._write_log(case) if show or case.outcome.is_bad else case)
            if not self.wants_retry(case.test_id):
                self.advance(1)
                self._count_failure(case)
            if show:
                self._show_case(_without_shown(case, shown))

    def blame_shared_teardown(self, case: Case) -> Case:
        """Make a failed shared teardown an error of the suite, which no retry or part clears.

        pytest blames the test that happens to be last, which may not even use what was torn down.
        """
        message = f"the teardown of something that tests share did not end well, at {case.test_id}"
        self.final.add(case.test_id)
        next_step = (
            "Look at the fixtures of a class, module, package or session. "
            "The test may pass alone, so only a run of the whole suite clears this error."
        )
        self.add(self.job.problem("shared teardown", message, joined(case.message, next_step)), show=False)
        note = "The teardown of something that tests share did not end well, so the test is not retried."
        # Without a target, its rerun command is the suite's.
        return replace(case, detail=joined(case.detail, f"{note}\n{next_step}"), target="")

    def add_lost_verdict(self) -> None:
        """Fail the suite for a shared process that ended in a test whose own failure is excused."""
        message = (
            "a process that tests share ended during a tolerated failure, before its teardowns and thresholds"
        )
        advice = "Give the suite `isolate = true`, or list that test in its `skip`."
        self.add(self.job.problem("lost verdict", message, advice), show=True)

    def say_gpu_peak(self) -> None:
        mib, test = self._gpu_peak
        if mib:
            console.say(f"The most GPU memory that a test took was {mib:,} MiB, in {test}.")

    def wants_retry(self, test: str) -> bool:
        outcome = None if test in self.final else self.journal.outcome(test)
        return outcome is not None and outcome.is_bad and self.journal.tries(test) <= self.job.suite.retries

    def should_stop(self) -> bool:
        if self.job.is_overdue:
            self.journal.halt(self.job.overdue_reason)
        if self.job.debugger_was_quit:
            self.journal.halt("the debugger was quit")
        return self.journal.stop is not None

    def _add_problem(self, case: Case, show: bool, shown: Sequence[Case]) -> None:
        is_skip = case.outcome is Outcome.SKIPPED and case.kind is not CaseKind.TOLERATED
        in_other_shard = is_skip and self.job.shard and self.job.shard.number > 1
        if not (self.journal.has(case) or in_other_shard):
            self.journal.record(replace(case, rerun=process.show(self.job.rerun)))
            if show:
                self._show_case(_without_shown(case, shown))

    def _spell_rerun(self, target: str) -> str:
        """With a secret among a test's parameters, the command runs all the cases of its function."""
        if masking.mask(target) != target:
            target = target.partition("[")[0]
        return process.show([*self.job.rerun, target] if target else self.job.rerun)

    def _count_failure(self, case: Case) -> None:
        if case.outcome.is_bad:
            self._failures += 1
        if self.collection and 0 < self.collection.maxfail <= self._failures:
            self.journal.halt(
                f"pytest's -x or --maxfail stopped the suite at {case.test_id}", Outcome.SKIPPED
            )

    def _name_log(self, case: Case) -> str:
        test = self.journal.masked_ids[case.test_id]  # first, as no mask finds a secret that was altered
        readable = re.sub(r"[^A-Za-z0-9_.-]+", "-", junit_names(test)[1])[:80]
        return f"logs/{readable}-{files.digest(test)[:8]}.log"

    def _write_log(self, case: Case) -> Case:
        log = self._name_log(case)
        (self.job.folder / "logs").mkdir(exist_ok=True)
        text = joined(f"{_choose_label(case)} {case.test_id}", case.message, case.detail, case.output)
        with (self.job.folder / log).open("a", encoding="utf-8", errors="backslashreplace") as file:
            file.write(masking.mask(text) + "\n\n")
        return replace(case, log=log)

    def _show_case(self, case: Case) -> None:
        label = _choose_label(case)
        has_failed = case.attempts or self.journal.tries(case.test_id) > 1 or self.journal.recalls(case)
        if self.wants_retry(case.test_id):
            label = "RETRY"
        elif case.outcome is Outcome.PASSED and has_failed:
            label = "FLAKY"
        line = f"{label:<5} {case.seconds:6.2f} s  {case.test_id or f'{case.classname}: {case.name}'}"
        if case.gpu_mib:
            line += f"  ({case.gpu_mib:,} MiB on the GPU)"
        if case.outcome.is_bad:
            shown_output = case.output if self.job.suite.pytest is not None else ""
            message = "" if case.detail.startswith(case.message) else case.message
            console.say(f"{line}\n{joined(message, case.detail, shown_output)}".rstrip("\n") + "\n\n")
        elif case.kind is CaseKind.TOLERATED:
            console.say(f"\n{line}\n  {case.message}")
        elif label == "FLAKY" or not console.is_terminal():
            console.say(line)


def _without_shown(case: Case, shown: Sequence[Case]) -> Case:
    for failure in reversed(shown):  # a test's later entry contains its earlier one
        if failure.test_id != case.test_id:
            continue
        detail = case.detail.replace(failure.detail.strip("\n"), "", 1)
        output = case.output.replace(failure.output.strip("\n"), "", 1)
        message = "" if case.message in failure.detail else case.message
        case = replace(case, message=message, detail=detail, output=output)
    return case


def _choose_label(case: Case) -> str:
    return case.kind.value.upper() if case.kind is CaseKind.TOLERATED else _LABELS[case.outcome]


def report_leaks(owner: str, leaks: Sequence[str]) -> str:
    """Warn of leaked processes, and return the same words for the report."""
    if not leaks:
        return ""
    note = "\n  ".join([f"{owner} leaked these processes, which were ended:", *leaks[:20]])
    note += "\nHave the code that starts them wait for them, or end them."
    console.warn(note)
    return f"\n{note}\n"
