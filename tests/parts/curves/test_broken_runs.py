"""A run that breaks: the message and the chart name the same steps."""

import json
import math
import shutil
import sys
from xml.etree import ElementTree

import pytest

from citasks.core.base.results import Outcome
from citasks.core.reports.publish import write_reports
from citasks.parts.curves.check import check_curve
from citasks.parts.curves.keys import Curve
from tests.core.reports.stored import store_cell
from tests.core.reports.test_formats import FORMAT_1
from tests.parts.page.conftest import browser, visit  # noqa: F401

CELL = "py3.11-torch2.5.1-cu124-nightly"
OUTSIDE = "outside at step 400"
EXPLOSION = {400: lambda step: 4000 ** ((step - 380) / 310)}
NAN = {700: lambda step: math.nan}
ZERO = {700: lambda step: 0}
DEATH = {710: lambda step: ""}


def healthy(step):
    return 1 + 2 * math.exp(-step / 300)


# By name: what the loss is from each step on, the curve's keys, and the marks that its chart must have.
RUNS = {
    "nan": (EXPLOSION | NAN, {}, [OUTSIDE, "NaN at step 700"]),
    "infinite": (EXPLOSION | {700: lambda step: -math.inf}, {}, [OUTSIDE, "-inf at step 700"]),
    "overflow": (
        {400: lambda step: 1.79e308, 500: lambda step: -1.79e308} | NAN,
        {},
        [OUTSIDE, "NaN at step 700"],
    ),
    "dies": (EXPLOSION | DEATH, {"relative": True}, [OUTSIDE, "ends at step 700"]),
    "nan_and_dies": (EXPLOSION | NAN | DEATH, {}, [OUTSIDE, "NaN at step 700", "ends at step 700"]),
    "zero": (EXPLOSION | ZERO, {"better": "lower"}, [OUTSIDE, "0 at step 700"]),
    "zero_either_way": (EXPLOSION | ZERO, {}, [OUTSIDE, "0 at step 700"]),
    "improves": (EXPLOSION | NAN, {"better": "higher"}, ["NaN at step 700"]),
    "gap": (EXPLOSION | DEATH | {800: healthy}, {}, [OUTSIDE, "missing at step 710"]),
    "never_a_number": ({0: lambda step: math.nan}, {}, ["NaN at step 0"]),
    "tail": ({0: lambda step: 3.5, 50: healthy} | EXPLOSION, {"tail": 5}, [OUTSIDE]),
    "tail_nan": (EXPLOSION | NAN, {"tail": 5}, [OUTSIDE, "NaN at step 700"]),
    "tail_dies": (EXPLOSION | DEATH, {"tail": 1}, [OUTSIDE, "ends at step 700"]),
    "tail_dies_at_once": ({700: math.sqrt} | DEATH, {"tail": 1}, ["outside at step 700", "ends at step 700"]),
    "tail_zero": (EXPLOSION | ZERO, {"tail": 5, "better": "lower"}, [OUTSIDE, "0 at step 700"]),
    "tail_recovers": (NAN | {750: healthy}, {"tail": 5}, ["NaN at step 700"]),
    "tail_late": ({0: lambda step: 3.5, 50: healthy, 990: math.sqrt}, {"tail": 5}, ["outside at step 990"]),
    "long_run_with_a_long_name": (EXPLOSION | NAN | {701: healthy}, {}, [OUTSIDE, "NaN at step 700"]),
}


def check_run(folder, name):
    """Compare two series, of which only the loss breaks."""
    changes, keys, _ = RUNS[name]
    steps = [tick / 20 for tick in range(20_001)] if name.startswith("long") else range(0, 1001, 10)
    folder.mkdir(parents=True)
    for file, phases in {"actual": {0: healthy} | changes, "baseline": {0: healthy}}.items():
        rows = ["step,loss,steady"]
        for step in steps:
            loss = phases[max(start for start in phases if start <= step)]
            rows.append(f"{step},{loss(step)},1")
        (folder / file).write_text("\n".join(rows))
    curve = Curve("actual", "baseline", tolerance=0.05, **keys)
    return check_curve(curve, folder, not_before=0, suite_folder=folder, history=[], run="1")


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    reports, work = tmp_path_factory.mktemp("reports"), tmp_path_factory.mktemp("work")
    store_cell(reports, CELL, {f"fit_{name}": check_run(work / name, name) for name in RUNS})
    for name in RUNS:
        shutil.copy(work / name / "curves.json", reports / CELL / f"fit_{name}")
    write_reports(reports)
    return reports


@pytest.fixture
def find_plot(visit, reports):  # noqa: F811
    """Open the page on a phone, where there is least room."""
    page = visit(reports, viewport={"width": 390, "height": 700})
    page.click("#curves .more")
    return lambda name: page.locator(".plot.failed", has_text=f"fit_{name}: loss")


def stretches(plot):
    """Return the first and the last step of each piece of the run's line."""
    lines = [line.get_attribute("points").split() for line in plot.locator(".run").all()]
    return [tuple(round(10 * float(line[end].split(",")[0])) for end in (0, -1)) for line in lines]


def test_the_message_and_the_chart_name_the_same_steps(reports, find_plot):
    suites = list(ElementTree.parse(reports / "junit.xml").iter("testsuite"))
    for name, (_, _, marks) in RUNS.items():
        (suite,) = (suite for suite in suites if suite.get("name").endswith(f"fit_{name}"))
        message = suite.find(".//failure").get("message")
        plot = find_plot(name)
        assert message in plot.inner_text()
        assert plot.locator("text.mark").all_text_contents() == marks, name
        for mark, line in zip(marks, plot.locator("line.first, line.fault").all(), strict=True):
            step = mark.rpartition(" ")[2]
            assert f"at step {step}" in message or f"first at {step}." in message
            assert float(line.get_attribute("x1").rstrip("%")) == pytest.approx(int(step) / 10)


