"""Makes or reuses one environment, in four steps: build, resolve, install and prove."""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from citasks.core.base import cache, console, files, host
from citasks.core.base.git import top_of
from citasks.core.environment import (
    bytecode,
    editable,
    indexes,
    installed_wheels,
    post_install,
    saved_lock,
    stale_lock,
)
from citasks.core.environment.backend import build_limits
from citasks.core.environment.build import build
from citasks.core.environment.existing_python import ExistingPython
from citasks.core.environment.install import build_environment, install, python_in, site_packages
from citasks.core.environment.lock import Lock
from citasks.core.environment.prove import ProbeResult, check_axes, check_still_installed, prove
from citasks.core.environment.recipe import LocalPackage, Recipe, activated
from citasks.core.environment.resolve import check_may_be_old, is_to_renew, resolve
from citasks.core.environment.staleness import Stale, Stamp, intact_stamp, settings_key, staleness
from citasks.core.requirements.lines import ARCHIVES, Source, parse

OTHER_ENVIRONMENTS = 1  # that a cell keeps in a checkout, so that going back to the last lock costs nothing


@dataclass(frozen=True)
class InstalledEnvironment:
    recipe: Recipe
    python: Path
    local: Sequence[LocalPackage]
    lock: Lock  # on an image, only what was added to it
    facts: ProbeResult


def make(recipe: Recipe, report: Path | None, held: ExitStack) -> InstalledEnvironment:
    """Make the environment, which `held` then keeps. Its lock goes into the folder `report`."""
    with ExitStack() as in_use, ExitStack() as while_installing:
        way = _make_on_existing_python if recipe.uses_existing_packages else _make_from_lock
        made = way(recipe, report, in_use, while_installing)
        held.push(in_use.pop_all())
    return made


def locked(recipe: Recipe, held: ExitStack) -> tuple[Recipe, Sequence[LocalPackage], Lock]:
    """Take the first two steps: build the local packages, and resolve the others."""

    def with_torch(recipe: Recipe) -> Recipe:
        tools = resolve(recipe, recipe.build_tools_request())
        recipe = replace(recipe, build_tools=tools)
        if recipe.is_isolated or recipe.saved:
            return recipe
        # Even resolving may have to build a requirement.
        python = build_environment(recipe, tools, recipe.request(), f"{recipe.name}.tools", held)
        return replace(recipe, build_python=python)

    return _build_and_resolve(
        recipe, with_torch, lambda recipe, local: resolve(recipe, recipe.request(local)), held
    )


def _make_from_lock(
    recipe: Recipe, report: Path | None, held: ExitStack, while_installing: ExitStack
) -> InstalledEnvironment:
    """Make or reuse the virtual environment that is filed under the recipe's lock."""
    recipe, local, lock = locked(recipe, while_installing)
    _note_lock(recipe, local, lock, report)
    settings = settings_key(recipe, lock)

    def is_current(entry: cache.Entry) -> bool:
        stamp = intact_stamp(recipe, entry, python_in(entry), settings)
        return staleness(stamp, recipe, local) is Stale.NOTHING

    with _open_cache_entry(recipe, lock, held, is_current) as entry:
        python = python_in(entry)
        stamp = intact_stamp(recipe, entry, python, settings)
        stale = staleness(stamp, recipe, local)
        if stale is not Stale.NOTHING and not recipe.editable:
            cache.keep_newest("environments", f"{recipe.name}-", OTHER_ENVIRONMENTS, besides=entry)
        if stale is Stale.EVERYTHING:
            console.say(f"installing into {entry.path}")
            install(recipe, entry, lock, recipe.request(local))
        with installed_wheels.own_bytecode(entry, python):
            facts = _install_wheels_and_prove(recipe, entry, python, lock, local, settings, stamp, held)
    return InstalledEnvironment(recipe, python, local, lock, facts)


