"""Gathers everything that goes into an environment, without resolving or installing anything."""

import os
import platform
import re
import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote

from citasks import cache, console, files
from citasks.config.hosts import path_in
from citasks.config.model import Cell
from citasks.environment import conda, indexes, interpreters, sdk, sources
from citasks.environment.indexes import Indexes
from citasks.environment.interpreters import Interpreter
from citasks.environment.lock import Lock
from citasks.environment.prove import probe
from citasks.environment.sources import Sources
from citasks.environment.uv import Request, Uv
from citasks.environment.wheel_metadata import Wheel, read_wheel
from citasks.errors import CitasksError
from citasks.requirements import pyproject
from citasks.requirements.lines import RequirementLine, Source, parse
from citasks.requirements.reading import follow, read_file
from citasks.torch_releases import TorchKind

RESOLUTION_MAX_AGE = cache.DAY  # how long a resolution is used before it is made again
_IMPORTS_TORCH = re.compile(rb"(^|[;:])\s*(from\s+|import\s+([\w. \t]+,\s*)*)torch\b", re.MULTILINE)


@dataclass(frozen=True)
class RequestedPackages:
    """What a cell's configuration asks for, before `drop` and the cell's torch are applied."""

    lines: tuple[RequirementLine, ...]
    extras: tuple[str, ...]  # of the project's wheel


@dataclass(frozen=True)
class Recipe:
    cell: Cell
    label: str  # tells the environment of a suite or a check from the cell's own, whose label is empty
    refresh: bool
    base: Interpreter
    in_place: Path | None  # the interpreter to install into, under --no-venv
    inherits_torch: bool  # from the base interpreter's own packages
    builds_against_torch: bool
    variables: Mapping[str, str]  # with the cell's `env`, and no environment activated
    indexes: Indexes
    requested: RequestedPackages
    local_fingerprints: tuple[str, ...]  # of the folders and files that are requested by path
    sources: Sources | None  # of the wheel that is to be built
    prebuilt: Path | None
    started: float
    torch: str = ""  # a version that must be kept: the cell's, in a suite's environment
    build_tools: Lock | None = None  # torch and the tools to build against, once they are resolved
    build_python: Path | None = None  # an interpreter that has those, where one is needed

    @property
    def name(self) -> str:
        """The start of the name of this recipe's environments in the cache."""
        cell = self.cell
        name = (
            f"in-place-{self.label}" if self.in_place else f"{cell.root.name[:40]}-{cell.name}-{self.label}"
        )
        where = (self.base.path, platform.node()) if self.in_place else cell.root
        return f"{name.rstrip('-').lstrip('.')}-{files.digest(where)[:8]}"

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

    def uv(self, python: Path | None = None) -> Uv:
        """Aim uv at an environment. Without one, it resolves and builds for the base interpreter."""
        as_of = self.cell.settings.as_of
        if python is None:
            return Uv(self.base.path, self.variables, self.indexes, as_of)
        return Uv(python, activated(self.cell, python, self.variables), self.indexes, as_of, self.is_isolated)

    def required_by(self, wheel: Wheel | None) -> list[RequirementLine]:
        """List the wheel's dependencies. A line such as `thing[test]` asks for the wheel's extras too."""
        if wheel is None:
            return []
        named = (extra for line in self.requested.lines if line.name == wheel.name for extra in line.extras)
        return wheel.dependencies((*self.requested.extras, *named), self.base.version)

    def request(self, wheel: Wheel | None) -> Request:
        """Ask for all that the environment needs beside `wheel`.

        The project itself is excluded, or a package that depends on it would bring a released copy.
        """
        tools = self._tools_request().lines if self.builds_against_torch else ()
        lines = dict.fromkeys((*self.requested.lines, *self.required_by(wheel), *tools))
        return Request(tuple(lines), (wheel.name,) if wheel else ())

    def build_tools_request(self) -> Request:
        """Ask for torch and the build tools. In a cell that names no torch, the requirements decide it."""
        return self._tools_request() if self.cell.torch else self.request(None)

    def is_due(self, request: Request, resolved_at: float) -> bool:
        """Say whether a resolution of `request` from that time must be made again."""
        is_nightly = self.cell.torch_kind is TorchKind.NIGHTLY
        in_every_run = self.refresh or is_nightly or any(line.is_moving for line in request.lines)
        return resolved_at < self.started - (0 if in_every_run else RESOLUTION_MAX_AGE)

    def _tools_request(self) -> Request:
        tools = [parse(name, "citasks") for name in ("setuptools", "wheel")]
        if self.sources:
            tools += pyproject.build_requirements(self.cell.root / "pyproject.toml")
        lines = self.requested.lines
        from_sdk = (line for line in lines if line.source is Source.SDK)
        limits = (line for line in lines if not line.url and (line.specifier or line.options))
        return Request(
            (
                *(replace(line, strict=True) for line in tools),
                *from_sdk,
                *(replace(line, constraint=True) for line in limits),
            )
        )


