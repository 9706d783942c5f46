"""A resumed run repeats nothing that is proven, and keeps nothing that is not."""

import json
import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from citasks.core.base.results import Case, CaseKind, Counts, Outcome
from citasks.core.config.suites import Suite
from citasks.core.reports import store
from citasks.core.runner.job import SuiteJob
from citasks.core.runner.run import run_job
from citasks.parts.resume.resuming import CONDITIONS, RESUMED, ResumeKey, Resumption
from tests.core.runner.direct import make_job
from tests.workspace import BIN, PYTHON, finish, wait_until

CELL = f"py{PYTHON}"
TESTS = """
    import os, pathlib, time, pytest
    @pytest.fixture(autouse=True)
    def note(request):
        with open("ran", "a") as log: log.write(request.node.name[5:] + " ")
    def test_a(): print("what a printed")
    def test_b(): assert not os.path.exists("broken"), "b was broken"
    def test_c():
        if os.path.exists("hang"):
            pathlib.Path("began").touch()
            time.sleep(600)
    def test_d(): pass
"""


def take_ran(root):
    names = (root / "ran").read_text().split() if (root / "ran").exists() else []
    (root / "ran").unlink(missing_ok=True)
    return sorted(set(names))


def test_a_killed_job_is_resumed_on_another_machine_and_then_in_place(workspace):
    workspace.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    workspace.configure("""
        [tool.citasks.suites]
        lint = { command = "sh -c 'echo lint >> ran; echo x > out.py'", artifacts = ["out.py"] }
        build.command = "sh -c 'echo build >> ran'"
        unit = { pytest = "tests", needs = ["build"], isolate = true, workers = 1, env.HERE = "{project}" }
    """)
    workspace.write({"tests/test_it.py": TESTS, "broken": "", "hang": ""})
    flags = ["--no-venv", "--", "--shard", "1/1", "--resume-report"]
    child = workspace.start(BIN / "nox", *flags, "earlier", env={"CITASKS_RUN": "first"})
    wait_until((workspace.root / "began").exists)
    child.kill()
    assert "Nothing is resumed: earlier has no report" in finish(child).stdout

    workspace.root = root = workspace.root.rename(workspace.root.with_name("elsewhere"))
    shutil.copytree(root / "test-reports", root / "earlier/job-1", ignore=shutil.ignore_patterns(".*"))
    shutil.rmtree(root / "test-reports")
    for name in ("hang", "ran", "out.py"):
        (root / name).unlink()
    second = workspace.nox(*flags, "earlier", env={"CITASKS_RUN": "second"}).expect(1)
    assert "Kept from the run first: 1 passed. Left to run: 3." in second.stdout
    assert take_ran(root) == ["b", "build", "c", "d"]

    (root / "broken").unlink()
    third = {"GITHUB_ACTIONS": "true", "GITHUB_RUN_ID": "third"}
    assert "partial" not in workspace.nox(*flags, "test-reports", env=third).expect(0).stdout
    assert take_ran(root) == ["b", "build"]
    workspace.invoke("merge-reports", "--expect-all", env=third).expect(0)
    summary = json.loads((root / "test-reports/summary.json").read_text())
    assert summary["counts"]["passed"] == 6 and summary["partial"] == []
    assert [(each["name"], each["attempts"]) for each in summary["flaky"]] == [("test_b", 2)]
    folder = root / f"test-reports/{CELL}-shard-1-of-1"
    cases = {case.name: case for case in store.read_cases(folder / "unit" / store.CASES, "").cases}
    assert [cases[f"test_{name}"].earlier for name in "abcd"] == ["first", "", "second", "second"]
    assert "what a printed" in cases["test_a"].output
    assert "b was broken" in (folder / "unit" / cases["test_b"].log).read_text()
    assert (folder / "lint/artifacts/out.py").exists() and not (folder / RESUMED).exists()

    workspace.write({"tests/test_it.py": TESTS + "    # edited\n"})
    assert "differs in its sources" in workspace.nox(*flags, "test-reports").expect(0).stdout
    assert take_ran(root) == ["a", "b", "build", "c", "d", "lint"]


