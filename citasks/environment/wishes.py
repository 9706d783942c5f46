"""Gathers what a cell's configuration asks for, before any rule is applied."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote

from citasks.config.hosts import path_in
from citasks.config.model import Cell
from citasks.requirements import pyproject
from citasks.requirements.lines import RequirementLine, parse
from citasks.requirements.reading import follow, read_file

_FIXED = r"[0-9a-f]{7,40}|v?\d+(\.\d+)+\w*"


@dataclass(frozen=True)
class RequestedPackages:
    lines: tuple[RequirementLine, ...]
    extras: tuple[str, ...]  # of the project's wheel

    @property
    def local_paths(self) -> list[Path]:
        return [Path(unquote(line.url[7:])) for line in self.lines if line.url.startswith("file://")]


def gather(cell: Cell, *, offline: bool = False) -> RequestedPackages:
    settings, project = cell.settings, cell.root / "pyproject.toml"
    has_wheel = bool(settings.package or settings.wheel)
    lines = [line for name in settings.requirements for line in read_file(cell.root / name, offline=offline)]
    lines += follow([parse(text, "install") for text in settings.install], cell.root, offline=offline)
    lines += pyproject.groups(project, settings.groups)
    if settings.extras and not has_wheel:
        lines += pyproject.dependencies(project, settings.extras)
    lines += [parse(text, "pin", constraint=True) for text in settings.pin]
    lines += [parse(name, "citasks") for name in _tools(cell)]
    lines = [_anchored(line, cell.root) for line in lines if line.text]
    # `-e .[test]` would put the checkout in place of the wheel.
    own = [line for line in lines if has_wheel and line.url == cell.root.resolve().as_uri()]
    extras = (*settings.extras, *(extra for line in own for extra in line.extras))
    return RequestedPackages(tuple(line for line in lines if line not in own), extras)


def applicable(lines: Iterable[RequirementLine], markers: Mapping[str, str]) -> list[RequirementLine]:
    from packaging.markers import Marker

    return [
        line for line in lines if not line.marker or Marker(line.marker).evaluate({**markers, "extra": ""})
    ]


def markers_for(python: str) -> dict[str, str]:
    """Where a cell's Python differs from the driver's."""
    minor = ".".join(python.split(".")[:2])
    return {"python_version": minor, "python_full_version": python, "implementation_version": python}


def is_moving(line: RequirementLine) -> bool:
    """Whether it names a branch of a repository: anything but a commit or a tag like v1.2."""
    if line.url.startswith("git+"):
        return not re.search(rf"@({_FIXED})(#|$)", line.url)
    return is_branch_archive(line)


def is_branch_archive(line: RequirementLine) -> bool:
    """As in .../archive/master.zip. Unlike a git URL, it resolves to the same text whatever it holds."""
    found = re.match(r"https?://.+?/(archive|zipball|tarball)/([^?#]+)", line.url)
    return found is not None and not re.search(rf"(^|[/-])({_FIXED})([./-]|$)|^refs/tags/", found[2])


def _tools(cell: Cell) -> list[str]:
    """Without a pip of its own, a command's `pip install` would reach some other Python."""
    commands = [suite.command for suite in cell.suites if suite.command]
    wanted = {
        "pytest": any(suite.pytest is not None for suite in cell.suites),
        "coverage": any(suite.coverage for suite in cell.suites),
        "pip": bool(cell.settings.post_install) or any("pip" in command for command in commands),
    }
    return [name for name, needed in wanted.items() if needed]


def _anchored(line: RequirementLine, root: Path) -> RequirementLine:
    """pip takes a path as relative to where it runs, which for a project is its root."""
    if not line.is_path:
        return line
    return replace(line, url=path_in(root, line.url.removeprefix("file:")).resolve().as_uri())