def _make_on_existing_python(
    recipe: Recipe, report: Path | None, held: ExitStack, while_installing: ExitStack
) -> InstalledEnvironment:
    """Add to an image's packages, unless the last run's additions still hold."""
    with _open_cache_entry(recipe, None, held, is_current=lambda _: False) as entry:
        target = ExistingPython(recipe, entry)
        python = target.python
        settings = settings_key(recipe, Lock(()))
        stamp = intact_stamp(recipe, entry, python, settings)
        if stamp and is_to_renew(recipe, recipe.request(), stamp.installed_at):
            stamp = None
        present = Lock.from_versions(stamp.facts.packages if stamp else {})

        def with_torch(recipe: Recipe) -> Recipe:
            tools = present
            if stamp is None:
                tools = target.install(recipe.build_tools_request(), recipe.settled_torch)
                tools = target.install(recipe.request(), tools.torch)
            return replace(recipe, build_tools=tools, build_python=python)

        def install_if_stale(recipe: Recipe, local: Sequence[LocalPackage]) -> Lock:
            if staleness(stamp, recipe, local) is not Stale.EVERYTHING:
                return present
            console.say(f"installing into {host.environment_of(python)}")
            installed = target.install(recipe.request(local), recipe.settled_torch)
            target.note_additions(recipe.request(local))
            return installed

        if stamp is None:
            check_may_be_old(recipe, 0)
        recipe, local, lock = _build_and_resolve(
            _with_indirect(recipe, present), with_torch, install_if_stale, while_installing
        )
        _note_lock(recipe, local, target.additions, report)
        with installed_wheels.own_bytecode(entry, python):
            facts = _install_wheels_and_prove(recipe, entry, python, lock, local, settings, stamp, held)
        return InstalledEnvironment(recipe, python, local, target.additions, facts)


@contextmanager
def _open_cache_entry(
    recipe: Recipe, lock: Lock | None, held: ExitStack, is_current: Callable[[cache.Entry], bool]
) -> Iterator[cache.Entry]:
    """Open the environment, or a further one if another run is using it and it may have to change."""
    has_fixed_path = recipe.editable or recipe.in_place
    for number in itertools.count(1):
        name = recipe.entry_name(lock) + (f".{number}" if number > 1 else "")
        with ExitStack() as in_use:
            with cache.open_entry("environments", name, in_use) as entry:
                if not has_fixed_path and entry.has_other_users() and not is_current(entry):
                    continue
                yield entry
            held.push(in_use.pop_all())
            return


def _build_and_resolve(
    recipe: Recipe,
    with_torch: Callable[[Recipe], Recipe],
    choose: Callable[[Recipe, Sequence[LocalPackage]], Lock],
    held: ExitStack,
) -> tuple[Recipe, Sequence[LocalPackage], Lock]:
    """Build the local packages, and `choose` the others; again, if those turn out to need a local one."""
    if recipe.saved:
        recipe = replace(recipe, indirect=recipe.saved.indirect(recipe.cell.root))
    while True:
        recipe, local = build(recipe, with_torch, held)
        if recipe.cell.settings.lock:
            request = recipe.request(local)
            stale_lock.check_versions(recipe.requested.lock, request.lines, recipe.cell, request.excluded)
        if recipe.saved:
            vendored = vendored_files(recipe, local) if recipe.is_bundled else []
            recipe.saved.compare({**origin(recipe, local), "files": vendored})
        lock = choose(recipe, local)
        extended = _with_indirect(recipe, lock)
        if extended is recipe:
            return recipe, local, lock
        recipe = extended


def _with_indirect(recipe: Recipe, lock: Lock) -> Recipe:
    """Ask for the packages of `lock` that are local ones, and that the cell has not asked for as such."""
    named = {line.name for line in (*recipe.requested.lines, *recipe.indirect) if line.url}
    lines = (
        package.line if package.url else parse(package.name, "a dependency")
        for package in lock.packages
        if not package.editable and package.name not in named
    )
    root = recipe.cell.root
    found = [line for line in recipe.requested.located(lines, root) if line.folder not in (None, root)]
    return replace(recipe, indirect=(*recipe.indirect, *found)) if found else recipe


def origin(recipe: Recipe, local: Sequence[LocalPackage]) -> dict[str, object]:
    asked = recipe.requested.describe(recipe.request(local).lines)
    return saved_lock.describe_origin(recipe.cell.root, recipe.base.version, asked, recipe.indirect)


