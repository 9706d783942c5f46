"""Drafts a project's first `[tool.citasks]`: from its workflows, or else from its metadata."""

import datetime
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from citasks.core.base import console, host, torch_releases
from citasks.core.base.files import toml_pairs
from citasks.core.base.git import git, repository_of
from citasks.core.base.torch_releases import Release
from citasks.core.config.axes import Axes
from citasks.core.config.matrix import driver_python
from citasks.core.environment import interpreters
from citasks.core.requirements.adjust import can_be_lowered
from citasks.core.requirements.lines import RequirementLine, parse
from citasks.core.requirements.torch_family import FAMILY
from citasks.parts.adopt import omissions
from citasks.parts.adopt.edits import Edits, read_if_there
from citasks.parts.adopt.lock_choice import choose_lock
from citasks.parts.adopt.pipelines import NIGHTLY
from citasks.parts.adopt.survey import Metadata, Survey
from citasks.parts.adopt.workflows.model import Repository
from citasks.parts.adopt.workflows.takeover import take_over

DORMANT_DAYS = 365
PYTHONS = tuple(f"3.{minor}" for minor in range(20, 5, -1))
LONGEST_LINE = 110
COMMENTS = {
    "as-of": " # packages as they were then; remove it for today's",
    'variant = "local"': " # in no profile; its torch comes from the default index",
}


@dataclass(frozen=True)
class Draft:
    arguments: str  # for nox's first run
    verdicts: str  # what has become of each job of the project's workflows
    provider: str  # whose pipeline the table describes, if any


def write_draft(edits: Edits, metadata: Metadata, found: Survey) -> Draft:
    """Append the draft, and note what it leaves out."""
    top = repository_of(edits.root)
    folder = host.relative_path(edits.root.resolve(), top.resolve())
    taken = take_over(Repository(top, folder, metadata), _is_installed)
    omissions.note_package(edits, metadata, found)
    if taken.table:
        table, arguments = {"package": found.package, **taken.table}, f" -s {taken.first_cell}"
    else:
        table, arguments = _draft_plainly(edits, metadata, found)
    text = "# The jobs that citasks runs. `python3 -m citasks plan` shows what each cell does.\n"
    text += "\n".join(_spell_tables(table))
    edits.append("pyproject.toml", text, "[tool.citasks]")
    console.say(f"\n{text}")
    return Draft(arguments, taken.verdicts, table.get("pipeline", {}).get("provider", ""))


def _draft_plainly(edits: Edits, metadata: Metadata, found: Survey) -> tuple[dict[str, Any], str]:
    """Draft one suite, and cells for the locked, the newest and the oldest torch."""
    root = edits.root
    as_of = last_commit_if_dormant(root)
    allowed = _parse_specifiers(metadata.requires_python)
    fitting = [python for python in (driver_python(), *PYTHONS) if f"{python}.99" in allowed]
    pythons = fitting or [driver_python()]
    lock = choose_lock(edits, found, sorted(pythons, key=lambda python: not _is_installed(python)))
    torch = _find_torch_lines(root, metadata, found, is_locked="torch" in lock.versions)
    cells = choose_cells(torch, allowed, as_of)
    if lock.name:
        locked = ".".join(lock.versions.get("torch", "").split(".")[:2]) or cells[0].torch
        others = [cell for cell in cells if not f"{cell.torch}.".startswith(f"{locked}.")]
        cells = [Axes.of(lock.python, locked), *others]
    blocks: list[dict[str, object]] = [
        {axis: [value] for axis, value in cell.axes.items() if value} for cell in cells
    ]
    if lock.name:
        for block in blocks[1:]:
            block["lock"] = False
    table = {
        "package": found.package,
        "lock": lock.name,
        **found.chosen,
        "as-of": as_of,
        "matrix": blocks,
        "suites": {"standard": {"pytest": found.tests.arguments}},
        "profiles": {
            "pr": {"cells": [cells[0].name], "checks": True},
            "nightly": {"cells": ["*"], "schedule": NIGHTLY, "bisect-minutes": 20},
        },
    }
    omissions.note(edits, metadata, found, cells[0], lock.versions)
    return table, f" -s {cells[0].name}" if edits.left_to_do or len(cells) > 1 else ""


