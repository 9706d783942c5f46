"""Learns from a suite's tests what their fork servers should import once. See guest/preloading.py."""

import threading
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from citasks import console
from citasks.guest.names import is_within

MOST_REFUSALS = 8  # after each, a server preloads the rest again
MOST_RERUNS = 3  # for the sake of one library

Imports = Mapping[str, Mapping[str, float]]  # seconds, by test file and module


@dataclass(frozen=True)
class Preload:
    name: str
    seconds: float
    variables: Mapping[str, str] = field(default_factory=dict)  # that a conftest or a test module set first
    was_preloaded: bool = False  # when the test asked for it


class Preloads:
    """What the workers of one suite have learned together."""

    def __init__(self) -> None:
        self.barred: frozenset[str] = frozenset()
        self.withdrawals = 0  # when this grows, a server may hold what is now barred
        self._wanted: dict[str, Preload] = {}
        self._used: dict[str, dict[str, float]] = {}
        self._reruns: Counter[str] = Counter()
        self._refusals = 0
        self._lock = threading.Lock()

    def recall(self, remembered: Imports, tests: Iterable[str]) -> None:
        """Want what an earlier run has seen, where more than one of these tests may need it."""
        users: Counter[str] = Counter()
        for file, count in Counter(map(_file, tests)).items():
            users.update(dict.fromkeys(remembered.get(file, ()), count))
        found = (each for modules in remembered.values() for each in modules.items())
        self.add([Preload(name, seconds) for name, seconds in found if users[name] > 1])

    def add(self, found: Sequence[Preload]) -> None:
        with self._lock:
            for each in found if self._refusals < MOST_REFUSALS else ():
                self._wanted.setdefault(each.name, each)

    def note_use(self, test: str, found: Sequence[Preload]) -> None:
        with self._lock:
            used = self._used.setdefault(_file(test), {})
            used |= {each.name: self._wanted.get(each.name, each).seconds for each in found}

    def to_remember(self) -> Imports:
        return {
            file: {name: round(seconds, 3) for name, seconds in modules.items() if not self._is_barred(name)}
            for file, modules in self._used.items()
        }

    def next_after(self, loaded: Collection[str]) -> Preload | None:
        with self._lock:
            missing = (each for name, each in self._wanted.items() if name not in loaded)
            return next((each for each in missing if not self._is_barred(each.name)), None)

    def refuse(self, name: str, why: str) -> None:
        """Bar a module that has spoiled a server. Tests that import it will then tell of its own imports."""
        with self._lock:
            if name in self.barred:  # another worker has found it too
                return
            console.say(f"{name} is not preloaded: {why}.")
            self.barred |= {name}
            self._refusals += 1
            if self._refusals == MOST_REFUSALS:
                self._wanted = dict(takewhile(lambda pair: pair[0] != name, self._wanted.items()))

    def note_rerun(self, name: str) -> None:
        """Give up a preload for whose sake tests must start twice."""
        with self._lock:
            self._reruns[name] += 1
            if self._reruns[name] == MOST_RERUNS:
                self.barred |= {name}
                self.withdrawals += 1

    def _is_barred(self, name: str) -> bool:
        return is_within(name, self.barred)


def _file(test: str) -> str:
    return test.partition("::")[0]
