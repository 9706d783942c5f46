import base64
import hashlib
import json
import os
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
import requests

from citasks.core.base.errors import CitasksError
from citasks.parts.containers.registry import Login, Registry, Repository, find_login
from tests.parts.remote.services import PASSWORD, run_registry, serve
from tests.workspace import need

OCI = "application/vnd.oci.image"


def ours(number):
    return f"citasks-{number:032x}"


def put(host, tag, manifest, repository="ci"):
    body = json.dumps({"schemaVersion": 2, **manifest}).encode()
    headers = {"Content-Type": manifest["mediaType"]}
    response = requests.put(f"http://{host}/v2/{repository}/manifests/{tag}", body, headers=headers)
    response.raise_for_status()
    digest = response.headers["Docker-Content-Digest"]
    return {"mediaType": manifest["mediaType"], "digest": digest, "size": len(body)}


def push(host, tag, created, repository="ci"):
    """An image with no layers. Those of one date have one digest."""
    config = json.dumps({"created": created}).encode()
    digest = f"sha256:{hashlib.sha256(config).hexdigest()}"
    upload = requests.post(f"http://{host}/v2/{repository}/blobs/uploads/").headers["Location"]
    requests.put(upload, config, params={"digest": digest}).raise_for_status()
    described = {"mediaType": f"{OCI}.config.v1+json", "digest": digest, "size": len(config)}
    manifest = {"mediaType": f"{OCI}.manifest.v1+json", "config": described, "layers": []}
    return put(host, tag, manifest, repository)


def push_index(host, tag, parts):
    put(host, tag, {"mediaType": f"{OCI}.index.v1+json", "manifests": parts})


def day(number):
    return f"2024-01-{number:02}T10:00:00.123456789Z"


def tags(host, repository="ci"):
    return set(requests.get(f"http://{host}/v2/{repository}/tags/list").json()["tags"] or ())


def store_logins(content):
    Path(os.environ["REGISTRY_AUTH_FILE"]).write_text(json.dumps(content))


def test_only_delete_deletes_and_the_newest_stay(workspace, registry):
    for number, created in enumerate([day(3), day(1), "2024-01-04T01:00:00+09:00", day(2)]):
        push(registry, ours(number), created)
    push(registry, ours(1), day(1), repository="ci/other")
    command = ["prune-images", f"--image={registry}/ci", "--keep=2"]

    assert "Would delete 2 of 4" in workspace.invoke(*command).expect(0).stdout
    workspace.invoke(*command, "--delete", "--dry-run").expect(0)
    assert len(tags(registry)) == 4

    assert "Deleted 2 of 4" in workspace.invoke(*command, "--delete").expect(0).stdout
    assert tags(registry) == {ours(0), ours(2)}
    assert tags(registry, "ci/other") == {ours(1)}


def test_whatever_shares_a_digest_with_a_kept_or_foreign_tag_stays(workspace, registry):
    for name, created in {ours(1): day(9), ours(2): day(9), ours(3): day(1), "release": day(1)}.items():
        push(registry, name, created)
    push_index(registry, "multi-arch", [push(registry, ours(4), day(2))])
    push(registry, ours(5), None)
    push(registry, "citasks-by-hand", day(3))
    staying = tags(registry)
    push_index(registry, ours(6), [push(registry, ours(7), day(4))])

    ran = workspace.invoke("prune-images", f"--image={registry}/ci", "--keep=1", "--delete").expect(0)
    assert tags(registry) == staying
    assert "shares a digest with release" in ran.stdout


def test_the_image_that_this_checkout_needs_stays_however_old(workspace, podman, registry):
    workspace.write({"docker/Dockerfile": "FROM scratch\nCOPY . /\n"})
    workspace.configure(f"""
        [tool.citasks.container]
        engine = "podman"
        image = "{registry}/ci"
        dockerfile = "docker/Dockerfile"
    """)
    workspace.invoke("build-image").expect(0)
    workspace.write({"docker/more": "x"})
    needed = workspace.invoke("build-image").expect(0).stdout.split(":")[-1].strip()
    assert len(tags(registry)) == 2
    workspace.invoke("prune-images", "--keep=0", "--delete").expect(0)
    assert tags(registry) == {needed}


