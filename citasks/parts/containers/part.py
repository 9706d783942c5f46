"""What the part `containers` attaches to."""

from citasks.core.base import masking
from citasks.core.config.keys import Footprint
from citasks.core.config.load import PATH, check_selectors, mask_variables
from citasks.core.config.model import Project
from citasks.core.part import Part
from citasks.parts.containers.keys import ContainerKeys, ImageKeys


class ContainersPart(Part):
    needs = ("data", "devices", "history", "mounts", "pipelines", "remote")
    keys = {"project": ContainerKeys, "settings": ImageKeys}

    def link(self, project: Project) -> Project:
        container = ContainerKeys.of(project).container
        named = [cell for cell in project.cells if ImageKeys.of(cell.settings).image]
        if not container:
            return project.with_footprint(Footprint(contained=tuple(cell.name for cell in named)))
        check_selectors(project, container.cells or (), f"{PATH}.container.cells")
        mask_variables(container.secrets)
        masking.add_variables(container.env)
        footprint = Footprint(
            reads=(container.dockerfile,) if container.dockerfile else (),
            secrets=container.secrets,
            contained=tuple(cell.name for cell in project.cells if cell in named or container.is_for(cell)),
        )
        return project.with_footprint(footprint)


PART = ContainersPart()
