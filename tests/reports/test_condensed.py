"""The merge at a cell's end does not read other cells' large suites again, and comes out the same."""

import json
import re
from dataclasses import replace

import pytest

from citasks.reports import store
from citasks.reports.publish import write_reports
from citasks.results import Outcome
from tests.reports.stored import failed, passed, store_cell, summary

pytestmark = pytest.mark.quick


def cases(seconds=0.5):
    skipped = replace(passed("skipped"), outcome=Outcome.SKIPPED, message="needs a GPU")
    odd = [failed("bad", rerun="nox"), passed("flaky", attempts=(failed("flaky"),)), skipped]
    return [*(passed(f"t{number}", seconds + number) for number in range(150)), *odd]


def merged_files(reports):
    page = json.loads(re.search(r'id="data"[^>]*>(.*?)</script>', (reports / "index.html").read_text())[1])
    listing = page.pop("listing")
    results = sorted(
        (
            suite["source"],
            json.loads(listing["names"][part["names"]])["tests"][int(test)][1],
            *rest,
            part["reasons"][int(why)],
        )
        for part in listing["parts"]
        for suite in part["suites"]
        for test, *rest, why in (row.split(",") for row in suite["results"].split(";"))
    )
    return (
        page,
        results,
        [(reports / name).read_text() for name in ("junit.xml", "summary.json", "durations.json")],
    )


@pytest.fixture
def reports(tmp_path):
    for name in ("one", "two"):
        store_cell(tmp_path, name, {"unit": cases()})
        write_reports(tmp_path, partial=True)
    return tmp_path


def test_it_gives_the_same_files_as_the_last_merge(reports):
    store_cell(reports, "one", {"unit": cases(seconds=900)[1:]})
    write_reports(reports, partial=True)
    quick = merged_files(reports)
    write_reports(reports)
    assert quick == merged_files(reports) and len(quick[1]) == 305


def test_only_a_changed_suite_is_read_again(reports, monkeypatch):
    read, real = [], store.read_suite
    monkeypatch.setattr(store, "read_suite", lambda folder, *rest: read.append(folder) or real(folder, *rest))
    store_cell(reports, "two", {"unit": cases()[:150]})
    assert write_reports(reports, partial=True).counts.failed == 1
    assert read == [reports / "two/unit"]


def test_damaged_condensed_files_are_made_again(reports):
    before = summary(reports)
    for file in reports.glob(".condensed/*.json"):
        file.write_text('{"format": 1}')
    write_reports(reports, partial=True)
    assert summary(reports) == before
