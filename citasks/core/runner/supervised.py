"""Runs a process under a supervisor, which ends all that it starts however citasks itself ends."""

import json
import select
import socket
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from citasks.core.base import console, host, masking, process
from citasks.core.guest import evidence
from citasks.core.runner.jit_locks import removing_locks_of
from citasks.core.runner.job import GUEST

TICK_SECONDS = 0.05
STACK_SECONDS = 0.25  # for a process to write its stack
MOST_STACKS = 10
MOST_CHUNKS = 16  # shown at a time while the process runs, as a flood must not hold up the timeouts


@dataclass(frozen=True)
class ProcessExit:
    code: int
    leaks: Sequence[str] = ()
    problem: str = ""

    @property
    def is_stopped(self) -> bool:
        """Whether it ended as all processes of a cancelled job do."""
        return host.was_terminated(self.code)

    def __str__(self) -> str:
        if self.problem:
            return self.problem
        text = f"the process {process.describe_exit(self.code)}"
        return f"{text}, as happens when memory runs out" if host.was_killed(self.code) else text


class SupervisedProcess:
    def __init__(self, supervisor: int, lifeline: IO[bytes], verdict: IO[bytes], folder: Path) -> None:
        """Take a supervisor's pid, and the pipes to its input and from its output."""
        self._supervisor, self._lifeline, self._verdict = supervisor, lifeline, verdict
        self._output = folder / "output"
        self._shown = 0
        self._is_mid_line = False
        self.ending: ProcessExit | None = None

    def wait(self, channel: socket.socket | None = None, seconds: float = TICK_SECONDS) -> None:
        """Wait a moment for the process to end, or for `channel` to have something to read."""
        if self.ending:
            return
        watched = [self._verdict.fileno()]
        if channel:
            watched.append(channel.fileno())
        readable, _, _ = select.select(watched, [], [], seconds)
        if self._verdict.fileno() not in readable:
            return
        line = self._verdict.readline()
        if line:
            self.ending = ProcessExit(**json.loads(line))
        else:
            self.ending = ProcessExit(1, problem="its supervisor was killed")

    def stop(self) -> None:
        with nullcontext() if self.ending else removing_locks_of(host.ProcessTree(self._supervisor)):
            self._lifeline.close()
            self.wait(seconds=3)
        self.ending = self.ending or ProcessExit(1, problem="it could not be ended")

    def write_stacks(self, pid: int | None = None) -> bool:
        """Have `pid` (or the whole command) and its descendants write their stacks. Says if any lived."""

        def has_stack_file(member: int, parent: int) -> bool:
            return (self._output.parent / f"stack.{member}").exists() or parent == pid

        tree = host.ProcessTree(self._supervisor, pid)
        # They write one at a time, since forked processes share a file.
        tree.signal_in_turn(evidence.STACK_SIGNAL, has_stack_file, most=MOST_STACKS, pause=STACK_SECONDS)
        return not tree.is_empty

    def kill(self, pid: int | None = None) -> None:
        """Kill `pid` (or the whole command) and its descendants."""
        tree = host.ProcessTree(self._supervisor, pid)
        with removing_locks_of(tree):
            tree.kill()

    def sum_processor_seconds(self) -> float:
        return host.ProcessTree(self._supervisor).sum_processor_seconds()

    def show_output(self) -> None:
        """Print what is new. A line waits for its end where a secret or a CI command could be split."""
        is_terminal = console.is_terminal()  # there pytest's dots and progress bars show as they come
        with self._output.open("rb") as file:
            for _ in range(sys.maxsize if self.ending else MOST_CHUNKS):
                file.seek(self._shown)
                chunk = file.read(evidence.OUTPUT_LIMIT)
                lines = chunk[: chunk.rfind(b"\n") + 1]
                is_live = is_terminal and not masking.may_be_cut(chunk[-4:].decode(errors="ignore"))
                ready = lines
                if not lines and (is_live or self.ending or len(chunk) == evidence.OUTPUT_LIMIT):
                    ready = chunk
                if not ready:
                    break
                self._shown += len(ready)
                self._is_mid_line = not lines
                console.relay(ready.decode(errors="replace"))
        if self.ending and self._is_mid_line:
            console.say()

    def take_output(self) -> str:
        self._shown = 0
        return evidence.take(str(self._output))


@contextmanager
def supervise(
    command: process.Arguments,
    folder: Path,
    cwd: Path,
    variables: Mapping[str, str],
    pass_fds: Sequence[int] = (),
) -> Iterator[SupervisedProcess]:
    (folder / "output").touch()
    supervisor = [sys.executable, "-I", "-S", GUEST / "supervisor.py", folder / "output", *command]
    with process.start(
        supervisor, cwd=cwd, env=variables, pass_fds=pass_fds, stdin=process.PIPE, stdout=process.PIPE
    ) as child:
        assert child.stdin and child.stdout
        supervised = SupervisedProcess(child.pid, child.stdin, child.stdout, folder)
        try:
            yield supervised
        finally:
            supervised.stop()
