import hashlib
import random
import re
import shutil
import ssl
import subprocess
import sys
import time
from urllib.parse import quote

import pytest

from citasks.core.base.errors import CitasksError
from citasks.parts.data.fetch import fetch
from citasks.parts.data.keys import Data
from tests.parts.data.servers import Web, tarred, tree, zipped
from tests.workspace import BIN, finish, need, wait_until

FILES = {"checkpoints/1.0/model.ckpt": random.Random(1).randbytes(300_000)}
NEWER = {"checkpoints/1.1/model.ckpt": random.Random(2).randbytes(300_000), **FILES}
ARCHIVE = zipped(FILES)
SHA256 = hashlib.sha256(ARCHIVE).hexdigest()
TOKEN = "sv=2019-12-12&sp=r&sig=pl4nted%2Bs3cret%3D"


@pytest.fixture
def fetched(web, tmp_path):
    web.body = ARCHIVE

    def fetch_tree(url="/checkpoints.zip", **keys):
        data = Data("legacy", web.url + url if url.startswith("/") else url, "legacy", **keys)
        return tree(fetch(data, tmp_path / "project", quiet=True))

    return fetch_tree


def cached_bytes(tmp_path):
    return sum(len(content) for name, content in tree(tmp_path / "cache").items() if "." not in name)


def cut(request):
    request.serve(stop_after=70_000)


def status(code, **headers):
    return lambda request: request.answer(code, {name.replace("_", "-"): headers[name] for name in headers})


def configure(workspace, url, extra=""):
    workspace.configure(f'[tool.citasks.data.legacy]\nurl = "{url}"\ninto = "legacy"\n{extra}')


def test_a_hit_by_hash_needs_no_network_no_token_and_no_requests(workspace, web):
    web.body = ARCHIVE
    configure(workspace, f"{web.url}/a.zip", f'sha256 = "{SHA256.upper()}"\ntoken-env = "SAS"')
    workspace.invoke("fetch-data", env={"SAS": TOKEN}).expect(0)
    shutil.rmtree(workspace.root / "legacy")
    ran = workspace.run(sys.executable, "-X", "importtime", BIN / "invoke", "fetch-data").expect(0)
    assert (tree(workspace.root / "legacy"), web.statuses()) == (FILES, [200])
    assert "citasks.parts.data.fetch" in ran.stderr and "urllib3" not in ran.stderr


def test_without_a_hash_the_server_is_asked_and_a_grown_archive_arrives(fetched, web, tmp_path):
    assert fetched() == fetched() == FILES
    web.body = zipped(NEWER)
    assert fetched() == NEWER
    assert (web.statuses(), cached_bytes(tmp_path)) == ([200, 304, 200], len(web.body))


def test_a_server_with_only_dates_is_asked_by_date(fetched, web):
    date = "Wed, 13 Jul 2022 10:00:00 GMT"
    web.script = [lambda request: request.answer(200, {"Last-Modified": date}, ARCHIVE), status(304)]
    assert fetched() == fetched() == FILES
    assert web.requests[1].headers["If-Modified-Since"] == date


def test_a_server_that_is_down_leaves_the_cached_copy_but_a_refusal_does_not(fetched, web, capsys):
    fetched()
    web.script = [status(404)]
    with pytest.raises(CitasksError, match="404"):
        fetched()
    web.stop()
    assert fetched() == FILES
    assert "Connection refused. Using the cached copy" in capsys.readouterr().err
    with pytest.raises(CitasksError, match="Cannot reach"):
        fetched("/other.zip")


def test_a_corrupted_cache_is_downloaded_again(fetched, web, tmp_path):
    fetched(sha256=SHA256)
    next((tmp_path / "cache").rglob(SHA256)).write_bytes(zipped({"other": b""}))
    assert (fetched(sha256=SHA256), web.statuses()) == (FILES, [200, 200])


def test_busy_answers_are_retried_and_retry_after_is_honoured(fetched, web):
    web.script = [status(503), status(429, Retry_After="1"), status(502, Retry_After="nonsense")]
    started = time.monotonic()
    assert fetched() == FILES
    assert time.monotonic() - started >= 1
    web.script = [status(503)] * 3
    with pytest.raises(CitasksError, match="503"):
        fetched("/other.zip", retries=2)
    assert web.statuses() == [503, 429, 502, 200, 503, 503, 503]


def test_a_download_that_stalls_or_is_cut_resumes_as_long_as_it_makes_headway(fetched, web):
    web.script = [lambda request: (cut(request), time.sleep(5)), cut, cut]
    assert fetched(timeout=1, retries=1) == FILES
    assert web.statuses() == [200, 206, 206, 206]


