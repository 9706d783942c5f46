"""Provides the environments that things run in, each by four steps: build, resolve, install and prove."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from citasks import cache, console, files
from citasks.config.model import Cell
from citasks.config.settings import Settings
from citasks.config.suites import Check, Suite
from citasks.environment import bytecode, interpreters, sdk
from citasks.environment.build import build
from citasks.environment.existing_python import ExistingPython
from citasks.environment.install import build_environment, install, post_install, python_in, site_packages
from citasks.environment.lock import Lock
from citasks.environment.prove import Facts, check_host, check_still_installed, probe, prove
from citasks.environment.recipe import Recipe, activated, inherited_variables, make_recipe
from citasks.environment.resolve import resolve
from citasks.environment.staleness import Stale, Stamp, is_intact, staleness
from citasks.environment.uv import Request
from citasks.environment.watch import Watch
from citasks.environment.wheel_metadata import Wheel
from citasks.requirements import adjust
from citasks.requirements.lines import ARCHIVES
from citasks.results import EnvironmentRecord

OTHER_ENVIRONMENTS = 1  # that a cell keeps in a checkout, so that going back to the last lock costs nothing


@dataclass
class Environment:
    """An environment that is ready to run things in."""

    python: Path
    variables: Mapping[str, str]  # the whole process environment
    for_commands: Mapping[str, str]  # the same, with those that keep `uv run` in this environment
    record: EnvironmentRecord
    watch: Watch
    provides: tuple[str, ...] = ()  # the import names of all that the wheel under test holds


@contextmanager
def prepare_environment(
    cell: Cell, *, refresh: bool = False, in_place: Path | None = None
) -> Iterator[Environment]:
    """Make or reuse the cell's environment. No other run changes or prunes it meanwhile.

    `in_place` is an interpreter to install into, in place of making an environment.
    """
    with _provided(cell, "", refresh, in_place) as environment:
        yield environment


@contextmanager
def suite_environment(
    cell: Cell, suite: Suite, base: Environment, *, refresh: bool = False, in_place: Path | None = None
) -> Iterator[Environment]:
    """Yield `base`, or for a suite with `requirements`, an environment with those too and the same torch."""
    if not suite.requirements:
        yield base
        return
    root, settings = cell.root, cell.settings
    listed = [text for text in suite.requirements if _names_a_file(root, text)]
    inline = [text for text in suite.requirements if text not in listed]
    settings = replace(
        settings, requirements=(*settings.requirements, *listed), install=(*settings.install, *inline)
    )
    torch = base.record.packages.get("torch", "") if cell.torch else ""
    with _provided(replace(cell, settings=settings), suite.name, refresh, in_place, torch) as environment:
        if (
            in_place
        ):  # it is the cell's own interpreter, which has just been changed on purpose and proven anew
            base.watch = environment.watch
        yield environment


@contextmanager
def check_environment(
    root: Path, check: Check, withheld: Sequence[str] = (), *, refresh: bool = False
) -> Iterator[Environment]:
    """Yield an environment with what the check requires. Checks that require the same share one."""
    python = ".".join(interpreters.driver().version.split(".")[:2])
    cell = Cell(python, root=root, settings=Settings(install=check.requires), withheld=tuple(withheld))
    with _provided(cell, f"check.{files.digest(check.requires)[:8]}", refresh, None) as environment:
        yield environment


def existing_environment(cell: Cell, python: Path) -> Environment:
    """Record what an environment has, without installing or demanding anything."""
    python = python.absolute()
    inherited = sdk.sdk_variables(cell.root, cell.settings.sdk, inherited_variables(cell))
    variables = activated(cell, python, inherited)
    facts = probe(python, variables)
    return Environment(
        python,
        variables,
        activated(cell, python, inherited | _uv_run_variables(python, is_ours=False)),
        check_host(Cell(cell.python), facts, python, variables),
        Watch(None, python, variables, facts),
    )


def _uv_run_variables(python: Path, *, is_ours: bool) -> dict[str, str]:
    """Keep `uv run` in this environment, or it would sync the project's own lock into .venv and use that.

    `uv sync` empties the environment that UV_PROJECT_ENVIRONMENT names, so that is never the user's own.
    There UV_NO_PROJECT serves, which only a recent uv knows.
    """
    aim = {"UV_PROJECT_ENVIRONMENT": str(python.parent.parent)} if is_ours else {"UV_NO_PROJECT": "1"}
    return {"UV_NO_SYNC": "1", **aim}


def _names_a_file(root: Path, text: str) -> bool:
    """Tell the path of a requirement file from one line of such a file."""
    if text.startswith("-") or text.endswith(ARCHIVES):
        return False
    return text.endswith((".txt", ".in")) or os.path.isfile(root / text)  # noqa: PTH113 (it may be too long)


@contextmanager
def _provided(
    cell: Cell, label: str, refresh: bool, in_place: Path | None, torch: str = ""
) -> Iterator[Environment]:
    with ExitStack() as held:
        recipe = make_recipe(cell, held, label=label, refresh=refresh, in_place=in_place, torch=torch)
        make = _on_existing_python if recipe.uses_existing_packages else _from_lock
        with ExitStack() as while_installing:
            python, wheel, facts = make(recipe, held, while_installing)
        _warn_of_idle_rules(cell, recipe.request(wheel), facts)
        variables = activated(cell, python, recipe.variables)
        for_uv = _uv_run_variables(python, is_ours=not recipe.uses_existing_packages)
        for_commands = activated(cell, python, {**recipe.variables, **for_uv})
        record, watch = check_host(cell, facts, python, variables), Watch(cell, python, variables, facts)
        yield Environment(python, variables, for_commands, record, watch, wheel.provides if wheel else ())


def _from_lock(
    recipe: Recipe, held: ExitStack, while_installing: ExitStack
) -> tuple[Path, Wheel | None, Facts]:
    """Make or reuse the virtual environment that is filed under the recipe's lock."""
    if recipe.builds_against_torch:
        tools = resolve(recipe, recipe.build_tools_request())
        recipe = replace(recipe, build_tools=tools)
        if not recipe.is_isolated:  # even resolving may then have to build a requirement
            recipe = replace(recipe, build_python=build_environment(recipe, tools, "tools", while_installing))
    wheel = build(recipe, while_installing)
    lock = resolve(recipe, recipe.request(wheel))
    with cache.open_entry("environments", f"{recipe.name}-{lock.digest[:8]}", held) as entry:
        python, stamp = python_in(entry), entry.read_as(Stamp)
        stale = staleness(stamp, recipe, python, wheel)
        if stamp and stale is Stale.NOTHING:
            return python, wheel, _reuse(python, stamp)
        cache.keep_newest("environments", f"{recipe.name}-", OTHER_ENVIRONMENTS, besides=entry)
        if stale is Stale.EVERYTHING:
            console.say(f"installing into {entry.path}")
            install(recipe, entry, lock, recipe.request(wheel))
        facts = _finish(recipe, entry, python, lock, wheel, stamp if stale is Stale.WHEEL else None, held)
    return python, wheel, facts


