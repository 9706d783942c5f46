"""Known failures and advisory cells are shown, and fail nothing. Everything around them still does."""

import json
import shutil
from dataclasses import asdict

import pytest
import tomli

from citasks.core.base.errors import CitasksError, UsageError
from citasks.core.base.results import CellResult, Counts, Shard, SuiteResult
from citasks.core.config import load
from citasks.core.reports import store
from citasks.core.reports.publish import write_reports
from citasks.core.runner.run import run_job
from citasks.parts.known_failures.entries import KnownEntry, entries_for
from citasks.parts.known_failures.guest_rules import covers
from citasks.parts.known_failures.judging import attach
from citasks.parts.known_failures.notes import known_failure_notes
from tests.core.runner.direct import make_job
from tests.workspace import PYTHON

CELL = f"py{PYTHON}"
TESTS = """
    import os, time
    def test_fails():
        with open("tries", "a") as log: log.write("x")
        assert 1 + 1 == 3
    def test_crashes(): os._exit(3)
    def test_passes(): pass
"""


def entry(test, until="2999-01-01", more=""):
    return f'[[tool.citasks.known-failures]]\ntest = "{test}"\nreason = "bug 12"\nuntil = {until}\n{more}\n'


def known(*rules, state=""):
    return tuple(KnownEntry(rule, "bug 12", "2999-01-01", False, ("s",), state) for rule in rules)


def run_with_entries(root, keys=None, *, known, **fields):
    job = make_job(root, keys, **fields)
    attach(job, known)
    return run_job(job)


def list_states(result):
    return [stored["state"] for stored in result.extra["known_failures"]["entries"]]


def summary(workspace):
    return json.loads((workspace.root / "test-reports/summary.json").read_text())


def run_nox(workspace, *arguments):
    return workspace.nox("--no-venv", *arguments, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})


def test_entries_cover_their_tests_commands_and_curves_and_stale_ones_are_called_out(workspace):
    workspace.write(
        {"tests/test_it.py": TESTS, "base.csv": "step,loss\n1,1\n", "new.csv": "step,loss\n1,2\n"}
    )
    suites = """[tool.citasks.suites]
        unit = { pytest = "tests", retries = 2, isolate = true }
        export.command = "false"
        train = { command = "cp new.csv a.csv", curve = { actual = "a.csv", baseline = "base.csv" } }
        old.command = "false"
    """
    rules = ["tests/test_it.py::test_fails", "test_crashes", "test_passes", "test_gone", "export", "train"]
    workspace.configure(suites + "".join(map(entry, rules)) + entry("old", "2020-01-01"))
    ran = run_nox(workspace, "--", "-x").expect(1)
    report = summary(workspace)
    assert [each["name"] for each in report["failures"]] == ["old"]
    assert [each["name"] for each in report["known"]] == ["test_fails", "test_crashes", "export", "loss"]
    assert report["known"][0]["message"] == "known failure until 2999-01-01: bug 12"
    assert "bug 12 (it ended in an error: " in report["known"][1]["message"]
    assert "the known failure tests/test_it.py::test_crashes ended in an error" in ran.stderr
    assert ("test_passes", "passed") in workspace.outcomes() and (workspace.root / "tries").read_text() == "x"
    junit = (workspace.root / "test-reports/junit.xml").read_text()
    assert "assert 1 + 1 == 3" in junit and "was a known failure until 2020-01-01: bug 12" in junit
    assert [note.partition(f" in {CELL}.")[0] for note in report["notes"]] == [
        "The known failure 'test_passes' passed",
        "The known failure 'test_gone' names no test",
        "The known failure 'old' expired after 2020-01-01",
    ]
    assert all(note in ran.stderr for note in report["notes"])


