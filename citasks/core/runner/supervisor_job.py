"""Supervises a program on Windows, where its Job Object does the work of a supervisor's process."""

import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from citasks.core.base import host, process
from citasks.core.base.process_tree import ProcessTree
from citasks.core.guest.supervisor import LINGER_SECONDS, RANK_SECONDS
from citasks.core.runner.process_exit import ProcessExit

assert sys.platform == "win32"

POLL_SECONDS = 0.005


@dataclass
class Supervisor:
    child: process.Child | None
    folder: Path
    log: IO[bytes]  # all its processes write at this file's position
    problem: str = ""  # why there is no child

    def wait(self, channel: IO[bytes] | None, seconds: float) -> ProcessExit | None:
        child = self.child
        if child is None:
            return ProcessExit(127, problem=self.problem)
        _wait_until(lambda: child.poll() is not None or _is_readable(channel), seconds)
        if child.returncode is None:
            return None
        _wait_until(
            lambda: not any((self.folder / f"rank.{pid}").exists() for pid in self.list_pids()), RANK_SECONDS
        )
        _wait_until(lambda: not self.list_pids(), LINGER_SECONDS)
        left = ProcessTree(self.list_pids()).describe() if self.list_pids() else []
        self.dismiss()
        leaks = [line for line in left if "\\conhost.exe" not in line]  # Windows starts that one by itself
        return ProcessExit(-child.returncode if host.is_crash(child.returncode) else child.returncode, leaks)

    def dismiss(self) -> None:
        if self.child:
            self.child.end_all(gently=False)

    def follow_emptied_log(self) -> None:
        if not self.log.closed:
            self.log.seek(0, os.SEEK_END)

    def list_pids(self) -> list[int]:
        return self.child.job.list_pids() if self.child else []


@contextmanager
def start(
    command: process.Arguments,
    output: Path,
    cwd: Path,
    variables: Mapping[str, str],
    inherited: Sequence[int],
) -> Iterator[Supervisor]:
    with ExitStack() as running:
        # Git's bash and its tools cannot write to a handle that may only append.
        log = running.enter_context(output.open("r+b", buffering=0))
        supervisor = Supervisor(None, output.parent, log)
        try:
            supervisor.child = running.enter_context(
                process.start(command, cwd=cwd, env=variables, stdout=log, stderr=log, pass_fds=inherited)
            )
        except process.MissingProgram as error:
            supervisor.problem = "c" + error.cause[1:].removesuffix(".")
        yield supervisor


def _is_readable(channel: IO[bytes] | None) -> bool:
    return bool(channel and host.wait_for_pipes([channel.fileno()], 0))


def _wait_until(condition: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)
