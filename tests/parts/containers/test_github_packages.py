"""One server on loopback stands in for ghcr.io and for GitHub's Packages API."""

import base64
import json
import re
from urllib.parse import parse_qs, urlsplit

import pytest

from citasks.core.base.errors import CitasksError
from citasks.parts.containers import github_packages
from citasks.parts.containers.image_pruning import prune_images
from citasks.parts.containers.registry import Repository
from tests.parts.containers.test_pruning import day, ours, store_logins
from tests.parts.remote.services import serve

pytestmark = pytest.mark.quick

TOKEN = "ghp_0123456789"


class GitHub:
    def __init__(self):
        self.owners = "orgs"
        self.versions = {}  # by digest: tags, manifest
        self.deleted = []
        self.refused = {}  # the status of a deletion, by digest
        self.unlisted = set()  # tags that were pushed after the registry was asked

    def add(self, name, *tags, age=1, parts=()):
        listed = {"manifests": [{"digest": part} for part in parts]}
        self.versions[name] = (list(tags), listed if parts else {"config": {"digest": str(age)}})

    @property
    def left(self):
        return {name: each for name, each in self.versions.items() if name not in self.deleted}

    def answer(self, request):
        url = urlsplit(request.path)
        if url.path.startswith("/v2/acme/ml/ci/"):
            status, headers, body = self.as_registry(request.command, *url.path.split("/")[-2:])
        elif request.headers["Authorization"] != f"Bearer {TOKEN}":
            status, headers, body = 401, {}, {"message": "Bad credentials"}
        else:
            status, headers, body = self.as_api(request.command, url)
        return status, headers, b"" if status == 204 else json.dumps(body).encode()

    def as_registry(self, method, kind, reference):
        if method == "DELETE":
            return 405, {}, {}
        if kind == "tags":
            return (
                200,
                {},
                {"tags": list({t for tags, _ in self.left.values() for t in tags} - self.unlisted)},
            )
        if kind == "blobs":
            return 200, {}, {"created": day(30 - int(reference))}
        name = next(name for name, (tags, _) in self.left.items() if reference in (name, *tags))
        return 200, {"Docker-Content-Digest": name}, self.versions[name][1]

    def as_api(self, method, url):
        match = re.fullmatch(
            rf"/{self.owners}/acme/packages/container/ml%2Fci(/versions)?(?:/(\d+))?", url.path
        )
        ids = dict(enumerate(self.versions, 100))
        if not match or (match[2] and ids[int(match[2])] in self.deleted):
            return 404, {}, {"message": "Package not found."}
        if method == "DELETE":
            name = ids[int(match[2])]
            is_last = [each for each, (tags, _) in self.left.items() if tags] == [name]
            if status := 400 if is_last else self.refused.get(name):
                return status, {}, {"message": "Not this one."}
            self.deleted.append(name)
            return 204, {}, None
        if match[2] or not match[1]:
            return 200, {}, {}
        start = 3 * (int(parse_qs(url.query)["page"][0]) - 1)
        rows = [
            {"id": number, "name": name, "metadata": {"container": {"tags": self.left[name][0]}}}
            for number, name in ids.items()
            if name in self.left
        ]
        return (
            200,
            {"Link": f'<{url.path}>; rel="next"'} if rows[start + 3 :] else {},
            rows[start : start + 3],
        )

    def log_in(self, token):
        store_logins({"auths": {self.host: {"auth": base64.b64encode(f"me:{token}".encode()).decode()}}})

    def prune(self, keep=1, delete=True):
        prune_images(Repository.parse(f"{self.host}/acme/ml/ci"), keep, (), delete=delete)


@pytest.fixture
def github(monkeypatch):
    github = GitHub()
    with serve(github.answer) as github.host:
        monkeypatch.setattr(github_packages, "APIS", {github.host: f"http://{github.host}"})
        github.log_in(TOKEN)
        github.add("newest", ours(0), age=0)
        github.add("old", ours(1), ours(2))
        yield github


@pytest.mark.parametrize("owners", ["orgs", "users"])
def test_old_versions_go_with_the_parts_that_nothing_else_needs(github, owners, capsys):
    github.owners, github.unlisted = owners, {"just-released"}
    github.add("released", ours(3), "v1")
    github.add("retagged", ours(4), "just-released")
    for name in ("amd64", "shared", "by-digest", "stray"):
        github.add(name)
    github.add("stable", "stable", parts=["shared"])
    github.add("untagged-index", parts=["by-digest"])
    github.add("index", ours(5), parts=["amd64", "shared", "by-digest"])
    github.prune(delete=False)
    assert github.deleted == []
    github.prune()
    assert github.deleted == ["index", "amd64", "old"]
    said = capsys.readouterr().out
    assert "Deleted 3 of 8 tags" in said
    assert f"{ours(4)} was left alone" in said


def test_the_last_tagged_version_stays(github, capsys):
    github.prune(keep=0)
    assert github.deleted == ["old"]
    assert "GitHub does not delete the last" in capsys.readouterr().out


def test_a_version_that_github_keeps_stays_whole_and_the_others_go(github):
    github.add("amd64")
    github.add("index", ours(5), parts=["amd64"])
    github.refused["index"] = 400
    with pytest.raises(CitasksError, match=rf"{ours(5)} stays.*Not this one\.\n2 other tags"):
        github.prune()
    assert github.deleted == ["old"]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda github: store_logins({}), "(?s)none is stored.*delete:packages"),
        (lambda github: github.log_in("expired"), "(?s)401.*Bad credentials.*delete:packages"),
        (lambda github: github.refused.update(old=403), "(?s)403 to DELETE.*delete:packages"),
        (lambda github: github.refused.update(old=404), "(?s)404 to DELETE.*delete:packages"),
        (lambda github: github.refused.update(old=503), "(?s)503.*Try again later"),
        (lambda github: setattr(github, "owners", "nobody"), "no package ml/ci of acme"),
    ],
)
def test_a_refusal_names_its_cure(github, spoil, message):
    spoil(github)
    with pytest.raises(CitasksError, match=message):
        github.prune()
    assert github.deleted == []
