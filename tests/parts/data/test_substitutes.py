import hashlib
import io
import zipfile

import pytest

from citasks.core.archives import substitutes
from citasks.core.archives.unpack import unpack
from citasks.core.base.errors import CitasksError
from citasks.parts.data.fetch import fetch
from citasks.parts.data.keys import Data
from tests.parts.data.servers import tree

pytestmark = pytest.mark.quick

LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:%064d\nsize 104857600\n" % 7
DVC = b"outs:\n- md5: a304afb96060aad90176268345e10355\n  size: 14445097\n  path: model.pt\n"
PAGE = b"<!DOCTYPE html>\n<html><body>Sign in</body></html>"
S3 = b'<?xml version="1.0"?>\n<Error><Code>AccessDenied</Code><RequestId>7</RequestId></Error>'


@pytest.fixture(params=["local", "remote"])
def fetched(request, web, tmp_path):
    def fetch_tree(name, content, **keys):
        web.body = content
        (tmp_path / name).write_bytes(content)
        url = name if request.param == "local" else f"{web.url}/{name}"
        return tree(fetch(Data("weights", url, "weights", **keys), tmp_path, quiet=True))

    return fetch_tree


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("model.pt", LFS, "a Git LFS pointer"),
        ("model.zip", LFS.replace(b"\n", b"\r\n"), "a Git LFS pointer"),
        ("model.pt", b"/annex/objects/SHA256E-s104857600--ab12.pt\n", "a git-annex pointer"),
        ("model.pt", b"../.git/annex/objects/Xk/9q/MD5E-s9--ab12.pt/MD5E-s9--ab12.pt", "a git-annex pointer"),
        ("model.pt", DVC, "a DVC pointer"),
        ("model.pt", PAGE, "an HTML page"),
        ("labels.xml", S3, "XML error"),
        ("model.pt", b"\xef\xbb\xbf<Error><Code>BlobNotFound</Code></Error>", "XML error"),
        ("models", b"<ListBucketResult><Name>models</Name></ListBucketResult>", "a bucket's listing"),
    ],
)
@pytest.mark.parametrize("sha256", [None, "0" * 64])
def test_what_only_stands_for_the_file_is_refused_by_name(fetched, tmp_path, name, content, cause, sha256):
    with pytest.raises(CitasksError, match=cause):
        fetched(name, content, sha256=sha256)
    assert not (tmp_path / "weights").exists()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("model.pt.dvc", DVC),
        ("page.html", PAGE),
        ("errors.xml", b"<Error><Code>7</Code></Error>"),
        ("notes.txt", b"A pointer starts with " + LFS),
    ],
)
def test_a_real_file_of_such_a_type_is_fetched(fetched, name, content):
    assert fetched(name, content) == {name: content}


def zipped(content):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as writer:
        writer.writestr("model.pt", content)
    return archive.getvalue()


def test_a_pointer_in_an_archive_is_refused_each_time(fetched):
    archive = zipped(LFS)
    for _ in range(2):
        with pytest.raises(CitasksError, match=r"model\.pt in .* a Git LFS pointer"):
            fetched("a.zip", archive)
    assert fetched("a.zip", archive, sha256=hashlib.sha256(archive).hexdigest()) == {"model.pt": LFS}


def test_an_archive_may_hold_a_page(fetched):
    assert fetched("a.zip", zipped(PAGE)) == {"model.pt": PAGE}


def test_a_hash_vouches_for_any_content(fetched):
    assert fetched("a.pt", LFS, sha256=hashlib.sha256(LFS).hexdigest()) == {"a.pt": LFS}


def test_a_pointer_that_an_earlier_release_kept_is_refused(fetched, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr(substitutes, "SUBSTITUTES", ())
        assert fetched("model.pt", LFS) == {"model.pt": LFS}
    with pytest.raises(CitasksError, match="Git LFS pointer"):
        fetched("model.pt", LFS)


def test_an_annexed_link_without_its_content_and_an_sdk_that_is_a_pointer_are_named(tmp_path):
    (tmp_path / "a.pt").symlink_to(".git/annex/objects/Xk/9q/key/key")
    with pytest.raises(CitasksError, match="git annex get"):
        fetch(Data("weights", "a.pt", "weights"), tmp_path)
    (tmp_path / "sdk.tar.gz").write_bytes(LFS)
    with pytest.raises(CitasksError, match="is a Git LFS pointer"):
        unpack(tmp_path / "sdk.tar.gz", tmp_path / "sdk")
