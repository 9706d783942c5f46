"""Installs a lock into a new virtual environment."""

import os
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from citasks.core.base import cache, console, files, host
from citasks.core.base.masking import without_credentials
from citasks.core.base.version import VERSION
from citasks.core.environment import bytecode, torch_index
from citasks.core.environment.lock import Lock
from citasks.core.environment.prove import probe
from citasks.core.environment.recipe import Recipe
from citasks.core.environment.resolve import fingerprints
from citasks.core.environment.resolver import resolver_for
from citasks.core.environment.uv import Uv
from citasks.core.environment.uv_request import ResolveInput
from citasks.core.environment.wheel_metadata import Wheel
from citasks.core.requirements.torch_family import FAMILY

_RUN_HOOK = (Path(__file__).parent.parent / "guest/run_hook.py").read_text()
GUEST_HOOK = f"import sys; exec({_RUN_HOOK!a}, {{}})\n"  # a .pth file runs only lines that begin so


def install(recipe: Recipe, entry: cache.Entry, lock: Lock, request: ResolveInput) -> None:
    """Make `entry` a virtual environment that holds `lock` and nothing else."""
    request = ResolveInput() if recipe.is_bundled else request  # its wheels are built, and need no login
    python = make_venv(recipe, entry, inherit=recipe.cell.settings.backend == "conda")
    # Without isolation, torch must be there before a requirement that builds against it.
    first = [] if recipe.is_isolated else [lock.wheels_only() if recipe.saved else recipe.build_tools]
    with ExitStack() as held:
        for stage in dict.fromkeys([*first, lock]):
            if stage and stage.packages:
                installer(recipe, python, held).sync(stage, request)


def installer(recipe: Recipe, python: Path, held: ExitStack) -> Uv:
    """Aim uv at an environment, with the indexes that its lock came from.

    For a saved lock, the torch index need not be read: the hashes keep its old copies out.
    """
    uv = recipe.uv(python)
    if not recipe.saved:
        return resolver_for(recipe.cell, uv, held, update=False).uv
    for_torch = () if recipe.is_bundled else tuple(filter(None, [torch_index.url_for(recipe.cell)]))
    return replace(uv, indexes=replace(uv.indexes, extra=(*for_torch, *uv.indexes.extra)))


def build_environment(
    recipe: Recipe,
    lock: Lock,
    request: ResolveInput,
    name: str,
    held: ExitStack,
    wheels: Sequence[Wheel] = (),
) -> Path:
    """Return the interpreter of an environment for builds, which holds `lock` and `wheels`."""
    contents = [wheel.fingerprint for wheel in wheels]
    inputs = files.digest(installation_key(recipe, lock), lock.digest, contents)
    with cache.open_entry("environments", name, held) as entry:
        stamp = entry.read()
        holds = stamp.get("inputs") == inputs and python_in(entry).exists()
        if not holds or recipe.is_to_remake(stamp.get("installed_at", 0)):
            console.say(f"installing what builds need into {entry.path}")
            install(recipe, entry, lock, request)
            bytecode.carry_over(recipe.base.version, lock.digest, site_packages(entry), held)
            if wheels:
                recipe.uv(python_in(entry)).install_wheels([wheel.path for wheel in wheels])
            entry.write({"inputs": inputs, "installed_at": time.time()})
    return python_in(entry)


def installation_key(recipe: Recipe, lock: Lock) -> str:
    """Digest what, besides its digest, decides the files that a lock leaves."""
    settings = recipe.cell.settings
    options = [(line.name, line.options) for line in recipe.requested.lines if line.options]
    search_path = recipe.variables.get("PYTHONPATH", "").split(os.pathsep)
    search_path = [
        folder for folder in search_path if folder not in ("", recipe.variables.get("CITASKS_GUEST"))
    ]
    editable = fingerprints(recipe, (package.line for package in lock.packages if package.editable))
    return files.digest(
        (VERSION, GUEST_HOOK, recipe.base.path, recipe.base.version, editable),
        (without_credentials(str(options)), search_path, recipe.requested.uv.config.identity),
        (settings.env, settings.unset, settings.sdk, settings.build_isolation, settings.as_of),
    )


def make_venv(recipe: Recipe, entry: cache.Entry, *, inherit: bool) -> Path:
    """Make an empty virtual environment, and return its interpreter.

    With `inherit`, the base interpreter's packages show through, also if it is itself a virtual one.
    """
    entry.clear()
    recipe.uv().make_venv(entry.path)
    packages = site_packages(entry)
    (packages / "citasks-guest.pth").write_text(GUEST_HOOK)
    if inherit:
        base = probe(recipe.base.path, recipe.variables)
        lines = (f"import site; site.addsitedir({site!a})\n" for site in base.sites)
        (packages / "citasks-inherited.pth").write_text("".join(lines), encoding="ascii")
        for name in FAMILY:
            if recipe.inherits_torch and name in base.packages:
                _declare_installed(packages, name, base.packages[name])
    return python_in(entry)


def python_in(entry: cache.Entry) -> Path:
    return host.python_in(entry.path)


def site_packages(entry: cache.Entry) -> Path:
    return host.site_packages_in(entry.path)[0]


def _declare_installed(packages: Path, name: str, version: str) -> None:
    """Record an inherited package as installed, since uv looks only in the environment itself."""
    folder = packages / f"{name}-{version}.dist-info"
    folder.mkdir()
    (folder / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    (folder / "RECORD").write_text(f"{folder.name}/METADATA,,\n{folder.name}/RECORD,,\n")
