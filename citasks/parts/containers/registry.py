"""A client for as much of the OCI registry API as an image cache needs, and the logins for it."""

import base64
import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urljoin, urlsplit

from citasks.core.base import http_client, masking, process
from citasks.core.base.errors import CitasksError, UsageError

if TYPE_CHECKING:
    from requests import PreparedRequest, Response

TIMEOUT = (15, 60)  # seconds to connect, and to wait for an answer
MANIFEST_TYPES = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)

_HOST = r"[\w-]+(?:\.[\w-]+)+(?::\d+)?|[\w-]+:\d+|localhost|\[[\da-f:]+\](?::\d+)?"
_SEGMENT = r"[a-z0-9]+(?:(?:\.|__?|-+)[a-z0-9]+)*"

DOCKER_HUB = "https://index.docker.io/v1/"  # the name under which docker stores docker.io
IDENTITY_TOKEN = "<token>"  # in place of a user: the secret is a token to trade for others


def is_on_loopback(image: str) -> bool:
    return re.match(r"(localhost|127(\.\d+){3}|\[::1\])(:\d+)?/", image) is not None


def children_of(manifest: Mapping[str, Any]) -> tuple[str, ...]:
    """Return the digests that an index lists, which it needs to stay whole."""
    return tuple(child["digest"] for child in manifest.get("manifests") or ())


@dataclass(frozen=True)
class Repository:
    host: str  # empty for one that is only on this machine
    name: str
    plain_http: bool

    @classmethod
    def parse(cls, text: str, plain_http: bool | None = None) -> "Repository":
        match = re.fullmatch(rf"(?:({_HOST})/)?({_SEGMENT}(?:/{_SEGMENT})*)", text)
        if not match:
            raise UsageError(
                f"{text!r} is not a repository.",
                'Write it in lower case and with no tag, as in "ghcr.io/acme/ci"; the tag is a digest.',
            )
        return cls(match[1] or "", match[2], is_on_loopback(text) if plain_http is None else plain_http)

    def __str__(self) -> str:
        return f"{self.host}/{self.name}".lstrip("/")


class Registry:
    """One repository on a registry. Whatever is not a clear answer raises."""

    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        host = "registry-1.docker.io" if repository.host == "docker.io" else repository.host
        self._base = f"{'http' if repository.plain_http else 'https'}://{host}/v2/{repository.name}/"
        self._session = http_client.Session()
        self._authorization = ""

    def __enter__(self) -> "Registry":
        return self

    def __exit__(self, *details: object) -> None:
        self._session.__exit__()

    def has(self, tag: str) -> bool:
        return self._call("HEAD", f"manifests/{tag}", may_lack=True).status_code != 404

    def tags(self) -> list[str]:
        tags: set[str] = set()
        pages = ["tags/list"]
        while True:
            response = self._call("GET", pages[-1])
            tags.update(self._parse_json(response).get("tags") or ())
            if "next" not in response.links:
                return sorted(tags)
            # Only the link's path is followed, so that our login goes to no other host.
            link = urlsplit(urljoin(response.url, response.links["next"]["url"]))
            page = f"{link.path}?{link.query}"
            if page in pages:
                raise CitasksError(f"The pages of tags of {self._repository} go in a circle.", "Try again.")
            pages.append(page)

    def manifest(self, reference: str) -> tuple[str, dict[str, Any]]:
        """Return a manifest's digest, and the manifest."""
        response = self._call("GET", f"manifests/{reference}")
        computed = f"sha256:{hashlib.sha256(response.content).hexdigest()}"
        return response.headers.get("Docker-Content-Digest", computed), self._parse_json(response)

    def children(self, reference: str) -> tuple[str, ...]:
        return children_of(self.manifest(reference)[1])

    def json_blob(self, digest: str) -> dict[str, Any]:
        return self._parse_json(self._call("GET", f"blobs/{digest}"))

    def delete(self, digest: str) -> None:
        """Delete a manifest, and with it every tag that points to it."""
        self._call("DELETE", f"manifests/{digest}", may_lack=True)

    def _call(self, method: str, path: str, *, may_lack: bool = False) -> "Response":
        url = urljoin(self._base, path)
        headers = {"Accept": ", ".join((*MANIFEST_TYPES, "application/json"))}
        response = self.send(method, url, self._authorization, headers=headers)
        if response.status_code == 401:
            self._authorization = self._answer_challenge(response.headers.get("WWW-Authenticate", ""))
            response = self.send(method, url, self._authorization, headers=headers)
        if response.ok or (may_lack and response.status_code == 404):
            return response
        raise self._describe_refusal(response)

    def _answer_challenge(self, challenge: str) -> str:
        """Make the Authorization header that a challenge asks for."""
        login = find_login(self._repository.host, self._repository.name)
        basic = f"Basic {login.basic}" if login else ""
        fields = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
        realm = fields.get("realm", "")
        schemes = ("https://", "http://") if self._repository.plain_http else ("https://",)
        if not (challenge.lower().startswith("bearer") and realm.startswith(schemes)):
            return basic
        wanted = {name: fields[name] for name in ("service", "scope") if name in fields}
        if login and login.user == IDENTITY_TOKEN:
            trade = {"grant_type": "refresh_token", "refresh_token": login.secret, "client_id": "citasks"}
            response = self.send("POST", realm, "", data={**wanted, **trade})
        else:
            response = self.send("GET", realm, basic, params=wanted)
        if not response.ok:
            raise self._describe_refusal(response)
        granted = self._parse_json(response)
        token = str(granted.get("token") or granted.get("access_token") or "")
        masking.add_secret(token)
        return f"Bearer {token}"

    def send(self, method: str, url: str, authorization: str, **options: Any) -> "Response":
        def sign(request: "PreparedRequest") -> "PreparedRequest":
            if authorization:  # as a plain header, it would lose to an entry in ~/.netrc
                request.headers["Authorization"] = authorization
            return request

        try:
            return self._session.request(method, url, auth=sign, timeout=TIMEOUT, **options)
        except http_client.RequestFailed as error:
            raise CitasksError(
                f"Cannot reach {urlsplit(url).netloc}: {error.cause}.",
                "Check the name and the network. A private CA goes in REQUESTS_CA_BUNDLE; "
                "a registry without TLS needs `plain-http = true`.",
            ) from None

    def _parse_json(self, response: "Response") -> dict[str, Any]:
        try:
            content = response.json()
        except ValueError:
            content = None
        if not isinstance(content, dict):
            raise CitasksError(
                f"{response.url.partition('?')[0]} did not answer as a registry does.",
                "Check the host in `image`, and any proxy on the way.",
            )
        return content

    def _describe_refusal(self, response: "Response") -> CitasksError:
        log_in = f"Run `docker login {self._repository.host}`, or podman's, with the rights for this."
        next_steps = {
            401: log_in,
            403: log_in,
            404: "Check the repository's name.",
            405: "Allow deletion in the registry's settings, or use its own retention rules.",
        }
        return CitasksError(
            f"The registry answered {response.status_code} {response.reason} "
            f"to {response.request.method} {response.url.partition('?')[0]}.",
            next_steps.get(response.status_code, "Try again later."),
        )


