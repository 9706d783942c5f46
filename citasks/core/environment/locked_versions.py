"""Resolves to the versions of the project's own lock, except where the cell decides or forces others."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack
from dataclasses import replace

from packaging.version import Version

from citasks.core.base import cache, files
from citasks.core.base.errors import CitasksError
from citasks.core.base.torch_releases import TorchKind
from citasks.core.config.model import Cell
from citasks.core.environment.indexes import DEFAULT_FILE_HOST, Indexes
from citasks.core.environment.lock import GitUrl, Lock, LockedPackage, public_url
from citasks.core.environment.project_lock import NO_LOCK, ProjectLock
from citasks.core.environment.resolver import Resolver, constrained
from citasks.core.environment.uv import Unsatisfiable
from citasks.core.environment.uv_request import ResolveInput
from citasks.core.requirements import torch_family
from citasks.core.requirements.lines import Role, Source
from citasks.core.requirements.torch_family import FAMILY


def resolve(
    resolver: Resolver, request: ResolveInput, own: ProjectLock, torch: str, options: list[str]
) -> Lock:
    """Resolve with the locked versions preferred, and then make sure that none has moved without need."""
    cell = resolver.cell
    decided = {name for name in own.packages if is_of_torch(cell, name)}
    decided |= {line.name for line in request.lines if line.source is Source.PIN or line.is_explicit_url}
    request = preferring(request, own, cell)
    locked_torch = own.packages["torch"].version.partition("+")[0] if "torch" in own.packages else ""
    if cell.torch_kind is TorchKind.RELEASE and f"{locked_torch}.".startswith(f"{cell.torch}."):
        resolver = replace(resolver, cell=replace(cell, torch=locked_torch))
    lock = resolver.resolve(request, torch, options)
    if moved := [
        own.packages[each.name]
        for each in lock.packages
        if _has_moved(each, own) and each.name not in decided
    ]:
        held = request.plus(
            replace(each.line, constraint=True)
            for each in own.packages.values()
            if each.name not in decided and not each.url
        )
        try:
            lock = resolver.resolve(held, torch or lock.torch, options)
        except Unsatisfiable:
            _check_installable(resolver, held, decided, moved, own, options)
    packages = tuple(each if each.name in decided else _verified(each, own) for each in lock.packages)
    return Lock(packages, tuple(departures(packages, own)))


def preferring(request: ResolveInput, own: ProjectLock, cell: Cell) -> ResolveInput:
    """Offer uv the locked versions. What only other packages ask for by URL is held to the locked one."""
    packages = [each for each in own.packages.values() if not (cell.torch and each.name in FAMILY)]
    named = {*request.excluded, *(line.name for line in request.lines if line.url)}
    indirect = [each for each in packages if each.url.startswith("git+") and each.name not in named]
    request = request.plus(replace(each.line, constraint=True, role=Role.OVERRIDE) for each in indirect)
    return replace(request, preferred=tuple(each for each in packages if not each.url))


def with_its_places(indexes: Indexes, own: ProjectLock, cell: Cell, held: ExitStack) -> Indexes:
    """Add the places that the lock takes packages from, so that none has to be configured twice."""
    packages = [each for each in own.packages.values() if not each.url and not is_of_torch(cell, each.name)]
    named = dict.fromkeys(own.indexes[each.name] for each in packages if each.name in own.indexes)
    known = [public_url(url).rstrip("/") for url in (indexes.default, *indexes.extra)]
    indexes = replace(
        indexes, extra=(*indexes.extra, *(url for url in named if url.rstrip("/") not in known))
    )
    page = "".join(
        file.link
        for each in packages
        for file in each.files
        if file.url and file.hash and DEFAULT_FILE_HOST not in file.url
    )
    if not page:
        return indexes
    with cache.open_entry("indexes", f"lock-{files.digest(page)}", held) as entry:
        files.write_text(entry.path / "files.html", page)
    return replace(indexes, links=(*indexes.links, (entry.path / "files.html").as_uri()))


def is_of_torch(cell: Cell, name: str) -> bool:
    return bool(cell.torch) and (name in FAMILY or torch_family.is_runtime(name))


def _has_moved(package: LockedPackage, own: ProjectLock) -> bool:
    locked = own.packages.get(package.name)
    if locked is None:
        return False
    if locked.url or package.url:
        return _shown(package) != _shown(locked)
    return Version(package.version) != Version(locked.version)


def _shown(package: LockedPackage) -> str:
    if package.url.startswith("git+"):
        return f"commit {GitUrl.parse(package.url).revision[:12]}"
    return public_url(package.url) or package.version


def _check_installable(
    resolver: Resolver,
    held: ResolveInput,
    decided: Collection[str],
    moved: Collection[LockedPackage],
    own: ProjectLock,
    options: list[str],
) -> None:
    """Raise if the locked versions also fail without what the cell decides, so that it forced nothing."""
    cell = replace(resolver.cell, torch="")
    excluded = (*held.excluded, *decided, *(FAMILY if resolver.cell.torch else ()))
    try:
        resolver.uv.compile(constrained(cell, replace(held, excluded=excluded), {}), *options)
        # That leaves out what only torch needs.
        resolver.uv.compile(replace(held, lines=tuple(each.line for each in moved)), *options, "--no-deps")
    except Unsatisfiable as failure:
        raise CitasksError(
            f"The versions of {own.title} cannot be installed as they are.\n{failure.cause}",
            f"If the cell is to have another version, name it in `pin`. Otherwise: {own.renewal}, {NO_LOCK}.",
        ) from None


def _verified(package: LockedPackage, own: ProjectLock) -> LockedPackage:
    """Keep only the files that the lock knows."""
    locked = own.packages.get(package.name)
    hashes = {file.hash for file in locked.files if file.hash} if locked else set()
    kinds = {each.partition(":")[0] for each in hashes} & {f.hash.partition(":")[0] for f in package.files}
    if not kinds or _has_moved(package, own):
        return package
    if known := tuple(file for file in package.files if file.hash in hashes):
        return package._replace(files=known)
    raise CitasksError(
        f"No file of {package.name} {package.version} for this host has a hash of {own.title}.",
        f"Check that the index is the one that was locked. If it is: {own.renewal}.",
    )


def departures(packages: Collection[LockedPackage], own: ProjectLock) -> Iterator[str]:
    moved = [
        f"{each.name} {_shown(own.packages[each.name])} -> {_shown(each)}"
        for each in packages
        if _has_moved(each, own)
    ]
    added = [f"{each.name} {_shown(each)}" for each in packages if each.name not in own.packages]
    if moved:
        yield f"Moved from {own.title} for this cell: {', '.join(moved)}"
    if added and own.title:
        yield f"Not in {own.title}: {', '.join(added)}"
