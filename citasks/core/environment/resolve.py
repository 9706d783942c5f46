"""Resolves all requirements at once under the cell's torch, and keeps the lock for a day."""

import time
from collections.abc import Iterable
from contextlib import ExitStack, suppress

from citasks.core.base import cache, console, files, network
from citasks.core.base.errors import CitasksError
from citasks.core.base.masking import without_credentials
from citasks.core.base.torch_releases import TorchKind
from citasks.core.base.version import VERSION
from citasks.core.environment import locked_versions, sources, torch_index
from citasks.core.environment.interpreters import machine
from citasks.core.environment.lock import Lock
from citasks.core.environment.recipe import RESOLUTION_MAX_AGE, Recipe
from citasks.core.environment.resolver import resolver_for
from citasks.core.environment.uv_request import ResolveInput, uv_input
from citasks.core.requirements import adjust
from citasks.core.requirements.lines import RequirementLine, parse

UV_CHOICES = ("UV_PRERELEASE", "UV_INDEX_STRATEGY")


def resolve(recipe: Recipe, request: ResolveInput) -> Lock:
    """Return the lock for `request`: the last one, unless that is due to be made again and can be."""
    if recipe.saved:
        return recipe.saved.lock
    local = fingerprints(recipe, request.lines)
    with cache.open_entry("resolutions", resolution_key(recipe, request)) as entry:
        last, resolved_at, stored = None, 0.0, entry.read()
        with suppress(KeyError, TypeError, ValueError):
            if stored["local"] == local:
                last, resolved_at = Lock.from_json(stored), float(stored["resolved_at"])
        if last and not is_to_renew(recipe, request, resolved_at):
            return last
        check_may_be_old(recipe, 0)
        console.say("resolving the requirements")
        lock = _resolve_anew(recipe, request)
        # What uv's cache alone gave is made again as soon as there is a network.
        entry.write({**vars(lock), "local": local, "resolved_at": 0 if recipe.offline else time.time()})
        return lock


def is_to_renew(recipe: Recipe, request: ResolveInput, resolved_at: float) -> bool:
    """Say whether to resolve again. Without a network, a resolution that is due stays, with a warning."""
    is_due = recipe.is_due(request, resolved_at) and not recipe.saved
    if is_due and recipe.offline:
        check_may_be_old(recipe, resolved_at)
        made = f"of {time.strftime('%F', time.gmtime(resolved_at))}" if resolved_at else "from uv's cache"
        console.warn(f"there is no network, so the resolution {made} stays")
    return is_due and not recipe.offline


def check_may_be_old(recipe: Recipe, resolved_at: float) -> None:
    """Raise if a cell that stands for the newest release would pass on an old one, for lack of a network.

    A host that is offline on purpose may use what was prepared for it within a day.
    """
    is_prepared = network.is_off() and resolved_at > recipe.started - RESOLUTION_MAX_AGE
    newest = [f'{line.name} is "latest"' for line in recipe.requested.lines if line.is_latest]
    if recipe.cell.torch_kind in (TorchKind.NIGHTLY, TorchKind.LATEST):
        newest.insert(0, f'torch is "{recipe.cell.torch}"')
    if recipe.offline and newest and not (is_prepared or recipe.saved):
        raise CitasksError(
            f"Without a network, citasks cannot tell which {newest[0]} today.",
            "Run it with a network, or use --replay-report or a bundle.",
        )


def fingerprints(recipe: Recipe, lines: Iterable[RequirementLine]) -> list[str]:
    """Fingerprint the archives and editable folders that uv installs from."""
    paths = {line.local_path for line in lines if line.local_path}
    return [sources.fingerprint(path, recipe.cell) for path in sorted(paths)]


def resolution_key(recipe: Recipe, request: ResolveInput) -> str:
    """Digest what decides a resolution, besides the time and local files. A job's own token does not."""
    cell, settings = recipe.cell, recipe.cell.settings
    lines = [
        (uv_input(line), line.constraint, line.role, line.source, adjust.can_be_lowered(line), line.options)
        for line in request.lines
        if line.is_requirement or line.options
    ]
    return files.digest(
        (VERSION, recipe.base.version, machine()),
        (without_credentials(str(lines)), request.excluded, recipe.requested.lock.packages),
        (
            recipe.indexes.identity,
            recipe.indexes.local_files(),
            recipe.requested.uv.config.identity,
            without_credentials(torch_index.url_for(cell)),
        ),
        {name: recipe.variables.get(name) for name in UV_CHOICES},
        (cell.torch, cell.cuda, recipe.settled_torch, settings.drop, settings.resolve, settings.as_of),
    )


def _resolve_anew(recipe: Recipe, request: ResolveInput) -> Lock:
    torch = recipe.settled_torch
    options = ["--refresh"] if recipe.refresh and not recipe.offline else []
    if recipe.build_tools and torch and not recipe.cell.torch:  # the wheels were built against it
        request = request.plus([parse(f"torch=={torch}", "the build", constraint=True)])
    with ExitStack() as held:
        resolver = resolver_for(recipe.cell, recipe.uv(recipe.build_python), held, update=not recipe.offline)
        if recipe.requested.lock.title:
            return locked_versions.resolve(resolver, request, recipe.requested.lock, torch, options)
        return resolver.resolve(request, torch, options)
