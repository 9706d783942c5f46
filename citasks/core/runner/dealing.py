"""Deals tests to workers that each run many: the longest work first, and a module's tests together."""

import statistics
import threading
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import accumulate, groupby

from citasks.core.runner.events import Collection

UNKNOWN_SECONDS = 0.3  # for each test, while none has a duration
WORTH_A_SET_UP = 1.0  # seconds of waiting tests, for which a second worker sets up their shared fixtures


@dataclass
class Hand:
    """Tests that one worker is to run in this order."""

    tests: deque[str]
    is_group: bool = False  # which is never split


class Dealer:
    def __init__(self, collection: Collection, durations: Mapping[str, float]) -> None:
        known = [durations[test] for test in collection.targets if test in durations]
        usual = statistics.fmean(known) if known else UNKNOWN_SECONDS
        self._seconds = {test: durations.get(test, usual) for test in collection.targets}
        self._sharers = collection.sharers
        hands = _make_hands(collection)
        self._waiting = deque(sorted(hands, key=lambda hand: -self._sum_seconds(hand.tests)))
        self._held: dict[object, Hand] = {}  # by worker
        self._lock = threading.Lock()

    def deal(self, worker: object) -> str:
        """Give a worker its next test, which no other can then take, or nothing if it is done."""
        with self._lock:
            hand = self._held.get(worker)
            if not (hand and hand.tests):
                hand = self._waiting.popleft() if self._waiting else self._split_a_hand(is_first=not hand)
                self._held[worker] = hand
            return hand.tests.popleft() if hand.tests else ""

    def _split_a_hand(self, *, is_first: bool) -> Hand:
        """Take the later half of the longest work that is left, if possible where no fixture is shared."""
        hands = [hand for hand in self._held.values() if hand.tests and not hand.is_group]
        for hand in sorted(hands, key=lambda hand: -self._sum_seconds(hand.tests)):
            tests = list(hand.tests)
            before = [0.0, *accumulate(self._seconds[test] for test in tests)]
            sharers = [self._sharers.get(test) for test in tests]
            first_uses = {sharer: place for place, sharer in reversed(list(enumerate(sharers)))}
            # The test before the first has been dealt, and is taken to share what the first shares.
            cuts = [
                place
                for place, sharer in enumerate(sharers)
                if sharer is None or (place and first_uses[sharer] == place)
            ]
            if not cuts and (is_first or before[-1] > WORTH_A_SET_UP):
                cuts = list(range(len(tests)))
            if cuts:
                cut = min(cuts, key=lambda place: abs(before[place] - before[-1] / 2))
                hand.tests = deque(tests[:cut])
                return Hand(deque(tests[cut:]))
        return Hand(deque())

    def _sum_seconds(self, tests: Iterable[str]) -> float:
        return sum(self._seconds[test] for test in tests)


def _make_hands(collection: Collection) -> list[Hand]:
    """Make a hand of each group, and of each stretch of pytest's order that lies in one file."""
    groups: dict[str, deque[str]] = defaultdict(deque)
    free = []
    for test in collection.targets:
        if test in collection.groups:
            groups[collection.groups[test]].append(test)
        else:
            free.append(test)
    stretches = groupby(free, key=lambda test: test.partition("::")[0])
    return [
        *(Hand(tests, is_group=True) for tests in groups.values()),
        *(Hand(deque(tests)) for _, tests in stretches),
    ]
