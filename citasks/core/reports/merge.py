"""Yields the suites of all reports as one sequence, with a case for whatever is missing among them."""

import hashlib
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from citasks.core.base import providers
from citasks.core.base.errors import CitasksError
from citasks.core.base.results import (
    CHECKS,
    Case,
    CaseKind,
    CellResult,
    Counts,
    Outcome,
    Shard,
    SuiteResult,
)
from citasks.core.config.model import Project
from citasks.core.part import parts
from citasks.core.reports import completeness, narrowed_runs, store
from citasks.core.reports.completeness import Gap, JobReport
from citasks.core.reports.durations import Durations
from citasks.core.reports.junit import JUnitSuite
from citasks.core.reports.junit.read import read_suites
from citasks.core.reports.report_files import ReportFiles, short_name
from citasks.core.reports.tolerated import as_advisory

# The properties by which a later merge knows what a suite of this one is.
ORIGIN = "citasks.origin"  # a cell's run, or a file's digest
NAME = "citasks.name"
PENDING = "citasks.pending"
PARTIAL = "citasks.partial"
EARLIER = "citasks.earlier"
RUN = "citasks.run"
SOURCES = "citasks.sources"
COMPLETENESS = "completeness"  # the suite that holds the gaps


@dataclass(frozen=True)
class MergedSuite:
    """One suite of the merged report."""

    suite: JUnitSuite
    label: str  # the cell with its shard, or the file
    name: str  # the suite's, within that
    cell: CellResult | None = None
    folder: Path | None = None  # the suite's, with its logs

    @property
    def source(self) -> str:
        """The cell, whichever shard; or the file."""
        return self.cell.name if self.cell else self.label


