"""Groups failures by cause, and finds what the cells with that cause have in common."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import combinations

from citasks.results import AXES, Case, CellResult

SUSPECTS = sorted(AXES, key=lambda axis: axis not in ("torch", "cuda"))  # the likeliest culprits first

_INCIDENTAL = re.compile(r"0x[0-9a-f]+|/(?:tmp|var)/\S+|(?<![\w.])\d[\d.,]*(?:e[+-]?\d+)?|(?<=python)3[\d.]*")
_SAYS_LITTLE = re.compile(r"$|assert\b|AssertionError|Failed: DID NOT|collection failure|.*exited with code")


@dataclass
class Cause:
    message: str  # of its first failure
    count: int = 0
    sources: dict[str, int] = field(default_factory=dict)  # failures by cell or file
    suites: set[str] = field(default_factory=set)


def headline(case: Case) -> str:
    return (case.message.strip() or case.detail.strip()).partition("\n")[0].strip()


def cause_key(message: str, test: str) -> str:
    """Make a key that is the same for failures that differ only in sizes, addresses and temporary paths.

    A bare assertion does not say what broke, so it is one cause only within one test function.
    """
    scope = test.partition("[")[0] if _SAYS_LITTLE.match(message) else ""
    return f"{_INCIDENTAL.sub('#', message)}\n{scope}"


def in_common(failing: Collection[str], cells: Sequence[CellResult]) -> str:
    """Say what the failing cells share, such as "only on torch 1.11".

    `cells` are all that ran the suites in question, one for each name.
    """
    bad = [cell for cell in cells if cell.name in failing]
    good = [cell for cell in cells if cell.name not in failing]
    if not bad or len(cells) < 2:
        return ""
    if not good:
        return f"on all {len(bad)} cells"
    known = [axis for axis in SUSPECTS if all(getattr(cell, axis) for cell in bad)]
    for size in range(1, len(known) + 1):
        telling = [
            axes for axes in combinations(known, size) if not any(_is_like(c, bad, axes) for c in good)
        ]
        if telling:
            axes = min(telling, key=lambda axes: sum(len(_values(bad, axis)) for axis in axes))
            return "only on " + " with ".join(_phrase(axis, _values(bad, axis)) for axis in axes)
    return f"on {len(bad)} of {len(cells)} cells"


def _is_like(cell: CellResult, others: Sequence[CellResult], axes: Sequence[str]) -> bool:
    return all(getattr(cell, axis) in _values(others, axis) for axis in axes)


def _values(cells: Sequence[CellResult], axis: str) -> set[str]:
    return {getattr(cell, axis) for cell in cells}


def _phrase(axis: str, values: set[str]) -> str:
    listed = " or ".join(sorted(values))
    names_itself = axis == "cuda" and not listed[0].isdigit()  # cpu, rocm5.2
    return listed if names_itself else f"{axis} {listed}"
