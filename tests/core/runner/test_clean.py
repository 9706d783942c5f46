"""`clean` leaves what git holds, and what citasks has provided."""

import pytest

from tests.parts.data.servers import tarred

CLEAN = 'clean = ["**/*.ckpt", "build"]'


def run(suite, keys=CLEAN):
    return suite.define("", keys, base='command = ["true"]').run()


@pytest.mark.parametrize("repository", ["assets", "build/dependency"])
def test_a_nested_repositorys_files_are_refused(suite, repository):
    suite.workspace.write({f"{repository}/golden.ckpt": "edited", "output.ckpt": ""})
    suite.workspace.run("sh", "-c", f"git init -q && cd {repository} && git init -q && git add .").expect(0)
    run(suite).expect(1)
    assert "`clean` would delete" in suite.text("setup") and repository in suite.text("setup")
    assert (suite.root / repository / "golden.ckpt").exists() and (suite.root / "output.ckpt").exists()


@pytest.mark.parametrize("file", [".git", ".git/HEAD"], ids=["worktree", "damaged"])
def test_nothing_goes_where_git_cannot_answer(suite, file):
    suite.workspace.write({file: "gitdir: /not/mounted\n", "golden.ckpt": ""})
    run(suite).expect(1)
    assert "git cannot tell what it tracks" in suite.text("setup")
    assert (suite.root / "golden.ckpt").exists()


@pytest.mark.parametrize("pattern", ["**/*.ckpt", "data"])
def test_fetched_data_stays_and_outputs_beside_it_go(suite, pattern):
    suite.workspace.write({"old.tar": tarred({"v1/model.ckpt": b"weights"}), "data/v1/output.ckpt": ""})
    keys = f"""
        clean = ["{pattern}"]
        [tool.citasks.data.legacy]
        url = "old.tar"
        into = "data"
    """
    assert "fetched data, which stays" in run(suite, keys).expect(0).stdout
    assert [path.name for path in (suite.root / "data/v1").iterdir()] == ["model.ckpt"]


@pytest.mark.parametrize("pattern", ["linked", "datasets/*.ckpt"])
def test_a_mount_is_refused(suite, pattern):
    suite.workspace.write({"datasets/model.ckpt": ""})
    keys = f"""
        clean = ["{pattern}"]
        mounts = ["shared"]
        [tool.citasks.mounts.shared]
        source = "datasets"
        target = "linked"
    """
    run(suite, keys).expect(1)
    assert "would delete from the mount shared" in suite.text("setup")
    assert (suite.root / "datasets/model.ckpt").exists()


def test_a_cache_in_the_project_is_refused(suite):
    suite.workspace.write({"build/cache/history/run": ""})
    suite.workspace.env["CITASKS_CACHE"] = str(suite.root / "build/cache")
    run(suite).expect(1)
    assert "would delete from citasks' cache" in suite.text("setup")


DATA = """
    [tool.citasks.data.legacy]
    url = "old.tar"
    into = "data"
"""


def test_the_links_that_lead_to_fetched_data_stay(suite):
    suite.workspace.write({"old.tar": tarred({"model.ckpt": b"weights"}), "big/disk/notes": ""})
    (suite.root / "data").symlink_to("hop/disk")
    (suite.root / "hop").symlink_to("big")
    run(suite, 'clean = ["data", "hop"]' + DATA).expect(0)
    assert (suite.root / "data/model.ckpt").read_text() == "weights"


def test_a_file_that_the_fetch_set_aside_stays(suite):
    suite.workspace.write({"old.tar": tarred({"labels.csv": b"theirs"}), "data/labels.csv": "mine"})
    run(suite, 'clean = ["data/*"]' + DATA).expect(0)
    assert (suite.root / "data/labels.csv.~1~").read_text() == "mine"
