"""Describes a folder that is installed as editable: what it requires, and when to install it again."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from citasks.core.base import cache, files
from citasks.core.base.errors import CitasksError
from citasks.core.environment.backend import variables_of_builds
from citasks.core.environment.recipe import Recipe
from citasks.core.environment.sources import Sources
from citasks.core.environment.wheel_metadata import Wheel, read_wheel

_NATIVE = re.compile(
    r"(\.(pyx|px[di]|[ch](c|h|pp|xx)?|cuh?|hip|in[cl]?|[it]pp|rs|go|f(90)?|s|mm?|metal|cl|proto|[ao]|so|cmake)"
    r"|CMakeLists\.txt|Makefile|meson\.build)$",
    re.IGNORECASE,
)
_LISTS_REQUIREMENTS = re.compile(r"(requirements|constraints).*\.(txt|in)$")


def describe(recipe: Recipe, sources: Sources, build: Callable[[], Wheel]) -> Wheel:
    """Return a wheel with the folder's metadata and empty files, whose fingerprint follows the native code.

    The metadata is that of the real wheel, so an editable environment gets the lock that the cell has.
    """
    import zipfile

    def states(pattern: re.Pattern[str]) -> dict[str, str]:
        return {name: sources.state(name) for name in filter(pattern.search, sources.names)}

    native = states(_NATIVE)
    variables = variables_of_builds(recipe) if native else recipe.cell.settings.env
    target = (recipe.base, recipe.settled_torch, recipe.cell.build, recipe.requested.uv.config.identity)
    script = (sources.build_script, states(_LISTS_REQUIREMENTS))
    name = files.digest(sources.root, target, variables, script)
    packages = [path for path in sources.names if path.endswith("__init__.py") and path.count("/") <= 2]
    fingerprint = files.digest(name, native, packages)
    with cache.open_entry("wheels", f"described-{name}") as entry:
        with suppress(CitasksError, KeyError):
            return _read_description(entry.path / entry.read()["file"], fingerprint)
        built = build().path
        with (
            zipfile.ZipFile(built) as real,
            files.replacing(entry.path / built.name) as file,
            zipfile.ZipFile(file, "w") as hollow,
        ):
            for member in real.namelist():
                hollow.writestr(member, real.read(member) if member.endswith("/METADATA") else b"")
        entry.write({"file": built.name})
        return _read_description(entry.path / built.name, fingerprint)


def _read_description(path: Path, fingerprint: str) -> Wheel:
    return replace(read_wheel(path), fingerprint=fingerprint, outline=fingerprint)


def extensions(folder: Path, wheel: Wheel) -> Iterator[Path]:
    """Find the wheel's compiled modules in the folder, where most backends put them."""
    for member in (member for member in wheel.members if member.endswith((".so", ".pyd"))):
        yield from (path for pattern in (member, f"src/{member}") for path in folder.glob(pattern))