def run_resumed(job, key):
    Resumption(job, key).attach()
    return job.additions.result or run_job(job)


class Attempts:
    """Runs one suite again and again, each time resuming the last run."""

    def __init__(self, workspace, tests=TESTS, **keys):
        workspace.write({"tests/test_it.py": tests, "broken": ""})
        self.root, self.keys = workspace.root, keys
        self.folder = self.root / "test-reports/cell/s"
        self.earlier = self.folder.parent / RESUMED / "s"

    def run(self, other=""):
        return run_resumed(make_job(self.root, self.keys), ResumeKey("run", {other: "new"} if other else {}))

    def fail_once(self):
        assert not self.run().ok
        take_ran(self.root)
        (self.root / "broken").unlink()
        self.earlier.parent.mkdir()
        self.folder.rename(self.earlier)
        return self


def test_an_isolated_suite_runs_only_the_rest(workspace):
    workspace.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    workspace.configure("""
        [tool.citasks.suites]
        s = { pytest = "tests", isolate = true, coverage = true }
    """)
    workspace.write({"tests/test_it.py": TESTS, "broken": ""})
    flags = ["--no-venv", "--", "--resume-report", "test-reports"]
    workspace.nox(*flags).expect(1)
    take_ran(workspace.root)
    (workspace.root / "broken").unlink()
    workspace.nox(*flags).expect(0)
    folder = workspace.root / "test-reports" / CELL / "s"
    assert store.read_totals(folder / store.TOTALS).counts == Counts(passed=4, flaky=1)
    assert take_ran(workspace.root) == ["b"]
    lines = (folder / "coverage/coverage.xml").read_text().splitlines()
    assert 'hits="1"' in next(line for line in lines if 'number="9"' in line)  # in test_c, which was kept


@pytest.mark.parametrize(
    "keys",
    [{}, {"ranks": 1}, {"isolate": True, "pytest": ("tests", "-p", "pytest_cov.plugin", "--cov=tests")}],
    ids=["shared", "ranks", "pytest-cov"],
)
def test_a_suite_that_is_judged_as_a_whole_runs_whole(workspace, keys):
    assert Attempts(workspace, **keys).fail_once().run().counts == Counts(passed=4, flaky=1)
    assert take_ran(workspace.root) == list("abcd")


@pytest.mark.parametrize(("keys", "other"), [({}, "arguments"), ({"isolate": True}, "")])
def test_a_failure_stands_until_its_test_passes(workspace, keys, other):
    tests = """
        import os, pytest
        has_gpu = os.path.exists("broken")

        def test_cpu():
            pass

        @pytest.mark.skipif(not has_gpu, reason="no GPU")
        def test_skipped():
            assert False

        if has_gpu:
            def test_uncollected():
                assert False
    """
    result = Attempts(workspace, tests, **keys).fail_once().run(other)
    assert {case.name for case in result.failures} == {"test_skipped", "test_uncollected"}


@pytest.mark.parametrize("isolate", [False, True])
@pytest.mark.parametrize(("signal", "flaky"), [("SIGTERM", 0), ("SIGABRT", 1)])
def test_a_test_has_not_failed_by_being_cancelled_with_its_job(workspace, isolate, signal, flaky):
    tests = f"""
        import os, signal
        def test_it():
            if os.path.exists("broken"):
                signal.raise_signal(signal.{signal})
    """
    attempts = Attempts(workspace, tests, isolate=isolate).fail_once()
    replace(ResumeKey.load(attempts.earlier), is_complete=False).save(attempts.earlier)
    assert attempts.run().counts == Counts(passed=1, flaky=flaky)


