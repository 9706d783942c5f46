"""A retry happens in the process that failed, and the session keeps one verdict."""

import sys
from xml.etree import ElementTree

import pytest

from citasks.core.base.results import Counts
from citasks.core.reports import store
from tests.core.runner.direct import run_directly
from tests.core.runner.test_gpu import CUDA

CONFTEST = """
    import os, pytest

    def note(event):
        with open("events", "a") as log:
            print(event, file=log)

    @pytest.fixture
    def once(request):
        def is_first(name=request.node.name):
            return not (os.path.exists(name) or os.mkdir(name))
        return is_first

    @pytest.fixture(scope="session")
    def model():
        note("load")
        yield
        note("unload")
"""
KINDS = """
    import os, unittest, pytest

    STATE = {"dtype": "float32"}

    @pytest.fixture(scope="module")
    def server():
        assert os.path.exists("server") or os.mkdir("server")

    @pytest.fixture
    def batch():
        return []

    @pytest.fixture
    def flaky_end(once):
        yield
        assert not once()

    def test_pollutes(model):
        STATE["dtype"] = "float16"

    def test_polluted():
        assert STATE["dtype"] == "float32"

    def test_skips_later(once):
        assert not once(), "a real failure"
        pytest.skip()

    def test_shared_setup(server):
        pass

    class TestPlain:
        def test_instance(self, once):
            assert not hasattr(self, "used")
            self.used = True
            assert not once()

    class TestOld(unittest.TestCase):
        def test_subtests(self):
            assert not hasattr(self, "used")
            self.used = True
            with self.subTest(1):
                assert os.path.exists("subtest") or os.mkdir("subtest")

    def test_fixture(batch, once):
        batch.append(1)
        assert batch == [1] and not once()

    def test_teardown(model, flaky_end):
        pass
"""
FLAKY = """
    def test_flaky(model, once):
        assert not once()
"""


def run(workspace, tests, *arguments, conftest="", **keys):
    workspace.write({"tests/conftest.py": CONFTEST + conftest, "tests/test_it.py": tests})
    return run_directly(workspace.root, {"retries": 1, **keys}, arguments=arguments)


def statuses(folder):
    return {case.name: case.status for case in store.read_cases(folder / store.CASES, "s").cases}


@pytest.mark.parametrize("way", ["plain", "xdist", "oldest"])
def test_each_kind_of_test_is_retried_among_its_shared_fixtures(suite, request, way):
    suite.command[-1] = request.getfixturevalue("oldest_python") if way == "oldest" else sys.executable
    base = f'pytest = "tests --junitxml=own.xml {"-p xdist.plugin -n1" * (way == "xdist")}"'
    ran = suite.define(KINDS, "retries = 1", {"tests/conftest.py": CONFTEST}, base).run().expect(1)
    flaky = ["test_shared_setup", "test_instance", "test_subtests", "test_fixture", "test_teardown"]
    assert statuses(suite.root / "test-reports/suite-s/s") == {
        "test_pollutes": "passed",
        **dict.fromkeys(["test_polluted", "test_skips_later"], "failed"),
        **dict.fromkeys(flaky, "flaky"),
    }
    assert (suite.root / "events").read_text().split() == ["load", "unload"]
    assert "2 failed, 6 passed" in ran.stdout and "a real failure" in suite.text("test_skips_later")
    assert len(ElementTree.parse(suite.root / "own.xml").findall(".//testcase")) == 8


def test_a_sessions_gate_outlasts_a_flaky_test(workspace):
    gate = """
    def pytest_sessionfinish(session):
        session.exitstatus = 1
    """
    assert [case.name for case in run(workspace, FLAKY, conftest=gate).failures] == ["exit code"]


def test_x_counts_only_the_last_try(workspace):
    tests = f"""{FLAKY}
    def test_hopeless():
        assert False
    def test_unreached():
        pass
    """
    assert run(workspace, tests, "-x").counts == Counts(passed=1, flaky=1, failed=1, skipped=1)


def test_rerunfailures_makes_its_own_reruns_within_a_try(workspace):
    tests = """
        import pytest
        tries = []

        @pytest.mark.flaky(reruns=1)
        def test_it(model):
            tries.append(1)
            assert len(tries) == 4
    """
    assert run(workspace, tests, "-p", "pytest_rerunfailures").counts == Counts(passed=1, flaky=1)
    assert (workspace.root / "events").read_text().split() == ["load", "unload"]


def test_a_shared_teardown_is_judged_after_the_retry(workspace):
    tests = """
        import pytest

        @pytest.fixture(scope="module")
        def handles():
            opened = []
            yield opened
            assert not opened, "leaked"

        def test_it(handles, once):
            if once():
                handles.append(1)
                assert False
    """
    assert {case.name for case in run(workspace, tests).failures} == {"test_it", "shared teardown"}


def test_ranks_that_tests_share_make_no_retry(workspace, capfd):
    tests = """
        STATE = []
        def test_pollutes():
            STATE.append(1)
        def test_polluted():
            assert not STATE
    """
    assert run(workspace, tests, ranks=1).counts == Counts(passed=1, failed=1)
    assert "No test is retried" in capfd.readouterr().out


def test_a_crash_of_a_shared_process_is_not_retried(workspace):
    tests = """
        import os
        def test_crashes(once):
            if once():
                os._exit(3)
        def test_next():
            pass
    """
    assert run(workspace, tests).counts == Counts(passed=1, errors=1)


def test_a_fault_of_cuda_is_not_retried(workspace):
    workspace.write({"torch/__init__.py": "", "torch/_C.py": "def _cuda_init(): pass", "torch/cuda.py": CUDA})
    tests = """
        from torch import cuda
        def test_faults(model, once):
            if once():
                cuda.look_up_out_of_range()
                cuda.synchronize()
        def test_next():
            cuda.allocate(1)
    """
    assert run(workspace, tests).counts == Counts(passed=1, failed=1)
    assert (workspace.root / "events").read_text().split() == ["load", "unload"]
