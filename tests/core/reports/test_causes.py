from dataclasses import replace

import pytest

from citasks.core.base.results import EDITABLE, Case, Outcome
from citasks.core.reports.publish import write_reports
from citasks.parts.curves.check import check_curve
from citasks.parts.curves.keys import Curve
from tests.core.reports.stored import failed, passed, store_cell, summary

pytestmark = pytest.mark.quick

POINTS = [
    (python, torch, cuda)
    for python in ("3.8", "3.10")
    for torch in ("1.11", "1.12")
    for cuda in ("cpu", "11.3")
]


@pytest.mark.parametrize(
    ("fails", "phrase"),
    [
        (lambda python, torch, cuda: torch == "1.11", "only on torch 1.11"),
        (lambda python, torch, cuda: cuda == "cpu", "only on cpu"),
        (lambda python, torch, cuda: (python, cuda) == ("3.8", "11.3"), "only on cuda 11.3 with python 3.8"),
        (lambda python, torch, cuda: True, "on all 8 cells"),
        (lambda python, torch, cuda: (python == "3.8") == (torch == "1.11"), "on 4 of 8 cells"),
    ],
)
def test_a_cause_says_what_its_cells_have_in_common(tmp_path, fails, phrase):
    for number, (python, torch, cuda) in enumerate(POINTS):
        message = f"OSError: no {number} bytes at 0x{number}f in /tmp/pytest-{number}/a"
        case = failed("t", message) if fails(python, torch, cuda) else passed("t")
        store_cell(tmp_path, f"cell{number}", {"unit": [case]}, python=python, torch=torch, cuda=cuda)
    store_cell(tmp_path, "bystander", {"other": [passed("t")]}, python="3.8", torch="1.11", cuda="cpu")
    write_reports(tmp_path)
    assert [cause["in_common"] for cause in summary(tmp_path)["causes"]] == [phrase]


def test_a_cause_names_its_system(tmp_path):
    for system in ("linux", "macos", "windows"):
        case = failed("t") if system == "windows" else passed("t")
        store_cell(tmp_path, system, {"unit": [case]}, python="3.12", axes={"os": system})
    store_cell(tmp_path, "anywhere", {"unit": [passed("t")]}, python="3.12")
    write_reports(tmp_path)
    assert [cause["in_common"] for cause in summary(tmp_path)["causes"]] == ["only on Windows"]


@pytest.mark.parametrize(
    ("other", "facts"),
    [
        (replace(passed("t"), outcome=Outcome.SKIPPED), {}),
        (passed("u"), {}),
        (passed("t"), {"sources": "old"}),
    ],
)
def test_a_cell_counts_as_good_only_if_that_test_passed_there_on_the_same_sources(tmp_path, other, facts):
    store_cell(tmp_path, "bad", {"unit": [failed("t")]}, python="3.8", torch="1.11", sources="new")
    store_cell(tmp_path, "other", {"unit": [other]}, python="3.8", torch="1.12", **{"sources": "new"} | facts)
    write_reports(tmp_path)
    assert [cause["in_common"] for cause in summary(tmp_path)["causes"]] == [
        "no cell passed it on these sources"
    ]


def test_failures_on_two_sources_are_not_compared_with_a_pass_on_one(tmp_path):
    for torch, case, sources in (("1.11", failed, "old"), ("1.12", passed, "old"), ("1.13", failed, "new")):
        store_cell(tmp_path, torch, {"unit": [case("t")]}, python="3.8", torch=torch, sources=sources)
    write_reports(tmp_path)
    assert [cause["in_common"] for cause in summary(tmp_path)["causes"]] == [""]


@pytest.mark.parametrize(
    ("bad", "good", "phrase"),
    [
        ({}, {}, "only on torch 1.11"),
        ({}, {"narrowed": False}, ""),
        ({"narrowed": False}, {}, ""),
        ({}, {"selection": "other"}, ""),
        ({"sources": EDITABLE}, {"sources": EDITABLE}, "only on torch 1.11"),
        ({"sources": EDITABLE}, {"sources": EDITABLE, "run": "after an edit"}, ""),
    ],
)
def test_a_narrowed_run_is_compared_only_with_its_like(tmp_path, bad, good, phrase):
    facts = {"python": "3.8", "sources": "same", "narrowed": True, "selection": "one"}
    store_cell(tmp_path, "bad", {"unit": [failed("t")]}, torch="1.11", **facts | bad)
    store_cell(tmp_path, "good", {"unit": [passed("t")]}, torch="1.12", **facts | good)
    write_reports(tmp_path)
    assert [cause["in_common"] for cause in summary(tmp_path)["causes"]] == [phrase]


def test_bare_assertions_are_one_cause_only_within_a_function(tmp_path):
    cases = [failed("a[1]", "assert 1 == 2"), failed("a[2]", "assert 2 == 3"), failed("b", "assert 1 == 2")]
    store_cell(tmp_path, "cell", {"unit": cases})
    write_reports(tmp_path)
    assert [cause["count"] for cause in summary(tmp_path)["causes"]] == [2, 1]


def test_a_failed_import_is_the_cause_of_unrun_tests_and_of_an_unwritten_curve(tmp_path):
    unrun = Case.not_run("tests.test_b", "t", Outcome.ERROR, "collection failed")
    broken = Case("collection", "tests/test_a.py", Outcome.ERROR, message="ImportError: no")
    unwritten = Curve(actual="loss.csv", baseline="old.csv")
    (curve,) = check_curve(
        unwritten, tmp_path, not_before=0, suite_folder=tmp_path / "unit", history=(), run="1"
    )
    store_cell(tmp_path, "bad", {"unit": [unrun, broken, curve]}, python="3.8")
    store_cell(tmp_path, "skips it", {"unit": [replace(passed("t"), classname="tests.test_b")]}, python="3.9")
    store_cell(tmp_path, "good", {"unit": [passed("t")]}, python="3.8", variant="b")
    write_reports(tmp_path)
    (cause,) = summary(tmp_path)["causes"]
    assert (cause["message"], cause["count"], cause["consequences"]) == ("ImportError: no", 3, 2)
    assert "python" not in cause["in_common"]
    assert [each["is_consequence"] for each in summary(tmp_path)["failures"]] == [False, True, True]


def test_an_exception_that_a_program_survived_is_not_its_cause(tmp_path):
    died = Case("command", "fit", Outcome.FAILED, message="exited with code 1", output="ImportError: x\nbye")
    store_cell(tmp_path, "cell", {"fit": [died]})
    write_reports(tmp_path)
    assert [cause["message"] for cause in summary(tmp_path)["causes"]] == ["exited with code 1"]
