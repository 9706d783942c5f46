"""Provides the wheels under test: the project's, and those of the local folders that it needs."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from citasks import files
from citasks.config.variables import require_in_glob
from citasks.environment import editable, sources
from citasks.environment.install import build_environment
from citasks.environment.lock import public_url
from citasks.environment.recipe import LocalPackage, Recipe, builds_against_torch
from citasks.environment.resolve import fingerprints, resolve
from citasks.environment.sources import Sources
from citasks.environment.uv_request import Request, uv_input
from citasks.environment.wheel_cache import wheel_of
from citasks.environment.wheel_metadata import Wheel, check_package, read_wheel
from citasks.errors import CitasksError, UsageError
from citasks.masking import without_credentials
from citasks.requirements import uv_settings
from citasks.requirements.lines import RequirementLine, Role, Source

COMPILER_VARIABLES = (
    *("CC", "CXX", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS"),
    *("CUDA_HOME", "TORCH_CUDA_ARCH_LIST", "PYTORCH_ROCM_ARCH"),
)
BACKEND_PREFIXES = ("CMAKE_", "SKBUILD_", "SETUPTOOLS_SCM_", "HATCH_BUILD_", "PDM_BUILD_", "PBR_")
# These end up in an extension, also where only a helper module of the build imports them.
BUILT_INTO: set[str] = {"numpy", "pybind11", "nanobind", "cython"}
PACKING = {"setuptools", "wheel", "packaging", "ninja", "cmake"}  # whose releases need no new build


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
        is_own = folder == cell.root and cell.settings.has_wheel
        if is_own and cell.settings.wheel:
            path = files.one_match(cell.root, require_in_glob(cell.settings.wheel, "wheel"), "wheel")
            wheel = read_wheel(path)
        elif is_own or not (line.editable or line.virtual or uv_settings.is_virtual(folder)):
            recipe, wheel = _wheel(recipe, (line,), local, with_torch, held)
        if wheel and is_own:
            check_package(wheel, cell)
        local.append(LocalPackage(folder, wheel))
    _check_bounds(recipe, local)
    return recipe, local


def _wheel(
    recipe: Recipe,
    chain: tuple[RequirementLine, ...],
    others: Sequence[LocalPackage],
    with_torch: Callable[[Recipe], Recipe],
    held: ExitStack,
) -> tuple[Recipe, Wheel]:
    """Provide the wheel of the last line in `chain`. Each line before it requires the next for its build."""
    line, folder = chain[-1], chain[-1].folder
    assert folder
    if folder in (each.folder for each in chain[:-1]):
        raise UsageError(f"The build of {folder} requires that package itself.", "Remove that requirement.")
    for needed in recipe.requested.build_requirements(folder):
        if needed.folder and needed.folder not in recipe.for_builds:
            recipe, wheel = _wheel(recipe, (*chain, needed), (), with_torch, held)
            recipe = replace(recipe, for_builds={**recipe.for_builds, needed.folder: wheel})
    if builds_against_torch(recipe.cell, folder) and folder not in recipe.torch_builds:
        recipe = with_torch(replace(recipe, torch_builds=(*recipe.torch_builds, folder)))
    found = sources.of_local(folder, recipe.cell)
    others = [*others, *(LocalPackage(*pair) for pair in recipe.for_builds.items())]
    provide = editable.described if recipe.editable and len(chain) == 1 else wheel_of
    return recipe, provide(
        found, _key(recipe, line, found, others), partial(_build, recipe, line, others), held
    )


def _next_folder(recipe: Recipe, local: Sequence[LocalPackage]) -> RequirementLine | None:
    """Find a line whose folder is yet to be built. The project comes late, as its build may import others."""
    lines = recipe.lines(local)
    done = {each.folder for each in local}
    settled = {
        *map(canonicalize_name, recipe.cell.settings.drop),
        *(each.wheel.name for each in local if each.wheel),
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
    wheels = {each.wheel.name: each.wheel for each in local if each.wheel and each.folder != recipe.cell.root}
    for line in recipe.requested.lines:
        if line.source in (Source.PIN, Source.INSTALL) and (wheel := wheels.get(line.name)):
            version = wheel.path.name.split("-")[1]
            if not SpecifierSet(line.specifier).contains(version, prereleases=True):
                raise CitasksError(
                    f"`{line.origin}` asks for {line.text}, and the checkout has {line.name} {version}.",
                    "To test against a release, give its wheel's URL in `install`.",
                )


def _key(recipe: Recipe, line: RequirementLine, found: Sources, others: Sequence[LocalPackage]) -> str:
    settings = recipe.cell.settings
    return files.digest(
        variables_read_by(found.build_script, recipe.variables),
        (recipe.base.path, recipe.base.version, line.values("--config-settings")),
        (settings.as_of, settings.env, settings.sdk, settings.build_isolation),
        recipe.requested.uv.config.identity,
        _built_against(recipe, found, others) if found.root in recipe.torch_builds else None,
        without_credentials(str([uv_input(each) for each in build_limits(recipe, found.root).lines])),
        fingerprints(recipe, build_limits(recipe, found.root).lines),
    )


def _built_against(recipe: Recipe, found: Sources, others: Sequence[LocalPackage]) -> object:
    """Describe torch, and the other packages whose headers or values a build without isolation may take in.

    Those are what it requires or its scripts import. All of them would mean a compilation at every update.
    """
    imported = re.findall(r"(?:\bfrom|\bimport|find_package\() *(\w+(?:, *\w+)*)", found.build_script)
    names = {canonicalize_name(name.strip()) for each in imported for name in each.split(",")} | BUILT_INTO
    names.update(line.name for line in recipe.requested.build_requirements(found.root))
    lock = recipe.build_tools if recipe.uses_existing_packages else resolve(recipe, recipe.request(others))
    assert lock
    packages = [
        (each.name, each.version, public_url(each.url))
        for each in lock.packages
        if each.name in names - PACKING
    ]
    wheels = [
        wheel.fingerprint
        for _, wheel in others
        if wheel and names & {wheel.name, *map(canonicalize_name, wheel.provides)}
    ]
    return recipe.settled_torch, recipe.cell.build, sorted(packages), sorted(set(wheels))


def build_limits(recipe: Recipe, folder: Path) -> Request:
    """Gather the project's constraints on builds, and the sources of this folder's build requirements."""
    limits = [line for line in recipe.requested.lines if line.role is Role.BUILD_CONSTRAINT]
    for line in (line for line in recipe.requested.build_requirements(folder) if line.url):
        if wheel := recipe.for_builds.get(line.folder or Path()):
            line = replace(line, name=wheel.name, url=wheel.path.as_uri())
        if line.local_path or not recipe.is_bundled:  # a bundle has the others by name
            limits.append(replace(line, constraint=True, role=Role.BUILD_CONSTRAINT))
    return Request(tuple(limits))


def _build(
    recipe: Recipe, line: RequirementLine, others: Sequence[LocalPackage], copy: Path, into: Path
) -> None:
    """Build the copy. A setup.py that imports torch often imports the other requirements too."""
    assert line.folder
    with ExitStack() as held:
        uv = recipe.uv()
        if line.folder in recipe.torch_builds:
            python, wheels = recipe.build_python, [*{each.name: each for _, each in others if each}.values()]
            if not recipe.uses_existing_packages:
                lock = resolve(recipe, recipe.request(others))
                python = build_environment(recipe, lock, "build", held, wheels)
            elif recipe.for_builds:
                recipe.uv(python).install_wheels([each.path for each in recipe.for_builds.values()])
            uv = replace(recipe.uv(python), isolated=False)
        uv.build(copy, into, build_limits(recipe, line.folder), line.values("--config-settings"))


def variables_read_by(script: str, variables: Mapping[str, str]) -> dict[str, str]:
    """Pick the variables that may change a build: the compilers', the backends', and those in its script.

    Variables with the same prefix count too. A script that names DS_BUILD_OPS may import a module that
    reads DS_BUILD_CPU_ADAM.
    """
    named = {*re.findall(r"[\"'{]([A-Z][A-Z0-9_]+)[\"'}]", script)} - {"PATH"}
    families = [found[0] for name in named if (found := re.match(r"[^_]+_[^_]+_", name))]
    prefixes = (*BACKEND_PREFIXES, *families)
    named.update(COMPILER_VARIABLES)
    return {name: value for name, value in variables.items() if name in named or name.startswith(prefixes)}
