"""Finds where secrets stand in text: whole, escaped, in base64, or cut into pieces."""

import re
from collections.abc import Iterable, Iterator
from itertools import compress, count

from citasks.core.base.masking import spellings

Span = tuple[int, int]

RUN = 8  # a piece of a secret is at least this long; pytest shortens and wraps values
SHORTEST_BASE64 = 7

# Lower case, Capitalised, camelCase or CAPITALS, with a number at the end or without.
_WORD = re.compile(r"(?:[A-Z]?[a-z]{1,15}(?:[A-Z][a-z]{2,15})*(?:[A-Z][a-z]?)?|[A-Z]{1,15})?\d*")
_BETWEEN_WORDS = re.compile(r"[-_./:@\s]")
_SHORT_HEX = re.compile("[0-9a-f]{,11}")  # what a hash may have in common with a key by chance
_MARGIN = " '\"()E+-"  # what pprint and pytest put around a wrapped value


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
            for piece in (*short, *spellings.private_pieces(value, RUN)):
                plain |= spellings.escaped(piece)
                encoded |= {form for form in spellings.in_base64(piece) if len(form) >= SHORTEST_BASE64}
        forms = plain | encoded
        self._starts = {whole[:length] for whole in wholes for length in range(1, 5)}
        wholes |= encoded | {piece for piece in plain if spellings.SHORTEST_SECRET <= len(piece) < RUN}
        self._runs = {run for piece in forms for run in _windows(piece, RUN)}
        blocks = {block for run in self._runs for block in _windows(run, 4)}
        self._blocks = {_blocks(block)[0] for block in blocks}
        self._wholes = [whole for whole in wholes if not self._is_found_by_runs(whole)]

    def spans(self, text: str) -> list[Span]:
        """List the stretches of `text` that give a secret away, in order."""
        pieces = [span for span in _joined(self._spans_of_runs(text)) if _gives_away(text, *span)]
        return _joined(sorted([*self._spans_of_wholes(text), *pieces]))

    def may_go_on(self, text: str) -> bool:
        """Say whether text ends with the start of a secret, or with four characters from within one."""
        last = text[-4:]
        is_start = any(last[start:] in self._starts for start in range(4))
        return is_start or not self._blocks.isdisjoint(_blocks(last))

    def _is_found_by_runs(self, whole: str) -> bool:
        return len(whole) >= RUN and self._runs.issuperset(_windows(whole, RUN)) and not _is_common(whole)

    def _spans_of_wholes(self, text: str) -> Iterator[Span]:
        for whole in filter(text.__contains__, self._wholes):
            yield from (match.span() for match in re.finditer(re.escape(whole), text))

    def _spans_of_runs(self, text: str) -> Iterator[Span]:
        """Find the runs. Each holds one of the text's blocks of four, which are far quicker to look up."""
        for position in compress(count(0, 4), map(self._blocks.__contains__, _blocks(text))):
            for start in range(max(0, position - 3), position + 1):
                if text[start : start + RUN] in self._runs:
                    yield start, start + RUN


def _is_common(piece: str) -> bool:
    return is_words(piece) or _SHORT_HEX.fullmatch(piece) is not None


def _gives_away(text: str, start: int, end: int) -> bool:
    """Judge a piece of a secret. Masking a word that other text merely shares would tell what it was."""
    piece = text[start:end]
    if not _is_common(piece) or " " in piece.strip() or "\n" in piece:
        return True
    before = text[max(0, start - 80) : start].rpartition("\n")[2]
    after = text[end : end + 80].partition("\n")[0]
    is_abbreviated = re.search(r"\S\.\.\.$", before) or re.match(r"\.\.\.\S", after)
    is_wrapped = "\n" in text[max(0, start - 80) : end + 80] and not (before + after).strip(_MARGIN)
    return bool(is_abbreviated or is_wrapped)


def _joined(spans: Iterable[Span]) -> list[Span]:
    """Join the spans that touch. They come in the order of their starts."""
    joined: list[Span] = []
    for start, end in spans:
        if joined and start <= joined[-1][1]:
            joined[-1] = (joined[-1][0], max(end, joined[-1][1]))
        else:
            joined.append((start, end))
    return joined


def _windows(text: str, length: int) -> Iterator[str]:
    return (text[start : start + length] for start in range(len(text) - length + 1))


def _blocks(text: str) -> memoryview:
    """View the text as a number for every four characters."""
    return memoryview(text.encode("latin-1", "replace"))[: len(text) // 4 * 4].cast("I")
