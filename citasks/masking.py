"""Keeps the secrets that this process knows, and removes them from text."""

import os
import re
import threading
from urllib.parse import quote, unquote

from citasks.errors import CitasksError

MASK = "***"
SHORTEST_SECRET = 4  # masking anything shorter would shred every log

CREDENTIALS = re.compile(r"(?<=://)(?!git@)[^/\s]+(?=@)")  # the `user:password` or token in a URL

_spellings: tuple[str, ...] = ()
_lock = threading.Lock()  # downloads add theirs from other threads


def add_secret(value: str) -> None:
    """Mask `value` from now on: whole, line by line, URL-encoded, and a SAS token's signature alone."""
    global _spellings
    parts = [value, *value.splitlines(), *re.findall(r"(?:^|[?&])sig=([^&\s]+)", value)]
    forms = {
        form.strip()
        for part in parts
        for form in (part, unquote(part), quote(part, safe="", errors="replace"))
    }
    with _lock:
        known = {*_spellings, *(form for form in forms if len(form) >= SHORTEST_SECRET)}
        _spellings = tuple(sorted(known, key=len, reverse=True))


def add_credentials(url: str) -> None:
    """Mask the password in `url` from now on, or the token that stands in place of a user."""
    for credentials in CREDENTIALS.findall(url):
        add_secret(credentials.partition(":")[2] or credentials)


def without_credentials(text: str) -> str:
    """Remove the credentials from every URL in `text`."""
    return CREDENTIALS.sub("", text).replace("://@", "://")


def secrets() -> tuple[str, ...]:
    """Return every known spelling of every secret, longest first."""
    return _spellings


def mask(text: str) -> str:
    for spelling in _spellings:
        text = text.replace(spelling, MASK)
    return text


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
