"""Gathers a merge's totals, findings and causes as its suites pass by, in bounded memory."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from citasks.reports import causes
from citasks.reports.bisections import Answer
from citasks.reports.causes import Cause
from citasks.reports.completeness import Gap
from citasks.reports.coverage.figure import Figure
from citasks.reports.listing import Listing
from citasks.reports.merge import EARLIER, SOURCES, MergedSuite
from citasks.reports.past import Change, Failing, Flake, Past
from citasks.reports.run_file import has_failed, key_of
from citasks.reports.text import tidy
from citasks.reports.tolerated import excuse_notes, known_failure_notes
from citasks.results import SETUP, Case, CaseKind, CellResult, Counts, Outcome

MOST_AGES = 5  # lines on since when the failures of one cause have failed
MOST_COMPARED = 20  # tests of one cause that are looked up in the other cells
MOST_FINDINGS = 5_000  # of each kind; more are counted, and are in junit.xml
LONGEST_TEXT = 20_000  # characters of one traceback or output
ALL_TEXTS = 10_000_000  # past this, only the first failure of a cause keeps its texts

_TOLERATED = ("advisory", "known", "excused", "pending")  # kinds of cases, which say more than the outcome


@dataclass(frozen=True)
class Finding:
    """A case that needs a look, with where it came from. Its texts are joined and cut for people to read."""

    case: Case
    source: str
    suite: str
    folder: Path | None
    cause: Cause | None
    failing: Failing | None = None  # these two come from the history
    flake: Flake | None = None
    is_consequence: bool = False  # of its cause, which is another case's

    @property
    def kind(self) -> str:
        return _kind(self.case)


@dataclass
class SuiteTotals:
    counts: Counts = field(default_factory=Counts)
    seconds: float = 0.0
    pending: bool = False
    earlier: int = 0  # results that the cell's latest run has left out
    sources: tuple[str, bool] = (
        "",
        False,
    )  # their fingerprint or else the run, and whether that was narrowed


class Overview:
    def __init__(
        self, cells: Mapping[str, CellResult], remarks: Sequence[Gap], past: Past | None = None
    ) -> None:
        self.past = past
        self.bisections: Sequence[Answer] = ()
        self.cells = cells  # by label; the merge fills it
        self.remarks = remarks  # likewise
        self.totals: dict[str, dict[str, SuiteTotals]] = {}  # by source and suite
        self.findings: dict[str, list[Finding]] = {kind: [] for kind in ("failures", "flaky", *_TOLERATED)}
        self.advisory: dict[str, str] = {}  # the first advisory failure's message, by source
        self.coverage: Figure | None = None
        self._causes: dict[str, Cause] = {}
        self._roots: dict[tuple[str, str], Cause] = {}  # by source and suite, what may have stopped it
        self._uncollected: set[tuple[str, str]] = set()
        self.listing = Listing()
        self._text_kept = 0

    def add(self, part: MergedSuite) -> None:
        cases = part.suite.cases
        totals = self.totals.setdefault(part.source, {}).setdefault(part.name, SuiteTotals())
        totals.counts += Counts.of(cases)
        totals.seconds += part.suite.seconds
        totals.earlier += int(part.suite.lookup(EARLIER) or 0) if part.cell else 0
        notable = [case for case in cases if case.outcome is not Outcome.PASSED or case.attempts]
        if part.cell:
            # A test that passes in a narrowed run says nothing of its failure in a whole one.
            totals.sources = (part.suite.lookup(SOURCES) or part.cell.run, part.cell.narrowed)
        failing = self._failing(part, notable)
        for case in sorted(notable, key=lambda case: case.kind is CaseKind.NOT_RUN):
            totals.pending |= case.kind is CaseKind.PENDING
            self._note(part, case, failing.get(id(case)))
        self.listing.add(part.source, part.name, cases)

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
        matrix = [records[0] for records in self.sources().values() if records and records[0].python]
        ordered = sorted(self._causes.values(), key=lambda cause: -cause.count)
        return [(cause, self._in_common(cause, matrix)) for cause in ordered]

    def notes(self) -> list[str]:
        """Say what was tolerated or left out, and which known failures need a look."""
        advisory = [
            f"{source} has advisory failures, which do not fail the run. The first: {message}"
            for source, message in self.advisory.items()
        ]
        return [*advisory, *excuse_notes(self.cells.values()), *known_failure_notes(self.cells.values())]

    def first_failure(self, cause: Cause) -> Finding:
        return next(finding for finding in self.findings["failures"] if finding.cause is cause)

    def ages(self, cause: Cause) -> list[str]:
        """Say how many of a cause's failures are new, and since when the others have failed."""
        found = [
            each.failing.since for each in self.findings["failures"] if each.cause is cause and each.failing
        ]
        counts = Counter(since and since.run for since in found)
        first = {since.run: since for since in sorted(filter(None, found), reverse=True)}  # cells end apart
        lines = [f"{counts[None]} new"] if counts[None] else []
        lines += [f"{counts[run]} failing since {since}" for run, since in first.items()]
        rest = len(lines) - MOST_AGES
        return [*lines[:MOST_AGES], *([f"others failing since {rest} earlier runs"] if rest > 0 else [])]

    def changes(self, source: str) -> list[Change]:
        """Compare a cell's packages with the last green ones. Its shards mostly say the same."""
        cells = (cell for cell in self.cells.values() if cell.name == source)
        found = [change for cell in cells for change in self.past.changes(cell)] if self.past else []
        return [change for index, change in enumerate(found) if change not in found[:index]]

    def flakes(self) -> Iterator[tuple[str, str, str, Flake]]:
        """Yield each flaky test that the history knows in the report's suites, after its cell and suite."""
        for source in dict.fromkeys(cell.name for cell in self.cells.values()):
            for suite in self.totals.get(source, ()):
                found = self.past.flakes(source, suite) if self.past else {}
                yield from ((source, suite, test, flake) for test, flake in found.items())

    def flakes_shown(self) -> list[tuple[str, Flake]]:
        """List the tests that the report's runs show to be flaky, each named with its cell."""
        runs = {(cell.name, cell.run) for cell in self.cells.values()}
        return [
            (f"{source}: {test}", flake)
            for source, _, test, flake in self.flakes()
            if any((source, run) in runs for run in flake.seen_in)
        ]

    def _failing(self, part: MergedSuite, cases: Sequence[Case]) -> dict[int, Failing]:
        """Ask the history about all failures of a suite at once. The answers are by the case's `id`."""
        if not (self.past and part.cell and part.folder):
            return {}
        found: dict[int, Failing] = {}
        failures = [case for case in cases if has_failed(case)]
        for earlier in {case.earlier for case in failures}:
            tests = {id(case): key_of(case) for case in failures if case.earlier == earlier}
            failing = self.past.failing(part.cell, part.name, earlier or part.cell.run, tests.values())
            found |= {number: failing[test] for number, test in tests.items()}
        return found

    def _note(self, part: MergedSuite, case: Case, failing: Failing | None) -> None:
        findings = self.findings.get("failures" if _kind(case) in ("failed", "error") else _kind(case))
        if findings is None:
            return
        results = () if case.outcome is Outcome.PASSED else (case, *case.further)
        message = tidy(causes.headline((*results, *case.attempts)[0]), 500)
        if case.kind is CaseKind.ADVISORY:
            self.advisory.setdefault(part.source, message.removeprefix("advisory: "))
        cause = root = None
        if findings is self.findings["failures"]:
            root = self._root_of(part, case)
            cause = root or self._cause_of(part, case)
            cause.count += 1
            cause.consequences += bool(root)
            cause.sources[part.source] = cause.sources.get(part.source, 0) + 1
        is_first = cause is not None and cause.count == 1
        if len(findings) >= MOST_FINDINGS and not is_first:
            return
        detail = output = ""
        if self._text_kept < ALL_TEXTS * (2 if is_first else 1):
            texts = [
                *map(_detail, results),
                *(f"An earlier attempt:\n{_detail(each)}" for each in case.attempts),
            ]
            detail = tidy("\n\n".join(filter(None, texts)), LONGEST_TEXT)
            streams = [case.output, case.stderr, *(each.output for each in case.attempts)]
            output = tidy("\n".join(filter(None, streams)) or _suite_output(part), LONGEST_TEXT)
            self._text_kept += len(detail) + len(output)
        attempts = tuple(Case("", "", each.outcome) for each in case.attempts)
        shown = replace(case, classname=tidy(case.classname), name=tidy(case.name), message=message)
        shown = replace(shown, detail=detail, output=output, stderr="", attempts=attempts, further=())
        flakes = self.past.flakes(part.source, part.name) if self.past and part.cell else {}
        findings.append(
            Finding(
                shown,
                part.source,
                part.name,
                part.folder,
                cause,
                failing,
                flakes.get(key_of(case)),
                bool(root),
            )
        )

    def _cause_of(self, part: MergedSuite, case: Case) -> Cause:
        message = tidy(causes.explanation(case), 500)
        key = causes.cause_key(message, f"{case.classname}.{case.name}")
        if key not in self._causes and len(self._causes) >= MOST_FINDINGS:
            key = message = "Other causes"
        cause = self._causes.setdefault(key, Cause(message or f"{tidy(case.name)} failed"))
        cause.suites.add(part.name)
        if len(cause.tests) < MOST_COMPARED and case.is_collection:
            cause.tests.add((part.name, tidy(case.name).removesuffix(".py").replace("/", "."), ""))
        elif len(cause.tests) < MOST_COMPARED and (case.test_id or case.kind is not CaseKind.PROBLEM):
            cause.tests.add((part.name, tidy(case.classname), tidy(case.name)))
        # A failed collection stops all tests. Any other failure that stops a suite is its last.
        if case.classname != "curve" and (part.source, part.name) not in self._uncollected:
            self._roots[part.source, part.name] = cause
        if case.is_collection:
            self._uncollected.add((part.source, part.name))
        return cause

    def _root_of(self, part: MergedSuite, case: Case) -> Cause | None:
        """Find the failure that kept a test, a suite or a curve from running, if the case stands for that."""
        suite = part.name if case.kind is CaseKind.NOT_RUN else case.blocked_by
        if not suite:
            return None
        return self._roots.get((part.source, suite)) or self._roots.get((part.source, SETUP))

    def _in_common(self, cause: Cause, matrix: Sequence[CellResult]) -> str:
        """Compare the failing cells only with those in which the same tests passed on the same sources."""
        bad = [cell for cell in matrix if cell.name in cause.sources]
        of_bad = (
            totals for cell in bad for name, totals in self.totals[cell.name].items() if name in cause.suites
        )
        sources = {totals.sources for totals in of_bad}

        def has_passed(cell: CellResult) -> bool:
            alike = {
                name: each for name, each in self.totals.get(cell.name, {}).items() if each.sources in sources
            }
            if cause.tests:
                return any(
                    test[0] in alike and self.listing.has_passed(cell.name, *test) for test in cause.tests
                )
            if SETUP in cause.suites:
                return SETUP not in alike and any(each.counts.passed for each in alike.values())
            return any(
                each.counts.passed and each.counts.ok for n, each in alike.items() if n in cause.suites
            )

        having = [
            c for c in matrix if SETUP in cause.suites or cause.suites & self.totals.get(c.name, {}).keys()
        ]
        good = [cell for cell in having if cell.name not in cause.sources and has_passed(cell)]
        return causes.in_common(bad, good, len(having))


def _kind(case: Case) -> str:
    """Name a case as summary.json does."""
    return case.kind.value if case.kind in _TOLERATED else case.status


def _detail(case: Case) -> str:
    """Return the case's detail, with its message in front unless the detail has that."""
    text = case.detail.strip("\n")
    has_message = text and case.message.strip().partition("\n")[0] in text
    return text if has_message else f"{case.message}\n{text}".strip("\n")


def _suite_output(part: MergedSuite) -> str:
    """Return the output of a suite with one case. Bazel and others put that case's output there."""
    return (part.suite.stdout + part.suite.stderr).strip() if len(part.suite.cases) == 1 else ""
