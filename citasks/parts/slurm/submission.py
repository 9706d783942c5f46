"""Runs jobs as one Slurm array: submits it, waits, and accounts for every job. It needs no sacct."""

import os
import re
import shlex
import shutil
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from citasks.core.base import console, masking, process, providers
from citasks.core.base.errors import CitasksError
from citasks.core.config.model import Project
from citasks.parts.pipelines.jobs import RemoteJob
from citasks.parts.remote.records import JobRecord, front_folder
from citasks.parts.resume.part import RESUME
from citasks.parts.slurm.keys import Slurm

TIMEOUT = 120  # seconds
ENDINGS = {
    "COMPLETED": "ended",
    "FAILED": "failed",
    "CANCELLED": "was cancelled",
    "TIMEOUT": "ran into its time limit",
    "DEADLINE": "ran into its deadline",
    "OUT_OF_MEMORY": "ran out of memory",
    "NODE_FAIL": "lost its node",
    "BOOT_FAIL": "lost its node",
    "PREEMPTED": "was preempted",
    "FORGOTTEN": "left the queue",
}

LONGEST_PAUSE = 30  # seconds between two looks at the queue
LONGEST_OUTAGE = 900  # seconds for which the controller may be away, as in a restart
CANCEL_SECONDS = 4  # CI providers kill a cancelled step after about ten
LATE_FILES_SECONDS = 60  # NFS may show a file's old state for that long
SHOWN_BYTES = 4_000


@dataclass(frozen=True)
class Array:
    name: str  # unique, so that it can be cancelled even before sbatch has told its id
    id: str = ""
    cluster: str = ""


@dataclass(frozen=True)
class State:
    name: str
    reason: str = ""

    def __str__(self) -> str:
        return f"{self.name} ({self.reason})" if self.reason else self.name

    @property
    def ended(self) -> bool:
        return self.name in ENDINGS


FORGOTTEN = State("FORGOTTEN")  # no state of Slurm's: it lists an ended task only for some minutes


def script(commands: Sequence[Sequence[str]], folder: Path, reports: Path) -> str:
    """Write the batch script. Task N of the array execs command N, so that Slurm's signals reach it.

    A requeued job starts the script anew, and then resumes from its own report.
    """
    resume = f'[ -z "$SLURM_RESTART_COUNT" ] || set -- {shlex.join([RESUME, str(reports)])}'
    cases = [
        f'{number}) exec {shlex.join(command)} "$@" ;;' for number, command in enumerate(commands, start=1)
    ]
    # Where --chdir fails, Slurm goes on in /tmp.
    lines = ["#!/bin/sh", f"cd {shlex.quote(str(folder))} || exit", resume, 'case "$SLURM_ARRAY_TASK_ID" in']
    return "\n".join([*lines, *cases, "esac", "exit 2", ""])


def sbatch_command(settings: Slurm, array: Array, size: int, logs: Path) -> list[str]:
    chosen = {
        "partition": settings.partition,
        "time": settings.time,
        "gres": settings.gpus and ":".join(filter(None, ("gpu", settings.gpu_type, str(settings.gpus)))),
    }
    return [
        *("sbatch", "--nodes=1", "--export=ALL", "--requeue", "--open-mode=append"),
        *(f"--{option}={value}" for option, value in chosen.items() if value),
        *settings.options,
        "--parsable",  # from here on what citasks relies on: the last of two options wins
        f"--job-name={array.name}",
        f"--array=1-{size}" + (f"%{settings.at_once}" if settings.at_once else ""),
        f"--output={str(logs).replace('%', '%%')}/%a.log",
    ]


def submit(array: Array, command: Sequence[str], script: str, env: Mapping[str, str]) -> Array:
    if not shutil.which("sbatch"):
        raise CitasksError("Found no sbatch on PATH.", "Run this on a machine that can submit to Slurm.")
    next_step = "Check [tool.citasks.slurm] against `sinfo`."
    sbatch = process.run(command, stdin=script, env=env, timeout=TIMEOUT, next_step=next_step)
    match = re.search(r"^(\d+)(?:;(\S+))?$", sbatch.stdout, re.MULTILINE)
    if not match:
        raise CitasksError(f"sbatch gave no job id: {sbatch.output}", "Remove what stops it from `options`.")
    return Array(array.name, match[1], match[2] or "")


def states(array: Array, size: int) -> list[State]:
    """Ask squeue for the state of each task, in order."""
    command = ["squeue", f"--jobs={array.id}", "--all", "--array", "--states=all", "--format=|%K|%T|%r"]
    command += ["--noheader", *_cluster_options(array)]
    squeue = process.run(command, env=_unfiltered_variables(), timeout=TIMEOUT, check=False)
    if not squeue.ok and "Invalid job id" not in squeue.stderr:
        raise process.CommandFailed(squeue, "Check that Slurm's controller is up.")
    listed = {
        task: State(name, "" if reason == "None" else reason)
        for task, name, reason in re.findall(r"^\|(.*?)\|(\w+)\|(.*)$", squeue.stdout, re.MULTILINE)
    }
    # Tasks that never started can share one line, which has no number.
    rest = next((state for task, state in listed.items() if not task.isdecimal()), FORGOTTEN)
    return [listed.get(str(task), rest) for task in range(1, size + 1)]


def cancel(array: Array) -> None:
    command = ["scancel", f"--name={array.name}", *_cluster_options(array)]
    next_step = f"The jobs may still run: repeat `{shlex.join(command)}`."
    process.run(command, env=_unfiltered_variables(), timeout=TIMEOUT, next_step=next_step)


