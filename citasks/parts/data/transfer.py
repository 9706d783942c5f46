"""Brings a URL's bytes into a draft file, with retries and resuming."""

import os
import random
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from typing import TYPE_CHECKING
from urllib.parse import urljoin, urlsplit

from citasks.core.archives.cancellation import Cancellation
from citasks.core.base import cache, console, files, http_client, masking
from citasks.core.base.errors import CitasksError
from citasks.parts.data import encodings, tokens
from citasks.parts.data.keys import Data

if TYPE_CHECKING:
    from requests import Response

CHUNK = 1 << 16
FIRST_PAUSE, LONGEST_PAUSE = 0.5, 30
LONGEST_RETRY_AFTER = 300
MOST_REDIRECTS = 20
TRANSIENT_STATUSES = (408, 425, 429, 500, 502, 503, 504)
EXPECTED_STATUSES = (200, 206, 304, 416)
CONDITIONS = {"ETag": "If-None-Match", "Last-Modified": "If-Modified-Since"}
LATER = "Check the address, the network and HTTPS_PROXY, or try again later."
RESUME = "Run it again, which resumes if the server allows that, or raise `timeout` and `retries`."

# The headers by which a server tells one version of a file from another, and its Content-Encoding.
Validators = dict[str, str]


class TransientError(CitasksError):
    """A failure that another attempt may not meet."""

    retry_after: float = 0


class ServerDown(TransientError):
    """The server is unreachable, or answered with a temporary error."""


def announce_pause(error: TransientError, failures: int) -> float:
    """Say and return how many seconds are to pass before the next attempt."""
    back_off = min(FIRST_PAUSE * 2.0 ** min(failures - 1, 10), LONGEST_PAUSE)
    pause = max(back_off * random.uniform(1, 1.25), error.retry_after)
    console.warn(f"{error.cause} Trying again in {pause:.1f} s.")
    return pause


