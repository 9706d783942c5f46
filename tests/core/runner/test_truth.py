"""No way for a test or a process to end gives a green or an incomplete report."""

import signal

import pytest

from tests.core.runner.conftest import FORKED, FRESH, TOGETHER
from tests.workspace import finish, wait_until

ENDINGS = """
    import ctypes, os, signal, time, pytest

    def test_first(): pass
    def test_segfault():
        print("last words")
        ctypes.string_at(0)
    def test_exit():
        os._exit(0)
    def test_out_of_memory():
        os.kill(os.getpid(), signal.SIGKILL)
    def test_hang():
        print("about to hang")
        time.sleep(100)
    def test_deaf():
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        time.sleep(100)
    def test_pytest_exit():
        pytest.exit("enough", returncode=0)
    def test_last(): pass
"""


def test_a_crash_is_an_error_of_its_test_and_the_rest_still_run(suite, mode):
    suite.define(ENDINGS, mode + "test-timeout = 2").run().expect(1)
    errors = [
        "test_segfault",
        "test_exit",
        "test_out_of_memory",
        "test_hang",
        "test_deaf",
        "test_pytest_exit",
    ]
    assert suite.outcomes() == {
        "test_first": "passed",
        "test_last": "passed",
        **dict.fromkeys(errors, "error"),
    }
    for name, words in {
        "test_segfault": ["SIGSEGV", "last words", "in test_segfault"],
        "test_exit": ["exited with code 0", "in test_exit"],
        "test_out_of_memory": ["SIGKILL", "fewer `workers`"],
        "test_hang": ["timed out after 2 s", "about to hang", "in test_hang"],
        "test_deaf": ["timed out after 2 s"],
    }.items():
        assert [word for word in words if word not in suite.text(name)] == [], suite.text(name)
    assert "dmesg" not in suite.text("test_hang") + suite.text("test_deaf")  # citasks has killed those


def test_each_phase_and_mark_gets_the_outcome_that_pytest_gives_it(suite, kind):
    tests = """
        import pytest, unittest

        @pytest.fixture
        def bad_setup(): raise OSError("no setup")
        @pytest.fixture
        def bad_teardown():
            yield
            raise OSError("no teardown")

        def test_setup(bad_setup): pass
        def test_teardown(bad_teardown): pass
        def test_both(bad_teardown): assert 1 == 2
        def test_skip(): pytest.skip("not today")
        @pytest.mark.xfail
        def test_xfail(): assert False
        @pytest.mark.xfail(strict=True)
        def test_xpass(): pass
        class TestOld(unittest.TestCase):
            def test_subtest(self):
                for number in range(3):
                    with self.subTest(number):
                        assert number != 1
    """
    suite.define(tests, kind).run().expect(1)
    assert suite.outcomes() == {
        "test_setup": "error",
        "test_teardown": "error",
        "test_both": "failure",
        "test_skip": "skipped",
        "test_xfail": "skipped",
        "test_xpass": "failure",
        "test_subtest": "failure",
    }
    assert "no teardown" in suite.text("test_both")


def test_a_collection_error_fails_and_the_tests_it_kept_from_running_are_shown(suite, kind):
    suite.define("def test_fine(): pass", kind, {"tests/test_broken.py": "import no_such_module"})
    suite.run().expect(1)
    assert suite.outcomes() == {"tests/test_broken.py": "error", "test_fine": "error"}
    assert "no_such_module" in suite.text("tests/test_broken.py")
    assert "not run: collection failed" in suite.text("test_fine")


@pytest.mark.parametrize(
    ("conftest", "words"),
    [
        ("import ctypes; ctypes.string_at(0)", 'conftest.py", line 1'),
        ("import no_such_module", "no_such_module"),
    ],
)
def test_a_pytest_that_reports_nothing_fails(suite, kind, conftest, words):
    ran = suite.define("def test_fine(): pass", kind, {"tests/conftest.py": conftest}).run().expect(1)
    assert suite.outcomes() == {"pytest": "error"}
    assert words in suite.text("pytest")
    assert "Read pytest's output" in ran.text and "Read pytest's output" in suite.text("pytest")


@pytest.mark.parametrize(
    "tests", ["", "import pytest\ndef test_it(): pytest.skip()"], ids=["none", "skipped"]
)
def test_a_suite_that_runs_nothing_fails_unless_that_is_allowed(suite, kind, tests):
    suite.define(tests, kind).run().expect(1)
    assert suite.outcomes()["no tests"] == "error"
    suite.define(tests, kind + "allow-empty = true").run().expect(0)


