"""Gives each suite its share of the arguments that follow `--`: a path goes to the suites that hold it."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from citasks.core.base import host
from citasks.core.config.model import Cell
from citasks.core.config.suites import Suite, with_needs
from citasks.core.environment.prepare import Environment
from citasks.core.guest.selection import without_paths
from citasks.core.runner.arguments import Effect, Share, ask_pytest, from_outside
from citasks.core.runner.job import suite_variables


def share_arguments(
    cell: Cell, suites: Sequence[Suite], arguments: tuple[str, ...], environment: Environment
) -> dict[str, Share]:
    """Name the suites to run, each with its own arguments and what pytest makes of them.

    With paths, those are the suites that hold one, and the commands that they need.
    """
    tested = [suite for suite in suites if suite.pytest is not None]
    effects = {
        suite.name: _find_effect(cell, suite, arguments, environment, is_alone=len(tested) == 1)
        for suite in tested
    }
    stops = any(effect.stops_at_failure for effect in effects.values())
    if not tested:  # there may be no pytest to ask
        stops = any(word == "--exitfirst" or word.startswith("-x") for word in arguments)
    of_commands = Share(arguments, Effect(may_stop=stops, stops_at_failure=stops))
    shares = {suite.name: of_commands for suite in suites}
    words = next((effect.paths for effect in effects.values() if effect.is_understood), None)
    options = without_paths(arguments, words or ())
    held_paths = _share_paths(cell, tested, effects, words or ())
    for name, effect in effects.items():
        # Where no pytest could tell the paths yet, the one that runs finds them among all the words.
        paths = arguments if words is None else held_paths.get(name, words)
        shares[name] = Share(arguments, replace(effect, paths=paths, narrows=effect.narrows or bool(words)))
    if not held_paths:
        return shares
    for position, name in enumerate(suite.name for suite in tested if suite.name in held_paths):
        shares[name] = replace(
            shares[name],
            arguments=(*held_paths[name], *options),
            may_be_empty=len(held_paths) > 1,
            follows_another=position > 0,
        )
    needed = with_needs(suites, held_paths)
    chosen = (
        suite for suite in suites if suite.name in held_paths or (suite.programs and suite.name in needed)
    )
    return {suite.name: shares[suite.name] for suite in chosen}


def _find_effect(
    cell: Cell, suite: Suite, given: Sequence[str], environment: Environment, *, is_alone: bool
) -> Effect:
    cwd, package = cell.root / suite.cwd, cell.settings.package or ""
    variables = suite_variables(suite, environment.variables, cell.root, package, environment.provides)
    has_options = from_outside(variables) or any(word.startswith("-") for word in given)
    if not has_options and (is_alone or not given):  # the rerun of a test need not wait for a second pytest
        return Effect(paths=given, narrows=bool(given), may_narrow=bool(given))
    if not cwd.is_dir():  # a command that it needs may yet make it
        return Effect(is_understood=False, may_narrow=True)
    command = [
        str(environment.python),
        "-m",
        "pytest",
        "-p",
        "citasks_guest.core.guest.arguments",
        *(suite.pytest or ()),
    ]
    return ask_pytest(command, given, cwd, variables)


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
            shares.setdefault(name, []).extend(
                host.relative_path(part, folders[name]) + test for part in parts
            )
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
