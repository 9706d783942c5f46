"""Everything that goes into an environment, gathered without installing anything."""

import os
import platform
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from citasks import console, files
from citasks.config.model import Cell
from citasks.environment import conda, indexes, interpreters, proof, resolution, sdk, sources, wheels, wishes
from citasks.environment.interpreters import Interpreter
from citasks.environment.sources import Sources
from citasks.environment.uv import Request, Uv
from citasks.environment.wishes import RequestedPackages
from citasks.errors import CitasksError
from citasks.requirements.lines import RequirementLine
from citasks.version import VERSION


@dataclass(frozen=True)
class Recipe:
    cell: Cell
    entry: Path  # in the cache: the environment, or only its stamp if it is made in place
    base: Interpreter
    in_place: bool
    inherits_torch: bool  # from the base interpreter's own packages
    uv: Uv
    wishes: RequestedPackages
    sources: Sources | None  # of the wheel that is to be built
    prebuilt: Path | None
    torch: str  # a version that is settled already: that of the cell, in a suite's environment

    @property
    def python(self) -> Path:
        return self.uv.python

    @property
    def variables(self) -> Mapping[str, str]:
        return self.uv.variables

    def resolution_key(self, wanted: Request) -> str:
        host = (self.base.version, platform.system(), platform.machine(), platform.libc_ver())
        local = [_fingerprint(path, self.cell) for path in self.wishes.local_paths]
        identity = resolution.identity(self.cell, self.uv, wanted)
        return files.digest(VERSION, host, self.torch, local, self.uv.indexes.local_files(), identity)

    def dependencies_key(self) -> str:
        """Of all but the project's wheel."""
        settings = self.cell.settings
        return files.digest(
            self.resolution_key(Request(self.wishes.lines)),
            (self.base.path, self.wishes.extras, self.variables.get("PYTHONPATH")),
            (settings.env, settings.unset, settings.imports, settings.uninstall, settings.build_isolation),
            (settings.package, settings.sdk, settings.post_install),
            [_fingerprint(script, self.cell) for script in _scripts(self.cell)],
        )

    def wheel_key(self) -> str:
        if self.sources is None:
            return _fingerprint(self.prebuilt, self.cell) if self.prebuilt else ""
        settings = self.cell.settings
        tools = (self.base.path, self.base.version, settings.as_of, settings.env, settings.sdk)
        return files.digest(wheels.inputs(self.sources, self.variables), tools, settings.build_isolation)


def make_recipe(cell: Cell, held: ExitStack, *, label: str, in_place: Path | None, torch: str = "") -> Recipe:
    """`held` keeps the conda prefix and the SDK from being pruned."""
    settings = cell.settings
    variables = inherited_variables(cell)
    prefix = None
    if settings.backend == "conda" and not in_place:
        prefix = held.enter_context(conda.prefix(cell.python, settings.conda_packages, variables))
        variables = conda.activated(prefix, variables)
    elif settings.conda_packages and not in_place:
        console.warn('`conda-packages` has no effect without backend = "conda"')
    sdk_folder = held.enter_context(sdk.unpacked(cell.root, settings.sdk))
    variables = sdk.enabled(sdk_folder, settings.sdk, variables)
    brought = sdk.wheels(sdk_folder, settings.sdk)
    inherits_torch = cell.torch == "installed" and not any(map(_decides_torch, brought))
    base = _base(cell, in_place or (prefix and prefix / "bin/python"), inherits_torch, variables)
    name = f"in-place-{label}" if in_place else f"{cell.root.name[:40]}-{cell.name}-{label}"
    where = (base.path, platform.node()) if in_place else cell.root
    entry = files.cache_folder("environments") / f"{name.rstrip('-').lstrip('.')}-{files.digest(where)[:8]}"
    python = in_place.absolute() if in_place else entry / "bin/python"
    variables = activated(cell, python, variables, is_venv=not in_place)
    asked = wishes.gather(cell)
    sdk_lines = (
        RequirementLine(path.name, "sdk", name=wheels.name_of(path), url=path.as_uri()) for path in brought
    )
    asked = RequestedPackages(
        (*sdk_lines, *wishes.applicable(asked.lines, wishes.markers_for(base.version))), asked.extras
    )
    found = indexes.configured(cell.root, asked.lines, variables)
    return Recipe(
        cell=cell,
        entry=entry,
        base=base,
        in_place=bool(in_place),
        inherits_torch=inherits_torch,
        uv=Uv(python, variables, found, settings.as_of, settings.build_isolation is not False),
        wishes=asked,
        sources=sources.of_project(cell) if settings.package and not settings.wheel else None,
        prebuilt=sdk.one_match(cell.root, settings.wheel, "wheel") if settings.wheel else None,
        torch=torch,
    )


def inherited_variables(cell: Cell) -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in (*cell.withheld, "PYTHONHOME")}


def activated(
    cell: Cell, python: Path, variables: Mapping[str, str], *, is_venv: bool = False
) -> dict[str, str]:
    found = {name: value for name, value in variables.items() if name != "VIRTUAL_ENV"}
    found["UV_PYTHON"] = str(python)  # an inherited one would send `uv pip install` elsewhere
    if is_venv or (python.parent.parent / "pyvenv.cfg").exists():
        found["VIRTUAL_ENV"] = str(python.parent.parent)
    found |= cell.settings.env
    found["PATH"] = os.pathsep.join([str(python.parent), found.get("PATH", os.defpath)])
    return {
        name: value for name, value in found.items() if name not in (*cell.settings.unset, *cell.withheld)
    }


def _base(cell: Cell, given: Path | None, needs_torch: bool, variables: Mapping[str, str]) -> Interpreter:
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
        if proof.probe(found.path, variables).torch["version"]:
            return found
    raise CitasksError(
        f'torch = "installed", and no Python {cell.python} on this host has torch.',
        "Run in the image that brings it, name the wheel that decides it in `sdk.wheels`, or name a version.",
    )


def _decides_torch(wheel: Path) -> bool:
    found = wheels.read(wheel)
    return "torch" in (found.name, *(line.name for line in found.requires))


def _scripts(cell: Cell) -> list[Path]:
    """The files that `post-install` names: an edit to one must run it again."""
    paths = (cell.root / word for command in cell.settings.post_install for word in command)
    return [path for path in paths if os.path.isfile(path)]  # noqa: PTH113 (a word may be too long for a path)


def _fingerprint(path: Path, cell: Cell) -> str:
    if path.is_dir():
        return (sources.of_project(cell) if path == cell.root else sources.of_folder(path)).fingerprint
    return Sources(path.parent, (path.name,)).fingerprint if path.exists() else ""
