"""What the part `containers` attaches to."""

from citasks.core.base import masking
from citasks.core.config.keys import Footprint
from citasks.core.config.load import mask_variables
from citasks.core.config.model import Project
from citasks.core.part import Part
from citasks.parts.containers.keys import ContainerKeys, ImageKeys


class ContainersPart(Part):
    needs = ("data", "devices", "history", "mounts", "pipelines", "remote")
    keys = {"project": ContainerKeys, "settings": ImageKeys}

    def link(self, project: Project) -> Project:
        container = ContainerKeys.of(project).container
        if not container:
            return project
        mask_variables(container.secrets)
        masking.add_variables(container.env)
        reads = (container.dockerfile,) if container.dockerfile else ()
        return project.with_footprint(Footprint(reads=reads))


PART = ContainersPart()
