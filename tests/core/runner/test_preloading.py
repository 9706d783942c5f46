"""A forked test finds a library imported only if plain pytest would have had it imported by then."""

import json
import re

import pytest

from tests.core.reports.stored import rewrite
from tests.core.runner.conftest import FORKED, FRESH, logging_module
from tests.core.runner.test_isolation import SPOIL_FORKING

LIBRARIES = 'env.PYTHONPATH = "{project}/site-packages"\n'
USERS = "import pytest\n@pytest.mark.parametrize('case', range(6))\ndef test_use(case): import {}\n"


def library(name, body=""):
    return {f"site-packages/{name}.py": logging_module(name, body, seconds=0.06)}


def test_an_import_is_learned_from_the_first_test_of_each_run(suite):
    suite.define(USERS.format("slow"), LIBRARIES + FORKED, library("slow")).run().expect(0)
    assert suite.take_imports() == {"slow": 2}  # by the first test, and by the server
    suite.run().expect(0)
    assert suite.take_imports() in ({"slow": 2}, {"slow": 3})  # the longest test may have gone first


def test_what_a_plugin_imports_at_each_sessions_end_is_preloaded(suite):
    files = {**library("slow"), "site-packages/late.py": "def pytest_terminal_summary(): import slow"}
    suite.define(
        USERS.format("os"), LIBRARIES + FORKED + '\nenv.PYTEST_PLUGINS = "late"', files
    ).run().expect(0)
    assert suite.take_imports() == {"slow": 2}


def test_a_damaged_memory_costs_only_time(suite, tmp_path):
    suite.define(USERS.format("slow"), LIBRARIES + FORKED, library("slow")).run().expect(0)
    for damage in ["{", json.dumps({"imports": {"tests/test_it.py": {"slow": "x"}}, "gpu_mib": 1})]:
        for file in (tmp_path / "cache/history").rglob("run-*.zip"):
            rewrite(file, "s/needs.json", damage)
        assert "the history passes over" in suite.run().expect(0).stderr


def test_one_test_does_not_wait_for_what_others_import(suite):
    tests = USERS.format("slow") + "def test_light(): pass"
    suite.define(tests, LIBRARIES + FORKED, library("slow")).run().expect(0)
    suite.take_imports()
    suite.run("--", "-k", "light").expect(0)
    assert suite.take_imports() == {}


def test_a_library_that_spoils_forking_costs_only_itself(suite):
    files = {**library("top", "import heavy, pool"), **library("heavy"), **library("pool", SPOIL_FORKING)}
    tests = USERS.format("top, threading; assert threading.active_count() == 2")
    suite.define(tests, LIBRARIES + FORKED, files).run().expect(0)
    imports = suite.take_imports()
    assert (imports["heavy"] <= 3, imports["pool"] >= 6) == (True, True), imports


@pytest.mark.parametrize("fault", ["os._exit(9)", "raise OSError('no')", "signal.alarm(99)"])
def test_a_module_that_only_the_server_cannot_import_is_left_to_the_tests(suite, fault):
    body = f"import os, signal\nif 'CITASKS_TEST' not in os.environ: {fault}"
    ran = suite.define(USERS.format("odd"), LIBRARIES + FORKED, library("odd", body)).run().expect(0)
    assert "odd is not preloaded" in ran.stdout
    assert list(suite.outcomes().values()) == ["passed"] * 6


SLOW = """
import os, warnings
MODE, os.environ["SET"] = os.environ.get("MODE"), "1"
warnings.warn("old")
"""


def test_a_later_test_finds_the_library_as_under_plain_pytest(suite):
    tests = """
        import os, sys

        def test_first():
            import slow

        def test_finds_it():
            assert "slow" in sys.modules
            assert os.environ["SET"] == "1"

        def test_sets_a_variable_too_late():
            os.environ["MODE"] = "b"
            import slow
            assert slow.MODE == "b"
    """
    suite.define(tests, LIBRARIES + FORKED, library("slow", SLOW)).run().expect(1)
    assert suite.outcomes() == {
        "test_first": "passed",
        "test_finds_it": "passed",
        "test_sets_a_variable_too_late": "failure",
    }
    assert 'start = "fresh"' in suite.text("test_sets_a_variable_too_late")


@pytest.mark.parametrize("workers", [1, 2])
def test_an_earlier_test_gets_no_preload_although_it_runs_later(suite, workers):
    tests = """
        import sys, time, warnings, pytest

        def test_forgets_to_import():
            sys.modules["slow"]

        def test_forbids_warnings():
            warnings.simplefilter("error")
            import slow

        @pytest.mark.parametrize("case", range(2))
        def test_longest(case):
            import slow
            time.sleep(1)

        def test_last():
            pass
    """
    suite.define(tests, f"{LIBRARIES}{FORKED}\nworkers = {workers}", library("slow", SLOW)).run().expect(1)
    ran = suite.run().expect(1)
    assert ran.stdout.index("::test_longest") < ran.stdout.index("::test_forgets_to_import")
    outcomes = suite.outcomes()
    assert outcomes["test_forgets_to_import"] == outcomes["test_forbids_warnings"] == "failure"
    assert 'start = "fresh"' not in suite.text("test_forbids_warnings")


def test_a_library_that_begins_to_warn_is_not_hidden_by_an_earlier_run(suite):
    suite.define(USERS.format("slow"), LIBRARIES + FORKED, library("slow"), base='pytest = "tests -W error"')
    suite.run().expect(0)
    suite.workspace.write(library("slow", SLOW))
    suite.run().expect(1)
    assert list(suite.outcomes().values()) == ["failure"] * 6


