"""Provides the environments that things run in, each by four steps: build, resolve, install and prove."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from citasks.core.base import cache_pruning, console, files, host, network
from citasks.core.base.errors import CitasksError
from citasks.core.base.results import EnvironmentRecord
from citasks.core.config.keys import Footprint
from citasks.core.config.matrix import driver_python
from citasks.core.config.model import Cell, Project
from citasks.core.config.settings import Settings
from citasks.core.config.suites import Check, Suite
from citasks.core.environment import installed_wheels, requested, sdk
from citasks.core.environment.make import InstalledEnvironment, make
from citasks.core.environment.prove import ProbeResult, check_host, probe
from citasks.core.environment.recipe import Options, Recipe, activated, inherited_variables, make_recipe
from citasks.core.environment.uv_request import ResolveInput
from citasks.core.environment.watch import Watch
from citasks.core.environment.wheel_metadata import has_module
from citasks.core.part import parts
from citasks.core.requirements import adjust
from citasks.core.requirements.lines import ARCHIVES, Source

AS_USUAL = Options()


@dataclass
class Environment:
    """An environment that is ready to run things in."""

    python: Path
    variables: Mapping[str, str]  # the whole process environment
    for_commands: Mapping[str, str]  # `variables`, with those that keep `uv run` in this environment
    record: EnvironmentRecord
    watch: Watch
    # The import names of all that the wheels under test hold, each with the folder that it was built from.
    provides: Mapping[str, Path] = field(default_factory=dict)
    made: InstalledEnvironment | None = None


@contextmanager
def prepare_environment(cell: Cell, options: Options = AS_USUAL) -> Iterator[Environment]:
    """Make or reuse the cell's environment. No other run changes or prunes it meanwhile."""
    with _open_environment(cell, "", options) as environment:
        yield environment


@contextmanager
def suite_environment(
    cell: Cell, suite: Suite, base: Environment, options: Options = AS_USUAL
) -> Iterator[Environment]:
    """Yield `base`, or for a suite that asks for more, an environment with that too and the same torch."""
    if not suite.has_own_environment:
        yield base
        return
    torch = base.record.packages.get("torch", "") if cell.torch else ""
    with _open_environment(
        with_requirements_of(cell, suite), suite.configured_name, options, torch
    ) as environment:
        if options.in_place:  # the cell's own interpreter has just been changed on purpose, and proven anew
            base.watch = environment.watch
        yield environment


def with_requirements_of(cell: Cell, suite: Suite) -> Cell:
    listed = [text for text in suite.requirements if _names_a_file(cell.root, text)]
    inline = [text for text in suite.requirements if text not in listed]
    return requested.with_additions(
        cell, requirements=listed, install=inline, extras=suite.extras, groups=suite.groups
    )


def prepare_environments(cell: Cell, suites: Sequence[Suite], options: Options) -> Iterator[Environment]:
    """Make the cell's environment, and then those of these suites. Each holds until the next is asked for."""
    with prepare_environment(cell, options) as base:
        yield base
        for suite in suites:
            if suite.has_own_environment:
                with suite_environment(cell, suite, base, options) as environment:
                    yield environment


@contextmanager
def check_environment(project: Project, check: Check, options: Options = AS_USUAL) -> Iterator[Environment]:
    """Yield an environment with what the check requires. Checks that ask for the same share one.

    For a check with a `cell`, it also has all that the cell has, and leaves the cell's own as it is.
    """
    if check.cell:
        (cell,) = project.select(check.cell)
        cell = requested.with_additions(cell, install=check.requires)
        options = replace(options, editable=False)  # the checks' report would not say that it had no wheel
    else:
        python = check.python or driver_python()
        settings = Settings(install=check.requires)
        footprint = Footprint(credentials=project.footprint.credentials)
        cell = Cell(
            {"python": python}, root=project.root, settings=settings, footprint=footprint, is_for_tools=True
        )
    with _open_environment(cell, _label_environment(check), options) as environment:
        yield environment


def one_per_environment(project: Project, checks: Iterable[Check]) -> list[Check]:
    """Pick a check for each environment that this machine can make."""
    elsewhere = {cell.name: cell.os for cell in project.cells if not cell.runs_here}
    picked = {}
    for check in checks:
        if check.cell in elsewhere:
            console.say(f"The check {check.name} is left out: its cell is for {elsewhere[check.cell]}.")
        else:
            picked[_label_environment(check)] = check
    return list(picked.values())


def _label_environment(check: Check) -> str:
    base = check.cell or check.python
    asked = (check.requires, base) if base else (check.requires,)
    return f"check.{files.digest(*asked)[:8]}"


def existing_environment(cell: Cell, python: Path) -> Environment:
    """Record what an environment has, without installing or demanding anything."""
    python = python.absolute()
    inherited = sdk.sdk_variables(cell.root, cell.settings.sdk, inherited_variables(cell))
    variables = activated(cell, python, inherited)
    facts = probe(python, variables)
    return Environment(
        python,
        variables,
        activated(cell, python, inherited | _variables_of_commands(python, is_ours=False)),
        check_host(Cell({"python": cell.python}), facts, python, variables),
        Watch(None, python, variables, facts),
    )


def _variables_of_commands(python: Path, *, is_ours: bool) -> dict[str, str]:
    """Keep `uv run` in this environment, or it would sync the project's own lock into .venv and use that.

    `uv sync` empties the environment that UV_PROJECT_ENVIRONMENT names, so that is never the user's own.
    There UV_NO_PROJECT serves, which only a recent uv knows.
    """
    aim = {"UV_PROJECT_ENVIRONMENT": str(host.environment_of(python))} if is_ours else {"UV_NO_PROJECT": "1"}
    return {"UV_NO_SYNC": "1", **aim, **host.OUTPUT_VARIABLES}


