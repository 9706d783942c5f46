import os
import shutil
import subprocess
import tarfile
import tempfile
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from citasks.core.archives import unpack as unpacking
from citasks.core.archives.unpack import unpack
from citasks.core.base.errors import CitasksError
from tests.parts.data.servers import tarred, tree, zipped

pytestmark = pytest.mark.quick

FILES = {"checkpoints/1.0/model.ckpt": zipped({"data.pkl": b"weights"}), "notes é.txt": b"hello"}


def link(target):
    return {"type": tarfile.SYMTYPE, "linkname": target}


def hard_link(target):
    return {"type": tarfile.LNKTYPE, "linkname": target}


@pytest.fixture
def into(tmp_path):
    return tmp_path / "project/into"


@pytest.fixture
def unpacked(tmp_path, into):
    def unpack_bytes(content=None):
        if content is not None:
            (tmp_path / "archive").write_bytes(content)
        unpack(tmp_path / "archive", into)
        return tree(into)

    return unpack_bytes


@pytest.mark.parametrize("compression", ["zip", "", "gz", "bz2", "xz"])
def test_each_format_is_unpacked_and_nothing_else_is_left(unpacked, compression):
    assert unpacked(zipped(FILES) if compression == "zip" else tarred(FILES, compression)) == FILES


def test_an_sdks_executables_and_links_work_and_setuid_is_dropped(unpacked, into):
    members = {"./": {"type": tarfile.DIRTYPE}, "./bin/tool": {"mode": 0o4755}, "lib/a.so.1": b"code"}
    members |= {"lib/a.so": link("a.so.1"), "bin/lib": link("../lib"), "lib/b.so": hard_link("lib/a.so.1")}
    unpacked(tarred(members, "gz"))
    assert (into / "bin/tool").stat().st_mode & 0o7100 == 0o100
    assert (into / "bin/lib/a.so").read_bytes() == (into / "lib/b.so").read_bytes() == b"code"
    assert (into / "lib/a.so").is_symlink()


def test_a_zip_keeps_its_links_and_executables(unpacked, into):
    tool, alias = zipfile.ZipInfo("tool"), zipfile.ZipInfo("alias")
    tool.external_attr, alias.external_attr = 0o100755 << 16, 0o120777 << 16
    unpacked(zipped({tool: b"#!/bin/sh", alias: b"tool"}))
    assert (into / "alias").readlink() == Path("tool") and os.access(into / "alias", os.X_OK)


def test_zips_from_windows_and_macos_get_their_names_right(unpacked):
    content = zipped({"a\\b.txt": b"1", "cafXX": b"2"}).replace(b"cafXX", "café".encode())
    assert unpacked(content) == {"a/b.txt": b"1", "café": b"2"}


def test_a_deleted_or_edited_file_is_repaired_and_the_others_are_not_rewritten(unpacked, into):
    files = {"a/gone": b"1", "edited": b"2", "same": b"3"}
    unpacked(tarred(files))
    before = (into / "same").stat()
    shutil.rmtree(into / "a")
    (into / "edited").write_bytes(b"other")
    assert unpacked() == files
    assert (into / "same").stat().st_ino == before.st_ino


def test_an_unchanged_archive_is_not_even_opened(unpacked, tmp_path, into):
    unpacked(zipped(FILES))
    archive = tmp_path / "archive"
    status = archive.stat()
    archive.write_bytes(bytes(status.st_size))
    os.utime(archive, ns=(status.st_atime_ns, status.st_mtime_ns))
    (into / "checkpoints/output.log").touch()
    assert unpacked() == {**FILES, "checkpoints/output.log": b""}


def test_a_new_version_removes_only_its_own_untouched_leftovers(unpacked, into):
    unpacked(tarred({"old/a": b"1", "edited": b"2", "turns": link("old")}))
    (into / "edited").write_bytes(b"by hand")
    (into / "mine").write_bytes(b"3")
    assert unpacked(tarred({"turns/b": b"4"}, "gz")) == {"edited": b"by hand", "mine": b"3", "turns/b": b"4"}
    assert not (into / "old").exists()


def test_tracked_files_stay_even_where_the_archive_has_one_of_that_name(unpacked, into, capsys, monkeypatch):
    into.mkdir(parents=True)
    (into / "README.md").write_bytes(b"tracked")
    (into / "make.py").write_bytes(b"tracked")
    subprocess.run("git init -q && git add .", shell=True, cwd=into.parent, check=True)
    monkeypatch.setenv("GIT_DIR", str(into.parent / ".git"))  # as in a hook
    expected = {"README.md": b"tracked", "make.py": b"tracked", "data": b"new"}
    assert unpacked(zipped({"README.md": b"theirs", "data": b"new"})) == expected
    assert "README.md" in capsys.readouterr().err
    assert unpacked(zipped({"data": b"new"})) == expected


