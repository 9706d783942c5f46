"""Runs a process under a supervisor, which ends all that it starts however citasks itself ends."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO

from citasks.core.base import console, host, masking, process
from citasks.core.base.process_tree import ProcessTree
from citasks.core.guest import evidence
from citasks.core.guest.system import STACK_SIGNAL
from citasks.core.runner.jit_locks import removing_locks_of
from citasks.core.runner.process_exit import ProcessExit

if sys.platform == "win32":
    from citasks.core.runner.supervisor_job import Supervisor, start
else:
    from citasks.core.runner.supervisor_process import Supervisor, start

TICK_SECONDS = 0.05
STACK_SECONDS = 0.25  # for a process to write its stack
MOST_STACKS = 10
MOST_CHUNKS = 16  # shown at a time while the process runs, as a flood must not hold up the timeouts


class SupervisedProcess:
    def __init__(self, supervisor: Supervisor, folder: Path) -> None:
        self._supervisor = supervisor
        self._output = folder / "output"
        self._shown = 0
        self._is_mid_line = False
        self.ending: ProcessExit | None = None

    def wait(self, channel: IO[bytes] | None = None, seconds: float = TICK_SECONDS) -> None:
        """Wait a moment for the process to end, or for `channel` to have something to read."""
        self.ending = self.ending or self._supervisor.wait(channel, seconds)

    def stop(self) -> None:
        with nullcontext() if self.ending else removing_locks_of(self._find_tree()):
            self._supervisor.dismiss()
            self.wait(seconds=3)
        self.ending = self.ending or ProcessExit(1, problem="it could not be ended")

    def _find_tree(self, top: int | None = None) -> ProcessTree:
        return ProcessTree(self._supervisor.list_pids(), top)

    def write_stacks(self, pid: int | None = None) -> bool:
        """Have `pid` (or the whole command) and its descendants write their stacks. Says if any lived."""

        def has_stack_file(member: int, parent: int) -> bool:
            return (self._output.parent / f"stack.{member}").exists() or parent == pid

        tree = self._find_tree(pid)
        # They write one at a time, since forked processes share a file.
        tree.signal_in_turn(STACK_SIGNAL, has_stack_file, most=MOST_STACKS, pause=STACK_SECONDS)
        return not tree.is_empty

    def kill(self, pid: int | None = None) -> None:
        """Kill `pid` (or the whole command) and its descendants."""
        tree = self._find_tree(pid)
        with removing_locks_of(tree):
            tree.kill()

    def sum_processor_seconds(self) -> float:
        return self._find_tree().sum_processor_seconds()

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
                console.relay(host.decode_output(ready))
        if self.ending and self._is_mid_line:
            console.say()

    def take_output(self) -> str:
        self._shown = 0
        output = evidence.take(str(self._output))
        self._supervisor.follow_emptied_log()
        return output


@contextmanager
def supervise(
    command: process.Arguments,
    folder: Path,
    cwd: Path,
    variables: Mapping[str, str],
    locks: Sequence[int] = (),
    channel: IO[bytes] | None = None,
) -> Iterator[SupervisedProcess]:
    (folder / "output").touch()
    inherited = [*host.pass_locks(locks), *([host.handle_of(channel)] if channel else [])]
    with start(command, folder / "output", cwd, variables, inherited) as supervisor:
        supervised = SupervisedProcess(supervisor, folder)
        try:
            yield supervised
        finally:
            supervised.stop()
