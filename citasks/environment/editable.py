"""Describes a folder that is installed as editable: what it requires, and when to install it again."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from citasks import cache, files
from citasks.environment.sources import Sources
from citasks.environment.untracked import NATIVE
from citasks.environment.wheel_cache import Build, wheel_of
from citasks.environment.wheel_metadata import Wheel, read_wheel
from citasks.errors import CitasksError

_LISTS_REQUIREMENTS = re.compile(r"(requirements|constraints).*\.(txt|in)$")


def described(sources: Sources, key: str, build: Build, held: ExitStack) -> Wheel:
    """Return a wheel with the folder's metadata and empty files, whose fingerprint follows the native code.

    The metadata is that of the real wheel, so an editable environment gets the lock that the cell has.
    """
    import zipfile

    def states(pattern: re.Pattern[str]) -> dict[str, str]:
        return {name: sources.state(name) for name in filter(pattern.search, sources.names)}

    name = files.digest(sources.root, key, sources.build_script, states(_LISTS_REQUIREMENTS))
    packages = [each for each in sources.names if each.endswith("__init__.py") and each.count("/") <= 2]
    fingerprint = files.digest(name, states(NATIVE), packages)
    with cache.open_entry("wheels", f"described-{name}") as entry:
        with suppress(CitasksError, KeyError):
            return replace(
                read_wheel(entry.path / entry.read()["file"]), fingerprint=fingerprint, origin=fingerprint
            )
        built = wheel_of(sources, key, build, held).path
        with (
            zipfile.ZipFile(built) as real,
            files.replacing(entry.path / built.name) as file,
            zipfile.ZipFile(file, "w") as hollow,
        ):
            for member in real.namelist():
                hollow.writestr(member, real.read(member) if member.endswith("/METADATA") else b"")
        entry.write({"file": built.name})
        return replace(read_wheel(entry.path / built.name), fingerprint=fingerprint, origin=fingerprint)


def extensions(folder: Path, wheel: Wheel | None) -> Iterator[Path]:
    """Find the wheel's compiled modules in the folder, where most backends put them."""
    for member in (member for member in (wheel.members if wheel else ()) if member.endswith(".so")):
        yield from (path for pattern in (member, f"src/{member}") for path in folder.glob(pattern))
