"""Gathers everything that goes into an environment, without resolving or installing anything."""

import os
import platform
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from citasks.core.base import cache, console, files, host, network
from citasks.core.base.errors import CitasksError, UsageError
from citasks.core.base.torch_releases import TorchKind
from citasks.core.config.model import Cell
from citasks.core.environment import conda, indexes, interpreters, locked_versions, requested, saved_lock, sdk
from citasks.core.environment.indexes import Indexes
from citasks.core.environment.interpreters import Interpreter
from citasks.core.environment.lock import Lock
from citasks.core.environment.prove import probe
from citasks.core.environment.requested import CellRequirements
from citasks.core.environment.saved_lock import SavedLock, SavedLocks
from citasks.core.environment.uv import Uv
from citasks.core.environment.uv_request import ResolveInput
from citasks.core.environment.wheel_metadata import Wheel, read_wheel
from citasks.core.requirements import pyproject
from citasks.core.requirements.lines import RequirementLine, Role, Source, parse

RESOLUTION_MAX_AGE = cache.DAY  # how long a resolution is used before it is made again
EDITABLE_SUFFIX = ".editable"
_IMPORTS_TORCH = re.compile(rb"(^|[;:])\s*(from\s+|import\s+([\w. \t]+,\s*)*)torch\b", re.MULTILINE)


@dataclass(frozen=True)
class Options:
    """What the command line says of all the environments of a cell."""

    refresh: bool = False
    in_place: Path | None = None  # the interpreter to install into, under --no-venv
    replayed: SavedLocks | None = None
    report: Path | None = None  # the folder that gets their locks
    editable: bool = False  # install the local packages' folders, in place of their wheels
    build_limits: tuple[str, ...] = ()  # further constraints on the tools of isolated builds


class LocalPackage(NamedTuple):
    """The project itself, or a folder that it needs."""

    folder: Path
    wheel: Wheel | None  # none, if the folder only lists dependencies or is installed with -e


