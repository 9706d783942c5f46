"""A part of a run never passes for the whole, and never costs the rest its results."""

import json
import shutil
import signal

import pytest

from tests.workspace import BIN, PYTHON, finish, wait_until

CELL = f"py{PYTHON}"
COMMANDS = """
    [tool.citasks.suites]
    a.command = "true"
    b = { command = "sh -c 'echo kept > out.log; test ! -e broken'", artifacts = ["out.log"] }
"""
UNIT = '[tool.citasks.suites.unit]\npytest = "tests"\n'
TESTS = """
    import os
    def test_good(): pass
    def test_one(): assert not os.path.exists("broken")
    def test_two(): assert not os.path.exists("broken")
"""
WAITING = """
    [tool.citasks.suites.a]
    command = ["sh", "-c", "test -z $WAIT || { touch started; until test -e release; do sleep 0.05; done; }"]
"""


@pytest.fixture
def unit(workspace):
    workspace.configure(UNIT)
    workspace.write({"tests/test_it.py": TESTS, "broken": ""})
    return workspace


def summary(workspace):
    return json.loads((workspace.root / "test-reports/summary.json").read_text())


def expect_all(workspace, code, *arguments):
    return workspace.invoke("merge-reports", "--expect-all", *arguments).expect(code).text


def as_job(workspace, name, *arguments):
    """Runs on a machine of its own, and moves the reports to where a pipeline gathers them."""
    workspace.nox("--", *arguments)
    (workspace.root.parent / "jobs").mkdir(exist_ok=True)
    return shutil.move(workspace.root / "test-reports", workspace.root.parent / "jobs" / name)


def test_a_job_for_each_suite_adds_up_and_one_alone_does_not(workspace):
    workspace.configure(COMMANDS)
    first = as_job(workspace, "1", "--suite", "a", "--shard", "1/1")
    for source in (first, first / "junit.xml"):
        assert f"The suite b of {CELL} left no report" in expect_all(workspace, 1, "--source", source)
    assert "left no report" in workspace.invoke("merge-reports", "--source", first).expect(0).stderr
    second = as_job(workspace, "2", "--suite", "b", "--shard", "1/1")
    expect_all(workspace, 0, "--source", first.parent)
    shutil.copytree(second, first, dirs_exist_ok=True)  # as GitLab gathers artifacts
    expect_all(workspace, 0, "--source", first)
    assert "is doubled" in expect_all(workspace, 1, "--source", first.parent)


def test_a_rerun_of_one_suite_keeps_the_others_failure_log_and_artifacts(workspace):
    workspace.configure(COMMANDS)
    workspace.write({"broken": ""})
    workspace.nox(env={"CITASKS_RUN": "first"}).expect(1)
    kept = sorted((workspace.root / "test-reports" / CELL / "b").rglob("*.log"))
    assert "passed (partial)" in workspace.nox("--", "--suite", "a").expect(0).stdout
    assert len(kept) == 2 and all(path.exists() for path in kept)
    assert [(each["name"], each["earlier"]) for each in summary(workspace)["failures"]] == [("b", "first")]
    assert "exited with code 1" in expect_all(workspace, 1)


def main_report(workspace):
    files = (path for path in workspace.root.glob("test-reports/**/*") if path.is_file())
    return {
        path: path.read_bytes() for path in files if "narrowed" not in str(path.relative_to(workspace.root))
    }


@pytest.mark.parametrize(
    "first_runs", [[[]], [["--shard", "1/2"], ["--shard", "2/2"]]], ids=["whole", "shards"]
)
def test_the_printed_rerun_is_a_report_of_its_own(unit, first_runs):
    for arguments in first_runs:
        unit.nox("--", *arguments)
    reruns = {failure["name"]: failure["rerun"] for failure in summary(unit)["failures"]}
    before = main_report(unit)
    (unit.root / "broken").unlink()
    said = unit.run("sh", "-c", reruns["test_one"]).expect(0).stdout
    assert "Report: test-reports/narrowed/index.html" in said
    assert unit.outcomes("test-reports/narrowed/junit.xml") == [("test_one", "passed")]
    assert before.items() <= main_report(unit).items()
    assert f"The narrowed run of {CELL} (unit) is left out" in expect_all(unit, 1)
    assert unit.outcomes() == [("test_good", "passed"), ("test_one", "failure"), ("test_two", "failure")]


def test_a_job_that_is_only_narrowed_has_the_usual_files(unit):
    unit.nox("--", "-k", "one").expect(1)
    assert unit.outcomes() == [("test_one", "failure")]
    job = shutil.move(unit.root / "test-reports", unit.root.parent / "job")
    unit.invoke("merge-reports", "--source", job).expect(1)
    assert unit.outcomes() == [("test_one", "failure")]


