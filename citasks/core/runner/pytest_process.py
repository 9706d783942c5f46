"""Starts one pytest process with our plugin in it, and enforces the timeouts on it."""

import dataclasses
import json
import math
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import IO

from citasks.core.base import console, host
from citasks.core.base.errors import CitasksError
from citasks.core.base.results import Case, Outcome
from citasks.core.config.model import REPORTS
from citasks.core.runner.events import Collection, Events, joined
from citasks.core.runner.job import SuiteJob
from citasks.core.runner.process_exit import ProcessExit
from citasks.core.runner.scratch import process_folder
from citasks.core.runner.supervised import SupervisedProcess, supervise

PLUGIN = "citasks_guest.core.guest.plugin"
NO_TESTS_COLLECTED = 5  # an exit code
EXIT_SECONDS = 30  # on top of `test-timeout`, for a process to exit after its test
STARTUP_SECONDS = 300  # for imports and collection, or for a whole session's reports at its end
HUNG = "timed out: the process hung outside the test, and was killed"
AFTER_A_HANG = "Look for an import that blocks, or for a thread or child that no test has joined."


@dataclass
class PytestProcess:
    job: SuiteJob
    supervised: SupervisedProcess
    events: Events
    channel: IO[bytes] | None = None
    killed: dict[str, str] = field(default_factory=dict)  # why, by test
    process_killed: str = ""  # why the whole process was killed
    killed_pids: set[int] = field(default_factory=set)
    idle_since: float = field(default_factory=time.monotonic)
    cases: list[Case] = field(default_factory=list)  # of a worker's process, since its last order

    @property
    def exit(self) -> ProcessExit:
        return self.supervised.ending or ProcessExit(0)

    def explain_ending(self, ending: ProcessExit | None) -> str:
        return self.events.stuck or self.process_killed or str(ending)

    def advise_on_ending(self, otherwise: str = "") -> str:
        """Word the next step that goes with `explain_ending`."""
        if self.events.stuck or self.process_killed:
            return AFTER_A_HANG if self.process_killed == HUNG else ""
        return self.exit.next_step or otherwise

    def read(self) -> Iterator[Case]:
        """Yield what has finished. A test that ends between its timeout and the kill has still timed out."""
        for case in self.events.read():
            self.idle_since = time.monotonic()
            is_over = case.test_id and case.test_id not in self.events.running  # on every xdist worker
            why = is_over and self.killed.pop(case.test_id, "")
            yield dataclasses.replace(case, outcome=Outcome.ERROR, message=why) if why else case

    def why_overdue(self, test: str = "") -> str:
        """Say which timeout a test, or else any or the whole process, has passed.

        Outside a test, the process may take some time on top of `test-timeout`.
        """
        limit = self.job.suite.test_timeout or math.inf
        now = time.monotonic()
        running = self.events.running
        patience = EXIT_SECONDS if self.cases else STARTUP_SECONDS
        if self.job.was_debugged:
            return ""
        if self.job.is_overdue:
            return f"timed out: {self.job.overdue_reason}"
        if not running and now - self.idle_since > limit + patience:
            return HUNG
        starts = [state.since for name, state in running.items() if not test or name == test]
        is_late = any(now - start > limit for start in starts)
        return f"timed out after {limit:g} s, and was killed" if is_late else ""

    def enforce_timeouts(self) -> None:
        if self.job.is_overdue or not self.events.running:
            why = self.why_overdue()
            if why and not self.process_killed:
                self.process_killed = why
                self.supervised.write_stacks()
                self.supervised.kill()
            return
        for test, running in self.events.running.items():
            why = self.why_overdue(test)
            if why and test not in self.killed:
                was_alive = self.supervised.write_stacks(running.pid)  # an xdist worker may be long dead
                self.supervised.kill(running.pid)
                self.killed[test] = why if was_alive else ""
                self.killed_pids.add(running.pid)

    def abandon(self, test: str, otherwise: str, output: str = "") -> Case:
        why = self.killed.pop(test, "") or self.process_killed or otherwise
        if self.job.debugger_was_quit:
            if self.events.running[test].case.outcome.is_bad:  # it opened at this failure, which stands
                return self.events.running.pop(test).case
            why = "the debugger was quit"
        case = self.events.abandon(test, why, output)
        next_step = self.exit.next_step if why == otherwise else ""
        return dataclasses.replace(
            case, detail=joined(next_step, case.detail), is_blameless=self.exit.is_stopped
        )


