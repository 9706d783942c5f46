"""Makes locks that lie between a good and a bad one, and lists the releases between two versions."""

from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property

from packaging.version import Version

from citasks.core.base import files
from citasks.core.environment.lock import GitUrl, Lock, LockedPackage
from citasks.core.environment.prepare import with_requirements_of
from citasks.core.environment.recipe import Options, Recipe, make_recipe
from citasks.core.environment.resolver import Resolver, resolver_for
from citasks.core.environment.uv import BuildFailed, Unsatisfiable, Uv
from citasks.core.environment.uv_request import ResolveInput
from citasks.core.requirements import pyproject, torch_family
from citasks.core.requirements.lines import RequirementLine, Role, parse
from citasks.core.requirements.torch_family import FAMILY
from citasks.parts.bisect.trials import Trials
from citasks.parts.history.versions import changed_versions

Versions = Mapping[str, str]  # by package: its version, its URL if it has one, or nothing if it is absent


def versions_of(lock: Lock) -> dict[str, str]:
    return {package.name: package.url or package.version for package in lock.packages}


def changes(good: Lock, bad: Lock) -> dict[str, tuple[str, str]]:
    return changed_versions(versions_of(good), versions_of(bad))


def groups(good: Lock, bad: Lock) -> dict[str, list[str]]:
    """Group the changed packages, each under the one whose releases are searched. Torch's go together.

    Those that came or went are last, as another package's release has usually brought that about.
    """
    changed = changes(good, bad)
    of_torch = [*(name for name in FAMILY if name in changed), *filter(torch_family.is_runtime, changed)]
    found = {name: [name] for name in changed if name not in of_torch}
    found |= dict.fromkeys(of_torch[:1], of_torch)
    return dict(sorted(found.items(), key=lambda group: not all(changed[group[0]])))


def is_release(version: str) -> bool:
    return bool(version) and ":" not in version


def public(version: str) -> Version:
    return Version(version.partition("+")[0])


def shown(version: str) -> str:
    if version.startswith("git+"):
        return f"commit {GitUrl.parse(version).revision[:12]}"
    return version.rstrip("/").rpartition("/")[2] or "none"


