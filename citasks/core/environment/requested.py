"""Reads all that a cell's configuration asks for, with the project's own lock and uv's settings."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from citasks.core.base import files, host
from citasks.core.base.errors import UsageError
from citasks.core.base.files import path_in
from citasks.core.base.torch_releases import TorchKind
from citasks.core.config import variables
from citasks.core.config.model import Cell
from citasks.core.environment import locked_versions, project_lock, stale_lock
from citasks.core.environment.clean_copy import out_of_the_copy
from citasks.core.environment.indexes import PYTORCH_HOST
from citasks.core.environment.lock import File, GitUrl, LockedPackage, public_url
from citasks.core.environment.project_lock import ProjectLock
from citasks.core.environment.unfollowed import note_unfollowed
from citasks.core.environment.uv import accepted
from citasks.core.environment.uv_request import uv_input
from citasks.core.environment.wheel_metadata import Wheel
from citasks.core.requirements import pyproject, uv_config, uv_settings
from citasks.core.requirements.lines import RequirementLine, Role, Source, parse
from citasks.core.requirements.reading import follow, read_file
from citasks.core.requirements.torch_family import FAMILY
from citasks.core.requirements.uv_settings import UvSettings


@dataclass(frozen=True)
class CellRequirements:
    """What a cell asks for, before `drop` and the cell's torch are applied."""

    cell: Cell
    python: str
    lines: tuple[RequirementLine, ...]
    extras: tuple[str, ...]  # of the project's wheel
    uv: UvSettings
    lock: ProjectLock
    notes: tuple[str, ...] = ()  # on what lies in the project and is not followed

    def located(
        self, lines: Iterable[RequirementLine], folder: Path, extras: Iterable[str] = ()
    ) -> list[RequirementLine]:
        """Send the lines of the package in `folder` to their sources, and to the lock's commits."""
        uv, groups = self.uv, self.cell.settings.groups
        if folder != self.cell.root:
            of_folder = _for_cell(self.cell, replace(uv_settings.read(folder), config=uv.config))
            lines = of_folder.follow(lines, self.python, extras)
            groups = ()
        of_axes = {line.name for line in list_axis_lines(self.cell)}
        return [
            replace(line, url="", editable=False, virtual=False)
            if line.folder and line.name in of_axes
            else line
            for line in map(self._as_locked, uv.follow(lines, self.python, extras, groups))
        ]

    def dependencies_of(
        self, folder: Path, wheel: Wheel | None, by: RequirementLine
    ) -> list[RequirementLine]:
        """List what the package in `folder` needs, with the extras that the line `by` asks of it."""
        if wheel:
            lines = [out_of_the_copy(line, folder) for line in wheel.dependencies(by.extras, self.python)]
        else:
            file = folder / "pyproject.toml"
            project = pyproject.read_table(file, "project") if file.is_file() else {}
            extras = () if "optional-dependencies" in project.get("dynamic", ()) else by.extras
            lines = pyproject.dependencies(file, extras) if project else []
        source = Source.PROJECT if by.source is Source.PROJECT else Source.FILE
        here = [replace(line, source=source) for line in lines if line.applies(self.python)]
        return self.located(here, folder, by.extras)

    def build_requirements(self, folder: Path) -> list[RequirementLine]:
        lines = pyproject.build_requirements(folder / "pyproject.toml")
        return self.located((line for line in lines if line.applies(self.python)), folder)

    def extra_build_requirements(self, name: str) -> list[RequirementLine]:
        """List what uv's settings add to the build of this package."""
        entries = self.uv_setting_for(name, "extra-build-dependencies") or ()
        texts = [entry["requirement"] if isinstance(entry, dict) else entry for entry in entries]
        return pyproject.read_lines(texts, "extra-build-dependencies")

    def uv_setting_for(self, name: str, key: str) -> Any:
        """Look a package up in one of uv's tables."""
        table = self.uv.config.table.get(key, {})
        return next((value for package, value in table.items() if canonicalize_name(package) == name), None)

    def describe(self, lines: Iterable[RequirementLine]) -> Iterator[str]:
        """Spell what a lock is asked for, in words that are the same on any host."""
        for line in lines:
            if not line.is_requirement:
                continue
            url = line.local_path.name if line.local_path else public_url(line.url)
            yield ("-c " if line.constraint else "") + uv_input(replace(line, url=url, marker=""))
        settings = self.cell.settings
        yield from (f"drop {name}" for name in settings.drop)
        if settings.resolve == "oldest":
            yield "resolve oldest"
        if settings.as_of:
            yield f"as-of {settings.as_of}"
        if self.lock.title:
            versions = {
                name: (package.version, GitUrl.parse(package.url).revision)
                for name, package in self.lock.packages.items()
            }
            yield f"{self.lock.title} {files.digest(versions)[:8]}"

    def _as_locked(self, line: RequirementLine) -> RequirementLine:
        locked = self.lock.packages.get(line.name)
        is_the_cells = line.beats_lock or (self.cell.torch and line.name in FAMILY)
        if not locked or not locked.url or is_the_cells or (line.constraint and not line.url):
            return line
        stale_lock.check_location(self.lock, line)
        if line.url.startswith("git+"):  # it keeps its login
            commit = GitUrl.parse(locked.url).revision
            return replace(line, url=str(GitUrl.parse(line.url)._replace(revision=commit)))
        return replace(line, url=line.url or locked.url, specifier="")


