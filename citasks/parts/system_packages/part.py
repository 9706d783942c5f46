"""What the part `system_packages` attaches to."""

from citasks.core.config.model import Cell
from citasks.core.part import Part
from citasks.parts.system_packages.keys import SystemKeys


class SystemPackagesPart(Part):
    keys = {"settings": SystemKeys}

    def prepare_host(self, cell: Cell) -> None:
        packages = SystemKeys.of(cell.settings).system_packages
        if packages.lists:
            from citasks.parts.system_packages.providing import provide

            provide(packages, cell.footprint.credentials)


PART = SystemPackagesPart()
