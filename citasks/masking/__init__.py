"""Keeps the secrets that this process knows, and removes them from text."""

import functools
import os
import re
import threading
from collections.abc import Callable, Mapping
from typing import NamedTuple
from urllib.parse import unquote

from citasks.errors import CitasksError
from citasks.masking.names import is_credential_name
from citasks.masking.search import Search, is_words
from citasks.masking.spellings import SHORTEST_SECRET, whole_spellings

MASK = "***"
NAMELESS = "CITASKS_SECRET"  # the variable that stands in a lock for a secret that came from none
SHORTEST_CREDENTIAL = 6
SHORTEST_PASSPHRASE = 16

CREDENTIALS = re.compile(r"(?<=://)(?!git@)[^/\s]+(?=@)")  # the `user:password` or token in a URL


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
    for secret in _secrets_of_urls(url, is_in_use=is_in_use):
        add_secret(secret, is_in_use=is_in_use)


def add_variables(variables: Mapping[str, str], *, is_in_use: bool = False) -> None:
    """Mask from now on the credentials among environment variables."""
    for name, value in variables.items():
        if _is_credential(name, value):
            add_secret(value, name, is_in_use=is_in_use)
        add_credentials(value, is_in_use=is_in_use)


def holds_credential(name: str, value: str) -> bool:
    """Say whether `add_variables` finds something to mask in this variable."""
    return _is_credential(name, value) or bool(_secrets_of_urls(value, is_in_use=False))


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


def mask_sparing_words(text: str) -> str:
    """Mask text that citasks reads again. A secret such as `test` would take its keys and names with it."""
    return _replaced(text, _search(_values, _is_plain), lambda _: MASK)


def as_variables(text: str) -> str:
    """Write `${NAME}` in place of each secret. Unlike a mask, that can be filled in again."""
    names = {secret.value: secret.variable for secret in sorted(_values, reverse=True) if secret.variable}

    def reference(found: str) -> str:
        return "${" + (names.get(found) or names.get(unquote(found)) or NAMELESS) + "}"

    return _replaced(text, _search(_values, _is_ordinary), reference) if _values else text


def may_be_cut(text: str) -> bool:
    """Say whether unfinished output may end in the middle of a secret."""
    return text[-1:] in _search(_values).alphabet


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


def _is_credential(name: str, value: str) -> bool:
    value = value.strip()
    if not is_credential_name(name) or is_unexpanded(value) or _is_ordinary(value):
        return False
    is_path = value.startswith(("/", "~/", "./")) and is_words(value.lstrip("~"))
    return not (is_path or os.path.exists(value))  # noqa: PTH110 (Path.exists raises for a long key)


def _is_ordinary(value: str) -> bool:
    """Say whether a value is one such as `true`, `4096` or `postgres`, which any text may have."""
    return len(value) < SHORTEST_PASSPHRASE and _is_plain(value)


def _is_plain(value: str) -> bool:
    """Say whether a value is very short, or words and numbers that stand apart, unlike `hunter2`."""
    return len(value) < SHORTEST_CREDENTIAL or (is_words(value) and not re.search(r"[A-Za-z]\d", value))


def _secrets_of_urls(text: str, *, is_in_use: bool) -> list[str]:
    """List the passwords and tokens in URLs. An ordinary word is a secret only together with its user."""
    found = []
    for login in CREDENTIALS.findall(text):
        user, _, password = login.partition(":")
        if password:
            found.append(login if _is_ordinary(password) else password)
        is_name = _is_plain(user) or (is_words(user) and len(user) < SHORTEST_PASSPHRASE and not is_in_use)
        if not is_name and _is_ordinary(password):
            found.append(user)
    for name, value in re.findall(r'[?&]([\w-]+)=([^&#"\s]+)', text) if "://" in text else ():
        is_signature = name.lower().endswith(("sig", "signature"))
        if (is_signature or is_credential_name(name)) and not _is_ordinary(value):
            found.append(value)
    return [secret for secret in found if not secret.startswith("${")]


@functools.lru_cache(maxsize=3)
def _search(known: frozenset[Secret], is_spared: Callable[[str], bool] | None = None) -> Search:
    return Search({secret.value for secret in known if not (is_spared and is_spared(secret.value))})


def _replaced(text: str, search: Search, replacement: Callable[[str], str]) -> str:
    kept, reached = [], 0
    for start, end in search.spans(text):
        kept += [text[reached:start], replacement(text[start:end])]
        reached = end
    return "".join([*kept, text[reached:]])