def _spell_tables(table: Mapping[str, Any]) -> Iterator[str]:
    named = ("data", "suites", "checks", "profiles")
    given = {key: value for key, value in table.items() if value or value is False}
    own = {key: value for key, value in given.items() if key not in ("matrix", "pipeline", *named)}
    yield _spell_table("[tool.citasks]", own)
    for block in table["matrix"]:
        yield _spell_table("[[tool.citasks.matrix]]", block)
    for kind in named:
        for name, keys in table.get(kind, {}).items():
            yield _spell_table(f"[tool.citasks.{kind}.{name}]", keys)
    if "pipeline" in table:
        yield _spell_table("[tool.citasks.pipeline]", table["pipeline"])


def _spell_table(header: str, keys: Mapping[str, object]) -> str:
    lines = [header]
    for key, value in keys.items():
        line = toml_pairs({key: value}).rstrip()
        if isinstance(value, list) and len(line) > LONGEST_LINE:
            entries = (toml_pairs({key: entry}).rstrip().removeprefix(f"{key} = ") for entry in value)
            line = "\n".join([f"{key} = [", *(f"    {entry}," for entry in entries), "]"])
        lines.append(line + next((text for start, text in COMMENTS.items() if line.startswith(start)), ""))
    return "\n".join(lines) + "\n"


def _find_torch_lines(
    root: Path, metadata: Metadata, found: Survey, *, is_locked: bool
) -> list[RequirementLine]:
    """List what asks for the torch family. Failing a requirement, an import or the lock shows the need."""
    setup_py = read_if_there(root / "setup.py")
    for_build = " ".join(map(repr, metadata.table("build-system", "requires")))
    lines = [line for line in found.lines if line.name in FAMILY]
    if not any(line.name == "torch" for line in lines):
        quoted = re.findall(r"""['"](torch *(?:[<>=!~]=? *\d[\d.]*,? *)*)['"]""", for_build + setup_py)
        lines += [parse(text.strip(", "), "the build") for text in quoted[:1]]
    is_used = is_locked or "torch" in found.test_imports | found.package_imports
    return lines or ([parse("torch", "an import")] if is_used else [])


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
    lines: Sequence[RequirementLine], pythons: SpecifierSet, as_of: datetime.date | None
) -> list[Axes]:
    """Choose a cell for the newest torch that the project allows, and one for its lower bound."""
    if not lines:
        return [Axes.of(_choose_python([driver_python(), *PYTHONS], pythons) or driver_python())]
    torch = [line for line in lines if line.name == "torch"]
    bounds = _parse_specifiers(
        ",".join(line.specifier for line in torch if line.specifier and not line.marker)
    )
    existing = [release for release in torch_releases.releases() if not as_of or release.date <= str(as_of)]
    allowed = [
        release
        for release in existing
        if release.version in bounds and _choose_python(release.pythons, pythons)
    ]
    if not allowed:
        return [Axes.of(driver_python(), "latest")]
    newest, oldest = allowed[-1], allowed[0]
    # Companions often lack wheels for a release's newest Python, and before 3.8 the build tools are too old.
    python = _choose_python([driver_python(), *newest.pythons[-2::-1], *newest.pythons], pythons, newest)
    cells = [Axes.of(python, _spell_release(newest, existing, bounds))]
    label = _spell_release(oldest, existing, bounds)
    if any(map(can_be_lowered, torch)) and label != cells[0].torch:
        cells.append(Axes.of(_choose_python(["3.8", "3.7", *oldest.pythons], pythons, oldest), label))
    return cells


def _choose_python(candidates: Sequence[str], allowed: SpecifierSet, release: Release | None = None) -> str:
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


def _spell_release(release: Release, existing: Sequence[Release], bounds: SpecifierSet) -> str:
    """Spell a release for the matrix: as 1.11 if the bounds allow the newest 1.11, or else as 1.11.0."""
    minor = release.version.rpartition(".")[0]
    newest = [patch for patch in torch_releases.matching(minor) if patch in existing][-1]
    return minor if newest.version in bounds else release.version


def _parse_specifiers(text: str) -> SpecifierSet:
    try:
        return SpecifierSet(re.sub(r"\+[\w.]+", "", text))  # without build tags such as +cu118
    except InvalidSpecifier:
        return SpecifierSet()
