"""Gathers a merge's totals, findings and causes as its suites pass by, in bounded memory."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from citasks.core.base.results import EDITABLE, SETUP, Case, CaseKind, CellResult, Counts, Outcome
from citasks.core.reports import causes
from citasks.core.reports.causes import Cause, Conditions
from citasks.core.reports.listener import View
from citasks.core.reports.listing import Listing
from citasks.core.reports.merge import EARLIER, RUN, SOURCES, Merge, MergedSuite
from citasks.core.reports.sections import Section
from citasks.core.reports.skips import count_skip
from citasks.core.reports.text import tidy
from citasks.core.reports.tolerated import excuse_notes

MOST_COMPARED = 20  # tests of one cause that are looked up in the other cells
MOST_FINDINGS = 5_000  # of each kind; more are counted, and are in junit.xml
LONGEST_TEXT = 20_000  # characters of one traceback or output
ALL_TEXTS = 10_000_000  # past this, only the first failure of a cause keeps its texts

# The kinds of cases that say more than the outcome.
_TOLERATED = [
    kind.value for kind in (CaseKind.ADVISORY, CaseKind.TOLERATED, CaseKind.EXCUSED, CaseKind.PENDING)
]


@dataclass(frozen=True)
class Finding:
    """A case that needs a look, with where it came from. Its texts are joined and cut for people to read."""

    case: Case
    source: str
    suite: str
    folder: Path | None
    cause: Cause | None
    is_consequence: bool = False  # of its cause, which is another case's
    extra: dict[str, object] = field(default_factory=dict)  # what parts add to it in the summary

    @property
    def kind(self) -> str:
        return _name_kind(self.case)


@dataclass
class SuiteTotals:
    counts: Counts = field(default_factory=Counts)
    seconds: float = 0.0
    pending: bool = False
    earlier: int = 0  # results that the cell's latest run has left out
    conditions: set[Conditions] = field(default_factory=set)  # of each run that it has results from


class Overview:
    def __init__(self, merge: Merge) -> None:
        self.merge = merge
        self.cells = merge.cells  # by label; they fill as the merge goes
        self.notes: list[str] = []  # warnings, in the log and in the summary
        self.sections: list[Section] = []  # the parts', for the log and the CI provider
        self.views: list[View] = []
        self.totals: dict[str, dict[str, SuiteTotals]] = {}  # by source and suite
        self.findings: dict[str, list[Finding]] = {kind: [] for kind in ("failures", "flaky", *_TOLERATED)}
        self.advisory: dict[str, str] = {}  # the first advisory failure's message, by source
        self.skip_reasons: Counter[str] = Counter()
        self._causes: dict[str, Cause] = {}
        self._roots: dict[tuple[str, str], Cause] = {}  # by source and suite, what may have stopped it
        self._uncollected: set[tuple[str, str]] = set()
        self.listing = Listing()
        self._text_kept = 0

    def add(self, merged: MergedSuite) -> list[Finding]:
        """Count the suite, and return the findings that are kept of it."""
        cases = merged.suite.cases
        totals = self.totals.setdefault(merged.source, {}).setdefault(merged.name, SuiteTotals())
        totals.counts += Counts.of(cases)
        totals.seconds += merged.suite.seconds
        totals.earlier += int(merged.suite.lookup(EARLIER) or 0) if merged.cell else 0
        passed = Outcome.PASSED  # an enum's attributes are slow
        notable = [case for case in cases if case.outcome is not passed or case.attempts]
        if merged.cell:
            totals.conditions.add(_find_conditions(merged, merged.cell))
        found = []
        for case in sorted(notable, key=lambda case: case.kind is CaseKind.NOT_RUN):
            totals.pending |= case.kind is CaseKind.PENDING
            count_skip(self.skip_reasons, case)
            found.append(self._note_finding(merged, case))
        self.listing.add(merged.source, merged.name, cases)
        return [finding for finding in found if finding]

    @property
    def counts(self) -> Counts:
        return sum(map(self.counts_of, self.totals), Counts())

    @property
    def ok(self) -> bool:
        """Whether all passed.

        A shard with nothing to do has passed, and a merge that found nothing has not.
        """
        return self.counts.ok and bool(self.counts.total or self.cells)

    @property
    def status(self) -> str:
        if self.findings["failures"]:
            return "failed"
        return "pending" if self.findings["pending"] else "passed" if self.ok else "empty"

    @property
    def latest_run(self) -> str:
        return max(((cell.started, cell.run) for cell in self.cells.values()), default=("", ""))[1]

    def counts_of(self, source: str) -> Counts:
        return sum((totals.counts for totals in self.totals.get(source, {}).values()), Counts())

    def sources(self) -> dict[str, list[CellResult]]:
        """List each cell with the records of its shards, and then each file with none."""
        found: dict[str, list[CellResult]] = {}
        for cell in self.cells.values():
            found.setdefault(cell.name, []).append(cell)
        return found | {source: [] for source in self.totals if source not in found}

    @cached_property
    def causes(self) -> list[tuple[Cause, str]]:
        """The causes, the commonest first, each with what its cells have in common. Ask after the merge."""
        matrix = [records[0] for records in self.sources().values() if records and records[0].axes["python"]]
        ordered = sorted(self._causes.values(), key=lambda cause: -cause.count)
        return [(cause, self._compare_cells(cause, matrix)) for cause in ordered]

    def note_tolerated(self) -> None:
        """Say what has failed without failing the run, and what was left out."""
        for source, message in self.advisory.items():
            self.notes.append(
                f"{source} has advisory failures, which do not fail the run. The first: {message}"
            )
        self.notes += excuse_notes(self.cells.values())

    def first_failure(self, cause: Cause) -> Finding:
        return next(finding for finding in self.findings["failures"] if finding.cause is cause)

    def _note_finding(self, merged: MergedSuite, case: Case) -> Finding | None:
        kind = _name_kind(case)
        findings = self.findings.get("failures" if kind in ("failed", "error") else kind)
        if findings is None:
            return None
        results = () if case.outcome is Outcome.PASSED else (case, *case.further)
        message = tidy(causes.headline((*results, *case.attempts)[0]), 500)
        if case.kind is CaseKind.ADVISORY:
            self.advisory.setdefault(merged.source, message.removeprefix("advisory: "))
        cause = root = None
        if findings is self.findings["failures"]:
            root = self._find_root(merged, case)
            cause = root or self._record_cause(merged, case)
            cause.count += 1
            cause.consequences += bool(root)
            cause.sources[merged.source] = cause.sources.get(merged.source, 0) + 1
        is_first = cause is not None and cause.count == 1
        if len(findings) >= MOST_FINDINGS and not is_first:
            return None
        detail = output = ""
        if self._text_kept < ALL_TEXTS * (2 if is_first else 1):
            texts = [
                *map(_word_detail, results),
                *(f"An earlier attempt:\n{_word_detail(attempt)}" for attempt in case.attempts),
            ]
            detail = tidy("\n\n".join(filter(None, texts)), LONGEST_TEXT)
            streams = [case.output, case.stderr, *(attempt.output for attempt in case.attempts)]
            output = tidy("\n".join(filter(None, streams)) or _suite_output(merged), LONGEST_TEXT)
            self._text_kept += len(detail) + len(output)
        attempts = tuple(Case("", "", attempt.outcome) for attempt in case.attempts)
        shown = replace(case, classname=tidy(case.classname), name=tidy(case.name), message=message)
        shown = replace(shown, detail=detail, output=output, stderr="", attempts=attempts, further=())
        findings.append(Finding(shown, merged.source, merged.name, merged.folder, cause, bool(root)))
        return findings[-1]

    def _record_cause(self, merged: MergedSuite, case: Case) -> Cause:
        message = tidy(causes.explanation(case), 500)
        key = causes.cause_key(message, f"{case.classname}.{case.name}")
        if key not in self._causes and len(self._causes) >= MOST_FINDINGS:
            key = message = "Other causes"
        cause = self._causes.setdefault(key, Cause(message or f"{tidy(case.name)} failed"))
        cause.suites.add(merged.name)
        if merged.cell:
            cause.conditions.add(_find_conditions(merged, merged.cell))
        if len(cause.tests) < MOST_COMPARED and case.is_collection:
            cause.tests.add((merged.name, tidy(case.name).removesuffix(".py").replace("/", "."), ""))
        elif len(cause.tests) < MOST_COMPARED and (case.test_id or case.kind is not CaseKind.PROBLEM):
            cause.tests.add((merged.name, tidy(case.classname), tidy(case.name)))
        # A failed collection stops all tests. Any other failure that stops a suite is its last.
        is_later_check = case.kind is CaseKind.TEST and not (case.test_id or case.is_collection)
        if (merged.name == SETUP or not is_later_check) and (
            merged.source,
            merged.name,
        ) not in self._uncollected:
            self._roots[merged.source, merged.name] = cause
        if case.is_collection:
            self._uncollected.add((merged.source, merged.name))
        return cause

    def _find_root(self, merged: MergedSuite, case: Case) -> Cause | None:
        """Find the failure that kept a test, a suite or a check from running, if the case stands for that."""
        suite = merged.name if case.kind is CaseKind.NOT_RUN else case.blocked_by
        if not suite:
            return None
        return self._roots.get((merged.source, suite)) or self._roots.get((merged.source, SETUP))

    def _compare_cells(self, cause: Cause, matrix: Sequence[CellResult]) -> str:
        """Compare the failing cells with those in which the same tests passed under the same conditions."""
        bad = [cell for cell in matrix if cell.name in cause.sources]
        is_comparable = len(cause.conditions) == 1  # or no one pass speaks for all its failures

        def has_passed(cell: CellResult) -> bool:
            alike = {
                name: totals
                for name, totals in self.totals.get(cell.name, {}).items()
                if is_comparable and totals.conditions == cause.conditions
            }
            if cause.tests:
                return any(
                    test[0] in alike and self.listing.has_passed(cell.name, *test) for test in cause.tests
                )
            if SETUP in cause.suites:
                return SETUP not in alike and any(totals.counts.passed for totals in alike.values())
            return any(
                totals.counts.passed and totals.counts.ok
                for name, totals in alike.items()
                if name in cause.suites
            )

        having = [
            cell
            for cell in matrix
            if SETUP in cause.suites or cause.suites & self.totals.get(cell.name, {}).keys()
        ]
        good = [cell for cell in having if cell.name not in cause.sources and has_passed(cell)]
        has_narrowed = any(cell.narrowed for cell in self.cells.values())
        return causes.in_common(bad, good, len(having), sees_all=is_comparable and not has_narrowed)


def _find_conditions(merged: MergedSuite, cell: CellResult) -> Conditions:
    sources = merged.suite.lookup(SOURCES)
    if sources in ("", EDITABLE):  # nothing tells whether there was an edit between two such runs
        sources = merged.suite.lookup(RUN) or cell.run
    return Conditions(sources, cell.request.selection if cell.narrowed else None)


def _name_kind(case: Case) -> str:
    """Name a case as summary.json does."""
    return case.kind.value if case.kind in _TOLERATED else case.status


def _word_detail(case: Case) -> str:
    """Return the case's detail, with its message in front unless the detail has that."""
    text = case.detail.strip("\n")
    has_message = text and case.message.strip().partition("\n")[0] in text
    return text if has_message else f"{case.message}\n{text}".strip("\n")


def _suite_output(merged: MergedSuite) -> str:
    """Return the output of a suite with one case. Bazel and others put that case's output there."""
    return (merged.suite.stdout + merged.suite.stderr).strip() if len(merged.suite.cases) == 1 else ""
