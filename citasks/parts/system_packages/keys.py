"""The key `system-packages`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from citasks.core.config.keys import Keys
from citasks.core.config.model import Cell
from citasks.core.config.schema import Invalid

# A leading "-" would make an option of a name, and to apt a trailing one means "remove this".
NAME_FORMS = {
    "apt": r"[a-z0-9][a-z0-9+.-]*[a-z0-9+]",
    "brew": r"(\w[\w-]*/\w[\w-]*/)?\w[\w+.@-]*",
    "choco": r"\w[\w.-]*",
}


@dataclass(frozen=True)
class SystemPackages:
    apt: tuple[str, ...] | None = None
    """Packages that apt must provide."""
    brew: tuple[str, ...] | None = None
    """Packages that Homebrew must provide."""
    choco: tuple[str, ...] | None = None
    """Packages that Chocolatey must provide."""

    def __post_init__(self) -> None:
        for manager, names in self.lists.items():
            for name in names:
                if not re.fullmatch(NAME_FORMS[manager], name, re.ASCII):
                    raise Invalid(
                        manager,
                        f"{name!r} is not the name of a package.",
                        'Give each name alone, without a version or an option, as in ["ffmpeg", "sox"].',
                    )

    def __str__(self) -> str:
        return "; ".join(f"{manager}: {' '.join(names) or 'none'}" for manager, names in self.lists.items())

    @property
    def lists(self) -> dict[str, tuple[str, ...]]:
        """The lists that are given, by their package manager. An empty one says that nothing is needed."""
        return {manager: names for manager, names in vars(self).items() if names is not None}


@dataclass(frozen=True)
class SystemKeys(Keys):
    system_packages: SystemPackages = SystemPackages()
    """What the host's package manager must provide."""

    def describe(self, cell: Cell) -> Iterator[str]:
        if self.system_packages.lists and not cell.runs_here:
            yield f"system packages: {self.system_packages}"
        elif self.system_packages.lists:
            from citasks.parts.system_packages.providing import describe

            yield f"system packages: {describe(self.system_packages)}"
