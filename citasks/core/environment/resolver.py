"""Chooses the torch that a cell means, and has uv resolve the other requirements around it."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from typing import TypeVar

from packaging.utils import canonicalize_name
from packaging.version import Version

from citasks.core.base import console
from citasks.core.base.errors import CitasksError
from citasks.core.base.torch_releases import TorchKind
from citasks.core.config.model import Cell
from citasks.core.environment import torch_index
from citasks.core.environment.indexes import Indexes
from citasks.core.environment.lock import Lock
from citasks.core.environment.torch_index import TorchIndex
from citasks.core.environment.uv import Unsatisfiable, Uv
from citasks.core.environment.uv_request import ResolveInput
from citasks.core.environment.wheel_tags import Target
from citasks.core.requirements import adjust, torch_family
from citasks.core.requirements.lines import RequirementLine, Source, parse
from citasks.core.requirements.torch_family import FAMILY

Result = TypeVar("Result")


def resolver_for(cell: Cell, uv: Uv, held: ExitStack, *, update: bool) -> "Resolver":
    """Set up the indexes for the cell's torch. With `update`, PyTorch's index is read again."""
    url, others = torch_index.url_for(cell), uv.indexes
    if not url:
        return Resolver(cell, replace(uv, indexes=others.without_pytorch() if cell.cuda else others))
    index = torch_index.mirror(
        url, cell.build, Target.of(uv.python, uv.variables), others, held, update=update
    )
    return Resolver(cell, replace(uv, indexes=index.ahead_of(others), in_order=True), index, others)


@dataclass(frozen=True)
class Resolver:
    cell: Cell
    uv: Uv
    index: TorchIndex | None = None
    others: Indexes | None = None  # the indexes besides torch's

    def resolve(self, request: ResolveInput, torch: str, options: list[str]) -> Lock:
        """Resolve `request`. `torch` is a version that was settled earlier, or empty."""
        if not self.cell.torch:
            return self._compile(request, {}, options)
        versions = [torch] if torch else self.torch_versions(request, options)
        return first_that_resolves(versions, lambda specifiers: self._compile(request, specifiers, options))

    def torch_versions(self, request: ResolveInput, options: list[str]) -> list[str]:
        """List the versions that the cell's torch may mean, best first.

        They are chosen apart from the project's requirements, so that none of those can hold torch back.
        A torch index must have each, or uv would go on to the default index, and take another build.
        """
        torch, kind, as_of = self.cell.torch, self.cell.torch_kind, self.cell.settings.cutoff_date
        own_wheels = tuple(line for line in request.lines if line.is_explicit_url)
        names_its_nightly = kind is TorchKind.NIGHTLY and any(line.name == "torch" for line in own_wheels)
        if kind is TorchKind.INSTALLED or names_its_nightly:
            return [self._resolve_torch(replace(request, lines=own_wheels), options)]
        if kind is TorchKind.NIGHTLY:
            assert self.index
            return self.index.nightlies(as_of)
        if kind is TorchKind.LATEST:
            return [self._choose_latest(request, options)]
        versions = torch_family.candidates(torch, as_of)
        if self.index:
            listed = self.index.releases(torch)
            versions = [version for version in versions if version in listed] or [f"{torch}.*"]
        if not versions[0].endswith("*"):
            return versions
        return [self._choose_newest(f"=={torch}.*", replace(request, undated=("torch",)), options)]

    def constrain(self, request: ResolveInput, specifiers: Mapping[str, str]) -> ResolveInput:
        """Apply `constrained`, with the local tags that the cell's build has on its index."""
        if self.index is None:
            return constrained(self.cell, request, specifiers)
        tagged = {name: self.index.tagged(name, specifier) for name, specifier in specifiers.items()}
        return replace(
            constrained(self.cell, request, tagged), undated=tuple({*FAMILY, *self.index.versions})
        )

    def limited(
        self, request: ResolveInput, specifiers: Mapping[str, str], options: list[str]
    ) -> ResolveInput:
        """Apply all that the cell says of versions: its axes, `as-of` and `resolve`."""
        latest = {line.name for line in request.lines if line.is_latest}
        request = self.constrain(self._pin_to_newest(request, latest, options), specifiers)
        request = replace(request, undated=(*request.undated, *sorted(latest)))
        request = self._with_undated_runtime(request, specifiers, options)
        return self._pin_to_lower_bounds(self._limit_by_other_dates(request, options), options)

    def _pin_to_newest(self, request: ResolveInput, latest: set[str], options: list[str]) -> ResolveInput:
        """Choose each "latest" package alone, so that no other requirement can hold it back."""
        if not latest:
            return request
        alone = tuple(line for line in adjust.hold_to_axes(request.lines) if line.name in latest)
        newest = self.uv.for_newest().compile(ResolveInput(alone), *options, "--no-deps").versions
        pinned = (
            line.with_specifier(f"=={newest[line.name]}") if line.is_latest else line
            for line in request.lines
        )
        return replace(request, lines=tuple(pinned))

    def _with_undated_runtime(
        self, request: ResolveInput, specifiers: Mapping[str, str], options: list[str]
    ) -> ResolveInput:
        """Exempt what the cell's torch pins from `exclude-newer`, as all of a torch index is exempt."""
        if self.index or not self.uv.has_own_dates or "torch" not in specifiers:
            return request
        alone = ResolveInput((parse(f"torch{specifiers['torch']}", "cell"),), request.excluded, FAMILY)
        try:
            needed = self.uv.for_newest().compile(alone, *options).versions
        except Unsatisfiable:  # as with an image's own torch, which no index has
            return request
        return replace(request, undated=(*request.undated, *filter(torch_family.is_runtime, needed)))

    def _limit_by_other_dates(self, request: ResolveInput, options: list[str]) -> ResolveInput:
        """Limit xformers and the like by the other indexes' dates. The torch index's are wrong."""
        if not ((self.cell.settings.as_of or self.uv.has_own_dates) and self.index and self.others):
            return request
        names = {
            name for name in self.index.versions if not torch_index.belongs_to_torch(name, self.cell.build)
        }
        if not names or self.cell.torch_kind is TorchKind.NIGHTLY:
            return request
        try:
            needed = {
                package.name for package in self.uv.compile(request, *options).packages if not package.url
            }
        except Unsatisfiable:  # as with an image's own torch, which no index has
            needed = {line.name for line in request.lines if not line.url}
        elsewhere, ceilings = replace(self.uv, indexes=self.others.without_pytorch()), {}
        for name in names & needed:
            alone = replace(request, lines=(parse(name, "cell"),), undated=())
            with suppress(Unsatisfiable):  # only the torch index has it
                newest = elsewhere.compile(alone, *options, "--no-deps").versions[name]
                ceilings[name] = f"<={Version(newest).public}"
        return request.plus(_constraints(ceilings))

    def _pin_to_lower_bounds(self, request: ResolveInput, options: list[str]) -> ResolveInput:
        """Apply `resolve = "oldest"`. uv's own mode would also take the first pytest ever released."""
        if self.cell.settings.resolve != "oldest":
            return request
        settled = FAMILY if self.cell.torch else ()
        bounded = [line for line in request.lines if adjust.can_be_lowered(line) and line.name not in settled]
        lines = (replace(line, constraint=line not in bounded) for line in request.lines)
        named = tuple(line for line in lines if line.name or not line.is_requirement)
        lock = self.uv.compile(replace(request, lines=named), *options, "--resolution=lowest-direct")
        names = {line.name for line in bounded}
        pins = {name: f"=={version}" for name, version in lock.versions.items() if name in names}
        return request.plus(_constraints(pins))

    def _choose_latest(self, request: ResolveInput, options: list[str]) -> str:
        """Choose the build's newest release, and warn if torch has gone on without that build."""
        if self.index is None:
            return self._choose_newest("", request, options)
        self.index.releases()
        version = self._choose_newest("", replace(request, undated=("torch",)), options)
        with suppress(CitasksError):  # no index has a newer one
            newer = self._choose_newest(
                f">{Version(version).public}", request, [*options, "--prerelease=disallow"]
            )
            console.warn(
                f'torch = "latest" is {version}, the last of this build for {self.index.target}, '
                f"and {newer} is out. Choose a newer `cuda`, update the mirror, or name the version."
            )
        return version

    def _choose_newest(self, specifier: str, request: ResolveInput, options: list[str]) -> str:
        alone = replace(request, lines=(parse(f"torch{specifier}", "cell"),), excluded=())
        return self._resolve_torch(alone, [*options, "--no-deps"])

    def _resolve_torch(self, request: ResolveInput, options: list[str]) -> str:
        if version := self.uv.for_newest().compile(request, *options).torch:
            return version
        raise CitasksError("No wheel of `sdk.wheels` asks for a torch on this Python.", "Name a version.")

    def _compile(self, request: ResolveInput, specifiers: Mapping[str, str], options: list[str]) -> Lock:
        return self.uv.compile(self.limited(request, specifiers, options), *options)


