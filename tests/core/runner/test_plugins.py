"""A project's own pytest set-up keeps working."""

import re

import pytest

CRASH_AND_HANG = """
    import ctypes, time
    def test_a(): pass
    def test_crash():
        print("last words")
        ctypes.string_at(0)
    def test_hang(): time.sleep(100)
    def test_b(): pass
    def test_wrong(): assert False
"""


@pytest.mark.parametrize("options", ["-p xdist.plugin -n 2", "-p pytest_forked --forked"])
@pytest.mark.parametrize("keys", ["", "isolate = true"])
def test_xdist_and_forked_give_every_test_once(suite, oldest_python, options, keys):
    if "--forked" in options:  # pytest-forked fails every test under pytest 9.2, with or without citasks
        suite.command[-1] = oldest_python
    suite.define(
        CRASH_AND_HANG, f"{keys}\ntest-timeout = 2", {"pytest.ini": f"[pytest]\naddopts = {options}"}
    )
    suite.run().expect(1)
    assert suite.outcomes() == {
        "test_a": "passed",
        "test_b": "passed",
        "test_crash": "error",
        "test_hang": "error",
        "test_wrong": "failure",
    }
    assert "last words" in suite.text("test_crash")
    assert "in test_crash" in suite.text("test_crash")
    assert "timed out" not in suite.text("test_crash")
    assert "in test_hang" in suite.text("test_hang")


def test_rerunfailures_attempts_are_kept_and_count_once(suite, mode):
    tests = "tries = []\ndef test_it():\n tries.append(1)\n assert len(tries) == 2"
    plugins = ["-p", "xdist", "-p", "pytest_rerunfailures", "--reruns", "2"]
    assert "a thread is running" not in suite.define(tests, mode).run("--", *plugins).expect(0).stdout
    (case,) = suite.workspace.cases()
    assert [part.tag for part in case] == ["flakyFailure"]


def test_addopts_still_deselects_and_colour_stays_out_of_the_report(suite, mode):
    tests = "import pytest\n@pytest.mark.slow\ndef test_slow(): pass\ndef test_it(): assert [1] == [2]"
    ini = "[pytest]\nmarkers = slow\naddopts = -m 'not slow' --color=yes"
    ran = suite.define(tests, mode, {"pytest.ini": ini}).run().expect(1)
    assert suite.outcomes() == {"test_it": "failure"}
    assert "[0m" not in suite.text("test_it")
    assert ("\x1b[" in ran.stdout) == (not mode.strip())


def test_a_suite_needs_no_legacypath_plugin(suite, mode):
    files = {"pytest.ini": "[pytest]\naddopts = -p no:legacypath"}
    suite.define("def test_a(): pass\ndef test_b(): assert False", mode, files).run().expect(1)
    assert suite.outcomes() == {"test_a": "passed", "test_b": "failure"}


def test_pytest_cov_sees_what_forked_tests_ran(suite):
    files = {"lib.py": "def work():\n    return 1\n"}
    suite.define("import lib\ndef test_it(): assert lib.work()", "isolate = true", files)
    suite.run("--", "-p", "pytest_cov.plugin", "--cov=lib", "--cov-fail-under=100").expect(0)


def test_pytest_cov_keeps_what_ran_before_a_retry(suite):
    tests = """
        import os, lib
        def test_steady(): lib.work()
        def test_flaky(): assert os.path.exists("tried") or os.mkdir("tried")
    """
    suite.define(tests, "retries = 1", {"lib.py": "def work():\n    return 1\n"})
    suite.run("--", "-p", "pytest_cov.plugin", "--cov=lib", "--cov-fail-under=100").expect(0)


def test_a_path_on_the_command_line_narrows_the_suite(suite, mode):
    suite.define("def test_a(): pass\ndef test_b(): pass", mode).run("--", "tests/test_it.py::test_b").expect(
        0
    )
    assert suite.outcomes() == {"test_b": "passed"}