def test_only_a_later_pipeline_replaces_another_selection(unit):
    unit.nox("--", "-k", "one", env={"CITASKS_RUN": "1"}).expect(1)
    unit.nox("--", "-k", "good", env={"CITASKS_RUN": "1"}).expect(0)
    assert unit.outcomes() == [("test_good", "passed"), ("test_one", "failure")]
    unit.nox("--", "-k", "good", env={"CITASKS_RUN": "2"}).expect(0)
    assert unit.outcomes() == [("test_good", "passed")]


@pytest.mark.parametrize("jobs", [[["-m", "slow"], []], [[], ["-m", "slow"]]], ids=["first", "last"])
def test_a_narrowed_failure_fails_the_merge_of_its_pipeline(unit, jobs):
    (unit.root / "broken").unlink()
    slow = """
        import pytest
        @pytest.mark.slow
        def test_slow(): assert False
    """
    unit.write(
        {"pytest.ini": "[pytest]\nmarkers = slow\naddopts = -m 'not slow'", "tests/test_slow.py": slow}
    )
    for arguments in jobs:
        unit.nox("--", *arguments, env={"CITASKS_RUN": "1"}).expect(1 if arguments else 0)
    expect_all(unit, 1)
    assert [failure["name"] for failure in summary(unit)["failures"]] == ["test_slow"]


def test_a_run_that_leaves_tests_unrun_clears_no_failure(unit):
    conftest = """
        import pytest
        def pytest_addoption(parser): parser.addoption("--fast", action="store_true")
        def pytest_runtest_setup(item):
            if item.config.option.fast and item.name != "test_good": pytest.skip("slow")
    """
    unit.write({"tests/conftest.py": conftest})
    unit.nox().expect(1)
    before = main_report(unit)
    unit.nox("--", "-x").expect(1)
    unit.nox(env={"PYTEST_ADDOPTS": "--collect-only"}).expect(1)
    assert "it skipped test_one" in unit.nox("--", "--fast").expect(0).stdout
    assert before.items() <= main_report(unit).items()


def test_commands_that_x_does_not_stop_are_whole(workspace):
    workspace.configure(COMMANDS)
    workspace.nox("--", "-x").expect(0)
    expect_all(workspace, 0)


def test_addopts_from_the_shell_narrows(unit):
    unit.nox(env={"PYTEST_ADDOPTS": "--deselect tests/test_it.py::test_one -k 'not two'"}).expect(0)
    assert "Passed in part" in (unit.root / "test-reports/index.html").read_text()
    assert "only some of its tests ran" in expect_all(unit, 1)


@pytest.mark.parametrize("arguments", [["-xv"], ["-m", "not slow"]])
def test_arguments_that_leave_out_nothing_replace_earlier_runs(unit, arguments):
    unit.nox().expect(1)
    unit.nox("--", "-k", "one").expect(1)
    (unit.root / "broken").unlink()
    assert "Report: test-reports/index.html" in unit.nox("--", *arguments).expect(0).stdout
    expect_all(unit, 0)
    assert not list(unit.root.glob("test-reports/*narrowed"))
    assert (unit.root / "test-reports" / CELL / "pylock.toml").exists()


def test_a_narrowed_suite_shows_beside_another_that_ran_whole(unit):
    unit.configure(f'{UNIT}[tool.citasks.suites.other]\ncommand = "true"')
    unit.nox("--", "--suite", "other").expect(0)
    unit.nox("--", "-k", "one").expect(1)
    assert unit.outcomes() == [("other", "passed"), ("test_one", "failure")]


def test_a_narrowed_pass_changes_nothing_that_the_history_says(unit):
    unit.configure(f"[tool.citasks]\ninstall = 'six==1.15.0'\n{UNIT}")
    (unit.root / "broken").unlink()
    unit.nox().expect(0)
    unit.configure(f"[tool.citasks]\ninstall = 'six==1.16.0'\n{UNIT}")
    unit.write({"broken": ""})
    unit.nox(env={"CITASKS_RUN": "red"}).expect(1)
    (unit.root / "broken").unlink()
    unit.nox("--", "-k", "one", env={"CITASKS_RUN": "red"}).expect(0)
    assert "six: 1.15.0 -> 1.16.0" in expect_all(unit, 1)
    assert summary(unit)["flake_rates"] == []


def test_cells_that_ran_on_different_sources_are_no_whole(workspace):
    workspace.configure('[tool.citasks]\nmatrix = [{ variant = ["x", "y"] }]\nsuites.a.command = "true"')
    workspace.nox().expect(0)
    workspace.write({"new.py": ""})
    workspace.nox("-s", f"{CELL}-x").expect(0)
    assert "ran on other sources than" in expect_all(workspace, 1)


