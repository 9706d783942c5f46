"""The keys of `[tool.citasks.profiles.NAME]`: the cells, suites and checks of a whole run."""

import fnmatch
import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from citasks.core.config.keys import GIVEN, WithKeys
from citasks.core.config.schema import Count, Invalid, NamesOrAll

if TYPE_CHECKING:
    from citasks.core.config.axes import Axes
    from citasks.core.config.model import Cell

VARIABLE = "CITASKS_PROFILE"
ONE = Count(1)


@dataclass(frozen=True)
class Profile(WithKeys):
    """Once it is loaded, `cells` and `checks` hold plain names, and `suites` is None for all."""

    name: str = field(metadata=GIVEN)
    cells: tuple[str, ...] | None = None
    """Cells by name, id, tag or glob: `["py3.11-*"]`. Default: those of plain `nox`."""
    suites: tuple[str, ...] | None = None
    """Run only these suites."""
    checks: NamesOrAll = NamesOrAll(())  # noqa: RUF009
    """Checks to run, or `true` for all."""
    shards: Count = ONE
    """How many jobs each cell is split into."""

    def __post_init__(self) -> None:
        if self.suites == ():
            raise Invalid("suites", "an empty list would run nothing.", "Name one, or remove the key.")

    def suites_of(self, cell: "Cell") -> tuple[str, ...]:
        return tuple(suite.name for suite in cell.suites if self.suites is None or suite.name in self.suites)


def selects(selector: str, cell: "Axes") -> bool:
    """Whether a name, an id, a group such as `tests-3.8`, a tag, or a glob of these stands for the cell.

    Several may be joined with `and`, and each may follow a `not`.
    """
    known = (cell.name, cell.id.replace(" ", ""), "tests", f"tests-{cell.python}", *cell.tags)
    for term in selector.split(" and "):
        wanted = re.sub(r"\s", "", term.removeprefix("not ").replace('"', "'"))
        if any(fnmatch.fnmatchcase(label, wanted) for label in known) == term.startswith("not "):
            return False
    return True
