"""Chooses every version at once, under the cell's torch, and keeps the choice for a day."""

import re
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import filterfalse

from citasks import console, files
from citasks.config.model import Cell
from citasks.environment import entries, torch_index
from citasks.environment.torch_index import TorchIndex
from citasks.environment.uv import Request, Unsatisfiable, Uv, spell
from citasks.errors import CitasksError
from citasks.requirements import adjust, torch_family
from citasks.requirements.lines import RequirementLine, canonicalize_name, parse, without_credentials
from citasks.requirements.torch_family import FAMILY

KEPT_SECONDS = 24 * 3600
UV_CHOICES = ("UV_CONSTRAINT", "UV_OVERRIDE", "UV_EXCLUDE_NEWER", "UV_PRERELEASE", "UV_INDEX_STRATEGY")
NIGHTLY = dict.fromkeys(FAMILY, ">=0.4.dev0")  # admits pre-releases, but no companion that names no torch


@dataclass(frozen=True)
class Resolution:
    pins: str  # a requirement file
    made: float = 0.0

    @property
    def versions(self) -> dict[str, str]:
        """A package that comes from a wheel's URL has its version in the file's name."""
        found = re.findall(r"^([\w.-]+)(?:==| @ \S*/[\w.]+-(?=\S*\.whl))([^\s;-]+)", self.pins, re.MULTILINE)
        return {canonicalize_name(name): version.replace("%2B", "+") for name, version in found}

    @property
    def torch(self) -> str:
        return self.versions.get("torch", "")

    @property
    def family(self) -> dict[str, str]:
        return {name: version for name, version in self.versions.items() if name in FAMILY}


@dataclass(frozen=True)
class Resolver:
    cell: Cell
    uv: Uv
    index: TorchIndex | None = None

    def request(self, wanted: Request, specifiers: Mapping[str, str]) -> Request:
        if self.index is None:
            return constrained(self.cell, wanted, specifiers)
        tagged = {name: self.index.tagged(name, each) for name, each in specifiers.items()}
        return replace(constrained(self.cell, wanted, tagged), undated=tuple({*FAMILY, *self.index.versions}))

    def resolve(self, wanted: Request, torch: str, options: list[str]) -> str:
        """`torch` is a version that an earlier stage has settled, or empty."""
        cell = self.cell
        if not cell.torch:
            return self._compile(wanted, {}, options)
        if cell.torch == "nightly" and not torch:
            return self._compile(wanted, NIGHTLY, options)
        first_failure = None
        for version in [torch] if torch else self.torch_versions(wanted, options):
            try:
                return self._compile(wanted, self.specifiers(version), options)
            except Unsatisfiable as failure:  # an earlier patch release may have the wheels that this lacks
                first_failure = first_failure or failure
        assert first_failure
        raise first_failure

    def specifiers(self, version: str) -> dict[str, str]:
        if ".dev" in version:
            return {**NIGHTLY, "torch": f"=={version}"}
        return torch_family.specifiers(version)

    def torch_versions(self, wanted: Request, options: list[str]) -> list[str]:
        """Settled apart from the project's requirements, so that none of them can hold torch back."""
        torch = self.cell.torch
        if torch == "installed":
            return [
                self._torch_of(
                    Request(tuple(filter(is_explicit_url, wanted.lines)), wanted.excluded), options
                )
            ]
        if torch == "latest":
            newest = Request((parse("torch", "cell"),), undated=("torch",) if self.index else ())
            return [self._torch_of(newest, [*options, "--no-deps"])]
        if self.index:
            self.index.check_has(torch)
        versions = torch_family.candidates(torch, self.cell.settings.as_of)
        if not versions[0].endswith("*"):
            return versions
        unknown = Request((parse(f"torch=={torch}.*", "cell"),), undated=("torch",))
        return [self._torch_of(unknown, [*options, "--no-deps"])]

    def lowest(self, request: Request, options: list[str]) -> list[RequirementLine]:
        """Constraints for `resolve = "oldest"`. uv's own would also take the first pytest ever released."""
        if self.cell.settings.resolve != "oldest":
            return []
        settled = FAMILY if self.cell.torch else ()
        bounded = [
            line for line in request.lines if adjust.has_lower_bound(line) and line.name not in settled
        ]
        lines = (replace(line, constraint=line not in bounded) for line in request.lines)
        named = tuple(line for line in lines if line.name or not line.is_requirement)
        pins = self.uv.compile(replace(request, lines=named), *options, "--resolution=lowest-direct")
        versions, names = Resolution(pins).versions, {line.name for line in bounded}
        return _constraints({name: f"=={version}" for name, version in versions.items() if name in names})

    def _torch_of(self, request: Request, options: list[str]) -> str:
        if version := Resolution(self.uv.compile(request, *options)).torch:
            return version
        raise CitasksError("No wheel of `sdk.wheels` asks for a torch on this Python.", "Name a version.")

    def _compile(self, wanted: Request, specifiers: Mapping[str, str], options: list[str]) -> str:
        request = self.request(wanted, specifiers)
        pins = self.uv.compile(request.plus(self.lowest(request, options)), *options)
        return "".join(_with_hashes(pin, request.lines) + "\n" for pin in pins.splitlines())


