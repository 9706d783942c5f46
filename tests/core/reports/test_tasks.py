import os
import sys

import pytest

from tests.core.reports.stored import failed, passed, store_cell, summary

pytestmark = pytest.mark.quick

CURVE = ["compare-curve", "--actual", "out/loss.csv", "--baseline", "baselines/loss.csv"]


def test_merge_reports_needs_no_configuration(workspace):
    assert "No test was found" in workspace.invoke("merge-reports").expect(1).stderr
    workspace.write({f"{name}/r.xml": f'<testsuite><testcase name="{name}"/></testsuite>' for name in "ab"})
    ran = workspace.invoke("merge-reports", "--source", "a", "--source", "b/*.xml", "--output", "out/all.xml")
    assert "2 passed: test-reports/index.html, out/all.xml" in ran.expect(0).stdout
    assert workspace.outcomes("out/all.xml") == [("a", "passed"), ("b", "passed")]


def test_merge_reports_names_failures_absent_cells_and_earlier_runs(workspace):
    workspace.configure("""
        [[tool.citasks.matrix]]
        python = ["3.8", "3.9", "3.10"]
        [tool.citasks.suites.unit]
        pytest = ["tests"]
    """)
    reports = workspace.root / "test-reports"
    store_cell(reports, "py3.8", {"unit": [failed("a", "OSError: full", rerun="nox -- a.py::a")]})
    store_cell(reports, "py3.9", {"unit": [passed("a")]}, run="3", started="2026-02-20T10:00:00+00:00")
    text = workspace.invoke("merge-reports", "--expect-all").expect(1).stdout
    assert "1 x OSError: full\n  1 new\n  nox -- a.py::a\n" in text
    assert "The cell py3.10 left no report." in text
    assert "3 (earlier: 2026-02-20" in text
    found = summary(reports)
    assert (found["format"], found["ok"], found["failures"][0]["test_id"]) == (1, False, "tests/test_a.py::a")


def test_compare_curve_makes_a_baseline_and_then_leaves_its_verdict_in_the_report(workspace):
    compare = [*CURVE, "--series", "loss"]
    workspace.write({"out/loss.csv": "step,loss,grad_norm\n1,2.0,inf\n"})
    advice = workspace.invoke(*compare).expect(1).stdout.partition("make this run the baseline: python3")[2]
    workspace.run(sys.executable, *advice.split()).expect(0)
    workspace.write({"out/loss.csv": "step,loss\n1,2.01\n"})
    workspace.invoke(*compare, "--tolerance", "0.01", "--relative", "--max-age", "600").expect(0)
    assert workspace.outcomes() == [("loss", "passed")]
    assert "loss is 2.01 at step 1" in workspace.invoke(*compare).expect(1).stdout
    assert workspace.outcomes() == [("loss", "failure")]
    assert (workspace.root / "test-reports/curve-out-loss.csv/curve/curves.json").is_file()


def test_a_broken_or_stale_curve_does_not_become_the_baseline(workspace):
    workspace.write({"out/loss.csv": "step,loss\n1,nan\n", "baselines/loss.csv": "kept"})
    assert "loss is NaN at step 1" in workspace.invoke(*CURVE, "--update").expect(1).stderr
    workspace.write({"out/loss.csv": "step,loss\n1,2\n"})
    os.utime(workspace.root / "out/loss.csv", (1e9, 1e9))
    assert "an earlier run" in workspace.invoke(*CURVE, "--update", "--max-age=600").expect(1).stderr
    assert (workspace.root / "baselines/loss.csv").read_text() == "kept"


@pytest.mark.parametrize(
    "arguments",
    [
        ["compare-curve"],
        [*CURVE, "--tail", "0"],
        [*CURVE[:-1], ".", "--update"],
        [*CURVE, "--better", "less"],
        ["merge-reports", "--output", "."],
    ],
)
def test_wrong_usage_exits_2(workspace, arguments):
    assert "Traceback" not in workspace.invoke(*arguments).expect(2).stderr
