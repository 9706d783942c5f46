"""Groups failures by cause, and finds what the cells with that cause have in common."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import NamedTuple

from citasks.core.base import host
from citasks.core.base.results import Case, CellResult
from citasks.core.config.axes import PACKAGES, VARIABLES, short_name

SUSPECTS = (
    "os",
    "torch",
    "cuda",
    PACKAGES,
    VARIABLES,
    "python",
    "variant",
)  # the order in which they are named
MOST_AXES = 4  # that together tell failing cells apart
LAST_WORDS = 20_000  # characters of an output, in which a traceback counts

_INCIDENTAL = re.compile(r"0x[0-9a-f]+|/(?:tmp|var)/\S+|(?<![\w.])\d[\d.,]*(?:e[+-]?\d+)?|(?<=python)3[\d.]*")
_EXCEPTION = re.compile(r"\b[A-Z]\w*(?:Error|Exception): .*")
_SAYS_LITTLE = re.compile(r"$|assert\b|AssertionError|Failed: DID NOT|collection failure|.*exited with code")


class Conditions(NamedTuple):
    """What two cells' runs must share for their results to be compared."""

    sources: str  # the checkout's fingerprint, or else the run
    # The digest of a narrowed run's arguments. A test that passes alone says nothing of a larger run.
    selection: str | None


@dataclass
class Cause:
    message: str  # of its first failure
    count: int = 0
    sources: dict[str, int] = field(default_factory=dict)  # failures by cell or file
    suites: set[str] = field(default_factory=set)
    conditions: set[Conditions] = field(default_factory=set)  # of the runs in which it occurred
    tests: set[tuple[str, str, str]] = field(default_factory=set)  # the first few: suite, classname and name
    consequences: int = 0  # those of `count` that it only kept from running
    notes: list[str] = field(default_factory=list)  # what parts know of it


def headline(case: Case) -> str:
    return (case.message.strip() or case.detail.strip()).partition("\n")[0].strip()


def explanation(case: Case) -> str:
    """Return the line that says most. An exit code says less than the exception that ended the program."""
    line = headline(case)
    if line.endswith(":") and case.detail.startswith(line):
        line = " ".join(text.strip() for text in case.detail.splitlines()[:2])
    elif not re.search(r"exited with code|^collection failure", line):
        return line
    _, has_traceback, rest = case.output[-LAST_WORDS:].rpartition("Traceback (most recent call last)")
    return str([line, *_EXCEPTION.findall(f"{case.detail}\n{rest if has_traceback else ''}")][-1]).strip()


def whole_message(case: Case) -> str:
    """Return the case's message, or what it introduces if it ends in a colon."""
    return explanation(case) if case.message.endswith(":") else case.message


def cause_key(message: str, test: str) -> str:
    """Make a key that is the same for failures that differ only in sizes, addresses and temporary paths.

    A bare assertion does not say what broke, so it is one cause only within one test function.
    """
    scope = test.partition("[")[0] if _SAYS_LITTLE.match(message) else ""
    return f"{_INCIDENTAL.sub('#', message)}\n{scope}"


def in_common(bad: Sequence[CellResult], good: Sequence[CellResult], total: int, *, sees_all: bool) -> str:
    """Say what tells the failing cells from the `good` ones, such as "only on torch 1.11".

    Every axis that does so is named. `total` counts all cells that have the suites in question.
    Without `sees_all`, a cell may have passed it in a run that is not among the `good` ones.
    """
    if not bad or total < 2:
        return ""
    if len(bad) == total:
        return f"on all {total} cells"
    if not good:
        return "no cell passed it on these sources" if sees_all else ""
    used = dict.fromkeys(axis for cell in bad for axis, value in cell.axes.items() if value)
    varying = [axis for axis in used if len(_list_values([*bad, *good], axis)) > 1]
    known = [axis for suspect in SUSPECTS for axis in varying if axis.partition(".")[0] == suspect]
    for size in range(1, MOST_AXES + 1):
        telling = [
            axes for axes in combinations(known, size) if not any(_is_like(cell, bad, axes) for cell in good)
        ]
        if telling:
            return ", and ".join(_word_axes(axes, bad) for axes in telling)
    return f"on {len(bad)} of {len(bad) + len(good)} cells"


def _is_like(cell: CellResult, others: Sequence[CellResult], axes: Sequence[str]) -> bool:
    return all(cell.axes.get(axis, "") in _list_values(others, axis) for axis in axes)


def _list_values(cells: Sequence[CellResult], axis: str) -> set[str]:
    return {cell.axes.get(axis, "") for cell in cells}


def _word_axes(axes: Sequence[str], bad: Sequence[CellResult]) -> str:
    preposition = "with" if axes[0].startswith((PACKAGES, VARIABLES)) else "on"
    return f"only {preposition} " + " with ".join(_word_axis(axis, _list_values(bad, axis)) for axis in axes)


def _word_axis(axis: str, values: set[str]) -> str:
    if axis == "os":
        return " or ".join(host.SYSTEMS.get(value, "any system") for value in sorted(values))
    listed = " or ".join(sorted(value or "unset" for value in values))
    if axis.startswith(VARIABLES):
        return f"{short_name(axis)}={listed}"
    names_itself = axis == "cuda" and all(value[:1].isalpha() for value in values)  # cpu, rocm5.2
    return listed if names_itself else f"{short_name(axis)} {listed}"
