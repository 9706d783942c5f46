"""Yields a file's XML elements as they open and close, within limits, and despite bytes that XML forbids."""

import re
import xml.etree.ElementTree as ET
from collections.abc import Generator, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, cast
from xml.parsers import expat

from citasks.core.base import files
from citasks.core.base.errors import CitasksError
from citasks.core.reports.text import spell_out_controls

LARGEST_FILE = 1 << 30
LONGEST_HEAD = 10_000_000  # characters up to the end of the root's start tag
CHUNK = 1 << 14  # the elements of a larger one would not fit the processor's cache

_Event = tuple[str, ET.Element]

_FORBIDDEN_REFERENCE = re.compile(
    r"""&\#(?=(?:
        # Control characters.
        x0*(?:1?[0-8bcef]|1[9ad]) | 0*(?:[0-8]|1[124-9]|2\d|3[01])
        # Surrogates, in which some Java tools write an emoji, and U+FFFE and U+FFFF.
        | x0*(?:d[89a-f][\da-f]{2}|fff[ef])
        | 0*(?:5529[6-9]|55[3-9]\d\d|56\d{3}|57[0-2]\d\d|573[0-3]\d|5734[0-3]|6553[45])
    );)""",
    re.IGNORECASE | re.VERBOSE,
)
_CUT_SEQUENCE = re.compile(r"(?:&#?\w*|\x1b\[?[\d;?]*)\Z")  # the start of a reference or of a colour


class Unreadable(CitasksError):
    """A file cannot be read. The cause completes a sentence that starts with the file's name."""


def read_events(path: Path, chunk_size: int = CHUNK) -> Generator[_Event, None, None]:
    parser: ET.XMLPullParser[ET.Element] = ET.XMLPullParser(["start", "end"])
    guard = _HeadGuard()
    try:
        with _open_text(path) as file:
            chunks = _Chunks(file)
            since_event = 0
            # expat reads an unfinished tag or comment anew with each chunk, so the chunks must grow with it.
            while chunk := chunks.read(max(chunk_size, since_event // 2)):
                guard.feed(chunk)
                parser.feed(chunk)
                since_event += len(chunk)
                for event in cast(Iterator[_Event], parser.read_events()):
                    since_event = 0
                    yield event
        guard.feed("")
        parser.close()
        yield from cast(Iterator[_Event], parser.read_events())
    except ET.ParseError as error:
        raise Unreadable(
            f"is cut short or is not XML: {error}", "Look in its job's log for a crash or a full disk."
        ) from None
    except OSError as error:
        raise Unreadable(f"cannot be read: {error.strerror}", "Check the file and its permissions.") from None


class _HeadGuard:
    """Refuses entities.

    It reads ahead of the real parser up to the root element, before which they are declared. Python
    hands this parser a megabyte at a time, however large the chunk, so only a limit keeps it quick.
    """

    def __init__(self) -> None:
        self._done = False
        self._room = LONGEST_HEAD
        self._parser = expat.ParserCreate()
        self._parser.EntityDeclHandler = self._refuse
        self._parser.StartElementHandler = self._stop

    def feed(self, chunk: str) -> None:
        """Parse a chunk. Until it is told of an end, expat may put off what follows a long comment."""
        if self._done:
            return
        is_past_limit = len(chunk) > self._room
        try:
            self._parser.Parse(chunk[: self._room], is_past_limit or not chunk)
        except StopIteration:
            self._done = True
        except expat.ExpatError:
            self._done = not is_past_limit  # the real parser reports a fault
        self._room -= len(chunk)
        if is_past_limit and not self._done:
            raise Unreadable(
                f"has more than {LONGEST_HEAD:,} characters in or before its first tag",
                "Shorten that tag's attributes, or the comments above it.",
            )

    def _refuse(self, *declaration: object) -> None:
        raise Unreadable("declares XML entities, which are refused", "Remove its <!DOCTYPE>.")

    def _stop(self, *element: object) -> None:
        raise StopIteration


class _Chunks:
    """A file's text from its first visible character, with what XML forbids spelled out."""

    def __init__(self, file: IO[str]) -> None:
        self._file = file
        self._held = ""
        while not self._held:
            start = file.read(100)
            if not start:
                raise Unreadable("is empty", "Look in its job's log for a crash or a full disk.")
            self._held = start.lstrip()

    def read(self, size: int) -> str:
        """Return about `size` characters, and none only at the file's end."""
        while more := self._file.read(size):
            text = self._held + more
            cut = _CUT_SEQUENCE.search(text, max(0, len(text) - 40))
            end = cut.start() if cut else len(text)
            self._held = text[end:]
            if chunk := _make_legal(text[:end]):
                return chunk
        rest, self._held = self._held, ""
        return _make_legal(rest)


def _make_legal(text: str) -> str:
    return _FORBIDDEN_REFERENCE.sub("#", spell_out_controls(text))


def _open_text(path: Path) -> IO[str]:
    if path.stat().st_size > LARGEST_FILE:
        raise Unreadable(
            f"is larger than {LARGEST_FILE >> 30} GiB", "Capture less output, or split the suite."
        )
    return path.open(encoding=_detect_encoding(path), errors="as-cp1252", newline="")


def _detect_encoding(path: Path) -> str:
    """Name the file's encoding, which XML lets a file declare."""
    with path.open("rb") as file:
        head = file.read(200)
    if declared := re.match(rb"""\s*<\?xml[^>]*encoding\s*=\s*["']([\w.-]+)""", head):
        name = declared[1].decode()
        with suppress(LookupError, ValueError):  # it is unknown, or takes no error handler
            if b"<".decode(name, "replace") == "<":  # .NET declares UTF-16, and then saves UTF-8
                return name
    return files.encoding_of(head)
