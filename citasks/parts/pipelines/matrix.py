"""Spells the jobs as each CI provider takes them: JSON, which is YAML too, or else plain lines."""

import json
import re
import shlex
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from citasks.core.base import files
from citasks.core.base.errors import UsageError, did_you_mean
from citasks.core.base.git import git
from citasks.core.base.results import CHECKS, USUAL_AXES
from citasks.core.config.model import Cell, Project
from citasks.core.config.profiles import VARIABLE, Profile
from citasks.core.config.suites import with_needs
from citasks.parts.pipelines import triggers
from citasks.parts.pipelines.forks import is_kept_off
from citasks.parts.pipelines.jobs import MOST_JOBS, RemoteJob, choose_cells, plan_jobs, shards_of
from citasks.parts.pipelines.keys import PipelineKeys, TriggerKeys
from citasks.parts.pipelines.secrets import list_secrets_of_cell

RUN_JOB = 'python3 -m citasks nox -s "$MATRIX_CELL" -- --shard "$MATRIX_SHARD"'
RUN_PROFILES_JOB = f'{RUN_JOB} --changed-since "$MATRIX_BASE"'
AZURE_POOL, AZURE_IMAGE = "Azure Pipelines", "ubuntu-latest"
JOB_MINUTES = 180
HOSTED_SYSTEMS = {
    "github": {"linux-arm": "ubuntu-24.04-arm", "macos": "macos-latest", "windows": "windows-latest"},
    "azure": {"macos": "macos-latest", "windows": "windows-latest"},
    "gitlab": {"linux-arm": "saas-linux-small-arm64"},
}


@dataclass(frozen=True)
class MatrixJob:
    """One job of a matrix: a cell, a shard of one, or the checks."""

    values: Mapping[str, str]
    remote: RemoteJob | None = None  # none for the checks
    labels: tuple[str, ...] = ()  # of its machine; none for the default one
    for_github: Mapping[str, object] = field(default_factory=dict)  # what only its workflow reads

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


def plan_matrix(
    project: Project, profile: Profile | None, selectors: Sequence[str], shards: int
) -> list[MatrixJob]:
    cells = choose_cells(project, selectors, project.cells)
    if profile is None:
        return [_to_matrix_job(remote) for remote in plan_jobs(cells, shards_of(None, shards))]
    cells = [cell for cell in cells if cell in project.cells_of(profile)]
    if selectors and not cells:
        raise UsageError(f"--cell names no cell of the profile {profile.name}.", "Check its `cells`.")
    keys = TriggerKeys.of(profile)
    jobs = [
        _place_job(_to_matrix_job(remote), keys, remote.cell)
        for remote in plan_jobs(cells, shards_of(profile, shards))
    ]
    _check_systems(jobs, profile)
    if profile.checks and not selectors:
        jobs.append(
            MatrixJob({"job": CHECKS, "cell": CHECKS, "shard": "1/1", **dict.fromkeys(USUAL_AXES, "")})
        )
    trigger = triggers.current()
    base = trigger.base
    if base:
        # A commit is the same for all jobs. An agent that keeps its clone has the branch as it last saw it.
        base = git(project.root, "merge-base", "HEAD", base).strip() or base
    # An entry of GitHub's cache never changes, so there is a new one each week, and for a new configuration.
    cache = f"{time.strftime('%G-%V', time.gmtime())}-{files.sha256_of(project.root / 'pyproject.toml')[:8]}"
    return [
        replace(
            job,
            values={**job.values, "profile": profile.name, "base": base},
            for_github=_list_needs(project, profile, job, trigger, cache),
        )
        for job in jobs
    ]


def _list_needs(
    project: Project, profile: Profile, job: MatrixJob, trigger: triggers.Trigger, cache: str
) -> dict[str, object]:
    """Say which secrets, container and cache the job gets."""
    cell = job.remote.cell if job.remote else None
    if not cell or is_kept_off(TriggerKeys.of(profile), cell):
        return {"secrets": list(project.secrets), "container": "", "cache": "", "saves": False}
    names = with_needs(cell.suites, profile.suites_of(cell))
    suites = [suite for suite in cell.suites if suite.name in names]
    is_contained = cell.name in project.footprint.contained
    secrets = list_secrets_of_cell(project, suites, is_contained=is_contained)
    # Forks can read the cache. So what a secret has fetched goes there only in folders that the user named.
    is_vouched_for = bool(PipelineKeys.of(project).pipeline.keep) and not project.footprint.caches
    return {
        "secrets": secrets,
        "container": "yes" if is_contained else "",
        "cache": cache,
        "saves": trigger.is_of_default_branch and (not secrets or is_vouched_for),
    }


