import json
import shutil

import pytest

from citasks.core.base.errors import CitasksError
from citasks.core.config.model import Project
from citasks.core.reports.durations import read_durations
from citasks.core.reports.publish import write_reports
from tests.core.reports.stored import errors, passed, store_cell, summary

pytestmark = pytest.mark.quick


def shard(reports, index, total=2, **more):
    facts = {"collected": "all", "durations": "known"} | more
    store_cell(reports, "cell", {"unit": [passed(f"t{index}")]}, shard=(index, total), **facts)


def test_all_shards_pass_together_even_if_one_had_nothing_to_do(tmp_path):
    store_cell(tmp_path, "cell", {"unit": []}, shard=(2, 2), collected="all", durations="known")
    assert write_reports(tmp_path, partial=True).ok
    shard(tmp_path, 1)
    assert write_reports(tmp_path, expected=dict.fromkeys(["cell"], ("unit",))).ok


def test_a_missing_shard_is_pending_during_the_run_and_an_error_after_it(tmp_path, capsys):
    shard(tmp_path, 2, 3)
    assert write_reports(tmp_path, partial=True).ok
    assert summary(tmp_path)["status"] == "pending"
    assert not write_reports(tmp_path).ok
    assert errors(tmp_path) == ["Shards 1/3 and 3/3 of cell are missing."]
    assert capsys.readouterr() == ("", "")


def test_a_doubled_shard_fails(tmp_path):
    shard(tmp_path, 1)
    shard(tmp_path, 2)
    shutil.copytree(tmp_path / "cell-shard-2-of-2", tmp_path / "again/cell-shard-2-of-2")
    assert not write_reports(tmp_path).ok
    assert errors(tmp_path) == ["Shard 2/2 of cell is doubled: it was reported 2 times."]


@pytest.mark.parametrize(
    ("difference", "message"),
    [
        (
            {"collected": "fewer"},
            "The shards of cell collected different tests in unit: shard 1 against shard 2.",
        ),
        (
            {"durations": ""},
            "The shards of cell used different durations to split unit: shard 1 against shard 2.",
        ),
        ({"total": 3}, "The reports of cell come from different splits: into 2 and 3 shards."),
    ],
)
def test_shards_that_disagree_fail(tmp_path, difference, message):
    shard(tmp_path / "job1", 1)
    shard(tmp_path / "job2", 2, **difference)
    assert not write_reports(tmp_path).ok
    assert errors(tmp_path) == [message]


def test_a_suite_that_only_some_shards_ran_fails(tmp_path):
    shard(tmp_path, 1)
    store_cell(tmp_path, "cell", {"other": [passed("a")]}, shard=(2, 2))
    assert not write_reports(tmp_path).ok


def test_an_earlier_runs_shard_is_not_held_against_a_run_in_progress(tmp_path):
    shard(tmp_path, 1, run="6", collected="yesterday's")
    shard(tmp_path, 2)
    assert write_reports(tmp_path, partial=True).ok
    assert not write_reports(tmp_path).ok


@pytest.mark.parametrize("stale_shard", [None, (2, 2)])
def test_in_ci_an_earlier_runs_report_does_not_stand_in_for_an_expected_one(
    tmp_path, monkeypatch, stale_shard
):
    shard(tmp_path, 1)
    name = "cell" if stale_shard else "whole"
    store_cell(tmp_path, name, {"unit": []}, shard=stale_shard, collected="all", durations="known", run="6")
    if not stale_shard:
        shard(tmp_path, 2)
    assert write_reports(tmp_path, expected=dict.fromkeys(["cell", name], ("unit",))).ok
    monkeypatch.setenv("BUILD_TAG", "7")
    monkeypatch.delenv("CITASKS_RUN", raising=False)
    assert write_reports(tmp_path).ok
    assert not write_reports(tmp_path, expected=dict.fromkeys(["cell", name], ("unit",))).ok
    (error,) = errors(tmp_path)
    assert error.startswith(f"The report of {name}") and "from the run 6" in error


def test_a_killed_cell_a_lost_suite_and_an_absent_cell_are_errors(tmp_path):
    store_cell(tmp_path, "killed", {"unit": [passed("a")]}, planned=("unit", "special"), finished=False)
    assert write_reports(tmp_path, partial=True, expected=dict.fromkeys(["absent"], ("unit",))).ok
    store_cell(tmp_path, "lossy", {"unit": [passed("a")]})
    shutil.rmtree(tmp_path / "lossy/unit")
    assert not write_reports(tmp_path, partial=True).ok
    write_reports(tmp_path, expected=dict.fromkeys(["killed", "absent"], ("unit",)))
    assert errors(tmp_path) == [
        "killed did not finish: it was killed, or is still running.",
        "The suite special was planned in killed, and left no report.",
        "The suite unit was planned in lossy, and left no report.",
        "The cell absent left no report.",
    ]


def test_durations_join_the_shards_and_keep_what_was_not_measured(tmp_path):
    committed, reports = tmp_path / "committed.json", tmp_path / "reports"
    old = {f"tests/test_a.py::{name}": 10.0 for name in ("unmeasured", "steady", "slower")}
    committed.write_text(json.dumps({"format": 1, "cells": {"cell": {"unit": old}}}))
    store_cell(reports, "cell", {"unit": [passed("steady", 10.4), passed("slower", 20)]}, shard=(1, 2))
    store_cell(reports, "cell", {"unit": [passed("new", 0.12345)]}, shard=(2, 2))
    write_reports(reports, project=Project(tmp_path, durations=committed.name))
    store_cell(reports, "cell", {"unit": []})
    write_reports(reports)
    figures = read_durations(reports / "durations.json", "cell", "unit")
    assert [(test.partition("::")[2], seconds) for test, seconds in figures.items()] == [
        ("new", 0.123),
        ("slower", 20),
        ("steady", 10),
        ("unmeasured", 10),
    ]


def test_a_new_cell_borrows_the_fullest_figures(tmp_path):
    file = tmp_path / "durations.json"
    assert read_durations(file, "new", "unit") == {}
    cells = {"c": {"unit": {"x": 3, "y": 3}}, "b": {"unit": {"x": 2, "y": 2}}, "a": {"unit": {"x": 1}}}
    file.write_text(json.dumps({"format": 1, "cells": cells}))
    assert read_durations(file, "new", "unit") == {"x": 2, "y": 2}
    assert read_durations(file, "a", "unit") == {"x": 1}
    assert read_durations(file, "a", "special") == {}


@pytest.mark.parametrize(
    "cells", ["[]", '{"a": {"unit": {"x": "1"}}}', '{"a": {"unit": {"x": NaN}}}', "<<<<<<<"]
)
def test_a_damaged_durations_file_is_named_and_the_merge_replaces_its_own(tmp_path, cells):
    (tmp_path / "durations.json").write_text(f'{{"format": 1, "cells": {cells}}}')
    with pytest.raises(CitasksError, match=r"durations\.json"):
        read_durations(tmp_path / "durations.json", "a", "unit")
    write_reports(tmp_path)
    assert read_durations(tmp_path / "durations.json", "a", "unit") == {}