def test_a_suite_whose_own_arguments_only_collect_does_not_pass(suite, mode):
    suite.define("def test_it(): pass", mode, base='pytest = "tests --collect-only"').run().expect(1)
    assert suite.outcomes()["test_it"] == "error"


def test_an_exit_code_that_disagrees_with_passing_tests_fails(suite, mode):
    conftest = "def pytest_sessionfinish(session): session.exitstatus = 3"
    ran = suite.define("def test_it(): pass", mode, {"tests/conftest.py": conftest}).run().expect(1)
    assert "exited with code 3, although" in ran.text


def test_a_crash_at_exit_fails(suite, mode):
    tests = "import atexit, ctypes\ndef test_it(): atexit.register(ctypes.string_at, 0)"
    assert "SIGSEGV, although" in suite.define(tests, mode).run().expect(1).text


def test_a_conftest_cannot_hide_a_failure_behind_exit_code_zero(suite):
    conftest = "def pytest_sessionfinish(session): session.exitstatus = 0"
    suite.define("def test_it(): assert False", files={"tests/conftest.py": conftest}).run().expect(1)
    assert suite.outcomes() == {"test_it": "failure", "exit code": "error"}


def test_an_earlier_report_never_counts(suite):
    suite.define("def test_old(): pass").run().expect(0)
    assert "os._exit(0) was called" in suite.define("import os; os._exit(0)").run().expect(1).stdout
    assert suite.outcomes() == {"pytest": "error"}


def test_a_test_that_passes_on_a_retry_is_flaky_and_counts_once(suite, mode):
    tests = """
        import os, pathlib
        def test_flaky():
            marker = pathlib.Path("tried")
            if not marker.exists():
                marker.touch()
                assert False, "first try"
        def test_hopeless(): assert False
    """
    suite.define(tests, mode + "retries = 2").run().expect(1)
    assert suite.outcomes() == {"test_flaky": "passed", "test_hopeless": "failure"}
    flaky, hopeless = sorted(suite.workspace.cases(), key=lambda case: case.get("name"))
    assert "first try" in flaky.find("flakyFailure").get("message")
    assert len(hopeless.findall("rerunFailure")) == 2


def test_x_stops_at_the_first_failure_and_shows_what_was_left(suite, kind):
    tests = "def test_a(): pass\ndef test_b(): assert False\ndef test_c(): open('ran', 'w')"
    suite.define(tests, kind).run("--", "-x").expect(1)
    assert suite.outcomes() == {"test_a": "passed", "test_b": "failure", "test_c": "skipped"}
    assert not (suite.root / "ran").exists()


def test_the_suites_timeout_ends_it_and_shows_what_was_left(suite, mode):
    tests = "import time\ndef test_a(): time.sleep(100)\ndef test_b(): pass"
    suite.define(tests, mode + "timeout = 4").run().expect(1)
    assert suite.outcomes() == {"test_a": "error", "test_b": "error"}
    assert "not run: the suite passed its timeout" in suite.text("test_b")


STUCK = """
    import pathlib, signal, subprocess, time
    def test_a(): pass
    def test_b():
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        subprocess.Popen(["sleep", "100"], start_new_session=True)
        print("stuck here")
        pathlib.Path("started").touch()
        time.sleep(100)
    def test_c(): pass
"""


@pytest.mark.parametrize(
    ("mode", "number"),
    [(TOGETHER, signal.SIGINT), (TOGETHER, signal.SIGHUP), (FORKED, signal.SIGTERM), (FRESH, signal.SIGINT)],
)
def test_a_signal_ends_all_children_and_leaves_a_partial_report(suite, mode, number):
    child = suite.define(STUCK, mode).start(preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL))
    wait_until((suite.root / "started").exists)
    child.stdout.close()  # as when the same Ctrl-C has ended `| tee log`
    child.send_signal(number)
    with child:
        assert child.wait(timeout=30) == 128 + number
    assert suite.processes() == []
    assert suite.outcomes() == {"test_a": "passed", "test_b": "error", "test_c": "error"}
    assert number.name in suite.text("test_b")
    assert "stuck here" in suite.text("test_b")


def stored(suite):
    files = (path for path in (suite.root / "test-reports").rglob("*") if path.is_file())
    return b"".join(path.read_bytes() for path in files).decode(errors="replace")