def test_a_message_gives_the_fatal_step_and_then_the_divergence(tmp_path):
    broken, steady = check_run(tmp_path / "nan", "nan")
    assert broken.message == (
        "loss is NaN at step 700 in actual. 30 of 70 points are outside, the first at step 400. "
        "loss is 4000 at step 690, and the baseline 1.200517687: 4000 apart, with a tolerance of 0.05."
    )
    assert steady.outcome is Outcome.PASSED


def test_values_beyond_the_chart_leave_it(find_plot):
    plot = find_plot("nan")
    assert "off the chart: 4000 at step 690" in plot.locator(".chart").text_content()
    heights = [float(point.split(",")[1]) for point in plot.locator(".run").get_attribute("points").split()]
    assert heights[-1] < heights[50] < 0
    assert "▲" in plot.locator(".beyond").all_text_contents()
    plot.get_by_role("button", name="near the baseline").click()
    assert "off the chart" not in plot.text_content() and "▲" not in plot.text_content()
    overflow = find_plot("overflow")
    overflow.get_by_role("button", name="near the baseline").click()
    assert "off the chart: -1.79e+308 at step 500" in overflow.text_content()


def test_the_line_is_broken_where_there_is_no_number(find_plot):
    assert stretches(find_plot("gap")) == [(0, 700), (800, 1000)]
    assert stretches(find_plot("tail_recovers")) == [(0, 690), (750, 1000)]
    assert find_plot("never_a_number").locator("output").inner_text() == "step 0: NaN, baseline 3"


def test_a_thinned_curve_keeps_its_marked_points(find_plot):
    plot = find_plot("long_run_with_a_long_name")
    assert plot.locator("output").inner_text() == "step 400: 1.70762, baseline 1.52719"
    assert len(stretches(plot)) == 2 and plot.locator(".worst").count() == 1


def test_with_a_tail_no_later_step_is_called_the_first(find_plot):
    early, late = (find_plot(name).inner_text() for name in ("tail", "tail_late"))
    assert "step 400, before the tail" in early and "first" not in early
    assert "the first of the tail outside" in late


def test_a_plot_of_the_last_release_is_drawn(visit, tmp_path):  # noqa: F811
    shutil.copytree(FORMAT_1 / "cell", tmp_path / "cell")
    file = tmp_path / "cell/unit/curves.json"
    stored = json.loads(file.read_text())
    stored["plots"][0] |= {"actual": [[1, 9], [2, 4000]], "worst_step": 1, "first_outside": 1}
    file.write_text(json.dumps(stored))
    write_reports(tmp_path)
    chart = visit(tmp_path).locator(".chart").text_content()
    assert "outside at step 1" in chart and "off the chart: 4000 at step 2" in chart


@pytest.mark.parametrize("words", ["fit_nan: loss", "curve: loss fit_nan", "NaN at step 700 fit_nan"])
def test_a_search_finds_the_failure_with_its_chart(visit, reports, words):  # noqa: F811
    page = visit(reports)
    page.fill("#search", words)
    assert page.locator(".plot h3").all_inner_texts() == ["fit_nan: loss", "fit_nan_and_dies: loss"]
    assert page.inner_text("#failures h2 small").startswith("2 of ")


def test_close_values_have_labels_that_differ_and_fit(visit, tmp_path):  # noqa: F811
    for name in ("actual", "baseline"):
        (tmp_path / name).write_text("step,loss\n1,-0.1234561\n2,-0.1234566")
    folder = tmp_path / "reports"
    curve = Curve("actual", "baseline")
    cases = check_curve(curve, tmp_path, not_before=0, suite_folder=tmp_path, history=[], run="1")
    store_cell(folder, CELL, {"fit": cases})
    shutil.copy(tmp_path / "curves.json", folder / CELL / "fit")
    write_reports(folder)
    plot = visit(folder, viewport={"width": 390, "height": 700}).locator(".plot")
    labels = plot.locator(".rule + text")
    assert labels.all_text_contents() == [f"-0.123456{digit}" for digit in range(6, 0, -1)]
    assert labels.first.bounding_box()["x"] > plot.bounding_box()["x"]


def test_a_run_prints_a_curves_message_once_before_its_summary(workspace):
    workspace.write(
        {"baseline": "step,loss\n1,1", "fit.py": "open('actual', 'w').write('step,loss\\n1,nan')"}
    )
    workspace.configure("""
        [tool.citasks.suites.fit]
        command = "python fit.py"
        curve = { actual = "actual", baseline = "baseline" }
    """)
    ran = workspace.invoke("run-suite", "fit", "--python", sys.executable).expect(1)
    assert ran.stdout.partition("run-suite fit: FAILED")[0].count("loss is NaN at step 1") == 1


def test_on_a_phone_the_title_and_the_labels_can_be_read(find_plot):
    plot = find_plot("long_run_with_a_long_name")
    card = plot.bounding_box()
    assert plot.locator("h3").bounding_box()["width"] > 250
    for text in plot.locator("svg text").all():
        box = text.bounding_box()
        assert box["height"] >= 12
        assert card["x"] <= box["x"] <= card["x"] + card["width"] - box["width"]