@pytest.mark.parametrize(
    ("suite", "arguments"),
    [
        ('command = "true"', ()),
        ('command = "true"\ncwd = "absent"', ()),
        ('pytest = "tests"', ("--shard", "1/2")),
    ],
    ids=["unwritten", "failed set-up", "left to another shard"],
)
def test_a_curve_without_series_cannot_tell_that_an_entry_is_stale(workspace, suite, arguments):
    tests = """
        def test_a():
            pass

        def test_b():
            pass
    """
    workspace.write({"tests/test_it.py": tests, "base.csv": "step,loss\n1,1\n"})
    curve = 'curve = { actual = "a.csv", baseline = "base.csv" }'
    workspace.configure(f"[tool.citasks.suites.train]\n{suite}\n{curve}\n" + entry("loss"))
    run_nox(workspace, "--", *arguments)
    (totals,) = workspace.root.glob(f"test-reports/*/train/{store.TOTALS}")
    assert list_states(store.read_totals(totals)) == [""]


def test_states_are_right_past_the_first_thousand_failures(workspace):
    tests = """
        import pytest

        @pytest.mark.parametrize("number", range(1100))
        def test_many(number):
            pytest.fail("no", pytrace=False)

        def test_last_fails():
            assert False

        def test_last_passes():
            pass
    """
    workspace.write({"tests/test_it.py": tests})
    entries = known("test_last_fails", "test_last_passes", "test_many[*99]", "test_gone")
    result = run_with_entries(workspace.root, known=entries)
    assert list_states(result) == ["failed", "passed", "failed", "absent"]


@pytest.mark.parametrize(
    ("keys", "arguments"),
    [({"isolate": True}, ()), ({"ranks": 2}, ()), ({"retries": 1}, ("-p", "xdist.plugin", "-n1"))],
    ids=["isolated", "ranks", "xdist"],
)
def test_a_known_failure_stops_nothing(workspace, keys, arguments):
    workspace.write({"tests/test_it.py": TESTS.replace("os._exit(3)", "assert False")})
    entries = known("test_fails", "test_crashes")
    result = run_with_entries(workspace.root, keys, arguments=("-x", *arguments), known=entries)
    assert result.counts == Counts(passed=1, known=2)


def test_a_known_failure_does_not_hide_an_exit_code_or_a_skipped_modules_test(workspace):
    workspace.write(
        {
            "tests/test_it.py": "def test_fails(): assert False",
            "tests/test_gpu.py": "import pytest; pytest.importorskip('absent')",
            "tests/conftest.py": "def pytest_sessionfinish(session): session.exitstatus = 1",
        }
    )
    entries = known("test_fails", "tests/test_gpu.py::test_a", "tests/test_it.py::test_gone")
    result = run_with_entries(workspace.root, known=entries)
    assert [case.name for case in result.failures] == ["exit code"]
    assert list_states(result) == ["failed", "", "absent"]


@pytest.mark.parametrize("keys", [{}, {"ranks": 1}], ids=["together", "ranks"])
def test_a_known_crash_leaves_a_shared_process_without_a_verdict(workspace, keys):
    workspace.write({"tests/test_it.py": TESTS})
    result = run_with_entries(workspace.root, keys, known=known("test_fails", "test_crashes"))
    assert [case.name for case in result.failures] == ["lost verdict"]


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("tests/test_a.py::test_x", [True, False, False]),
        ("tests/", [True, False, False]),
        ("test_a.py", [False, False, True]),
        ("*/test_a.py::test_x", [True, True, False]),
        ("test_x[a/b]", [True, True, True]),
    ],
)
def test_a_path_covers_no_namesake(rule, expected):
    folders = ["tests/", "plugins/tests/", ""]
    assert [covers(f"{folder}test_a.py::test_x[a/b]", rule) for folder in folders] == expected


NAMESAKES = {
    "a/pytest.ini": "",
    "a/tests/test_a.py": "def test_x(): assert False",
    "b/pytest.ini": "",
    "b/tests/test_a.py": "def test_x(): assert False",
}


@pytest.mark.parametrize(("cwd", "is_covered"), [("a", True), ("b", False)])
def test_a_path_of_the_project_covers_one_of_two_equal_ids(workspace, cwd, is_covered):
    workspace.write(NAMESAKES)
    result = run_with_entries(workspace.root, {"cwd": cwd}, known=known("a/tests/test_a.py::test_x"))
    assert result.ok is is_covered
    assert list_states(result)[0] == (KnownEntry.FAILED if is_covered else KnownEntry.ABSENT)


