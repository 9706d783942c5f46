"""Keeps the secrets that this process knows, and removes them from text."""

import functools
import os
import re
import threading
from collections.abc import Callable, Mapping
from typing import NamedTuple
from urllib.parse import unquote

from citasks.core.base.errors import CitasksError
from citasks.core.base.masking import credentials
from citasks.core.base.masking.credentials import CREDENTIALS as CREDENTIALS
from citasks.core.base.masking.search import Search
from citasks.core.base.masking.spellings import SHORTEST_SECRET, whole_spellings

MASK = "***"
NAMELESS = "CITASKS_SECRET"  # the variable that stands in a lock for a secret that came from none


class Secret(NamedTuple):
    value: str
    variable: str
    is_in_use: bool  # the configuration names it or citasks sends it; it is not just in the environment


_values: frozenset[Secret] = frozenset()
_lock = threading.Lock()  # downloads add theirs from other threads


def add_secret(value: str, variable: str = "", *, is_in_use: bool = True) -> None:
    """Mask `value` from now on: whole, escaped, in base64, and in pieces."""
    global _values
    secret = Secret(value.strip(), variable, is_in_use)
    with _lock:
        if len(secret.value) >= SHORTEST_SECRET and secret not in _values:
            _values |= {secret}


def add_credentials(url: str, *, is_in_use: bool = True) -> None:
    """Mask the password in `url` from now on, or the token that stands in place of a user."""
    queries = credentials.in_variable("", url) if "://" in url else []
    for secret in credentials.in_urls(url, is_in_use=is_in_use) + queries:
        add_secret(secret, is_in_use=is_in_use)


def add_variables(variables: Mapping[str, str], *, is_in_use: bool = False) -> None:
    """Mask from now on the credentials among environment variables."""
    for name, value in variables.items():
        for secret in credentials.in_variable(name, value):
            add_secret(secret, name if secret == value else "", is_in_use=is_in_use)
        add_credentials(value, is_in_use=is_in_use)


def without_credentials(text: str) -> str:
    """Remove the credentials from every URL in `text`."""
    return CREDENTIALS.sub("", text).replace("://@", "://")


def known() -> frozenset[Secret]:
    return _values


def secrets() -> tuple[str, ...]:
    """Return the secrets in use, for a CI provider to mask, longest first: whole, by line and URL-encoded.

    Telling a provider means printing them, so those that only stand in the environment are not among them.
    """
    found = {form for secret in _values if secret.is_in_use for form in whole_spellings(secret.value)}
    return tuple(sorted(found, key=len, reverse=True))


def mask(text: str) -> str:
    return _replaced(text, _search(_values), lambda _: MASK) if _values else text


def as_variables(text: str) -> str:
    """Write `${NAME}` in place of each secret. Unlike a mask, that can be filled in again.

    This is for text that citasks reads again, so a secret such as `test` stays: it would take keys with it.
    """
    names = {secret.value: secret.variable for secret in sorted(_values, reverse=True) if secret.variable}

    def reference(found: str) -> str:
        return "${" + (names.get(found) or names.get(unquote(found)) or NAMELESS) + "}"

    return _replaced(text, _search(_values, spares_words=True), reference) if _values else text


def may_be_cut(text: str) -> bool:
    """Say whether unfinished output may end in the middle of a secret."""
    return _search(_values).may_go_on(text)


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
    add_secret(value, variable)
    return value


def is_unexpanded(value: str) -> bool:
    """Say whether Azure Pipelines left a `$(name)` as it was, which it does when the name is undefined."""
    return re.fullmatch(r"\$\([\w.-]+\)", value) is not None


@functools.lru_cache(maxsize=2)
def _search(known: frozenset[Secret], *, spares_words: bool = False) -> Search:
    values = {secret.value for secret in known}
    words = {
        value for value in values if credentials.is_ordinary(value) or re.fullmatch("[a-z_]{,15}", value)
    }
    return Search(values - words if spares_words else values)


def _replaced(text: str, search: Search, replacement: Callable[[str], str]) -> str:
    kept, reached = [], 0
    for start, end in search.spans(text):
        kept += [text[reached:start], replacement(text[start:end])]
        reached = end
    return "".join([*kept, text[reached:]])
