"""Supervises a program on Linux and macOS, by a process of its own. See guest/supervisor.py."""

import json
import select
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import IO

from citasks.core.base import host, process
from citasks.core.base.process_tree import list_descendants
from citasks.core.runner.job import GUEST
from citasks.core.runner.process_exit import ProcessExit


@dataclass
class Supervisor:
    pid: int
    lifeline: IO[bytes]  # its input
    verdict: IO[bytes]  # its output

    def wait(self, channel: IO[bytes] | None, seconds: float) -> ProcessExit | None:
        watched = [stream.fileno() for stream in (self.verdict, channel) if stream]
        if self.verdict.fileno() not in select.select(watched, [], [], seconds)[0]:
            return None
        line = self.verdict.readline()
        return (
            ProcessExit(**json.loads(line)) if line else ProcessExit(1, problem="its supervisor was killed")
        )

    def dismiss(self) -> None:
        self.lifeline.close()

    def follow_emptied_log(self) -> None:
        """Have the processes go on at the log's new end. Here they append, and so do that by themselves."""

    def list_pids(self) -> list[int]:
        return list_descendants(self.pid)


@contextmanager
def start(
    command: process.Arguments,
    output: Path,
    cwd: Path,
    variables: Mapping[str, str],
    inherited: Sequence[int],
) -> Iterator[Supervisor]:
    psutil = None if host.FAMILY == "linux" else find_spec("psutil")  # in place of /proc
    library = Path(psutil.origin).parent.parent if psutil and psutil.origin else ""
    supervisor = [sys.executable, "-I", "-S", GUEST / "supervisor.py", output, library, *command]
    with process.start(
        supervisor, cwd=cwd, env=variables, pass_fds=inherited, stdin=process.PIPE, stdout=process.PIPE
    ) as child:
        assert child.stdin and child.stdout
        yield Supervisor(child.pid, child.stdin, child.stdout)
