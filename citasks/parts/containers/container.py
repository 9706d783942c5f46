"""Runs jobs in containers, and removes each container after its job."""

import math
import re
import textwrap
import threading
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import IO

from citasks.core.base import console, host, masking, process
from citasks.core.base.errors import CitasksError, UsageError
from citasks.core.config.model import Project
from citasks.parts.containers.container_command import give_back_command, run_command
from citasks.parts.containers.engine import TIMEOUT
from citasks.parts.containers.keys import Container
from citasks.parts.containers.launch import Launch, prepared
from citasks.parts.pipelines.jobs import RemoteJob
from citasks.parts.remote.records import JobRecord

STOP_SECONDS = 4  # for the cell to write down what it has; CI providers kill a cancelled step after about ten
AFTER_A_KILL = "Code 137 is a kill, most often for lack of memory. Give it more, or use fewer `workers`."
ENGINE_FAILURES = {
    125: ("could not start the container", "Check the image, `gpus`, `volumes` and `options`."),
    126: ("could not run the command in the image", "Check that `python` names a program there."),
    127: ("found no such command in the image", "The image needs `sh`, and the Python that `python` names."),
}


@dataclass(frozen=True)
class ContainerExit:
    returncode: int | None  # none after a timeout
    last_lines: str

    @property
    def is_orderly(self) -> bool:
        return self.returncode in (0, 1, 2)


def show_jobs(project: Project, table: Container, jobs: Sequence[RemoteJob]) -> None:
    for job in jobs:
        with prepared(project, table, job, dry_run=True) as launch:
            console.say(process.show(run_command(launch, job)))


def run_jobs(project: Project, table: Container, records: Sequence[JobRecord], *, push: bool) -> None:
    """Run the jobs one after the other, going on past a failure.

    Each record is closed, also if this raises.
    """
    for position, record in enumerate(records):
        try:
            with prepared(project, table, record.job, push=push) as launch:
                _check_exit(launch, _run_container(launch, record.job), record)
        except (UsageError, KeyboardInterrupt) as stop:
            error = stop if isinstance(stop, UsageError) else CitasksError("The job was cancelled.")
            for abandoned in records[position:]:
                abandoned.add_error("container", error)
            raise
        except (CitasksError, OSError) as failure:
            console.error(str(failure))
            record.add_error("container", failure)


def _run_container(launch: Launch, job: RemoteJob) -> ContainerExit:
    command = run_command(launch, job)
    ending = None
    with console.fold(f"{job.name} in {launch.image}"):
        console.say(process.show(command))
        try:
            ending = _stream_until_exit(command, launch.container.timeout)
        finally:
            _remove_container(launch)
            if launch.leaves_files_of_root and not (ending and ending.is_orderly):
                _run_give_back(launch)
    return ending


def _stream_until_exit(command: Sequence[str], timeout: float | None) -> ContainerExit:
    """Show the container's output, and hold its standard input open for as long as it may run."""
    lines: deque[str] = deque(maxlen=process.SHOWN_LINES)
    with process.start(command, stdin=process.PIPE, stdout=process.PIPE, stderr=process.PIPE) as child:
        assert child.stdin
        relays = [
            threading.Thread(target=_relay_lines, args=[pipe, lines], daemon=True)
            for pipe in (child.stdout, child.stderr)
        ]
        for relay in relays:
            relay.start()
        try:
            returncode = _wait_for_exit(child, timeout)
        finally:
            child.stdin.close()
            _wait_for_exit(child, STOP_SECONDS)
            child.kill()  # the engine's client; the container is removed after it
            for relay in relays:
                relay.join(STOP_SECONDS)
    return ContainerExit(returncode, "".join(lines).rstrip())


def _relay_lines(pipe: IO[bytes], lines: deque[str]) -> None:
    while line := pipe.readline(process.KEPT_BYTES):
        lines.append(masking.mask(line.decode(errors="replace")))
        console.say(lines[-1])


def _wait_for_exit(child: process.Child, timeout: float | None) -> int | None:
    deadline = time.monotonic() + (timeout or math.inf)
    while child.poll() is None and time.monotonic() < deadline:
        time.sleep(0.05)
    return child.returncode


def _remove_container(launch: Launch) -> None:
    removal = process.run([launch.engine.program, "rm", "--force", launch.name], timeout=TIMEOUT, check=False)
    # Mostly --rm has already removed it, or is doing so.
    if not removal.ok and not re.search("no such container|already in progress", removal.stderr.lower()):
        console.warn(process.CommandFailed(removal).cause)


def _run_give_back(launch: Launch) -> None:
    given = process.run(give_back_command(launch), timeout=None, check=False)
    if not given.ok:
        console.warn(f"files that the container wrote may still be root's: {given.output}")


def _check_exit(launch: Launch, ending: ContainerExit, record: JobRecord) -> None:
    """Raise unless the container exited normally and left a finished report."""
    if ending.returncode is None:
        raise CitasksError(
            f"The container was stopped after its timeout of {launch.container.timeout:g} seconds.",
            "Raise `timeout` in [tool.citasks.container], or look for what hangs.",
        )
    if ending.is_orderly and record.result().finished:
        return
    if ending.returncode in ENGINE_FAILURES:
        what, next_step = ENGINE_FAILURES[ending.returncode]
        cause = f"No test ran: {launch.engine.program} {what} (exit code {ending.returncode})."
    else:
        cause = f"The container {host.describe_exit(ending.returncode)} before its cell finished."
        next_step = AFTER_A_KILL if ending.returncode == 137 else ""
    raise CitasksError(f"{cause}\n{textwrap.indent(ending.last_lines, '  ')}".rstrip(), next_step)
