"""The history, fed with reports as cells leave them."""

import json
import os
import shutil
import subprocess
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import count

import pytest

from citasks.core.base import masking
from citasks.core.base.results import Case, CaseKind, EnvironmentRecord, Outcome
from citasks.core.config.model import Project
from citasks.core.environment.checkout import Checkout
from citasks.core.reports import store
from citasks.core.reports.durations import pin_durations, pinned_durations
from citasks.core.reports.findings import CellSummary, sections_of_cell, sections_of_merge
from citasks.core.reports.publish import write_reports
from citasks.core.reports.sections import as_markdown
from citasks.parts.history import history, run_file
from citasks.parts.history.cell_summary import add_history
from citasks.parts.history.comparison import HistoryComparison
from citasks.parts.history.history import History
from citasks.parts.history.remember import remember
from tests.core.reports.stored import failed, passed, rewrite, store_cell, summary

pytestmark = pytest.mark.quick

A, B = "tests/test_a.py::a", "tests/test_a.py::b"
LOCK = 'lock-version = "1.0"\n[[packages]]\nname = "six"\nversion = "{}"\n'


class Runs:
    """Makes runs 1, 2, 3 of a cell. Each has a checkout of its own, and sources of its own unless told."""

    def __init__(self, home):
        self.home, self.folder, self._numbers = home, home / "history/runs", count(1)
        self.is_dirty = False

    def __call__(
        self, *cases, six="1", suite=(), locks=(), interrupted=False, others=(), name="cell", **more
    ):
        number = str(next(self._numbers))
        project = Project(self.home / f"job-{number}")
        facts = {"run": number, "sources": number, "environment": EnvironmentRecord(packages={"six": six})}
        suites = {"unit": list(cases), **dict(others)} if cases else dict(others)
        cell = store_cell(project.reports, name, suites, **facts | more)
        cell = replace(cell, suites=(replace(cell.suites[0], **dict(suite)), *cell.suites[1:]))
        folder = store.cell_folder(project.reports, name, cell.shard)
        for file, text in {"pylock.toml": LOCK.format(six), **dict(locks)}.items():
            (folder / file).write_text(text)
        checkout = Checkout(number * 40, self.is_dirty)
        self.changed = remember(project, folder, cell, checkout, was_interrupted=interrupted)
        self.cell, self.reports = cell, project.reports
        return cell

    @property
    def history(self):
        return History(self.home / "elsewhere")

    def green(self, suite="unit"):
        found = self.history.last_green("cell", suite)
        return found and found.origin.run

    def note(self, case, suite="unit"):
        return HistoryComparison(self.history).note(self.cell, suite, case)

    def changes(self):
        return [
            (c.suites, c.green and c.green.run, c.packages)
            for c in HistoryComparison(self.history).changes(self.cell)
        ]

    def merge(self):
        return write_reports(self.reports, project=Project(self.reports.parent))

    def told(self):
        summary = CellSummary(Project(self.reports.parent), self.cell)
        add_history(summary)
        return as_markdown(sections_of_cell(summary))

    def kept(self):
        return [each.origin.run for each in self.history.runs("cell")]


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setenv("CITASKS_HISTORY", str(tmp_path / "history"))
    return Runs(tmp_path)


def skipped(name, **more):
    return replace(passed(name, **more), outcome=Outcome.SKIPPED)


def test_a_failure_is_new_once_and_a_run_that_skips_it_changes_nothing(run):
    run(failed("a"), passed("b"))
    assert run.note(failed("a")) == "new: no earlier pass is known"
    run(passed("a"), passed("b"))
    run(failed("a"), passed("b"))
    assert run.note(failed("a")).startswith("new: it did not fail in run 2 (")
    third = run.cell
    run(skipped("a"), passed("b"))
    run(failed("a"), failed("b"))
    assert run.note(failed("a")).startswith("failing since run 3 (20")
    assert run.note(failed("a")).endswith(", commit 3333333333)")
    assert run.note(failed("b")).startswith("new: it did not fail in run 4 ")
    assert HistoryComparison(run.history).note(third, "unit", failed("a")).startswith("new: "), (
        "later runs do not count"
    )


