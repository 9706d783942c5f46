"""Any tool's JUnit file as a flat list of suites. What cannot be read becomes an error case."""

import xml.etree.ElementTree as ET
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from citasks.reports.junit import case
from citasks.reports.junit.events import Unreadable, read_events
from citasks.reports.junit.model import MERGED, STORED, Entry, JUnitSuite, Note, error_entry

DEEPEST = 100  # elements inside one another
SUITES = ("testsuites", "testsuite")
KEPT_ATTRIBUTES = ("timestamp", "hostname", "id", "package", "file", "log", "url", "version", "group")


@dataclass
class _Open:
    """A suite whose end has not been read yet. The sums include the suites inside it."""

    element: ET.Element
    suite: JUnitSuite
    inner_seconds: float = 0.0
    found: dict[str, int] = field(default_factory=lambda: {"failure": 0, "error": 0})


def read_suites(path: Path, label: str) -> list[JUnitSuite]:
    """`label` names the file to people. What stands before a fault in the file is kept."""
    reader = _Reader(label)
    try:
        reader.read(path)
    except Unreadable as fault:
        entry = error_entry("citasks", label, f"The report {label} {fault.cause}.", fault.next_step)
        return [*reader.suites(), JUnitSuite(label, [entry])]
    return reader.suites()


def read_root(path: Path) -> tuple[str, str]:
    """The root element's tag and name, or empty strings for a file that has none."""
    try:
        with closing(read_events(path)) as events:
            _, root = next(events)
    except Unreadable:
        return "", ""
    return root.tag, root.get("name", "")


class _Reader:
    def __init__(self, label: str) -> None:
        self._label = label
        self._root_name = ""
        self._open: list[_Open] = []
        self._suites: list[JUnitSuite] = []
        self._containers: set[int] = set()

    def suites(self) -> list[JUnitSuite]:
        """Without those that only held other suites."""
        return [
            suite
            for suite in self._suites
            if id(suite) not in self._containers
            or any(
                (suite.entries, suite.properties, suite.stdout.strip(), suite.stderr.strip(), suite.seconds)
            )
        ]

    def read(self, path: Path) -> None:
        parents: list[ET.Element] = []
        for event, element in read_events(path):
            if event == "start":
                if element.tag != "testcase" or not parents:
                    self._start(element, len(parents))
                parents.append(element)
                if len(parents) > DEEPEST:
                    raise Unreadable(f"nests elements more than {DEEPEST} deep", "Flatten its suites.")
                continue
            parents.pop()
            if element.tag == "testcase":
                self._add(case.read_entry(element))
            elif element.tag in SUITES:
                self._close()
            elif parents[-1].tag in SUITES:
                self._read_suite_part(element)
            else:
                continue
            element.clear()

    def _start(self, element: ET.Element, depth: int) -> None:
        element.tag = element.tag.rpartition("}")[2]  # drops a namespace
        name = element.get("name", "")
        if depth == 0:
            self._root_name = name
            if element.tag not in SUITES:
                raise Unreadable(
                    f"is not JUnit XML: its root is <{element.tag}>", "Move it away, or narrow --source."
                )
        if element.tag in SUITES:
            outer = [each.element.get("name") for each in self._open if each.element.tag == "testsuite"]
            attributes = {key: element.attrib[key] for key in KEPT_ATTRIBUTES if key in element.attrib}
            suite = JUnitSuite(" / ".join(filter(None, [*outer, name])) or self._label, attributes=attributes)
            if element.tag == "testsuites":
                self._containers.add(id(suite))
            if self._open:
                self._containers.add(id(self._open[-1].suite))
            self._open.append(_Open(element, suite))
            self._suites.append(suite)

    def _add(self, entry: Entry) -> None:
        current = self._open[-1]
        current.suite.entries.append(entry)
        for note in entry.notes:
            if note.tag in current.found:
                current.found[note.tag] += 1

    def _read_suite_part(self, element: ET.Element) -> None:
        suite = self._open[-1].suite
        if element.tag in ("failure", "error"):
            self._add(Entry(suite.name, "outside any test", notes=(case.read_note(element),)))
        elif element.tag in ("properties", "property"):
            suite.properties += case.read_properties(element)
        elif element.tag == "system-out":
            suite.stdout += case.text_of(element)
        elif element.tag == "system-err":
            suite.stderr += case.text_of(element)

    def _close(self) -> None:
        current = self._open[-1]
        element, suite = current.element, current.suite
        if self._root_name not in (MERGED, STORED):
            self._join_attempts(current)
        self._account_for_declared(current)
        if element.tag == "testsuite" and "time" in element.attrib:
            suite.seconds = max(
                0.0, round(case.read_seconds(element.attrib["time"]) - current.inner_seconds, 6)
            )
        else:
            suite.seconds = sum(entry.seconds for entry in suite.entries)
        self._open.pop()
        if self._open:
            outer = self._open[-1]
            outer.inner_seconds += current.inner_seconds + suite.seconds
            outer.found = {tag: number + current.found[tag] for tag, number in outer.found.items()}

    def _join_attempts(self, current: _Open) -> None:
        """Only pytest's repeated names are one test. Its `tests` leaves attempts out, and counts subtests
        and some teardown errors. So only where it agrees with the cases was a test collected twice."""
        element, suite = current.element, current.suite
        surplus = len(suite.entries) - case.read_count(element.get("tests", ""))
        has_pytest_form = surplus > 0 and {"tests", "skipped", "errors", "time"} <= element.attrib.keys()
        if suite.name == "pytest" or self._root_name == "pytest tests" or has_pytest_form:
            has_attempts = surplus != 0 or current.found["error"] > 0
            suite.entries = case.join_pytest_entries(suite.entries, has_attempts=has_attempts)

    def _account_for_declared(self, current: _Open) -> None:
        declared = {tag: case.read_count(current.element.get(f"{tag}s", "")) for tag in current.found}
        missing = sum(declared.values()) - sum(current.found.values())
        if missing > 0:
            tag = "failure" if declared["failure"] > current.found["failure"] else "error"
            message = f"The report {self._label} counts more failed tests than it lists: {missing} more."
            self._add(Entry(current.suite.name, "unlisted failures", notes=(Note(tag, message),)))
            current.found[tag] += missing - 1
