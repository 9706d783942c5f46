"""Asks pytest what the arguments and variables that a run was given do to a suite. See guest/arguments.py."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from citasks.core.base import process
from citasks.core.base.temporary import temporary_folder

ADDOPTS, PLUGINS = "PYTEST_ADDOPTS", "PYTEST_PLUGINS"
PATIENCE = 300  # seconds, for the imports of plugins and conftests


@dataclass(frozen=True)
class Effect:
    paths: Sequence[str] = ()  # the given arguments that take the place of the suite's own paths
    is_understood: bool = True  # pytest knew every given option, and so could tell paths from values
    narrows: bool = False  # it leaves out tests by design, as -k does
    may_narrow: bool = False  # unless it `narrows`, only a collection without the arguments can tell
    may_stop: bool = False  # it can end before its last test, as with -x
    lists: bool = False  # pytest prints something, and runs no test
    debugs: bool = False
    stops_at_failure: bool = False
    own_paths: Sequence[str] = (".",)  # where the suite collects without the arguments, from its `cwd`
    ignored: Sequence[str] = ()  # by the suite's own --ignore


@dataclass(frozen=True)
class Share:
    """A suite's share of the command line."""

    arguments: tuple[str, ...] = ()  # for pytest
    effect: Effect = field(default_factory=Effect)  # of the arguments and PYTEST_ADDOPTS together
    may_be_empty: bool = False  # other suites may have the tests that the arguments name
    follows_another: bool = False  # one of the suites that share a path has run before this one
    exactly: tuple[str, ...] | None = None  # the only tests to run, in that order and in one process

    @property
    def may_leave_out_tests(self) -> bool:
        return self.effect.narrows or self.effect.may_narrow or self.effect.may_stop


def from_outside(variables: Mapping[str, str]) -> dict[str, str]:
    """Pick pytest's variables that come from the shell or the runner, and not from the configuration."""
    picked = {}
    for name in (ADDOPTS, PLUGINS):
        inherited = os.environ.get(name, "").strip()
        if inherited and inherited in variables.get(name, ""):
            picked[name] = variables[name]
    return picked


def ask_pytest(
    command: Sequence[str], given: Sequence[str], cwd: Path, variables: Mapping[str, str]
) -> Effect:
    """Have pytest parse the `given` arguments after those of `command`, which starts the suite's pytest."""
    outside = from_outside(variables)
    with temporary_folder() as folder:
        file = folder / "answer.json"
        question = {"given": given, "variable": outside.get(ADDOPTS, ""), "file": str(file)}
        variables = {**variables, "CITASKS_QUESTION": json.dumps(question)}
        ended = process.run([*command, *given], timeout=PATIENCE, cwd=cwd, env=variables, check=False)
        if not file.exists():  # pytest prints its version before it loads a plugin; the run shows any error
            return Effect(is_understood=False, may_narrow=True, lists=ended.ok)
        answer = json.loads(file.read_bytes())
    answer["may_narrow"] |= PLUGINS in outside
    return Effect(**answer)
