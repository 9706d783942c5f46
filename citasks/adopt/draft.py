"""Drafts a project's first `[tool.citasks]`, with cells for the oldest and newest torch that it allows."""

import datetime
import json
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from citasks import torch_releases
from citasks.adopt.survey import Survey
from citasks.config.matrix import driver_python
from citasks.config.model import Axes
from citasks.environment import interpreters
from citasks.git import git
from citasks.requirements.adjust import can_be_lowered
from citasks.requirements.lines import RequirementLine
from citasks.torch_releases import Release

DORMANT_DAYS = 365


def draft(found: Survey, cells: Sequence[Axes], as_of: datetime.date | None) -> str:
    settings = {
        "package": found.package,
        "requirements": found.requirements,
        "extras": found.extras,
        "groups": found.groups,
        "install": found.install,
    }
    lines = [
        "# The jobs that citasks runs. `python3 -m citasks plan` shows what each cell does.",
        "[tool.citasks]",
    ]
    lines += [f"{key} = {_toml(value)}" for key, value in settings.items() if value]
    if as_of:
        lines.append(f"as-of = {as_of} # packages as they were at the last commit; remove it for today's")
    for cell in cells:
        lines += ["", "[[tool.citasks.matrix]]", f"python = {_toml([cell.python])}"]
        lines += [f"torch = {_toml([cell.torch])}"] if cell.torch else []
    lines += ["", "[tool.citasks.suites.standard]", f"pytest = {_toml(found.tests)}"]
    return "\n".join(lines) + "\n"


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def last_commit_if_dormant(root: Path) -> datetime.date | None:
    """Return the date of the last commit if it is over a year old.

    Such code needs the packages of its time.
    """
    answer = git(root, "log", "-1", "--format=%cs").strip()
    if not answer[:1].isdigit():
        return None
    date = datetime.date.fromisoformat(answer)
    return date if (datetime.date.today() - date).days > DORMANT_DAYS else None


def choose_cells(
    lines: Sequence[RequirementLine], requires_python: str, as_of: datetime.date | None
) -> list[Axes]:
    """Choose a cell for the newest torch that the project allows, and one for its lower bound."""
    pythons = _specifiers(requires_python)
    torch = [line for line in lines if line.name == "torch"]
    if not any(line.name == "torch" or line.name in torch_releases.COMPANIONS for line in lines):
        known = [f"3.{minor}" for minor in range(20, 5, -1)]
        return [Axes(_best([driver_python(), *known], pythons) or driver_python())]
    bounds = _specifiers(",".join(line.specifier for line in torch if line.specifier and not line.marker))
    existing = [each for each in torch_releases.releases() if each.date <= str(as_of or "9999")]
    allowed = [each for each in existing if each.version in bounds and _best(each.pythons, pythons)]
    if not allowed:
        return [Axes(driver_python(), "latest")]
    newest, oldest = allowed[-1], allowed[0]
    # Companions often lack wheels for a release's newest Python, and before 3.8 the build tools are too old.
    python = _best([driver_python(), *newest.pythons[-2::-1], *newest.pythons], pythons, newest)
    cells = [Axes(python, _label(newest, existing, bounds))]
    if any(map(can_be_lowered, torch)) and (label := _label(oldest, existing, bounds)) != cells[0].torch:
        cells.append(Axes(_best(["3.8", "3.7", *oldest.pythons], pythons, oldest), label))
    return cells


def _best(candidates: Sequence[str], allowed: SpecifierSet, release: Release | None = None) -> str:
    """Pick the first Python that fits and is installed, or else the first that fits."""
    fitting = [
        python
        for python in candidates
        if python != "3.5" and f"{python}.99" in allowed and (release is None or python in release.pythons)
    ]
    return next((python for python in fitting if _is_installed(python)), next(iter(fitting), ""))


@cache
def _is_installed(python: str) -> bool:
    return any(interpreters.installed(python))


def _label(release: Release, existing: Sequence[Release], bounds: SpecifierSet) -> str:
    """Spell a release for the matrix: as 1.11 if the bounds allow the newest 1.11, or else as 1.11.0."""
    minor = release.version.rpartition(".")[0]
    newest = [each for each in torch_releases.matching(minor) if each in existing][-1]
    return minor if newest.version in bounds else release.version


def _specifiers(text: str) -> SpecifierSet:
    try:
        return SpecifierSet(re.sub(r"\+[\w.]+", "", text))  # without build tags such as +cu118
    except InvalidSpecifier:
        return SpecifierSet()
