"""Keeps a running suite's results on disk, so that its report can be written however the run ends."""

import json
import threading
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from citasks.core.base import masking
from citasks.core.base.results import Case, CaseKind, Outcome, SuiteResult, list_suite_properties
from citasks.core.guest import evidence
from citasks.core.reports import store
from citasks.core.runner.events import DAMAGE, Events, junit_names, require
from citasks.core.runner.masked_names import MaskedNames
from citasks.core.runner.scratch import may_hold_unknown_secrets, process_folders, remove_scratch

FILE = "journal.jsonl"

_BLANK = Case("", "", Outcome.PASSED)
_TEXTS = [name for name in Case.__dataclass_fields__ if type(getattr(_BLANK, name)) is str]


class Journal:
    """A suite's results, appended to a file as they come.

    Only the outcomes stay in memory. Opening a folder that has a journal goes on with it, which is how a
    killed run is recovered. The file lies among the reports, so all in it is masked, test ids too.
    """

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._path = folder / FILE
        self._file = self._path.open("ab+")
        self._lock = threading.Lock()
        self._offsets: dict[str, list[int]] = {}  # of each attempt; a planned test starts with none
        self._outcomes: dict[str, Outcome] = {}
        self._recalled: dict[tuple[str, str], list[int]] = {}  # the offsets of recalled failures, by case
        self._damaged_lines = 0
        self.suite_properties: dict[tuple[str, str], None] = {}  # an ordered set
        self.masked_ids = MaskedNames()
        self.stop: tuple[str, Outcome] | None = None  # why tests were left, and what that makes them
        self.is_planned = False
        self._replay()

    def plan(self, tests: Iterable[str]) -> None:
        self._append({"plan": [self.masked_ids[test] for test in tests]})

    def record(self, case: Case) -> None:
        """Add a result. A second one for a test makes the first an earlier attempt."""
        masked, test = _mask_case(case), self.masked_ids[case.test_id]
        if test != case.test_id:
            masked.test_id, (masked.classname, masked.name) = test, junit_names(test)
        self._append({"case": masked.to_json()})

    def recall(self, failures: Iterable[Case]) -> None:
        """Add failures of an earlier attempt at this run. They show as attempts, and use up no retry."""
        for case in failures:
            self._append({"recalled": case.to_json()})

    def recalls(self, case: Case) -> bool:
        return case.key in self._recalled

    def has(self, case: Case) -> bool:
        return (self.masked_ids[case.test_id] or _make_key(_mask_case(case))) in self._outcomes

    def outcome(self, test: str) -> Outcome | None:
        return self._outcomes.get(self.masked_ids[test])

    def knows(self, test: str) -> bool:
        return self.masked_ids[test] in self._offsets

    def halt(self, reason: str, outcome: Outcome = Outcome.ERROR) -> None:
        self.stop = self.stop or (reason, outcome)

    def tries(self, test: str) -> int:
        return len(self._offsets.get(self.masked_ids[test], ()))

    @property
    def is_red(self) -> bool:
        return any(outcome.is_bad for outcome in self._outcomes.values())

    def cases(self) -> Iterator[Case]:
        """Yield every test once: with its earlier attempts, or as never reached."""
        reason, unreached = self.stop or ("no result was reported", Outcome.ERROR)
        for key, offsets in self._offsets.items():
            tries = list(map(self._read_case, offsets)) or [
                Case.not_run(*junit_names(key), unreached, reason)
            ]
            recalled = [self._read_case(offset) for offset in self._recalled.get(tries[0].key, ())]
            *earlier, last = recalled + tries
            if earlier and last.outcome is Outcome.SKIPPED and last.kind is CaseKind.TEST:
                last = earlier.pop()  # a skip makes up for no failure
            log = last.log or (earlier[-1].log if earlier else "")
            for case in reversed(earlier):
                last = _add_earlier_result(last, case)
            yield replace(last, log=log)
        if self._damaged_lines:
            message = f"the journal is damaged: {self._damaged_lines} of its lines cannot be read"
            detail = "Results may be lost. Run the suite again."
            yield Case(
                self._path.parent.name, "journal", Outcome.ERROR, 0.0, message, detail, kind=CaseKind.PROBLEM
            )

    def close(self) -> None:
        self._file.close()

    def discard(self) -> None:
        self.close()
        self._path.unlink()

    def _append(self, entry: dict[str, Any]) -> None:
        with self._lock:
            offset = self._file.seek(0, 2)
            self._file.write(json.dumps(entry).encode() + b"\n")
            self._file.flush()
            self._index(entry, offset)

    def _replay(self) -> None:
        offset = self._file.seek(0)
        for line in self._file:
            if line.endswith(b"\n"):
                try:
                    self._index(check_entry(json.loads(line)), offset)
                except DAMAGE:
                    self._damaged_lines += 1
                offset += len(line)
        self._file.truncate(offset)  # a kill can leave half a line

    def _index(self, entry: dict[str, Any], offset: int) -> None:
        self.is_planned |= "plan" in entry
        for test in entry.get("plan", ()):
            self._offsets.setdefault(test, [])
        if entry.get("recalled"):
            recalled = Case.from_json(entry["recalled"])
            self._recalled.setdefault(recalled.key, []).append(offset)
        if entry.get("case"):
            case = Case.from_json(entry["case"])
            self._offsets.setdefault(_make_key(case), []).append(offset)
            self._outcomes[_make_key(case)] = case.outcome
            self.suite_properties |= dict.fromkeys(list_suite_properties([case]))

    def _read_case(self, offset: int) -> Case:
        self._file.seek(offset)
        entry = json.loads(self._file.readline())
        return Case.from_json(entry.get("recalled") or entry["case"])


