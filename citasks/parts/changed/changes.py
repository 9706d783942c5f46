"""Finds out, by path alone, whether the changes since a git ref affect a suite."""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from citasks.core.base import console, host
from citasks.core.base.errors import CitasksError
from citasks.core.base.git import git, top_of
from citasks.core.config.model import Cell, Project
from citasks.core.config.suites import Suite
from citasks.core.environment.sources import path_matcher
from citasks.core.requirements.reading import LOCK_NAMES, files_read
from citasks.parts.changed.keys import patterns_of

# Files and folders that may change any suite's result, wherever they lie in the repository.
SHARED = (
    *LOCK_NAMES,
    *("*requirements*.txt", "*requirements*.in", "*constraints*.txt", "requirements/**", "uv.toml"),
    *("pyproject.toml", "setup.py", "setup.cfg", "MANIFEST.in", "CMakeLists.txt", ".gitmodules"),
    *("conftest.py", "*pytest.ini", "*pytest.toml", "tox.ini", ".coveragerc"),
    *("noxfile.py", "tasks.py", "citasks", "citasks.py"),
    *(".github/workflows", ".github/actions", ".gitlab-ci.yml", ".gitlab/*.yml", "azure-pipelines*.yml"),
    *(".buildkite", ".circleci", "Jenkinsfile*"),
)
_MENTION = re.compile(r"\w+\b(?!/[\w.-]+(?![\w.*?${[-]))")  # any word but a folder on the way to a plain name
_WHOLE_PROJECT = re.compile(r"(?<![\w./])\.[./]*(?![\w./-])")  # as in `ruff check .` or `../*`


@dataclass(frozen=True)
class Changes:
    """Its paths are relative to the project, so those elsewhere in the repository begin with `../`."""

    changed: tuple[str, ...]
    tracked: tuple[str, ...]


def unaffected(project: Project, cell: Cell, suites: Sequence[Suite], ref: str) -> dict[str, str]:
    """Name the suites that no change since `ref` affects, each with the reason. In doubt there is none."""
    with_patterns = [suite for suite in suites if patterns_of(suite)]
    if not ref or not with_patterns:
        return {}
    try:
        changes = _find_changes(project.root, ref)
        _rule_out_shared(project, cell, changes.changed)
    except CitasksError as doubt:
        console.say(f"All suites of {cell.name} run, because {doubt.cause.splitlines()[0].rstrip('.')}.")
        return {}
    reasons = {suite.name: _why_unaffected(project, cell, suite, changes, ref) for suite in with_patterns}
    return {name: reason for name, reason in reasons.items() if reason}


def matching(patterns: Sequence[str], paths: Sequence[str], given: Iterable[str] = ()) -> set[str]:
    """Apply the patterns in order: one that begins with `!` takes out what is `given` or found so far."""
    found = set(given)
    for pattern in patterns:
        glob = posixpath.normpath(pattern.removeprefix("!").lstrip("/"))
        matched = set(filter(path_matcher(["**" if glob == "." else glob]).match, paths))
        found = found - matched if pattern.startswith("!") else found | matched
    return found


def _why_unaffected(project: Project, cell: Cell, suite: Suite, changes: Changes, ref: str) -> str:
    patterns = patterns_of(suite)
    may_read_all = cell.settings.has_wheel or cell.settings.post_install or _searches_for_tests(cell, suite)
    if matching(patterns, changes.changed, changes.changed if may_read_all else ()):
        return ""
    if _mentions_any(_join_settings(project, cell, suite), changes.changed):
        return ""
    known = (*changes.tracked, *changes.changed)
    idle = [pattern for pattern in patterns if not pattern.startswith("!") and not matching([pattern], known)]
    if idle:
        console.warn(f"{suite.name} runs, as no file is like {', '.join(idle)} in its `when-changed`.")
        return ""
    return f"not affected: no change since {ref} matches {', '.join(patterns)}"


