"""Keeps the secrets that this process knows, and removes them from text."""

import functools
import html
import json
import os
import re
import threading
from collections.abc import Iterator
from itertools import compress, count
from urllib.parse import quote, quote_plus, unquote

from citasks.errors import CitasksError

MASK = "***"
SHORTEST_SECRET = 4  # masking anything shorter would shred every log
RUN = 8  # this many characters in a row of a secret are masked, as pytest shortens and wraps values

CREDENTIALS = re.compile(r"(?<=://)(?!git@)[^/\s]+(?=@)")  # the `user:password` or token in a URL

# What a secret shares with ordinary text. It is masked only together with the whole secret, or a line of it.
PUBLIC = re.compile(
    r"""
      -----(?:BEGIN|END)[A-Z0-9 ]+-----
    # A URL up to its host, except the password. Where a password or signature guards it, the path too,
    # up to anything that looks like a token.
    | \b[a-z][a-z0-9+]*:// (?:(?:[^/\s:@]{0,15}:)?([^/\s]+)@)? [\w.-]*(?::\d+)?
      (?(1)(?:(?!(?=[\w-]{0,40}\d)[\w-]{16})[^\s?"])*|(?:[^\s?"]*(?=\?\S*(?:sig|Signature)=))?)
    # The fields of a SAS, of a signed S3 URL and of a connection string, and the name of the secret one.
    | (?:^|[?&;]) (?: (?:s[vrptesi]|s[ir]p|spr|srt|ses|sk[a-z]+|X-Amz-(?:Algorithm|Date|Expires|SignedHeaders)
                        |DefaultEndpointsProtocol|AccountName|EndpointSuffix)=[^&;\s]*
                    | (?i:[a-z_-]*(?:sig|signature|token|key|endpoint))=(?=[^=]) )
    # The keys of JSON, YAML and INI, indentation, and what describes a service account.
    | "?[\s{},]*"(?:type|project_id|client_email|universe_domain|(?:auth|token)_uri|\w+_cert_url)":\s*"[^"]*"
    | "?[\s{},]*"[^"\s]+"\s*:\s*(?:"(?![^"\s]+"\s*:))?
    | \n[ \t-]*[a-z][\w-]*(?::|\ =)(?=\s)
    | \s{3,}
    """,
    re.VERBOSE,
)

_values: frozenset[str] = frozenset()
_lock = threading.Lock()  # downloads add theirs from other threads


def add_secret(value: str) -> None:
    """Mask `value` from now on: whole, escaped, and wherever `RUN` characters of it stand in a row."""
    global _values
    value = value.strip()
    with _lock:
        if len(value) >= SHORTEST_SECRET and value not in _values:
            _values |= {value}


def add_credentials(url: str) -> None:
    """Mask the password in `url` from now on, or the token that stands in place of a user."""
    for credentials in CREDENTIALS.findall(url):
        add_secret(credentials.partition(":")[2] or credentials)


def without_credentials(text: str) -> str:
    """Remove the credentials from every URL in `text`."""
    return CREDENTIALS.sub("", text).replace("://@", "://")


def secrets() -> tuple[str, ...]:
    """Return the secrets for a CI provider to mask, longest first: whole, line by line and URL-encoded."""
    return _index(_values).spellings


def mask(text: str) -> str:
    return _index(_values).mask(text) if _values else text


def read_secret(variable: str) -> str:
    """Read the secret in an environment variable, and mask it from now on."""
    value = os.environ.get(variable, "").strip()
    if not value:
        raise CitasksError(
            f"The variable {variable} is unset or empty, and should hold a secret.",
            "Export it, or map the secret into this CI step's environment.",
        )
    if is_unexpanded(value):
        raise CitasksError(
            f"The variable {variable} holds {value}, a macro that Azure Pipelines did not expand.",
            "Define that pipeline variable, or link the variable group that has it.",
        )
    add_secret(value)
    return value


def is_unexpanded(value: str) -> bool:
    """Say whether Azure Pipelines left a `$(name)` as it was, which it does when the name is undefined."""
    return re.fullmatch(r"\$\([\w.-]+\)", value) is not None


