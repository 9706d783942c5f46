"""Spells the jobs as each CI provider takes them: JSON, which is YAML too, or else plain lines."""

import json
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from citasks.core.base.errors import UsageError, did_you_mean
from citasks.core.base.git import git
from citasks.core.base.results import AXES, CHECKS
from citasks.core.config.model import Project
from citasks.core.config.profiles import VARIABLE, Profile
from citasks.parts.pipelines import triggers
from citasks.parts.pipelines.forks import is_kept_off
from citasks.parts.pipelines.jobs import MOST_JOBS, RemoteJob, choose_cells, plan_jobs, shards_of
from citasks.parts.pipelines.keys import TriggerKeys

RUN_JOB = 'python3 -m citasks nox -s "$MATRIX_CELL" -- --shard "$MATRIX_SHARD"'
RUN_PROFILES_JOB = f'{RUN_JOB} --changed-since "$MATRIX_BASE"'
AZURE_POOL, AZURE_IMAGE = "Azure Pipelines", "ubuntu-latest"
JOB_MINUTES = 180


@dataclass(frozen=True)
class Leg:
    """One job of a matrix: a cell, a shard of one, or the checks."""

    values: Mapping[str, str]
    job: RemoteJob | None = None
    labels: tuple[str, ...] = ()  # of its machine; none for the default one

    @property
    def name(self) -> str:
        return self.values["job"]

    @property
    def variables(self) -> dict[str, str]:
        """The values as variables. They have a prefix, since builds read PYTHON and CUDA."""
        return {f"MATRIX_{name.upper()}": value for name, value in self.values.items()}

    @property
    def profile(self) -> str:
        return self.values.get("profile", "")


@dataclass(frozen=True)
class JobOptions:
    """What a job does, for the providers that take whole jobs and not just their variables."""

    command: str = ""
    queue: str = ""
    folder: str = ""


def plan_legs(project: Project, profile: Profile | None, selectors: Sequence[str], shards: int) -> list[Leg]:
    if profile is None:
        return list(
            map(_leg, plan_jobs(choose_cells(project, selectors, project.cells), shards_of(None, shards)))
        )
    cells = [
        cell for cell in choose_cells(project, selectors, project.cells) if cell in project.cells_of(profile)
    ]
    if selectors and not cells:
        raise UsageError(f"--cell names no cell of the profile {profile.name}.", "Check its `cells`.")
    keys = TriggerKeys.of(profile)
    legs = [
        _leg(job, () if is_kept_off(keys, job.cell) else keys.labels(job.cell))
        for job in plan_jobs(cells, shards_of(profile, shards))
    ]
    if profile.checks and not selectors:
        legs.append(Leg({"job": CHECKS, "cell": CHECKS, "shard": "1/1", **dict.fromkeys(AXES, "")}))
    # A commit is the same for all jobs. An agent that keeps its clone has the branch as it last saw it.
    base = triggers.current().base
    base = base and (git(project.root, "merge-base", "HEAD", base).strip() or base)
    return [replace(leg, values={**leg.values, "profile": profile.name, "base": base}) for leg in legs]


def render(provider: str, legs: Sequence[Leg], options: JobOptions) -> str:
    if provider not in FORMS:
        raise UsageError(f"There is no matrix for {provider!r}.", did_you_mean(provider, FORMS))
    spell, most = FORMS[provider]
    if len(legs) > most:
        raise UsageError(
            f"These are {len(legs)} jobs, and a matrix for {provider} holds {most}.",
            "Use fewer shards, or split the cells over pipelines with --cell.",
        )
    if options.command not in ("", RUN_JOB) and provider not in ("gitlab", "buildkite"):
        raise UsageError(f"--command has no effect on {provider}.", "Change it in the pipeline file.")
    if options.queue and provider != "buildkite":
        raise UsageError(
            f"--queue has no effect on {provider}.", "Choose machines with a profile's `runs-on`."
        )
    if options.folder and provider not in ("gitlab", "buildkite"):
        raise UsageError(f"--folder has no effect on {provider}.", "Change to it in the pipeline file.")
    usual = RUN_PROFILES_JOB if any(leg.profile for leg in legs) else RUN_JOB
    return spell(legs, replace(options, command=options.command or usual))


def _leg(job: RemoteJob, labels: tuple[str, ...] = ()) -> Leg:
    values = {"job": job.name, "cell": job.cell.name, "shard": str(job.shard or "1/1"), **job.cell.axes}
    return Leg(values, job, labels)


def _json(legs: Sequence[Leg], options: JobOptions) -> str:
    jobs = [{**_with_machine(leg, leg.labels), "id": leg.job.cell.id if leg.job else CHECKS} for leg in legs]
    return json.dumps(jobs, indent=2)


def _github(legs: Sequence[Leg], options: JobOptions) -> str:
    return json.dumps({"include": [_with_machine(leg, _github_machine(leg.labels)) for leg in legs]})


def _github_machine(labels: Sequence[str]) -> object:
    for group in (label for label in labels if label.startswith("group=")):
        others = [label for label in labels if label != group]
        return {"group": group.removeprefix("group="), **({"labels": others} if others else {})}
    return labels or ""  # in an expression, an empty list would count as true