@dataclass(frozen=True)
class Login:
    user: str
    secret: str = field(repr=False)

    @property
    def basic(self) -> str:
        return base64.b64encode(f"{self.user}:{self.secret}".encode()).decode()


def find_login(host: str, name: str) -> Login | None:
    """Find the login that docker or podman has stored for the repository `name` on `host`."""
    for file in filter(os.path.isfile, _login_files()):
        try:
            login = _login_in(json.loads(file.read_bytes().strip() or "{}"), host, name)
        except (ValueError, KeyError, TypeError, AttributeError):
            raise CitasksError(f"Cannot read the logins in {file}.", "Delete it, and log in again.") from None
        if login:
            masking.add_secret(login.secret)
            masking.add_secret(login.basic)
            return login
    return None


def _login_files() -> Iterator[Path]:
    if chosen := os.environ.get("REGISTRY_AUTH_FILE"):
        yield Path(chosen)
    else:
        runtime = os.environ.get("XDG_RUNTIME_DIR")
        yield Path(f"{runtime}/containers" if runtime else f"/run/containers/{os.getuid()}") / "auth.json"
        yield Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "containers/auth.json"
    yield Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker") / "config.json"


def _login_in(stored: Mapping[str, Any], host: str, name: str) -> Login | None:
    server = DOCKER_HUB if host == "docker.io" else host
    helper = (stored.get("credHelpers") or {}).get(server) or stored.get("credsStore")
    login = _ask_helper(helper, server) if helper else None
    if login:
        return login
    # podman can store a login for a namespace, and the narrowest one wins.
    scopes = [f"{host}/{name}".rsplit("/", cut)[0] for cut in range(name.count("/") + 2)]
    for key in (*scopes, server, f"https://{host}", f"http://{host}"):
        entry = (stored.get("auths") or {}).get(key, {})
        if entry.get("identitytoken"):
            return Login(IDENTITY_TOKEN, entry["identitytoken"])
        if entry.get("auth"):
            user, secret = base64.b64decode(entry["auth"]).decode().split(":", 1)
            return Login(user, secret)
    return None


def _ask_helper(helper: str, server: str) -> Login | None:
    answer = process.run([f"docker-credential-{helper}", "get"], stdin=server, timeout=60, check=False)
    if not answer.ok:  # which is how a helper says that it has no such login
        return None
    found = json.loads(answer.stdout)
    return Login(found["Username"], found["Secret"]) if found["Secret"] else None