def test_the_printed_command_reruns_just_the_failure(suite, kind):
    tests = (
        "import pytest\n@pytest.mark.parametrize('x', ['a b', \"it's\"])\ndef test_it(x): assert x == 'a b'"
    )
    ran = suite.define(tests, kind).run().expect(1)
    (command,) = (line.partition("rerun: ")[2] for line in ran.stdout.splitlines() if "rerun: " in line)
    suite.workspace.run("sh", "-c", command).expect(1)
    assert suite.outcomes() == {"test_it[a b]": "passed", "test_it[it's]": "failure"}
    assert suite.workspace.outcomes("test-reports/narrowed/junit.xml") == [("test_it[it's]", "failure")]


def test_the_projects_own_sitecustomize_still_runs(suite):
    files = {"site/sitecustomize.py": "import os; os.environ['CUSTOMISED'] = 'yes'"}
    tests = "import os\ndef test_it(): assert os.environ['CUSTOMISED']"
    suite.define(tests, 'env = { PYTHONPATH = "{project}/site" }', files).run().expect(0)


def test_doctest_modules_passes_over_the_vendored_files(suite):
    suite.define("def test_it(): pass", base='pytest = ["--doctest-modules"]').run().expect(0)
    assert suite.outcomes() == {"test_it": "passed"}


@pytest.mark.parametrize(
    ("keys", "conftest"),
    [
        ("isolate = true\nworkers = 2", ""),
        ("isolate = true", "def pytest_sessionfinish(): pass"),
        ('isolate = true\nstart = "fresh"', ""),
        ("ranks = 2", ""),
    ],
    ids=["forked", "imported", "fresh", "ranks"],
)
def test_pytest_covs_threshold_is_for_the_whole_suite(suite, keys, conftest):
    tests = """
        import os, pytest
        def test_a(): import lib; lib.a()
        @pytest.mark.xfail
        def test_new_group(): assert os.getenv("RANK") == "0"
        def test_b(): import lib; lib.b()
    """
    library = "import time\ntime.sleep(0.06)\ndef a():\n    pass\ndef b():\n    pass\n"
    options = "-p pytest_cov.plugin --cov=lib --cov-fail-under=100"
    files = {"lib.py": library, "tests/conftest.py": conftest}
    suite.define(tests, keys, files, base=f'pytest = "tests {options}"').run().expect(0)
    suite.run().expect(0)
    assert "Required test coverage of 100% not reached" in suite.run("--", "-k", "test_a").expect(1).text


def test_a_worker_that_starts_late_does_not_erase_what_pytest_cov_has_measured(suite):
    late = """
        import os, pathlib, time
        def wait_for(pattern, count):
            while len(found := sorted(pathlib.Path().glob(pattern))) < count: time.sleep(0.02)
            return found
        ours = pathlib.Path(f"worker-{os.getppid():09}")
        ours.touch()
        if ours == wait_for("worker-*", 2)[1]:
            wait_for(".coverage.*", 1)
            time.sleep(0.3)
    """
    tests = "import lib\ndef test_a(): lib.a()\ndef test_b(): lib.b()\ndef test_deselected(): pass"
    files = {"lib.py": "def a():\n    pass\ndef b():\n    pass\n", "site/late.py": late}
    # With `ranks`, each worker collects for itself.
    keys = 'isolate = true\nranks = 1\nworkers = 2\nenv = { PYTHONPATH = "{project}/site" }'
    options = "-p late -p pytest_cov.plugin --cov=lib --cov-fail-under=100 -k 'not deselected'"
    ran = suite.define(tests, keys, files, base=f'pytest = "tests {options}"').run().expect(0)
    assert re.search(r"^lib.py +4 +0 +100%$", ran.text, re.MULTILINE), ran.text


def test_pytest_covs_threshold_holds_in_a_job_that_has_a_rank_of_its_own(suite):
    keys = 'isolate = true\nenv = { RANK = "3" }'
    suite.define("def test_it(): import lib", keys, {"lib.py": "def work():\n    return 1\n"})
    options = ["-p", "pytest_cov.plugin", "--cov=lib", "--cov-fail-under=100"]
    assert "Required test coverage of 100% not reached" in suite.run("--", *options).expect(1).text
