"""Finds what there is to merge: cell folders, other tools' JUnit files, and earlier merges."""

import glob
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from citasks.core.reports import store
from citasks.core.reports.junit import MERGED
from citasks.core.reports.junit.read import read_root

NOT_REPORTS = ("coverage", "report", "project")  # the roots of Cobertura, JaCoCo and Maven files


@dataclass
class ReportFiles:
    cells: list[Path] = field(default_factory=list)
    loose: list[Path] = field(default_factory=list)
    merged: list[Path] = field(default_factory=list)
    unmatched: list[str] = field(default_factory=list)


def find_report_files(reports: Path, patterns: Sequence[str], output: Path) -> ReportFiles:
    """Find each file or folder once, however many patterns match it.

    A merged `output` is never among them.
    """
    sources = ReportFiles()
    found: set[Path] = set() if patterns else set(_walk(reports))
    for pattern in patterns:
        matches = set(_expand(pattern))
        found |= matches
        if not matches - {output.resolve()}:
            sources.unmatched.append(pattern)
    named = {Path(pattern).resolve() for pattern in patterns}
    outputs = {output.resolve(), *({(reports / store.JUNIT).resolve()} - named)}
    for path in sorted(path for path in found if found.isdisjoint(path.parents)):  # not a cell's own files
        if path.is_dir():
            sources.cells.append(path)
            continue
        tag, name = read_root(path)
        is_apart = path.parent.name == store.NARROWED and path not in named  # its cells' folders stand for it
        if name == MERGED and path not in outputs and not is_apart:
            sources.merged.append(path)
        elif name != MERGED and tag not in NOT_REPORTS and (tag or path not in outputs):
            sources.loose.append(path)
    return sources


def short_name(path: Path, reports: Path) -> str:
    """Name a path for people, without the machine's own folders where that is possible."""
    bases = [base for base in (reports.resolve(), Path.cwd()) if path.is_relative_to(base)]
    return str(path.relative_to(bases[0]) if bases else Path(*path.parts[-2:]))


def _expand(pattern: str) -> Iterator[Path]:
    literal = Path(pattern).expanduser()
    if literal.exists():
        yield from _walk(literal) if literal.is_dir() else [literal.resolve()]
        return
    for match in glob.iglob(str(literal), recursive=True):  # noqa: PTH207, as Path.glob refuses an absolute one
        path = Path(match).resolve()
        if cell := next((folder for folder in path.parents if (folder / store.RECORD).is_file()), None):
            yield cell
        elif path.is_dir():
            yield from _walk(path)
        elif _is_xml(path):
            yield path


def _walk(top: Path) -> Iterator[Path]:
    seen = set()
    for name, subfolders, names in os.walk(top, followlinks=True):
        folder = Path(name).resolve()
        subfolders[:] = store.without_earlier_attempts(subfolders)
        if folder in seen:  # a link that leads in a circle
            subfolders.clear()
        elif store.RECORD in names:
            subfolders.clear()  # XML files among a cell's artifacts are no reports
            yield folder
        else:
            yield from ((folder / file_name).resolve() for file_name in names if _is_xml(folder / file_name))
        seen.add(folder)


def _is_xml(path: Path) -> bool:
    """Say whether a path may be a report.

    The `._name.xml` of macOS and a pipe are none. A dangling link is a lost one.
    """
    is_named_so = path.suffix.lower() == ".xml" and not path.name.startswith("._")
    return is_named_so and (path.is_file() or not path.exists())