def _searches_for_tests(cell: Cell, suite: Suite) -> bool:
    """Only pytest's first argument is surely a path. A later one may be a value, as in `--ignore docs`."""
    if suite.pytest:
        return not os.path.lexists(cell.root / suite.cwd / suite.pytest[0].partition("::")[0])
    return suite.pytest is not None


def _join_settings(project: Project, cell: Cell, suite: Suite) -> str:
    """Join all that may name an input of the suite, with requirements such as `-e ../library`."""
    settings = cell.settings
    texts = [path.read_text(errors="replace") for path in _named_files(project, cell) if path.is_file()]
    words = [word for word in " ".join([*settings.install, *texts]).split() if "/" in word]
    words += [word for command in settings.post_install for word in command]
    words += [word for program in suite.programs for word in program.command]
    words += [*(suite.pytest or ()), *suite.env.values(), *settings.env.values()]
    words += [settings.wheel or "", *suite.footprint.reads]
    if suite.cwd != ".":
        words.append(suite.cwd)
    return " ".join(words).replace(str(cell.root), ".")


def _mentions_any(text: str, paths: Sequence[str]) -> bool:
    """Say whether a text has the first word of a file's name, or of a folder's above it.

    That finds a path from any folder, and a module's name too. A namesake only makes the suite run.
    """
    first_words = {word for path in paths for word in re.findall(r"(?:^|/)\W*(\w+)", path)}
    return bool(first_words.intersection(_MENTION.findall(text)) or (paths and _WHOLE_PROJECT.search(text)))


@cache  # what the first cell's tests write is no change
def _find_changes(root: Path, ref: str) -> Changes:
    """List what differs from the commit at which HEAD left `ref`, committed or not."""
    top = top_of(root)
    if not top:
        raise CitasksError("git knows no repository here")
    if git(root, "rev-parse", "--is-shallow-repository").strip() != "false":
        raise CitasksError("this clone is shallow; fetch the whole history to leave suites out")
    base = git(root, "merge-base", "--end-of-options", ref, "HEAD").strip()
    if not base:
        raise CitasksError(f"git finds no commit that HEAD shares with {ref!r}")

    def list_paths(*arguments: str) -> tuple[str, ...]:
        names = git(top, *arguments, check=True).split("\0")[:-1]
        return tuple(host.relative_path(f"{top}/{name}", root.resolve()) for name in names)

    edited = list_paths("diff", "-z", "--name-only", "--no-renames", "--ignore-submodules=none", base, "--")
    added = list_paths("ls-files", "-z", "--others", "--exclude-standard")
    tracked = list_paths("ls-files", "-z")
    changed = [*edited, *added]
    for link in (name for name in tracked if (root / name).is_symlink()):
        target = host.relative_path((root / link).resolve(), root.resolve())
        changed += [
            link + name.removeprefix(target) for name in changed if f"{name}/".startswith(f"{target}/")
        ]
    return Changes(tuple(changed), tracked)


def _rule_out_shared(project: Project, cell: Cell, changed: Sequence[str]) -> None:
    named = {host.relative_path(path.resolve(), cell.root.resolve()) for path in _named_files(project, cell)}
    is_shared = path_matcher([*(f"**/{name}" for name in SHARED), *named]).match
    for name in changed:
        is_submodule = (cell.root / name / ".git").exists()  # which hides what differs in it
        if is_shared(name) or is_submodule:
            raise CitasksError(f"{name!r} has changed")


def _named_files(project: Project, cell: Cell) -> Iterator[Path]:
    """Yield what the configuration names as the inputs of the cell's environments."""
    settings = cell.settings
    lists = [*settings.requirements, *(name for suite in cell.suites for name in suite.requirements)]
    others = [settings.lock, *project.footprint.reads, *settings.uninstall]
    yield from files_read(lists, settings.install, cell.root)
    yield from (cell.root / name for name in others if name)