def first_that_resolves(versions: list[str], attempt: Callable[[Mapping[str, str]], Result]) -> Result:
    """Try the family's specifiers for each version of torch. If all fail, raise the first failure."""
    failures = []
    for version in versions:
        try:
            return attempt(torch_family.specifiers(version))
        except Unsatisfiable as failure:  # an earlier patch release or nightly may have what this lacks
            failures.append(failure)
    raise failures[0]


def constrained(cell: Cell, request: ResolveInput, specifiers: Mapping[str, str]) -> ResolveInput:
    """Remove what the cell drops from `request`, and apply its axes. `specifiers` are the torch family's."""
    excluded = (*map(canonicalize_name, cell.settings.drop), *request.excluded)
    lines = adjust.drop(adjust.hold_to_axes(request.lines), excluded)
    if not cell.torch:
        return replace(request, lines=tuple(lines), excluded=excluded)
    torch = specifiers.get("torch", "")
    is_pinned = torch.startswith("==")
    extra = torch_family.extra_constraints(torch.removeprefix("==")) if is_pinned else {}
    added = [parse(f"torch{torch}", "cell")]
    if "setuptools" in extra:  # those releases import it without saying so
        added.append(parse("setuptools", "cell"))
    overruled = {line.name for line in lines if line.source in (Source.PIN, Source.AXIS)}
    limits = {**{name: specifier for name, specifier in extra.items() if name not in overruled}, **specifiers}
    explicit = [line for line in lines if line.is_explicit_url]
    others = (line for line in lines if not line.is_explicit_url)
    pinned = adjust.pin(others, {**dict.fromkeys(FAMILY, ""), **specifiers})
    asked = (*added, *explicit, *pinned, *_constraints(limits))
    return replace(request, lines=asked, excluded=excluded, undated=FAMILY if is_pinned else ())


def _constraints(specifiers: Mapping[str, str]) -> list[RequirementLine]:
    return [parse(name + specifier, "cell", constraint=True) for name, specifier in specifiers.items()]
