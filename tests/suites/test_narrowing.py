"""A run says whether its arguments left out tests, and takes nothing of an earlier run for its own."""

import pytest

from tests.suites.direct import run_directly

FILES = {
    "pytest.ini": "[pytest]\nmarkers = slow",
    "data/set.txt": "",
    "lib.py": "def a():\n    return 1\ndef b():\n    return 2\n",
    "tests/conftest.py": """
        def pytest_addoption(parser):
            parser.addoption("--runslow", action="store_true")
            parser.addoption("--data")
        def pytest_collection_modifyitems(config, items):
            with open("collections", "a") as file: file.write(".")
            items[:] = [item for item in items if config.option.runslow or item.name != "test_slow"]
    """,
    "tests/test_it.py": """
        import os, lib
        def test_a(): assert not os.environ.get("FAIL"), (lib.a(), os.environ["FAIL"])
        def test_b(): assert not lib.b(), "b failed"
        def test_slow(): pass
    """,
}


@pytest.mark.parametrize(
    ("arguments", "narrowed", "collections"),
    [
        ("tests/test_it.py::test_a", True, 1),
        ("-v tests/test_it.py", True, 1),
        ("-k test", True, 1),
        ("--setup-only", True, 1),
        ("--deselect tests/test_it.py::test_b", True, 2),
        ("--runslow --deselect=tests/test_it.py::test_b", True, 2),
        ("-m slow", True, 2),
        ("--no-such-option", True, 1),
        ("--runslow", False, 2),
        ("--data data", False, 2),
    ],
)
def test_a_suite_is_narrowed_only_if_tests_were_left_out(workspace, arguments, narrowed, collections):
    workspace.write(FILES)
    result = run_directly(workspace.root, arguments=tuple(arguments.split()), may_narrow=True)
    assert result.narrowed == narrowed
    assert len((workspace.root / "collections").read_text()) == collections


def test_arguments_without_which_nothing_can_be_collected_do_not_narrow(workspace):
    needs_data = "import sys\nassert '--data' in sys.argv"
    workspace.write({**FILES, "tests/test_data.py": needs_data})
    result = run_directly(workspace.root, {"isolate": True}, arguments=("--data", "data"), may_narrow=True)
    assert (result.narrowed, result.counts.total) == (False, 2)


def test_ignoring_a_file_that_cannot_be_collected_narrows(workspace):
    workspace.write({**FILES, "tests/test_broken.py": "import missing"})
    result = run_directly(workspace.root, arguments=("--ignore=tests/test_broken.py",), may_narrow=True)
    assert (result.narrowed, result.counts.total) == (True, 2)


def test_a_rerun_replaces_its_own_tests_log_and_inherits_no_coverage_or_journal(workspace):
    workspace.write(FILES)
    folder, keys = workspace.root / "test-reports/cell/s", {"coverage": True}
    rerun = {"arguments": ("-k", "test_a"), "may_narrow": True}
    run_directly(workspace.root, keys, {"FAIL": "the first run"})
    for saved in (folder / "coverage").glob(".coverage"):  # as a killed run leaves it
        saved.rename(saved.with_name(".coverage.host.1.2"))
    (folder / "journal.jsonl").write_text('{"plan": ["tests/test_it.py::test_gone"]}\n')
    assert run_directly(workspace.root, keys, {"FAIL": "the second run"}, **rerun).counts.total == 1
    a, b = (log.read_text() for log in sorted((folder / "logs").iterdir()))
    assert ("the first run" in a, "the second run" in a, "b failed" in b) == (False, True, True)
    table = (folder / "coverage/coverage.txt").read_text().splitlines()
    assert [line.split()[-1] for line in table if line.startswith("lib.py")] == ["75%"]
    assert run_directly(workspace.root, keys, **rerun).ok
    assert [log.read_text() for log in (folder / "logs").iterdir()] == [b]
