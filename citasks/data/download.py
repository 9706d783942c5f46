"""Downloads a URL into the cache, with retries and resuming, and keeps that copy current."""

import os
import random
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any
from urllib.parse import urljoin, urlsplit

import requests
import urllib3
from requests import Response

from citasks import console, files, masking
from citasks.config.hosts import Data
from citasks.data import archives, cache, tokens
from citasks.data.archive_formats import Damaged
from citasks.errors import CitasksError

RECORD = "record.json"

DOWNLOAD_CHUNK = 1 << 16
FIRST_PAUSE, LONGEST_PAUSE = 0.5, 30
LONGEST_RETRY_AFTER = 300
CONDITIONS = {"ETag": "If-None-Match", "Last-Modified": "If-Modified-Since"}

Validators = dict[str, str]

MOST_REDIRECTS = 20
TRANSIENT_STATUSES = (408, 425, 429, 500, 502, 503, 504)
EXPECTED_STATUSES = (200, 206, 304, 416)
LATER = "Check the address, the network and HTTPS_PROXY, or try again later."


@contextmanager
def current_copy(data: Data, filename: str, *, quiet: bool) -> Iterator[Path]:
    """The file, which stays as it is until the block ends. It is dropped if it turns out to be `Damaged`."""
    title = tokens.bare_url(data.url)
    name = f"sha256-{data.sha256.lower()}" if data.sha256 else f"url-{files.digest(title)}"
    asked = time.time()
    with cache.entry(name, f"fetching {title}") as entry:
        record = _verified_record(entry)
        # A run that we waited for has just asked the server, so we need not.
        if not record or not (data.sha256 or asked <= record["checked"] <= time.time()):
            record = _refresh(data, filename, entry, record, quiet)
        try:
            yield entry / record["sha256"]
        except Damaged:
            _keep_only(entry)
            raise


def _verified_record(entry: Path) -> dict[str, Any]:
    record = cache.read_record(entry / RECORD)
    if not {"sha256", "stamp", "validators", "checked"} <= record.keys():
        return {}
    file = entry / record["sha256"]
    if cache.stamp(file) == record["stamp"]:
        return record
    if file.is_file() and cache.sha256_of(file) == record["sha256"]:  # restored from a CI cache, say
        return _remember(file, record["validators"], record["checked"])
    return {}


def _refresh(data: Data, filename: str, entry: Path, record: dict[str, Any], quiet: bool) -> dict[str, Any]:

    title = tokens.bare_url(data.url)
    draft = entry / f"draft-{files.digest(title)}"  # an ETag means nothing at a mirror of the same file
    try:
        validators = receive(data, draft, record.get("validators"), quiet)
    except ServerDown as error:
        if not record:
            raise
        day = time.strftime("%F", time.gmtime(record["checked"]))
        console.warn(f"{error.cause} Using the cached copy, which was current on {day}.")
        return record
    if validators is None:
        return _remember(entry / record["sha256"], record["validators"], time.time())
    try:
        sha256 = _vetted_hash(draft, data, filename)
        if sha256 != record.get("sha256"):  # else keep the file, so that it is not unpacked again
            draft.replace(entry / sha256)
    finally:
        discard(draft)
    record = _remember(entry / sha256, validators, time.time())
    _keep_only(entry, RECORD, sha256)
    return record


def _vetted_hash(draft: Path, data: Data, filename: str) -> str:
    title = tokens.bare_url(data.url)
    sha256 = cache.sha256_of(draft)
    if sha256 == (data.sha256 or "").lower():
        return sha256
    with draft.open("rb") as file:
        start = file.read(1024)
    if not start or (_is_web_page(start) and not filename.lower().endswith((".html", ".htm"))):
        found = "an HTML page, such as a login form," if start else "nothing"
        raise CitasksError(
            f"{title} gave {found} in place of the file.",
            "Give the file's direct URL, and a token if it is private. If that is the file, set `sha256`.",
        )
    cache.check_sha256(sha256, data.sha256, title)
    return sha256


