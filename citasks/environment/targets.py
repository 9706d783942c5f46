"""The two ways to fill an environment: exactly, from a saved resolution, or on top of what is there."""

import re
import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from citasks import console
from citasks.environment import entries, proof, resolution
from citasks.environment.recipe import Recipe
from citasks.environment.resolution import NIGHTLY, Resolution, Resolver
from citasks.environment.uv import Request
from citasks.environment.wishes import is_moving
from citasks.errors import CitasksError
from citasks.requirements.lines import canonicalize_name
from citasks.requirements.reading import read_file
from citasks.requirements.torch_family import FAMILY

# Suites put their start-up code on PYTHONPATH. This brings it back for a child whose PYTHONPATH was replaced.
GUEST_HOOK = 'import os, sys; p = os.environ.get("CITASKS_GUEST"); p and sys.path.insert(0, p)\n'


class Target(Protocol):
    def create(self) -> None:
        """Start from a clean state."""

    def fill(self, wanted: Request, torch: str) -> Resolution:
        """Install `wanted`, with this version of torch if one is given, and say what that came to."""


class Exact:
    """A virtual environment that holds one resolution and nothing else."""

    def __init__(self, recipe: Recipe, refresh: bool) -> None:
        self._recipe = recipe
        self._refresh = refresh
        self._started = time.time()

    def create(self) -> None:
        make_venv(self._recipe, inherit=self._recipe.cell.settings.backend == "conda")

    def fill(self, wanted: Request, torch: str) -> Resolution:
        resolved = self.resolve(wanted, torch)
        with ExitStack() as held:
            resolver = resolution.resolver_for(self._recipe.cell, self._recipe.uv, held, update=False)
            request = resolver.request(wanted, {name: f"=={each}" for name, each in resolved.family.items()})
            resolver.uv.sync(resolved.pins, request, resolved.torch)
        return resolved

    def resolve(self, wanted: Request, torch: str) -> Resolution:
        recipe = self._recipe

        def resolve() -> str:
            with ExitStack() as held:
                resolver = resolution.resolver_for(recipe.cell, recipe.uv, held, update=True)
                return resolver.resolve(wanted, torch, ["--refresh"] if self._refresh else [])

        anew = self._refresh or recipe.cell.torch == "nightly" or any(map(is_moving, wanted.lines))
        not_before = self._started - (0 if anew else resolution.KEPT_SECONDS)
        return resolution.saved(
            replace(recipe, torch=torch).resolution_key(wanted), resolve, not_before=not_before
        )


