"""The cache bounds itself, and users who share it stay out of each other's way."""

import os
import shutil
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from citasks.core.base import cache, cache_pruning, files
from citasks.core.base.errors import CitasksError
from tests.workspace import need_root

pytestmark = pytest.mark.quick

ROOT, ANN, BOB = 0, 40001, 40002


def add(name, *, days=0):
    with cache.open_entry("wheels", name) as entry:
        entry.write({"padding": "x" * 1000})
    os.utime(entry.path, (time.time() - days * cache.DAY,) * 2)
    return entry.path


def test_the_cache_is_pruned_once_a_day_with_its_lock_files(monkeypatch):
    old, recent = add("old", days=40), add("recent", days=2)
    with cache.open_entry("wheels", "never-made"):
        pass
    cache_pruning.prune_daily()
    assert {path.name.partition(".")[0] for path in old.parent.iterdir()} == {"recent"}
    monkeypatch.setenv("CITASKS_CACHE_SIZE", "0.0000015")
    newest = add("newest")
    cache_pruning.prune_daily()
    assert recent.exists()
    os.utime(cache.folder() / "last-pruned", (0, 0))
    cache_pruning.prune_daily()
    assert (recent.exists(), newest.exists()) == (False, True)


def prune(*, days=30, size=1e9):
    return {usage.path.name: fate for usage, fate in cache_pruning.prune(days, size, dry_run=False)}


def test_pruning_leaves_what_citasks_did_not_make():
    names = ["downloads/model.pt", "downloads/0123456789abcdef/data", "conda/envs/a/b", "wheels/.trash-me/c"]
    names += ["conda/envs.gate.lock"]  # as a dry run of release 0.3.0 made it
    for name in names:
        (cache.folder() / name).parent.mkdir(parents=True, exist_ok=True)
        (cache.folder() / name).write_text("mine")
    add("ours")
    assert prune(days=0, size=0) == {"ours": "removed"}
    assert all((cache.folder() / name).read_text() == "mine" for name in names)


def test_an_unfinished_entry_is_pruned():
    name = f"url-{files.digest('a')}"
    with cache.open_entry("downloads", name) as entry:
        files.write_text(entry.path / "half", "x")
    assert prune(days=0) == {name: "removed"}
    assert list(entry.path.parent.iterdir()) == []


def test_entries_of_a_parts_kind_are_pruned():
    with cache.open_entry("searches", "one") as entry:
        entry.write({})
    assert prune(days=0) == {"one": "removed"}


def test_a_copy_of_a_kinds_folder_is_not_pruned():
    with cache.open_entry("searches", "one") as entry:
        entry.write({})
    backup = shutil.copytree(entry.path.parent, cache.folder() / "backup")
    prune(days=0, size=0)
    assert (backup / "one" / cache.STAMP).exists()


def test_a_lasting_folder_is_not_pruned():
    file = cache.lasting_folder("history", f"project-{files.digest('a')}") / "run.json"
    file.write_text("{}")
    assert prune(days=0, size=0) == {}
    assert file.exists()


def add_linked(name, file, days):
    path = add(name)
    os.link(file, path / "linked")
    os.utime(path, (time.time() - days * cache.DAY,) * 2)


def test_a_hard_link_counts_once(tmp_path):
    (tmp_path / "torch").write_bytes(b"x" * 100_000)
    for number in range(8):
        add_linked(f"cell-{number}", tmp_path / "torch", days=number)
    assert set(prune(size=500_000).values()) == {"kept"}
    assert set(prune(size=50_000).values()) == {"removed"}


def test_an_entry_whose_removal_frees_nothing_stays(tmp_path):
    for name in ("shared", "own"):
        (tmp_path / name).write_bytes(b"x" * 100_000)
    add_linked("oldest", tmp_path / "shared", days=3)
    add_linked("middle", tmp_path / "own", days=2)
    add_linked("newest", tmp_path / "shared", days=1)
    assert prune(size=150_000) == {"oldest": "kept", "middle": "removed", "newest": "kept"}


def test_pruning_never_fails_a_run(monkeypatch, capsys):
    kept = add("kept")
    monkeypatch.setenv("CITASKS_CACHE_SIZE", "-1")
    cache_pruning.prune_daily()
    assert kept.exists() and "no number of GB" in capsys.readouterr().err
    monkeypatch.setenv("CITASKS_CACHE", str(kept / cache.STAMP))
    cache_pruning.prune_daily()


def test_a_lock_excludes_others_although_its_holders_delete_the_file(tmp_path):
    count = tmp_path / "count"
    count.write_text("0")

    def work():
        for _ in range(100):
            with files.locked(tmp_path / "lock"):
                count.write_text(str(int(count.read_text()) + 1))
                (tmp_path / "lock").unlink()

    threads = [threading.Thread(target=work) for _ in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert count.read_text() == "400"


@pytest.fixture
def shared(isolated, monkeypatch):
    need_root("becoming another user")
    top = Path(tempfile.mkdtemp())  # other users cannot enter pytest's folders
    top.chmod(0o1777)
    monkeypatch.setenv("CITASKS_CACHE", str(top))
    umask = os.umask(0o022)
    yield top
    os.umask(umask)
    shutil.rmtree(top)


@contextmanager
def being(user):
    os.setresuid(user, user, ROOT)
    try:
        yield
    finally:
        os.setresuid(ROOT, ROOT, ROOT)


@pytest.mark.parametrize(("first", "second"), [(ROOT, ANN), (ANN, ROOT), (ANN, BOB)])
def test_a_second_user_gets_a_folder_of_their_own_and_the_first_keeps_theirs(shared, first, second):
    for user, home in [(first, shared), (second, shared / f"user-{second}")] * 2:
        with being(user):
            assert add("a") == home / "wheels/a"
            assert cache.lasting_folder("history", "project", "cell") == home / "history/project/cell"
            cache_pruning.prune_daily()
    with being(first):
        shutil.rmtree(shared / "wheels")
        shutil.rmtree(shared / "history")
    with being(second):
        assert cache.folder() == shared / f"user-{second}"


def test_history_stays_in_use_when_its_owner_has_to_move(shared):
    with being(ANN):
        history = cache.lasting_folder("history", "project", "cell")
    (shared / "wheels").mkdir()
    with being(ANN):
        assert add("a").is_relative_to(shared / f"user-{ANN}")
        assert cache.lasting_folder("history", "project", "cell") == history


def test_a_second_user_moves_aside_for_a_lasting_folder(shared):
    with being(ANN):
        cache.lasting_folder("history", "project")
    with being(BOB):
        assert cache.lasting_folder("history", "project") == shared / f"user-{BOB}/history/project"


def test_a_users_folder_that_another_has_made_is_refused(shared):
    with being(BOB):
        (shared / f"user-{ANN}").mkdir()
    with being(ANN), pytest.raises(CitasksError, match="not a folder of this user's"):
        cache.folder("launcher")