def _with_machine(leg: Leg, machine: object) -> dict[str, object]:
    return {**leg.values, **({"machine": machine} if leg.profile else {})}


def _azure(legs: Sequence[Leg], options: JobOptions) -> str:
    named: dict[str, dict[str, str]] = {}
    for number, leg in enumerate(legs, start=1):
        name = re.sub(r"[^A-Za-z0-9]", "_", leg.name)
        if len(name) > 100 or name in named:
            name = f"{name[:90]}__{number}"
        named[name] = leg.variables | (_azure_machine(leg) if leg.profile else {})
    return json.dumps(named)


def _azure_machine(leg: Leg) -> dict[str, str]:
    label, *others = leg.labels or (AZURE_IMAGE,)
    if others:
        raise _unfit(leg, "azure", "Give one label: a pool's name, or a hosted image.")
    pool, image = (label, "") if triggers.is_self_hosted(leg.labels) else (AZURE_POOL, label)
    return {"MATRIX_POOL": pool, "MATRIX_IMAGE": image}


def _gitlab(legs: Sequence[Leg], options: JobOptions) -> str:
    """Spell a job for each kind of machine. The first is the file's `tests`, and the others extend it."""
    tests = "-".join(["tests", *filter(None, options.folder.split("/"))])
    shared = ("MATRIX_PROFILE", "MATRIX_BASE")
    jobs: dict[str, object] = {}
    for labels in sorted({leg.labels for leg in legs}):
        # GitLab names a job after all its values, in 255 characters at most.
        matrix = [
            {
                name: value
                for name, value in leg.variables.items()
                if value and name not in ("MATRIX_JOB", *shared)
            }
            for leg in legs
            if leg.labels == labels
        ]
        job = {**({"tags": labels} if labels else {}), "parallel": {"matrix": matrix}}
        if jobs:
            jobs[f"{tests} on {', '.join(labels)}"] = {"extends": tests, **job}
        else:
            jobs[tests] = {"script": [options.command], **job}
    if legs and legs[0].profile:
        # The child pipeline is not told of a schedule, so it could not find the profile itself.
        told = {VARIABLE: legs[0].profile, **triggers.current().variables}
        jobs["variables"] = told | {name: legs[0].variables[name] for name in shared}
    return json.dumps(jobs, indent=2)


def _buildkite(legs: Sequence[Leg], options: JobOptions) -> str:
    folder = options.folder.rstrip("/")
    steps = []
    for leg in legs:
        step = {
            "label": leg.name,
            "env": leg.variables | ({VARIABLE: leg.profile} if leg.profile else {}),
            "command": f"cd {shlex.quote(folder)} && {options.command}" if folder else options.command,
            "artifact_paths": [f"{folder}/test-reports/**/*" if folder else "test-reports/**/*"],
            "agents": ({"queue": options.queue} if options.queue else {}) | _buildkite_agents(leg),
            "timeout_in_minutes": JOB_MINUTES if leg.profile else None,
        }
        steps.append({key: value for key, value in step.items() if value})
    # A single $ would be filled in at the upload.
    return json.dumps({"steps": steps}, indent=2).replace("$", "$$")


def _buildkite_agents(leg: Leg) -> dict[str, str]:
    tags = {key or "queue": value for key, _, value in (label.rpartition("=") for label in leg.labels)}
    if len(tags) < len(leg.labels):
        raise _unfit(leg, "buildkite", "Give one queue, and other tags as KEY=VALUE.")
    return tags


def _jenkins(legs: Sequence[Leg], options: JobOptions) -> str:
    """Spell plain lines, because Jenkins reads JSON only with a plugin or an administrator's approval."""
    lines = []
    for leg in legs:
        labels = " && ".join(f'"{label}"' for label in leg.labels)
        words = [leg.values[name] for name in ("job", "cell", "shard")]
        lines.append(" ".join([*words, *((leg.profile, leg.values["base"], labels) if leg.profile else ())]))
    return "\n".join(lines)


def _circleci(legs: Sequence[Leg], options: JobOptions) -> str:
    for leg in (leg for leg in legs if leg.labels):
        raise _unfit(leg, "circleci", "All its jobs share one executor. Choose that in the pipeline file.")
    return _jenkins(legs, options)


def _unfit(leg: Leg, provider: str, next_step: str) -> UsageError:
    return UsageError(
        f"`runs-on` gives {leg.name} {list(leg.labels)}, which {provider} cannot take.", next_step
    )


# How each provider's matrix is spelled, and the most jobs that it holds.
FORMS: dict[str, tuple[Callable[[Sequence[Leg], JobOptions], str], int]] = {
    "github": (_github, 256),
    "azure": (_azure, 253),  # a stage holds 256, and the pipeline file has three of its own
    "gitlab": (_gitlab, 200),
    "buildkite": (_buildkite, 500),
    "jenkins": (_jenkins, MOST_JOBS),
    "circleci": (_circleci, MOST_JOBS),
    "json": (_json, MOST_JOBS),
}