def test_a_retried_job_still_calls_its_failure_new(run):
    run(passed("a"))
    for _ in range(2):
        run(failed("a"), run="build-9", sources="same")
    assert run.note(failed("a")).startswith("new: it did not fail in run 1 ")
    assert run.kept() == ["build-9", "build-9", "1"]


@pytest.mark.parametrize("suite", ["unit", "setup"])
def test_what_is_no_test_stops_failing_by_being_absent(run, suite):
    error = Case("collection", "tests/test_b.py", Outcome.ERROR)
    for _ in range(2):
        run(others={suite: [error]})
    assert run.note(error, suite).startswith("failing since run 1 ")
    run(passed("a"))
    run(others={suite: [error]})
    assert run.note(error, suite).startswith("new: ")


def test_a_test_is_flaky_on_a_retry_or_on_the_same_sources_and_packages(run):
    run(failed("a"), failed("b"), sources="x")
    run(passed("a"), passed("b"), sources="x", six="2")
    run(passed("a"), passed("b"), sources="y")
    run(passed("a", earlier="1"), passed("b", earlier="1"), sources="x")  # resumed
    run(passed("a"), passed("b"), sources="x", editable=True)
    assert HistoryComparison(run.history).flakes("cell", "unit") == {}
    run(passed("a"), skipped("b"), sources="x")
    assert [(t, str(f)) for t, f in HistoryComparison(run.history).flakes_shown_by(run.cell)] == [
        (A, "flaky in 1 of 4 runs (25%)")
    ]
    run(passed("a"), passed("b", attempts=(failed("b"),)))
    assert [test for test, _ in HistoryComparison(run.history).flakes_shown_by(run.cell)] == [B]
    run.merge()
    rates = [(each["test"], each["flaky"], each["runs"]) for each in summary(run.reports)["flake_rates"]]
    assert rates == [(B, 1, 4), (A, 1, 5)]
    assert summary(run.reports)["flaky"][0]["flake"]["rate"] == 0.25


NOT_GREEN = {
    "narrowed": {"suite": {"narrowed": True}},
    "excused": {"suite": {"excuse": "not affected"}},
    "editable": {"editable": True},
    "interrupted": {"interrupted": True},
    "cut short": {"others": {"setup": [Case("setup", "run", Outcome.ERROR)]}},
    "without its curve": {"others": {"unit": [passed("a"), Case("curve", "loss", Outcome.FAILED)]}},
    "one shard": {"shard": (1, 2)},
}


@pytest.mark.parametrize("how", NOT_GREEN.values(), ids=NOT_GREEN)
def test_a_part_does_not_pose_as_green(run, how):
    run(passed("a"))
    run(passed("a"), **how)
    assert run.green() == "1"


def test_a_stored_suite_named_after_its_curve_opens(run):
    """Up to 0.4, a curve that was not written failed in a suite NAME.curve, and left NAME not whole."""
    unwritten = Case("curve", "loss.csv", Outcome.FAILED)
    run(passed("a"))
    run(passed("a"), others={"unit.curve": [unwritten]}, six="2")
    stored = run.history.runs("cell")[0].path
    with zipfile.ZipFile(stored) as archive:
        head = json.loads(archive.read("run.json"))
    head["suites"]["unit"]["is_whole"] = False
    rewrite(stored, "run.json", json.dumps(head))
    assert run.green() == "1"
    assert run.changes() == [(("unit.curve",), "1", {"six": ("1", "2")})]
    assert run.note(unwritten, "unit.curve").startswith("new: ")
    assert run.merge().counts.failed == 1


def test_neither_does_a_suite_that_skipped_all_or_left_a_test_or_was_forgiven(run):
    run(passed("a"), passed("b"))
    run(skipped("a"), skipped("b"))
    run(passed("a"), skipped("b", kind=CaseKind.NOT_RUN))
    run(passed("a"), skipped("b", kind=CaseKind.ADVISORY), six="2")
    assert (run.green(), run.changed) == ("1", {"six": ("1", "2")})
    run(passed("a"), failed("b"))
    assert run.note(failed("b")).startswith("failing since run 4 ")


