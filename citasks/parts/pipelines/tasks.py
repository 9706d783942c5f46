"""The task matrix."""

from collections.abc import Sequence

from invoke import Context

from citasks.core.command import command, load_project, whole_number

CELL = "A cell's name or id, or a group such as tests-3.8. Repeat it for more."
PROFILE = "The profile to follow, or auto. Default: CITASKS_PROFILE, or else none."
SHARDS = "How many jobs each cell is split into."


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
    from citasks.parts.pipelines.matrix import JobOptions, plan_legs, render

    project = load_project(context)
    legs = plan_legs(project, project.profile(profile), cell or (), whole_number(shards, "--shards"))
    if share_durations:
        jobs.share_durations(project, [leg.job.cell for leg in legs if leg.job and leg.job.shard])
    console.emit(render(provider, legs, JobOptions(command, queue, folder)))