def _is_web_page(start: bytes) -> bool:
    text = start.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    return (
        re.match(rb"(<[?!].*?>\s*)?<(!doctype\s+html|html|head|body|meta|script)[\s>]", text, re.S)
        is not None
    )


def _remember(file: Path, validators: dict[str, str], checked: float) -> dict[str, Any]:
    record = {"sha256": file.name, "stamp": cache.stamp(file), "validators": validators, "checked": checked}
    cache.write_record(file.with_name(RECORD), record)
    return record


def _keep_only(entry: Path, *names: str) -> None:
    for path in entry.iterdir():
        if path.name not in names:
            path.unlink()


def receive(data: Data, draft: Path, cached: Validators | None, quiet: bool) -> Validators | None:
    """Fill `draft` and return its validators, or None if the `cached` version is still the server's."""
    token = tokens.read(data.token_env) if data.token_env else ""
    failures = furthest = 0
    while True:
        try:
            return _attempt(data, token, draft, cached or {}, quiet)
        except TransientError as error:
            reached = _resume_point(draft)[0]
            failures = 1 if reached > furthest else failures + 1  # headway earns new retries
            furthest = max(furthest, reached)
            # With a copy to fall back on, a server that is down is not worth a long wait.
            has_fallback = cached is not None and isinstance(error, ServerDown)
            retries = min(1, data.retries) if has_fallback else data.retries
            if failures > retries or error.retry_after > LONGEST_RETRY_AFTER:
                raise
            back_off = min(FIRST_PAUSE * 2 ** min(failures - 1, 10), LONGEST_PAUSE) * random.uniform(1, 1.25)
            pause = max(back_off, error.retry_after)
            console.warn(f"{error.cause} Trying again in {pause:.1f} s.")
            time.sleep(pause)


def discard(draft: Path) -> None:
    draft.unlink(missing_ok=True)
    draft.with_suffix(".json").unlink(missing_ok=True)


def _attempt(data: Data, token: str, draft: Path, cached: Validators, quiet: bool) -> Validators | None:
    title = tokens.bare_url(data.url)
    start, etag = _resume_point(draft)
    headers = {condition: cached[name] for name, condition in CONDITIONS.items() if name in cached}
    if "ETag" in cached:  # some servers let the date win, which misses a change within one second
        headers.pop("If-Modified-Since", None)
    if start:
        headers |= {"Range": f"bytes={start}-", "If-Range": etag}
    with get(data, token, headers) as response:
        if response.status_code == 304 and cached:
            return None
        validators = {name: response.headers[name] for name in CONDITIONS if name in response.headers}
        if response.status_code == 200:
            discard(draft)
            cache.write_record(draft.with_suffix(".json"), validators)
            length = response.headers.get("Content-Length", "")
            _append(response, draft, 0, int(length) if length.isdecimal() else None, title, quiet)
            return validators
        if not start:
            raise CitasksError(f"{title} answered {response.status_code}, which was not asked for.", LATER)
        if total := _total_if_it_continues(response.headers, start, etag):
            _append(response, draft, start, total, title, quiet)
            return validators
    discard(draft)
    return _attempt(data, token, draft, cached, quiet)


def _resume_point(draft: Path) -> tuple[int, str]:
    """Only a strong ETag promises that two ranges are of the same bytes."""
    etag = cache.read_record(draft.with_suffix(".json")).get("ETag", "")
    return (draft.stat().st_size, etag) if etag and not etag.startswith("W/") and draft.exists() else (0, "")


def _total_if_it_continues(headers: Mapping[str, str], start: int, etag: str) -> int | None:
    """Checked here too, as a server may ignore If-Range."""
    match = re.fullmatch(rf"bytes {start}-\d+/(\d+)", headers.get("Content-Range", ""))
    return int(match[1]) if match and headers.get("ETag") == etag else None


