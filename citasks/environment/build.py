"""Builds the project's wheel from a clean copy of its sources, once for each state of them."""

import re
import shutil
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from citasks import cache, console, files
from citasks.environment.install import build_environment
from citasks.environment.recipe import Recipe
from citasks.environment.resolve import resolve
from citasks.environment.sources import Sources, fingerprint
from citasks.environment.uv import Uv
from citasks.environment.wheel_metadata import Wheel, check_package, read_wheel
from citasks.git import git
from citasks.temporary import temporary_folder

COMPILER_VARIABLES = (
    *("CC", "CXX", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS"),
    *("CUDA_HOME", "TORCH_CUDA_ARCH_LIST", "PYTORCH_ROCM_ARCH"),
)
BACKEND_PREFIXES = ("CMAKE_", "SKBUILD_", "SETUPTOOLS_SCM_", "HATCH_BUILD_", "PDM_BUILD_", "PBR_")
_USES_GIT = re.compile(
    r"(setuptools|flit).scm|hatch.vcs|versioneer|versioningit|(dynamic|git).versioning|dunamai|GIT_EXECUTABLE"
    r"|[\"'](git[\"' ]|scm[\"']|pbr\b)"
)


class _Built(NamedTuple):
    """The stamp of a wheel in the cache."""

    file: str
    sha256: str
    tests: str  # the fingerprint of the project's tests, if the wheel holds any


def build(recipe: Recipe, held: ExitStack) -> Wheel | None:
    """Return the wheel under test: a prebuilt one, one from the cache, a new one, or none."""
    if recipe.prebuilt:
        wheel = read_wheel(recipe.prebuilt, fingerprint(recipe.prebuilt, recipe.cell))
    elif sources := recipe.sources:
        key = _key(recipe, sources)
        wheel, tests = _cached_or_built(recipe, sources, key, held)
        if tests and tests != sources.tests_fingerprint:  # the key leaves out tests, which few wheels hold
            wheel, _ = _cached_or_built(recipe, sources, files.digest(key, sources.tests_fingerprint), held)
    else:
        return None
    check_package(wheel, recipe.cell)
    return wheel


def inputs(sources: Sources, variables: Mapping[str, str]) -> str:
    """Fingerprint the sources, the variables that the build may read, and the commit if it asks git."""
    script = sources.build_script
    commit = git(sources.root, "describe", "--tags", "--long", "--always") if _USES_GIT.search(script) else ""
    return files.digest(sources.fingerprint, _variables_read_by(script, variables), commit)


def _key(recipe: Recipe, sources: Sources) -> str:
    settings = recipe.cell.settings
    return files.digest(
        inputs(sources, recipe.variables),
        (recipe.base.path, recipe.base.version),
        (settings.as_of, settings.env, settings.sdk, settings.build_isolation),
        (recipe.settled_torch, recipe.cell.build) if recipe.builds_against_torch else None,
    )


def _cached_or_built(recipe: Recipe, sources: Sources, key: str, held: ExitStack) -> tuple[Wheel, str]:
    """Return the wheel that is filed under `key`, and the fingerprint of the tests that it holds."""
    with cache.open_entry("wheels", key, held) as entry:
        built = entry.read_as(_Built)
        if built is None or not (entry.path / built.file).is_file():
            entry.clear()
            built = _build_into(entry, recipe, sources)
    return read_wheel(entry.path / built.file, built.sha256), built.tests


def _build_into(entry: cache.Entry, recipe: Recipe, sources: Sources) -> _Built:
    tests = sources.tests_fingerprint
    with temporary_folder() as folder, ExitStack() as held:
        copy = _clean_copy(sources, folder)
        was_edited = sources.were_edited()
        sizes = {name: (copy / name).stat().st_size for name in sources.tests if (copy / name).exists()}
        builder = _builder(recipe, held)
        console.say("building the wheel")
        builder.build(copy, folder / "out")
        shutil.move(folder / "out", entry.path)
    wheel = read_wheel(next(entry.path.glob("*.whl")))
    console.say(f"built {wheel.path.name}")
    built = _Built(wheel.path.name, files.sha256_of(wheel.path), tests if wheel.has_tests(sizes) else "")
    if not was_edited:  # otherwise it is not what its key says, and serves only this run
        entry.write(built._asdict())
    return built


def _builder(recipe: Recipe, held: ExitStack) -> Uv:
    """Choose where to build. A setup.py that imports torch often imports the other requirements too."""
    if not recipe.builds_against_torch:
        return recipe.uv()
    python = recipe.build_python
    if not recipe.uses_existing_packages:
        python = build_environment(recipe, resolve(recipe, recipe.request(None)), "build", held)
    return replace(recipe.uv(python), isolated=False)


def _variables_read_by(script: str, variables: Mapping[str, str]) -> dict[str, str]:
    """Pick the variables that may change a build: the compilers', the backends', and those in its script.

    Variables with the same prefix count too. A script that names DS_BUILD_OPS may import a module that
    reads DS_BUILD_CPU_ADAM.
    """
    named = {*re.findall(r"[\"'{]([A-Z][A-Z0-9_]+)[\"'}]", script)} - {"PATH"}
    families = [found[0] for name in named if (found := re.match(r"[^_]+_[^_]+_", name))]
    prefixes = (*BACKEND_PREFIXES, *families)
    named.update(COMPILER_VARIABLES)
    return {name: value for name, value in variables.items() if name in named or name.startswith(prefixes)}


def _clean_copy(sources: Sources, folder: Path) -> Path:
    """Copy the sources into `folder`. A build that asks git for its version gets a clone around them."""
    top = folder / "source"
    asks_git = _USES_GIT.search(sources.build_script)
    repository = git(sources.root, "rev-parse", "--show-toplevel").strip() if asks_git else ""
    if not repository:
        sources.copy_to(top)
        return top
    copy = top / sources.root.resolve().relative_to(repository)
    git(folder, "clone", "--quiet", "--shared", "--no-checkout", repository, top)
    sources.copy_to(copy)
    git(top, "reset", "--quiet")
    left_out = git(top, "ls-files", "--deleted", "-z")
    git(top, "update-index", "--assume-unchanged", "-z", "--stdin", stdin=left_out)
    return copy
