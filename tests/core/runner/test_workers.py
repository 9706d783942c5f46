"""Workers that are forked from one collection, and each run many tests."""

import re
import sys
from xml.etree import ElementTree

import pytest

from citasks.core.config.suites import Suite
from citasks.core.runner.worker_resources import THREAD_VARIABLES, count_workers
from tests.core.runner.conftest import FORKED, FRESH, logging_module
from tests.core.runner.direct import run_directly
from tests.core.runner.test_isolation import SPOIL_FORKING
from tests.workspace import wait_until

TWO = "workers = 2\ntest-timeout = 30\n"
XDIST = 'pytest = ["tests", "-p", "xdist.plugin"]'
# Each of its two tests waits for the other, and notes what its worker has.
MEETING = """
import glob, os, time, pytest

@pytest.mark.parametrize("number", range(2))
def test_meeting(number, tmp_path, worker_id):
    with open(f"met-{number}", "w") as note:
        print(os.getpid(), os.environ["MASTER_PORT"], os.environ["PYTEST_XDIST_WORKER"], file=note)
        print(worker_id, tmp_path.parent, globals().get("AT_IMPORT", number), file=note)
    while len(glob.glob("met-*")) < 2:
        time.sleep(0.01)
"""


def assert_workers_differ(suite):
    first, second = ((suite.root / f"met-{number}").read_text().split() for number in range(2))
    assert set(first).isdisjoint(second)


@pytest.mark.parametrize("base", ['pytest = ["tests"]', XDIST], ids=["alone", "with-xdist"])
def test_one_collection_serves_workers_with_their_own_names_ports_and_folders(suite, base):
    suite.define(logging_module("it", MEETING), TWO, base=base).run().expect(0)
    assert suite.take_imports() == {"it": 1}
    assert_workers_differ(suite)


def test_isolated_workers_share_one_collection(suite):
    tests = logging_module("it", "def test_a(): pass\ndef test_b(): pass\ndef test_c(): pass")
    suite.define(tests, TWO + FORKED).run().expect(0)
    assert suite.take_imports() == {"it": 1}


def test_a_fixtures_variable_is_set_before_torchs_compiler_is_imported(suite):
    """A package of that name stands in for torch."""
    files = {
        "site-packages/torch/__init__.py": "",
        "site-packages/torch/_dynamo.py": "import os\nSETTING = os.getenv('TORCHDYNAMO_SUPPRESS_ERRORS')",
    }
    tests = """
        import pytest, torch  # for torch.compile and torch.optim

        @pytest.fixture(autouse=True)
        def lenient(monkeypatch): monkeypatch.setenv("TORCHDYNAMO_SUPPRESS_ERRORS", "1")

        def test_it():
            import torch._dynamo
            assert torch._dynamo.SETTING == "1"
    """
    suite.define(tests, TWO + 'env.PYTHONPATH = "{project}/site-packages"', files).run().expect(0)


MIXED = """
import unittest, pytest

@pytest.fixture(scope="module", params=["good", "bad"])
def model(request):
    assert request.param == "good"

def test_model(model): pass
def test_fails(): assert False
def test_skips(): pytest.skip()
@pytest.mark.xfail
def test_expected(): assert False
@pytest.mark.xfail(strict=True)
def test_unexpected(): pass
def test_output(capfd):
    print("said")
    assert capfd.readouterr().out == "said\\n"

class TestOld(unittest.TestCase):
    @classmethod
    def setUpClass(cls): cls.value = 1
    def test_value(self): self.assertEqual(self.value, 1)
    def test_other(self): self.assertEqual(self.value, 2)
"""


def test_each_outcome_is_that_of_plain_pytest(suite):
    def read_outcomes(cases):
        verdicts = ("failure", "error", "skipped")
        return {
            (case.get("classname").removeprefix("suite-s.s."), case.get("name")): [
                part.tag for part in case if part.tag in verdicts
            ]
            for case in cases
        }

    suite.define(MIXED, "workers = 3", {"tests/test_spoiler.py": f"{SPOIL_FORKING}\n{MIXED}"})
    suite.workspace.run(sys.executable, "-m", "pytest", "tests", "--junitxml=plain.xml").expect(1)
    plain = read_outcomes(ElementTree.parse(suite.root / "plain.xml").iter("testcase"))
    suite.run("--", "--junitxml=ours.xml").expect(1)
    assert len(plain) == 18
    assert read_outcomes(suite.workspace.cases()) == plain
    assert read_outcomes(ElementTree.parse(suite.root / "ours.xml").iter("testcase")) == plain


