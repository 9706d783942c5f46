import os

import pytest

from citasks.core.base import cache, files
from citasks.core.base.errors import CitasksError, UsageError

pytestmark = pytest.mark.quick


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(ZeroDivisionError), files.replacing(tmp_path / "file") as file:
        file.write(b"half" * (1 // 0))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_writing_follows_a_link_and_never_replaces_a_special_file(tmp_path):
    (tmp_path / "link").symlink_to("real")
    files.write_text(tmp_path / "link", "new")
    assert (tmp_path / "real").read_text() == "new"
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(UsageError, match="not a plain file"):
        files.write_text(tmp_path / "pipe", "new")
    assert (tmp_path / "pipe").is_fifo()


def test_a_cache_without_a_home_says_what_to_set(monkeypatch):
    monkeypatch.setenv("CITASKS_CACHE", "~no-such-user/cache")
    with pytest.raises(CitasksError, match="Set CITASKS_CACHE"):
        cache.folder()


def test_a_later_format_is_refused_with_the_way_to_upgrade(tmp_path):
    files.write_json(tmp_path / "stored.json", 2, {})
    with pytest.raises(CitasksError, match="init --upgrade"):
        files.read_json(tmp_path / "stored.json", 1)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"])
def test_text_is_read_as_editors_and_spreadsheets_save_it(encoding):
    assert files.decode("précision;1\xa0234 €\n".encode(encoding)) == "précision;1\xa0234 €\n"
