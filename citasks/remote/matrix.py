"""Spells the jobs as each CI provider takes them. All but Jenkins get JSON, which is YAML too."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from citasks.errors import UsageError, did_you_mean
from citasks.remote.jobs import MOST_JOBS, RemoteJob

RUN_JOB = 'python3 -m citasks nox -s "$MATRIX_CELL" -- --shard "$MATRIX_SHARD"'


@dataclass(frozen=True)
class JobOptions:
    """What a job does, for the providers that take whole jobs and not just their variables."""

    command: str = RUN_JOB
    queue: str = ""


def render(provider: str, jobs: Sequence[RemoteJob], options: JobOptions) -> str:
    if provider not in FORMS:
        raise UsageError(f"There is no matrix for {provider!r}.", did_you_mean(provider, FORMS))
    spell, most = FORMS[provider]
    if len(jobs) > most:
        raise UsageError(
            f"These are {len(jobs)} jobs, and a matrix for {provider} holds {most}.",
            "Use fewer shards, or split the cells over pipelines with --cell.",
        )
    if options.command != RUN_JOB and provider not in ("gitlab", "buildkite"):
        raise UsageError(f"--command has no effect on {provider}.", "Change it in the pipeline file.")
    if options.queue and provider != "buildkite":
        raise UsageError(f"--queue has no effect on {provider}.", "Choose machines in the pipeline file.")
    return spell(jobs, options)


def _json(jobs: Sequence[RemoteJob], options: JobOptions) -> str:
    return json.dumps([{**_values(job), "id": job.cell.id} for job in jobs], indent=2)


def _github(jobs: Sequence[RemoteJob], options: JobOptions) -> str:
    return json.dumps({"include": [_values(job) for job in jobs]})


def _azure(jobs: Sequence[RemoteJob], options: JobOptions) -> str:
    legs: dict[str, dict[str, str]] = {}
    for number, job in enumerate(jobs, start=1):
        leg = re.sub(r"[^A-Za-z0-9]", "_", job.name)
        if len(leg) > 100 or leg in legs:
            leg = f"{leg[:90]}__{number}"
        legs[leg] = _variables(job)
    return json.dumps(legs)


def _gitlab(jobs: Sequence[RemoteJob], options: JobOptions) -> str:
    # GitLab names a job after all its values, in 255 characters at most.
    legs = [
        {name: value for name, value in _variables(job).items() if value and name != "MATRIX_JOB"}
        for job in jobs
    ]
    return json.dumps({"tests": {"script": [options.command], "parallel": {"matrix": legs}}}, indent=2)


def _buildkite(jobs: Sequence[RemoteJob], options: JobOptions) -> str:
    shared = {
        "command": options.command.replace("$", "$$"),  # a single $ would be filled in at the upload
        "artifact_paths": ["test-reports/**/*"],
        **({"agents": {"queue": options.queue}} if options.queue else {}),
    }
    steps = [{"label": job.name, "env": _variables(job), **shared} for job in jobs]
    return json.dumps({"steps": steps}, indent=2)


def _jenkins(jobs: Sequence[RemoteJob], options: JobOptions) -> str:
    """Spell plain lines, because Jenkins reads JSON only with a plugin or an administrator's approval."""
    return "\n".join("{job} {cell} {shard}".format_map(_values(job)) for job in jobs)


def _values(job: RemoteJob) -> dict[str, str]:
    return {"job": job.name, "cell": job.cell.name, "shard": str(job.shard or "1/1"), **job.cell.axes}


def _variables(job: RemoteJob) -> dict[str, str]:
    """Spell a job's values as variables. They have a prefix, since builds read PYTHON and CUDA."""
    return {f"MATRIX_{name.upper()}": value for name, value in _values(job).items()}


# How each provider's matrix is spelled, and the most jobs that it holds.
FORMS: dict[str, tuple[Callable[[Sequence[RemoteJob], JobOptions], str], int]] = {
    "github": (_github, 256),
    "azure": (_azure, MOST_JOBS),
    "gitlab": (_gitlab, 200),
    "buildkite": (_buildkite, 500),
    "jenkins": (_jenkins, MOST_JOBS),
    "json": (_json, MOST_JOBS),
}