@dataclass(frozen=True)
class Recipe:
    cell: Cell
    label: str  # tells the environment of a suite or a check from the cell's own, whose label is empty
    refresh: bool
    offline: bool
    editable: bool
    base: Interpreter
    in_place: Path | None
    inherits_torch: bool  # from the base interpreter's own packages
    variables: Mapping[str, str]  # with the cell's `env`, and no environment activated
    indexes: Indexes
    requested: CellRequirements
    saved: SavedLock | None  # of a replayed report or a bundle, in place of any resolution
    started: float
    torch: str = ""  # a version that must be kept: the cell's, in a suite's environment
    torch_builds: tuple[Path, ...] = ()  # the folders whose builds need torch, as far as they are known
    indirect: tuple[RequirementLine, ...] = ()  # local packages that only other packages ask for
    for_builds: Mapping[Path, Wheel] = field(default_factory=dict)  # local packages that builds require
    build_tools: Lock | None = None  # torch and the tools to build against, once they are resolved
    build_python: Path | None = None  # an interpreter that has `build_tools`, where one is needed

    @property
    def name(self) -> str:
        """The start of the name of this recipe's environments in the cache."""
        if self.in_place:
            interpreter = files.digest((self.base.path, platform.node()))[:8]
            return "-".join(filter(None, ("in-place", self.label, interpreter)))
        return environment_name(self.cell, self.label)

    def entry_name(self, lock: Lock | None) -> str:
        """Name the environment in the cache. An editable one keeps its path whatever it holds, for IDEs."""
        if self.editable and not self.in_place:
            return self.name + EDITABLE_SUFFIX
        return f"{self.name}-{lock.digest[:8]}" if lock else self.name

    @property
    def uses_existing_packages(self) -> bool:
        """Whether packages are added to an image's own. No lock can then be made beforehand."""
        return bool(self.in_place) or self.inherits_torch

    @property
    def is_isolated(self) -> bool:
        """Whether requirements that come as source are built apart from the environment."""
        return self.cell.settings.build_isolation is not False

    @property
    def settled_torch(self) -> str:
        return self.build_tools.torch if self.build_tools else self.torch

    @property
    def is_bundled(self) -> bool:
        return bool(self.saved and self.saved.is_of_bundle)

    def uv(self, python: Path | None = None) -> Uv:
        """Aim uv at an environment. Without one, it resolves and builds for the base interpreter."""
        uv = Uv(self.base.path, self.variables, self.indexes, self.cell.settings.cutoff)
        uv = replace(uv, config=self.requested.uv.config, offline=self.offline)
        uv = replace(uv, torch_index_variables=tuple(self.cell.settings.variables("torch-index")))
        if python is None:
            return uv
        variables = activated(self.cell, python, self.variables)
        return replace(uv, python=python, variables=variables, isolated=self.is_isolated)

    def lines(self, local: Sequence[LocalPackage]) -> list[RequirementLine]:
        """List what the cell asks for, and then what these local packages ask for in turn."""
        cell, asked = self.cell, self.requested
        project = RequirementLine(".", url=cell.root.as_uri(), extras=asked.extras, source=Source.PROJECT)
        lines = [project] if cell.settings.has_wheel else []
        lines += [*asked.lines, *self.indirect]
        seen = set(lines)
        for line in lines:  # it grows meanwhile
            for package in local:
                if not line.constraint and _is_of(line, package):
                    dependencies = asked.dependencies_of(package.folder, package.wheel, line)
                    new = [dependency for dependency in dependencies if dependency not in seen]
                    seen.update(new)
                    lines += new
        return lines

    def request(self, local: Sequence[LocalPackage] = ()) -> ResolveInput:
        """Ask for all that the environment needs beside the local packages.

        Those are excluded, or a package that depends on one would bring a released copy.
        """
        lines = self.lines(local)
        editable = {line.folder for line in lines if line.editable}
        names = {line.name for line in lines if line.folder and line.folder not in editable}
        names.update(package.wheel.name for package in local if package.wheel)
        names -= {"", *(line.name for line in lines if line.is_explicit_url and not line.folder)}
        if self.torch_builds:
            lines += self._tools_request().lines
        others = (
            line for line in lines if line.editable or line.role is Role.BUILD_CONSTRAINT or not line.folder
        )
        return ResolveInput(tuple(dict.fromkeys(others)), (*sorted(names), *self.requested.uv.excluded))

    def build_tools_request(self) -> ResolveInput:
        """Ask for torch and the build tools. In a cell that names no torch, the requirements decide it."""
        if self.cell.torch:
            return self._tools_request()
        projects = filter(Path.is_file, (folder / "pyproject.toml" for folder in self.torch_builds))
        bounds = [line for file in projects for line in pyproject.dependencies(file) if line.name == "torch"]
        return self.request().plus(self.requested.located(bounds, self.cell.root))

    def is_due(self, request: ResolveInput, resolved_at: float) -> bool:
        """Say whether a resolution of `request` from that time should be made again."""
        is_nightly = self.cell.torch_kind is TorchKind.NIGHTLY
        in_every_run = self.refresh or is_nightly or any(line.is_moving for line in request.lines)
        return resolved_at < self.started - (0 if in_every_run else RESOLUTION_MAX_AGE)

    def is_to_remake(self, installed_at: float) -> bool:
        """Say whether --refresh does away with an environment. Offline, it might not be made again."""
        return self.refresh and not self.offline and installed_at < self.started

    def _tools_request(self) -> ResolveInput:
        tools = [parse(name, "citasks") for name in ("setuptools", "wheel")]
        for folder in self.torch_builds:
            tools += [line for line in self.requested.build_requirements(folder) if not line.folder]
        lines = self.requested.lines
        from_sdk = (line for line in lines if line.source is Source.SDK)
        limits = (line for line in lines if not line.url and (line.specifier or line.options))
        return ResolveInput(
            (
                *(replace(line, strict=True) for line in tools),
                *from_sdk,
                *(replace(line, constraint=True) for line in limits),
            )
        )


def environment_name(cell: Cell, label: str = "") -> str:
    name = f"{cell.root.name[:40]}-{cell.name}-{label}"
    name = name.rstrip("-").lstrip(".")
    if len(name) > host.LONGEST_ENTRY_NAME:
        name = f"{name[: host.LONGEST_ENTRY_NAME - 9]}-{files.digest(name)[:8]}"
    return f"{name}-{files.digest(cell.root)[:8]}"


