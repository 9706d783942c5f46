"""`format_1` holds what the first release stored. Users keep such files, so never write it anew."""

import json
import shutil
from pathlib import Path

import pytest

from citasks.core.reports.durations import read_durations
from citasks.core.reports.publish import write_reports
from citasks.parts.curves.plots import load_plots
from citasks.parts.history.trends import record_curve_run
from tests.core.reports.stored import summary

pytestmark = pytest.mark.quick

FORMAT_1 = Path(__file__).parent / "format_1"
CELL = "py3.8-torch1.11-cpu"
SECONDS = {"tests/test_a.py::test_a": 1.5, "tests/test_a.py::test_b": 2.5}


def with_keys_of(old, new):
    """`new` without the keys that later releases added."""
    if isinstance(old, dict):
        return {key: with_keys_of(value, new[key]) for key, value in old.items()}
    if isinstance(old, list):
        return [with_keys_of(*pair) for pair in zip(old, new, strict=True)]
    return new


def test_a_stored_cell_still_gives_the_summary_and_the_durations_that_it_gave(tmp_path):
    shutil.copytree(FORMAT_1 / "cell", tmp_path / "cell")
    write_reports(tmp_path)
    assert with_keys_of(summary(FORMAT_1), summary(tmp_path)) == summary(FORMAT_1)
    assert read_durations(tmp_path / "durations.json", CELL, "unit") == SECONDS
    loss, speed = load_plots(tmp_path / "cell/unit")
    assert (loss["baseline"], speed["trend"][0][2]) == ([[1, 1.5]], 30)


def test_committed_durations_still_open():
    assert read_durations(FORMAT_1 / "durations.json", CELL, "unit") == SECONDS


def test_a_curves_history_still_grows(tmp_path):
    file = Path(shutil.copy(FORMAT_1 / "history.json", tmp_path))
    runs = record_curve_run(file, "8", {"loss": 1.25})
    assert [(each["run"], each["values"]["loss"]) for each in runs] == [("7", 1.5), ("8", 1.25)]
    assert json.loads(file.read_text())["runs"] == runs
