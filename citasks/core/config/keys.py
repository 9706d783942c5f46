"""Lets a part add keys to the tables of `[tool.citasks]`, and tell the core what follows from them."""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from citasks.core.config.model import Cell

GIVEN = {"given": True}  # metadata of a field that the reader fills in, and so is no key

K = TypeVar("K", bound="Keys")
T = TypeVar("T", bound="WithKeys")


@dataclass(frozen=True)
class Keys:
    """A part's keys in one table. The fields of a subclass are the keys, and each has a default."""

    @classmethod
    def of(cls: type[K], table: "WithKeys") -> K:
        return next((keys for keys in table.part_keys if isinstance(keys, cls)), None) or cls()

    def describe(self, cell: "Cell") -> Iterable[str]:
        """Say for `plan` what the keys do in this cell."""
        return ()


@dataclass(frozen=True)
class Footprint:
    """What parts do for a suite or a project, as far as the core and other parts must heed it."""

    reads: tuple[str, ...] = ()  # paths and URLs
    writes: tuple[str, ...] = ()  # paths in the project, which are therefore no sources
    checkouts: tuple[str, ...] = ()  # folders of other projects, where their requirements' paths start
    tools: tuple[str, ...] = ()  # packages that the environment must have
    credentials: tuple[str, ...] = ()  # variables whose secrets are for citasks, never for builds or tests
    secrets: tuple[str, ...] = ()  # variables that a pipeline must give to the `contained` cells
    caches: tuple[str, ...] = ()  # folders that a pipeline may keep between runs
    contained: tuple[str, ...] = ()  # the cells that a pipeline runs with `run-container`
    evidence: tuple[str, ...] = ()  # globs in the suite's report folder, for files that belong to its passes
    has_outside_files: bool = False  # they may change while the checkout does not
    is_gated: bool = False  # the merge holds a figure against a limit, and needs this suite for it
    volatile: str = ""  # why a pass says nothing of a later run
    indivisible: str = ""  # why some of its tests cannot run again without the others

    def __add__(self, other: "Footprint") -> "Footprint":
        sums = {}
        for name in (entry.name for entry in fields(self)):
            ours, theirs = getattr(self, name), getattr(other, name)
            sums[name] = ours + theirs if isinstance(ours, tuple) else ours or theirs
        return Footprint(**sums)


@dataclass(frozen=True)
class WithKeys:
    """A table to which parts may add keys."""

    part_keys: tuple[Keys, ...] = field(default=(), kw_only=True, metadata=GIVEN)
    footprint: Footprint = field(default=Footprint(), kw_only=True, metadata=GIVEN)

    def with_keys(self: T, keys: Keys) -> T:
        others = (other for other in self.part_keys if type(other) is not type(keys))
        return replace(self, part_keys=(*others, keys))

    def with_footprint(self: T, footprint: Footprint) -> T:
        return replace(self, footprint=self.footprint + footprint)