def vendored_files(recipe: Recipe, local: Sequence[LocalPackage]) -> list[str]:
    """Describe the wheels and archives in the checkout that requirements or `--find-links` lead to."""
    root, asked = recipe.cell.root.resolve(), recipe.requested
    paths = {
        line.local_path for line in recipe.lines(local) if line.local_path and line.source is not Source.SDK
    }
    linked = indexes.configured(root, asked.lines, recipe.cell.settings.env, asked.uv.config).local_paths()
    paths.update(path for path in linked if path.name.endswith(ARCHIVES))
    top = top_of(root) or root
    inside = (path.resolve() for path in paths if path.is_file() and path.resolve().is_relative_to(top))
    return sorted(f"{host.relative_path(path, root)} {files.sha256_of(path)[:12]}" for path in inside)


def _note_lock(recipe: Recipe, local: Sequence[LocalPackage], lock: Lock, report: Path | None) -> None:
    """Say how the lock departs from the project's, and save it, also for an installation that then fails."""
    for note in lock.notes:
        console.say(note)
    if report:
        files.write_text(report / saved_lock.file_name(recipe.label), lock.as_pylock(origin(recipe, local)))


def _install_wheels_and_prove(
    recipe: Recipe,
    entry: cache.Entry,
    python: Path,
    lock: Lock,
    local: Sequence[LocalPackage],
    settings: str,
    stamp: Stamp | None,
    held: ExitStack,
) -> ProbeResult:
    """Install the wheels beside the lock's packages, prove the whole, and only then stamp it."""
    stale = staleness(stamp, recipe, local)
    if stamp and stale is Stale.NOTHING:
        console.say(f"reusing {host.environment_of(python)}")
        return stamp.facts
    entry.claim()
    kept = stamp if stale is not Stale.EVERYTHING else None
    wheels = kept.outdated(local) if kept else [wheel for _, wheel in local if wheel]
    has_same_outlines = kept and all(wheel.outline in kept.outlines for wheel in wheels)
    if not recipe.in_place and not kept:
        bytecode.carry_over(recipe.base.version, lock.digest, site_packages(entry), held)
    installed_wheels.remove_additions(entry, is_ours=not recipe.in_place)
    if recipe.editable:
        for folder in (package.folder for package in local if package.wheel in wheels):
            console.say(f"installing {folder} as editable")
            uv = replace(recipe.uv(python), isolated=folder not in recipe.torch_builds and recipe.is_isolated)
            uv.install_editable(folder, build_limits(recipe, folder))
    elif kept and has_same_outlines and all(wheel.name in kept.wheels for wheel in wheels):
        for wheel in wheels:
            installed_wheels.update(entry, wheel)
    elif wheels:
        recipe.uv(python).install_wheels([wheel.path for wheel in wheels])
    post_install.run(recipe, entry, python, lock)
    # What a module holds matters to the proof only if the proof imports it.
    is_proven = has_same_outlines and not recipe.cell.settings.imports
    facts = kept.facts if kept and is_proven else _prove(recipe, python, lock)
    if recipe.cell.settings.post_install and not recipe.editable:
        for wheel in wheels:
            check_still_installed(wheel.path, facts)
    elsewhere = {
        wheel.name: list(editable.extensions(folder, wheel)) if recipe.editable else []
        for folder, wheel in local
        if wheel
    }
    installed_wheels.remember(entry, facts.sites, elsewhere)
    entry.write(asdict(Stamp.of(recipe, settings, local, facts, kept.installed_at if kept else time.time())))
    return facts


def _prove(recipe: Recipe, python: Path, lock: Lock) -> ProbeResult:
    variables = activated(recipe.cell, python, recipe.variables)
    # Where an image switches bytecode off, the proof still writes it, or each run would compile anew.
    was_off = not recipe.uses_existing_packages and variables.pop("PYTHONDONTWRITEBYTECODE", "")
    modules = ["pytest"] if was_off and "pytest" in lock.versions else []
    facts = prove(recipe.cell, python, variables, lock.torch_family, modules)
    check_axes(recipe.cell, facts, lock, has_commits=not recipe.is_bundled)
    return facts