class Merge:
    """One merge of the reports that were `found`, whose files go into the folder `reports`.

    `expected` names the cells that must be whole, each with its suites. With `pending`, cells may still be
    running, and those that it names are yet to start. An advisory cell cannot fail the merge, whether
    `project` or its own record says that it is one.
    """

    def __init__(
        self,
        reports: Path,
        found: ReportFiles,
        expected: Mapping[str, Sequence[str]],
        pending: Sequence[str] | None,
        project: Project | None = None,
    ) -> None:
        self.reports = reports
        self.found = found
        self.expected = expected
        self.pending = pending
        self.project = project
        self._advisory = {cell.name for cell in (project.cells if project else ()) if cell.settings.advisory}
        self._origins: set[str] = set()
        self._names: dict[int, int] = {}  # how often each was seen, by hash: the names would fill the memory
        self.job_reports: list[JobReport] = []
        self.cells: dict[str, CellResult] = {}  # by label
        self.remarks: list[Gap] = []  # on cells that are not whole, and need not be
        self.left_out: list[str] = []  # narrowed runs of suites that have run whole too
        self.durations: Durations = {}
        listeners = (part.on_merge(self) for part in parts().values())
        self.listeners = [listener for listener in listeners if listener]

    @property
    def is_of_narrowed_runs(self) -> bool:
        return self.project is not None and self.reports == self.project.reports / store.NARROWED

    def suites(self) -> Iterator[MergedSuite]:
        for merged in self._read_reports(self.found):
            # A damaged record leaves only a path, in which the cell's folder has the cell's name.
            names = [
                merged.source,
                merged.suite.lookup(NAME),
                *re.split(r"(?:-shard-\d+-of-\d+)?(?:/|$)", merged.source),
            ]
            if self._advisory.intersection(names):
                merged.suite.cases = list(map(as_advisory, merged.suite.cases))
            yield merged

    def _read_reports(self, found: ReportFiles) -> Iterator[MergedSuite]:
        outranked = narrowed_runs.find_outranked(found.cells, is_final=self.pending is None)
        for folder in found.cells:
            yield from self._read_cell(folder, outranked.get(folder, ()))
        self.job_reports = narrowed_runs.without_repeats(self.job_reports)
        for path in found.loose:
            yield from self._read_loose_file(path)
        for report in self.job_reports:  # a part's own suite in an earlier merge has its name as the origin
            self._origins.update(name for suite in report.suites.values() for name in suite.extra)
        first_hand = frozenset(self._origins)
        for path in found.merged:
            yield from self._read_earlier_merge(path, first_hand)
        for pattern in found.unmatched:
            fault = JUnitSuite.of_fault(pattern, f"No report matches {pattern}.", "Check that --source.")
            yield MergedSuite(fault, pattern, COMPLETENESS)
        # Outside CI, each command is a run of its own.
        run = providers.run_name() if self.expected and providers.current().run_id() else ""
        for gap in completeness.gaps(self.job_reports, self.expected, run):
            yield self._report_gap(gap, gap.cell, None)
        for name in self.pending or ():
            message = f"{name} was asked for in this run, and has not started."
            yield self._report_gap(Gap(name, "started", message, "Run it.", may_close=True), name, None)
        self.remarks += (
            gap
            for gap in completeness.remarks(self.job_reports)
            if gap.cell not in {*self.expected, *self._advisory}
        )
        for listener in self.listeners:
            yield from listener.check()

    def unfinished(self, cell: CellResult) -> MergedSuite:
        """Make the suite that stands for a run which has just begun. To a CI provider it is an error."""
        self.cells[cell.label] = cell
        merged = self._report_gap(next(completeness.cell_gaps(cell, cell.label, ())), cell.label, cell)
        merged.suite.cases[0].kind = CaseKind.PENDING
        return merged

    def for_junit_file(self, merged: MergedSuite) -> Iterator[Case]:
        """Give each case its rerun command and a distinct name, as GitLab keeps only the first of a name."""
        prefix = f"{merged.cell.name}.{merged.name}." if merged.cell else ""
        for case in merged.suite.cases:
            if prefix:
                case.classname = (prefix + case.classname).rstrip(".")
            while (key := hash((case.classname, case.name))) in self._names:
                self._names[key] += 1
                case.name += f" ({self._names[key]})"
            self._names[key] = 1
            if case.earlier and case.outcome.is_bad:
                _extend_detail(case, f"This result is from the earlier run {case.earlier}.")
            if case.rerun and case.outcome.is_bad:
                _extend_detail(case, f"Rerun: {case.rerun}")
            yield case

    def _read_cell(self, folder: Path, outranked: Collection[str]) -> Iterator[MergedSuite]:
        try:
            cell = store.load_cell(folder)
        except CitasksError as error:
            name = short_name(folder, self.reports)
            yield MergedSuite(JUnitSuite.of_fault(name, error.cause, error.next_step), name, COMPLETENESS)
            for path in sorted(folder.glob(f"*/{store.JUNIT}")):
                yield from self._read_loose_file(path)
            return
        self._origins |= {_origin(cell), cell.name}
        if outranked:
            self.left_out.append(f"{cell.label} ({', '.join(sorted(outranked))})")
            shown = tuple(sorted(narrowed_runs.suites_of(folder, cell).difference(outranked)))
            if not shown:
                return
            planned = tuple(name for name in cell.request.planned if name in shown)
            suites = tuple(suite for suite in cell.suites if suite.name not in outranked)
            cell = replace(cell, suites=suites).with_request(only=shown, planned=planned)
        label = cell.label
        if label in self.cells:
            label += f" ({short_name(folder, self.reports)})"
        self.cells[label] = cell
        if cell.advisory:
            self._advisory.add(cell.name)
        totals, unrun, is_red, checks = {}, set(), False, []
        for name in (name for name in store.suite_names(folder, cell) if name not in outranked):
            found = store.load_totals(folder / name, cell)
            if found:
                totals[name] = replace(found, narrowed=found.narrowed or cell.narrowed)
            merged = self._read_cell_suite(cell, label, folder / name, totals.get(name))
            is_red |= not Counts.of(merged.suite.cases).ok
            if _has_unrun(merged.suite):
                unrun.add(name)
            if cell.name == CHECKS:
                checks += [case.name for case in merged.suite.cases]
            yield merged
        report = JobReport(cell, totals, () if is_red else unrun, checks=checks, folder=folder)
        self.job_reports.append(report)
        reported = [path.parent.name for path in folder.glob(f"*/{store.JUNIT}")]
        for gap in (
            *completeness.missing_parts(report, label),
            *completeness.cell_gaps(cell, label, reported),
        ):
            yield self._report_gap(gap, label, cell)

    def _read_cell_suite(
        self, cell: CellResult, label: str, folder: Path, totals: SuiteResult | None
    ) -> MergedSuite:
        suite = store.read_suite(folder, cell, short_name(folder, self.reports))
        # Interned, so that all cells share one copy of an id.
        measured = {sys.intern(case.test_id): case.seconds for case in suite.cases if case.test_id}
        if measured:
            self.durations.setdefault(cell.name, {}).setdefault(folder.name, {}).update(measured)
        suite.name = f"{label}: {folder.name}"
        suite.attributes["timestamp"] = cell.started
        suite.properties += _list_properties(cell, totals)
        if not totals or totals.narrowed or _has_unrun(suite):
            suite.properties.append((PARTIAL, "true"))
        earlier = sum(bool(case.earlier) for case in suite.cases)
        if earlier:
            suite.properties.append((EARLIER, str(earlier)))
        return MergedSuite(suite, label, folder.name, cell, folder)

    def _read_loose_file(self, path: Path) -> Iterator[MergedSuite]:
        name, origin = short_name(path, self.reports), _digest(path)
        self._origins.add(origin)
        for suite in read_suites(path, name):
            suite.properties += [("citasks.file", name), (ORIGIN, origin)]
            yield MergedSuite(suite, name, suite.name)

    def _read_earlier_merge(self, path: Path, first_hand: Iterable[str]) -> Iterator[MergedSuite]:
        """Yield the suites of an earlier merge, less those whose own folders or files are here too."""
        name = short_name(path, self.reports)
        for suite in read_suites(path, name):
            if suite.lookup(ORIGIN) in first_hand:
                continue
            if suite.lookup(NAME):
                self.job_reports.append(_as_job_report(suite))
            store.mark_advisory(suite, suite.lookup(NAME))
            if suite.lookup(PENDING) and self.pending is not None:
                suite.cases = [replace(case, kind=CaseKind.PENDING) for case in suite.cases]
            elif suite.lookup(PENDING):
                next_step = f"{name} alone cannot prove otherwise: gather each job's whole test-reports."
                suite.cases = [replace(case, outcome=Outcome.ERROR, detail=next_step) for case in suite.cases]
                suite.properties.remove((PENDING, suite.lookup(PENDING)))
            yield MergedSuite(suite, name, suite.name)

    def _report_gap(self, gap: Gap, name: str, cell: CellResult | None) -> MergedSuite:
        properties = _list_properties(cell, None) if cell else [(ORIGIN, gap.cell)]
        classname = "" if cell else f"{gap.cell}.{COMPLETENESS}"
        case = Case(classname, gap.name, Outcome.ERROR, message=gap.message, detail=gap.next_step)
        case.blocked_by = gap.blocked_by
        if gap.may_close and self.pending is not None:
            properties.append((PENDING, "true"))
            case = Case(
                classname, gap.name, Outcome.SKIPPED, message=f"pending: {gap.message}", kind=CaseKind.PENDING
            )
        return MergedSuite(
            JUnitSuite(f"{name}: {COMPLETENESS}", [case], properties=properties), name, COMPLETENESS, cell
        )


