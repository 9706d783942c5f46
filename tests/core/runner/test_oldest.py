"""The guest works on Python 3.6 and pytest 6."""

import pytest

from tests.core.runner.conftest import FORKED, FRESH, TOGETHER, logging_module
from tests.core.runner.test_isolation import SPOIL_FORKING
from tests.core.runner.test_parting import FINALIZER, GENERATED
from tests.workspace import REPOSITORY

CASES = "import pytest\n@pytest.mark.parametrize('case', range({}))\ndef test_it(case): {}"


def test_every_guest_module_and_the_launcher_compile(suite, oldest_python):
    sources = [
        *(REPOSITORY / "citasks/core/guest").rglob("*.py"),
        *REPOSITORY.glob("citasks/parts/*/guest*.py"),
        REPOSITORY / "citasks/__main__.py",
    ]
    check = "import sys\nfor path in sys.argv[1:]: compile(open(path, 'rb').read(), path, 'exec')"
    suite.workspace.run(oldest_python, "-c", check, *sources).expect(0)


@pytest.mark.parametrize(
    ("mode", "conftest"),
    [(TOGETHER, ""), (FORKED, ""), (FORKED, SPOIL_FORKING), (FRESH, ""), ("workers = 2", "")],
    ids=["together", "collected", "imported", "fresh", "workers"],
)
def test_results_crashes_and_awkward_ids(suite, oldest_python, mode, conftest):
    tests = """
        import ctypes, pytest
        from concurrent.futures import ProcessPoolExecutor
        pools = []
        def test_pool_left_to_the_exit():
            pools.append(ProcessPoolExecutor(1))
            assert pools[0].submit(abs, -1).result() == 1
        @pytest.mark.parametrize("text", ["a::b", "a::c"])
        def test_it(text): assert text == "a::b"
        def test_crash():
            print("last words")
            ctypes.string_at(0)
        def test_skip(): pytest.skip("not today")
    """
    suite.command[-1] = oldest_python
    suite.define(
        tests, mode + "\ncoverage = true\ntest-timeout = 20", {"tests/conftest.py": conftest}
    ).run().expect(1)
    assert suite.outcomes() == {
        "test_it[a::b]": "passed",
        "test_it[a::c]": "failure",
        "test_crash": "error",
        "test_pool_left_to_the_exit": "passed",
        "test_skip": "skipped",
    }
    assert "last words" in suite.text("test_crash")
    assert suite.text("test_skip").strip() == "not today"


@pytest.mark.parametrize("keys", [FORKED, "ranks = 2"])
def test_preloading_a_spoiler_a_large_module_and_ranks(suite, oldest_python, keys):
    files = {
        "tests/test_large.py": SPOIL_FORKING + CASES.format(51, "pass"),
        "site-packages/slow.py": logging_module("slow", seconds=0.06),
    }
    suite.command[-1] = oldest_python
    suite.define(
        CASES.format(4, "import slow"), keys + '\nenv.PYTHONPATH = "site-packages"', files
    ).run().expect(0)
    assert (len(suite.workspace.outcomes()), suite.take_imports()) == (55, {"slow": 2})


def test_a_shared_teardown_stays_red_and_a_forked_child_reports_nothing(suite, oldest_python):
    tests = """
        import os, pytest
        @pytest.fixture(scope="session")
        def shared():
            yield
            raise OSError("no teardown")
        def test_uses(shared): pass
        def test_forks(): assert not (os.fork() and os.wait())
        def test_last(): pass
    """
    suite.command[-1] = oldest_python
    suite.define(tests, "retries = 1").run().expect(1)
    errors = dict.fromkeys(["test_last", "shared teardown"], "error")
    assert suite.outcomes() == {"test_uses": "passed", "test_forks": "failure", **errors}
    assert "teardown of something that tests share" in suite.text("test_last")


def test_a_sessions_finalizer_stays_red(suite, oldest_python):
    suite.command[-1] = oldest_python
    suite.define(FINALIZER.format(node="request.session"), "retries = 1").run().expect(1)
    assert "ZeroDivisionError" in suite.text("shared teardown")


def test_generated_tests_whose_values_change_their_order_are_named(suite, oldest_python):
    suite.command[-1] = oldest_python
    ran = suite.define(GENERATED).run("--shard", "1/2", env={"GENERATOR": "enclosing", "ROTATE": "1"})
    assert "different parameters under the same id: tests/test_it.py::Test::test_op_0" in ran.expect(1).text