def test_a_known_failure_fails_and_yet_leaves_a_run_to_compare_other_failures_with(run):
    known = skipped("b", kind=CaseKind.TOLERATED)
    run(passed("a"), passed("b"))
    run(passed("a"), known, six="2")
    assert (run.green(), run.changes()) == ("1", [])
    run(failed("a"), known, six="3")
    assert run.changed == {"six": ("2", "3")}
    run(passed("a"), failed("b"), six="3")  # it has expired
    assert run.changed == {"six": ("1", "3")}
    assert run.note(failed("b")).startswith("failing since run 2 ")


def test_a_test_that_an_interrupt_ended_has_not_failed(run):
    run(replace(failed("a"), outcome=Outcome.ERROR), sources="x", interrupted=True)
    run(passed("a"), sources="x")
    assert HistoryComparison(run.history).flakes("cell", "unit") == {}


def test_shards_are_green_together_if_they_agree(run):
    run(passed("a"), shard=(1, 2), sources="x")
    run(passed("b"), shard=(2, 2), sources="y")
    run(passed("b"), shard=(2, 2), sources="x", six="2")
    run(passed("b"), shard=(2, 2), sources="x", durations="other")
    assert run.green() is None
    run(passed("b"), shard=(2, 2), sources="x")
    assert run.green() == "5"
    for shard in (1, 2):
        run(passed("a"), shard=(shard, 2), sources="z", suite={"lacks": ("curve",)})
    assert run.green() == "5"
    run(passed("a"), shard=(2, 2), suite={"in_one_shard": True})
    assert run.green() == "8"


def test_changes_go_by_suite_and_nothing_changed_is_not_nothing_known(run):
    run(failed("a"))
    assert run.changes() == [(("unit",), None, {})]
    assert "No green run of unit is known." in run.told()
    run(passed("a"))
    run(failed("a"))
    assert "No package has changed since the last green run of unit, run 2" in run.told()
    run(others={"slow": [passed("b")]}, six="2")
    run(failed("a", "no six"), others={"slow": [failed("b", "no six")]}, six="3")
    assert run.changes() == [(("slow",), "4", {"six": ("2", "3")}), (("unit",), "2", {"six": ("1", "3")})]
    text = as_markdown(sections_of_merge(run.merge()))
    assert "cell: Changed since the last green run of slow, run 4" in text and "six: 2 -&#62; 3" in text
    assert "1 new; 1 failing since run 3" in text


def test_a_suite_with_an_environment_of_its_own_is_compared_by_that(run):
    run(passed("a"), locks={"pylock.unit.toml": LOCK.format("7")})
    run(failed("a"), locks={"pylock.unit.toml": LOCK.format("8")})
    assert run.changed == {"six": ("7", "8")}
    assert run.history.last_pass("cell", "unit", A).lock("unit") == LOCK.format("7")


def test_the_last_pass_has_its_commit_and_a_lock_without_secrets(run):
    masking.add_secret("hunter2-hunter2")
    text = LOCK.format("1") + 'url = "https://me:pw-in-url@host/hunter2-hunter2/six.whl"\n'
    run(passed("a"), failed("b"), locks={"pylock.toml": text})
    run(failed("a"), failed("b"))
    found = run.history.last_pass("cell", "unit", A)
    assert (found.origin.run, found.origin.commit, found.origin.dirty) == ("1", "1" * 40, False)
    lock = found.lock("unit")
    assert "six.whl" in lock and "hunter2" not in lock and "pw-in-url" not in lock
    assert run.history.last_pass("cell", "unit", B) is None


def test_a_failure_that_began_with_uncommitted_changes_is_not_laid_on_the_commit_alone(run):
    run.is_dirty = True
    run(failed("a"))
    run.is_dirty = False
    run(failed("a"))
    assert run.note(failed("a")).endswith("commit 1111111111 with uncommitted changes)")


def test_a_checkout_is_dirty_for_an_edit_or_new_code_but_not_for_a_log(tmp_path):
    def git(*arguments):
        command = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com", *arguments]
        return subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True).stdout

    git("init")
    assert Checkout.of(tmp_path) == ("", False)
    (tmp_path / "notes").write_text("1")
    git("add", ".")
    git("commit", "-m", "first")
    commit = git("rev-parse", "HEAD").strip()
    for name, dirty in [("out.log", False), ("new.py", True), ("notes", True)]:
        (tmp_path / name).write_text("2")
        assert Checkout.of(tmp_path) == (commit, dirty)
        (tmp_path / name).unlink()


