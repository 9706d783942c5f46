"""Deletes images through GitHub's Packages API, since its registry refuses to delete a manifest."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from itertools import count
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import quote

from citasks.core.base import masking
from citasks.core.base.errors import CitasksError
from citasks.parts.containers.registry import Registry, Repository, find_login

if TYPE_CHECKING:
    from requests import Response

APIS = {"ghcr.io": "https://api.github.com"}  # by the registry's host
HEADERS = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
RIGHTS = (
    "Log in to the registry with a classic token that has read:packages and delete:packages, "
    "or with the GITHUB_TOKEN of a repository that is an admin of the package."
)


class Version(NamedTuple):
    """What GitHub calls a manifest. Deleting it takes all its tags."""

    id: int
    tags: frozenset[str]


def delete(registry: Registry, repository: Repository, doomed: set[str]) -> set[str]:
    """Delete the images that have only these tags, and return the tags that went.

    GitHub collects no garbage, so the children of a multi-platform index go too, unless another lists them.
    """
    package = _Package(registry, repository)
    versions = package.versions()
    # One that has another tag by now stays.
    going = {digest for digest, version in versions.items() if version.tags and version.tags <= doomed}
    children = {digest: registry.children(digest) for digest in versions}
    going |= {
        child for child in _find_children(going, children) if child in versions and not versions[child].tags
    }
    going -= _find_children(versions.keys() - going, children)
    gone: set[str] = set()
    refusals = []
    while going:  # an index goes before its children, so that no failure leaves a tag that cannot be pulled
        digest = min(going - _find_children(going, children))
        going.remove(digest)
        if refusal := package.delete(versions[digest]):
            refusals.append(f"{', '.join(sorted(versions[digest].tags)) or digest} stays. {refusal}")
            going -= _find_children([digest], children)
        else:
            gone |= versions[digest].tags
    if refusals:
        raise CitasksError(
            "\n".join([*refusals, f"{len(gone)} other tags of {repository} were deleted."]),
            "Only GitHub's support can delete a public version that has over 5,000 downloads.",
        )
    return gone


def _find_children(digests: Collection[str], children: Mapping[str, tuple[str, ...]]) -> set[str]:
    """Find all that these manifests list, at any depth."""
    found = {child for digest in digests for child in children.get(digest, ())}
    return found | _find_children(found, children) if found else found


class _Package:
    def __init__(self, registry: Registry, repository: Repository) -> None:
        login = find_login(repository.host, repository.name)
        if not login:
            raise CitasksError(f"Deleting from {repository.host} takes a login, and none is stored.", RIGHTS)
        self._registry, self._authorization = registry, f"Bearer {login.secret}"
        owner, _, name = repository.name.partition("/")
        for kind in ("orgs", "users"):  # an image's name does not tell which its owner is
            self._url = f"{APIS[repository.host]}/{kind}/{owner}/packages/container/{quote(name, safe='')}"
            if self._call("GET", "", 404).ok:
                return
        raise CitasksError(f"GitHub shows this login no package {name} of {owner}.", RIGHTS)

    def versions(self) -> dict[str, Version]:
        """List all versions by digest. The pages are counted here, so that the token follows no link."""
        found: dict[str, Version] = {}
        for page in count(1):
            response = self._call("GET", f"/versions?per_page=100&page={page}")
            known_before = len(found)
            try:
                for entry in response.json():
                    tags = frozenset(entry["metadata"]["container"]["tags"])
                    found[entry["name"]] = Version(int(entry["id"]), tags)
            except (ValueError, LookupError, TypeError):
                raise CitasksError(
                    f"{self._url} did not answer as GitHub does.", "Check any proxy on the way."
                ) from None
            if "next" not in response.links:
                break
            if len(found) == known_before:
                raise CitasksError(f"The pages of {self._url} go in a circle.", "Try again.")
        return found

    def delete(self, version: Version) -> str:
        """Delete a version, or return why GitHub keeps this one."""
        path = f"/versions/{version.id}"
        response = self._call("DELETE", path, 400, 404)
        # A 404 means that another job was quicker, or that the login may only read.
        if response.status_code == 404 and self._call("GET", path, 404).ok:
            raise CitasksError(_describe_answer(response), RIGHTS)
        return _describe_answer(response) if response.status_code == 400 else ""

    def _call(self, method: str, path: str, *expected: int) -> "Response":
        response = self._registry.send(method, self._url + path, self._authorization, headers=HEADERS)
        if response.ok or response.status_code in expected:
            return response
        is_limited = response.headers.get("X-RateLimit-Remaining") == "0" or "Retry-After" in response.headers
        lacks_rights = response.status_code in (401, 403, 404) and not is_limited
        raise CitasksError(_describe_answer(response), RIGHTS if lacks_rights else "Try again later.")


def _describe_answer(response: "Response") -> str:
    message = response.reason
    with suppress(ValueError, LookupError, TypeError):
        message = str(response.json()["message"])[:300]
    request = f"{response.request.method} {response.url.partition('?')[0]}"
    return masking.mask(f"GitHub answered {response.status_code} to {request}: {message.rstrip('.')}.")