def test_random_ids_need_not_agree(suite):
    tests = "import random, uuid, pytest\nrandom.seed(1)\n"
    tests += "@pytest.mark.parametrize('n', [uuid.uuid4().hex for _ in 'abcd'])\n"
    suite.define(tests + "def test_it(n): pass", TWO).run().expect(0)
    assert list(suite.outcomes().values()) == ["passed"] * 4


def test_each_worker_collects_where_forking_is_spoiled(suite):
    suite.define(logging_module("it", MEETING), TWO, {"conftest.py": SPOIL_FORKING})
    assert "Each worker collects the suite for itself" in suite.run().expect(0).text
    assert suite.take_imports() == {"it": 2}
    assert_workers_differ(suite)


def test_the_other_workers_do_not_wait_for_a_collection_that_they_cannot_use(suite):
    tests = """
        import glob, os, time
        open(f"collecting-{os.getpid()}", "w").close()
        while len(glob.glob("collecting-*")) < 2:
            time.sleep(0.01)
        def test_it(): pass
    """
    suite.define(tests, "workers = 2\ntimeout = 30", {"conftest.py": SPOIL_FORKING}).run().expect(0)


@pytest.mark.parametrize("reader", ["conftest.py", "test_it.py"])
def test_a_workers_name_is_right_when_it_is_read_at_import(suite, reader):
    reading = "import os\nAT_IMPORT = os.getenv('PYTEST_XDIST_WORKER')\n"
    if reader == "conftest.py":
        suite.define("from conftest import AT_IMPORT\n" + MEETING, TWO, {"tests/conftest.py": reading})
    else:
        suite.define(reading + MEETING, TWO)
    assert f"{reader} has read PYTEST_XDIST_WORKER" in suite.run().expect(0).text
    assert_workers_differ(suite)


def test_a_modules_fixture_is_set_up_once(suite):
    module = """
        import pytest

        @pytest.fixture(scope="module")
        def model():
            print(__name__, file=open("imports", "a"))

        @pytest.mark.parametrize("number", range(3))
        def test_it(model, number): pass
    """
    suite.define(module, TWO, {f"tests/test_{name}.py": module for name in "abc"}).run().expect(0)
    assert suite.take_imports() == {"test_it": 1, "test_a": 1, "test_b": 1, "test_c": 1}


@pytest.mark.parametrize("keys", ["", FORKED], ids=["shared", "isolated"])
def test_tests_of_one_xdist_group_never_overlap(suite, keys):
    tests = """
        import os, time, pytest

        @pytest.mark.xdist_group("heavy")
        @pytest.mark.parametrize("number", range(4))
        def test_it(number):
            os.mkdir("model")
            time.sleep(0.2)
            os.rmdir("model")
    """
    suite.define(tests, TWO + keys, base=XDIST).run().expect(0)


def test_a_failed_session_teardown_is_red_in_spite_of_retries(suite):
    conftest = "import pytest\n@pytest.fixture(scope='session', autouse=True)\ndef server(): yield; 1 / 0"
    suite.define(MEETING, TWO + "retries = 1", {"conftest.py": conftest}).run().expect(1)
    assert "ZeroDivisionError" in suite.text("shared teardown")


AFTER_THE_LOOP = """
import pytest
ran = []
def pytest_runtest_call(item): ran.append(item)
@pytest.hookimpl(hookwrapper=True)
def pytest_runtestloop(session):
    yield
    session.testsfailed += len(ran)
"""
GATES = {
    "status": "def pytest_sessionfinish(session): session.exitstatus = 1",
    "error": "def pytest_sessionfinish(): 1 / 0",
    "summary": "def pytest_terminal_summary(): 1 / 0",
    "loop": AFTER_THE_LOOP,
}