def _add_earlier_result(last: Case, earlier: Case) -> Case:
    """Make an attempt of an earlier failure. Any other result is a namesake's, or another xdist worker's."""
    attempts, properties = earlier.attempts, last.properties
    if earlier.outcome.is_bad or earlier.kind is CaseKind.TOLERATED:
        attempts = (earlier,)
    else:
        properties = (*(pair for pair in earlier.properties if pair not in properties), *properties)
    return replace(
        last,
        attempts=(*attempts, *last.attempts),
        properties=properties,
        suite_properties=(*earlier.suite_properties, *last.suite_properties),
    )


def _make_key(case: Case) -> str:
    return case.test_id or f"{case.classname}\0{case.name}"


def check_entry(entry: dict[str, Any]) -> dict[str, Any]:
    """Return an entry that was read back, or raise if it has the wrong shape."""
    if list(entry) == ["plan"]:
        require(list, entry["plan"])
        require(str, *entry["plan"])
        return entry
    kind = "recalled" if "recalled" in entry else "case"
    require(dict, entry[kind])
    cases = [Case.from_json(entry[kind])]
    for case in cases:
        require(str, *(getattr(case, name) for name in _TEXTS))
        require(int, case.line, round(case.seconds))
        cases += [*case.attempts, *case.further]
    return {kind: entry[kind]}


def _mask_case(case: Case) -> Case:
    texts: dict[str, Any] = {name: masking.mask(getattr(case, name)) for name in _TEXTS}
    if case.properties or case.suite_properties:
        case = case.with_properties_as(masking.mask)
    return replace(case, attempts=tuple(map(_mask_case, case.attempts)), **texts)


def salvage(folder: Path, journal: Journal, why: str, *, own_run: bool = True) -> None:
    """Journal the results that were not yet read, and an error for each test that was running."""
    can_mask = own_run or not may_hold_unknown_secrets(folder)

    def is_safe(test: str) -> bool:
        """Only parameters bring a secret into an id, and the masked plan shows where they brought none."""
        return can_mask or "[" not in test or journal.knows(test)

    journal.halt(why)
    for subfolder in process_folders(folder):
        events = Events(subfolder)
        cases = list(events.read())
        if not can_mask:
            cases = [case if case.kind is CaseKind.PROBLEM else replace(case, message="") for case in cases]
        output = evidence.take(str(subfolder / "output")) if events.uncaptured else ""
        for test in list(events.running):
            cases.append(replace(events.abandon(test, f"{why} during the test", output), is_blameless=True))
        if events.collection and not journal.is_planned:
            journal.plan(filter(is_safe, events.collection.targets))
        for case in cases:
            if is_safe(case.test_id) and not journal.has(case):
                bare = replace(case, detail="", output="", attempts=(), properties=(), suite_properties=())
                maskable = case if can_mask else bare
                journal.record(replace(maskable, target="", file=""))


def write_report(folder: Path, journal: Journal, seconds: float) -> SuiteResult:
    """Write the report. Only then do the journal and the processes' unmasked files go."""
    result = store.write_suite(folder.parent, folder.name, journal.cases(), seconds, journal.suite_properties)
    remove_working_files(folder, journal)
    return result


def remove_working_files(folder: Path, journal: Journal) -> None:
    remove_scratch(folder)
    journal.discard()