def _on_existing_python(
    recipe: Recipe, held: ExitStack, while_installing: ExitStack
) -> tuple[Path, Wheel | None, Facts]:
    """Add to an image's packages, unless the last run's additions still hold."""
    with cache.open_entry("environments", recipe.name, held) as entry:
        target, stamp = ExistingPython(recipe, entry), entry.read_as(Stamp)
        python = target.python
        if stamp and not is_intact(stamp, recipe, python, recipe.request(None)):
            stamp = None
        lock = Lock.from_versions(stamp.facts.packages if stamp else {})
        if recipe.builds_against_torch:
            if stamp is None:
                lock = target.install(recipe.build_tools_request(), recipe.torch)
                lock = target.install(recipe.request(None), lock.torch)
            recipe = replace(recipe, build_tools=lock, build_python=python)
        wheel = build(recipe, while_installing)
        stale = staleness(stamp, recipe, python, wheel)
        if stamp and stale is Stale.NOTHING:
            return python, wheel, _reuse(python, stamp)
        if stale is Stale.EVERYTHING:
            console.say(f"installing into {python.parent.parent}")
            lock = target.install(recipe.request(wheel), recipe.settled_torch)
        facts = _finish(recipe, entry, python, lock, wheel, stamp if stale is Stale.WHEEL else None, held)
    return python, wheel, facts


def _finish(
    recipe: Recipe,
    entry: cache.Entry,
    python: Path,
    lock: Lock,
    wheel: Wheel | None,
    previous_stamp: Stamp | None,
    held: ExitStack,
) -> Facts:
    """Install the wheel beside the lock's packages, prove the whole, and only then stamp it.

    `previous_stamp` is given if the packages have stayed as they were.
    """
    entry.claim()
    if not recipe.in_place:
        key = files.digest(recipe.base.version, lock.digest)
        if not previous_stamp:
            bytecode.restore(key, site_packages(entry))
        held.callback(bytecode.save, key, site_packages(entry))
    if wheel:
        recipe.uv(python).install_wheel(wheel.path)
    post_install(recipe, entry, python, lock)
    variables = activated(recipe.cell, python, recipe.variables)
    # Where an image switches bytecode off, the proof still writes it, or each run would compile anew.
    was_off = not recipe.uses_existing_packages and variables.pop("PYTHONDONTWRITEBYTECODE", "")
    modules = ["pytest"] if was_off and "pytest" in lock.versions else []
    facts = prove(recipe.cell, python, variables, lock.torch_family, modules)
    if wheel and recipe.cell.settings.post_install:
        check_still_installed(wheel.path, facts)
    entry.write(
        asdict(Stamp.of(recipe, wheel, facts, previous_stamp.installed_at if previous_stamp else time.time()))
    )
    return facts


def _reuse(python: Path, stamp: Stamp) -> Facts:
    console.say(f"reusing {python.parent.parent}")
    return stamp.facts


def _warn_of_idle_rules(cell: Cell, request: Request, facts: Facts) -> None:
    """Warn of a `drop` that nothing asks for, and of bounds on torch that the cell overrules."""
    asked = {line.name for line in request.lines}
    asked.update(*(each["requires"] for each in facts.distributions.values()))
    bounds = adjust.outside_bounds(request.lines, facts.torch["version"]) if cell.torch else []
    for warning in (*adjust.unmatched(cell.settings.drop, asked), *bounds):
        console.warn(warning)