def render(provider: str, jobs: Sequence[MatrixJob], options: JobOptions) -> str:
    if provider not in FORMS:
        raise UsageError(f"There is no matrix for {provider!r}.", did_you_mean(provider, FORMS))
    spell, most = FORMS[provider]
    if len(jobs) > most:
        raise UsageError(
            f"These are {len(jobs)} jobs, and a matrix for {provider} holds {most}.",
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
    usual = RUN_PROFILES_JOB if any(job.profile for job in jobs) else RUN_JOB
    jobs = [_send_to_its_system(job, provider) for job in jobs]
    return spell(jobs, replace(options, command=options.command or usual))


def _to_matrix_job(remote: RemoteJob) -> MatrixJob:
    values = {"job": remote.name, "cell": remote.cell.name, "shard": str(remote.shard or "1/1")}
    axes = {axis: value for axis, value in remote.cell.axes.items() if axis in (*USUAL_AXES, "os")}
    return MatrixJob(values | axes, remote)


def _place_job(job: MatrixJob, keys: TriggerKeys, cell: Cell) -> MatrixJob:
    if is_kept_off(keys, cell):  # it only reports that, which any machine can
        return replace(job, values={name: value for name, value in job.values.items() if name != "os"})
    return replace(job, labels=keys.labels(cell))


def _check_systems(jobs: Sequence[MatrixJob], profile: Profile) -> None:
    systems: dict[tuple[str, ...], str] = {}
    for job in jobs:
        system = job.values.get("os")
        if job.labels and system and systems.setdefault(job.labels, system) != system:
            raise UsageError(
                f"The profile {profile.name} sends cells for {systems[job.labels]} and for {system} "
                f"to {', '.join(job.labels)}.",
                f'Give its `runs-on` a machine for each system, as in {{ {system} = "..." }}.',
            )


def _send_to_its_system(job: MatrixJob, provider: str) -> MatrixJob:
    """Give a job the provider's own machine for its cell's `os`, unless `runs-on` has given it one."""
    system = job.values.get("os", "")
    if job.labels or system in ("", "linux") or provider == "json":
        return job
    if system not in HOSTED_SYSTEMS.get(provider, {}):
        next_step = "Give it a machine with `runs-on` in a profile, or leave it out of the profile's `cells`."
        raise UsageError(
            f"{job.name} is for {system}, and citasks knows no such machine of {provider}.", next_step
        )
    return replace(job, labels=(HOSTED_SYSTEMS[provider][system],))


def _spell_json(jobs: Sequence[MatrixJob], options: JobOptions) -> str:
    entries = [
        {**_with_machine(job, job.labels), "id": job.remote.cell.id if job.remote else CHECKS} for job in jobs
    ]
    return json.dumps(entries, indent=2)


def _spell_github(jobs: Sequence[MatrixJob], options: JobOptions) -> str:
    entries = [{**_with_machine(job, _github_machine(job.labels)), **job.for_github} for job in jobs]
    return json.dumps({"include": entries})


def _github_machine(labels: Sequence[str]) -> object:
    groups = [label for label in labels if label.startswith("group=")]
    if groups:
        machine: dict[str, object] = {"group": groups[0].removeprefix("group=")}
        others = [label for label in labels if label != groups[0]]
        if others:
            machine["labels"] = others
        return machine
    return labels or ""  # in an expression, an empty list would count as true


def _with_machine(job: MatrixJob, machine: object) -> dict[str, object]:
    return {**job.values, **({"machine": machine} if job.profile or job.labels else {})}


def _spell_azure(jobs: Sequence[MatrixJob], options: JobOptions) -> str:
    named: dict[str, dict[str, str]] = {}
    for number, job in enumerate(jobs, start=1):
        name = re.sub(r"[^A-Za-z0-9]", "_", job.name)
        if len(name) > 100 or name in named:
            name = f"{name[:90]}__{number}"
        named[name] = job.variables | (_azure_machine(job) if job.profile or job.labels else {})
    return json.dumps(named)


def _azure_machine(job: MatrixJob) -> dict[str, str]:
    label, *others = job.labels or (AZURE_IMAGE,)
    if others:
        raise _refuse_labels(job, "azure", "Give one label: a pool's name, or a hosted image.")
    pool, image = (label, "") if triggers.is_self_hosted(job.labels) else (AZURE_POOL, label)
    return {"MATRIX_POOL": pool, "MATRIX_IMAGE": image}


def _spell_gitlab(jobs: Sequence[MatrixJob], options: JobOptions) -> str:
    """Spell a job for each kind of machine. The first is the file's `tests`, and the others extend it."""
    tests = "-".join(["tests", *filter(None, options.folder.split("/"))])
    shared = ("MATRIX_PROFILE", "MATRIX_BASE")
    pipeline: dict[str, object] = {}
    for labels in sorted({job.labels for job in jobs}):
        # GitLab names a job after all its values, in 255 characters at most.
        matrix = [
            {
                name: value
                for name, value in job.variables.items()
                if value and name not in ("MATRIX_JOB", *shared)
            }
            for job in jobs
            if job.labels == labels
        ]
        keys: dict[str, object] = {"tags": labels} if labels else {}
        keys["parallel"] = {"matrix": matrix}
        if pipeline:
            pipeline[f"{tests} on {', '.join(labels)}"] = {"extends": tests, **keys}
        else:
            pipeline[tests] = {"script": [options.command], **keys}
    if jobs and jobs[0].profile:
        # The child pipeline is not told of a schedule, so it could not find the profile itself.
        told = {VARIABLE: jobs[0].profile, **triggers.current().variables}
        pipeline["variables"] = told | {name: jobs[0].variables[name] for name in shared}
    return json.dumps(pipeline, indent=2)


def _spell_buildkite(jobs: Sequence[MatrixJob], options: JobOptions) -> str:
    folder = options.folder.rstrip("/")
    steps = []
    for job in jobs:
        step = {
            "label": job.name,
            "env": job.variables | ({VARIABLE: job.profile} if job.profile else {}),
            "command": f"cd {shlex.quote(folder)} && {options.command}" if folder else options.command,
            "artifact_paths": [f"{folder}/test-reports/**/*" if folder else "test-reports/**/*"],
            "agents": ({"queue": options.queue} if options.queue else {}) | _buildkite_agents(job),
            "timeout_in_minutes": JOB_MINUTES if job.profile else None,
        }
        steps.append({key: value for key, value in step.items() if value})
    # A single $ would be filled in at the upload.
    return json.dumps({"steps": steps}, indent=2).replace("$", "$$")


def _buildkite_agents(job: MatrixJob) -> dict[str, str]:
    tags = {key or "queue": value for key, _, value in (label.rpartition("=") for label in job.labels)}
    if len(tags) < len(job.labels):
        raise _refuse_labels(job, "buildkite", "Give one queue, and other tags as KEY=VALUE.")
    return tags


def _spell_jenkins(jobs: Sequence[MatrixJob], options: JobOptions) -> str:
    """Spell plain lines, because Jenkins reads JSON only with a plugin or an administrator's approval."""
    lines = []
    for job in jobs:
        labels = " && ".join(f'"{label}"' for label in job.labels)
        words = [job.values[name] for name in ("job", "cell", "shard")]
        if job.profile:
            words += [job.profile, job.values["base"], labels]
        lines.append(" ".join(words))
    return "\n".join(lines)


def _spell_circleci(jobs: Sequence[MatrixJob], options: JobOptions) -> str:
    for job in jobs:
        if job.labels:
            next_step = "All its jobs share one executor. Choose that in the pipeline file."
            raise _refuse_labels(job, "circleci", next_step)
    return _spell_jenkins(jobs, options)


def _refuse_labels(job: MatrixJob, provider: str, next_step: str) -> UsageError:
    return UsageError(
        f"`runs-on` gives {job.name} {list(job.labels)}, which {provider} cannot take.", next_step
    )


# How each provider's matrix is spelled, and the most jobs that it holds.
FORMS: dict[str, tuple[Callable[[Sequence[MatrixJob], JobOptions], str], int]] = {
    "github": (_spell_github, 256),
    "azure": (_spell_azure, 253),  # a stage holds 256, and the pipeline file has three of its own
    "gitlab": (_spell_gitlab, 200),
    "buildkite": (_spell_buildkite, 500),
    "jenkins": (_spell_jenkins, MOST_JOBS),
    "circleci": (_spell_circleci, MOST_JOBS),
    "json": (_spell_json, MOST_JOBS),
}