def make_recipe(
    cell: Cell, held: ExitStack, *, label: str, refresh: bool, in_place: Path | None, torch: str = ""
) -> Recipe:
    """Gather the recipe. This may create a conda prefix and unpack an SDK, which `held` then keeps."""
    settings = cell.settings
    variables = inherited_variables(cell)
    given = in_place
    if settings.backend == "conda" and not in_place:
        prefix = conda.prefix(cell.python, settings.conda_packages, variables, held)
        given, variables = prefix / "bin/python", conda.activated(prefix, variables)
    elif settings.conda_packages and not in_place:
        console.warn('`conda-packages` has no effect without backend = "conda"')
    sdk_folder = sdk.unpack(cell.root, settings.sdk, held)
    variables = sdk.enabled(sdk_folder, settings.sdk, variables)
    sdk_wheels = [read_wheel(path) for path in sdk.wheels(sdk_folder, settings.sdk)]
    inherits_torch = cell.torch_kind is TorchKind.INSTALLED and not any(map(_decides_torch, sdk_wheels))
    base = _base_interpreter(cell, given, inherits_torch, variables)
    variables = _configured(cell, {name: value for name, value in variables.items() if name != "VIRTUAL_ENV"})
    requested = requested_packages(cell)
    lines = (*map(_sdk_line, sdk_wheels), *(line for line in requested.lines if line.applies(base.version)))
    local_paths = (Path(unquote(line.url[7:])) for line in lines if line.url.startswith("file://"))
    return Recipe(
        cell=cell,
        label=label,
        refresh=refresh,
        base=base,
        in_place=in_place.absolute() if in_place else None,
        inherits_torch=inherits_torch,
        builds_against_torch=builds_against_torch(cell),
        variables=variables,
        indexes=indexes.configured(cell.root, lines, variables),
        requested=replace(requested, lines=lines),
        local_fingerprints=tuple(sources.fingerprint(path, cell) for path in local_paths),
        sources=sources.of_project(cell) if settings.package and not settings.wheel else None,
        prebuilt=files.one_match(cell.root, settings.wheel, "wheel") if settings.wheel else None,
        started=time.time(),
        torch=torch,
    )


def requested_packages(cell: Cell, *, offline: bool = False) -> RequestedPackages:
    """Read all that the cell asks for. With `offline`, includes that are URLs are not followed."""
    settings, project = cell.settings, cell.root / "pyproject.toml"
    has_wheel = bool(settings.package or settings.wheel)
    lines = [line for name in settings.requirements for line in read_file(cell.root / name, offline=offline)]
    lines += follow(
        [parse(text, "install", source=Source.INSTALL) for text in settings.install],
        cell.root,
        offline=offline,
    )
    lines += pyproject.groups(project, settings.groups)
    if settings.extras and not has_wheel:
        lines += pyproject.dependencies(project, settings.extras)
    lines += [parse(text, "pin", constraint=True, source=Source.PIN) for text in settings.pin]
    lines += [parse(name, "citasks") for name in _suite_tools(cell)]
    lines = [_anchored(line, cell.root) for line in lines if line.text]
    # `-e .[test]` would put the checkout in place of the wheel.
    own = [line for line in lines if has_wheel and line.url == cell.root.resolve().as_uri()]
    extras = (*settings.extras, *(extra for line in own for extra in line.extras))
    return RequestedPackages(tuple(line for line in lines if line not in own), extras)


def builds_against_torch(cell: Cell) -> bool:
    """Say whether building needs the cell's own torch, as compiling an extension does."""
    settings, script = cell.settings, cell.root / "setup.py"
    if settings.build_isolation is not None:
        return not settings.build_isolation
    if not cell.torch or not settings.package or settings.wheel:
        return False
    if script.is_file() and _IMPORTS_TORCH.search(script.read_bytes()):
        return True
    return any(line.name == "torch" for line in pyproject.build_requirements(cell.root / "pyproject.toml"))


def inherited_variables(cell: Cell) -> dict[str, str]:
    # nox, tox and images set the last, with which a test's `uv sync` would empty the caller's environment.
    hidden = (*cell.withheld, "PYTHONHOME", "UV_PROJECT_ENVIRONMENT")
    return {name: value for name, value in os.environ.items() if name not in hidden}


def activated(cell: Cell, python: Path, variables: Mapping[str, str]) -> dict[str, str]:
    """Return `variables` as they are once the environment of `python` is activated."""
    found = {name: value for name, value in variables.items() if name != "VIRTUAL_ENV"}
    found["UV_PYTHON"] = str(python)  # an inherited one would send `uv pip install` elsewhere
    if (python.parent.parent / "pyvenv.cfg").exists():
        found["VIRTUAL_ENV"] = str(python.parent.parent)
    found = _configured(cell, found)
    return {**found, "PATH": os.pathsep.join([str(python.parent), found.get("PATH", os.defpath)])}


def _configured(cell: Cell, variables: Mapping[str, str]) -> dict[str, str]:
    """Apply the cell's `env` and `unset`, and withhold the secrets that only citasks needs."""
    hidden = (*cell.settings.unset, *cell.withheld)
    return {name: value for name, value in {**variables, **cell.settings.env}.items() if name not in hidden}


def _base_interpreter(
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


def _sdk_line(wheel: Wheel) -> RequirementLine:
    return RequirementLine(
        wheel.path.name, "sdk", name=wheel.name, url=wheel.path.as_uri(), source=Source.SDK
    )


def _suite_tools(cell: Cell) -> list[str]:
    """Name the tools that the suites need. Without pip, a `pip install` would reach some other Python."""
    commands = [suite.command for suite in cell.suites if suite.command]
    wanted = {
        "pytest": any(suite.pytest is not None for suite in cell.suites),
        "coverage": any(suite.coverage for suite in cell.suites),
        "pip": bool(cell.settings.post_install) or any("pip" in command for command in commands),
    }
    return [name for name, needed in wanted.items() if needed]


def _anchored(line: RequirementLine, root: Path) -> RequirementLine:
    """Make a path absolute. pip takes it as relative to where it runs, which is the project's root."""
    if not line.is_path:
        return line
    return replace(line, url=path_in(root, line.url.removeprefix("file:")).resolve().as_uri())