def test_an_id_is_refused_only_if_two_files_have_it(workspace):
    workspace.write(NAMESAKES)
    suites = """[tool.citasks.suites]
        a = { pytest = "tests", cwd = "a" }
        b = { pytest = "b/tests" }
    """
    workspace.configure(suites + entry("tests/test_a.py::test_x"))
    project = load.load(workspace.root)
    with pytest.raises(CitasksError, match=r"a/tests/test_a\.py::test_x or b/tests/test_a\.py::test_x"):
        entries_for(project, project.cells[0])
    (workspace.root / "b/tests/test_a.py").unlink()
    assert run_with_entries(workspace.root, {"cwd": "a"}, known=entries_for(project, project.cells[0])).ok


def test_a_tests_timeout_is_covered_and_the_suites_is_not(workspace):
    workspace.write({"tests/test_it.py": "import time\ndef test_hangs(): time.sleep(600)"})
    assert run_with_entries(
        workspace.root, {"test_timeout": 0.2, "isolate": True}, known=known("test_hangs")
    ).ok
    assert not run_with_entries(workspace.root, {"timeout": 2}, known=known("test_hangs")).ok


def test_only_a_whole_cell_can_tell_that_an_entry_names_no_test():
    def part(state, shard=None, suites=("s",)):
        entries = [{**asdict(each), "suites": list(suites)} for each in known("t", state=state)]
        suite = SuiteResult("s", Counts(), 0.0).with_extra("known_failures", entries=entries)
        return CellResult("c", "c", shard=shard, suites=(suite,))

    one, two = Shard(1, 2), Shard(2, 2)
    assert "names no test in c." in known_failure_notes([part("absent", one), part("absent", two)])[0]
    assert known_failure_notes([part("absent", one)]) == []
    assert known_failure_notes([part("absent", suites=("s", "other"))]) == []
    assert known_failure_notes([part("passed", one), part("failed", two)]) == []


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        (entry("*"), r"\[0\].test: '\*' names no test in particular"),
        (entry("t", '"2 days"'), r"\[0\].until: expected a date"),
        (entry("t", "12:00:00"), r"\[0\].until: expected a date"),
        (entry("t", more='cells = ["torch9"]'), r"\[0\].cells: 'torch9' matches no cell"),
        (entry("t").replace("bug 12", ""), r"\[0\].reason: it is empty"),
    ],
)
def test_a_wrong_entry_is_refused(tmp_path, toml, message):
    with pytest.raises(UsageError, match=message):
        load.parse(tmp_path, tomli.loads(toml)["tool"]["citasks"])


def test_nothing_that_befalls_an_advisory_cell_fails_the_run(workspace):
    workspace.configure(f"""
        [tool.citasks]
        suites.s.command = "test {{variant}} = good"
        matrix = [
            {{ variant = "good" }},
            {{ variant = ["fails", "lost"], advisory = true }},
            {{ variant = "broken", advisory = true, requirements = "absent.txt" }},
        ]
        {entry("s", more='cells = ["lost"]')}
    """)
    ran = run_nox(workspace, "-t", "good", "fails", "broken").expect(0)
    assert ran.stdout.count("This cell is advisory, so its failures do not fail the run.") == 2
    merged = workspace.invoke("merge-reports", "--expect-all").expect(0)
    for variant, cause in [("fails", "exited with code 1"), ("broken", "absent.txt"), ("lost", "no report")]:
        (note,) = (each for each in summary(workspace)["notes"] if each.startswith(f"{CELL}-{variant} has"))
        assert cause in note and note in merged.stderr

    reports, expected = workspace.root / "test-reports", {f"{CELL}-good": ["s"], f"{CELL}-fails": ["s"]}
    (reports / f"{CELL}-fails/cell.json").write_text("{")
    assert write_reports(reports, expected=expected, project=load.load(workspace.root)).ok
    shutil.rmtree(reports / f"{CELL}-good")
    assert not write_reports(reports, expected=expected, project=load.load(workspace.root)).ok