def test_a_narrowed_run_whose_environment_fails_changes_no_result(unit):
    unit.nox().expect(1)
    unit.configure(f'[tool.citasks]\npost-install = "false"\n{UNIT}')
    unit.nox("--", "-k", "good").expect(1)
    assert ("environment", "error") in unit.outcomes("test-reports/narrowed/junit.xml")
    assert [failure["name"] for failure in summary(unit)["failures"]] == ["test_one", "test_two"]


def test_a_file_that_one_cell_writes_is_no_source_of_the_next(workspace):
    matrix = 'matrix = [{ variant = ["x", "y"] }]'
    workspace.configure(f'[tool.citasks]\n{matrix}\nsuites.a.command = "touch generated.py"')
    workspace.nox().expect(0)
    expect_all(workspace, 0)


def test_a_missing_curve_stays_until_its_suite_writes_it(unit):
    (unit.root / "broken").unlink()
    curve = 'curve = { actual = "out/loss.csv", baseline = "loss.csv" }'
    unit.configure(f'{UNIT}{curve}\n[tool.citasks.suites.other]\ncommand = "true"')
    points = "step,loss\n0,1.0\n1,0.5\n"
    unit.write({"loss.csv": points})
    unit.nox("--", "-m", "not slow").expect(1)
    for arguments in (["--suite", "other"], ["-k", "good"]):
        unit.nox("--", *arguments).expect(0)
        assert [each["suite"] for each in summary(unit)["failures"]] == ["unit"]
    writing = "import os, shutil\ndef test_train(): os.mkdir('out'); shutil.copy('loss.csv', 'out')"
    unit.write({"tests/test_train.py": writing})
    unit.nox("--", "-m", "not slow").expect(0)
    expect_all(unit, 0)


def test_running_one_check_keeps_the_failure_of_another(workspace):
    workspace.configure("[tool.citasks.checks]\ngood.command = 'true'\nbad.command = 'false'")
    workspace.nox("-s", "checks").expect(1)
    workspace.nox("-s", "checks", "--", "good").expect(0)
    assert workspace.outcomes() == [("bad", "failure"), ("good", "passed")]


@pytest.mark.parametrize("part", [["--suite", "a"], ["--shard", "1/2"]])
def test_only_a_whole_pass_is_a_last_green(workspace, part):
    workspace.configure(f"[tool.citasks]\ninstall = 'six==1.15.0'\n{COMMANDS}")
    workspace.nox().expect(0)
    workspace.configure(f"[tool.citasks]\ninstall = 'six==1.16.0'\n{COMMANDS}")
    workspace.write({"broken": ""})
    workspace.nox("--", *part).expect(0)
    assert "six: 1.15.0 -> 1.16.0" in workspace.nox().expect(1).stdout


def test_a_history_that_cannot_be_written_is_a_warning(workspace, tmp_path):
    workspace.configure(COMMANDS)
    workspace.env["CITASKS_CACHE"] = str(tmp_path / "own-cache")
    workspace.write({"../own-cache/history": "a file, where a folder belongs"})
    assert "warning: this run is not remembered" in workspace.nox().expect(0).stderr


def test_after_a_sigkill_no_merged_file_says_passed(workspace):
    workspace.configure(WAITING)
    workspace.nox().expect(0)
    child = workspace.start(BIN / "nox", env={"WAIT": "1"})
    wait_until((workspace.root / "started").exists)
    child.send_signal(signal.SIGKILL)
    finish(child)
    assert (summary(workspace)["status"], summary(workspace)["ok"]) == ("pending", False)
    assert workspace.outcomes() == [("finished", "error")]
    assert "<h1>Not finished" in (workspace.root / "test-reports/index.html").read_text()


def test_later_runs_remove_what_a_killed_build_has_left(workspace, tmp_path):
    temporary, started = tmp_path / "tmp", tmp_path / "started"
    temporary.mkdir()
    workspace.env |= {"TMPDIR": str(temporary), "CITASKS_CACHE": str(tmp_path / "own-cache")}
    backend = f"import time\nopen({str(started)!r}, 'w').close()\ntime.sleep(100)"
    workspace.write({"backend.py": backend, "pkg/__init__.py": ""})
    system = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    workspace.configure(f'{system}[tool.citasks]\npackage = "pkg"\nsuites.a.command = "true"')
    child = workspace.start(BIN / "nox")
    wait_until(started.exists)
    child.send_signal(signal.SIGKILL)
    finish(child)
    (copy,) = tmp_path.glob("own-cache/builds/**/backend.py")
    workspace.write({"backend.py": "raise SystemExit('no wheel today')"})
    assert "no wheel today" in workspace.nox().expect(1).text
    assert not copy.exists()
    workspace.nox("-s", "report").expect(1)
    assert list(temporary.glob("citasks-*")) == []


