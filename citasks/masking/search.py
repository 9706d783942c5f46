"""Finds where secrets stand in text: whole, escaped, in base64, or cut into pieces."""

import re
from collections.abc import Iterable, Iterator
from itertools import compress, count

from citasks.masking import spellings

Span = tuple[int, int]

RUN = 8  # a piece of a secret is at least this long; pytest shortens and wraps values
SHORTEST_BASE64 = 7
LONGEST_SHARED_BASE64 = 20  # what a word takes, which other encoded text may have too
LONGEST_SHARED_HEX = 11  # what a hash may have in common with a key by chance
ELLIPSIS = "..."
EDGE = "\0"

# Lower case, Capitalised, camelCase or CAPITALS, with a number at the end or without.
_WORD = re.compile(r"(?:[A-Z]?[a-z]{1,15}(?:[A-Z][a-z]{2,15})*(?:[A-Z][a-z]?)?|[A-Z]{1,15})?\d*")
_BETWEEN_WORDS = re.compile(r"[-_./:@\s]")
_HEX = re.compile("[0-9a-fA-F]+")
# Where a value is wrapped, with the quotes of pprint and the margin of pytest.
_LINE_BREAK = re.compile(r"""['"]? *(?:\r?\n|\\n|&#10;)(?:E )?\s*(?:b?['"])?""")


def is_words(text: str) -> bool:
    """Say whether text is only words and numbers, as names, paths and versions are."""
    return all(map(_WORD.fullmatch, _BETWEEN_WORDS.split(text)))


class Search:
    """What to look for in text, worked out once for a set of secrets."""

    def __init__(self, values: Iterable[str]) -> None:
        wholes: set[str] = set()
        plain: set[str] = set()
        encoded: set[str] = set()
        for value in values:
            wholes |= spellings.whole_spellings(value)
            short = [unit for unit in spellings.units(value) if len(unit) < RUN]
            for part in (*short, *spellings.private_parts(value, RUN)):
                plain |= spellings.escaped(part)
                encoded |= {form for form in spellings.in_base64(part) if len(form) >= SHORTEST_BASE64}
        parts = plain | encoded
        wholes |= {part for part in parts if spellings.SHORTEST_SECRET <= len(part) < RUN}
        self._runs = {run for part in parts for run in _windows(part, RUN)}
        self._blocks = {_blocks(block)[0] for block in {b for run in self._runs for b in _windows(run, 4)}}
        self._wholes = [whole for whole in wholes if not self._is_found_by_runs(whole)]
        self._encoded = EDGE.join(["", *encoded, ""])
        self._parts = _squeezed(EDGE.join(["", *parts, ""]))
        self.alphabet = frozenset("".join([*wholes, *parts]))

    def spans(self, text: str) -> list[Span]:
        """List the stretches of `text` that give a secret away, in order."""
        pieces = [span for span in _joined(self._spans_of_runs(text)) if self._gives_away(text, *span)]
        return _joined(sorted([*self._spans_of_wholes(text), *pieces]))

    def _is_found_by_runs(self, whole: str) -> bool:
        return len(whole) >= RUN and self._runs.issuperset(_windows(whole, RUN)) and not is_words(whole)

    def _spans_of_wholes(self, text: str) -> Iterator[Span]:
        for whole in filter(text.__contains__, self._wholes):
            yield from (match.span() for match in re.finditer(re.escape(whole), text))

    def _spans_of_runs(self, text: str) -> Iterator[Span]:
        """Find the runs. Each holds one of the text's blocks of four, which are far quicker to look up."""
        for position in compress(count(0, 4), map(self._blocks.__contains__, _blocks(text))):
            for start in range(max(0, position - 3), position + 1):
                if text[start : start + RUN] in self._runs:
                    yield start, start + RUN

    def _gives_away(self, text: str, start: int, end: int) -> bool:
        """Judge a piece of a secret. Masking one that other text merely shares would tell what it was."""
        piece = text[start:end]
        with_neighbours = (text[max(0, start - 1) : end], text[start : end + 1])
        is_in_hash = any(len(longer) > len(piece) and _HEX.fullmatch(longer) for longer in with_neighbours)
        may_be_shared = (
            is_words(piece)
            or (len(piece) <= LONGEST_SHARED_HEX and is_in_hash)
            or (len(piece) <= LONGEST_SHARED_BASE64 and piece in self._encoded)
        )
        if not may_be_shared or EDGE + piece + EDGE in self._encoded:
            return True
        before, after = text[max(0, start - 80) : start], text[end : end + 80]
        return self._is_abbreviated(before, piece, after) or self._is_wrapped(before, piece, after)

    def _is_abbreviated(self, before: str, piece: str, after: str) -> bool:
        if before.endswith(ELLIPSIS) and _squeezed(piece) + EDGE in self._parts:
            return True
        trails_off = piece.isalpha() and not after[len(ELLIPSIS) :][:1].strip()  # "Starting training..."
        return after.startswith(ELLIPSIS) and EDGE + _squeezed(piece) in self._parts and not trails_off

    def _is_wrapped(self, before: str, piece: str, after: str) -> bool:
        """Say whether the secret goes on in the line before or after, for three characters or to its end."""
        piece = _squeezed(piece)
        longer = []
        if line_break := _LINE_BREAK.match(after):
            rest = _squeezed(after[line_break.end() :])
            longer += [piece + rest[:3].ljust(3, EDGE), piece + rest[:2] + EDGE, piece + rest[:1] + EDGE]
        *lines, margin = _LINE_BREAK.split(before)
        if lines and not margin:
            rest = _squeezed(lines[-1])
            longer += [rest[-3:].rjust(3, EDGE) + piece, EDGE + rest[-2:] + piece, EDGE + rest[-1:] + piece]
        return any(text in self._parts for text in longer if text.strip(EDGE) != piece)


def _joined(spans: Iterable[Span]) -> list[Span]:
    """Join the spans that touch. They come in the order of their starts."""
    joined: list[Span] = []
    for start, end in spans:
        if joined and start <= joined[-1][1]:
            joined[-1] = (joined[-1][0], max(end, joined[-1][1]))
        else:
            joined.append((start, end))
    return joined


def _squeezed(text: str) -> str:
    return "".join(text.split())


def _windows(text: str, length: int) -> Iterator[str]:
    return (text[start : start + length] for start in range(len(text) - length + 1))


def _blocks(text: str) -> memoryview:
    """View the text as a number for every four characters."""
    return memoryview(text.encode("latin-1", "replace"))[: len(text) // 4 * 4].cast("I")