def _cluster_options(array: Array) -> list[str]:
    return [f"--clusters={array.cluster}"] if array.cluster else []


def _unfiltered_variables() -> dict[str, str]:
    """Return our variables without filters such as SQUEUE_PARTITION, which would hide our tasks."""
    return {name: value for name, value in os.environ.items() if not name.startswith(("SQUEUE_", "SCANCEL_"))}


class Submission:
    def __init__(self, project: Project, settings: Slurm, jobs: Sequence[RemoteJob]) -> None:
        self._project = project
        self._jobs = jobs
        self._array = Array(f"citasks-{os.urandom(4).hex()}")
        self._logs = project.reports / f".{self._array.name}"
        self._states = [State("UNSUBMITTED")] * len(jobs)
        self._sbatch = sbatch_command(settings, self._array, len(jobs), self._logs)
        commands = [job.command(settings.python or sys.executable, venv=settings.venv) for job in jobs]
        self._script = script(commands, front_folder(project), project.reports)

    def show(self) -> None:
        console.say(f"{process.show(self._sbatch)} <<'END'\n{self._script}END")

    def run(self, records: Sequence[JobRecord]) -> None:
        """Submit and wait. Each job's record is closed and no job stays in the queue, also if this raises."""
        self._logs.mkdir()
        stopped_by = None
        try:
            self._array = submit(self._array, self._sbatch, self._script, _job_variables(self._jobs[0]))
            console.say(f"Submitted {len(records)} jobs as array {self._array.id}; logs are in {self._logs}")
            self._wait()
            self._wait_for_late_files(records)
        except BaseException as error:
            stopped_by = error if isinstance(error, CitasksError) else CitasksError("It was interrupted.")
            self._cancel()
            raise
        finally:
            for task, record in enumerate(records, start=1):
                self._close_record(task, record, stopped_by)
            shutil.rmtree(self._logs, ignore_errors=True)

    def _have_all_ended(self) -> bool:
        return all(state.ended for state in self._states)

    def _wait(self) -> None:
        began = answered = time.monotonic()
        with console.progress("jobs", len(self._jobs)) as advance:
            while not self._have_all_ended():
                time.sleep(min(LONGEST_PAUSE, 0.5 + (time.monotonic() - began) / 20))
                try:
                    advance(self._update_states())
                    answered = time.monotonic()
                except process.CommandFailed as error:
                    if time.monotonic() - answered > LONGEST_OUTAGE:
                        raise
                    console.warn(f"{error.cause}\nTrying again.")

    def _wait_for_late_files(self, records: Sequence[JobRecord]) -> None:
        due = [
            record for record, state in zip(records, self._states, strict=True) if state.name == "COMPLETED"
        ]
        deadline = time.monotonic() + LATE_FILES_SECONDS
        while not all(record.result().finished for record in due) and time.monotonic() < deadline:
            time.sleep(1)

    def _update_states(self) -> int:
        """Show what has changed. Returns how many more jobs have ended."""
        ended = 0
        for index, state in enumerate(states(self._array, len(self._jobs))):
            if state != self._states[index] and not self._states[index].ended:
                self._states[index] = state
                ended += state.ended
                console.say(f"{self._array.id}_{index + 1}  {self._jobs[index].name}  {state}")
        return ended

    def _cancel(self) -> None:
        """Cancel the array, and give the jobs a moment to write down what they have."""
        deadline = time.monotonic() + CANCEL_SECONDS
        try:
            if shutil.which("scancel"):
                cancel(self._array)
            while self._array.id and time.monotonic() < deadline and not self._have_all_ended():
                time.sleep(0.3)
                self._update_states()
        except CitasksError as error:
            console.warn(str(error))

    def _close_record(self, task: int, record: JobRecord, stopped_by: CitasksError | None) -> None:
        state, log = self._states[task - 1], self._logs / f"{task}.log"
        if not (record.result().finished and state.name in ("COMPLETED", "FAILED", "FORGOTTEN")):
            record.add_error(
                "slurm", self._describe_loss(task, log) if state.ended or not stopped_by else stopped_by
            )
        if log.is_file():
            log.replace(record.folder / "slurm.log")

    def _describe_loss(self, task: int, log: Path) -> CitasksError:
        state = self._states[task - 1]
        cause = f"Slurm job {self._array.id}_{task} {ENDINGS[state.name]} before its cell finished."
        if log.is_file():
            next_step = "Its whole log is slurm.log in the cell's folder."
            if state.name == "TIMEOUT":
                next_step += " Raise `time` or --shards."
            return CitasksError(f"{cause}\n{_read_log_end(log)}", next_step)
        return CitasksError(
            f"{cause}\nIt left no log.", f"If it did start, check that the nodes share {self._project.root}."
        )


def run_jobs(project: Project, settings: Slurm, records: Sequence[JobRecord]) -> None:
    Submission(project, settings, [record.job for record in records]).run(records)


def _job_variables(job: RemoteJob) -> dict[str, str]:
    """Return the jobs' variables. The CI provider's is left out, as a job's log is a file and not its log."""
    variables = {**os.environ, **job.variables}
    variables.pop(providers.current().detected_by, None)
    return variables


def _read_log_end(log: Path) -> str:
    with log.open("rb") as file:
        start = file.seek(max(0, log.stat().st_size - SHOWN_BYTES))
        lines = file.read().decode(errors="replace").splitlines()
    return masking.mask("\n".join(lines[1:] if start else lines))  # a cut line might hold half a secret
