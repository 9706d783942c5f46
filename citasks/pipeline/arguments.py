"""Gives each suite its share of the arguments that follow `--`: a path goes to the suites that hold it."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from citasks.config.model import Cell
from citasks.config.suites import Suite, with_needs
from citasks.environment.prepare import Environment
from citasks.guest.selection import without_paths
from citasks.pipeline.selection import Selection
from citasks.suites.arguments import Effect, ask_pytest, from_outside
from citasks.suites.job import SuiteJob, suite_variables

Runs = list[tuple[Suite, Selection]]


def plan_runs(cell: Cell, suites: Sequence[Suite], selection: Selection, environment: Environment) -> Runs:
    """List the suites to run, each with its own arguments and what pytest makes of them.

    With paths, those are the suites that hold one, and the commands that they need.
    """
    tested = [suite for suite in suites if suite.pytest is not None]
    effects = {
        suite.name: _find_effect(cell, suite, selection.arguments, environment, is_alone=len(tested) == 1)
        for suite in tested
    }
    stops = any(effect.stops_at_failure for effect in effects.values())
    if not tested:  # there may be no pytest to ask
        stops = any(word == "--exitfirst" or word.startswith("-x") for word in selection.arguments)
    of_commands = replace(selection, effect=Effect(may_stop=stops, stops_at_failure=stops))
    runs = {suite.name: of_commands for suite in suites}
    runs |= {name: replace(selection, effect=effect) for name, effect in effects.items()}
    words = next((effect.paths for effect in effects.values() if effect.is_understood), None)
    options = without_paths(selection.arguments, words or ())
    shares = _share_paths(cell, tested, effects, words or ())
    for name, effect in effects.items():
        # Where no pytest could tell the paths yet, the one that runs finds them among all the words.
        paths = selection.arguments if words is None else shares.get(name, words)
        runs[name] = replace(
            runs[name], effect=replace(effect, paths=paths, narrows=effect.narrows or bool(words))
        )
    if not shares:
        return [(suite, runs[suite.name]) for suite in suites]
    for position, name in enumerate(suite.name for suite in tested if suite.name in shares):
        arguments = (*shares[name], *options)
        runs[name] = replace(
            runs[name], arguments=arguments, is_shared=len(shares) > 1, follows_another=position > 0
        )
    needed = with_needs(suites, shares)
    chosen = [suite for suite in suites if suite.name in shares or (suite.command and suite.name in needed)]
    return [(suite, runs[suite.name]) for suite in chosen]


def _find_effect(
    cell: Cell, suite: Suite, given: Sequence[str], environment: Environment, *, is_alone: bool
) -> Effect:
    job = SuiteJob(suite, cell.root, cell.root, environment.python, environment.variables, ())
    variables = suite_variables(
        replace(job, package=cell.settings.package or "", provides=environment.provides)
    )
    has_options = from_outside(variables) or any(word.startswith("-") for word in given)
    if not has_options and (is_alone or not given):  # the rerun of a test need not wait for a second pytest
        return Effect(paths=given, narrows=bool(given), may_narrow=bool(given))
    if not job.cwd.is_dir():  # a command that it needs may yet make it
        return Effect(is_understood=False, may_narrow=True)
    command = [str(job.python), "-m", "pytest", "-p", "citasks_guest.arguments", *(suite.pytest or ())]
    return ask_pytest(command, given, job.cwd, variables)


def _share_paths(
    cell: Cell, suites: Sequence[Suite], effects: dict[str, Effect], words: Sequence[str]
) -> dict[str, list[str]]:
    """Spell for each suite its parts of the paths, from its own folder.

    What no suite holds of a path goes to the first suite that holds any of it, or else to the very first.
    """
    folders = {suite.name: cell.root / suite.cwd for suite in suites}
    shares: dict[str, list[str]] = {}
    for word in words:
        candidates = [_resolve(start, word) for start in (*folders.values(), cell.root)]
        path = next(filter(os.path.exists, candidates), None)
        if path is None:  # pytest says so, unless it is a module's name or a command makes it in time
            return {}
        held = {name: _held_parts(folder, effects[name], path) for name, folder in folders.items()}
        held = {name: parts for name, parts in held.items() if parts}
        if [path] not in held.values():
            first = next(iter(held or folders))
            own = held.get(first, ())
            for part in sorted({part for parts in held.values() for part in parts}):
                if not any(part.is_relative_to(other) or other.is_relative_to(part) for other in own):
                    shares.setdefault(first, []).append(f"--ignore={part}")
            held[first] = [path]
        test = "".join(word.partition("::")[1:])
        for name, parts in held.items():
            shares.setdefault(name, []).extend(os.path.relpath(part, folders[name]) + test for part in parts)
    return {name: list(dict.fromkeys(share)) for name, share in shares.items()}


def _held_parts(cwd: Path, effect: Effect, path: Path) -> list[Path]:
    if any(path.is_relative_to(_resolve(cwd, word)) for word in effect.ignored):
        return []
    own = [_resolve(cwd, word) for word in effect.own_paths]
    if any(map(path.is_relative_to, own)):
        return [path]
    return [part for part in own if part.is_relative_to(path)]


def _resolve(start: Path, word: str) -> Path:
    return Path(os.path.normpath(start / word.partition("::")[0]))