@pytest.mark.parametrize("honour_if_range", [True, False])
def test_a_file_that_changes_between_two_ranges_is_not_spliced(fetched, web, honour_if_range):
    def changed(request):
        web.body = zipped(NEWER)
        request.serve(honour_if_range=honour_if_range)

    web.script = [cut, changed]
    assert fetched() == NEWER


@pytest.mark.parametrize("etag_form", ['W/"{}"', ""])
def test_without_a_strong_etag_a_cut_download_starts_again(fetched, web, etag_form):
    web.etag_form, web.script = etag_form, [cut]
    assert (fetched(), web.requests[1].headers["Range"]) == (FILES, None)


@pytest.mark.parametrize(
    ("body", "keys", "message"),
    [
        (ARCHIVE, {"sha256": "0" * 64}, f"has the SHA-256 {SHA256}"),
        (b"\n<!DOCTYPE html><form>Sign in", {}, "HTML page"),
        (b'<?xml version="1.0"?>\n<html>', {"filename": "model.pt"}, "HTML page"),
        (b"", {"filename": "model.pt"}, "gave nothing"),
        (ARCHIVE[:-100], {}, "damaged"),
    ],
    ids=["hash", "login", "xhtml", "empty", "truncated"],
)
def test_a_wrong_body_is_an_error_and_is_not_cached(fetched, web, tmp_path, body, keys, message):
    web.body = body
    with pytest.raises(CitasksError, match=message):
        fetched(**keys)
    assert cached_bytes(tmp_path) == 0 and not (tmp_path / "project").exists()


def test_a_newer_version_that_is_cut_short_is_an_error_and_the_next_run_resumes(fetched, web):
    fetched()
    web.body, web.script = zipped(NEWER), [cut]
    with pytest.raises(CitasksError, match="cut short"):
        fetched(retries=0)
    assert (fetched(), web.statuses()) == (NEWER, [200, 200, 206])


@pytest.mark.parametrize(
    ("url", "keys", "expected"),
    [
        ("/my%20model.pt?download=1", {}, {"my model.pt": ARCHIVE}),
        ("/download?id=3", {}, FILES),
        ("/get.php", {"unpack": True}, FILES),
        ("/a.zip", {"unpack": False}, {"a.zip": ARCHIVE}),
        ("/download", {"filename": "b.npz"}, {"b.npz": ARCHIVE}),
    ],
)
def test_the_name_decides_whether_a_zip_is_an_archive(fetched, url, keys, expected):
    assert fetched(url, **keys) == expected


def test_a_local_archive_is_checked_and_unpacked(fetched, tmp_path):
    with pytest.raises(CitasksError, match="there is no"):
        fetched("a.tgz")
    (tmp_path / "project").mkdir()
    (tmp_path / "project/a.tgz").write_bytes(tarred(FILES, "gz"))
    assert fetched("a.tgz") == fetched((tmp_path / "project/a.tgz").as_uri()) == FILES
    with pytest.raises(CitasksError, match="SHA-256"):
        fetched("a.tgz", sha256=SHA256)


def test_a_proxy_is_used(fetched, web, monkeypatch):
    with Web() as proxy:
        proxy.body = zipped(NEWER)
        monkeypatch.setenv("http_proxy", proxy.url)
        assert (fetched(), proxy.requests[0].path) == (NEWER, f"{web.url}/checkpoints.zip")


def test_an_unknown_certificate_is_refused_until_the_bundle_names_it(fetched, tmp_path, monkeypatch):
    need("openssl")
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert"
    names = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*make.split(), *names], cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    with Web(tls) as server:
        server.body = ARCHIVE
        with pytest.raises(CitasksError, match="REQUESTS_CA_BUNDLE"):
            fetched(f"{server.url}/a.zip")
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "cert"))
        assert fetched(f"{server.url}/a.zip") == FILES


def test_a_token_joins_the_query_and_is_no_part_of_the_cache_key(fetched, web, monkeypatch):
    for token in (f"?{TOKEN}", "sv=1&sig=renewed"):
        monkeypatch.setenv("SAS", token)
        fetched("/a.zip?snapshot=2020-01-01T00%3A00", token_env="SAS")
    assert web.requests[0].path == f"/a.zip?snapshot=2020-01-01T00%3A00&{TOKEN}"
    assert web.statuses() == [200, 304]


def test_secrets_written_into_the_url_are_sent_but_not_shown(fetched, web):
    web.script = [status(403)]
    with pytest.raises(CitasksError) as caught:
        fetched(web.url.replace("//", "//me:pl4nted@") + f"/a.zip?v=1&se=2021-07-01&{TOKEN}")
    assert caught.value.cause.startswith(f"{web.url}/a.zip?v=1 answered 403 Forbidden. The SAS token expired")
    assert web.requests[0].path.endswith(TOKEN) and web.requests[0].headers["Authorization"]


