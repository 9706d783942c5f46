"""Finds cell folders and JUnit files, and yields their suites, and what is missing, as one sequence."""

import glob
import hashlib
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from citasks import providers
from citasks.errors import CitasksError
from citasks.providers import run_name
from citasks.reports import completeness, store
from citasks.reports.durations import Durations
from citasks.reports.junit import MERGED, JUnitSuite
from citasks.reports.junit.read import read_root, read_suites
from citasks.results import AXES, Case, CaseKind, CellResult, Outcome

ORIGIN = "citasks.origin"  # a cell's run or a file's digest, by which a later merge knows what it has
NAME = "citasks.name"
PENDING = "citasks.pending"
COMPLETENESS = "completeness"  # the suite that holds the gaps

NOT_REPORTS = ("coverage", "report", "project")  # the roots of Cobertura, JaCoCo and Maven files


@dataclass
class ReportFiles:
    cells: list[Path] = field(default_factory=list)
    loose: list[Path] = field(default_factory=list)
    merged: list[Path] = field(default_factory=list)
    unmatched: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class MergedSuite:
    """One suite of the merged report."""

    suite: JUnitSuite
    label: str  # the cell with its shard, or the file
    name: str  # the suite's, within that
    cell: CellResult | None = None
    folder: Path | None = None  # the suite's, with its logs and curves

    @property
    def source(self) -> str:
        """The cell, whichever shard; or the file."""
        return self.cell.name if self.cell else self.label


class Merge:
    def __init__(self, reports: Path, *, expected: Sequence[str], partial: bool) -> None:
        self._reports = reports
        self._expected = expected
        self._partial = partial
        self._origins: set[str] = set()
        self._names: dict[int, int] = {}  # how often each was seen, by hash: the names would fill the memory
        self.cells: dict[str, CellResult] = {}  # by label
        self.durations: Durations = {}

    def parts(self, sources: ReportFiles) -> Iterator[MergedSuite]:
        for folder in sources.cells:
            yield from self._cell(folder)
        for path in sources.loose:
            yield from self._loose(path)
        first_hand = frozenset(self._origins)
        for path in sources.merged:
            yield from self._merged_before(path, first_hand)
        for pattern in sources.unmatched:
            fault = JUnitSuite.of_fault(pattern, f"No report matches {pattern}.", "Check that --source.")
            yield MergedSuite(fault, pattern, COMPLETENESS)
        for gap in self._gaps_between_cells():
            yield self._gap(gap, gap.cell, None)

    def for_junit_file(self, part: MergedSuite) -> Iterator[Case]:
        """Give each case its rerun command and a distinct name, as GitLab keeps only the first of a name."""
        prefix = f"{part.cell.name}.{part.name}." if part.cell else ""
        for case in part.suite.cases:
            if prefix:
                case.classname = (prefix + case.classname).rstrip(".")
            while (key := hash((case.classname, case.name))) in self._names:
                self._names[key] += 1
                case.name += f" ({self._names[key]})"
            self._names[key] = 1
            if case.rerun and case.outcome.is_bad:
                case.detail = f"{case.detail}\n\nRerun: {case.rerun}".lstrip("\n")
            yield case

    def _cell(self, folder: Path) -> Iterator[MergedSuite]:
        try:
            cell = store.load_cell(folder)
        except CitasksError as error:
            name = short_name(folder, self._reports)
            yield MergedSuite(JUnitSuite.of_fault(name, error.cause, error.next_step), name, COMPLETENESS)
            for path in sorted(folder.glob(f"*/{store.JUNIT}")):
                yield from self._loose(path)
            return
        name = cell.label
        if name in self.cells:
            name += f" ({short_name(folder, self._reports)})"
        self.cells[name] = cell
        self._origins |= {_origin(cell), cell.name}
        reported = sorted(path.parent.name for path in folder.glob(f"*/{store.JUNIT}"))
        for suite in dict.fromkeys([*(each.name for each in cell.suites), *reported]):
            if suite in reported:
                yield from self._cell_suite(cell, name, folder / suite)
        for gap in completeness.cell_gaps(cell, name, reported):
            yield self._gap(gap, name, cell)

    def _cell_suite(self, cell: CellResult, name: str, folder: Path) -> Iterator[MergedSuite]:
        for suite in store.read_suite(folder, cell, short_name(folder, self._reports)):
            # Interned, so that all cells share one copy of an id.
            if measured := {sys.intern(case.test_id): case.seconds for case in suite.cases if case.test_id}:
                self.durations.setdefault(cell.name, {}).setdefault(folder.name, {}).update(measured)
            suite.name = f"{name}: {folder.name}"
            suite.attributes["timestamp"] = cell.started
            suite.properties += _describe(cell)
            yield MergedSuite(suite, name, folder.name, cell, folder)

    def _loose(self, path: Path) -> Iterator[MergedSuite]:
        name, origin = short_name(path, self._reports), _digest(path)
        self._origins.add(origin)
        for suite in read_suites(path, name):
            suite.properties += [("citasks.file", name), (ORIGIN, origin)]
            yield MergedSuite(suite, name, suite.name)

    def _merged_before(self, path: Path, first_hand: Iterable[str]) -> Iterator[MergedSuite]:
        """Yield the suites of an earlier merge, less those whose own folders or files are here too."""
        name = short_name(path, self._reports)
        for suite in read_suites(path, name):
            if suite.lookup(ORIGIN) in first_hand:
                continue
            self._origins.add(suite.lookup(NAME))
            store.mark_advisory(suite, suite.lookup(NAME))
            if suite.lookup(PENDING) and self._partial:
                suite.cases = [replace(case, kind=CaseKind.PENDING) for case in suite.cases]
            elif suite.lookup(PENDING):
                next_step = f"{name} alone cannot prove otherwise: gather each job's whole test-reports."
                suite.cases = [replace(case, outcome=Outcome.ERROR, detail=next_step) for case in suite.cases]
                suite.properties.remove((PENDING, suite.lookup(PENDING)))
            yield MergedSuite(suite, name, suite.name)

    def _gaps_between_cells(self) -> Iterator[completeness.Gap]:
        cells = list(self.cells.values())
        yield from completeness.matrix_gaps(
            cells, [name for name in self._expected if name not in self._origins]
        )
        if self._expected and providers.current().run_id():  # outside CI each command is a run of its own
            yield from completeness.stale_gaps(cells, run_name())

    def _gap(self, gap: completeness.Gap, name: str, cell: CellResult | None) -> MergedSuite:
        properties = _describe(cell) if cell else [(ORIGIN, gap.cell)]
        classname = "" if cell else f"{gap.cell}.{COMPLETENESS}"
        case = Case(classname, gap.name, Outcome.ERROR, message=gap.message, detail=gap.next_step)
        if gap.may_close and self._partial:
            properties.append((PENDING, "true"))
            case = Case(
                classname, gap.name, Outcome.SKIPPED, message=f"pending: {gap.message}", kind=CaseKind.PENDING
            )
        return MergedSuite(
            JUnitSuite(f"{name}: {COMPLETENESS}", [case], properties=properties), name, COMPLETENESS, cell
        )


