"""The seams at which a part attaches to the core, and the loading of the parts that this copy has."""

import functools
import importlib
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from citasks.core.base.errors import UsageError
from citasks.core.base.version import HOME

if TYPE_CHECKING:
    from pathlib import Path

    from citasks.core.base.results import CellResult
    from citasks.core.cell_run import Absence, CellRun
    from citasks.core.config.keys import Keys
    from citasks.core.config.model import Cell, Project
    from citasks.core.reports.findings import CellSummary
    from citasks.core.reports.listener import MergeListener
    from citasks.core.reports.merge import Merge
    from citasks.core.runner.job import SuiteJob

PACKAGE = "citasks.parts"
RESTORE = "Restore that folder from git, or run `init --upgrade` of a citasks that lies elsewhere."

# [tool.citasks] itself, the keys that a matrix block may override, a suite, and a profile.
Table = Literal["project", "settings", "suite", "profile"]


@dataclass(frozen=True)
class Flag:
    """An option with a value, which follows the `--` of a cell's session."""

    name: str
    value: str  # as messages spell it: DIR for a folder of reports
    may_be_empty: bool = False


class Part:
    """A feature. Its folder may have `tasks.py`, and has `part.py`, with a subclass's instance as `PART`.

    Each method is a seam, and does nothing unless it is overridden. Every command imports `part.py`, so a
    method imports the rest of its part, and only if that is used.
    """

    needs: ClassVar[Sequence[str]] = ()  # the parts that it imports
    keys: ClassVar[Mapping[Table, type["Keys"]]] = {}
    flags: ClassVar[Sequence[Flag]] = ()
    # What it writes at the top of the reports. Given a text that marks one as ours, the core sets aside a
    # user's file of that name.
    merged_files: ClassVar[Mapping[str, str]] = {}

    def link(self, project: "Project") -> "Project":
        """Check its keys against the rest of the configuration, and add their footprints."""
        return project

    def excuse(self, run: "CellRun") -> Mapping[str, "Absence"]:
        """Name the suites that are not to run. The cell's last report is still there."""
        return {}

    def carry_over(self, reports: "Path", result: "CellResult", flags: Mapping[str, str]) -> Sequence[str]:
        """Put files into the folder of a run that is about to replace its last report, and name them."""
        return ()

    def prepare_cell(self, run: "CellRun") -> None:
        """Start work while the environment is made, or add to the run's preparations and providers."""

    def prepare_host(self, cell: "Cell") -> None:
        """Give the host what the cell needs, or raise. It precedes the making of each of its environments."""

    def around_suite(self, run: "CellRun", job: "SuiteJob") -> AbstractContextManager["SuiteJob"]:
        """Give the job what it needs for as long as it runs. To see or change results, add a listener."""
        return nullcontext(job)

    def on_result(self, summary: "CellSummary") -> None:
        """Add to what is said of a run that has ended."""

    def on_merge(self, merge: "Merge") -> "MergeListener | None":
        """Take part in a merge of the reports."""
        return None


@functools.cache
def part_names() -> Sequence[str]:
    """Name the parts that are here: those of the catalog in its order, and then any others."""
    present = sorted(file.parent.name for file in HOME.glob("parts/*/part.py"))
    return list(dict.fromkeys([*(name for name in _catalog() if name in present), *present]))


@functools.cache
def parts() -> Mapping[str, Part]:
    found: dict[str, Part] = {}
    for name in part_names():
        found[name] = importlib.import_module(f"{PACKAGE}.{name}.part").PART
        for needed in found[name].needs:
            if needed not in part_names():
                raise UsageError(
                    f"The part {name} needs the part {needed}, and there is no citasks/parts/{needed}/.",
                    f"{RESTORE} Or delete citasks/parts/{name}/ too.",
                )
    return found


def part_keys(table: Table) -> list[type["Keys"]]:
    return [part.keys[table] for part in parts().values() if table in part.keys]


def part_flags() -> list[Flag]:
    return [flag for part in parts().values() for flag in part.flags]


def merged_files() -> dict[str, str]:
    return {name: mark for part in parts().values() for name, mark in part.merged_files.items()}


def missing_owners(kind: str) -> dict[str, str]:
    """Map the names that absent parts would add to their parts. `kind` is a key of the catalog."""
    absent = {name: adds for name, adds in _catalog().items() if name not in part_names()}
    return {word: name for name, adds in absent.items() for word in adds.get(kind, ())}


def orphaned_files() -> dict[str, str]:
    """Name the merged files of absent parts, each with its mark."""
    return {
        name: _catalog()[part]["merged_files"][name] for name, part in missing_owners("merged_files").items()
    }


def missing_part(name: str, subject: str) -> UsageError:
    return UsageError(f"{subject} needs the part {name}, and there is no citasks/parts/{name}/.", RESTORE)


def require_part(name: str, subject: str) -> None:
    if name not in part_names():
        raise missing_part(name, subject)


def _catalog() -> Mapping[str, Mapping[str, Any]]:
    catalog: Mapping[str, Mapping[str, Any]] = importlib.import_module(PACKAGE).CATALOG
    return catalog
