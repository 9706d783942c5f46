"""What tests import is imported once, and that changes no verdict."""

import json
import re

import pytest

from tests.reports.stored import rewrite
from tests.suites.conftest import FORKED, FRESH, logging_module
from tests.suites.test_isolation import SPOIL_FORKING

LIBRARIES = 'env.PYTHONPATH = "{project}/site-packages"\n'
USERS = "import pytest\n@pytest.mark.parametrize('case', range(6))\ndef test_use(case): import {}\n"


def library(name, body=""):
    return {f"site-packages/{name}.py": logging_module(name, body, seconds=0.06)}


def test_an_import_is_learned_from_the_first_test_and_remembered_for_the_next_run(suite):
    suite.define(USERS.format("slow"), LIBRARIES + FORKED, library("slow")).run().expect(0)
    assert suite.take_imports() == {"slow": 2}  # by the first test, and by the server
    suite.run().expect(0)
    assert suite.take_imports() == {"slow": 1}


def test_a_damaged_memory_costs_only_time(suite, tmp_path):
    suite.define(USERS.format("slow"), LIBRARIES + FORKED, library("slow")).run().expect(0)
    for damage in ["{", json.dumps({"imports": {"tests/test_it.py": {"slow": "x"}}, "gpu_mib": 1})]:
        for file in (tmp_path / "cache/history").rglob("run-*.zip"):
            rewrite(file, "s/needs.json", damage)
        suite.take_imports()
        assert "the history passes over" in suite.run().expect(0).stderr
        assert suite.take_imports() == {"slow": 2}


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


LATER = {
    "sees only its own imports": ("assert 'slow' not in sys.modules", "passed"),
    "sets a variable first": ("os.environ['MODE'] = 'b'; import slow; assert slow.MODE == 'b'", "passed"),
    "relies on the default": ("os.environ['MODE'] = 'b'; import slow; assert slow.MODE is None", "failure"),
    "expects its warning": ("with pytest.warns(UserWarning, match='old'): import slow", "passed"),
    "forbids warnings": ("warnings.simplefilter('error'); import slow", "failure"),
    "needs what it exports": ("assert 'SET' not in os.environ; import slow; os.environ['SET']", "passed"),
    "finds another first": ("sys.path.insert(0, 'other'); import slow; assert slow.OTHER", "passed"),
    "reloads it": ("import slow; assert importlib.reload(slow).MODE is None", "passed"),
}
SLOW = """
import os, warnings
MODE, os.environ["SET"] = os.environ.get("MODE"), "1"
warnings.warn("old")
"""


@pytest.mark.parametrize(("body", "outcome"), LATER.values(), ids=list(LATER))
def test_a_later_test_gets_what_a_new_interpreter_would_give(suite, body, outcome):
    tests = "import importlib, os, sys, warnings, pytest\ndef test_first(): import slow\n"
    files = {**library("slow", SLOW), "other/slow.py": "OTHER = True"}
    suite.define(f"{tests}def test_later():\n {body}", LIBRARIES + FORKED, files).run()
    assert suite.outcomes() == {"test_first": "passed", "test_later": outcome}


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


def test_a_library_that_each_test_configures_is_given_up(suite):
    tests = USERS.format("os; os.environ['MODE'] = str(case); import slow; assert slow.MODE == str(case)")
    ran = suite.define(
        tests, LIBRARIES + FORKED, library("slow", "import os\nMODE = os.getenv('MODE')")
    ).run()
    assert ran.expect(0).stdout.count("starts again in a new interpreter: MODE was changed before slow") == 3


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


def test_a_variable_is_seen_by_a_module_that_scans_them_all(suite):
    scan = "import os\nSETTINGS = [name for name in os.environ if name.startswith('SLOW_')]"
    tests = """
        import os

        def test_first():
            import slow

        def test_with_a_variable():
            os.environ["SLOW_MODE"] = "on"
            import slow
            assert slow.SETTINGS == ["SLOW_MODE"]
    """
    suite.define(tests, LIBRARIES + FORKED, library("slow", scan)).run().expect(0)
    assert suite.take_imports() == {"slow": 3}  # by each test, and by the server


def test_a_failure_after_a_preload_stands(suite):
    tests = """
        import os, sys, pytest

        def test_first():
            import slow

        def fail_once(name):
            import slow
            assert "slow" in sys.modules
            assert os.path.exists(name) or os.mkdir(name)

        def test_mentions_sys_modules():
            fail_once("a")

        def test_is_stopped_before_it_fails():
            os.environ["MODE"] = "b"
            fail_once("b")

        @pytest.fixture
        def imports_late():
            yield
            os.environ["MODE"] = "c"
            import slow

        def test_fails_before_it_imports(imports_late):
            assert os.path.exists("c") or os.mkdir("c")
    """
    suite.define(tests, LIBRARIES + FORKED, library("slow", SLOW)).run().expect(1)
    assert sorted(suite.outcomes().values()) == ["failure", "failure", "failure", "passed"]
    assert 'start = "fresh"' in suite.text("test_mentions_sys_modules")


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


def test_a_test_is_not_blamed_when_its_import_crashes_the_parent_meanwhile(suite):
    body = "import os, time, part\nif 'CITASKS_TEST' not in os.environ: os.abort()\ntime.sleep(0.5)"
    files = {**library("odd", body), "site-packages/part.py": ""}
    ran = suite.define(USERS.format("odd"), LIBRARIES + FORKED, files).run().expect(0)
    assert (
        "test_use[0] was stopped, and starts again in a new interpreter: its parent process has ended"
        in ran.stdout
    )