def _origin(cell: CellResult) -> str:
    return f"{cell.label}, run {cell.run}, {cell.started}"


def _describe(cell: CellResult) -> list[tuple[str, str]]:
    shard = str(cell.shard or "")
    facts = {"name": cell.name, "cell": cell.id, "run": cell.run, "started": cell.started, "shard": shard}
    facts |= {axis: getattr(cell, axis) for axis in AXES}
    return [(ORIGIN, _origin(cell)), *((f"citasks.{key}", value) for key, value in facts.items() if value)]


def _digest(path: Path) -> str:
    digest = hashlib.sha256(path.name.encode(errors="replace"))
    with suppress(OSError), path.open("rb") as file:  # reading it as a report names the fault
        for _ in range(64):  # its start tells files apart, however large they are
            digest.update(file.read(1 << 16))
    return digest.hexdigest()[:16]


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
        if name == MERGED and path not in outputs:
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
        if folder in seen:  # a link that leads in a circle
            subfolders.clear()
        elif store.RECORD in names:
            subfolders.clear()  # XML files among a cell's artifacts are no reports
            yield folder
        else:
            yield from ((folder / each).resolve() for each in names if _is_xml(folder / each))
        seen.add(folder)


def _is_xml(path: Path) -> bool:
    """Say whether a path may be a report.

    The `._name.xml` of macOS and a pipe are none. A dangling link is a lost one.
    """
    is_named_so = path.suffix.lower() == ".xml" and not path.name.startswith("._")
    return is_named_so and (path.is_file() or not path.exists())
