"""Runs the commands of `post-install`, and fingerprints what they can read."""

import os
import re
from pathlib import Path
from shutil import which

from citasks.core.base import cache, console, files, host, process
from citasks.core.base.temporary import temporary_folder
from citasks.core.config.schema import BareWords, may_be_several
from citasks.core.environment import sources
from citasks.core.environment.lock import Lock
from citasks.core.environment.recipe import Recipe, activated
from citasks.core.environment.resolver import constrained
from citasks.core.environment.uv_request import ResolveInput, uv_input
from citasks.core.requirements.lines import Role

# A call of pip that takes no path: it has only switches, URLs, and names with their extras and versions.
_PLAIN_PIP = re.compile(
    r"(python3? -m )?pip3? (un)?install"
    r"( --no-[a-z-]+| --(upgrade|pre|force-reinstall|quiet|verbose|yes)| -[Uqvy]+"
    r"| ((-[if]|--[a-z-]+)[ =])?(git\+)?https?://\S+"
    r"| \w[\w-]*(\[[\w,-]+\])?([<>=!~][\w.*+,<>=!~]+)?)+"
)


def run(recipe: Recipe, entry: cache.Entry, python: Path, lock: Lock) -> None:
    """Run the commands, with pip and uv held to the lock's torch and to `pin`."""
    if not recipe.cell.settings.post_install:
        return
    constraints = entry.path / "constraints.txt"
    installed = {name: f"=={version}" for name, version in lock.torch_family.items()}
    lines = constrained(recipe.cell, ResolveInput(recipe.requested.lines), installed).lines
    limits = (line for line in lines if line.constraint and line.specifier and line.role is Role.CONSTRAINT)
    files.write_text(constraints, "".join(f"{uv_input(line)}\n" for line in limits))
    variables = activated(recipe.cell, python, {**recipe.variables, **host.OUTPUT_VARIABLES})
    variables |= dict.fromkeys(("PIP_CONSTRAINT", "UV_CONSTRAINT"), constraints.as_uri())
    if recipe.offline:
        variables |= {"UV_OFFLINE": "1", "PIP_NO_INDEX": "1"}
    is_in_project = _runs_in_project(recipe)
    for command in recipe.cell.settings.post_install:
        program, *arguments = command
        programs = (recipe.cell.root / word if "/" in word else word for word in arguments)
        if isinstance(command, BareWords) and any(
            which(candidate, path=variables["PATH"]) for candidate in programs
        ):
            raise may_be_several(command, "post-install")
        console.say(f"post-install: {process.show(command)}")
        with temporary_folder() as empty:
            process.run(
                [python if program == "python" else program, *arguments],
                cwd=recipe.cell.root if is_in_project else empty,
                env=variables,
                timeout=None,
                echo=True,
                next_step="Correct this command of `post-install`.",
            )


def sources_key(recipe: Recipe) -> list[str]:
    """Fingerprint the project's sources, and the files and the folders above it that the commands name."""
    cell = recipe.cell
    if not _runs_in_project(recipe):
        return []
    words = [word for command in cell.settings.post_install for word in command]
    named = [word for word in words if word.startswith("../") or os.path.isfile(cell.root / word)]  # noqa: PTH113
    return [sources.fingerprint(cell.root / word, cell) for word in (".", *named)]


def ignored_key(recipe: Recipe, began_at: float) -> str:
    """Fingerprint the project's other files. The commands may write these, so their end is what counts."""
    return sources.ignored_fingerprint(recipe.cell, began_at) if _runs_in_project(recipe) else ""


def _runs_in_project(recipe: Recipe) -> bool:
    """Say whether the commands get the project's folder. Calls of pip that nothing leads there do not."""
    cell = recipe.cell
    if not cell.settings.post_install:
        return False
    if recipe.indexes.local_paths() or any(str(cell.root) in value for value in cell.settings.env.values()):
        return True
    return not all(_PLAIN_PIP.fullmatch(" ".join(command)) for command in cell.settings.post_install)
