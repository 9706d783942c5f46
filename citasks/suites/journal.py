"""Keeps a running suite's results on disk, so that its report can be written however the run ends.

That is the journal of finished tests, and the scratch folders in which live processes write.
"""

import json
import shutil
import tempfile
import threading
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from citasks import masking
from citasks.guest import evidence
from citasks.reports import store
from citasks.results import Case, Outcome, SuiteResult
from citasks.suites.events import Events, junit_names

FILE = "journal.jsonl"

RUNNING = "running"
POINTER = "running-elsewhere"
PREFIX = "citasks-running-"


class Journal:
    """A suite's results, appended to a file as they come.

    Only the outcomes stay in memory. Opening a folder that has a journal goes on with it, which is how a
    killed run is recovered.
    """

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._path = folder / FILE
        self._file = self._path.open("ab+")
        self._lock = threading.Lock()
        self._offsets: dict[str, list[int]] = {}  # of each attempt; a planned test starts with none
        self.outcomes: dict[str, Outcome] = {}
        self.stop: tuple[str, Outcome] | None = None  # why tests were left, and what that makes them
        self.is_planned = False
        self._replay()

    def plan(self, tests: Iterable[str]) -> None:
        self._append({"plan": list(tests)})

    def record(self, case: Case) -> None:
        """Add a result. A second one for a test makes the first an earlier attempt."""
        self._append({"case": _masked(case).to_json()})

    def has(self, case: Case) -> bool:
        return _key(case.test_id, case.classname, case.name) in self.outcomes

    def halt(self, reason: str, outcome: Outcome = Outcome.ERROR) -> None:
        self.stop = self.stop or (reason, outcome)

    def tries(self, test: str) -> int:
        return len(self._offsets.get(test, ()))

    @property
    def is_red(self) -> bool:
        return any(outcome.is_bad for outcome in self.outcomes.values())

    def cases(self) -> Iterator[Case]:
        """Yield every test once: with its earlier attempts, or as never reached."""
        reason, unreached = self.stop or ("no result was reported", Outcome.ERROR)
        for key, offsets in self._offsets.items():
            if not offsets:
                yield Case.not_run(*junit_names(key), unreached, reason)
                continue
            *earlier, last = map(self._read, offsets)
            if earlier and last.outcome is Outcome.SKIPPED:  # a skip makes up for no failure
                last = earlier.pop()
            yield replace(last, attempts=(*earlier, *last.attempts))

    def discard(self) -> None:
        self._file.close()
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
                self._index(json.loads(line), offset)
                offset += len(line)
        self._file.truncate(offset)  # a kill can leave half a line

    def _index(self, entry: dict[str, Any], offset: int) -> None:
        self.is_planned |= "plan" in entry
        for test in entry.get("plan", ()):
            self._offsets.setdefault(test, [])
        if case := entry.get("case"):
            key = _key(case.get("test_id", ""), case["classname"], case["name"])
            self._offsets.setdefault(key, []).append(offset)
            self.outcomes[key] = Outcome(case["outcome"])

    def _read(self, offset: int) -> Case:
        self._file.seek(offset)
        return Case.from_json(json.loads(self._file.readline())["case"])


def _key(test_id: str, classname: str, name: str) -> str:
    return test_id or f"{classname}\0{name}"


def _masked(case: Case) -> Case:
    texts: dict[str, Any] = {
        name: masking.mask(getattr(case, name)) for name in ("message", "detail", "output")
    }
    return replace(case, attempts=tuple(map(_masked, case.attempts)), **texts)


def salvage(folder: Path, journal: Journal, why: str, *, own_run: bool = True) -> None:
    """Journal the results that were not yet read, and an error for each test that was running."""
    can_mask = own_run or not may_hold_secrets(folder)  # a later CI step is not given the secrets
    journal.halt(why)
    for each in process_folders(folder):
        events = Events(each)
        cases = [case if can_mask else replace(case, message="") for case in events.read()]
        output = evidence.take(str(each / "output")) if events.uncaptured else ""
        cases += [events.abandon(test, f"{why} during the test", output) for test in list(events.running)]
        if events.collection and not journal.is_planned:
            journal.plan(events.collection.targets)
        for case in cases:
            if not journal.has(case):
                maskable = case if can_mask else replace(case, detail="", output="", attempts=())
                journal.record(replace(maskable, target="", file=""))


def write_report(folder: Path, journal: Journal, seconds: float) -> SuiteResult:
    """Write the report. Only then do the journal and the processes' unmasked files go."""
    result = store.write_suite(folder.parent, folder.name, journal.cases(), seconds)
    remove_scratch(folder)
    journal.discard()
    return result


def open_scratch(suite_folder: Path) -> None:
    """Make the folder where the suite's live processes write.

    Nothing there is masked yet. So with secrets about, it is a private folder outside the reports, which get
    uploaded.
    """
    suite_folder.mkdir(parents=True, exist_ok=True)
    if masking.secrets():
        (suite_folder / POINTER).write_text(Path(tempfile.mkdtemp(prefix=PREFIX)).name.removeprefix(PREFIX))
    else:
        (suite_folder / RUNNING).mkdir(exist_ok=True)


def process_folder(suite_folder: Path) -> Path:
    return Path(tempfile.mkdtemp(dir=_location(suite_folder)))


def process_folders(suite_folder: Path) -> list[Path]:
    return sorted(_location(suite_folder).glob("*"))


def may_hold_secrets(suite_folder: Path) -> bool:
    return (suite_folder / POINTER).exists()


def remove_scratch(suite_folder: Path) -> None:
    shutil.rmtree(_location(suite_folder), ignore_errors=True)
    (suite_folder / POINTER).unlink(missing_ok=True)


def _location(suite_folder: Path) -> Path:
    if not may_hold_secrets(suite_folder):
        return suite_folder / RUNNING
    return Path(tempfile.gettempdir(), PREFIX + Path((suite_folder / POINTER).read_text()).name)
