"""pytest says whether a run's arguments and variables left out tests."""

import json

import pytest

FILES = {
    "pytest.ini": "[pytest]\nmarkers = slow",
    "data/set.txt": "",
    "tests/conftest.py": """
        def pytest_addoption(parser):
            parser.addoption("--runslow", action="store_true")
            parser.addoption("--data")
            parser.addoption("--quick", action="store_true")
        def pytest_collection_modifyitems(config, items):
            with open("collections", "a") as file: file.write(".")
            if config.option.quick:
                items[0].add_marker("skip")
            items[:] = [item for item in items if config.option.runslow or item.name != "test_slow"]
    """,
    "tests/test_it.py": """
        def test_a(): pass
        def test_b(): pass
        def test_slow(): pass
    """,
}


def is_narrowed(suite):
    (record,) = suite.root.glob("test-reports/*/cell.json")
    return json.loads(record.read_text())["narrowed"]


@pytest.mark.parametrize(
    ("arguments", "narrowed", "collections"),
    [
        ("--runslow tests/test_it.py::test_a", True, 1),
        ("-vk test_a", True, 1),
        ("--lf", True, 1),
        ("--runslow --deselect=tests/test_it.py::test_b", True, 2),
        ("-o python_functions=test_a", True, 2),
        ("--quick", True, 2),
        ("--runslow", False, 2),
        ("--data data", False, 2),
        ("-vx --durations 5", False, 1),
    ],
)
def test_a_suite_is_narrowed_only_if_tests_were_left_out(suite, arguments, narrowed, collections):
    suite.define("", files=FILES).run("--", *arguments.split()).expect(0)
    assert is_narrowed(suite) == narrowed
    assert len((suite.root / "collections").read_text()) == collections


@pytest.mark.parametrize(
    ("keys", "variable", "narrowed"),
    [
        ("", "--deselect tests/test_it.py::test_b", True),
        ("", "--color=no", False),
        ("env.PYTEST_ADDOPTS = '-k test_a'", "", False),
    ],
)
def test_addopts_narrows_unless_the_suite_sets_it(suite, keys, variable, narrowed):
    suite.define("", keys, FILES).run(env={"PYTEST_ADDOPTS": variable}).expect(0)
    assert is_narrowed(suite) == narrowed


def test_a_listing_by_addopts_is_no_pass(suite):
    suite.define("", files=FILES).run(env={"PYTEST_ADDOPTS": "--collect-only"}).expect(1)
    assert suite.outcomes() == {"test_a": "error", "test_b": "error"}


def test_ignoring_a_file_that_cannot_be_collected_narrows(suite):
    suite.define("", files={**FILES, "tests/test_broken.py": "import missing"})
    said = suite.run("--", "--ignore=tests/test_broken.py").expect(0).stdout
    assert "without its arguments, the suite cannot be collected" in said
    assert is_narrowed(suite)


def test_the_oldest_pytest_tells_paths_from_values(suite, oldest_python):
    suite.command[-1] = oldest_python
    suite.define("", files=FILES).run("--", "--data", "data", "tests/test_it.py::test_b").expect(0)
    assert suite.outcomes() == {"test_b": "passed"}
    assert is_narrowed(suite)
