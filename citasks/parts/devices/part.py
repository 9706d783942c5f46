"""What the part `devices` attaches to."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING

from citasks.core.base import host
from citasks.core.config.load import PATH
from citasks.core.config.model import Project
from citasks.core.config.schema import Invalid
from citasks.core.config.suites import Suite
from citasks.core.part import Part
from citasks.parts.devices.keys import HardwareKeys, LeaseKeys, ResetKeys

if TYPE_CHECKING:
    from citasks.core.cell_run import CellRun
    from citasks.core.runner.job import SuiteJob


class DevicesPart(Part):
    keys = {"project": HardwareKeys, "settings": ResetKeys, "suite": LeaseKeys}

    def link(self, project: Project) -> Project:
        return project.map_suites(_link_suite)

    def prepare_cell(self, run: "CellRun") -> None:
        kind = ResetKeys.of(run.cell.settings).reset
        if kind:
            host.require_linux("`reset`")
            from citasks.parts.devices.reset import reset_for_cell

            hardware = run.cell.fill(HardwareKeys.of(run.cell)).hardware
            run.preparations["reset"] = lambda environment: reset_for_cell(
                kind, hardware, environment.variables
            )

    def around_suite(self, run: "CellRun", job: "SuiteJob") -> AbstractContextManager["SuiteJob"]:
        if not LeaseKeys.of(job.suite).devices or job.share.effect.lists:
            return nullcontext(job)
        from citasks.parts.devices.sharing import with_leases

        return with_leases(job)


def _link_suite(suite: Suite) -> Suite:
    keys = LeaseKeys.of(suite)
    if keys.gpu_memory and not (suite.has_workers and keys.devices):
        raise Invalid(
            f"{PATH}.suites.{suite.name}.gpu-memory",
            "it lets a suite's workers share their leased GPUs.",
            "Add `devices` and `workers`.",
        )
    if not keys.devices:
        return suite
    return suite.with_keys(replace(keys, devices=max(keys.devices, suite.ranks or 1)))


PART = DevicesPart()
