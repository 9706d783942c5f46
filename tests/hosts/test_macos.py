"""What only macOS has."""

import subprocess

from citasks.core.base import host, ownership


def test_a_tracked_file_is_known_under_any_spelling(tmp_path, monkeypatch):
    monkeypatch.setattr(host, "FAMILY", "macos")
    (tmp_path / "data").mkdir()
    (tmp_path / "data/a").touch()
    for command in (["init", "--quiet"], ["add", "data"]):
        subprocess.run(["git", *command], cwd=tmp_path, check=True)
    assert ownership.held_by_git([tmp_path / "Data"]) == {tmp_path / "data/a"}
    assert ownership.held_by_git([tmp_path / "data/A"]) == {tmp_path / "data/A"}