class Transfer:
    """Brings a file's bytes into a draft, and resumes only while the server still has the same file."""

    def __init__(self, data: Data, entry: cache.Entry, cancellation: Cancellation, quiet: bool) -> None:
        self.data = data
        self.entry = entry
        self._cancellation = cancellation
        self._quiet = quiet
        self._title = tokens.bare_url(data.url)
        self._token = tokens.read(data.token_env) if data.token_env else ""
        self.draft = entry.path / f"draft-{files.digest(self._title)}"  # an ETag means nothing at a mirror
        self._draft_record = f"{self.draft.name}.json"

    def receive(self, cached: Validators | None) -> Validators | None:
        """Fill the draft and return its validators, or None if the `cached` version is still the server's."""
        failures = furthest = 0
        while True:
            self._cancellation.check()
            try:
                return self._attempt(cached or {})
            except TransientError as error:
                self._cancellation.check()
                reached = self._resume_point()[0]
                failures = 1 if reached > furthest else failures + 1  # progress restarts the count
                furthest = max(furthest, reached)
                # With a copy to fall back on, a server that is down is not worth a long wait.
                has_fallback = cached is not None and isinstance(error, ServerDown)
                retries = min(1, self.data.retries) if has_fallback else self.data.retries
                if failures > retries or error.retry_after > LONGEST_RETRY_AFTER:
                    raise
                self._cancellation.check(announce_pause(error, failures))

    def decode(self, encoding: str, names: Sequence[str]) -> None:
        """Undo the encoding of the whole draft, unless `sha256` is that of the bytes as they came."""
        self.draft.with_name(self._draft_record).unlink(missing_ok=True)  # a decoded draft is never resumed
        if encoding and not (self.data.sha256 and files.sha256_of(self.draft) == self.data.sha256.lower()):
            encodings.undo(self.draft, encoding, names, self._title, self._cancellation)

    def discard(self) -> None:
        self.draft.unlink(missing_ok=True)
        self.draft.with_name(self._draft_record).unlink(missing_ok=True)

    def _attempt(self, cached: Validators) -> Validators | None:
        start, etag = self._resume_point()
        headers = {condition: cached[name] for name, condition in CONDITIONS.items() if name in cached}
        if "ETag" in cached:  # some servers let the date win, which misses a change within one second
            headers.pop("If-Modified-Since", None)
        if start:
            headers |= {"Range": f"bytes={start}-", "If-Range": etag}
        with http_client.Session() as session, self._get(session, headers) as response:
            if response.status_code not in EXPECTED_STATUSES:
                raise _describe_refusal(response, self.data, self._token or urlsplit(self.data.url).query)
            if response.status_code == 304 and cached.keys() & CONDITIONS.keys():
                return None
            validators = {name: response.headers[name] for name in CONDITIONS if name in response.headers}
            validators[encodings.HEADER] = response.headers.get(encodings.HEADER, "")
            if response.status_code == 200:
                self.discard()
                self.entry.write(validators, self._draft_record)
                length = response.headers.get("Content-Length", "")
                self._append_body(response, 0, int(length) if length.isdecimal() else None)
                return validators
            if not start:
                raise CitasksError(
                    f"{self._title} answered {response.status_code}, which was not asked for.", LATER
                )
            total = _total_if_it_continues(response.headers, start, etag)
            # A server may give one ETag to the plain file and to the compressed one.
            draft_encoding = self.entry.read(self._draft_record).get(encodings.HEADER, "")
            if total and validators[encodings.HEADER] == draft_encoding:
                self._append_body(response, start, total)
                return validators
        self.discard()
        return self._attempt(cached)

    def _get(self, session: http_client.Session, headers: Mapping[str, str]) -> "Response":
        """Follow redirects by hand, so that the token goes to no other server."""
        url = tokens.attach(self.data.url, self._token)
        # Ask for the stored bytes, as the length, the hash and the ranges are those of the file.
        options = {"headers": {**headers, "Accept-Encoding": "identity"}, "timeout": self.data.timeout}
        try:
            for _ in range(MOST_REDIRECTS):
                response = session.request("GET", url, stream=True, allow_redirects=False, **options)
                location = session.redirect_target(response)
                if not location:
                    return response
                response.close()
                url = tokens.for_redirect(urljoin(url, location), self.data.url, self._token)
            raise http_client.RequestFailed("TooManyRedirects")
        except http_client.Unreachable as error:
            raise ServerDown(f"Cannot reach {self._title}: {error.cause}.", LATER) from None
        except http_client.BadCertificate as error:
            raise CitasksError(
                f"Cannot download {self._title}: {error.cause}.",
                "If your network has its own certificate authority, name its file in REQUESTS_CA_BUNDLE.",
            ) from None
        except (http_client.RequestFailed, ValueError) as error:  # ValueError: a redirect to no valid URL
            reason = getattr(error, "cause", type(error).__name__)
            raise CitasksError(f"Cannot download {self._title}: {reason}.", LATER) from None

    def _resume_point(self) -> tuple[int, str]:
        """Return the draft's size and ETag. Only a strong ETag promises that ranges fit together."""
        etag = self.entry.read(self._draft_record).get("ETag", "")
        can_resume = etag and not etag.startswith("W/") and self.draft.exists()
        return (self.draft.stat().st_size, etag) if can_resume else (0, "")

    def _append_body(self, response: "Response", start: int, total: int | None) -> None:
        title = self._title
        files.check_space((total or start) - start, self.draft.parent, title)
        bar = (
            nullcontext(lambda amount: None) if self._quiet else console.progress(title, total, in_bytes=True)
        )
        beat = console.heartbeat(f"downloading {title}")
        of_total = f" of {total >> 20:,}" if total else ""
        with bar as advance, self.draft.open("ab") as file:
            advance(start)
            try:
                for chunk in http_client.read_body(response, CHUNK):
                    file.write(chunk)
                    self._cancellation.check()
                    advance(len(chunk))
                    if self._quiet or not console.is_terminal():
                        beat(f"{file.tell() >> 20:,}{of_total} MiB")
            except http_client.RequestFailed as error:
                raise TransientError(
                    f"The download of {title} was cut short: {error.cause}.", RESUME
                ) from None
            file.flush()
            os.fsync(file.fileno())
            if total is not None and file.tell() != total:
                cause = f"The download of {title} was cut short: {file.tell()} of {total} bytes came."
                raise TransientError(cause, RESUME)


def _total_if_it_continues(headers: Mapping[str, str], start: int, etag: str) -> int | None:
    """Return the file's size if the answer continues the draft. A server may have ignored If-Range."""
    match = re.fullmatch(rf"bytes {start}-\d+/(\d+)", headers.get("Content-Range", ""))
    return int(match[1]) if match and headers.get("ETag") == etag else None


def _describe_refusal(response: "Response", data: Data, query: str) -> CitasksError:
    code = response.headers.get("x-ms-error-code", "")
    answer = masking.mask(f"{response.status_code} {response.reason or ''}".strip().rstrip("."))
    if code:
        answer += f" ({masking.mask(code)})"
    cause = f"{tokens.bare_url(data.url)} answered {answer}."
    if response.status_code in TRANSIENT_STATUSES:
        error = ServerDown(cause, LATER)
        error.retry_after = _parse_retry_after(response.headers.get("Retry-After", ""))
        return error
    if expiry := tokens.expiry(query):
        return CitasksError(f"{cause} {expiry}", f"Put a valid token in {data.token_env or '`token-env`'}.")
    if data.token_env:
        return CitasksError(
            cause,
            f"Check `url`, that the token in {data.token_env} may read this file, "
            "and that the server's firewall admits this host.",
        )
    return CitasksError(cause, "Check `url`. If the file is private, name a token's variable in `token-env`.")


def _parse_retry_after(retry_after: str) -> float:
    from email.utils import parsedate_to_datetime

    with suppress(ValueError):
        if retry_after.isdecimal():
            return float(retry_after)
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    return 0
