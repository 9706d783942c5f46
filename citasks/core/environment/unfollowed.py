"""Names the locks and the settings of uv that lie in a project, and that a cell does not follow."""

import os
from collections.abc import Iterator
from pathlib import Path

from citasks.core.base import host
from citasks.core.config.model import Cell
from citasks.core.environment.project_lock import ProjectLock
from citasks.core.requirements import uv_config
from citasks.core.requirements.reading import LOCK_NAMES
from citasks.core.requirements.torch_family import FAMILY
from citasks.core.requirements.uv_settings import UvSettings


def note_unfollowed(cell: Cell, uv: UvSettings, lock: ProjectLock) -> Iterator[str]:
    if cell.settings.lock is None and not lock.title and not cell.is_for_tools:
        found = (
            path
            for folder in (cell.root, uv.top)
            for name in LOCK_NAMES
            for path in sorted(folder.glob(name))
        )
        name = next((host.relative_path(path, cell.root) for path in found), "")
        if name:
            yield f'{name} is not used: set lock = "{name}" to install its versions, or lock = false.'
    yield from _note_passed_over(cell, uv)
    tied = [name for name in FAMILY if name in uv.sources]
    if cell.torch and tied:
        yield f"The cell chooses where {', '.join(tied)} comes from, in place of [tool.uv.sources]."


def _note_passed_over(cell: Cell, uv: UvSettings) -> Iterator[str]:
    pairs = uv.passed_over
    if cell.root != uv.top:  # uv reads only the settings of a workspace's root
        for file in filter(Path.is_file, (cell.root / "uv.toml", cell.root / "pyproject.toml")):
            settings = uv_config.settings_in(file)
            are_explicit = all(index.get("explicit") for index in settings.get("index", ()))
            if file.name == "pyproject.toml" and are_explicit:
                settings.pop("index", None)  # explicit indexes serve the member's sources
            pairs += [(str(file), key) for key in settings]
    by_file: dict[str, list[str]] = {}
    for origin, key in dict.fromkeys(pairs):
        by_file.setdefault(origin.removeprefix(f"{cell.root}{os.sep}"), []).append(key)
    for origin, names in by_file.items():
        yield f"These settings of uv in {origin} are not followed: {', '.join(names)}."