def make_recipe(cell: Cell, held: ExitStack, label: str, options: Options, torch: str = "") -> Recipe:
    """Gather the recipe. This may create a conda prefix and unpack an SDK, which `held` then keeps."""
    cell.require_its_system()
    settings = cell.settings
    if settings.backend == "conda" or settings.sdk:  # their scripts are for bash
        host.require_posix("`sdk`" if settings.sdk else 'backend = "conda"')
    if cell.torch and not network.bundle():
        settings = settings.required("", "torch-index")
    if settings.backend == "conda" and not options.in_place:
        settings = settings.required("", "conda-packages")
    cell = replace(cell, settings=settings)
    if options.editable and settings.wheel:
        raise UsageError(f"{cell.id} tests a prebuilt `wheel`, so it cannot be editable.", "Drop --editable.")
    variables = inherited_variables(cell)
    given = in_place = options.in_place
    if settings.backend == "conda" and not in_place:
        prefix = conda.prefix(cell.python, settings.conda_packages, variables, held)
        given, variables = host.python_in(prefix), conda.activated(prefix, variables)
    elif settings.conda_packages and not in_place:
        console.warn('`conda-packages` has no effect without backend = "conda"')
    sdk_folder = sdk.unpacked_folder(cell.root, settings.sdk, held)
    variables = sdk.enabled(sdk_folder, settings.sdk, variables)
    sdk_wheels = [read_wheel(path) for path in sdk.wheels(sdk_folder, settings.sdk)]
    inherits_torch = cell.torch_kind is TorchKind.INSTALLED and not any(map(_decides_torch, sdk_wheels))
    base = _find_base_interpreter(cell, given, inherits_torch, variables)
    variables = _apply_cell_variables(
        cell, {name: value for name, value in variables.items() if name != "VIRTUAL_ENV"}
    )
    asked = requested.read(cell, base.release)
    asked = replace(
        asked, lines=(*map(_sdk_line, sdk_wheels), *asked.lines, *map(_build_limit, options.build_limits))
    )
    if bundle := network.bundle():
        places = indexes.of_bundle(bundle)
    else:
        places = indexes.configured(cell.root, asked.lines, variables, asked.uv.config)
        places = locked_versions.with_its_places(places, asked.lock, cell, held)
    return Recipe(
        cell=cell,
        label=label,
        refresh=options.refresh,
        offline=network.is_off(),
        editable=options.editable,
        base=base,
        in_place=in_place.absolute() if in_place else None,
        inherits_torch=inherits_torch,
        variables=variables,
        indexes=places,
        requested=asked,
        saved=saved_lock.find(cell, label, options.replayed),
        started=time.time(),
        torch=torch,
    )


def builds_against_torch(cell: Cell, folder: Path) -> bool:
    """Say whether building a folder needs the cell's own torch, as compiling an extension does."""
    script = folder / "setup.py"
    if cell.settings.build_isolation is not None:
        return not cell.settings.build_isolation
    if cell.torch and script.is_file() and _IMPORTS_TORCH.search(script.read_bytes()):
        return True
    return any(line.name == "torch" for line in pyproject.build_requirements(folder / "pyproject.toml"))


def _is_of(line: RequirementLine, package: LocalPackage) -> bool:
    return line.folder == package.folder or bool(package.wheel and line.name == package.wheel.name)


def inherited_variables(cell: Cell) -> dict[str, str]:
    # nox, tox and images set UV_PROJECT_ENVIRONMENT, and a test's `uv sync` would empty what it names.
    hidden = (*cell.footprint.credentials, "PYTHONHOME", "UV_PROJECT_ENVIRONMENT")
    return host.omit_variables(os.environ, hidden)


def activated(cell: Cell, python: Path, variables: Mapping[str, str]) -> dict[str, str]:
    """Return `variables` as they are once the environment of `python` is activated."""
    found = {name: value for name, value in variables.items() if name != "VIRTUAL_ENV"}
    found["UV_PYTHON"] = str(python)  # an inherited one would send `uv pip install` elsewhere
    if (host.environment_of(python) / "pyvenv.cfg").exists():
        found["VIRTUAL_ENV"] = str(host.environment_of(python))
    found = _apply_cell_variables(cell, found)
    return {
        **found,
        "PATH": os.pathsep.join(
            [*map(str, host.list_program_folders(python)), found.get("PATH", os.defpath)]
        ),
    }


def _apply_cell_variables(cell: Cell, variables: Mapping[str, str]) -> dict[str, str]:
    """Apply the cell's `env` and `unset`, and withhold the secrets that only citasks needs."""
    hidden = (*cell.settings.unset, *cell.footprint.credentials)
    own = {host.spell_variable(name): value for name, value in cell.settings.env.items()}
    return host.omit_variables({**variables, **own}, hidden)


def _find_base_interpreter(
    cell: Cell, given: Path | None, needs_torch: bool, variables: Mapping[str, str]
) -> Interpreter:
    if given:
        found = interpreters.identify(given.absolute())
        if found is None or not found.matches(cell.python):
            actual = found.version if found else "no CPython"
            raise CitasksError(
                f"{cell.id} needs Python {cell.python}, and {given} is {actual}.",
                "Choose the cell that fits this interpreter, or run without --no-venv.",
            )
        return found
    if not needs_torch:
        return interpreters.find(cell.python)
    for found in interpreters.installed(cell.python):
        if probe(found.path, variables).torch["version"]:
            return found
    raise CitasksError(
        f'torch = "installed", and no Python {cell.python} on this host has torch.',
        "Run in the image that brings it, name the wheel that decides it in `sdk.wheels`, or name a version.",
    )


def _decides_torch(wheel: Wheel) -> bool:
    return "torch" in (wheel.name, *(line.name for line in wheel.requires))


def _build_limit(text: str) -> RequirementLine:
    return replace(parse(text, "citasks", constraint=True), role=Role.BUILD_CONSTRAINT)


def _sdk_line(wheel: Wheel) -> RequirementLine:
    return RequirementLine(
        wheel.path.name, "sdk", name=wheel.name, url=wheel.path.as_uri(), source=Source.SDK
    )
