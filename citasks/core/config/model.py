"""The loaded configuration: a project, and its cells with everything that each needs."""

import os
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from citasks.core.base import console, host
from citasks.core.base.errors import UsageError, did_you_mean
from citasks.core.base.results import CHECKS
from citasks.core.config import placeholders, profiles
from citasks.core.config.axes import Axes
from citasks.core.config.keys import WithKeys
from citasks.core.config.profiles import Profile
from citasks.core.config.settings import Settings
from citasks.core.config.suites import Check, Suite
from citasks.core.part import missing_owners, missing_part

REPORTS = "test-reports"

T = TypeVar("T")


@dataclass(frozen=True)
class Cell(Axes, WithKeys):
    """One environment and the suites that run in it. The axes' placeholders are already filled in.

    Its `part_keys` are the project's, which a part must `fill` itself.
    """

    root: Path = Path()
    settings: Settings = field(default_factory=Settings)
    suites: tuple[Suite, ...] = ()  # each after those that it needs
    is_for_tools: bool = False  # it stands for a check, to which the project's lock and sources do not apply

    def fill(self, value: T) -> T:
        return placeholders.fill(value, {**self.placeholders, "project": str(self.root)})

    def with_torch(self, torch: str) -> "Cell":
        return replace(self, axes={**self.axes, "torch": torch})

    def require_its_system(self) -> None:
        if not self.runs_here:
            raise UsageError(
                f"The cell {self.name} is for {self.os}, and this machine has {host.name_system()}.",
                "Run it on that system, as a pipeline does, or choose another cell.",
            )


def keep_runnable(cells: Sequence[Cell]) -> list[Cell]:
    """Leave out the cells of other systems. If that is all of them, they stay, so that running them fails."""
    return [cell for cell in cells if cell.runs_here] or list(cells)


def note_other_systems(cells: Sequence[Cell]) -> None:
    """Say what `keep_runnable` leaves out."""
    counts = Counter(cell.os for cell in cells if not cell.runs_here)
    if 0 < counts.total() < len(cells):
        listed = ", ".join(f"{count} for {system}" for system, count in counts.items())
        console.note(f"Cells of other systems are left out: {listed}.")


@dataclass(frozen=True)
class Project(WithKeys):
    root: Path
    settings: Settings = field(default_factory=Settings)
    cells: tuple[Cell, ...] = ()
    suites: Mapping[str, Suite] = field(default_factory=dict)
    checks: Mapping[str, Check] = field(default_factory=dict)
    secrets: tuple[str, ...] = ()
    """Variables to mask, and to give to every job and container."""
    durations: str = ".citasks-durations.json"
    """The committed file that balances shards."""
    profiles: Mapping[str, Profile] = field(default_factory=dict)
    # Names that stand for a profile which a part chooses.
    profile_aliases: Mapping[str, Callable[["Project"], Profile]] = field(default_factory=dict)
    # A part's memory of the seconds by test, for a cell's name and a suite's.
    recent_durations: Callable[[str, str], Mapping[str, float]] = field(
        default=lambda cell, suite: {}, compare=False
    )

    @property
    def reports(self) -> Path:
        return self.root / REPORTS

    @property
    def default_cells(self) -> tuple[Cell, ...]:
        """What a bare `nox` runs: the cells with `default = true`, or else all but `default = false`."""
        chosen = tuple(cell for cell in self.cells if cell.settings.default)
        return chosen or tuple(cell for cell in self.cells if cell.settings.default is None)

    def map_suites(self, change: Callable[[Suite], Suite]) -> "Project":
        """Change each suite, for a part that links its keys. The cells get their suites afterwards."""
        return replace(self, suites={name: change(suite) for name, suite in self.suites.items()})

    def profile(self, name: str = "") -> Profile | None:
        """Return the profile that `name` or else CITASKS_PROFILE names. Without either, there is none."""
        name = name or os.environ.get(profiles.VARIABLE, "")
        if name in self.profile_aliases:
            return self.profile_aliases[name](self)
        if name and name not in self.profiles:
            if name in missing_owners("profile_aliases"):
                raise missing_part(missing_owners("profile_aliases")[name], f"The profile {name}")
            add_it = f"Add [tool.citasks.profiles.{name}]."
            next_step = did_you_mean(name, self.profiles) if self.profiles else add_it
            raise UsageError(f"There is no profile {name!r}.", next_step)
        return self.profiles.get(name)

    def cells_of(self, profile: Profile) -> tuple[Cell, ...]:
        return tuple(cell for cell in self.cells if cell.name in (profile.cells or ()))

    def expected(self, profile: Profile | None) -> dict[str, list[str]]:
        """Name the cells of a whole run, each with its suites. A profile's checks stand under CHECKS."""
        if profile is None:
            return {cell.name: [suite.name for suite in cell.suites] for cell in self.cells}
        cells = {cell.name: list(profile.suites_of(cell)) for cell in self.cells_of(profile)}
        return cells | ({CHECKS: list(profile.checks)} if profile.checks else {})

    def select(self, selector: str) -> tuple[Cell, ...]:
        """Return the cells that an id, a name or a group (`tests`, `tests-3.8`) stands for.

        `tests-3.8` is the group even where it is also the id of a cell, which then goes by its name.
        """
        wanted = re.sub(r"\s", "", selector.replace('"', "'"))
        found = tuple(cell for cell in self.cells if wanted in ("tests", f"tests-{cell.python}"))
        found = found or tuple(cell for cell in self.cells if wanted in (cell.id.replace(" ", ""), cell.name))
        if not found:
            known = [cell.id if selector.startswith("tests") else cell.name for cell in self.cells]
            raise UsageError(f"There is no cell {selector!r}.", did_you_mean(selector, known))
        return found

    def select_cell_first(self, selector: str) -> tuple[Cell, ...]:
        """Select for a command that takes one cell. There, a cell's id wins over a group of that name."""
        return tuple(cell for cell in self.cells if cell.id == selector) or self.select(selector)
