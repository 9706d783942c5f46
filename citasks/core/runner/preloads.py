"""Learns from a suite's tests which libraries their fork servers should import. See guest/preloading.py.

A test gets a library preloaded only if one pytest process would have had it imported by then: by the
collection, or by a test that comes earlier in pytest's order. That must have happened in this very run.
"""

import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from citasks.core.base import console
from citasks.core.guest.names import is_within

COLLECTION = -1  # as a place in pytest's order of the tests


@dataclass(frozen=True)
class Library:
    name: str
    origin: str | None  # its file
    seconds: float = field(compare=False)
    variables: Mapping[str, str | None] = field(compare=False)  # that a conftest or a test module had changed


class Preloads:
    """What the workers of one suite have learned together."""

    def __init__(self) -> None:
        self.barred: frozenset[str] = frozenset()
        self._places: dict[Library, int] = {}  # of each library's earliest importer
        self._lock = threading.Lock()

    def add(self, libraries: Iterable[Library], place: int) -> None:
        with self._lock:
            for library in libraries:
                self._places[library] = min(place, self._places.get(library, place))

    def imported_before(self, place: int) -> list[Library]:
        return [library for library, first in self._list_allowed() if first < place]

    def is_imported_after(self, place: int) -> bool:
        return any(first > place for _, first in self._list_allowed())

    def refuse(self, name: str, why: str) -> None:
        """Bar a module that makes a server unfit. Tests that import it will then tell of its own imports."""
        with self._lock:
            if name not in self.barred:  # another worker may have found it too
                console.say(f"{name} is not preloaded: {why}.")
                self.barred |= {name}

    def _list_allowed(self) -> list[tuple[Library, int]]:
        with self._lock:
            return [
                (library, place)
                for library, place in self._places.items()
                if not is_within(library.name, self.barred)
            ]