def read(cell: Cell, python: str, *, offline: bool = False) -> CellRequirements:
    """Read the requirements for a Python version. With `offline`, includes that are URLs are not followed."""
    settings, root = cell.settings, cell.root
    locks = list(filter(_is_pylock, settings.requirements))
    lines = [_anchor_path(line, cell) for line in _read_written_lines(cell, offline) if line.text]
    # `-e .[test]` would put the checkout in place of the wheel.
    of_project = [line for line in lines if settings.has_wheel and line.url == root.resolve().as_uri()]
    extras = (*settings.extras, *(extra for line in of_project for extra in line.extras))
    titles = dict.fromkeys(filter(None, (settings.lock, *locks)))
    if len(titles) > 1:
        raise UsageError(f"{cell.id} has several locks: {', '.join(titles)}.", "Keep one.")
    lock = project_lock.read(cell, next(iter(titles)), python, extras) if titles else ProjectLock()
    whole = _read_uv_settings(cell, lock)
    stale_lock.check_declarations(lock, whole.config)
    stale_lock.check_dates(lock, whole.config)
    _check_groups(cell, python)
    _check_axes(cell)
    if locks or _takes_whole_lock(cell, lines):
        lines += [replace(package.line, compiled=True, indirect=True) for package in lock.packages.values()]
    uv = _for_cell(cell, whole)
    lines = [
        *uv.limits(),
        *lines,
        *limits_in_variable(cell, "UV_CONSTRAINT", Role.CONSTRAINT),
        *limits_in_variable(cell, "UV_OVERRIDE", Role.OVERRIDE),
        *(parse(name, "citasks") for name in _name_suite_tools(cell)),
    ]
    # An override whose marker is false removes the package.
    lines = [
        line
        for line in lines
        if line not in of_project and (line.role is Role.OVERRIDE or line.applies(python))
    ]
    requested = CellRequirements(
        cell, python, (), extras, uv, _with_compiled(lock, lines), tuple(note_unfollowed(cell, whole, lock))
    )
    lines = requested.located(
        (_leave_version_to_lock(line, cell, requested.lock) for line in lines), root, extras
    )
    return replace(requested, lines=(*_overrule_overrides(lines, cell), *list_axis_lines(cell)))


def with_additions(cell: Cell, **added: Sequence[str]) -> Cell:
    """Add to some lists among the cell's settings. It keeps all that it had, even a whole pylock.toml."""
    settings = cell.settings
    if settings.lock and _takes_whole_lock(cell, _read_written_lines(cell, offline=False)):
        settings = replace(settings, requirements=(*settings.requirements, settings.lock))
    longer: dict[str, Any] = {key: (*getattr(settings, key), *more) for key, more in added.items()}
    return replace(cell, settings=replace(settings, **longer))


def _takes_whole_lock(cell: Cell, lines: Iterable[RequirementLine]) -> bool:
    """Say whether the cell's `lock` is a pylock.toml, and it asks for nothing else."""
    if cell.settings.has_wheel or not _is_pylock(cell.settings.lock or ""):
        return False
    return not any(line.is_requirement and not line.constraint for line in lines)


def _is_pylock(name: str) -> bool:
    return Path(name).match("pylock*.toml")


def list_axis_lines(cell: Cell) -> list[RequirementLine]:
    return [parse(text, "packages", source=Source.AXIS) for text in cell.settings.packages]


def _read_written_lines(cell: Cell, offline: bool) -> Iterator[RequirementLine]:
    settings, project = cell.settings, cell.root / "pyproject.toml"
    for name in settings.requirements:
        if _is_pylock(name):
            continue
        source = Source.PROJECT if cell.root / name == project else Source.FILE
        yield from (replace(line, source=source) for line in read_file(cell.root / name, offline=offline))
    inline = [parse(text, "install", source=Source.INSTALL) for text in settings.install]
    yield from follow(inline, cell.root, offline=offline)
    declared = pyproject.groups(project, settings.groups)
    if not settings.has_wheel and (settings.extras or settings.lock):
        declared += pyproject.dependencies(project, settings.extras)
    yield from (replace(line, source=Source.PROJECT) for line in declared)
    yield from (parse(text, "pin", constraint=True, source=Source.PIN) for text in settings.pin)


def _variables(cell: Cell) -> dict[str, str]:
    merged = {**os.environ, **cell.settings.env}
    return host.omit_variables(merged, cell.settings.unset)


