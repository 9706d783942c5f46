"""Reads a wheel: its name, what it requires, and the modules that it holds."""

import re
import stat
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.utils import canonicalize_name

from citasks.core.base import files
from citasks.core.base.errors import CitasksError, UsageError, did_you_mean
from citasks.core.config.model import Cell
from citasks.core.environment.untracked import TEST_FOLDERS
from citasks.core.requirements.lines import RequirementLine, parse

if TYPE_CHECKING:
    from zipfile import ZipFile

# An installer or Python's start acts on these files, or they go elsewhere. All others are merely unpacked.
INTERPRETED = re.compile(r"[^/]+\.(dist-info|data)/|.*\.pth$|.*__pycache__/")
MODULE_SUFFIXES = (".py", ".pyc", ".so", ".pyd")
_NAMED_AS_TESTS = re.compile(r"(^|_)(unit)?tests(_|$)|^(test|testing|conftest)$")


@dataclass(frozen=True)
class Wheel:
    path: Path
    name: str
    requires: tuple[RequirementLine, ...]
    extras: tuple[str, ...]
    members: Mapping[str, int]  # each file as it lies in site-packages, and its size
    fingerprint: str = ""  # follows the members' names and bytes, and not their times or order
    outline: str = ""  # follows the members' names and modes, and the bytes of the INTERPRETED ones
    entry_modules: tuple[str, ...] = ()  # that its entry points name

    @property
    def record(self) -> str:
        return next(name for name in self.members if re.fullmatch(r"[^/]+\.dist-info/RECORD", name))

    @property
    def modules(self) -> set[str]:
        """The import name of each module and package."""
        code = (name for name in self.members if name.endswith(MODULE_SUFFIXES))
        paths = (name.partition(".")[0].removesuffix("/__init__").split("/") for name in code)
        return {".".join(steps[:depth]) for steps in paths for depth in range(1, len(steps) + 1)}

    @property
    def provides(self) -> tuple[str, ...]:
        return list_outermost_modules(self.members)

    def dependencies(self, extras: Sequence[str], python: str) -> list[RequirementLine]:
        """List what the wheel needs with these extras, on this version of Python."""
        wanted, found = ["", *map(canonicalize_name, extras)], []
        for extra in wanted:  # it grows, where one extra asks for others
            if extra and extra not in self.extras:
                raise UsageError(
                    f"{self.path.name} has no extra {extra!r}.", did_you_mean(extra, self.extras)
                )
            for line in self.requires:
                if not line.applies(python, extra):
                    continue
                if line.name == self.name:
                    named = map(canonicalize_name, line.extras)  # as pip does, it passes over an unknown one
                    wanted += [other for other in named if other in self.extras and other not in wanted]
                else:
                    found.append(replace(line, text=line.text.partition(";")[0].strip(), marker=""))
        return list(dict.fromkeys(found))


def list_outermost_modules(members: Iterable[str]) -> tuple[str, ...]:
    """List the import names of a distribution's outermost packages and modules. A namespace is none.

    Tests that were packed along stay the checkout's, as their data files are seldom packed too.
    """
    code = [name for name in members if name.endswith(MODULE_SUFFIXES)]
    packages = {name.rpartition("/")[0] for name in code if name.partition(".")[0].endswith("/__init__")}
    found = set()
    for steps in (name.partition(".")[0].split("/") for name in code):
        depth = next((end for end in range(1, len(steps)) if "/".join(steps[:end]) in packages), len(steps))
        if not _NAMED_AS_TESTS.search(steps[0]) and all(map(str.isidentifier, steps[:depth])):
            found.add(".".join(steps[:depth]))
    return tuple(sorted(found))


def read_wheel(path: Path) -> Wheel:
    import zipfile
    from email.parser import BytesHeaderParser

    try:
        with zipfile.ZipFile(path) as archive:
            sizes = {entry.filename: entry.file_size for entry in archive.infolist()}
            member = next(name for name in sizes if re.fullmatch(r"[^/]+\.dist-info/METADATA", name))
            metadata = BytesHeaderParser().parsebytes(archive.read(member))
            listing = member.replace("/METADATA", "/entry_points.txt")
            entry_points = archive.read(listing).decode(errors="replace") if listing in sizes else ""
            fingerprint, outline = _digests(archive)
    except (OSError, zipfile.BadZipFile, StopIteration):
        raise CitasksError(f"{path} is not a wheel.", "Build or download it again.") from None
    requires = (" ".join(str(text).split()) for text in metadata.get_all("Requires-Dist", []))
    return Wheel(
        path=path,
        name=canonicalize_name(metadata.get("Name", "")),
        requires=tuple(parse(text, path.name) for text in requires),
        extras=tuple(map(canonicalize_name, metadata.get_all("Provides-Extra", []))),
        members={installed_name(name): size for name, size in sizes.items()},
        fingerprint=fingerprint,
        outline=outline,
        entry_modules=tuple(re.findall(r"= *([\w.]+)", entry_points)),
    )


def installed_name(member: str) -> str:
    return re.sub(r"^[^/]+\.data/(purelib|platlib)/", "", member)


def _digests(archive: "ZipFile") -> tuple[str, str]:
    """Make the fingerprint and the outline from the zip's checksums and RECORD, without unpacking modules."""
    content: list[object] = []
    outline = []
    for member in sorted(archive.infolist(), key=lambda member: member.filename):
        if member.filename.endswith(".dist-info/RECORD"):
            content.append(sorted(archive.read(member).splitlines()))
        elif not member.is_dir():
            is_executable = bool(member.external_attr >> 16 & stat.S_IXUSR)
            is_interpreted = INTERPRETED.match(installed_name(member.filename))
            content.append((member.file_size, member.CRC))
            outline.append((member.filename, is_executable, member.CRC if is_interpreted else None))
    return files.digest(outline, content), files.digest(outline)


def check_package(wheel: Wheel, cell: Cell) -> None:
    """Raise unless `package` names the wheel's code, as only that is kept from the checkout's copy."""
    package, modules = cell.settings.package, wheel.modules
    tops = sorted(name for name in modules if "." not in name and f"{name}/" not in TEST_FOLDERS)
    if package and package not in modules:
        raise UsageError(
            f"package = {package!r}, and {wheel.path.name} holds {', '.join(tops) or 'no module'}.",
            "Give the name that follows `import`, or correct the build's list of packages. "
            "[tool.citasks] belongs in the folder that the package is built from.",
        )
    for name in wheel.entry_modules:
        if name not in modules and has_module(cell.root, name):
            raise UsageError(
                f"An entry point of {wheel.path.name} names {name}, which only the checkout has.",
                "Add it to the build's list of packages or modules.",
            )
    if package:
        return
    for name in tops:
        if has_module(cell.root, name):
            raise UsageError(
                f"Tests could import {name} from the checkout, in place of {wheel.path.name}.",
                f'Set package = "{name}" beside `wheel`.',
            )


def has_module(folder: Path, module: str) -> bool:
    path = module.replace(".", "/")
    return (folder / path / "__init__.py").is_file() or (folder / f"{path}.py").is_file()