def test_a_users_own_file_is_kept_beside_the_archives(unpacked, into):
    into.mkdir(parents=True)
    (into / "labels.csv").write_bytes(b"mine")
    (into / "same").write_bytes(b"same")
    unpacked(zipped({"labels.csv": b"first", "same": b"same"}))
    found = unpacked(zipped({"labels.csv": b"second", "same": b"same"}))
    assert found == {"labels.csv": b"second", "labels.csv.~1~": b"mine", "same": b"same"}


def test_a_nested_repositorys_files_stay(unpacked, into):
    (into / "inner").mkdir(parents=True)
    (into / "inner/file").write_bytes(b"tracked")
    subprocess.run("git init -q && git add .", shell=True, cwd=into / "inner", check=True)
    unpacked(zipped({"inner/file": b"theirs"}))
    assert (into / "inner/file").read_bytes() == b"tracked"


def test_nothing_is_replaced_where_git_cannot_answer(unpacked, into):
    into.mkdir(parents=True)
    (into / "file").write_bytes(b"mine")
    (into.parent / ".git").write_text("gitdir: /not/mounted\n")
    with pytest.raises(CitasksError, match="git cannot tell what it tracks"):
        unpacked(zipped({"file": b"theirs"}))
    assert tree(into) == {"file": b"mine"}


@pytest.mark.parametrize(
    "members",
    [
        {"../outside": b""},
        {"a/../../outside": b""},
        {"/absolute": b""},
        {"C:/absolute": b""},
        {".git/config": b""},
        {"l": link("..")},
        {"l": link("/")},
        {"l": link("l")},
        {"l": link("a"), "l/through": b""},
        {"a/up": link(".."), "l": link("a/up/..")},
        {"h": hard_link("../outside")},
        {"h": hard_link("absent")},
        {"pipe": {"type": tarfile.FIFOTYPE}},
        {"first/inside": b""},
        {"a/" * 101 + "deep": b""},
        {"n" * 256: b""},
    ],
    ids=lambda members: " ".join(members)[:20],
)
def test_an_unsafe_member_is_refused_before_anything_is_written(unpacked, into, members):
    with pytest.raises(unpacking.Refused):
        unpacked(tarred({"first": b"1", **members}))
    assert not into.parent.exists()


def test_nothing_is_written_through_a_link_that_is_there_already(unpacked, into, tmp_path):
    into.mkdir(parents=True)
    (tmp_path / "outside").mkdir()
    (into / "folder").symlink_to(tmp_path / "outside")
    (into / "file").symlink_to(tmp_path / "outside/file")
    with pytest.raises(unpacking.Refused, match="a link"):
        unpacked(zipped({"folder/a": b"1"}))
    assert unpacked(zipped({"file": b"2"})) == {"file": b"2"}
    assert tree(tmp_path / "outside") == {}


PATHS = st.lists(st.sampled_from(["a", "b", "c", "a", "b", "..", "."]), min_size=1, max_size=3).map("/".join)
ARCHIVES = st.dictionaries(PATHS, st.just(b"x") | PATHS.map(link) | PATHS.map(hard_link), max_size=3)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=150)
@given(st.lists(ARCHIVES, min_size=1, max_size=3))
def test_no_series_of_archives_writes_outside_the_folder(tmp_path, series):
    base = Path(tempfile.mkdtemp(dir=tmp_path))
    into = base / "1/2/3/into"
    into.mkdir(parents=True)
    for number, members in enumerate(series):
        (tmp_path / "archive").write_bytes(tarred(members) + bytes(512 * number))
        try:
            unpack(tmp_path / "archive", into)
        except unpacking.Refused:
            continue
    assert all(path.is_relative_to(into) or path in into.parents for path in base.rglob("*"))


@pytest.mark.parametrize("limit", ["MOST_MEMBERS", "MOST_BYTES", "disk"])
def test_an_archive_past_a_limit_is_refused_before_anything_is_written(unpacked, into, monkeypatch, limit):
    if limit == "disk":
        monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=5))
    else:
        monkeypatch.setattr(unpacking, limit, 1)
    with pytest.raises(CitasksError, match="MiB are free" if limit == "disk" else "more than"):
        unpacked(zipped(FILES))
    assert not into.exists()


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"no archive",
        zipped(FILES)[:-30],
        tarred({"a": b"1", "b": b"2"})[:1024],
        tarred({"a": b"1", "b": b"2"})[:1100],
        tarred(FILES, "gz")[:-4],
        tarred(FILES, "gz")[:-8] + bytes(8),
        tarred(FILES, "bz2")[:-4],
        tarred(FILES, "xz")[:-4],
    ],
    ids=["empty", "text", "zip", "between members", "in a header", "gz", "checksum", "bz2", "xz"],
)
def test_a_damaged_archive_is_an_error_and_writes_nothing(unpacked, into, content):
    with pytest.raises(CitasksError, match="damaged"):
        unpacked(content)
    assert not into.exists()