@pytest.mark.parametrize("gate", GATES)
def test_a_plugins_verdict_at_a_forked_workers_end_counts(suite, gate):
    files = {"site-packages/gate.py": GATES[gate]}
    keys = TWO + 'env = { PYTHONPATH = "{project}/site-packages", PYTEST_PLUGINS = "gate" }'
    assert "workers are forked" in suite.define(MEETING, keys, files).run().expect(1).text
    assert "although no test failed" in suite.text("exit code")
    assert "a plugin or conftest that sets the exit code" in suite.text("exit code")


@pytest.mark.parametrize("keys", [FORKED, FRESH], ids=["forked", "fresh"])
@pytest.mark.parametrize("gate", GATES)
def test_a_plugins_verdict_counts_for_an_isolated_test(suite, gate, keys):
    keys += '\nenv = { PYTHONPATH = "{project}/site-packages", PYTEST_PLUGINS = "gate" }'
    suite.define("def test_it(): pass", keys, {"site-packages/gate.py": GATES[gate]}).run().expect(1)
    assert "although the test had passed" in suite.text("test_it")


def test_a_conftests_verdict_after_the_loop_counts_for_an_isolated_test(suite):
    suite.define("def test_it(): pass", FORKED, {"conftest.py": AFTER_THE_LOOP}).run().expect(1)
    assert "although the test had passed" in suite.text("test_it")


@pytest.mark.parametrize(("keys", "flag"), [(TWO, "shouldfail"), (FORKED, "shouldstop")])
def test_a_session_that_is_told_to_stop_is_red(suite, keys, flag):
    suite.define(f"def test_it(request): request.session.{flag} = 'over budget'", keys).run().expect(1)
    assert "over budget" in suite.text("stop")


def test_a_conftest_fills_each_workers_input(suite):
    conftest = "def pytest_configure_node(node): node.workerinput['database'] = node.gateway.id"
    tests = "def test_it(request, worker_id): assert request.config.workerinput['database'] == worker_id"
    suite.define(tests, TWO, {"conftest.py": conftest}, base=XDIST).run().expect(0)


def test_an_xdist_group_takes_no_test_from_those_that_depend_on_it(suite):
    tests = """
        import pytest
        @pytest.mark.xdist_group("heavy")
        @pytest.mark.dependency()
        def test_first(): pass
        @pytest.mark.dependency(depends=["test_first"])
        def test_second(): pass
    """
    suite.define(tests, TWO, base='pytest = ["tests", "-p", "pytest_dependency"]').run().expect(0)
    assert suite.outcomes() == {"test_first": "passed", "test_second": "passed"}


@pytest.mark.parametrize(
    ("ending", "cause"),
    [("os.abort()", "SIGABRT"), ("os._exit(0)", "os._exit(0)"), ("time.sleep(60)", "timed out")],
)
def test_a_dead_worker_is_replaced_and_its_test_is_not_retried(suite, ending, cause):
    tests = f"""import os, pytest
pytestmark = pytest.mark.xdist_group("one")
def test_dies():
    if not os.path.exists("died"):
        open("died", "w").close()
        print("last words")
        {ending}
def test_after(): pass
"""
    suite.define(logging_module("it", tests), "workers = 2\nretries = 1\ntest-timeout = 2").run().expect(1)
    assert suite.outcomes() == {"test_dies": "error", "test_after": "passed"}
    assert cause in suite.text("test_dies")
    assert "last words" in suite.text("test_dies")
    assert suite.take_imports() == {"it": 1}


def test_a_retry_happens_in_the_process_that_failed(suite):
    tests = """
        import pytest
        pytestmark = pytest.mark.xdist_group("one")
        state = []
        def test_flaky():
            state.append("tried")
            assert len(state) == 2
        def test_polluted(): assert not state
    """
    assert "FLAKY" in suite.define(tests, TWO + "retries = 1").run().expect(1).text
    assert suite.outcomes() == {"test_flaky": "passed", "test_polluted": "failure"}


@pytest.mark.parametrize(("failure", "code"), [("assert False", 0), ("os.abort()", 1)])
def test_a_known_failure_excuses_no_workers_crash(suite, failure, code):
    known = '[[tool.citasks.known-failures]]\ntest = "test_known"\nreason = "why"\nuntil = 2999-01-01'
    tests = f"import os\ndef test_known(): {failure}\ndef test_other(): pass"
    ran = suite.define(tests, TWO + "retries = 1\n" + known).run().expect(code)
    assert ("lost verdict" in ran.text) == bool(code)


