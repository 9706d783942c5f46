"""Plugins act only on sessions that ran tests, and a part of a suite leaves the rest's snapshots alone."""

import sys

import pytest

from tests.core.runner.conftest import FORKED, FRESH

SYRUPY = 'pytest = ["tests", "-p", "syrupy"]'
TESTS = """
    import os, pytest

    @pytest.mark.parametrize("width", [8, 16])
    def test_shape(width, snapshot):
        assert [width, os.environ.get("DEPTH", "3")] == snapshot

    def test_flaky(snapshot):
        assert "steady" == snapshot
        if os.environ.get("FLAKE") and not os.path.exists("failed"):
            open("failed", "w").close()
            pytest.fail("once")
"""
OTHER = """
    def test_other(snapshot):
        assert "other" == snapshot
"""
WAYS = {
    "forked": (f"{FORKED}\nworkers = 2", []),
    "fresh": (f"{FRESH}\nworkers = 2", []),
    "workers": ("workers = 2", []),
    "ranks": ("ranks = 1", []),
    "shard": ("", ["--shard", "1/4"]),
    "retry": ('retries = 1\nenv = { FLAKE = "1" }', []),
    "narrowed": ("", ["--", "tests/test_other.py"]),
}


def snapshots(suite):
    return {path.name: path.read_text() for path in suite.root.glob("tests/__snapshots__/*.ambr")}


def record_plainly(suite, keys):
    suite.define(TESTS, keys, {"tests/test_other.py": OTHER}, base=SYRUPY)
    suite.workspace.run(sys.executable, "-m", "pytest", "tests", "-p", "syrupy", "--snapshot-update").expect(
        0
    )
    return snapshots(suite)


@pytest.mark.parametrize(("keys", "arguments"), WAYS.values(), ids=WAYS)
def test_snapshots_in_use_are_neither_reported_nor_deleted(suite, keys, arguments):
    recorded = record_plainly(suite, keys)
    assert "unused" not in suite.run(*arguments).expect(0).text
    (suite.root / "failed").unlink(missing_ok=True)
    suite.run(*arguments, *([] if "--" in arguments else ["--"]), "--snapshot-update").expect(0)
    assert snapshots(suite) == recorded


@pytest.mark.parametrize("keys", [FORKED, FRESH, ""], ids=["forked", "fresh", "shared"])
def test_workers_update_their_snapshots(suite, keys):
    recorded = record_plainly(suite, f"{keys}\nworkers = 2")
    suite.run("--", "--snapshot-update", env={"DEPTH": "4"}).expect(0)
    assert snapshots(suite) == {name: text.replace("'3'", "'4'") for name, text in recorded.items()}


def test_a_whole_run_still_reports_an_unused_snapshot(suite):
    record_plainly(suite, "")
    suite.workspace.write({"tests/test_other.py": "def test_other(): pass"})
    assert "1 snapshot unused" in suite.run().expect(1).text


COUNTING = """
    ran = []

    def pytest_runtest_logfinish(nodeid):
        ran.append(nodeid)

    def pytest_sessionfinish():
        with open("finished", "a") as log:
            print(len(ran), file=log)
"""


@pytest.mark.parametrize("file", ["tests/conftest.py", "counting.py", "site-packages/counting.py"])
def test_only_a_process_that_ran_a_test_finishes_its_session(suite, mode, file):
    base = 'pytest = ["tests", "-p", "counting"]\nenv = { PYTHONPATH = "{project}/site-packages" }'
    suite.define("def test_it(): pass", mode, {"site-packages/counting.py": "", file: COUNTING}, base=base)
    for shard in ("1/2", "2/2"):
        suite.run("--shard", shard).expect(0)
    assert (suite.root / "finished").read_text().split() == ["1"]


def test_a_conftest_ends_each_session_that_it_starts(suite):
    conftest = """
        import os

        def pytest_sessionstart():
            os.mkdir("server")

        def pytest_sessionfinish():
            os.rmdir("server")
    """
    suite.define("def test_it(): pass", files={"tests/conftest.py": conftest}).run("--shard", "1/2").expect(0)
    assert not (suite.root / "server").exists()


@pytest.mark.parametrize("keys", [FORKED, "workers = 2"], ids=["isolated", "workers"])
def test_last_failed_follows_all_processes(suite, keys):
    tests = """
        import os
        def test_a(): assert os.environ["BAD"] != "a"
        def test_b(): assert os.environ["BAD"] != "b"
    """
    suite.define(tests, keys).run(env={"BAD": "a"}).expect(1)
    suite.run(env={"BAD": "b"}).expect(1)
    ran = suite.run("--", "--lf", env={"BAD": "b"}).expect(1)
    assert ("test_b" in ran.text, "test_a" in ran.text) == (True, False)


def test_a_limit_on_warnings_is_not_judged_process_by_process(suite):
    tests = "import warnings\ndef test_a(): warnings.warn('a')\ndef test_b(): warnings.warn('b')"
    suite.define(tests, FORKED, base='pytest = ["tests", "--max-warnings=1"]').run().expect(1)
    assert "counts in one process" in suite.text("max-warnings")
