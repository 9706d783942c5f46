"""Adds a token such as Azure's SAS to a URL's query, hides it, and tells when it has expired."""

import re
from datetime import datetime, timezone
from urllib.parse import parse_qsl, unquote, urlsplit

from citasks.core.base import masking
from citasks.core.base.errors import CitasksError

SAS_KEYS = {"sig", "sv", "sr", "sp", "st", "se", "sip", "spr", "si", "ses", "ss", "srt"}
SAS_KEYS |= {"skoid", "sktid", "skt", "ske", "sks", "skv"}


def read(variable: str) -> str:
    """Read the token in a variable, without its `?`, and mask it from now on."""
    token = masking.read_secret(variable).lstrip("?&")
    if not re.fullmatch(r"[\w.-]+=[^\s#]+", token):
        raise CitasksError(
            f"The variable {variable} does not hold a URL's query.",
            "Give the token alone, as in sv=...&sig=..., without quotes and without the address.",
        )
    masking.add_secret(token)
    masking.add_secret(_signature_of(token))
    return token


def bare_url(url: str) -> str:
    """Remove a password or SAS from `url`. What is left names it in messages and in the cache."""
    address = urlsplit(url)
    if address.password:
        masking.add_secret(address.password)
    url = masking.without_credentials(address._replace(fragment="").geturl())
    if "sig" not in dict(parse_qsl(address.query)):
        return url
    masking.add_secret(_signature_of(address.query))
    return _remove_keys(url, SAS_KEYS)


def attach(url: str, token: str) -> str:
    if not token:
        return url
    address = urlsplit(_remove_keys(url, _keys_of(token)))
    return address._replace(query="&".join(filter(None, (address.query, token)))).geturl()


def for_redirect(location: str, first_url: str, token: str) -> str:
    """Return the address to follow. The token goes only to the server that it was meant for."""
    if not token:
        return location
    if urlsplit(location)[:2] == urlsplit(first_url)[:2]:
        has_its_own = "sig" in dict(parse_qsl(urlsplit(location).query))
        return location if has_its_own else attach(location, token)
    if _holds_token(location, token):
        location = _remove_keys(location, _keys_of(token))
    if _holds_token(location, token):
        raise CitasksError(
            f"{bare_url(first_url)} redirects to {urlsplit(location).hostname}, "
            "with the token in the address.",
            "That is often a login page. Give the file's own URL.",
        )
    return location


def expiry(query: str) -> str:
    """Say in a sentence that a SAS has expired or is not yet valid, if that is so."""
    values = dict(parse_qsl(query))
    now = datetime.now(timezone.utc)
    for key in ("se", "ske"):
        end = _parse_time(values.get(key, ""))
        if end and end < now:
            return f"The SAS token expired on {end:%Y-%m-%d at %H:%M} UTC."
    start = _parse_time(values.get("st", ""))
    if start and start > now:
        return f"The SAS token is not valid before {start:%Y-%m-%d at %H:%M} UTC."
    return ""


def _parse_time(text: str) -> datetime | None:
    try:
        moment = datetime.fromisoformat(re.sub(r"\.\d+|Z$", "", text).replace(" ", "+"))
    except ValueError:
        return None
    return moment.astimezone(timezone.utc) if moment.tzinfo else moment.replace(tzinfo=timezone.utc)


def _signature_of(query: str) -> str:
    """Return the secret value: a SAS's `sig`, or the longest value of any other token."""
    values = dict(pair.partition("=")[::2] for pair in query.split("&"))
    return values.get("sig") or max(values.values(), key=len)


def _holds_token(url: str, token: str) -> bool:
    return unquote(_signature_of(token)) in unquote(unquote(unquote(url)))


def _keys_of(query: str) -> set[str]:
    return {pair.partition("=")[0] for pair in query.split("&")}


def _remove_keys(url: str, keys: set[str]) -> str:
    """Remove these keys from the query.

    The others stay exactly as written, since a signature may cover them.
    """
    address = urlsplit(url)
    kept = [pair for pair in address.query.split("&") if pair and pair.partition("=")[0] not in keys]
    return address._replace(query="&".join(kept)).geturl()