class _Index:
    """What to look for in text, worked out once for a set of secrets."""

    def __init__(self, values: frozenset[str]) -> None:
        units = {unit for value in values for unit in _units(value)}
        spellings = {form for unit in units for form in (unit, unquote(unit), _url_encoded(unit))}
        self.spellings = _longest_first(spellings)
        parts = {form for value in values for part in _private_parts(value) for form in _escaped(part)}
        self._runs = {run for part in parts for run in _windows(part, RUN)}
        self._blocks = {_blocks(block)[0] for block in {b for part in parts for b in _windows(part, 4)}}
        spellings.update(form for unit in units if len(unit) < RUN for form in _escaped(unit))
        self._wholes = _longest_first(
            {each for each in spellings if len(each) < RUN or not self._runs.issuperset(_windows(each, RUN))}
        )

    def mask(self, text: str) -> str:
        spans = sorted([*self._spans_of_wholes(text), *self._spans_of_runs(text)])
        kept: list[str] = []
        reached = 0
        for start, end in spans:
            if start > reached or not kept:
                kept += [text[reached:start], MASK]
            reached = max(reached, end)
        return "".join([*kept, text[reached:]])

    def _spans_of_wholes(self, text: str) -> Iterator[tuple[int, int]]:
        for whole in filter(text.__contains__, self._wholes):
            yield from (match.span() for match in re.finditer(re.escape(whole), text))

    def _spans_of_runs(self, text: str) -> Iterator[tuple[int, int]]:
        """Find the runs. Each holds one of the text's blocks of four, which are far quicker to look up."""
        for position in compress(count(0, 4), map(self._blocks.__contains__, _blocks(text))):
            for start in range(max(0, position - 3), position + 1):
                if text[start : start + RUN] in self._runs:
                    yield start, start + RUN


_index = functools.lru_cache(maxsize=1)(_Index)


def _units(value: str) -> list[str]:
    """List what is masked however short it is: the value, its lines, and a SAS token's signature."""
    lines = [line for line in value.splitlines() if re.search(r"\w", "".join(_private_parts(line, 1)))]
    units = (each.strip() for each in (value, *lines, *re.findall(r"(?:^|[?&])sig=([^&\s]+)", value)))
    return [unit for unit in units if len(unit) >= SHORTEST_SECRET]


def _private_parts(value: str, shortest: int = RUN) -> list[str]:
    if value.startswith("/") and os.path.exists(value):  # noqa: PTH110
        return []  # a key file's path starts as other paths do
    return [part for part in PUBLIC.split(value) if part and len(part) >= shortest]


def _escaped(text: str) -> set[str]:
    """Spell `text` as repr, JSON, XML and URLs do, and as one of them spells another's result."""
    forms = {text, unquote(text)}
    for _ in range(2):
        forms |= {form for each in forms for form in _escaped_once(each)}
    return forms


def _escaped_once(text: str) -> Iterator[str]:
    for literal in (repr(text), ascii(text), repr(text.encode(errors="replace"))[1:]):
        yield from (literal[1:-1], re.sub(r"(?<!\\)'", r"\'", literal[1:-1]))
    yield from (json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1])
    xml = html.escape(text, quote=False)
    yield from (xml, xml.replace('"', "&quot;"), html.escape(text))
    yield from (_url_encoded(text), quote(text, errors="replace"), quote_plus(text, errors="replace"))


def _url_encoded(text: str) -> str:
    return quote(text, safe="", errors="replace")


def _longest_first(spellings: set[str]) -> tuple[str, ...]:
    return tuple(sorted((each for each in spellings if len(each) >= SHORTEST_SECRET), key=len, reverse=True))


def _windows(text: str, length: int) -> Iterator[str]:
    return (text[start : start + length] for start in range(len(text) - length + 1))


def _blocks(text: str) -> memoryview:
    """View the text as a number for every four characters."""
    return memoryview(text.encode("latin-1", "replace"))[: len(text) // 4 * 4].cast("I")
