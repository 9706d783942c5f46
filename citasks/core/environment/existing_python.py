"""Installs on top of an image's own packages, under --no-venv or `torch = "installed"`.

What is there and fits stays, so the lock is known only afterwards.
"""

from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from citasks.core.base import cache, console
from citasks.core.base.errors import CitasksError
from citasks.core.base.torch_releases import TorchKind
from citasks.core.environment import locked_versions
from citasks.core.environment.install import installer, make_venv, python_in
from citasks.core.environment.lock import Lock
from citasks.core.environment.prove import ProbeResult, probe, torch_problems
from citasks.core.environment.recipe import Recipe
from citasks.core.environment.resolver import Resolver, first_that_resolves, resolver_for
from citasks.core.environment.uv import Uv
from citasks.core.environment.uv_request import ResolveInput
from citasks.core.requirements import torch_family
from citasks.core.requirements.lines import RequirementLine, Source
from citasks.core.requirements.reading import read_file
from citasks.core.requirements.torch_family import FAMILY

ADDITIONS = "citasks-additions.json"


class ExistingPython:
    """The image's interpreter itself, or a virtual environment in `entry` that sees its packages."""

    def __init__(self, recipe: Recipe, entry: cache.Entry) -> None:
        self.python = recipe.in_place or python_in(entry)
        self._recipe = recipe
        self._entry = entry
        self._options = ["--refresh"] if recipe.refresh and not recipe.offline else []
        self._before: Mapping[str, str] | None = None  # the packages that were there at first

    @property
    def additions(self) -> Lock:
        """What citasks has added to the image, in this run and in earlier ones."""
        with suppress(KeyError, TypeError, ValueError):
            return Lock.from_json(self._entry.read(ADDITIONS))
        return Lock(())

    @property
    def _uv(self) -> Uv:
        return self._recipe.uv(self.python)

    def install(self, request: ResolveInput, torch: str) -> Lock:
        """Install `request`, and return all that is then there. `torch` is a settled version, or empty."""
        recipe, cell = self._recipe, self._recipe.cell
        if self._before is None:
            self._clean()
            self._before = self._probe().packages
            if recipe.saved:
                with ExitStack() as held:
                    installer(recipe, self.python, held).sync(
                        recipe.saved.lock, ResolveInput() if recipe.is_bundled else request, keep_others=True
                    )
        if recipe.saved:  # what it has pinned is there, and needs no source
            known = recipe.saved.lock.versions
            lines = (
                line.with_specifier(f"=={known[line.name]}" if line.source is Source.AXIS else "")
                if (line.url or line.is_latest) and line.name in known
                else line
                for line in request.lines
            )
            request = replace(request, lines=tuple(lines))
        facts = self._probe()
        if recipe.inherits_torch and "torch" not in facts.packages:
            raise CitasksError(
                f'torch = "installed", and {recipe.base.path} has no torch.', "Name a version."
            )
        is_settled = cell.torch_kind is TorchKind.RELEASE or recipe.saved
        fits = is_settled and not any(torch_problems(cell, facts))
        request = request.plus(self._constrain_to_lock(request, facts))
        with ExitStack() as held:
            if not cell.torch:
                self._install(Resolver(cell, self._uv), request, {})
            elif (fits or torch or recipe.inherits_torch) and "torch" in facts.packages:
                self._keep_torch(request, facts.packages, held)
            else:
                self._replace_torch(request, facts.packages, held)
        return Lock.from_versions(self._probe().packages)

    def note_additions(self, request: ResolveInput) -> None:
        """Look up the files of what was added, so that another run can add the same."""
        recipe, now = self._recipe, self._probe().packages
        earlier = {
            package.name: package
            for package in self.additions.packages
            if now.get(package.name) == package.version
        }
        before = self._before or {}
        added = {name: version for name, version in now.items() if before.get(name) != version}
        lock = recipe.saved.lock if recipe.saved else Lock(())
        if added and not recipe.saved:
            by_url = {line.name: line for line in request.lines if line.url and not line.constraint}
            pins = request.pinned_to(Lock.from_versions(added), by_url=False).lines
            unnamed = [line for line in request.lines if line.url and not line.name]
            known = self._uv.compile(ResolveInput(tuple(unnamed)), "--no-deps").versions if unnamed else {}
            lines = (*unnamed, *(by_url.get(line.name, line) for line in pins if line.name not in known))
            with ExitStack() as held:
                uv = installer(recipe, self.python, held) if added.keys() & set(FAMILY) else self._uv
                lock = uv.compile(ResolveInput(lines, undated=tuple(added)), "--no-deps")
        found = (*earlier.values(), *lock.packages)
        packages = {package.name: package for package in found if package.name not in request.excluded}
        notes = locked_versions.departures(packages.values(), recipe.requested.lock)
        self._entry.write(vars(Lock(tuple(packages.values()), tuple(notes))), ADDITIONS)

    def _constrain_to_lock(self, request: ResolveInput, facts: ProbeResult) -> list[RequirementLine]:
        """Hold the packages to the project's lock, except torch's own and what the image's torch requires."""
        recipe, cell = self._recipe, self._recipe.cell
        if recipe.saved or not recipe.requested.lock.title:
            return []
        of_torch = [
            name for name in recipe.requested.lock.packages if locked_versions.is_of_torch(cell, name)
        ]
        apart = replace(request, excluded=(*request.excluded, *of_torch, *(FAMILY if cell.torch else ())))
        resolver = Resolver(cell.with_torch(""), self._uv)
        lock = locked_versions.resolve(resolver, apart, recipe.requested.lock, "", self._options)
        bounds = facts.distributions.get("torch", {}).get("limits", ()) if cell.torch else ()
        return [
            replace(package.line, constraint=True)
            for package in lock.packages
            if not package.url and package.name not in bounds
        ]

    def _clean(self) -> None:
        """Start from a new virtual environment, or else uninstall what the cell does not want."""
        recipe = self._recipe
        if not recipe.in_place:
            make_venv(recipe, self._entry, inherit=True)
            return
        self._entry.claim()
        # A suite's requirements are added after the cell's, which `uninstall` must not remove again.
        listed = () if recipe.label else recipe.cell.settings.uninstall
        unwanted = [name for entry in listed for name in _read_uninstall_entry(recipe.cell.root, entry)]
        unwanted += map(canonicalize_name, recipe.cell.settings.drop)
        found = sorted(self._probe().packages.keys() & unwanted)
        if found:
            console.say(f"uninstalling {', '.join(found)}")
            self._uv.uninstall(found)

    def _probe(self) -> ProbeResult:
        return probe(self.python, self._uv.variables)

    def _keep_torch(self, request: ResolveInput, present: Mapping[str, str], held: ExitStack) -> None:
        """Install around torch. Its index may be out of reach, so only a missing companion uses it."""
        cell = self._recipe.cell
        lacking = any(line.name in FAMILY and line.name not in present for line in request.lines)
        resolver = (
            resolver_for(cell, self._uv, held, update=not self._uv.offline)
            if lacking
            else Resolver(cell, self._uv)
        )
        kept = {name: f"=={present[name]}" for name in FAMILY if name in present}
        self._install(resolver, request, {**torch_family.specifiers(present["torch"]), **kept})

    def _replace_torch(self, request: ResolveInput, present: Mapping[str, str], held: ExitStack) -> None:
        """Remove the torch family, and install the cell's torch with the companions that are asked for."""
        resolver = resolver_for(self._recipe.cell, self._uv, held, update=not self._uv.offline)
        anew = [f"--reinstall-package={name}" for name in FAMILY]

        def try_install(specifiers: Mapping[str, str]) -> Mapping[str, str]:
            self._install(resolver, request, specifiers, *anew, "--dry-run")
            return specifiers

        # Tried first, or a torch that cannot be had would leave the image with none.
        specifiers = first_that_resolves(resolver.torch_versions(request, self._options), try_install)
        old = [name for name in FAMILY if name in present]
        if old:
            self._uv.uninstall(old)
        self._install(resolver, request, specifiers)

    def _install(
        self, resolver: Resolver, request: ResolveInput, specifiers: Mapping[str, str], *options: str
    ) -> None:
        request = resolver.limited(request, specifiers, [])
        anew = [f"--reinstall-package={name}" for name in _may_have_changed(request, resolver.uv)]
        resolver.uv.install(request, specifiers.get("torch", ""), *self._options, *anew, *options)


def _may_have_changed(request: ResolveInput, uv: Uv) -> list[str]:
    """Name the packages that uv would take for installed although their sources may have changed."""
    lines = [line for line in request.lines if line.is_moving or line.url.startswith("file:")]
    names = [line.name for line in lines if line.name]
    unnamed = tuple(line for line in lines if not line.name)
    if unnamed:
        names += [package.name for package in uv.compile(ResolveInput(unnamed), "--no-deps").packages]
    return names


def _read_uninstall_entry(root: Path, entry: str) -> list[str]:
    """Read an entry of `uninstall`, which is a package's name or a requirement file."""
    if "/" in entry or entry.endswith(".txt"):
        return [line.name for line in read_file(root / entry) if not line.constraint]
    return [canonicalize_name(entry)]
