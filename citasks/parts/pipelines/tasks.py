"""The tasks matrix, pipeline and notify-slack."""

from collections.abc import Sequence

from invoke import Context

from citasks.core.command import command, load_project, project_root, whole_number
from citasks.parts.pipelines.options import CELL, PROFILE, SHARDS


@command(
    iterable=["cell"],
    help={
        "provider": "github, azure, gitlab, buildkite, jenkins, circleci or json. Default: json.",
        "profile": PROFILE,
        "shards": SHARDS,
        "cell": f"{CELL} It leaves out the checks. Default: the profile's, or else all.",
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
    """Print the jobs as a CI provider takes them."""
    from citasks.core.base import console
    from citasks.parts.pipelines import jobs
    from citasks.parts.pipelines.matrix import JobOptions, plan_matrix, render

    project = load_project(context)
    matrix_jobs = plan_matrix(project, project.profile(profile), cell or (), whole_number(shards, "--shards"))
    if share_durations:
        sharded = [job.remote.cell for job in matrix_jobs if job.remote and job.remote.shard]
        jobs.share_durations(project, sharded)
    console.emit(render(provider, matrix_jobs, JobOptions(command, queue, folder)))


@command(
    help={
        "check": "Write nothing, and exit 1 if the workflow is out of date.",
        "force": "Also replace a file that was edited, or that this task did not write.",
    }
)
def pipeline(context: Context, check: bool = False, force: bool = False) -> None:
    """Write the workflow for GitHub."""
    from citasks.parts.pipelines.workflow_files import check_workflows, write_workflows

    project = load_project(context)
    if check:
        check_workflows(project)
    else:
        write_workflows(project, force=force)


@command()
def notify_slack(context: Context) -> None:
    """Send a failed run's causes to SLACK_WEBHOOK."""
    from citasks.core.config.model import REPORTS
    from citasks.parts.pipelines.slack import notify

    notify(project_root(context) / REPORTS)
