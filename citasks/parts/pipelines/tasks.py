"""The task matrix."""

from collections.abc import Sequence

from invoke import Context

from citasks.core.command import command, load_project, whole_number
from citasks.parts.pipelines.options import CELL, PROFILE, SHARDS


@command(
    iterable=["cell"],
    help={
        "provider": "github, azure, gitlab, buildkite, jenkins, circleci or json.",
        "profile": PROFILE,
        "shards": SHARDS,
        "cell": f"{CELL} Default: all.",
        "command": "What a job runs, for gitlab and buildkite. It gets $MATRIX_CELL and $MATRIX_SHARD.",
        "queue": "The queue of agents, for buildkite.",
        "share_durations": "Write test-reports/split.json from the history. Every shard's job must get it.",
        "folder": "The project's folder in the repository, for gitlab and buildkite.",
    },
)
def matrix(
    context: Context,
    provider: str = "json",
    shards: str = "1",
    cell: Sequence[str] | None = None,
    command: str = "",
    queue: str = "",
    profile: str = "",
    folder: str = "",
    share_durations: bool = False,
) -> None:
    """Print the cells, times the shards, as a CI provider takes them."""
    from citasks.core.base import console
    from citasks.parts.pipelines import jobs
    from citasks.parts.pipelines.matrix import JobOptions, plan_matrix, render

    project = load_project(context)
    matrix_jobs = plan_matrix(project, project.profile(profile), cell or (), whole_number(shards, "--shards"))
    if share_durations:
        sharded = [job.remote.cell for job in matrix_jobs if job.remote and job.remote.shard]
        jobs.share_durations(project, sharded)
    console.emit(render(provider, matrix_jobs, JobOptions(command, queue, folder)))