def _append(response: Response, draft: Path, start: int, total: int | None, title: str, quiet: bool) -> None:
    archives.check_space((total or start) - start, draft.parent, title)
    bar = nullcontext(lambda amount: None) if quiet else console.progress(title, total, in_bytes=True)
    with bar as advance, draft.open("ab") as file:
        advance(start)
        for chunk in response.raw.stream(DOWNLOAD_CHUNK, decode_content=False):
            file.write(chunk)
            advance(len(chunk))
        file.flush()
        os.fsync(file.fileno())
        if total is not None and file.tell() != total:
            cause = f"The download of {title} was cut short: {file.tell()} of {total} bytes came."
            raise TransientError(cause, LATER)


class TransientError(CitasksError):
    """A failure that another attempt may not meet."""

    retry_after: float = 0


class ServerDown(TransientError):
    """The server did not say what it has."""


@contextmanager
def get(data: Data, token: str, headers: Mapping[str, str]) -> Iterator[requests.Response]:
    """The answer, with its body still to be read. Errors never quote requests, whose texts hold the URL."""
    title = tokens.bare_url(data.url)
    answered = False
    try:
        with requests.Session() as session, _follow(session, data, token, headers) as response:
            if response.status_code not in EXPECTED_STATUSES:
                raise _refusal(response, data, token or urlsplit(data.url).query)
            answered = True
            yield response
    except requests.exceptions.SSLError as error:
        raise CitasksError(
            f"Cannot download {title}: {_reason(error)}.",
            "If your network has its own certificate authority, name its file in REQUESTS_CA_BUNDLE.",
        ) from None
    except (requests.ConnectionError, requests.Timeout, urllib3.exceptions.HTTPError) as error:
        if answered:
            raise TransientError(f"The download of {title} was cut short: {_reason(error)}.", LATER) from None
        raise ServerDown(f"Cannot reach {title}: {_reason(error)}.", LATER) from None
    except (requests.RequestException, ValueError) as error:
        raise CitasksError(f"Cannot download {title}: {type(error).__name__}.", LATER) from None


def _follow(
    session: requests.Session, data: Data, token: str, headers: Mapping[str, str]
) -> requests.Response:
    url = tokens.attach(data.url, token)
    # The stored bytes, as their length, their hash and their ranges are those of the file.
    headers = {**headers, "Accept-Encoding": "identity"}
    for _ in range(MOST_REDIRECTS):
        response = session.get(url, headers=headers, stream=True, timeout=data.timeout, allow_redirects=False)
        if not (location := session.get_redirect_target(response)):
            return response
        response.close()
        url = tokens.for_redirect(urljoin(url, location), data.url, token)
    raise requests.TooManyRedirects


def _refusal(response: requests.Response, data: Data, query: str) -> CitasksError:
    code = response.headers.get("x-ms-error-code", "")
    answer = masking.mask(f"{response.status_code} {response.reason or ''}".strip().rstrip("."))
    cause = f"{tokens.bare_url(data.url)} answered {answer}{code and f' ({masking.mask(code)})'}."
    if response.status_code in TRANSIENT_STATUSES:
        error = ServerDown(cause, LATER)
        error.retry_after = _seconds(response.headers.get("Retry-After", ""))
        return error
    if expiry := tokens.expiry(query):
        return CitasksError(f"{cause} {expiry}", f"Put a valid token in {data.token_env or '`token-env`'}.")
    if data.token_env:
        return CitasksError(cause, f"Check `url`, and that the token in {data.token_env} may read this file.")
    return CitasksError(cause, "Check `url`. If the file is private, name a token's variable in `token-env`.")


def _seconds(retry_after: str) -> float:
    with suppress(ValueError):
        if retry_after.isdecimal():
            return float(retry_after)
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    return 0


def _reason(error: BaseException) -> str:
    """The innermost error, such as "Connection refused"."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return masking.mask(re.sub(r"\?\S+", "", text)).rstrip(".")