def test_workers_end_when_citasks_is_killed(suite):
    running = suite.define(MEETING + "    time.sleep(60)", "workers = 2").start()
    wait_until(lambda: len(list(suite.root.glob("met-*"))) == 2)
    running.kill()
    running.communicate()
    wait_until(lambda: not suite.processes(), timeout=10)


def test_groups_of_ranks_run_side_by_side(suite):
    tests = """
        import glob, os, time, pytest

        @pytest.mark.parametrize("number", range(2))
        def test_it(number):
            open("{MASTER_PORT}-{RANK}.met".format(**os.environ), "x").close()
            while len(glob.glob("*.met")) < 4:
                time.sleep(0.01)
    """
    suite.define(tests, TWO + "ranks = 2").run().expect(0)


def test_a_workers_leak_is_ended_and_named(suite):
    tests = "import subprocess\ndef test_it(): subprocess.Popen(['sleep', '77'], start_new_session=True)"
    assert "sleep 77" in suite.define(tests, TWO).run().expect(0).text


def test_workers_draw_different_numbers_and_read_a_file_each_for_itself(suite):
    more = """
import random
data = open(__file__, "rb", buffering=0)
@pytest.fixture(autouse=True)
def draw():
    global AT_IMPORT
    AT_IMPORT = random.random()
    assert data.read()
"""
    suite.define(MEETING + more, TWO).run().expect(0)
    assert_workers_differ(suite)


# Its import runs in the parent, and each worker takes one of its branches.
LIBRARY = "def pick(number):\n    if number:\n        return 1\n    return 0\n"
PICKING = f"import library\n{MEETING}    library.pick(number)\n"


@pytest.mark.parametrize(
    ("unused", "code"), [("", 0), ("def unused():\n    pass\n", 1)], ids=["met", "missed"]
)
def test_pytest_cov_judges_all_workers_together(suite, unused, code):
    base = 'pytest = ["tests", "-p", "pytest_cov", "--cov=library", "--cov-fail-under=100"]'
    suite.define(PICKING, TWO, {"library.py": LIBRARY + unused}, base=base).run().expect(code)
    assert set(suite.outcomes().values()) == ({"passed", "error"} if code else {"passed"})


def test_coverage_has_the_lines_of_all_workers(suite):
    suite.define(PICKING, TWO + "coverage = true", {"library.py": LIBRARY}).run().expect(0)
    (table,) = suite.root.glob("test-reports/*/s/**/coverage.txt")
    assert re.search(r"library.py +4 +0 +100%", table.read_text())


def test_workers_have_their_share_of_threads_from_the_first_import(suite, monkeypatch):
    """The count of cores stands in for a larger host."""
    monkeypatch.setattr("citasks.core.runner.worker_resources.usable_cores", lambda: 12)
    monkeypatch.setattr("citasks.core.runner.worker_resources.visible_cores", lambda: 12)
    for name in THREAD_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    tests = "import os\nTHREADS = os.environ['OMP_NUM_THREADS']\ndef test_it(): assert THREADS == '4'"
    result = run_directly(suite.define(tests).root, {"workers": 3})
    assert (result.counts.passed, result.counts.ok) == (1, True)


@pytest.mark.parametrize(
    ("gib", "ranks", "expected"), [(64, None, 8), (3, None, 3), (0, None, 1), (64, 2, 4)]
)
def test_auto_follows_the_cores_and_the_memory(monkeypatch, gib, ranks, expected):
    monkeypatch.setattr("citasks.core.runner.worker_resources.usable_cores", lambda: 8)
    monkeypatch.setattr("citasks.core.runner.worker_resources.usable_memory", lambda: gib << 30)
    assert count_workers(Suite("s", pytest=(), workers="auto", ranks=ranks)) == expected


@pytest.mark.parametrize(
    "keys", [TWO, FORKED, FORKED + '\nstart = "fresh"'], ids=["workers", "forked", "fresh"]
)
def test_tmp_path_is_no_longer_than_under_xdist(suite, keys):
    tests = """
        import tempfile
        def test_it(tmp_path):
            under_xdist = tempfile.gettempdir() + "/pytest-of-ci/pytest-0/popen-gw0"
            assert len(str(tmp_path.parent)) <= len(under_xdist)
    """
    suite.define(tests, keys).run().expect(0)
