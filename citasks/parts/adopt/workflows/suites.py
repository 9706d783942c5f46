"""Turns a run's commands and variables into the tables of suites and checks."""

import itertools
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from citasks.parts.adopt.pytest_settings import read_settings
from citasks.parts.adopt.workflows.expressions import SECRET, is_unknown
from citasks.parts.adopt.workflows.model import Command, Run

Table = dict[str, Any]

# These serve the tools and the reports that citasks replaces.
NOT_FOR_TESTS = re.compile(r"(UV|PIP|POETRY|TOX|COVERALLS|CODECOV|SLACK|GITHUB|GH)_\w*|PATH|FORCE_COLOR")
REPORT_OPTIONS = ("--cov", "--cov-report", "--cov-config", "--junitxml", "--junit-xml", "--report-log")


def sift_variables(run: Run) -> None:
    """Leave the commands only variables whose values are known, and secrets under their own names."""
    for command in run.commands:
        for name, value in list(command.env.items()):
            is_wanted = not NOT_FOR_TESTS.fullmatch(name)
            if is_wanted and (value == SECRET + name or not is_unknown(value)):
                continue
            del command.env[name]
            if is_wanted and value.startswith(SECRET):
                run.gaps.append(f"{name} comes from a secret of another name, which `secrets` cannot say")
            elif is_wanted:
                run.gaps.append(f"only a run can tell the variable {name}")


def list_secrets(env: Mapping[str, str]) -> list[str]:
    return [name for name, value in env.items() if value == SECRET + name]


def find_shared_variables(run: Run) -> dict[str, str]:
    first, *others = (command.env for command in run.commands)
    return {
        name: value
        for name, value in first.items()
        if not is_unknown(value) and all(env.get(name) == value for env in others)
    }


def list_suites(run: Run, secrets_of_all: Sequence[str]) -> Iterator[tuple[str, Table]]:
    """Give each call of pytest a suite, and other commands one for as many as follow each other."""
    shared = find_shared_variables(run)

    def describe(command: Command) -> Table:
        env = {
            name: value for name, value in command.env.items() if name not in shared and not is_unknown(value)
        }
        return {
            **(_read_pytest(run, command.words[1:]) if command.words[0] == "pytest" else {}),
            "env": env,
            "cwd": command.folder if command.folder != "." else "",
            "data": list(run.data),
            "secrets": [name for name in list_secrets(command.env) if name not in secrets_of_all],
            "when-changed": _list_patterns(run),
        }

    groups = [(keys, list(commands)) for keys, commands in itertools.groupby(run.commands, describe)]
    for keys, commands in groups:
        if "pytest" not in keys:
            spelled = list({command.words: spell_words(command.words) for command in commands}.values())
            keys = {"commands": spelled, **keys}
        name = f"{run.name}-{_find_topic(commands[0])}" if groups[1:] else run.name
        yield name, {key: value for key, value in keys.items() if value or key == "pytest"}


def list_checks(run: Run) -> Iterator[tuple[str, Table]]:
    for command in run.commands:
        variables = [f"{name}={value}" for name, value in command.env.items() if not is_unknown(value)]
        keys = {
            "command": spell_words(["env", *variables, *command.words] if variables else command.words),
            "requires": list(run.install.values()),
            "python": run.axes.get("python"),
            "advisory": run.settings.get("advisory"),
        }
        yield command.words[0], {key: value for key, value in keys.items() if value}


def spell_words(words: Sequence[str]) -> str | list[str]:
    """Spell a command as one text where that needs no quotes."""
    text = " ".join(words)
    return text if words[1:] and shlex.join(words) == text else list(words)


def _read_pytest(run: Run, words: Sequence[str]) -> Table:
    """Take out the options for reports, which citasks writes itself."""
    kept = []
    rest = list(words)
    while rest:
        word = rest.pop(0)
        if word in REPORT_OPTIONS and rest and not rest[0].startswith("-"):
            rest.pop(0)
        elif word.startswith("--cov-fail-under"):
            run.gaps.append(f"{word} must become `fail_under` in the settings of coverage")
            rest = rest if "=" in word else rest[1:]
        elif not word.startswith("--cov") and word.partition("=")[0] not in REPORT_OPTIONS:
            kept.append(word)
    is_measured = "codecov" in run.pipeline or any(word.startswith("--cov") for word in words)
    addopts = str(read_settings(run.repository.top / run.repository.folder).get("addopts"))
    if is_measured and "--cov" in addopts:
        kept.append("--no-cov")  # two measurements in one process spoil each other
        if "--cov-fail-under" in addopts:
            run.gaps.append("the --cov-fail-under of `addopts` must become coverage's own `fail_under`")
    return {"pytest": spell_words(kept), "coverage": is_measured}


def _find_topic(command: Command) -> str:
    if "-c" in command.words:
        return "script"
    operands = [word for word in command.words[1:] if re.fullmatch(r"[A-Za-z][\w./-]*", word)]
    return [command.words[0], *operands][:2][-1].rstrip("/").rpartition("/")[2].removesuffix(".py")


def _list_patterns(run: Run) -> list[str]:
    """Every file counts for a cell with a wheel, so a list of the only paths first takes all out."""
    patterns = [_locate_pattern(run, pattern) for pattern in run.paths]
    return ["!**", *patterns] if patterns and patterns[0] != "**" else patterns


def _locate_pattern(run: Run, pattern: str) -> str:
    folder = run.repository.folder
    if folder == "." or pattern.lstrip("!").startswith("**"):
        return pattern
    return "!" * pattern.startswith("!") + run.locate(run.checkout, pattern.lstrip("!"))