class OnTop:
    """An image's own environment, or a virtual one that sees the image's torch. What fits there stays."""

    def __init__(self, recipe: Recipe, refresh: bool) -> None:
        self._recipe = recipe
        self._options = ["--refresh"] if refresh else []

    def create(self) -> None:
        recipe = self._recipe
        if not recipe.in_place:
            make_venv(recipe, inherit=True)
            return
        present = proof.probe(recipe.python, recipe.variables).packages
        # A suite's turn comes after the cell's, whose packages must stay.
        listed = () if recipe.torch else recipe.cell.settings.uninstall
        unwanted = [name for entry in listed for name in _names(recipe.cell.root, entry)]
        unwanted += map(canonicalize_name, recipe.cell.settings.drop)
        if found := sorted(present.keys() & unwanted):
            console.say(f"uninstalling {', '.join(found)}")
            recipe.uv.uninstall(found)

    def fill(self, wanted: Request, torch: str) -> Resolution:
        recipe, cell = self._recipe, self._recipe.cell
        facts = proof.probe(recipe.python, recipe.variables)
        if recipe.inherits_torch and "torch" not in facts.packages:
            raise CitasksError(
                f'torch = "installed", and {recipe.base.path} has no torch.', "Name a version."
            )
        fits = cell.torch[:1].isdigit() and not any(proof.torch_problems(cell, facts))
        settled = fits or torch or recipe.inherits_torch
        with ExitStack() as held:
            if not cell.torch:
                self._install(Resolver(cell, recipe.uv), wanted, {})
            elif settled and "torch" in facts.packages:
                self._keep_torch(wanted, facts.packages, held)
            else:
                self._replace_torch(wanted, facts.packages, held)
        packages = proof.probe(recipe.python, recipe.variables).packages
        return Resolution("".join(f"{name}=={version}\n" for name, version in packages.items()), time.time())

    def _keep_torch(self, wanted: Request, present: Mapping[str, str], held: ExitStack) -> None:
        """PyTorch's index is asked only for a missing companion: an image may have no way to reach it."""
        recipe = self._recipe
        lacking = any(line.name in FAMILY and line.name not in present for line in wanted.lines)
        resolver = Resolver(recipe.cell, recipe.uv)
        if lacking:
            resolver = resolution.resolver_for(recipe.cell, recipe.uv, held, update=True)
        kept = {name: f"=={present[name]}" for name in FAMILY if name in present}
        self._install(resolver, wanted, {**resolver.specifiers(present["torch"]), **kept})

    def _replace_torch(self, wanted: Request, present: Mapping[str, str], held: ExitStack) -> None:
        """Companions go with the old torch; those that are asked for come back to match the new one."""
        recipe = self._recipe
        resolver = resolution.resolver_for(recipe.cell, recipe.uv, held, update=True)
        specifiers = NIGHTLY
        if recipe.cell.torch != "nightly":
            specifiers = resolver.specifiers(resolver.torch_versions(wanted, self._options)[0])
        anew = [f"--reinstall-package={name}" for name in FAMILY]
        # Tried first, or a torch that cannot be had would leave the image with none.
        self._install(resolver, wanted, specifiers, *anew, "--dry-run")
        if old := [name for name in FAMILY if name in present]:
            recipe.uv.uninstall(old)
        self._install(resolver, wanted, specifiers)

    def _install(
        self, resolver: Resolver, wanted: Request, specifiers: Mapping[str, str], *options: str
    ) -> None:
        request = resolver.request(wanted, specifiers)
        request = request.plus(resolver.lowest(request, []))
        anew = [f"--reinstall-package={name}" for name in _changing(request, resolver)]
        resolver.uv.install(request, specifiers.get("torch", ""), *self._options, *anew, *options)


def target_for(recipe: Recipe, refresh: bool) -> Target:
    return OnTop(recipe, refresh) if recipe.in_place or recipe.inherits_torch else Exact(recipe, refresh)


def make_venv(recipe: Recipe, *, inherit: bool) -> None:
    """With `inherit`, the base interpreter's packages show through, also if it is itself a virtual one."""
    entries.remove(recipe.entry)
    replace(recipe.uv, python=recipe.base.path).make_venv(recipe.entry)
    (site_packages(recipe) / "citasks-guest.pth").write_text(GUEST_HOOK)
    if not inherit:
        return
    base = proof.probe(recipe.base.path, recipe.variables)
    packages = site_packages(recipe)
    lines = (f"import site; site.addsitedir({site!a})\n" for site in base.sites)
    (packages / "citasks-inherited.pth").write_text("".join(lines), encoding="ascii")
    for name in (name for name in FAMILY if recipe.inherits_torch and name in base.packages):
        _declare(packages, name, base.packages[name])


def site_packages(recipe: Recipe) -> Path:
    return next(recipe.entry.glob("lib/python*/site-packages"))


def _changing(request: Request, resolver: Resolver) -> list[str]:
    """The packages that uv would take for installed although their sources may have changed."""
    lines = [line for line in request.lines if is_moving(line) or line.url.startswith("file:")]
    names = [line.name for line in lines if line.name]
    if unnamed := tuple(line for line in lines if not line.name):
        names += re.findall(r"^([\w.-]+) @", resolver.uv.compile(Request(unnamed), "--no-deps"), re.M)
    return names


def _declare(packages: Path, name: str, version: str) -> None:
    """uv looks only in the environment itself. This record tells it that the package is there."""
    folder = packages / f"{name}-{version}.dist-info"
    folder.mkdir()
    (folder / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    (folder / "RECORD").write_text(f"{folder.name}/METADATA,,\n{folder.name}/RECORD,,\n")


def _names(root: Path, entry: str) -> list[str]:
    if "/" in entry or entry.endswith(".txt"):
        return [line.name for line in read_file(root / entry) if not line.constraint]
    return [canonicalize_name(entry)]