def _extend_detail(case: Case, paragraph: str) -> None:
    case.detail = f"{case.detail}\n\n{paragraph}".lstrip("\n")


def _has_unrun(suite: JUnitSuite) -> bool:
    return any(case.kind is CaseKind.NOT_RUN for case in suite.cases)


def _origin(cell: CellResult) -> str:
    return f"{cell.label}, run {cell.run}, {cell.started}"


def _list_properties(cell: CellResult, suite: SuiteResult | None) -> list[tuple[str, str]]:
    facts = {
        "name": cell.name,
        "cell": cell.id,
        "run": suite.run if suite else cell.run,
        "started": cell.started,
    }
    facts |= {"shard": str(cell.shard or ""), "sources": suite.sources if suite else ""}
    facts |= cell.axes
    return [(ORIGIN, _origin(cell)), *((f"citasks.{key}", value) for key, value in facts.items() if value)]


def _as_job_report(suite: JUnitSuite) -> JobReport:
    """Read back from a merged suite's properties what `_list_properties` put there."""
    name, shard = suite.name.rpartition(": ")[2], None
    with suppress(CitasksError):
        shard = Shard.parse(suite.lookup("citasks.shard"))
    run, started = suite.lookup(RUN), suite.lookup("citasks.started")
    cell = CellResult(suite.lookup(NAME), suite.lookup(NAME), run, started, shard=shard)
    totals = SuiteResult(
        name, Counts(), 0.0, narrowed=bool(suite.lookup(PARTIAL)), sources=suite.lookup(SOURCES)
    )
    checks = [case.name for case in suite.cases] if cell.name == CHECKS else []
    return JobReport(cell, {name: totals}, is_merged=True, checks=checks)


def _digest(path: Path) -> str:
    digest = hashlib.sha256(path.name.encode(errors="replace"))
    with suppress(OSError), path.open("rb") as file:  # reading it as a report names the fault
        for _ in range(64):  # its start tells files apart, however large they are
            digest.update(file.read(1 << 16))
    return digest.hexdigest()[:16]