@pytest.mark.parametrize(("limit", "value"), [("MOST_RUNS", 2), ("MOST_FILES", 4), ("MOST_BYTES", 0)])
def test_red_runs_evict_neither_a_last_green_nor_the_start_of_a_failure(run, monkeypatch, limit, value):
    monkeypatch.setattr(history, limit, value)
    run(passed("a"))
    run(passed("a"))
    run(others={"slow": [passed("b")]})
    for _ in range(5):
        run(failed("a"))
    assert run.kept() == (["8", "7", "3", "2"] if value else ["8", "3", "2"])
    assert run.note(failed("a")).startswith("failing since run 4 ")


def test_a_cell_that_no_longer_runs_is_evicted_in_the_end(run, monkeypatch):
    run(passed("a"))
    monkeypatch.setattr(history, "MOST_FILES", 1)
    run(passed("a"), name="other")
    assert run.kept() == ["1"]
    monkeypatch.setattr(history, "KEPT_DAYS", -2)
    run(passed("a"), name="other")
    assert run.kept() == []


def test_jobs_may_gather_the_same_runs_at_once_and_each_counts_once(run):
    folders = [run(passed("a"), run="same") and run.reports / "cell" for _ in range(6)]
    shutil.rmtree(run.folder)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: run.history.take(folders), range(4)))
    assert run.kept() == ["same"] * 6
    assert len(list(run.folder.iterdir())) == 7  # and .gitignore


def test_a_damaged_or_later_file_is_passed_over_with_one_line(run, capsys):
    for _ in range(5):
        run(passed("a"))
    _, cut, later, odd, tests = (run.folder / name for name in run_file.in_folder(run.folder))
    cut.write_bytes(cut.read_bytes()[:200])
    rewrite(later, "run.json", '{"format": 2}')
    rewrite(odd, "run.json", '{"format": 1, "origins": 3}')
    rewrite(tests, "unit/tests-1.json", "[[]]")
    (run.folder / "notes.txt").write_text("the user's own")
    run(failed("a"))
    assert run.kept() == ["6", "5", "1"]
    lines = capsys.readouterr().err.splitlines()
    assert [sum(path.name in line for line in lines) for path in (cut, later, odd, tests)] == [1, 1, 1, 1]
    assert len(lines) == 4 and any("it has format 2" in line for line in lines)


def test_a_history_that_cannot_be_written_is_still_read(run, capsys, monkeypatch):
    run(passed("a"))
    (run.folder / ".gitignore").unlink()
    (run.folder / ".gitignore").mkdir()  # root could write to a read-only folder
    run(failed("a"), six="2")
    assert run.changed == {"six": ("1", "2")}
    assert "this run is not remembered" in capsys.readouterr().err
    monkeypatch.setenv("CITASKS_HISTORY", f"{os.devnull}/history")
    run(failed("a"))
    assert "Set CITASKS_HISTORY to a folder that you can write to" in capsys.readouterr().err


def test_a_test_is_found_on_any_page_of_a_large_suite(run, monkeypatch):
    monkeypatch.setattr(run_file, "PAGE", 2)
    run(*map(passed, "bcdfg"), failed("h"), skipped("e"))
    asked = {f"tests/test_a.py::{name}" for name in "abcdefghi"}
    assert {test[-1] for test in run.history.runs("cell")[0].passed("unit", asked)} == set("bcdfg")


def test_durations_are_the_latest_of_each_test(run):
    run(passed("gone", 9.0))
    for seconds in (1.0, 2.0, 3.0):
        run(passed("a", seconds), passed("b", seconds))
    run(passed("a", 4.0), suite={"narrowed": True})
    assert run.history.durations("cell", "unit") == {A: 4.0, B: 3.0}


def test_in_ci_durations_that_were_pinned_for_another_run_are_not_used(tmp_path, monkeypatch):
    monkeypatch.setenv("CI", "true")
    monkeypatch.setenv("CITASKS_RUN", "1")
    pin_durations(tmp_path, {"cell": {"unit": {A: 1.0}}})
    assert pinned_durations(tmp_path, "cell", "unit") == {A: 1.0}
    monkeypatch.setenv("CITASKS_RUN", "2")
    assert pinned_durations(tmp_path, "cell", "unit") == {}
