"""A download arrives as the file that was published, whatever Content-Encoding it is sent with."""

import gzip
import hashlib
import json
import random
import zlib

import pytest

from citasks.core.base.errors import CitasksError
from citasks.parts.data.fetch import fetch
from citasks.parts.data.keys import Data
from tests.parts.data.servers import tarred, tree

pytestmark = pytest.mark.quick

PLAIN = random.Random(1).randbytes(200_000) + bytes(3_000_000)
GZIPPED = gzip.compress(PLAIN)
RAW_DEFLATE = zlib.compress(PLAIN)[2:-4]
ARCHIVE = tarred({"set.bin": PLAIN}, "gz")


@pytest.fixture
def fetched(web, tmp_path):
    def fetch_tree(name="set.bin", published=None):
        sha256 = published and hashlib.sha256(published).hexdigest()
        return tree(fetch(Data("set", f"{web.url}/{name}", "set", sha256=sha256), tmp_path / "p", quiet=True))

    return fetch_tree


@pytest.mark.parametrize("published", [None, PLAIN], ids=["no hash", "hash"])
@pytest.mark.parametrize(
    ("encoding", "body"),
    [
        ("gzip", GZIPPED),
        ("X-Gzip", GZIPPED),
        ("gzip,aws-chunked", GZIPPED),
        ("deflate", zlib.compress(PLAIN)),
        ("deflate", RAW_DEFLATE),
        ("deflate, gzip", gzip.compress(zlib.compress(PLAIN))),
        ("utf-8", PLAIN),
        ("gzip", PLAIN),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_is_decoded(web, fetched, encoding, body, published):
    web.encoding, web.body = encoding, body
    assert fetched(published=published) == {"set.bin": PLAIN}


@pytest.mark.parametrize("body", [ARCHIVE, gzip.compress(ARCHIVE)], ids=["as stored", "compressed again"])
def test_an_archive_keeps_its_published_hash(web, fetched, body):
    web.encoding, web.body = "gzip", body
    assert fetched("set.tar.gz", ARCHIVE) == {"set.bin": PLAIN}


def test_a_file_that_is_named_for_its_compression_keeps_it(web, fetched):
    web.encoding, web.body = "gzip", GZIPPED
    assert fetched("set.csv.gz") == {"set.csv.gz": GZIPPED}


def test_a_hash_of_the_encoded_bytes_keeps_them(web, fetched):
    web.encoding, web.body = "gzip", GZIPPED
    assert fetched(published=GZIPPED) == {"set.bin": GZIPPED}


def test_an_encoded_transfer_resumes(web, fetched):
    web.encoding, web.body = "gzip", GZIPPED
    web.script = [lambda request: request.serve(stop_after=70_000)]
    assert fetched() == {"set.bin": PLAIN}
    assert web.statuses() == [200, 206]


def test_a_transfer_does_not_resume_in_another_encoding(web, fetched):
    def cut_and_switch(request):
        request.serve(stop_after=70_000)
        web.encoding, web.body = "", PLAIN

    web.encoding, web.body, web.etag_form, web.script = "gzip", GZIPPED, '"same"', [cut_and_switch]
    assert fetched() == {"set.bin": PLAIN}
    assert web.statuses() == [200, 206, 200]


@pytest.mark.parametrize(
    ("encoding", "body", "message"),
    [
        ("br", b"abc", "Content-Encoding: br, which citasks cannot decode"),
        ("gzip", GZIPPED[:-20], "Content-Encoding: gzip, and is damaged"),
        ("deflate", zlib.compress(PLAIN)[:-20], "Content-Encoding: deflate, and is damaged"),
        ("deflate", RAW_DEFLATE[:-20], "Content-Encoding: deflate, and is damaged"),
    ],
    ids=["br", "gzip", "deflate", "raw deflate"],
)
def test_what_cannot_be_decoded_is_refused(web, fetched, tmp_path, encoding, body, message):
    web.encoding, web.body = encoding, body
    with pytest.raises(CitasksError, match=message):
        fetched()
    assert not tree(tmp_path / "p")
    assert not list(tmp_path.glob("cache/downloads/*/*draft*"))


def test_a_file_that_an_earlier_release_kept_encoded_is_fetched_once_more(web, fetched, tmp_path):
    web.body = GZIPPED
    fetched()
    (file,) = tmp_path.glob("cache/downloads/*/record.json")
    record = json.loads(file.read_text())
    del record["validators"]["Content-Encoding"]
    file.write_text(json.dumps(record))
    web.encoding = "gzip"
    assert fetched() == fetched() == {"set.bin": PLAIN}
    assert web.statuses() == [200, 200, 304]
