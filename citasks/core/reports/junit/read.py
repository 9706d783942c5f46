"""Reads any tool's JUnit file as a flat list of suites. What cannot be read becomes an error case."""

import re
import xml.etree.ElementTree as ET
from collections import Counter
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

from citasks.core.base.results import Case, Outcome
from citasks.core.reports.junit import MERGED, OUTCOMES, STORED, JUnitSuite, spell_as_output
from citasks.core.reports.junit.xml_stream import Unreadable, read_events
from citasks.core.reports.text import LONGEST_LINE, tidy

DEEPEST = 100  # elements inside one another
SUITES = ("testsuites", "testsuite")
KEPT_ATTRIBUTES = ("timestamp", "hostname", "id", "package", "file", "log", "url", "version", "group")
MOST_ATTEMPTS = 100
LONGEST_TIME = 1e9  # seconds; anything longer is a clock's reading, not a duration

_PASSED = Outcome.PASSED  # looked up once, as it is needed for every case
_RANKS = {outcome: rank for rank, outcome in enumerate(OUTCOMES.values())}
_STREAMS = ("system-out", "system-err")
_ATTEMPTS = {
    **dict.fromkeys(["flakyFailure", "rerunFailure"], Outcome.FAILED),
    **dict.fromkeys(["flakyError", "rerunError"], Outcome.ERROR),
}
_STATUSES = {  # CTest and GoogleTest give a result in an attribute alone
    **dict.fromkeys(["fail", "failed", "failure"], Outcome.FAILED),
    **dict.fromkeys(["error", "errored"], Outcome.ERROR),
    **dict.fromkeys(["notrun", "disabled", "skipped"], Outcome.SKIPPED),
}


@dataclass
class _OpenSuite:
    """A suite whose end has not been read yet. The sums include the suites inside it."""

    element: ET.Element
    suite: JUnitSuite
    inner_seconds: float = 0.0
    found: Counter[Outcome] = field(default_factory=Counter)  # the failures and errors that it lists
    stdout: list[str] = field(default_factory=list)
    stderr: list[str] = field(default_factory=list)

    def join_streams(self) -> None:
        self.suite.stdout, self.suite.stderr = "".join(self.stdout), "".join(self.stderr)


def read_suites(path: Path, label: str) -> list[JUnitSuite]:
    """Read a file's suites, keeping what stands before a fault in it. `label` names the file to people."""
    reader = _Reader(label)
    try:
        reader.read(path)
    except Unreadable as fault:
        message = f"The report {label} {fault.cause}."
        return [*reader.suites(), JUnitSuite.of_fault(label, message, fault.next_step)]
    return reader.suites()


def read_root(path: Path) -> tuple[str, str]:
    """Return the root element's tag and name, or empty strings for a file that has none."""
    try:
        with closing(read_events(path, chunk_size=200)) as events:
            _, root = next(events)
    except Unreadable:
        return "", ""
    return root.tag, root.get("name", "")


