"""Runs a folder's build backend, and keeps the environments of isolated builds."""

import json
import re
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from citasks.core.base import files, host, process
from citasks.core.environment import compiler_cache, requested
from citasks.core.environment.install import build_environment
from citasks.core.environment.lock import Lock
from citasks.core.environment.project_lock import ProjectLock
from citasks.core.environment.recipe import Recipe, activated
from citasks.core.environment.resolve import resolve
from citasks.core.environment.uv import BuildFailed, advice_on_build
from citasks.core.environment.uv_request import ResolveInput
from citasks.core.environment.wheel_metadata import Wheel
from citasks.core.requirements import pyproject
from citasks.core.requirements.lines import RequirementLine, Role, parse

CALLER = Path(__file__).parent.parent / "guest/backend.py"
COULD_NOT_BUILD = "could not build the wheel of"
# Variables that differ between any two commands. Builds do not get them, so no wheel depends on them.
INCIDENTAL = ("_", "PWD", "OLDPWD", "SHLVL", "CITASKS_RUN", process.COMMAND)


@dataclass(frozen=True)
class Backend:
    """The backend of the package in `folder`."""

    recipe: Recipe
    folder: Path
    settings: Sequence[str] = ()  # each as KEY=VALUE

    def call(
        self, python: Path, copy: Path, scratch: Path, *, ask: str = "", into: Path | None = None
    ) -> list[RequirementLine]:
        """Ask what else a build of the kind `ask` requires. If that is nothing, build `into` a folder."""
        file = copy / "pyproject.toml"
        system = pyproject.read_table(file, "build-system") if file.is_file() else {}
        order = {
            "backend": system.get("build-backend", "setuptools.build_meta:__legacy__"),
            "path": system.get("backend-path", []),
            "settings": self._join_settings(),
            "ask": ask and f"get_requires_for_build_{ask}",
            "into": into and str(into),
        }
        variables = variables_of_builds(self.recipe) | self._read_uv_table("extra-build-variables")
        variables |= host.OUTPUT_VARIABLES
        variables = compiler_cache.enabled(
            activated(self.recipe.cell, python, variables), scratch / "compilers"
        )
        # An enclosing repository is not the project's, and the cache may lie in one.
        variables["GIT_CEILING_DIRECTORIES"] = str(scratch)
        answer = scratch / "requirements.json"
        answer.write_text("[]")
        completed = process.run(
            [python, CALLER, json.dumps(order), answer],
            cwd=copy,
            env=variables,
            timeout=None,
            check=False,
            doing=f"building {self.folder.name}",
        )
        if not completed.ok or (into and answer.read_text() == "[]" and not any(into.glob("*.whl"))):
            lines = [f"  {line}" for line in completed.output.splitlines()[-process.SHOWN_LINES :]]
            cause = "\n".join([f"{order['backend']} {COULD_NOT_BUILD} {self.folder}:", *lines])
            raise BuildFailed(cause, _advise_on_failure(completed.output))
        return [parse(text, order["backend"]) for text in json.loads(answer.read_text())]

    def isolated_lock(self, request: ResolveInput) -> Lock:
        """Resolve what `isolated_request` gave, with nothing of the cell's."""
        if all(line.constraint or not line.is_requirement for line in request.lines):
            return Lock(())
        return resolve(_without_the_cell(self.recipe), request)

    def isolated_environment(self, more: Sequence[RequirementLine], held: ExitStack) -> Path:
        """Make or reuse the environment for the build's requirements and `more`. Return its interpreter."""
        recipe, wheels = self.recipe, [wheel for _, wheel in self._local_requirements().values()]
        # The name does not follow the lock, as a compiler's cache goes by the paths of the headers.
        asked = (self.folder, recipe.base.path, [line.text for line in more], recipe.cell.settings.as_of)
        name = f"build-{files.digest(asked)[:8]}-{files.digest(recipe.cell.root)[:8]}"
        request = self.isolated_request(more)
        lock = self.isolated_lock(request)
        return build_environment(_without_the_cell(recipe), lock, request, name, held, wheels)

    def isolated_request(self, more: Sequence[RequirementLine]) -> ResolveInput:
        """Ask for what the build requires. What a local package requires stands in for that package."""
        recipe = self.recipe
        lines = pyproject.build_requirements(self.folder / "pyproject.toml")
        lines += [*recipe.requested.extra_build_requirements(pyproject.name_of(self.folder)), *more]
        lines = [line for line in lines if line.applies(recipe.base.release)]
        local = self._local_requirements()
        for line in [line for line in lines if line.name in local]:
            lines += recipe.requested.dependencies_of(*local[line.name], line)
        lines = [line for line in lines if line.name not in local]
        limits = [line for line in build_limits(recipe, self.folder).lines if line.name not in local]
        limits += requested.limits_in_variable(recipe.cell, "UV_BUILD_CONSTRAINT", Role.BUILD_CONSTRAINT)
        constraints = [replace(line, role=Role.CONSTRAINT) for line in limits]
        options = [line for line in recipe.requested.lines if not line.is_requirement]
        return ResolveInput((*lines, *limits, *constraints, *options), tuple(local))

    def _local_requirements(self) -> dict[str, tuple[Path, Wheel]]:
        folders = {line.folder for line in self.recipe.requested.build_requirements(self.folder)}
        built = self.recipe.for_builds.items()
        return {wheel.name: (folder, wheel) for folder, wheel in built if folder in folders}

    def _join_settings(self) -> dict[str, Any] | None:
        """Join uv's settings and the requirement's own. A key that is given twice has a list."""
        values: dict[str, list[str]] = {}
        pairs: list[tuple[str, Any]] = []
        for setting in self.settings:
            key, _, value = setting.partition("=")
            pairs.append((key, value))
        pairs += self._read_uv_table("config-settings-package").items()
        pairs += self.recipe.requested.uv.config.table.get("config-settings", {}).items()
        for key, value in pairs:
            values.setdefault(key, []).extend(value if isinstance(value, list) else [value])
        return {key: given[0] if len(given) == 1 else given for key, given in values.items()} or None

    def _read_uv_table(self, key: str) -> dict[str, Any]:
        return dict(self.recipe.requested.uv_setting_for(pyproject.name_of(self.folder), key) or {})


