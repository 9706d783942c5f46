"""Chooses the lock for a draft, and a Python on which a cell can follow it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from citasks.core.base import host, torch_releases
from citasks.core.base.errors import CitasksError, UsageError
from citasks.core.base.version import without_build
from citasks.core.config.model import Cell
from citasks.core.config.schema import FileOrFalse
from citasks.core.config.settings import Settings
from citasks.core.environment import requested, stale_lock
from citasks.core.requirements import uv_settings
from citasks.core.requirements.lines import Source
from citasks.core.requirements.reading import LOCK_NAMES
from citasks.parts.adopt.edits import Edits
from citasks.parts.adopt.survey import Survey


@dataclass(frozen=True)
class ChosenLock:
    name: str = ""
    python: str = ""
    versions: Mapping[str, str] = field(default_factory=dict)


def choose_lock(edits: Edits, found: Survey, pythons: Sequence[str]) -> ChosenLock:
    """Take the first lock that a run would accept. Each of the others is a to-do."""
    root = edits.root
    folders = [root]
    with suppress(CitasksError):
        folders.append(uv_settings.read(root).top)
    paths = (path for folder in folders for pattern in LOCK_NAMES for path in sorted(folder.glob(pattern)))
    chosen = ChosenLock()
    for name in dict.fromkeys(host.relative_path(path, root) for path in paths):
        line = f'lock = "{name}"'
        if chosen.name:
            edits.ask(
                f"The draft follows {chosen.name}. For a cell that follows {name}, add to its block:", line
            )
            continue
        try:
            chosen = _fit_lock_to_python(root, name, found, pythons)
        except CitasksError as error:
            edits.ask(f"The draft follows no {name}. {error.cause} {error.next_step} Then add:", line)
    return chosen


def _fit_lock_to_python(root: Path, name: str, found: Survey, pythons: Sequence[str]) -> ChosenLock:
    extras, groups = (found.chosen.get(key, ()) for key in ("extras", "groups"))
    settings = Settings(package=found.package or None, lock=FileOrFalse(name), extras=extras, groups=groups)
    refusals = []
    for python in pythons:
        cell = Cell({"python": python, "torch": "latest"}, root=root, settings=settings)
        try:
            asked = requested.read(cell, f"{without_build(python)}.99", offline=True)
        except UsageError as error:
            refusals.append(error)
            continue
        applying = [line for line in found.dependencies if line.applies(asked.python)]
        dependencies = [replace(line, source=Source.PROJECT) for line in applying]
        stale_lock.check_versions(
            asked.lock, [*asked.lines, *asked.located(dependencies, root)], cell, asked.uv.excluded
        )
        versions = {package: locked.version for package, locked in asked.lock.packages.items()}
        releases = torch_releases.matching(versions.get("torch", "").partition("+")[0])
        if not releases or python in releases[0].pythons:
            return ChosenLock(name, python, versions)
    raise next(iter(refusals), UsageError("Its torch has no wheel for the project's Pythons.", "Lock again."))
