"""Whatever the page shows of a failure or a skip can be searched for, and its sections agree."""

from dataclasses import replace

import pytest
from playwright.sync_api import expect

from citasks.core.base.results import Case, Outcome
from citasks.core.reports import store
from citasks.core.reports.overview import MOST_FINDINGS
from citasks.core.reports.publish import write_reports
from tests.core.reports.stored import failed, passed, store_cell

TRAINING = """\
loading shard seven
Traceback (most recent call last):
RuntimeError: CUDA out of memory
"""
LONG_REASON = "This needs a library that is built only on Tuesdays, like libfrob.\n" + "More on that. " * 30
FINDS = {
    "CUDA out of memory": "train",
    "loading shard seven": "train",
    "KeyError: 'weights'": "test_load",
    "tests/test_a.py:48": "test_load",
    "./tests/test_a.py:48": "test_load",
    "--suite unit": "test_load",
    "2,048 MiB": "test_load",
    "only on torch 1.12 weights": "test_load",
    "package19 1 → 2 weights": "test_load",
    "Address already in use": "test_port",
    "needs a GPU": "test_kernel",
    "like libfrob": "test_frob",
    "no reason given": "test_mute",
}


def skipped(name, reason):
    return replace(passed(name), outcome=Outcome.SKIPPED, message=reason)


def test_each_text_finds_its_test_in_every_section(visit, tmp_path):
    facts = {"file": "tests/test_a.py", "line": 48, "gpu_mib": 2048, "rerun": "nox -- --suite unit"}
    unit = [
        failed("test_load", "KeyError: 'weights'", **facts),
        passed("test_port", attempts=(failed("test_port", "Address already in use"),)),
        skipped("test_kernel", "needs a GPU"),
        skipped("test_frob", LONG_REASON),
        skipped("test_mute", ""),
    ]
    train = Case("", "train", Outcome.FAILED, message="train exited with code 1", output=TRAINING)
    changed = {"history": {"changed": {f"package{number}": ("1", "2") for number in range(20)}}}
    store_cell(tmp_path, "old", {"unit": [passed("test_load")]}, python="3.8", torch="1.11")
    store_cell(tmp_path, "new", {"unit": unit, "fit": [train]}, python="3.8", torch="1.12", extra=changed)
    write_reports(tmp_path)
    page = visit(tmp_path)

    for words, test in FINDS.items():
        page.fill("#search", words)
        listed = [name.split()[-1] for name in page.locator("#tests td code").all_inner_texts()]
        assert listed == [test], words
        status = page.inner_text("#tests td .chip")
        assert page.locator(".cause").count() == (status == "failed"), words
        assert ("No failure matches" in page.inner_text("#failures")) == (status != "failed"), words
        assert page.locator("#flaky").count() == (status == "flaky"), words
        assert page.locator("#skips").count() == (status == "skipped"), words

    page.fill("#search", "out of memory")
    assert page.inner_text("#failures h2 small") == "1 of 2, from 1 of 2 causes"


@pytest.mark.parametrize("fragment", ["#q=straggler", "#source=second"])
def test_a_failure_whose_details_were_not_kept_is_still_a_failure(visit, flood, fragment):
    page = visit(flood, fragment)
    failures = page.locator("#failures")
    expect(page.locator("#tests td .chip")).to_have_text(["failed"])
    expect(failures.locator("h2 small")).to_have_text("1 of 5,002")
    expect(failures.locator("td code")).to_have_text(["tests.test_a straggler"])
    expect(failures).to_contain_text("The details of 2 more are only in junit.xml")
    expect(failures).not_to_contain_text("No failure matches")


@pytest.fixture(scope="module")
def flood(tmp_path_factory):
    """A report with two failures more than the page has details of."""
    reports = tmp_path_factory.mktemp("flood")
    cases = [failed(f"test_{number}", "OSError: full") for number in range(MOST_FINDINGS + 1)]
    store_cell(reports, "first", {"unit": cases})
    store_cell(reports, "second", {"unit": [failed("straggler", "OSError: full")]})
    write_reports(reports)
    return reports


def test_one_of_50_000_tests_is_found_by_its_pytest_id_in_a_small_document(visit, tmp_path):
    folder = store.cell_folder(tmp_path, store_cell(tmp_path, "cell", {}).name, None)
    store.write_suite(
        folder, "unit", (passed(f"t{n}") if n % 50 else failed(f"t{n}") for n in range(50_000)), 1
    )
    write_reports(tmp_path)
    page = visit(tmp_path)
    assert "50,000 of 50,000" in page.inner_text("#tests h2")
    assert page.locator("*").count() < 2_000
    page.get_by_role("button", name="failed", exact=True).click()
    expect(page.locator("#tests h2")).to_contain_text("1,000 of 50,000")
    page.get_by_role("button", name="all", exact=True).click()
    expect(page.locator("#tests h2")).to_contain_text("50,000 of 50,000")
    page.fill("#search", "tests/test_a.py::t49999")
    assert page.locator("#tests td code").all_inner_texts() == ["tests.test_a t49999"]
