"""Streams suites into a file that satisfies the Jenkins schema, whatever the text in them."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO

from citasks.core.base import files
from citasks.core.base.results import Case, Counts, Outcome
from citasks.core.reports.junit import OUTCOMES, JUnitSuite, spell_as_output
from citasks.core.reports.text import LONGEST_LINE, tidy

LONGEST_TEXT = 1_000_000  # characters; GitLab cannot parse a text of about 10 MB
BATCH = 40  # cases that are written at once
ROOM_FOR_TOTALS = 120  # totals stand before the cases, and are known only after them

_PASSED = Outcome.PASSED  # looked up once, as it is needed for every case
_TAGS = {outcome: tag for tag, outcome in OUTCOMES.items()}
_IN_TEXT = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "\r": "&#13;"}
_IN_ATTRIBUTE = {**_IN_TEXT, '"': "&quot;", "\n": "&#10;", "\t": "&#9;"}


class Writer:
    def __init__(self, file: IO[bytes], is_like_pytest: bool) -> None:
        self._file = file
        self._is_like_pytest = is_like_pytest  # which departs from the schema to give cases properties
        self.counts = Counts()
        self.seconds = 0.0

    def add(self, suite: JUnitSuite, cases: Iterable[Case]) -> Counts:
        """Write `suite` with `cases`, which need not be in memory all at once."""
        attributes = {"name": suite.name, **suite.attributes}
        totals_at = self.open(f"<testsuite{_format_attributes(attributes)}")
        self._write(_format_properties(suite.properties))
        counts = Counts.of(self._add_cases(iter(cases)))
        self._write(f"{_format_streams(suite.stdout, suite.stderr)}</testsuite>\n")
        skipped = counts.skipped + counts.known
        self.fill(totals_at, f'{_format_totals(counts, suite.seconds)} skipped="{skipped}"')
        self.counts += counts
        self.seconds += suite.seconds
        return counts

    def open(self, start: str) -> int:
        self._write(start)
        position = self._file.tell()
        self._write(" " * ROOM_FOR_TOTALS + ">\n")
        return position

    def fill(self, position: int, totals: str) -> None:
        end = self._file.tell()
        self._file.seek(position)
        self._write(totals)
        self._file.seek(end)

    def _add_cases(self, cases: Iterator[Case]) -> Iterator[Case]:
        """Write the cases, and yield each in turn."""
        while batch := list(islice(cases, BATCH)):
            self._write(self._format_cases(batch))
            yield from batch

    def _format_cases(self, cases: list[Case]) -> str:
        classnames = {name: _escape_attribute(name) for name in {case.classname for case in cases}}
        lines = []
        for case, name in zip(cases, _escape_names([case.name for case in cases]), strict=True):
            if case.outcome is not _PASSED or case.attempts or case.output or case.stderr or case.properties:
                end = f">{self._format_content(case)}</testcase>"
            else:
                end = "/>"
            classname = classnames[case.classname]
            lines.append(f'<testcase classname="{classname}" name="{name}" time="{case.seconds:.3f}"{end}\n')
        return "".join(lines)

    def _format_content(self, case: Case) -> str:
        if self._is_like_pytest:
            properties, output = _format_properties(case.properties), case.output
        else:
            properties, output = "", spell_as_output(case.properties) + case.output
        return f"{properties}{_format_results(case)}{_format_streams(output, case.stderr)}"

    def _write(self, text: str) -> None:
        self._file.write(text.encode())


@contextmanager
def writing(path: Path, name: str, *, is_like_pytest: bool = False) -> Iterator[Writer]:
    with files.replacing(path) as file:
        writer = Writer(file, is_like_pytest)
        totals_at = writer.open(f'<?xml version="1.0" encoding="utf-8"?>\n<testsuites name="{name}"')
        yield writer
        file.write(b"</testsuites>\n")
        writer.fill(totals_at, _format_totals(writer.counts, writer.seconds))


def _format_totals(counts: Counts, seconds: float) -> str:
    return f' tests="{counts.total}" failures="{counts.failed}" errors="{counts.errors}" time="{seconds:.3f}"'


def _format_properties(properties: Sequence[tuple[str, str]]) -> str:
    lines = [
        f"<property{_format_attributes({'name': name, 'value': value})}/>\n" for name, value in properties
    ]
    return f"<properties>\n{''.join(lines)}</properties>\n" if lines else ""


def _format_results(case: Case) -> str:
    elements = []
    for attempt in case.attempts:
        tag = "flaky" if case.outcome is Outcome.PASSED else "rerun"
        tag += "Error" if attempt.outcome is Outcome.ERROR else "Failure"
        output = spell_as_output(attempt.properties) + attempt.output
        content = _format_element("stackTrace", attempt.detail) + _format_element("system-out", output)
        elements.append(
            _format_result(tag, attempt, content, needs_type=True)
        )  # the schema demands it of attempts
    for result in () if case.outcome is Outcome.PASSED else (case, *case.further):
        elements.append(_format_result(_TAGS[result.outcome], result, _escape_text(result.detail)))
    return "".join(elements)


def _format_result(tag: str, result: Case, content: str, *, needs_type: bool = False) -> str:
    attributes = {"message": result.message} if result.message else {}
    if result.error_type or needs_type:
        attributes["type"] = result.error_type
    return f"<{tag}{_format_attributes(attributes)}>{content}</{tag}>"


def _format_streams(stdout: str, stderr: str) -> str:
    return _format_element("system-out", stdout) + _format_element("system-err", stderr)


def _format_element(tag: str, text: str) -> str:
    return f"<{tag}>{_escape_text(text)}</{tag}>" if text else ""


def _format_attributes(attributes: dict[str, str]) -> str:
    return "".join(
        [f' {name}="{_escape_attribute(value, LONGEST_TEXT)}"' for name, value in attributes.items()]
    )


def _escape_names(names: list[str]) -> list[str]:
    """Escape the names of cases. Most need no change, and one look at them all shows that sooner."""
    joined = " ".join(names)
    if max(map(len, names)) <= LONGEST_LINE and _escape_attribute(joined, LONGEST_TEXT) == joined:
        return names
    return list(map(_escape_attribute, names))


def _escape_attribute(value: str, limit: int = 2 * LONGEST_LINE) -> str:
    """Escape an attribute's value. The default limit leaves room for what the merge adds to a name."""
    return _replace_characters(tidy(value, limit), _IN_ATTRIBUTE)


def _escape_text(text: str) -> str:
    return _replace_characters(tidy(text, LONGEST_TEXT), _IN_TEXT) if text else ""


def _replace_characters(text: str, entities: dict[str, str]) -> str:
    for character, entity in entities.items():
        if character in text:
            text = text.replace(character, entity)
    return text