def test_a_cell_that_is_yet_to_start_keeps_the_merge_pending(workspace):
    workspace.configure('[tool.citasks]\nmatrix = [{ variant = ["x", "y"] }]\nsuites.a.command = "true"')
    between = "import nox\n@nox.session(python=False, default=False)\n"
    between += "def between(session): print(open('test-reports/summary.json').read())\n"
    workspace.write({"noxfile.py": between + (workspace.root / "noxfile.py").read_text()})
    workspace.nox().expect(0)
    assert (
        f"{CELL}-y was asked for" in workspace.nox("-s", f"{CELL}-x", "between", f"{CELL}-y").expect(0).stdout
    )
    assert summary(workspace)["status"] == "passed"


THREE_CELLS = """
    [tool.citasks]
    matrix = [{ variant = ["x", "y", "z"] }]
    suites.a.command = ["sh", "{variant}.sh"]
"""


def passes_by_cell(workspace):
    return {source["name"][-1]: source["counts"]["passed"] for source in summary(workspace)["sources"]}


@pytest.mark.parametrize("flags", [[], ["-j", "2"]])
def test_only_the_last_cell_merges(workspace, flags):
    workspace.configure(THREE_CELLS)
    workspace.write(
        {"x.sh": "", "y.sh": "", "z.sh": "" if flags else "test ! -e test-reports/durations.json"}
    )
    workspace.nox(*flags).expect(0)
    assert (summary(workspace)["status"], passes_by_cell(workspace)) == ("passed", {"x": 1, "y": 1, "z": 1})


@pytest.mark.parametrize("by_signal", [False, True])
def test_a_command_that_stops_early_merges_what_has_run(workspace, by_signal):
    workspace.configure(THREE_CELLS)
    workspace.write({"x.sh": "", "y.sh": "touch started; sleep 100" if by_signal else "false"})
    if by_signal:
        child = workspace.start(BIN / "nox")
        wait_until((workspace.root / "started").exists)
        child.send_signal(signal.SIGTERM)
        finish(child)
    else:
        workspace.nox("--stop-on-first-error").expect(1)
    assert passes_by_cell(workspace) == {"x": 1, "y": 0, "z": 0}
    assert {failure["source"] for failure in summary(workspace)["failures"]} == {f"{CELL}-y"}
    assert [case["source"] for case in summary(workspace)["pending"]] == [f"{CELL}-z"]


def test_a_cell_that_cannot_begin_merges_those_before_it(workspace):
    workspace.configure("""
        [tool.citasks]
        matrix = [{ variant = "x" }, { variant = "y", only-suites = ["b"] }]
        suites = { a.command = "true", b.command = "true" }
    """)
    assert "has no suite 'a'" in workspace.nox("--", "--suite", "a").expect(2).text
    assert passes_by_cell(workspace) == {"x": 1}


def test_a_run_leaves_the_live_folder_of_another_split_alone(workspace):
    workspace.configure(WAITING)
    first = workspace.start(BIN / "nox", env={"WAIT": "1"})
    wait_until((workspace.root / "started").exists)
    workspace.nox("--", "--shard", "1/1").expect(0)
    workspace.write({"release": ""})
    finish(first).expect(0)
    expect_all(workspace, 0)
    assert workspace.outcomes() == [("a", "passed")]


def test_a_pythons_group_has_all_its_cells_although_one_has_that_id(workspace):
    workspace.configure('[tool.citasks]\nmatrix = [{}, { variant = "oldest" }]\nsuites.a.command = "true"')
    workspace.nox("-s", f"tests-{PYTHON}").expect(0)
    assert sorted(each["name"] for each in summary(workspace)["sources"]) == [CELL, f"{CELL}-oldest"]
    assert summary(workspace)["status"] == "passed"


@pytest.mark.parametrize("writes", [True, False])
def test_one_shard_must_write_a_pytest_suites_curve(workspace, writes):
    workspace.configure(UNIT + 'curve = { actual = "new.csv", baseline = "old.csv" }')
    train = "__import__('shutil').copy('old.csv', 'new.csv')" if writes else "pass"
    workspace.write(
        {"old.csv": "step,loss\n1,2\n", "tests/test_it.py": f"def test_a(): {train}\ndef test_b(): pass"}
    )
    for shard in ("1/2", "2/2"):
        workspace.nox("--", "--shard", shard).expect(0)
    assert ("no shard of" in expect_all(workspace, int(not writes))) != writes