def test_tags_on_later_pages_count(workspace, registry):
    def paging(request):
        """Debian's registry sends all tags at once, so this stands before it and sends two at a time."""
        url = urlsplit(request.path)
        if url.path.endswith("/tags/list"):
            left = sorted(tag for tag in tags(registry) if tag > parse_qs(url.query).get("last", [""])[0])
            link = {"Link": f'<{url.path}?n=2&last={left[1]}>; rel="next"'} if len(left) > 2 else {}
            return 200, link, json.dumps({"tags": left[:2]}).encode()
        headers = {"Accept": request.headers["Accept"]}
        response = requests.request(request.command, f"http://{registry}{request.path}", headers=headers)
        return response.status_code, {}, response.content

    for number in range(1, 6):
        push(registry, ours(number), day(number))
    push(registry, "stable", day(1))
    with serve(paging) as front:
        workspace.invoke("prune-images", f"--image={front}/ci", "--keep=1", "--delete").expect(0)
    assert tags(registry) == {ours(1), ours(5), "stable"}


def test_a_registry_that_forbids_deletion_is_an_error(workspace, tmp_path):
    need("docker-registry")
    with run_registry(tmp_path / "registry", delete=False) as host:
        push(host, ours(1), day(1))
        ran = workspace.invoke("prune-images", f"--image={host}/ci", "--keep=0", "--delete").expect(1)
    assert "Allow deletion" in ran.stderr


@pytest.mark.parametrize(
    ("entry", "proof"),
    [
        ({"auth": base64.b64encode(b"ci:pass:word").decode()}, "Basic Y2k6cGFzczp3b3Jk"),
        ({"identitytoken": PASSWORD}, f"refresh_token={PASSWORD}"),
    ],
)
def test_a_login_is_traded_for_a_token_where_the_registry_asks(tmp_path, entry, proof):
    def grant(request):
        body = request.rfile.read(int(request.headers.get("Content-Length", 0))).decode()
        asked.append(f"{request.path} {request.headers} {body}")
        return 200, {}, b'{"access_token": "granted"}'

    need("docker-registry")
    asked = []
    with serve(grant) as issuer:
        auth = {"silly": {"realm": f"http://{issuer}/token", "service": "test"}}  # takes any token
        with run_registry(tmp_path / "registry", auth=auth) as host:
            store_logins({"auths": {host: entry}})
            with Registry(Repository.parse(f"{host}/ci")) as registry:
                assert not registry.has(ours(1))
    assert proof in asked[0]
    assert "scope=repository%3Aci%3Apull" in asked[0]


@pytest.mark.parametrize("status", [403, 429, 503])
def test_only_a_404_means_that_a_tag_is_absent(status):
    with (
        serve(lambda request: (status, {}, b"")) as host,
        Registry(Repository.parse(f"{host}/ci")) as registry,
        pytest.raises(CitasksError, match=f"answered {status}"),
    ):
        registry.has(ours(1))


def test_the_narrowest_stored_login_wins():
    entries = {"example.com": b"wide:1111", "example.com/team": b"narrow:2222"}
    store_logins({"auths": {key: {"auth": base64.b64encode(text).decode()} for key, text in entries.items()}})
    assert find_login("example.com", "team/ci") == Login("narrow", "2222")
    assert find_login("example.com", "teammate/ci") == Login("wide", "1111")
    assert find_login("example.org", "team/ci") is None


def test_a_credential_helper_is_asked(workspace, monkeypatch):
    answer = "import json; print(json.dumps({'Username': input(), 'Secret': 'from-helper'}))"
    workspace.stand_in("docker-credential-vault", answer)
    monkeypatch.setenv("PATH", workspace.env["PATH"])
    store_logins({"credHelpers": {"example.com": "vault"}})
    assert find_login("example.com", "ci") == Login("example.com", "from-helper")


def test_a_damaged_file_of_logins_is_named():
    store_logins({"auths": {"example.com": {"auth": "no base64"}}})
    with pytest.raises(CitasksError, match="Cannot read the logins"):
        find_login("example.com", "ci")


def test_a_repository_on_no_registry_is_refused(workspace):
    assert "names no registry" in workspace.invoke("prune-images", "--image=team/ci").expect(2).stderr