def variables_of_builds(recipe: Recipe) -> dict[str, str]:
    return {name: value for name, value in recipe.variables.items() if name not in INCIDENTAL}


def build_limits(recipe: Recipe, folder: Path) -> ResolveInput:
    """Gather the project's constraints on builds, and the sources of this folder's build requirements."""
    limits = [line for line in recipe.requested.lines if line.role is Role.BUILD_CONSTRAINT]
    for line in recipe.requested.build_requirements(folder):
        if not line.url:
            continue
        wheel = recipe.for_builds.get(line.folder) if line.folder else None
        if wheel:
            line = replace(line, name=wheel.name, url=wheel.path.as_uri())
        if line.local_path or not recipe.is_bundled:  # a bundle has the others by name
            limits.append(replace(line, constraint=True, role=Role.BUILD_CONSTRAINT))
    return ResolveInput(tuple(limits))


def _advise_on_failure(output: str) -> str:
    if re.search(r"No such file|not exist|not found|Cannot access", output, re.IGNORECASE):
        return (
            "The build gets a copy of the project folder, without what git ignores outside the package. "
            "If it needs more, build the wheel yourself and name it in `wheel`."
        )
    return advice_on_build(output)


def _without_the_cell(recipe: Recipe) -> Recipe:
    """Keep the indexes and dates, and leave out the cell's torch, its locks and its rules."""
    settings = replace(recipe.cell.settings, drop=(), resolve="newest", backend="uv", build_isolation=None)
    settings = replace(settings, env={}, unset=(), sdk=None)  # the recipe's variables have them already
    return replace(
        recipe,
        cell=replace(recipe.cell, axes={"python": recipe.cell.python}, settings=settings),
        requested=replace(recipe.requested, lines=(), lock=ProjectLock()),
        started=0 if recipe.offline else recipe.started,  # so that no resolution is due
        inherits_torch=False,
        saved=None,
        torch="",
        build_tools=None,
        build_python=None,
    )
