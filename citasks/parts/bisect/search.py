"""The two searches: for the boundary in a row, and for a smallest set. Neither blames what it cannot try."""

from collections.abc import Callable, Sequence
from enum import Enum
from itertools import pairwise
from typing import TypeVar

MOST_SKIPS = 20  # after so many, points between skipped ones are no longer tried

Item = TypeVar("Item")


class Verdict(str, Enum):
    PASS = "passes"
    FAIL = "fails"
    SKIP = "skipped"


def boundary(last: int, verdict_at: Callable[[int], Verdict]) -> tuple[int, int]:
    """Search the points from 0, which is taken to pass, to `last`, which fails.

    Returns a point that passes and a later one that fails. They are neighbours, unless skips lie between.
    """
    good, bad, skipped = 0, last, set[int]()
    while True:
        known = [good, *sorted(point for point in skipped if good < point < bad), bad]
        gaps = [(left, right) for left, right in pairwise(known) if right - left > 1]
        outer = [gap for gap in gaps if good in gap or bad in gap]
        open_gaps = outer or (gaps if len(skipped) < MOST_SKIPS else [])
        if not open_gaps:
            return good, bad
        middle = sum(max(open_gaps, key=lambda gap: gap[1] - gap[0])) // 2
        verdict = verdict_at(middle)
        if verdict is Verdict.PASS:
            good = middle
        elif verdict is Verdict.FAIL:
            bad = middle
        else:
            skipped.add(middle)


def smallest_set(items: Sequence[Item], verdict_of: Callable[[Sequence[Item]], Verdict]) -> list[Item]:
    """Reduce `items`, which fail together, to those that it takes. They keep their order.

    The shortest failing start of the list ends with an item that is needed. That is then held, and the items
    before it are searched in turn. An item that only spoils trials is dropped on the way.
    """
    needed: list[Item] = []
    rest = list(items)

    def with_first(count: int) -> Verdict:
        return verdict_of([*rest[:count], *needed])

    while rest and not (needed and verdict_of(needed) is Verdict.FAIL):
        good, bad = boundary(
            len(rest), lambda count: Verdict.PASS if with_first(count) is Verdict.PASS else Verdict.FAIL
        )
        if with_first(bad) is Verdict.SKIP:
            if verdict_of([*rest[:good], *rest[bad:], *needed]) is Verdict.FAIL:
                del rest[good]
                continue
            good, bad = boundary(len(rest), with_first)
        rest, suspects = rest[:good], rest[good:bad]
        needed = [*_without_spare(suspects, rest, needed, verdict_of), *needed]
    return _without_spare(needed, [], [], verdict_of)


def _without_spare(
    items: list[Item], before: list[Item], after: list[Item], verdict_of: Callable[[Sequence[Item]], Verdict]
) -> list[Item]:
    """Take the items out one by one, wherever the failure stays."""
    for item in list(items):
        others = [other for other in items if other != item]
        if others and verdict_of([*before, *others, *after]) is Verdict.FAIL:
            items = others
    return items
