"""The options that the tasks which send jobs elsewhere have in common."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from citasks.core.base.errors import UsageError
from citasks.core.command import pytest_arguments
from citasks.parts.pipelines.options import CELL, PROFILE

if TYPE_CHECKING:
    from citasks.core.base.results import Shard
    from citasks.core.config.model import Project
    from citasks.core.config.profiles import Profile
    from citasks.parts.remote.records import Plan

JOB = {
    "cell": f"{CELL} `checks` stands for the checks, which run on this machine. "
    "Default: the profile's, or else those that a bare nox runs.",
    "profile": PROFILE,
    "suite": "Run only this suite. Repeat it for more. Arguments after -- go to pytest.",
}


def plan_from_options(
    project: "Project",
    profile: "Profile | None",
    selectors: Sequence[str] | None,
    shards: Sequence["Shard | None"],
    suites: Sequence[str] | None,
) -> "Plan":
    from citasks.core.base.results import CHECKS
    from citasks.core.config.model import keep_runnable, note_other_systems
    from citasks.parts.pipelines.jobs import choose_cells, plan_jobs
    from citasks.parts.remote.records import Plan

    arguments = pytest_arguments()
    # The job's nox would obey them, and report something else than what is waited for here.
    if any(word.partition("=")[0] in ("--shard", "--shards", "--suite") for word in arguments):
        raise UsageError("Shards and suites are options of this task.", "Give them before the --.")
    named = [selector for selector in selectors or () if selector != CHECKS]
    usual = project.cells_of(profile) if profile else project.default_cells
    only_checks = not named and (selectors or (profile and not usual))
    chosen = [] if only_checks else choose_cells(project, named, usual)
    cells = chosen if named else keep_runnable(chosen)
    note_other_systems([] if named else chosen)
    is_unnarrowed = bool(profile) and not (selectors or suites)
    has_checks = CHECKS in (selectors or ()) or bool(is_unnarrowed and profile and profile.checks)
    is_whole = is_unnarrowed and len(cells) == len(chosen)
    return Plan(plan_jobs(cells, shards, suites or (), arguments, profile), profile, has_checks, is_whole)