@pytest.mark.parametrize(("mode", "secret"), [(TOGETHER, "stuck here"), (FORKED, "stuck here"), (FRESH, "")])
def test_after_sigkill_no_test_goes_on_and_the_journal_is_recovered(suite, mode, secret):
    child = suite.define(STUCK, mode + "\n[tool.citasks]\nsecrets = 'API_KEY'").start(env={"API_KEY": secret})
    wait_until((suite.root / "started").exists)
    child.kill()
    finish(child, timeout=30)
    wait_until(lambda: not suite.processes(), timeout=10)
    assert ("stuck here" in stored(suite)) == (not secret)
    assert suite.workspace.nox("-s", "report").code == 1
    assert ("stuck here" in stored(suite)) == (not secret)
    assert suite.outcomes().items() >= {"test_a": "passed", "test_b": "error", "test_c": "error"}.items()
    assert "killed during the test" in suite.text("test_b")


def test_recovery_with_the_same_secrets_keeps_the_output_masked(suite):
    secrets = {"API_KEY": "stuck here"}
    child = suite.define(STUCK, TOGETHER).start(env=secrets)
    wait_until((suite.root / "started").exists)
    child.kill()
    finish(child, timeout=30)
    wait_until(lambda: not suite.processes(), timeout=10)
    assert suite.workspace.nox("-s", "report", env=secrets).code == 1
    assert "***" in suite.text("test_b")
    assert "stuck here" not in stored(suite)


def test_a_flood_of_output_fills_neither_memory_nor_the_report(suite, kind):
    tests = """
        import os, resource, pytest
        @pytest.fixture
        def lean():
            yield
            assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 200_000
        def test_flood(lean):
            print("the beginning")
            for _ in range(300):
                os.write(1, (b"x" * 1023 + b"\\n") * 1024)
            print("the end")
            assert False
    """
    suite.define(tests, kind).run().expect(1)
    text = suite.text("test_flood")
    assert "the beginning" in text
    assert "the end" in text
    assert "ru_maxrss" not in text
    assert sum(path.stat().st_size for path in (suite.root / "test-reports").rglob("*")) < 5 << 20


def test_a_secret_that_a_test_prints_is_in_no_output_or_file(suite, kind):
    tests = "import os\ndef test_it():\n print(os.environ['API_KEY']); open('out.txt', 'w').write(os.environ['API_KEY']); 1 / 0"  # noqa: E501
    suite.define(tests, kind + 'artifacts = "out.txt"\n[tool.citasks]\nsecrets = "API_KEY"')
    ran = suite.run(env={"API_KEY": "hunter2hunter2"}).expect(1)
    assert "***" in suite.text("test_it")
    assert "hunter2" not in ran.text + stored(suite)


def test_what_tests_do_to_their_process_does_not_upset_the_runner(suite, mode):
    tests = """
        import os, tempfile
        from unittest import mock

        def test_mocks(monkeypatch):
            for name in ("os.fstat", "os.write", "os.getpid", "json.dumps", "time.monotonic"):
                monkeypatch.setattr(name, mock.Mock())
        def test_leaves_a_deleted_cwd():
            with tempfile.TemporaryDirectory() as folder: os.chdir(folder)
        def test_after(): pass
    """
    conftest = "import os\ndef pytest_collection_modifyitems(): os.chdir('/')"
    suite.define(tests, mode, {"tests/conftest.py": conftest}).run().expect(0)
    assert list(suite.outcomes().values()) == ["passed"] * 3


def test_tests_that_share_an_id_all_run_and_any_failure_stands(suite, mode):
    tests = "results = [True, False, True]\ndef test_a(): assert results.pop()"
    conftest = "def pytest_collection_modifyitems(items): items *= 3"
    suite.define(tests, mode, {"tests/conftest.py": conftest}).run().expect(1)
    assert suite.outcomes() == {"test_a": "failure"}


def test_a_test_that_ends_just_after_its_timeout_is_the_one_that_timed_out(suite):
    tests = """
        import signal, time
        def test_late():
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGRTMAX])
            signal.sigwait([signal.SIGRTMAX])  # the request for its stack, which precedes the kill
        def test_next(): time.sleep(0.4)
    """
    suite.define(tests, "test-timeout = 1.5").run().expect(1)
    assert suite.outcomes() == {"test_late": "error", "test_next": "passed"}