def _read_uv_settings(cell: Cell, lock: ProjectLock) -> UvSettings:
    uv = uv_settings.read(cell.root)
    config = accepted(uv_config.read(uv.top, _variables(cell)))
    if lock.declared:  # `uv lock` takes these from pyproject.toml alone
        config = config.without(uv_config.LIMITS)
    if cell.torch_kind is TorchKind.NIGHTLY and config.table.get("prerelease") == "disallow":
        config = config.without(["prerelease"])
    uv = replace(uv, config=config)
    return uv.without_limits() if cell.is_for_tools else uv


def _check_axes(cell: Cell) -> None:
    for line in list_axis_lines(cell):
        if cell.settings.has_wheel and line.name == pyproject.name_of(cell.root):
            raise UsageError(
                f"{cell.id} has packages.{line.name}, and also installs the project's own wheel.",
                "To test a published release, move `package` into the matrix blocks that test the wheel.",
            )


def _check_groups(cell: Cell, python: str) -> None:
    """Raise if [tool.uv] keeps one of the cell's groups from this Python."""
    file = cell.root / "pyproject.toml"
    for group, pythons in pyproject.pythons_of_groups(file, cell.settings.groups).items():
        try:
            fits = SpecifierSet(pythons).contains(python, prereleases=True)
        except InvalidSpecifier:
            raise UsageError(
                f"{file}: the requires-python of the group {group} is {pythons!r}.",
                'Write it as in ">=3.12".',
            ) from None
        if not fits:
            raise UsageError(
                f"The group {group} is for Python {pythons}, and {cell.id} has {python}.",
                "Leave it out of `groups` in this cell's matrix block.",
            )


def limits_in_variable(cell: Cell, variable: str, role: Role) -> Iterator[RequirementLine]:
    """Read the files that a variable of uv names. uv would drop them when it is given a file of ours."""
    value = _variables(cell).get(variable, "")
    for name in [value] if os.path.isfile(value) else value.split():  # noqa: PTH113 (it may be too long)
        named = RequirementLine("", variable, options=(("--constraint", name),))
        yield from (replace(line, role=role) for line in follow([named], Path.cwd()) if line.name)


def _name_suite_tools(cell: Cell) -> list[str]:
    """Name the tools that the suites need. Without pip, a `pip install` would reach some other Python."""
    commands = [program.command for suite in cell.suites for program in suite.programs]
    tools = []
    if any(suite.pytest is not None for suite in cell.suites):
        tools.append("pytest")
    for suite in cell.suites:
        tools += suite.footprint.tools
    if cell.settings.post_install or any("pip" in command for command in commands):
        tools.append("pip")
    return list(dict.fromkeys(tools))


def _anchor_path(line: RequirementLine, cell: Cell) -> RequirementLine:
    """Make a path absolute. pip takes it as relative to where it runs, which is its project's root."""
    if not line.is_path or variables.names(line.url):
        return line
    file = (cell.root / line.origin.rpartition(":")[0]).resolve()
    checkouts = (path_in(cell.root, folder).resolve() for folder in cell.fill(cell.footprint.checkouts))
    root = next(filter(file.is_relative_to, checkouts), cell.root)
    path = path_in(root, line.url.removeprefix("file:")).resolve()
    return replace(line, url=path.as_uri(), name=line.name or pyproject.name_of(path))


def _for_cell(cell: Cell, uv: UvSettings) -> UvSettings:
    return uv.without(FAMILY, PYTORCH_HOST) if cell.torch else uv


def _with_compiled(lock: ProjectLock, lines: Iterable[RequirementLine]) -> ProjectLock:
    """Take the versions of compiled requirement files for a lock's."""
    pinned = [
        line for line in lines if line.compiled and line.pinned_version and line.name not in lock.packages
    ]
    packages = {
        line.name: LockedPackage(
            line.name, line.pinned_version, files=tuple(File("", digest) for digest in line.values("--hash"))
        )
        for line in pinned
    }
    title = lock.title or next((Path(line.origin.rpartition(":")[0]).name for line in pinned), "")
    return replace(lock, title=title, packages={**lock.packages, **packages})


def _leave_version_to_lock(line: RequirementLine, cell: Cell, lock: ProjectLock) -> RequirementLine:
    """Leave a compiled line's version to the lock. One that contradicts the lock stays, and so fails.

    The cell's torch brings the runtime that it needs.
    """
    is_of_torch = locked_versions.is_of_torch(cell, line.name)
    if not (line.compiled and line.pinned_version):
        return line
    if line.pinned_version != lock.packages[line.name].version and not is_of_torch:
        return line
    is_runtime = is_of_torch and line.indirect and line.name not in FAMILY
    options = tuple(option for option in line.options if option[0] != "--hash")
    return replace(line.with_specifier(""), options=options, constraint=line.constraint or is_runtime)


def _overrule_overrides(lines: list[RequirementLine], cell: Cell) -> Iterator[RequirementLine]:
    """Let the cell's torch and `pin` win over the project's overrides."""
    pins = {line.name: line.specifier for line in lines if line.source is Source.PIN}
    for line in lines:
        if line.role is not Role.OVERRIDE:
            yield line
        elif not (cell.torch and line.name in FAMILY):
            yield line.with_specifier(pins[line.name]) if line.name in pins else line
