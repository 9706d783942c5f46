"""What people are told of a merge, gathered as its suites pass by, in bounded memory."""

import heapq
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from citasks.reports import causes
from citasks.reports.causes import Cause
from citasks.reports.junit.model import RESULTS, Entry, Note, Pointer, count
from citasks.reports.merge import PENDING, Part
from citasks.reports.text import tidy
from citasks.results import CellResult, Counts

MOST_FINDINGS = 5_000  # of each kind; more are counted, and are in junit.xml
MOST_SLOWEST = 15
LONGEST_TEXT = 20_000  # characters of one traceback or output
ALL_TEXTS = 10_000_000  # past this, only the first failure of a cause keeps its texts


@dataclass(frozen=True)
class Finding:
    """A case that needs a look."""

    kind: str  # failed, error, flaky, advisory or pending
    source: str
    suite: str
    classname: str
    name: str
    message: str
    pointer: Pointer
    folder: Path | None
    cause: Cause | None
    detail: str = ""
    output: str = ""
    attempts: int = 0


@dataclass
class SuiteTotals:
    counts: Counts = field(default_factory=Counts)
    seconds: float = 0.0
    pending: bool = False


class Overview:
    def __init__(self, cells: Mapping[str, CellResult]) -> None:
        self.cells = cells  # by label; the merge fills it
        self.totals: dict[str, dict[str, SuiteTotals]] = {}  # by source and suite
        self.findings: dict[str, list[Finding]] = {"failures": [], "flaky": [], "advisory": [], "pending": []}
        self.slowest: list[tuple[float, str, str, str]] = []  # seconds, source, classname, name
        self._causes: dict[str, Cause] = {}
        self._text_kept = 0

    def add(self, part: Part) -> None:
        entries = part.suite.entries
        totals = self.totals.setdefault(part.source, {}).setdefault(part.name, SuiteTotals())
        totals.counts += count(entry.status for entry in entries)
        totals.seconds += part.suite.seconds
        totals.pending |= bool(part.suite.lookup(PENDING))
        for entry in entries:
            if entry.notes:
                self._note(part, entry)
        slow = heapq.nlargest(MOST_SLOWEST, entries, key=lambda entry: entry.seconds)
        rows = [(e.seconds, part.source, tidy(e.classname), tidy(e.name)) for e in slow if e.seconds]
        self.slowest = heapq.nlargest(MOST_SLOWEST, [*self.slowest, *rows])

    @property
    def counts(self) -> Counts:
        return sum(map(self.counts_of, self.totals), Counts())

    @property
    def ok(self) -> bool:
        """A shard with nothing to do has passed; a merge that found nothing has not."""
        return self.counts.ok and bool(self.counts.total or self.cells)

    @property
    def status(self) -> str:
        if not self.ok:
            return "empty" if self.counts.ok else "failed"
        return "pending" if self.findings["pending"] else "passed"

    @property
    def latest_run(self) -> str:
        return max(((cell.started, cell.run) for cell in self.cells.values()), default=("", ""))[1]

    def counts_of(self, source: str) -> Counts:
        return sum((totals.counts for totals in self.totals.get(source, {}).values()), Counts())

    def sources(self) -> dict[str, list[CellResult]]:
        """Each cell with the records of its shards, and then each file with none."""
        found: dict[str, list[CellResult]] = {}
        for cell in self.cells.values():
            found.setdefault(cell.name, []).append(cell)
        return found | {source: [] for source in self.totals if source not in found}

    def causes(self) -> Iterator[tuple[Cause, str]]:
        """The commonest first, each with what its cells have in common."""
        matrix = [records[0] for records in self.sources().values() if records and records[0].python]
        for cause in sorted(self._causes.values(), key=lambda cause: -cause.count):
            ran = [cell for cell in matrix if cause.suites & self.totals.get(cell.name, {}).keys()]
            yield cause, causes.in_common(cause.sources, ran)

    def first_failure(self, cause: Cause) -> Finding:
        return next(finding for finding in self.findings["failures"] if finding.cause is cause)

    def _note(self, part: Part, entry: Entry) -> None:
        kind = _kind(part, entry)
        findings = self.findings.get("failures" if kind in ("failed", "error") else kind)
        if findings is None:
            return
        notes = sorted(entry.notes, key=lambda note: [*RESULTS, note.tag].index(note.tag))
        message = tidy(causes.headline(notes[0]), 500)
        cause = self._count_cause(part, entry, message) if kind in ("failed", "error") else None
        is_first = cause is not None and cause.count == 1
        if len(findings) >= MOST_FINDINGS and not is_first:
            return
        detail = output = ""
        if self._text_kept < ALL_TEXTS * (2 if is_first else 1):
            detail = tidy("\n\n".join(filter(None, map(_detail, notes))), LONGEST_TEXT)
            streams = [entry.stdout, entry.stderr, *(note.output for note in notes)]
            output = tidy("\n".join(filter(None, streams)) or _suite_output(part), LONGEST_TEXT)
            self._text_kept += len(detail) + len(output)
        names = (part.source, part.name, tidy(entry.classname), tidy(entry.name))
        attempts = sum(note.tag not in RESULTS for note in notes)
        pointer = entry.pointer or Pointer()
        findings.append(Finding(kind, *names, message, pointer, part.folder, cause, detail, output, attempts))

    def _count_cause(self, part: Part, entry: Entry, message: str) -> Cause:
        key = causes.signature(message, f"{entry.classname}.{entry.name}")
        if key not in self._causes and len(self._causes) >= MOST_FINDINGS:
            key = message = "Other causes"
        cause = self._causes.setdefault(key, Cause(message or f"{tidy(entry.name)} failed"))
        cause.count += 1
        cause.sources[part.source] = cause.sources.get(part.source, 0) + 1
        cause.suites.add(part.name)
        return cause


def _kind(part: Part, entry: Entry) -> str:
    if entry.status != "skipped":
        return entry.status
    if entry.notes[-1].message.startswith("advisory:"):
        return "advisory"
    return "pending" if part.suite.lookup(PENDING) else "skipped"


def _detail(note: Note) -> str:
    text = note.text.strip("\n")
    if note.message.strip().partition("\n")[0] not in text or not text:
        text = f"{note.message}\n{text}".strip("\n")
    return text if note.tag in RESULTS else f"An earlier attempt:\n{text}"


def _suite_output(part: Part) -> str:
    """Bazel and others give a one-case suite the output that belongs to its case."""
    return (part.suite.stdout + part.suite.stderr).strip() if len(part.suite.entries) == 1 else ""