def test_a_namesake_of_the_tests_library_is_not_preloaded(suite):
    files = {**library("slow"), "other/site-packages/slow.py": logging_module("other", "OTHER = 1", 0.06)}
    tests = USERS.format("sys; sys.path.insert(0, 'other/site-packages'); from slow import OTHER")
    ran = suite.define(tests, LIBRARIES + FORKED, files).run().expect(0)
    assert "slow is not preloaded: the tests find another module of that name" in ran.stdout


def test_a_library_that_imports_the_projects_code_is_not_preloaded(suite):
    files = {**library("slow", "import helper"), "tests/helper.py": ""}
    ran = suite.define(USERS.format("slow"), LIBRARIES + FORKED, files).run().expect(0)
    assert "slow is not preloaded: it imports helper, which is the project's own" in ran.stdout


def test_a_forgotten_import_of_a_submodule_and_a_circular_one_still_fail(suite):
    files = {
        "tests/pkg/__init__.py": "",
        "tests/pkg/a.py": logging_module("a", "def f(): pass\nfrom pkg.b import g", seconds=0.06),
        "tests/pkg/b.py": "from pkg.a import f\ndef g(): pass",
    }
    tests = "import pkg\ndef test_a(): import pkg.a\ndef test_forgot(): pkg.a\ndef test_b(): import pkg.b"
    suite.define(tests, FORKED, files).run().expect(1)
    assert suite.outcomes() == {"test_a": "passed", "test_forgot": "failure", "test_b": "failure"}
    assert "circular import" in suite.text("test_b")


def test_a_library_that_each_test_configures_is_not_preloaded(suite):
    tests = USERS.format("os; os.environ['MODE'] = str(case); import slow; assert slow.MODE == str(case)")
    ran = suite.define(
        tests, LIBRARIES + FORKED, library("slow", "import os\nMODE = os.getenv('MODE')")
    ).run()
    ran.expect(0)
    assert suite.take_imports() == {"slow": 6}


def test_a_warning_at_import_is_still_put_down_to_the_importer(suite):
    tests = """
        import warnings
        def test_it():
            with warnings.catch_warnings(record=True) as seen: import old
            assert seen[0].filename == __file__
    """
    suite.define(
        tests, FORKED, {"tests/old.py": "import warnings\nwarnings.warn('x', stacklevel=2)"}
    ).run().expect(0)


def test_a_tests_time_includes_its_start_and_a_costly_start_is_told(suite):
    ran = suite.define("import time\ntime.sleep(1.1)\ndef test_it(): pass", FRESH).run().expect(0)
    durations = json.loads((suite.root / "test-reports/durations.json").read_text())
    assert durations["cells"]["suite-s"]["s"]["tests/test_it.py::test_it"] > 1.1
    assert float(re.search(r"PASS +([\d.]+) s", ran.stdout)[1]) > 1.1
    assert "Starting and ending the tests' processes took" in ran.stdout


def test_each_test_imports_the_projects_own_modules(suite):
    files = {"tests/helper.py": logging_module("helper", "import slow", seconds=0.06), **library("slow")}
    suite.define(USERS.format("helper"), LIBRARIES + FORKED, files).run().expect(0)
    assert suite.take_imports() == {"helper": 6, "slow": 2}


def test_a_module_that_seeds_is_imported_by_each_test(suite):
    tests = USERS.format("seeding, random; assert random.random() == random.Random(1).random()")
    ran = (
        suite.define(tests, LIBRARIES + FORKED, library("seeding", "import random\nrandom.seed(1)"))
        .run()
        .expect(0)
    )
    assert "seeding is not preloaded: it sets a seed" in ran.stdout


def test_an_import_under_mocks_calls_none_of_them(suite):
    tests = """
        from unittest import mock
        def test_it():
            with mock.patch("os.listdir") as listdir, mock.patch("os.path.isfile") as isfile:
                import colorsys, helper
            assert not (listdir.called or isfile.called)
    """
    suite.define(tests, FORKED, {"tests/helper.py": ""}).run().expect(0)


def test_a_test_is_not_disturbed_when_its_import_crashes_a_preload_meanwhile(suite):
    body = "import os, time, part\nif 'CITASKS_TEST' not in os.environ: os.abort()\ntime.sleep(0.5)"
    files = {**library("odd", body), "site-packages/part.py": ""}
    ran = suite.define(USERS.format("odd"), LIBRARIES + FORKED, files).run().expect(0)
    assert "odd is not preloaded: importing it hung or crashed" in ran.stdout
    assert suite.take_imports() == {"odd": 7}  # by each test, and by one preload


def test_a_preload_begins_while_the_first_test_still_runs(suite):
    tests = """
        import time

        def test_first():
            import slow
            while open("imports").read().count("slow") < 2:
                time.sleep(0.05)

        def test_second():
            import slow
    """
    files = {**library("slow", "import part"), "site-packages/part.py": ""}
    suite.define(tests, f"{LIBRARIES}{FORKED}\ntest-timeout = 30", files).run().expect(0)
    assert suite.take_imports() == {"slow": 2}


def test_a_test_that_kills_a_parent_with_preloads_does_not_stop_the_suite(suite):
    tests = """
        import os, sys, time

        def test_first():
            import slow

        def test_kills():
            os.kill(os.getppid(), 9)
            time.sleep(50)

        def test_last():
            assert "slow" in sys.modules
    """
    suite.define(tests, LIBRARIES + FORKED, library("slow")).run().expect(1)
    assert suite.outcomes() == {"test_first": "passed", "test_kills": "error", "test_last": "passed"}
