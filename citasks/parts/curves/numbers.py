"""Reads numbers as people's tools spell them: `1.5`, `1,5`, `1 234,5`, `1.5E-3`, `tensor(1.5)`, `NaN`."""

import math
import re
from collections.abc import Iterable

_WRAPPED = re.compile(r"(?:tensor|np\.float\d+)\(([^,)]+)(?:,.*)?\)")
_GROUPING = re.compile("(?<=\\d)[ '\u00a0\u202f\u2019](?=\\d{3}(?!\\d))")
_MARKED = re.compile(r"[+-]?[\d.,]*\d[.,]?(?:[eE][+-]?\d+)?")
_EITHER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")  # a thousand and more, or three decimals
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(?:([.,])\d{3})(?:\1\d{3})*(?:(?!\1)[.,]\d*)?")


class Ambiguous(ValueError):
    """A number such as `1,234` stands in a file that does not show what its commas mean."""


def decimal_mark(cells: Iterable[object]) -> str:
    """Find the decimal mark that clear cases such as `0,5` or `1,234.5` show.

    It is empty if there are none.
    """
    marks = set()
    for text in (_bare(cell) for cell in cells if isinstance(cell, str)):
        if _MARKED.fullmatch(text) and not _EITHER.fullmatch(text):
            marks.add(_own_mark(text))
    return "." if "." in marks else "," if "," in marks else ""


def is_number(cell: object) -> bool:
    return read_number(cell, ".") is not None


def read_number(cell: object, mark: str) -> float | None:
    """Read a number, or return None. `mark` is the file's decimal mark, which settles `1,234` and `1.234`."""
    if isinstance(cell, bool) or not isinstance(cell, int | float | str):
        return None
    if isinstance(cell, str):
        cell = _bare(cell)
        if _EITHER.fullmatch(cell) and "," in cell and not mark:
            raise Ambiguous(cell)
        if _MARKED.fullmatch(cell):
            cell = _with_point(cell, (mark or ".") if _EITHER.fullmatch(cell) else _own_mark(cell))
    try:
        return float(cell)
    except OverflowError:
        return math.inf
    except ValueError:
        return None


def spell_number(value: float) -> str:
    return "NaN" if math.isnan(value) else str(value)


def _bare(text: str) -> str:
    text = text.strip().removeprefix("'").replace("\u2212", "-")
    if wrapped := _WRAPPED.fullmatch(text):
        text = wrapped[1]
    return _GROUPING.sub("", text)


def _own_mark(text: str) -> str:
    """Return a number's decimal mark: its last one, unless that is repeated and so groups thousands."""
    marks = re.sub("[^.,]", "", text)
    return marks[-1] if marks and marks.count(marks[-1]) == 1 else ""


def _with_point(text: str, mark: str) -> str:
    grouped = _GROUPED.fullmatch(text)
    if grouped and grouped[1] != mark:
        text = text.replace(grouped[1], "")
    return text.replace(",", ".")
