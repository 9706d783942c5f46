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
from citasks.core.requirements.lines import Role
from citasks.core.requirements.torch_family import FAMILY


def resolve(
    resolver: Resolver, request: ResolveInput, project_lock: ProjectLock, torch: str, options: list[str]
) -> Lock:
    """Resolve with the locked versions preferred, and then make sure that none has moved without need."""
    cell = resolver.cell
    decided = {name for name in project_lock.packages if is_of_torch(cell, name)}
    decided |= {line.name for line in request.lines if line.beats_lock}
    request = preferring(request, project_lock, cell)
    locked_torch = (
        project_lock.packages["torch"].version.partition("+")[0] if "torch" in project_lock.packages else ""
    )
    if cell.torch_kind is TorchKind.RELEASE and f"{locked_torch}.".startswith(f"{cell.torch}."):
        resolver = replace(resolver, cell=cell.with_torch(locked_torch))
    lock = resolver.resolve(request, torch, options)
    moved = [
        project_lock.packages[package.name]
        for package in lock.packages
        if _has_moved(package, project_lock) and package.name not in decided
    ]
    if moved:
        pinned = request.plus(
            replace(package.line, constraint=True)
            for package in project_lock.packages.values()
            if package.name not in decided and not package.url
        )
        try:
            lock = resolver.resolve(pinned, torch or lock.torch, options)
        except Unsatisfiable:
            _check_installable(resolver, pinned, decided, moved, project_lock, options)
    packages = tuple(
        package if package.name in decided else _keep_locked_files(package, project_lock)
        for package in lock.packages
    )
    return Lock(packages, tuple(departures(packages, project_lock)))


def preferring(request: ResolveInput, project_lock: ProjectLock, cell: Cell) -> ResolveInput:
    """Offer uv the locked versions. What only other packages ask for by URL is held to the locked one."""
    packages = [
        package for package in project_lock.packages.values() if not (cell.torch and package.name in FAMILY)
    ]
    named = {*request.excluded, *(line.name for line in request.lines if line.url)}
    indirect = [
        package for package in packages if package.url.startswith("git+") and package.name not in named
    ]
    request = request.plus(replace(package.line, constraint=True, role=Role.OVERRIDE) for package in indirect)
    return replace(request, preferred=tuple(package for package in packages if not package.url))


def with_its_places(indexes: Indexes, project_lock: ProjectLock, cell: Cell, held: ExitStack) -> Indexes:
    """Add the places that the lock takes packages from, so that none has to be configured twice."""
    packages = [
        package
        for package in project_lock.packages.values()
        if not package.url and not is_of_torch(cell, package.name)
    ]
    named = dict.fromkeys(
        project_lock.indexes[package.name] for package in packages if package.name in project_lock.indexes
    )
    known = [public_url(url).rstrip("/") for url in (indexes.default, *indexes.extra)]
    indexes = replace(
        indexes, extra=(*indexes.extra, *(url for url in named if url.rstrip("/") not in known))
    )
    page = "".join(
        file.link
        for package in packages
        for file in package.files
        if file.url and file.hash and DEFAULT_FILE_HOST not in file.url
    )
    if not page:
        return indexes
    with cache.open_entry("indexes", f"lock-{files.digest(page)}", held) as entry:
        files.write_text(entry.path / "files.html", page)
    return replace(indexes, links=(*indexes.links, (entry.path / "files.html").as_uri()))


def is_of_torch(cell: Cell, name: str) -> bool:
    return bool(cell.torch) and (name in FAMILY or torch_family.is_runtime(name))


def _has_moved(package: LockedPackage, project_lock: ProjectLock) -> bool:
    locked = project_lock.packages.get(package.name)
    if locked is None:
        return False
    if locked.url or package.url:
        return _show_version(package) != _show_version(locked)
    return Version(package.version) != Version(locked.version)


def _show_version(package: LockedPackage) -> str:
    if package.url.startswith("git+"):
        return f"commit {GitUrl.parse(package.url).revision[:12]}"
    return public_url(package.url) or package.version


def _check_installable(
    resolver: Resolver,
    pinned: ResolveInput,
    decided: Collection[str],
    moved: Collection[LockedPackage],
    project_lock: ProjectLock,
    options: list[str],
) -> None:
    """Raise if the locked versions also fail without what the cell decides, so that it forced nothing."""
    cell = resolver.cell.with_torch("")
    excluded = (*pinned.excluded, *decided, *(FAMILY if resolver.cell.torch else ()))
    try:
        resolver.uv.compile(constrained(cell, replace(pinned, excluded=excluded), {}), *options)
        # Without torch, the packages that only it needs were not tried.
        resolver.uv.compile(
            replace(pinned, lines=tuple(package.line for package in moved)), *options, "--no-deps"
        )
    except Unsatisfiable as failure:
        raise CitasksError(
            f"The versions of {project_lock.title} cannot be installed as they are.\n{failure.cause}",
            "If the cell is to have another version, name it in `pin`. "
            f"Otherwise: {project_lock.renewal}, {NO_LOCK}.",
        ) from None


def _keep_locked_files(package: LockedPackage, project_lock: ProjectLock) -> LockedPackage:
    """Keep only the files that the lock knows."""
    locked = project_lock.packages.get(package.name)
    hashes = {file.hash for file in locked.files if file.hash} if locked else set()
    locked_algorithms = {digest.partition(":")[0] for digest in hashes}
    offered_algorithms = {file.hash.partition(":")[0] for file in package.files}
    if locked_algorithms.isdisjoint(offered_algorithms) or _has_moved(package, project_lock):
        return package
    known = tuple(file for file in package.files if file.hash in hashes)
    if known:
        return package._replace(files=known)
    raise CitasksError(
        f"No file of {package.name} {package.version} for this host has a hash of {project_lock.title}.",
        f"Check that the index is the one that was locked. If it is: {project_lock.renewal}.",
    )


def departures(packages: Collection[LockedPackage], project_lock: ProjectLock) -> Iterator[str]:
    moved = [
        f"{package.name} {_show_version(project_lock.packages[package.name])} -> {_show_version(package)}"
        for package in packages
        if _has_moved(package, project_lock)
    ]
    added = [
        f"{package.name} {_show_version(package)}"
        for package in packages
        if package.name not in project_lock.packages
    ]
    if moved:
        yield f"Moved from {project_lock.title} for this cell: {', '.join(moved)}"
    if added and project_lock.title:
        yield f"Not in {project_lock.title}: {', '.join(added)}"
