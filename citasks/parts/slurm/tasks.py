"""The task submit-slurm."""

from collections.abc import Sequence
from functools import partial

from invoke import Context, Exit

from citasks.core.command import command, load_project, whole_number
from citasks.parts.pipelines.options import SHARDS
from citasks.parts.remote.options import JOB, plan_from_options


@command(
    needs_linux=True,
    iterable=["cell", "suite"],
    help={**JOB, "shards": SHARDS, "dry_run": "Show the sbatch command and its script, and submit nothing."},
)
def submit_slurm(
    context: Context,
    cell: Sequence[str] | None = None,
    shards: str = "1",
    suite: Sequence[str] | None = None,
    dry_run: bool = False,
    profile: str = "",
) -> None:
    """Run cells as Slurm jobs, and merge their reports."""
    from citasks.parts.pipelines.jobs import shards_of
    from citasks.parts.remote.records import run_recorded
    from citasks.parts.slurm.keys import SlurmKeys
    from citasks.parts.slurm.submission import Submission, run_jobs

    project = load_project(context)
    chosen_profile = project.profile(profile)
    settings = SlurmKeys.of(project).slurm.required("slurm")
    job_shards = shards_of(chosen_profile, whole_number(shards, "--shards"))
    plan = plan_from_options(project, chosen_profile, cell, job_shards, suite)
    if dry_run:
        if plan.jobs:
            Submission(project, settings, plan.jobs).show()
        return
    if not run_recorded(project, plan, partial(run_jobs, project, settings), merges=True):
        raise Exit(code=1)