def test_an_expired_known_failure_stands_too(workspace):
    tests = """
        import pytest
        def test_cpu():
            pass
        def test_gpu():
            pytest.skip("no GPU")
    """
    attempts = Attempts(workspace, tests)
    test = "tests/test_it.py::test_gpu"
    known = Case("tests.test_it", "test_gpu", Outcome.SKIPPED, kind=CaseKind.TOLERATED, test_id=test)
    store.write_suite(attempts.earlier.parent, "s", [known], 0.0)
    ResumeKey("run", {}).save(attempts.earlier)
    assert [case.name for case in attempts.run("known failures").failures] == ["test_gpu"]


def test_passes_are_kept_only_for_the_same_data(workspace):
    workspace.configure("""
        [tool.citasks]
        data.labels = { url = "labels.csv", into = "data" }
        suites.s.command = "grep cat data/labels.csv"
    """)
    workspace.write({"labels.csv": "cat", ".gitignore": "labels.csv\ndata\n"})
    workspace.run("git", "init", "-q").expect(0)
    flags = ["--no-venv", "--", "--resume-report", "test-reports"]
    workspace.nox(*flags).expect(0)
    workspace.write({"labels.csv": "cat"})
    assert "in which the suite passed" in workspace.nox(*flags).expect(0).stdout
    workspace.write({"labels.csv": "dog"})
    assert "differs in its data" in workspace.nox(*flags).expect(1).stdout


def test_a_problem_of_the_suite_is_not_resumed_away(workspace, capsys):
    attempts = Attempts(workspace, isolate=True).fail_once()
    problem = Case("s", "environment", Outcome.ERROR, kind=CaseKind.PROBLEM)
    cases = store.read_cases(attempts.earlier / store.CASES, "s").cases
    store.write_suite(attempts.earlier.parent, "s", [*cases, problem], 0.0)
    attempts.run()
    assert take_ran(workspace.root) == list("abcd")
    assert "had a problem that is no one test's" in capsys.readouterr().out


def test_a_pass_is_not_kept_for_another_value_under_its_id(workspace):
    tests = """
        import os, pytest
        @pytest.mark.parametrize("value", [[1], [2]][:: 1 if os.path.exists("broken") else -1])
        def test_it(value): assert value == [1]
    """
    assert not Attempts(workspace, tests, isolate=True).fail_once().run().ok


@pytest.mark.parametrize(
    ("file", "content", "why"),
    [
        (CONDITIONS, '{"format": 1, "run": []}', "is damaged"),
        (CONDITIONS, json.dumps({"format": 2}), "of a later citasks"),
        (store.CASES, '{"classname": 1, "name": "s", "outcome": "passed"}', "is damaged"),
        (None, None, "differs in its lock"),
    ],
)
def test_a_report_that_does_not_fit_is_passed_over_with_the_reason(tmp_path, capsys, file, content, why):
    suite = Suite("s", command=("sh", "-c", "echo s >> ran"))
    job = SuiteJob(suite, tmp_path, tmp_path / "cell/s", Path(sys.executable), dict(os.environ), ("rerun",))
    ours, earlier = ResumeKey("run", {"lock": "one"}, is_complete=True), tmp_path / "cell" / RESUMED
    store.save_totals(earlier / "s" / store.TOTALS, store.write_suite(earlier, "s", [], 0.0))
    (ours if file else replace(ours, digests={"lock": "two"})).save(earlier / "s")
    if file:
        (earlier / "s" / file).write_text(content)
    assert run_resumed(job, ours).ok
    assert take_ran(tmp_path) == ["s"] and why in capsys.readouterr().out


def test_a_command_is_kept_with_the_suite_that_checks_its_curve(workspace):
    workspace.write({"baseline.csv": "step,loss\n1,2\n"})
    workspace.configure("""
        [tool.citasks.suites]
        train.command = ["sh", "-c", "echo ran >> trainings"]
        evaluate.command = ["cp", "baseline.csv", "loss.csv"]
        evaluate.needs = ["train"]
        evaluate.curve = { actual = "loss.csv", baseline = "baseline.csv" }
    """)
    workspace.nox().expect(0)
    workspace.nox("--", "--resume-report", "test-reports").expect(0)
    assert (workspace.root / "trainings").read_text() == "ran\n"
