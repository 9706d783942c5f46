"""What the part `pipelines` attaches to."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from citasks.core.config.keys import Footprint
from citasks.core.config.load import PATH, check_selectors
from citasks.core.config.model import Project
from citasks.core.config.profiles import Profile
from citasks.core.config.schema import Invalid
from citasks.core.part import Part
from citasks.parts.pipelines.keys import AUTO, ForkKeys, PipelineKeys, TriggerKeys

if TYPE_CHECKING:
    from citasks.core.cell_run import Absence, CellRun


class PipelinesPart(Part):
    keys = {"project": PipelineKeys, "profile": TriggerKeys, "suite": ForkKeys}

    def link(self, project: Project) -> Project:
        for name, profile in project.profiles.items():
            path = f"{PATH}.profiles.{name}"
            if name == AUTO:
                raise Invalid(
                    path, "this name stands for the profile of a pipeline's trigger.", "Choose another."
                )
            selectors = [selector for selector, _ in TriggerKeys.of(profile).runs_on]
            check_selectors(project, selectors, f"{path}.runs-on")
        in_project = tuple(path for path in PipelineKeys.of(project).pipeline.keep if path[0] not in "~/")
        project = project.with_footprint(Footprint(writes=in_project))
        return replace(project, profile_aliases={**project.profile_aliases, AUTO: _triggered_profile})

    def excuse(self, run: "CellRun") -> Mapping[str, "Absence"]:
        has_secrets = any(suite.secrets or suite.footprint.credentials for suite in run.suites)
        if not (has_secrets or run.selection.profile):
            return {}
        from citasks.parts.pipelines.forks import find_absences

        return find_absences(run)


def _triggered_profile(project: Project) -> Profile:
    from citasks.parts.pipelines.profiles import triggered_profile

    return triggered_profile(project)


PART = PipelinesPart()