@contextmanager
def start_pytest(
    job: SuiteJob,
    role: str,
    *,
    arguments: Sequence[str] | None = None,
    variables: Mapping[str, str] | None = None,
    **orders: object,
) -> Iterator[PytestProcess]:
    """Start `python -m pytest`, on the suite's own arguments unless others are given. See guest/plugin.py."""
    folder = process_folder(job.folder)
    ours, theirs = host.open_channel()
    takes_orders = role in ("follow", "serve", "preload")
    orders = {**_make_usual_orders(job), "role": role, "channel": host.handle_of(theirs), **orders}
    if "CITASKS_TEST" in (variables or ()):
        orders["kept_passes"] = {}  # it runs the one test that it is told to
    (folder / "orders.json").write_text(json.dumps(orders))
    if arguments is None:
        colour = ["--color=yes"] if console.is_terminal() and "NO_COLOR" not in job.variables else []
        arguments = ["-p", PLUGIN, *colour, *(job.suite.pytest or ()), *job.share.arguments]
    variables = {**(variables or job.variables), "CITASKS_RUNNER": str(folder)}
    command = [str(job.python), "-m", "pytest", *arguments]
    channel = theirs if takes_orders else None
    with (
        ours,
        theirs,
        supervise(command, folder, job.cwd, variables, job.additions.locks, channel) as supervised,
    ):
        theirs.close()
        yield PytestProcess(job, supervised, Events(folder), ours if takes_orders else None)


def find_hidden_tests(job: SuiteJob) -> list[str]:
    """Find the tests that `skipif-reason` selects without the suite's `env`, which may lift that skip."""
    if not (job.suite.select and job.suite.select.skipif_reason and job.suite.env):
        return []
    variables = {name: value for name, value in job.variables.items() if name not in job.suite.env}
    needed = {name: job.variables[name] for name in job.suite.env if name.endswith("PATH")}
    collection, output = collect(dataclasses.replace(job, variables=variables | needed))
    if collection is None:
        raise CitasksError(
            f"Collecting without the suite's `env`, to find tests by their skip reason, failed:\n{output}",
            "Move the variables that collection needs to `env` in [tool.citasks].",
        )
    return list(collection.targets)


def collect(job: SuiteJob, extra_test_ids: Sequence[str] = ()) -> tuple[Collection | None, str]:
    """Collect the whole suite in a process of its own. Returns nothing if that fails, and the output."""
    with start_pytest(job, "collect", shard=None, kept_passes={}, extra_test_ids=extra_test_ids) as pytest:
        while not pytest.supervised.ending:
            pytest.supervised.wait()
            pytest.enforce_timeouts()
        failed = [case for case in pytest.events.read() if case.outcome.is_bad]
        output = pytest.supervised.take_output()
    shutil.rmtree(pytest.events.folder)  # or a recovery could take this for the run's own plan
    return None if failed else pytest.events.collection, output


def _make_usual_orders(job: SuiteJob) -> dict[str, object]:
    ours = [REPORTS]
    if (job.root / "citasks").is_dir():
        ours += ["citasks", "noxfile.py", "tasks.py"]
    return {
        "has_workers": job.suite.has_workers,
        "test_timeout": job.suite.test_timeout,
        "deadline": job.suite.timeout and time.time() + job.seconds_left,
        "ranks": job.suite.ranks or 1,
        "forks_workers": False,
        "poses_as_xdist": job.suite.has_workers and job.suite.retries_in_place,
        "is_continued": job.share.follows_another,  # other processes have run tests of this suite or path
        "may_be_empty": job.share.may_be_empty,
        "reports_coverage": False,
        "select": job.suite.select and dataclasses.asdict(job.suite.select),
        "extra_test_ids": [],
        "only": None,
        "exactly": job.share.exactly,
        "skip": job.suite.skip,
        "plugins": job.additions.plugins,
        "kept_passes": job.additions.kept_passes,
        "shard": job.shard,
        "durations": job.split_by if job.shard else {},
        "narrowing": job.share.effect.paths,
        "terminal": job.terminal and (job.terminal, str(job.debugger_flag)),
        "ignore": [str(job.root / name) for name in ours],
    }
