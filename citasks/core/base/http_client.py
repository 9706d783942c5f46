"""Sends every HTTP request, and turns a failure into an error that shows no URL and no secret."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from citasks.core.base import masking, network
from citasks.core.base.errors import CitasksError

if TYPE_CHECKING:
    from requests import Response
    from requests.adapters import HTTPAdapter


class RequestFailed(CitasksError):
    """No whole answer came. The cause is a phrase, such as "Connection refused", for the caller to place."""


class Unreachable(RequestFailed):
    """The connection failed, broke or timed out, so another attempt may succeed."""


class BadCertificate(RequestFailed):
    """The TLS handshake failed."""


class Session:
    """Keeps connections and cookies between requests. Without arguments, the environment's proxies apply."""

    def __init__(
        self,
        *,
        proxy: str = "",
        certificates: str = "",
        client_certificate: str = "",
        trusted: Sequence[str] = (),
    ) -> None:
        import requests  # only now, as a run that finds everything in the cache sends no request

        self._session = requests.Session()
        if trusted:
            self._session.mount("https://", _trusting(trusted))
        self._options: dict[str, Any] = {
            "proxies": {"all": proxy} if proxy else None,
            "verify": certificates or True,
            "cert": client_certificate or None,
        }

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *details: object) -> None:
        self._session.close()

    def request(self, method: str, url: str, **options: Any) -> "Response":
        """Send a request with the options of `requests`. An answer of any status is returned."""
        if network.is_off():
            raise Unreachable("CITASKS_OFFLINE or CITASKS_BUNDLE has switched the network off")
        with _plain_errors():
            return self._session.request(method, url, **self._options, **options)

    def redirect_target(self, response: "Response") -> str | None:
        with _plain_errors():
            return self._session.get_redirect_target(response)


def read_body(response: "Response", chunk_size: int, *, decode: bool = False) -> Iterator[bytes]:
    """Yield a streamed answer's bytes. Only with `decode` is a Content-Encoding undone."""
    with _plain_errors():
        yield from response.raw.stream(chunk_size, decode_content=decode)


def _trusting(hosts: Sequence[str]) -> "HTTPAdapter":
    """Accept any certificate from these hosts, as `trusted-host` does, but not from one they redirect to."""
    import urllib3
    from requests.adapters import HTTPAdapter

    urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
    trusted = {host.lower().removeprefix("https://").partition("/")[0] for host in hosts}

    class Adapter(HTTPAdapter):
        def send(self, request: Any, *arguments: Any, **options: Any) -> "Response":
            url = urlsplit(request.url)
            if trusted & {"*", url.hostname, f"{url.hostname}:{url.port or 443}"}:
                options["verify"] = False
            return super().send(request, *arguments, **options)

    return Adapter()


@contextmanager
def _plain_errors() -> Iterator[None]:
    import requests
    import urllib3

    try:
        yield
    except requests.exceptions.SSLError as error:
        raise BadCertificate(_reason(error)) from None
    except (requests.ConnectionError, requests.Timeout, urllib3.exceptions.HTTPError) as error:
        raise Unreachable(_reason(error)) from None
    except (OSError, ValueError) as error:
        raise RequestFailed(type(error).__name__) from None


def _reason(error: BaseException) -> str:
    """Describe the innermost error. The outer ones quote the URL, which may hold a token."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return masking.mask(re.sub(r"\?\S+", "", text)).rstrip(".")
