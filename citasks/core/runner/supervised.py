"""Runs a process under a supervisor, which ends all that it starts however citasks itself ends."""

import json
import select
import signal
import socket
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from citasks.core.base import console, masking, process
from citasks.core.guest import evidence
from citasks.core.runner.job import GUEST

if TYPE_CHECKING:
    import psutil

TICK_SECONDS = 0.05
STACK_SECONDS = 0.25  # for a process to write its stack
MOST_STACKS = 10


@dataclass(frozen=True)
class ProcessExit:
    code: int
    leaks: Sequence[str] = ()
    problem: str = ""

    @property
    def is_stopped(self) -> bool:
        """Whether it died of the signal that a scheduler sends to all processes of a job that it cancels."""
        return self.code == -signal.SIGTERM

    def __str__(self) -> str:
        text = self.problem or f"the process {process.describe_exit(self.code)}"
        return (
            f"{text}, as happens when memory runs out"
            if self.code == -signal.SIGKILL and not self.problem
            else text
        )


class SupervisedProcess:
    def __init__(self, supervisor: process.Child, folder: Path) -> None:
        assert supervisor.stdin and supervisor.stdout
        self._supervisor, self._lifeline, self._verdict = supervisor, supervisor.stdin, supervisor.stdout
        self._output = folder / "output"
        self._shown = 0
        self._is_mid_line = False
        self.ending: ProcessExit | None = None

    def wait(self, channel: socket.socket | None = None, seconds: float = TICK_SECONDS) -> None:
        """Wait a moment for the process to end, or for `channel` to have something to read."""
        watched = [self._verdict.fileno(), *([channel.fileno()] if channel else [])]
        if self.ending is None and watched[0] in select.select(watched, [], [], seconds)[0]:
            line = self._verdict.readline()
            self.ending = (
                ProcessExit(**json.loads(line))
                if line
                else ProcessExit(1, problem="its supervisor was killed")
            )

    def stop(self) -> None:
        self._lifeline.close()
        self.wait(seconds=3)
        self.ending = self.ending or ProcessExit(1, problem="it could not be ended")

    def write_stacks(self, pid: int | None = None) -> bool:
        """Have `pid` (or the whole command) and its descendants write their stacks. Says if any lived."""
        import psutil

        family = self._family(pid)
        for each in family[:MOST_STACKS]:
            with suppress(psutil.Error):
                if (self._output.parent / f"stack.{each.pid}").exists() or each.ppid() == pid:
                    each.send_signal(evidence.STACK_SIGNAL)
                    time.sleep(STACK_SECONDS)  # one at a time: forked processes share a file
        return bool(family)

    def kill(self, pid: int | None = None) -> None:
        import psutil

        for each in self._family(pid):
            with suppress(psutil.Error):
                each.kill()

    def processor_seconds(self) -> float:
        """Add up the time that the command and its descendants have computed for."""
        import psutil

        total = 0.0
        for member in self._family(None):
            with suppress(psutil.Error):
                total += sum(member.cpu_times()[:4])  # its own, and that of the children that have ended
        return total

    def _family(self, pid: int | None) -> list["psutil.Process"]:
        import psutil

        with suppress(psutil.Error):
            ours = psutil.Process(self._supervisor.pid).children(recursive=True)
            top = [each for each in ours if each.pid == pid and each.status() != psutil.STATUS_ZOMBIE]
            return ours if pid is None else [*top, *(top[0].children(recursive=True) if top else ())]
        return []

    def show_output(self) -> None:
        """Print what is new. A line waits for its end where a secret or a CI command could be split."""
        is_terminal = console.is_terminal()  # there pytest's dots and progress bars show as they come
        with self._output.open("rb") as file:
            for _ in range(sys.maxsize if self.ending else 16):  # a flood must not hold up the timeouts
                file.seek(self._shown)
                chunk = file.read(evidence.OUTPUT_LIMIT)
                lines = chunk[: chunk.rfind(b"\n") + 1]
                is_live = is_terminal and not masking.may_be_cut(chunk[-4:].decode(errors="ignore"))
                ready = lines or (
                    chunk if is_live or self.ending or len(chunk) == evidence.OUTPUT_LIMIT else b""
                )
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
        supervised = SupervisedProcess(child, folder)
        try:
            yield supervised
        finally:
            supervised.stop()