def constrained(cell: Cell, wanted: Request, specifiers: Mapping[str, str]) -> Request:
    """`wanted` less what is dropped, with the torch family held to `specifiers` whoever asks for it."""
    excluded = (*map(canonicalize_name, cell.settings.drop), *wanted.excluded)
    lines = adjust.drop(wanted.lines, excluded)
    if not cell.torch:
        return Request(tuple(lines), excluded)
    torch = specifiers.get("torch", "")
    is_pinned = torch.startswith("==")
    needs = torch_family.needs(torch.removeprefix("==")) if is_pinned else {}
    added = [parse(f"torch{torch}", "cell")]
    if "setuptools" in needs:  # those releases import it without saying so
        added.append(parse("setuptools", "cell"))
    overruled = {line.name for line in lines if line.origin == "pin"}
    limits = {**{name: each for name, each in needs.items() if name not in overruled}, **specifiers}
    own = adjust.pin(filterfalse(is_explicit_url, lines), {**dict.fromkeys(FAMILY, ""), **specifiers})
    lines = [*added, *filter(is_explicit_url, lines), *own, *_constraints(limits)]
    return Request(tuple(lines), excluded, FAMILY if is_pinned else ())


def is_explicit_url(line: RequirementLine) -> bool:
    """Whether the cell itself names this file or URL, which no pin then replaces."""
    return bool(line.url) and line.origin in ("sdk", "install")


def resolver_for(cell: Cell, uv: Uv, held: ExitStack, *, update: bool) -> Resolver:
    url, others = torch_index.url_for(cell), uv.indexes
    if not url:
        return Resolver(cell, replace(uv, indexes=others.without_pytorch() if cell.cuda else others))
    index = held.enter_context(torch_index.mirrored(url, cell.build, others, update=update))
    return Resolver(cell, replace(uv, indexes=index.ahead_of(others), in_order=True), index)


def saved(key: str, resolve: Callable[[], str], *, not_before: float) -> Resolution:
    """The resolution for `key`, made anew if it is older than `not_before`."""
    entry = files.cache_folder("resolutions") / key

    def make() -> entries.Stamp:
        console.say("resolving the requirements")
        return {"pins": resolve(), "made": time.time()}

    with entries.provided(entry, make, lambda stamp: bool(stamp["made"] >= not_before)) as stamp:
        return Resolution(stamp["pins"], stamp["made"])


def identity(cell: Cell, uv: Uv, wanted: Request) -> str:
    """All that decides a resolution, besides the Python and the time."""
    settings = cell.settings
    requirements = [line for line in wanted.lines if line.is_requirement]
    return files.digest(
        [without_credentials(spell(line)) for line in requirements],
        {name: uv.variables.get(name) for name in UV_CHOICES},
        [(line.constraint, adjust.has_lower_bound(line), line.options) for line in requirements],
        [without_credentials(str(line.options)) for line in wanted.lines if not line.is_requirement],
        (wanted.excluded, uv.indexes.identity, without_credentials(torch_index.url_for(cell))),
        (cell.torch, cell.cuda, settings.drop, settings.resolve, settings.as_of),
    )


def _constraints(specifiers: Mapping[str, str]) -> list[RequirementLine]:
    return [parse(name + specifier, "cell", constraint=True) for name, specifier in specifiers.items()]


def _with_hashes(pin: str, lines: Iterable[RequirementLine]) -> str:
    """uv drops hashes when it resolves, and checks those that it is given when it installs."""
    name = canonicalize_name(re.split(r"[^\w.-]", pin)[0])
    hashes = [value for line in lines if line.name == name for value in line.values("--hash")]
    return pin + "".join(f" --hash={value}" for value in dict.fromkeys(hashes))
