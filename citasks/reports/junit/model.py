"""What a JUnit file holds, whichever tool wrote it."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from citasks.results import Counts, Outcome

MERGED = "citasks"  # the name of a merged report's root element
STORED = "citasks suite"  # and of one suite's, in a cell's folder

RESULTS = {"failure": Outcome.FAILED, "error": Outcome.ERROR, "skipped": Outcome.SKIPPED}  # worst first
ATTEMPTS = ("flakyFailure", "flakyError", "rerunFailure", "rerunError")


@dataclass(frozen=True, slots=True)
class Note:
    """A result or a failed attempt: the element `tag` inside a test case."""

    tag: str
    message: str = ""
    text: str = ""
    type: str = ""
    output: str = ""  # of an attempt


class Pointer(NamedTuple):
    """Where to look when a test fails. The schema has no place for these."""

    test_id: str = ""
    rerun: str = ""
    file: str = ""
    line: int = 0
    log: str = ""


@dataclass(slots=True)
class Entry:
    """A test case. Unlike a `Case` it may have several results, such as a failure and a teardown error."""

    classname: str
    name: str
    seconds: float = 0.0
    notes: tuple[Note, ...] = ()
    stdout: str = ""
    stderr: str = ""
    pointer: Pointer | None = None

    @property
    def status(self) -> str:
        """The outcome's name, or "flaky" for a pass after failed attempts."""
        if not self.notes:
            return "passed"
        tags = {note.tag for note in self.notes}
        return next((outcome.value for tag, outcome in RESULTS.items() if tag in tags), "flaky")


@dataclass
class JUnitSuite:
    name: str
    entries: list[Entry] = field(default_factory=list)
    seconds: float = 0.0  # wall time
    attributes: dict[str, str] = field(default_factory=dict)  # timestamp, hostname and their kind
    properties: list[tuple[str, str]] = field(default_factory=list)
    stdout: str = ""
    stderr: str = ""

    def lookup(self, name: str) -> str:
        return next((value for key, value in self.properties if key == name), "")


def error_entry(classname: str, name: str, message: str, text: str = "") -> Entry:
    return Entry(classname, name, notes=(Note("error", message, text),))


def count(statuses: Iterable[str]) -> Counts:
    seen = Counter(statuses)
    return Counts(
        seen["passed"] + seen["flaky"], seen["failed"], seen["error"], seen["skipped"], seen["flaky"]
    )
