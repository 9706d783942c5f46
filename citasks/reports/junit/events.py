"""A file's XML elements as they open and close, within limits, and despite bytes that XML forbids."""

import codecs
import re
import xml.etree.ElementTree as ET
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import cast
from xml.parsers import expat

from citasks.errors import CitasksError
from citasks.reports.text import spell_out_controls

LARGEST_FILE = 1 << 30
CHUNK = 1 << 18

_Event = tuple[str, ET.Element]

_MARKS = {codecs.BOM_UTF8: "utf-8-sig", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
_CONTROL_REFERENCE = re.compile(r"&#(?=x0*(?:1?[0-8bcef]|1[9ad]);|0*(?:[0-8]|1[124-9]|2\d|3[01]);)", re.I)


class Unreadable(CitasksError):
    """The cause completes a sentence that starts with the file's name."""


def read_events(path: Path) -> Generator[_Event, None, None]:
    parser: ET.XMLPullParser[ET.Element] = ET.XMLPullParser(["start", "end"])
    guard = _EntityGuard()
    try:
        for chunk in _chunks(path):
            guard.feed(chunk)
            parser.feed(chunk)
            yield from cast(Iterator[_Event], parser.read_events())
        guard.feed("")
        parser.close()
        yield from cast(Iterator[_Event], parser.read_events())
    except ET.ParseError as error:
        raise Unreadable(
            f"is cut short or is not XML: {error}", "Look in its job's log for a crash or a full disk."
        ) from None
    except OSError as error:
        raise Unreadable(f"cannot be read: {error.strerror}", "Check the file and its permissions.") from None


class _EntityGuard:
    """Reads ahead of the real parser as far as the root element, as entities are declared before it."""

    def __init__(self) -> None:
        self._done = False
        self._parser = expat.ParserCreate()
        self._parser.EntityDeclHandler = self._refuse
        self._parser.StartElementHandler = self._stop

    def feed(self, chunk: str) -> None:
        """An empty chunk is the end, until which expat may put off reading what follows a long comment."""
        try:
            if not self._done:
                self._parser.Parse(chunk, not chunk)
        except (StopIteration, expat.ExpatError):  # the real parser reports a fault
            self._done = True

    def _refuse(self, *declaration: object) -> None:
        raise Unreadable("declares XML entities, which are refused", "Remove its <!DOCTYPE>.")

    def _stop(self, *element: object) -> None:
        raise StopIteration


def _chunks(path: Path) -> Iterator[str]:
    if path.stat().st_size > LARGEST_FILE:
        raise Unreadable(
            f"is larger than {LARGEST_FILE >> 30} GiB", "Capture less output, or split the suite."
        )
    with path.open(encoding=_encoding(path), errors="replace", newline="") as file:
        chunk = file.read(CHUNK).lstrip()
        if not chunk:
            raise Unreadable("is empty", "Look in its job's log for a crash or a full disk.")
        while chunk:
            if "&" in chunk[-10:]:
                chunk += file.read(10)  # the rest of a character reference
            yield _CONTROL_REFERENCE.sub("#", spell_out_controls(chunk))
            chunk = file.read(CHUNK)


def _encoding(path: Path) -> str:
    with path.open("rb") as file:
        head = file.read(200)
    if marked := next((name for mark, name in _MARKS.items() if head.startswith(mark)), ""):
        return marked
    if b"\0" in head[:2]:
        return "utf-16-be" if head[0] == 0 else "utf-16-le"
    declared = re.match(rb"""\s*<\?xml[^>]*encoding\s*=\s*["']([\w.-]+)""", head)
    try:
        # .NET declares UTF-16 in files that it then saves as UTF-8.
        return declared[1].decode() if declared and b"<".decode(declared[1].decode()) == "<" else "utf-8"
    except (LookupError, ValueError):
        return "utf-8"