def test_a_token_follows_a_redirect_only_on_its_own_server(fetched, web, monkeypatch):
    monkeypatch.setenv("SAS", TOKEN)
    with Web() as other:
        other.body = ARCHIVE
        web.script = [status(302, Location="/moved.zip"), status(307, Location=f"{other.url}/a?x=1&{TOKEN}")]
        web.script += [status(302, Location=f"{other.url}/b?sv=2019-12-12&sig=its-own")]
        web.script += [status(302, Location=f"{other.url}/login?back={quote(TOKEN)}")]
        assert fetched(token_env="SAS") == fetched("/b.zip", token_env="SAS") == FILES
        with pytest.raises(CitasksError, match="with the token in the address"):
            fetched("/c.zip", token_env="SAS")
    assert web.requests[1].path == f"/moved.zip?{TOKEN}"
    assert [request.path for request in other.requests] == ["/a?x=1", "/b?sv=2019-12-12&sig=its-own"]


@pytest.mark.parametrize(
    ("value", "cause"), [("", "unset"), ("$(sas)", "did not expand"), ("abcdef", "query")]
)
def test_a_variable_without_a_token_is_named_as_the_cause(fetched, web, monkeypatch, value, cause):
    monkeypatch.setenv("SAS", value)
    with pytest.raises(CitasksError, match=f"SAS .*{cause}"):
        fetched(token_env="SAS")
    assert web.requests == []


def test_azure_blobs_with_a_wrong_an_expired_and_a_valid_token(fetched, azurite, monkeypatch):
    url = azurite.put("checkpoints.zip", ARCHIVE)
    failures = {
        re.sub("sig=....", "sig=AAAA", azurite.token()): r"(?s)403.*token in SAS may read",
        azurite.token("2021-07-01T12:30:00Z"): r"403.*expired on 2021-07-01 at 12:30 UTC",
    }
    for token, message in failures.items():
        monkeypatch.setenv("SAS", token)
        with pytest.raises(CitasksError, match=message):
            fetched(url, token_env="SAS")
    monkeypatch.setenv("SAS", azurite.token())
    assert fetched(url, token_env="SAS") == fetched(url, token_env="SAS") == FILES
    azurite.put("checkpoints.zip", zipped(NEWER))
    assert fetched(url, token_env="SAS") == NEWER


def test_eight_at_once_download_once(workspace, web):
    web.body, web.pause = ARCHIVE, 0.05
    configure(workspace, f"{web.url}/a.zip")
    for child in [workspace.start(BIN / "invoke", "fetch-data") for _ in range(8)]:
        finish(child).expect(0)
    assert (web.statuses().count(200), tree(workspace.root / "legacy")) == (1, FILES)


def test_fetch_data_fills_placeholders_for_the_cells_that_use_the_data(workspace, web):
    web.body = ARCHIVE
    workspace.configure(f"""
        [tool.citasks]
        matrix = [{{ variant = ["a", "b"] }}, {{ variant = "c", only-suites = ["plain"] }}]
        suites.plain = {{ command = "true", data = [] }}
        suites.legacy = {{ command = "true", data = ["legacy"] }}
        data.broken = {{ url = "absent.zip", into = "broken" }}
        data.legacy = {{ url = "{web.url}/{{variant}}.zip", into = "legacy/{{variant}}" }}
    """)
    assert "/b.zip" in workspace.invoke("fetch-data", "--name", "legacy", "--dry-run").expect(0).stdout
    assert "Did you mean 'legacy'" in workspace.invoke("fetch-data", "--name", "legasy").expect(2).stderr
    assert web.requests == [] and not (workspace.root / "legacy").exists()
    assert "Failed: broken." in workspace.invoke("fetch-data").expect(1).stderr
    assert [request.path for request in web.requests] == ["/a.zip", "/b.zip"]
    assert tree(workspace.root / "legacy/b") == FILES


def test_being_killed_at_any_moment_leaves_nothing_that_passes_for_complete(fetched, workspace, web):
    chance = random.Random(6)
    configure(workspace, f"{web.url}/checkpoints.zip")
    interrupted = 0
    for version in range(8):
        files = {f"{number % 9}/{number}": chance.randbytes(2000) for number in range(300)}
        web.body, web.pause = tarred(files, "gz"), 0.005
        first = workspace.root / "legacy/0/0"
        web.requests.clear()
        child = workspace.start(BIN / "invoke", "fetch-data")
        if version % 2:  # during the unpacking
            wait_until(lambda: first.read_bytes() == files["0/0"])  # noqa: B023
        else:
            wait_until(lambda: web.requests)
        time.sleep(chance.uniform(0, 0.01 if version % 2 else 0.1))
        child.kill()
        finish(child)
        interrupted += tree(workspace.root / "legacy") != files
        found = fetched()  # pytest would take hours to show the difference of two such tables
        assert [name for name in {*found, *files} if found.get(name) != files.get(name)] == []
    assert interrupted >= 1
