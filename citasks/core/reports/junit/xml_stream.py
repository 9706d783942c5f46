"""Yields a file's XML elements as they open and close, within limits, and despite bytes that XML forbids."""

import re
import xml.etree.ElementTree as ET
from collections.abc import Generator, Iterator
from contextlib import suppress
from pathlib import Path
from typing import cast
from xml.parsers import expat

from citasks.core.base import files
from citasks.core.base.errors import CitasksError
from citasks.core.reports.text import spell_out_controls

LARGEST_FILE = 1 << 30
CHUNK = 1 << 18

_Event = tuple[str, ET.Element]

_CONTROL_REFERENCE = re.compile(r"&#(?=x0*(?:1?[0-8bcef]|1[9ad]);|0*(?:[0-8]|1[124-9]|2\d|3[01]);)", re.I)


class Unreadable(CitasksError):
    """A file cannot be read. The cause completes a sentence that starts with the file's name."""


def read_events(path: Path) -> Generator[_Event, None, None]:
    parser: ET.XMLPullParser[ET.Element] = ET.XMLPullParser(["start", "end"])
    guard = _EntityGuard()
    try:
        for chunk in _read_chunks(path):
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
    """Refuses entities.

    It reads ahead of the real parser up to the root element, before which they are declared.
    """

    def __init__(self) -> None:
        self._done = False
        self._parser = expat.ParserCreate()
        self._parser.EntityDeclHandler = self._refuse
        self._parser.StartElementHandler = self._stop

    def feed(self, chunk: str) -> None:
        """Parse a chunk.

        An empty one is the end, until which expat may put off what follows a long comment.
        """
        try:
            if not self._done:
                self._parser.Parse(chunk, not chunk)
        except (StopIteration, expat.ExpatError):  # the real parser reports a fault
            self._done = True

    def _refuse(self, *declaration: object) -> None:
        raise Unreadable("declares XML entities, which are refused", "Remove its <!DOCTYPE>.")

    def _stop(self, *element: object) -> None:
        raise StopIteration


def _read_chunks(path: Path) -> Iterator[str]:
    if path.stat().st_size > LARGEST_FILE:
        raise Unreadable(
            f"is larger than {LARGEST_FILE >> 30} GiB", "Capture less output, or split the suite."
        )
    with path.open(encoding=_detect_encoding(path), errors="replace", newline="") as file:
        chunk = file.read(CHUNK).lstrip()
        if not chunk:
            raise Unreadable("is empty", "Look in its job's log for a crash or a full disk.")
        while chunk:
            if "&" in chunk[-10:]:
                chunk += file.read(10)  # the rest of a character reference
            yield _CONTROL_REFERENCE.sub("#", spell_out_controls(chunk))
            chunk = file.read(CHUNK)


def _detect_encoding(path: Path) -> str:
    """Name the file's encoding, which XML lets a file declare."""
    with path.open("rb") as file:
        head = file.read(200)
    if declared := re.match(rb"""\s*<\?xml[^>]*encoding\s*=\s*["']([\w.-]+)""", head):
        with suppress(LookupError, ValueError):
            if b"<".decode(declared[1].decode()) == "<":  # .NET declares UTF-16, and then saves UTF-8
                return declared[1].decode()
    return files.encoding_of(head)
