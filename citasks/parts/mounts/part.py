"""What the part `mounts` attaches to."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import TYPE_CHECKING

from citasks.core.base import host
from citasks.core.config import placeholders
from citasks.core.config.keys import Footprint
from citasks.core.config.load import PATH
from citasks.core.config.model import Project
from citasks.core.config.schema import check_names
from citasks.core.config.suites import Suite
from citasks.core.part import Part
from citasks.parts.mounts.keys import Mount, MountKeys, SuiteMountKeys, mounts_for

if TYPE_CHECKING:
    from citasks.core.cell_run import CellRun
    from citasks.core.runner.job import SuiteJob


class MountsPart(Part):
    needs = ("data",)
    keys = {"project": MountKeys, "suite": SuiteMountKeys}

    def link(self, project: Project) -> Project:
        mounts = MountKeys.of(project).mounts.values()
        footprint = Footprint(
            writes=tuple(mount.target for mount in mounts), credentials=_secret_variables(mounts)
        )
        return project.map_suites(partial(_link_suite, project)).with_footprint(footprint)

    def prepare_cell(self, run: "CellRun") -> None:
        for suite in filter(mounts_for, run.suites):
            host.require_linux(f"The suite {suite.name} has `mounts`, and mounting")
        if MountKeys.of(run.cell).mounts and host.FAMILY == "linux":
            from citasks.parts.mounts.providing import Mounts

            run.providers.append(run.shared(Mounts).provide_requirements)

    def around_suite(self, run: "CellRun", job: "SuiteJob") -> AbstractContextManager["SuiteJob"]:
        if mounts_for(job.suite):
            host.require_linux(f"The suite {job.suite.name} has `mounts`, and mounting")
        if not (MountKeys.of(run.cell).mounts and host.FAMILY == "linux"):
            return nullcontext(job)
        from citasks.parts.mounts.providing import with_mounts

        return nullcontext(with_mounts(run, job))


def _link_suite(project: Project, suite: Suite) -> Suite:
    """List all the mounts that the suite needs."""
    mounts = MountKeys.of(project).mounts
    names = tuple(dict.fromkeys([*mounts_for(suite), *placeholders.names_after("mounts", suite)]))
    check_names(names, mounts, f"{PATH}.suites.{suite.name}.mounts")
    if not names:
        return suite
    secrets = _secret_variables(mounts[name] for name in names)
    footprint = Footprint(credentials=secrets, volatile="what its mounts hold may have changed")
    return suite.with_keys(SuiteMountKeys(names)).with_footprint(footprint)


def _secret_variables(mounts: Iterable[Mount]) -> tuple[str, ...]:
    return tuple(mount.secret_env for mount in mounts if mount.secret_env)


PART = MountsPart()