class _Reader:
    def __init__(self, label: str) -> None:
        self._label = label
        self._root_name = ""
        self._open: list[_OpenSuite] = []
        self._suites: list[JUnitSuite] = []
        self._containers: set[int] = set()

    def suites(self) -> list[JUnitSuite]:
        """Return the suites, without those that only held other suites."""
        for unfinished in self._open:
            unfinished.join_streams()
        return [
            suite
            for suite in self._suites
            if id(suite) not in self._containers
            or any((suite.cases, suite.properties, suite.stdout.strip(), suite.stderr.strip(), suite.seconds))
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
                self._add(_read_case(element))
            elif element.tag in SUITES:
                self._close()
            elif parents[-1].tag in SUITES:
                self._read_suite_child(element)
            else:
                continue
            element.clear()

    def _start(self, element: ET.Element, depth: int) -> None:
        element.tag = element.tag.rpartition("}")[2]  # drops a namespace
        if depth == 0:
            self._root_name = element.get("name", "")
            if element.tag not in SUITES:
                raise Unreadable(
                    f"is not JUnit XML: its root is <{tidy(element.tag, 100)}>",
                    "Move it away, or narrow --source.",
                )
        if element.tag in SUITES:
            name = element.attrib["name"] = _shorten(element.get("name", ""))
            outer = [opened.element.get("name") for opened in self._open if opened.element.tag == "testsuite"]
            attributes = {key: element.attrib[key] for key in KEPT_ATTRIBUTES if key in element.attrib}
            suite = JUnitSuite(" / ".join(filter(None, [*outer, name])) or self._label, attributes=attributes)
            if element.tag == "testsuites":
                self._containers.add(id(suite))
            if self._open:
                self._containers.add(id(self._open[-1].suite))
            self._open.append(_OpenSuite(element, suite))
            self._suites.append(suite)

    def _add(self, case: Case) -> None:
        current = self._open[-1]
        current.suite.cases.append(case)
        if case.outcome is not _PASSED:
            for result in (case, *case.further):
                if result.outcome.is_bad:
                    current.found[result.outcome] += 1

    def _read_suite_child(self, element: ET.Element) -> None:
        current = self._open[-1]
        suite = current.suite
        if element.tag in ("failure", "error"):
            self._add(replace(_read_result(element), classname=suite.name, name="outside any test"))
        elif element.tag in ("properties", "property"):
            suite.properties += _read_properties(element)
        elif element.tag == "system-out":
            current.stdout.append(_text_of(element))
        elif element.tag == "system-err":
            current.stderr.append(_text_of(element))

    def _close(self) -> None:
        current = self._open[-1]
        element, suite = current.element, current.suite
        current.join_streams()
        if self._root_name not in (MERGED, STORED):
            self._join_attempts(current)
        self._account_for_declared(current)
        if element.tag == "testsuite" and "time" in element.attrib:
            suite.seconds = max(0.0, round(_read_seconds(element.attrib["time"]) - current.inner_seconds, 6))
        else:
            suite.seconds = sum(case.seconds for case in suite.cases)
        self._open.pop()
        if self._open:
            outer = self._open[-1]
            outer.inner_seconds += current.inner_seconds + suite.seconds
            outer.found += current.found

    def _join_attempts(self, current: _OpenSuite) -> None:
        """Join the cases that pytest wrote for one test.

        In other tools' files, a repeated name is another test. pytest's `tests` leaves attempts out, and
        counts subtests and some teardown errors. So only where it agrees with the number of cases was a test
        collected twice.
        """
        element, suite = current.element, current.suite
        surplus = len(suite.cases) - _read_count(element.get("tests", ""))
        has_pytest_form = surplus > 0 and {"tests", "skipped", "errors", "time"} <= element.attrib.keys()
        if suite.name == "pytest" or self._root_name == "pytest tests" or has_pytest_form:
            has_attempts = surplus != 0 or current.found[Outcome.ERROR] > 0
            suite.cases = _join_pytest_cases(suite.cases, has_attempts=has_attempts)

    def _account_for_declared(self, current: _OpenSuite) -> None:
        """Add a failing case if the suite counts more failures than it lists."""
        failures, errors = (_read_count(current.element.get(key, "")) for key in ("failures", "errors"))
        missing = failures + errors - current.found.total()
        if missing > 0:
            outcome = Outcome.FAILED if failures > current.found[Outcome.FAILED] else Outcome.ERROR
            message = f"The report {self._label} counts more failed tests than it lists: {missing} more."
            self._add(Case(current.suite.name, "unlisted failures", outcome, message=message))
            current.found[outcome] += missing - 1


def _read_case(element: ET.Element) -> Case:
    get = element.attrib.get
    case = Case(get("classname", ""), get("name") or "unnamed", _PASSED, _read_seconds(get("time", "0")))
    status = get("status")
    if not (len(element) or status):
        return case
    results = _read_children(element, case)
    if results:
        results.sort(key=lambda result: _RANKS[result.outcome])
        _take_result(case, results[0])
        case.further = tuple(results[1:])
    elif status and status.lower() in _STATUSES:
        case.outcome, case.message = _STATUSES[status.lower()], f"status: {status}"
    file = get("file")
    if file:
        case.file, case.line = _shorten(file), _read_count(get("line", ""))
    return case


def _read_children(element: ET.Element, case: Case) -> list[Case]:
    """Give `case` its output and attempts, and return its results."""
    results, attempts, output, stderr = [], [], [], []
    for child in element:
        if child.tag in OUTCOMES:
            results.append(_read_result(child))
        elif child.tag in _ATTEMPTS:
            attempts.append(_read_result(child))
        elif child.tag == "system-out":
            output.append(_text_of(child))
        elif child.tag == "system-err":
            stderr.append(_text_of(child))
        elif child.tag == "properties":
            output.append(spell_as_output(_read_properties(child)))
        else:  # a result in a wrapper is still a result
            results += [_read_result(inner) for inner in child.iter() if inner.tag in ("failure", "error")]
    case.attempts, case.output, case.stderr = tuple(attempts), "".join(output), "".join(stderr)
    return results


def _read_result(element: ET.Element) -> Case:
    """Read a `<failure>` or the like, or a failed attempt, as a case without a name."""
    texts, streams = [element.text or ""], []
    for child in element:
        if child.tag in _STREAMS:
            streams.append(_text_of(child))
        else:
            texts += [_text_of(child), child.tail or ""]
    text, output = "".join(texts), "\n".join(streams)
    if element.tag in OUTCOMES:
        outcome, text, output = OUTCOMES[element.tag], text + output, ""
    else:
        outcome, text = _ATTEMPTS[element.tag], text.strip()
    return Case(
        "", "", outcome, 0.0, element.get("message", ""), text, output, error_type=element.get("type", "")
    )


def _take_result(case: Case, result: Case) -> None:
    case.outcome, case.message, case.detail = result.outcome, result.message, result.detail
    case.error_type, case.further = result.error_type, result.further


def _join_pytest_cases(cases: list[Case], *, has_attempts: bool) -> list[Case]:
    """Make one case of those that pytest writes for one test.

    An error in the teardown after a failure gets a case of its own. pytest-rerunfailures leaves each
    failed attempt as an empty case, which looks like a pass.
    """
    if len({case.name for case in cases}) == len(cases):
        return cases
    attempt = Case("", "", Outcome.FAILED, message="This attempt failed; pytest kept no details.")
    joined: list[Case] = []
    latest: dict[tuple[str, str], Case] = {}
    for case in cases:
        earlier = latest.get((case.classname, case.name))
        if (
            earlier
            and case.outcome is Outcome.ERROR
            and (earlier, *earlier.further)[-1].outcome is Outcome.FAILED
        ):
            earlier.further += (replace(case, output="", stderr="", further=()), *case.further)
        elif (
            earlier
            and has_attempts
            and earlier.outcome is Outcome.PASSED
            and len(earlier.attempts) < MOST_ATTEMPTS
        ):
            earlier.attempts += (attempt, *case.attempts)
            _take_result(earlier, case)
        else:
            joined.append(case)
            latest[case.classname, case.name] = case
            continue
        earlier.seconds += case.seconds
        earlier.output += case.output.removeprefix(earlier.output)
        earlier.stderr += case.stderr.removeprefix(earlier.stderr)
        if not earlier.file:
            earlier.file, earlier.line = case.file, case.line
    return joined


def _read_properties(element: ET.Element) -> list[tuple[str, str]]:
    return [
        (entry.get("name", ""), entry.get("value", _text_of(entry))) for entry in element.iter("property")
    ]


def _read_seconds(text: str) -> float:
    """Read `1.5`, `1,5`, `2,503.1` or `2.503,1`: the last separator is the decimal one. Nonsense is 0."""
    try:
        seconds = float(text)
    except ValueError:
        match = re.fullmatch(r"([\d.,]*?)(?:[.,](\d*))?s?", "".join(text.split())[:40])
        seconds = float(f"0{re.sub('[.,]', '', match[1])}.{match[2] or ''}") if match else 0.0
    return seconds if 0 < seconds < LONGEST_TIME else 0.0


def _read_count(text: str) -> int:
    digits = re.match(r"\d{1,12}", text.strip().replace(",", ""))
    return int(digits[0]) if digits else 0


def _shorten(name: str) -> str:
    """Cut a name that the summary and the page repeat. A short one is not masked yet, as it is compared."""
    return tidy(name) if len(name) > LONGEST_LINE else name


def _text_of(element: ET.Element) -> str:
    return "".join(element.itertext())