class LockInterpolator:
    def __init__(self, trials: Trials, good: Lock, bad: Lock, held: ExitStack) -> None:
        self._trials, self._ends, self._held = trials, (good, bad), held
        self._versions = [versions_of(good), versions_of(bad)]
        self._known = {
            (package.name, package.url or package.version): package
            for lock in self._ends
            for package in lock.packages
        }
        self._mixed: dict[str, Lock] = {}

    def mix(self, base: Lock, wanted: Versions) -> Lock:
        """Move these packages of `base`, and only those others that must then move too.

        The others stay within their versions at the two ends. Raises if that cannot be resolved.
        """
        versions = {name: version for name, version in {**versions_of(base), **wanted}.items() if version}
        if versions in self._versions:
            return self._ends[self._versions.index(versions)]
        key = files.digest(versions, wanted)
        if key not in self._mixed:
            self._mixed[key] = self._resolve_mix(versions, wanted)
        return self._mixed[key]

    def lowest(self, base: Lock, wanted: Versions, name: str) -> str:
        """Find the lowest version that a package of that mix could have."""
        versions = versions_of(self.mix(base, wanted))
        with suppress(Unsatisfiable, BuildFailed):
            return self._resolve_mix(versions, wanted, lowering=name).versions[name]
        return versions[name]

    def between(self, name: str, old: str, new: str) -> list[str]:
        """List the releases between two versions that fit this Python, beginning next to `old`."""
        low, high = sorted(public(version) for version in (old, new))
        index = self._resolver.index
        if index and name in index.versions:
            found = [version for version in index.versions[name] if low < public(version) < high]
        else:
            found, upper = [], high
            with suppress(Unsatisfiable):
                while True:  # uv knows the indexes, their logins, and which files fit
                    lines = self._locate_packages({name: f">={low},!={low},<={upper},!={upper}"})
                    request = ResolveInput((*self._options, *lines), undated=(name,))
                    (release,) = self._resolver.uv.compile(request, "--no-deps").packages
                    self._known.setdefault((name, release.version), release)
                    found.append(release.version)
                    upper = public(release.version)
        return sorted(found, key=Version, reverse=Version(old) > Version(new))

    def _resolve_mix(self, versions: Versions, wanted: Versions, lowering: str = "") -> Lock:
        by_url = [self._known[name, version] for name, version in versions.items() if not is_release(version)]
        request, in_both = self._recipe.request(), self._versions[0].keys() & self._versions[1].keys()
        excluded = (
            *request.excluded,
            pyproject.name_of(self._recipe.cell.root),
            *(package.name for package in by_url),
        )
        excluded = tuple(filter(None, (*excluded, *self._recipe.cell.settings.drop)))
        limits = {name: self._span(name) for name in {*self._versions[0], *self._versions[1], *versions}}
        if lowering and lowering not in in_both:
            limits[lowering] = f"<={public(versions[lowering])}"
        limits |= {name: f"=={version}" for name, version in wanted.items() if is_release(version)}
        # Another torch brings its own runtime.
        asked = [name for name in versions if name in in_both or not torch_family.is_runtime(name)]
        overridden = {line.name for line in request.lines if line.role is Role.OVERRIDE}
        lines = [
            *self._locate_packages({name: limits[name] for name in asked if name not in excluded}),
            *(
                replace(
                    parse(name + limit, "bisect", constraint=True),
                    role=Role.OVERRIDE if name in overridden else Role.CONSTRAINT,
                )
                for name, limit in limits.items()
                if limit
            ),
        ]
        preferred = tuple(
            LockedPackage(*pair) for pair in versions.items() if is_release(pair[1]) and pair[0] != lowering
        )
        request = ResolveInput((*self._options, *lines), excluded, tuple(limits), preferred)
        options = []
        if self._recipe.uses_existing_packages:
            options.append("--no-deps")
        if lowering:
            options.append("--resolution=lowest")
        lock = self._uv().compile(request, *options)
        packages = (self._known.get((package.name, package.version), package) for package in lock.packages)
        return Lock(tuple(sorted((*packages, *by_url))))

    def _span(self, name: str) -> str:
        found = {version for versions in self._versions if is_release(version := versions.get(name, ""))}
        if not found or (torch_family.is_runtime(name) and "torch" in changes(*self._ends)):
            return ""
        low, *_, high = sorted(public(version) for version in (*found, *found))
        return f"=={found.pop()}" if len(found) == 1 else f">={low},<={high}"

    def _locate_packages(self, specifiers: Mapping[str, str]) -> list[RequirementLine]:
        lines = (parse(name + specifier, "bisect") for name, specifier in specifiers.items())
        return self._recipe.requested.located(lines, self._recipe.cell.root)

    @cached_property
    def _options(self) -> list[RequirementLine]:
        return [line for line in self._recipe.request().lines if not line.is_requirement]

    @cached_property
    def _recipe(self) -> Recipe:
        cell, suite = self._trials.failure.cell, self._trials.failure.suite
        return make_recipe(with_requirements_of(cell, suite) if suite else cell, self._held, "", Options())

    @cached_property
    def _resolver(self) -> Resolver:
        recipe = self._recipe
        return resolver_for(recipe.cell, recipe.uv(), self._held, update=not recipe.offline)

    def _uv(self) -> Uv:
        """Offer uv the files that are known to fit. An index may hide them, as it does old nightlies."""
        uv, page = self._resolver.uv, self._trials.entry.path / "files.html"
        found = (file for package in self._known.values() if not package.url for file in package.files)
        files.write_text(page, "".join(file.link for file in found if "${" not in file.url))
        return replace(uv, indexes=replace(uv.indexes, links=(*uv.indexes.links, page.as_uri())))
