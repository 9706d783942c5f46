"""Provides the wheels under test: the project's, and those of the local folders that it needs."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from citasks.core.base import console, files, process
from citasks.core.base.errors import CitasksError, UsageError
from citasks.core.config.variables import require
from citasks.core.environment import editable, sources
from citasks.core.environment.backend import Backend, variables_of_builds
from citasks.core.environment.install import build_environment
from citasks.core.environment.recipe import LocalPackage, Recipe, builds_against_torch
from citasks.core.environment.resolve import resolve
from citasks.core.environment.sources import Sources
from citasks.core.environment.wheel_cache import wheel_of
from citasks.core.environment.wheel_metadata import Wheel, check_package, read_wheel
from citasks.core.requirements import uv_settings
from citasks.core.requirements.lines import RequirementLine, Source

LONG_BUILD_SECONDS = 30


def build(
    recipe: Recipe, with_torch: Callable[[Recipe], Recipe], held: ExitStack
) -> tuple[Recipe, list[LocalPackage]]:
    """Build each local package that is asked for, also by another one.

    `with_torch` settles the torch and the tools for `recipe.torch_builds`. The returned recipe has them.
    """
    cell = recipe.cell
    local: list[LocalPackage] = []
    if not recipe.is_isolated and not recipe.torch_builds:  # any requirement may then build against it
        recipe = with_torch(replace(recipe, torch_builds=(cell.root,)))
    while line := _next_folder(recipe, local):
        folder, wheel = line.folder, None
        assert folder
        is_project = folder == cell.root and cell.settings.has_wheel
        if is_project and cell.settings.wheel:
            path = files.one_match(cell.root, require(cell.settings.wheel, "wheel"), "wheel")
            wheel = read_wheel(path)
        elif is_project or not (line.editable or line.virtual or uv_settings.is_virtual(folder)):
            recipe, wheel = _provide_wheel(recipe, (line,), local, with_torch, held)
        if wheel and is_project:
            check_package(wheel, cell)
        local.append(LocalPackage(folder, wheel))
    _check_bounds(recipe, local)
    return recipe, local


def _provide_wheel(
    recipe: Recipe,
    chain: tuple[RequirementLine, ...],
    others: Sequence[LocalPackage],
    with_torch: Callable[[Recipe], Recipe],
    held: ExitStack,
) -> tuple[Recipe, Wheel]:
    """Provide the wheel of the last line in `chain`. Each line before it requires the next for its build."""
    line, folder = chain[-1], chain[-1].folder
    assert folder
    if folder in (earlier.folder for earlier in chain[:-1]):
        raise UsageError(f"The build of {folder} requires that package itself.", "Remove that requirement.")
    for needed in recipe.requested.build_requirements(folder):
        if needed.folder and needed.folder not in recipe.for_builds:
            recipe, wheel = _provide_wheel(recipe, (*chain, needed), (), with_torch, held)
            recipe = replace(recipe, for_builds={**recipe.for_builds, needed.folder: wheel})
    if builds_against_torch(recipe.cell, folder) and folder not in recipe.torch_builds:
        recipe = with_torch(replace(recipe, torch_builds=(*recipe.torch_builds, folder)))
    found = sources.of_local(folder, recipe.cell)
    others = [*others, *(LocalPackage(*pair) for pair in recipe.for_builds.items())]
    if recipe.editable and len(chain) == 1:
        return recipe, editable.describe(
            recipe, found, lambda: _build_or_reuse(recipe, line, found, others, held)
        )
    return recipe, _build_or_reuse(recipe, line, found, others, held)


def _next_folder(recipe: Recipe, local: Sequence[LocalPackage]) -> RequirementLine | None:
    """Find a line whose folder is yet to be built. The project comes late, as its build may import others."""
    lines = recipe.lines(local)
    done = {package.folder for package in local}
    settled = {
        *map(canonicalize_name, recipe.cell.settings.drop),
        *(package.wheel.name for package in local if package.wheel),
    }
    settled.update(line.name for line in lines if line.is_explicit_url and not line.folder)
    settled.discard("")
    waiting = [
        line
        for line in lines
        if line.folder and not line.constraint and line.folder not in done and line.name not in settled
    ]
    for line in waiting:
        if line.folder and not line.folder.is_dir():
            raise UsageError(
                f"{line.origin} asks for the folder {line.folder}, which does not exist.",
                "Correct the path, or check out the submodule.",
            )
    return min(waiting, key=lambda line: (line.folder == recipe.cell.root, not line.editable), default=None)


def _check_bounds(recipe: Recipe, local: Sequence[LocalPackage]) -> None:
    """Raise if `pin` or `install` demands another version of a local package. uv never sees those lines."""
    wheels = {
        package.wheel.name: package.wheel
        for package in local
        if package.wheel and package.folder != recipe.cell.root
    }
    for line in recipe.requested.lines:
        if line.source in (Source.PIN, Source.INSTALL) and line.name in wheels:
            version = wheels[line.name].path.name.split("-")[1]
            if not SpecifierSet(line.specifier).contains(version, prereleases=True):
                raise CitasksError(
                    f"`{line.origin}` asks for {line.text}, and the checkout has {line.name} {version}.",
                    "To test against a release, give its wheel's URL in `install`.",
                )


def _build_or_reuse(
    recipe: Recipe, line: RequirementLine, found: Sources, others: Sequence[LocalPackage], held: ExitStack
) -> Wheel:
    """Build a wheel, unless this command has one that fits. With `reuse-wheel`, any command's serves."""
    cell, folder = recipe.cell, found.root
    backend = Backend(recipe, folder, line.values("--config-settings"))
    wheels = list({wheel.name: wheel for _, wheel in others if wheel}.values())
    is_isolated = folder not in recipe.torch_builds

    def build_copy(copy: Path, scratch: Path, into: Path) -> None:
        started = time.monotonic()
        with ExitStack() as in_use:
            if is_isolated:
                python = backend.isolated_environment((), in_use)
                more = backend.call(python, copy, scratch, ask="wheel", into=into)
                if more:
                    backend.call(backend.isolated_environment(more, in_use), copy, scratch, into=into)
            else:
                backend.call(
                    _provide_python_with_torch(recipe, others, wheels, in_use), copy, scratch, into=into
                )
        if time.monotonic() - started > LONG_BUILD_SECONDS and not cell.settings.reuse_wheel:
            _advise_on_long_builds()

    if is_isolated:
        lock = backend.isolated_lock(backend.isolated_request(()))
        wheels = list(recipe.for_builds.values())
    elif recipe.uses_existing_packages:
        assert recipe.build_tools
        lock = recipe.build_tools
    else:
        lock = resolve(recipe, recipe.request(others))
    key = files.digest(
        "" if cell.settings.reuse_wheel else process.command_name(),
        (variables_of_builds(recipe), backend.settings, recipe.requested.uv.config.identity),
        (recipe.base.version, lock.digest, sorted(wheel.fingerprint for wheel in wheels)),
    )
    target = files.digest(folder, recipe.base.path, None if is_isolated else (cell.torch, cell.build))
    return wheel_of(found, f"{target[:8]}-{files.digest(cell.root)[:8]}", key, build_copy, held)


def _provide_python_with_torch(
    recipe: Recipe, others: Sequence[LocalPackage], wheels: Sequence[Wheel], held: ExitStack
) -> Path:
    """Provide all the cell's requirements, since a setup.py that imports torch often imports those too."""
    if not recipe.uses_existing_packages:
        lock = resolve(recipe, recipe.request(others))
        return build_environment(recipe, lock, recipe.request(), f"{recipe.name}.build", held, wheels)
    assert recipe.build_python
    if recipe.for_builds:
        recipe.uv(recipe.build_python).install_wheels([wheel.path for wheel in recipe.for_builds.values()])
    return recipe.build_python


@cache
def _advise_on_long_builds() -> None:
    console.note(
        "The wheel is built in every run. With ccache or sccache on PATH, only edited code is compiled. "
        "If the build reads nothing but the sources and the variables, set reuse-wheel = true."
    )
