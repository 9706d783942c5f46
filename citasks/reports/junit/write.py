"""Streams suites into a file that satisfies the Jenkins schema, whatever the text in them."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from citasks import files
from citasks.reports.junit.model import RESULTS, Entry, JUnitSuite, Note, count
from citasks.reports.text import LONGEST_LINE, tidy
from citasks.results import Counts

LONGEST_TEXT = 1_000_000  # characters; GitLab cannot parse a text of about 10 MB
ROOM_FOR_TOTALS = 120  # totals stand before the cases, and are known only after them

_IN_TEXT = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "\r": "&#13;"}
_IN_ATTRIBUTE = {**_IN_TEXT, '"': "&quot;", "\n": "&#10;", "\t": "&#9;"}
_SPECIAL = re.compile('[&<>"\r\n\t]')


class Writer:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.counts = Counts()
        self.seconds = 0.0

    def add(self, suite: JUnitSuite, entries: Iterable[Entry]) -> Counts:
        """Write `suite` with `entries` as its cases, which need not be in memory all at once."""
        attributes = {"name": suite.name, **suite.attributes}
        totals_at = self.open(f"<testsuite{_attributes(attributes)}")
        if suite.properties:
            lines = (f"<property{_attributes({'name': n, 'value': v})}/>\n" for n, v in suite.properties)
            self._write(f"<properties>\n{''.join(lines)}</properties>\n")
        counts = count(map(self._add_entry, entries))
        self._write(f"{_streams(suite.stdout, suite.stderr)}</testsuite>\n")
        self.fill(totals_at, f'{_totals(counts, suite.seconds)} skipped="{counts.skipped}"')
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

    def _add_entry(self, entry: Entry) -> str:
        start = (
            f'<testcase classname="{_quoted(entry.classname)}" name="{_quoted(entry.name)}"'
            f' time="{entry.seconds:.3f}"'
        )
        if entry.notes or entry.stdout or entry.stderr:
            rerun = entry.pointer.rerun if entry.pointer else ""
            notes = "".join(_note(note, rerun) for note in entry.notes)
            self._write(f"{start}>{notes}{_streams(entry.stdout, entry.stderr)}</testcase>\n")
        else:
            self._write(f"{start}/>\n")
        return entry.status

    def _write(self, text: str) -> None:
        self._file.write(text.encode())


@contextmanager
def writing(path: Path, name: str) -> Iterator[Writer]:
    with files.replacing(path) as file:
        writer = Writer(file)
        totals_at = writer.open(f'<?xml version="1.0" encoding="utf-8"?>\n<testsuites name="{name}"')
        yield writer
        file.write(b"</testsuites>\n")
        writer.fill(totals_at, _totals(writer.counts, writer.seconds))


def _totals(counts: Counts, seconds: float) -> str:
    return f' tests="{counts.total}" failures="{counts.failed}" errors="{counts.errors}" time="{seconds:.3f}"'


def _note(note: Note, rerun: str) -> str:
    attributes = {"message": note.message} if note.message else {}
    if note.type or note.tag not in RESULTS:  # the schema demands a type of attempts
        attributes["type"] = note.type
    if note.tag not in RESULTS:
        content = _element("stackTrace", note.text) + _element("system-out", note.output)
    elif rerun and RESULTS[note.tag].is_bad:
        content = _escaped(f"{note.text}\n\nRerun: {rerun}".lstrip("\n"))
    else:
        content = _escaped(note.text)
    return f"<{note.tag}{_attributes(attributes)}>{content}</{note.tag}>"


def _streams(stdout: str, stderr: str) -> str:
    return _element("system-out", stdout) + _element("system-err", stderr)


def _element(tag: str, text: str) -> str:
    return f"<{tag}>{_escaped(text)}</{tag}>" if text else ""


def _attributes(attributes: dict[str, str]) -> str:
    return "".join(f' {name}="{_quoted(value, LONGEST_TEXT)}"' for name, value in attributes.items())


def _quoted(value: str, limit: int = 2 * LONGEST_LINE) -> str:
    """The default leaves room for what the merge adds to a name to make it distinct."""
    return _SPECIAL.sub(_entity, tidy(value, limit))


def _entity(match: re.Match[str]) -> str:
    return _IN_ATTRIBUTE[match[0]]


def _escaped(text: str) -> str:
    text = tidy(text, LONGEST_TEXT)
    for character, entity in _IN_TEXT.items():
        text = text.replace(character, entity)
    return text
