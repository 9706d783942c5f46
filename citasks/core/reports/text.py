"""Makes what tests print fit for a report: without secrets or control characters, and of bounded length."""

import math
import re
import sys
from collections.abc import Mapping
from typing import Any

from citasks.core.base import masking

LONGEST_LINE = 2_000  # characters of a name or a message

_COLOUR = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]+")
_ASCII_NOT_IN_XML = bytes(code for code in range(128) if _NOT_IN_XML.match(chr(code)))


def tidy(text: str, limit: int = LONGEST_LINE) -> str:
    """Mask, clean and shorten text.

    Masking comes before the cut, which could otherwise leave half a secret.
    """
    if not text.isprintable():
        text = spell_out_controls(masking.mask(text))
    text = masking.mask(text)
    return text if len(text) <= limit else _head_and_tail(text, limit)


def tidy_all(value: Any) -> Any:
    """Tidy the strings in JSON-like data without cutting them. Keys stay, as readers depend on them."""
    if isinstance(value, str):
        return tidy(value, sys.maxsize)
    if value is None or isinstance(value, int):  # asking for a Mapping is slow
        return value
    if isinstance(value, Mapping):
        return {key: tidy_all(item) for key, item in value.items()}
    if isinstance(value, float) and not math.isfinite(value):
        return None  # JSON has no such number
    return [tidy_all(item) for item in value] if isinstance(value, list | tuple) else value


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"


def spell_out_controls(text: str) -> str:
    if text.isascii() and len(text.encode().translate(None, _ASCII_NOT_IN_XML)) == len(text):
        return text  # as nearly always, and this tells several times as fast as the pattern
    return _NOT_IN_XML.sub(lambda match: ascii(match[0])[1:-1], _COLOUR.sub("", text))


def _head_and_tail(text: str, limit: int) -> str:
    kept = limit - 50  # room for the remark
    head, tail = kept // 4, kept - kept // 4
    return f"{text[:head]} [... {len(text) - kept:,} characters left out ...] {text[-tail:]}"