def _names_a_file(root: Path, text: str) -> bool:
    """Tell the path of a requirement file from one line of such a file."""
    if text.startswith("-") or text.endswith(ARCHIVES):
        return False
    return text.endswith((".txt", ".in")) or os.path.isfile(root / text)  # noqa: PTH113 (it may be too long)


@contextmanager
def _open_environment(cell: Cell, label: str, options: Options, torch: str = "") -> Iterator[Environment]:
    for part in parts().values():
        part.prepare_host(cell)
    with ExitStack() as held:
        recipe = make_recipe(cell, held, label, options, torch)
        if not label or cell.is_for_tools:  # a suite's environment would repeat its cell's notes
            for note in recipe.requested.notes:
                console.note(note)
        made = _make_even_offline(recipe, options.report, held)
        python, facts = made.python, made.facts
        _warn_of_overruled_bounds(cell, recipe.request(made.local), facts)
        if not label:
            _warn_of_idle_drops(made)
            _warn_of_idle_pins(recipe, facts)
        if not made.recipe.offline:  # offline, what is removed cannot be fetched again
            cache_pruning.prune_daily()
        inactive = {**recipe.variables, "CITASKS_EDITABLE": "1" if recipe.editable else ""}
        variables = activated(cell, python, inactive)
        own = _variables_of_commands(python, is_ours=not recipe.uses_existing_packages)
        for_commands = activated(cell, python, inactive | own)
        record, watch = check_host(cell, facts, python, variables), Watch(cell, python, variables, facts)
        provides = {
            name: folder
            for folder, wheel in made.local
            if wheel and (cell.settings.has_wheel or folder != cell.root)
            for name in wheel.provides
        }
        provides |= _find_shadowed_axes(cell, facts, variables)
        yield Environment(python, variables, for_commands, record, watch, provides, made)


def _find_shadowed_axes(cell: Cell, facts: ProbeResult, variables: Mapping[str, str]) -> dict[str, Path]:
    """Find the modules of the cell's `packages` of which the checkout has a copy that tests could import."""
    packages = {line.name for line in requested.list_axis_lines(cell)}
    if not packages:
        return {}
    searched = [".", "src", *variables.get("PYTHONPATH", "").split(os.pathsep)]
    return {
        module: folder
        for module in installed_wheels.list_modules(facts.sites, packages)
        for folder in (cell.root / name for name in searched)
        if has_module(folder, module)
    }


def _make_even_offline(recipe: Recipe, report: Path | None, held: ExitStack) -> InstalledEnvironment:
    """Make the environment, and if an index cannot be reached, make it from what the caches hold."""
    try:
        return make(recipe, report, held)
    except network.NoNetwork as error:
        if recipe.offline:
            raise
        console.say("trying again with the caches alone")
        try:
            made = make(replace(recipe, offline=True), report, held)
        except CitasksError as from_cache:
            is_same_lack = (
                isinstance(from_cache, network.NoNetwork) or from_cache.next_step == network.advice()
            )
            cause = error.cause if is_same_lack else f"{error.cause}\n{from_cache.cause}"
            raise CitasksError(cause, error.next_step) from None
        detail = " ".join(map(str.strip, re.findall(r"(?i).*(?:fetch|cannot).*", error.cause)))
        console.warn(
            f"an index cannot be reached, so only the caches are used. {detail}\n"
            "If that is expected, set CITASKS_OFFLINE=1 to skip the wait."
        )
        return made


def _warn_of_idle_drops(made: InstalledEnvironment) -> None:
    """Warn of a `drop` that nothing asks for, where all that the cell asks for is known.

    Only uv learns the name behind a bare URL, and what a suite's own requirements bring.
    """
    recipe, cell = made.recipe, made.recipe.cell
    lines = [*recipe.lines(made.local), *recipe.request(made.local).lines]
    built = {package.folder for package in made.local if package.wheel}
    has_bare_url = any(line.url and not line.name and line.folder not in built for line in lines)
    if has_bare_url or any(suite.has_own_environment for suite in cell.suites):
        return
    asked = {line.name for line in lines}
    asked.update(*(distribution["requires"] for distribution in made.facts.distributions.values()))
    for warning in adjust.unmatched(cell.settings.drop, asked):
        console.warn(warning)


def _warn_of_overruled_bounds(cell: Cell, request: ResolveInput, facts: ProbeResult) -> None:
    bounds = adjust.outside_bounds(request.lines, "torch", facts.torch["version"]) if cell.torch else []
    for line in requested.list_axis_lines(cell):
        bounds += adjust.outside_bounds(request.lines, line.name, facts.packages[line.name])
    for warning in bounds:
        console.warn(warning)


def _warn_of_idle_pins(recipe: Recipe, facts: ProbeResult) -> None:
    """Warn of each `pin` on a package that is not installed, unless a suite's own requirements name it."""
    cell = recipe.cell
    idle = [
        line
        for line in recipe.requested.lines
        if line.source is Source.PIN and line.name not in facts.packages
    ]
    for suite in cell.suites:
        if idle and suite.has_own_environment:
            try:
                lines = requested.read(
                    with_requirements_of(cell, suite), recipe.base.release, offline=True
                ).lines
            except CitasksError:  # its files may come with its data, and otherwise the suite reports this
                return
            names = {line.name for line in lines if not line.constraint}
            idle = [line for line in idle if line.name not in names]
    for line in idle:
        place = f"the main environment of {cell.name}"
        console.warn(f"nothing installs {line.name} in {place}, so the pin {line.text} changes nothing there")
