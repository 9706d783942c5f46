"""A fetch replaces and removes what citasks wrote, and nothing else."""

import itertools
import subprocess

import pytest

from citasks.core.archives.records import Record, open_records, stamps_of, unchanged
from citasks.parts.data.fetch import fetch
from citasks.parts.data.keys import Data
from tests.parts.data.servers import tarred, tree

pytestmark = pytest.mark.quick


@pytest.fixture
def into(tmp_path):
    (tmp_path / "project/data").mkdir(parents=True)
    return tmp_path / "project/data"


@pytest.fixture
def fetched(tmp_path, into):
    """Fetches an archive of these members from a new url."""
    numbers = itertools.count()

    def fetch_members(members, table="set"):
        archive = tmp_path / f"{next(numbers)}.tar"
        archive.write_bytes(tarred(members))
        return tree(fetch(Data(table, str(archive), "data"), into.parent))

    return fetch_members


@pytest.mark.parametrize("cache", ["first", "fresh"])
def test_a_new_url_leaves_none_of_the_old_ones_files(fetched, into, tmp_path, monkeypatch, cache):
    monkeypatch.setenv("CITASKS_CACHE", str(tmp_path / "first"))
    fetched({"a": b"1", "old/b": b"1"})
    monkeypatch.setenv("CITASKS_CACHE", str(tmp_path / cache))
    assert fetched({"a": b"2"}) == {"a": b"2"}
    assert not (into / "old").exists()


def test_tables_that_share_a_folder_keep_their_files(fetched):
    fetched({"a": b"1", "both": b"1"})
    fetched({"b": b"1", "both": b"1"}, table="other")
    assert fetched({"c": b"1"}) == {"b": b"1", "both": b"1", "c": b"1"}


def test_a_name_that_an_earlier_archive_had_proves_nothing(fetched, into):
    fetched({"model": b"1"})
    fetched({"other": b"2"})
    (into / "model").write_bytes(b"mine")
    assert fetched({"model": b"3"}) == {"model": b"3", "model.~1~": b"mine"}


def test_a_file_that_git_once_tracked_is_kept(fetched, into):
    (into / "labels").write_bytes(b"mine")
    subprocess.run("git init -q && git add .", shell=True, cwd=into.parent, check=True)
    fetched({"labels": b"1"})
    subprocess.run(["git", "rm", "--cached", "labels"], cwd=into, check=True)
    assert fetched({"labels": b"1"}) == {"labels": b"1", "labels.~1~": b"mine"}


def test_the_users_identical_file_outlasts_the_archives(fetched, into):
    (into / "labels").write_bytes(b"same")
    fetched({"labels": b"same"})
    assert fetched({"other": b"1"}) == {"labels": b"same", "other": b"1"}


def test_identical_files_need_no_git(fetched, into):
    (into / "labels").write_bytes(b"same")
    (into.parent / ".git").write_text("gitdir: /not/mounted")
    assert fetched({"labels": b"same", "new": b"1"}) == {"labels": b"same", "new": b"1"}


def test_a_file_stays_ours_if_a_kill_comes_just_before_it_is_replaced(tmp_path):
    (tmp_path / "model.ckpt").write_text("old")
    (tmp_path / "draft").write_text("a newer one")
    with open_records(tmp_path, None) as records:
        records.write("origin", Record(files=stamps_of(tmp_path, ["model.ckpt"])))
        records.add_file("origin", "model.ckpt", tmp_path / "draft")
        assert unchanged(tmp_path, [records.read()["origin"].files]) == {"model.ckpt"}
