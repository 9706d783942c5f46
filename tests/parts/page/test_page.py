"""index.html in a real Chromium."""

from dataclasses import replace
from urllib.parse import unquote, urlparse

import pytest
from playwright.sync_api import expect

from citasks.core.base.results import CaseKind, EnvironmentRecord, Outcome, Step
from citasks.core.config.model import Project
from citasks.core.reports.publish import write_reports
from citasks.parts.bisect import answers as bisections
from tests.core.reports.sample import write_sample
from tests.core.reports.stored import failed, passed, store_cell
from tests.parts.history.test_history import Runs


def test_the_page_leads_from_the_matrix_to_a_cause_and_its_rerun_command(visit, tmp_path):
    reports = write_sample(tmp_path)
    page = visit(reports)
    titles = [text.split()[0] for text in page.locator("nav a").all_inner_texts()]
    assert titles[:2] == ["Matrix", "Failures"]
    assert titles[2:] == ["Flaky", "Advisory", "Curves", "Skips", "Tests", "Slowest", "Time", "Environments"]
    assert page.locator("#matrix th").all_inner_texts()[:4] == ["python", "torch", "cuda", "standard"]
    assert "73\nskipped" in page.inner_text(".figures")
    assert page.locator("#skips td.number").all_inner_texts() == ["72", "1"]  # the advisory check is the one
    cause = page.locator(".cause").first
    for text in ("only on torch 1.12", "4 failures", "protobuf 3.20.1 → 4.21.2"):
        assert text in cause.inner_text()
    cause.locator(".tab", has_text="py3.8").click()
    assert cause.locator(".rerun code").inner_text().startswith('python3 -m citasks nox -s "tests-3.8(')
    log = urlparse(cause.get_by_role("link", name="full log").evaluate("link => link.href")).path
    assert unquote(log) == str(reports / "py3.8-torch1.12-cpu/standard/logs/pytest.log")
    cause.get_by_text("Copy").click()
    cause.get_by_text("Copied").wait_for()
    assert page.locator(".plot.failed .chart").count() == 2  # the curve and its trend
    page.locator(".tile.failed").first.click()
    expect(page.locator(".cause")).to_have_count(1)
    page.click("#scope")
    expect(page.locator("#scope")).to_be_hidden()
    page.fill("#search", "capturable")
    assert page.locator(".cause h3").all_inner_texts()[0].startswith("AssertionError: If capturable")
    assert page.locator(".cause").count() == 1


def test_gpu_memory_kept_results_and_a_bisections_answer_are_shown(visit, tmp_path):
    cell = store_cell(
        tmp_path, "cell", {"unit": [failed("a", gpu_mib=2048), passed("b", earlier="6")]}, python="3.8"
    )
    write_reports(tmp_path)
    finding = {"text": "The cause is <b>a 2</b>.", "advice": "", "paste": 'pin = ["a<2"]'}
    answer = {"cell": "cell", "suite": "unit", "test": "a", "started": cell.started, "findings": [finding]}
    bisections.publish(tmp_path, tmp_path / "cell", answer | {"trials": 1, "runs": 1, "seconds": 1})
    page = visit(tmp_path)
    assert "1 kept from an earlier run · 2,048 MiB" in page.inner_text(".tile")
    assert "2,048 MiB of GPU memory" in page.inner_text(".cause")
    assert "The cause is <b>a 2</b>." in page.inner_text("#bisections")


def test_skips_are_shown_by_reason_and_apart_from_known_failures(visit, tmp_path, monkeypatch):
    monkeypatch.setenv("CITASKS_HISTORY", str(tmp_path / "history"))
    runs = Runs(tmp_path)
    skipped = replace(passed("a"), outcome=Outcome.SKIPPED, message="no <b>pandas</b>")
    known = replace(failed("b"), outcome=Outcome.SKIPPED, kind=CaseKind.TOLERATED)
    runs(passed("a"), passed("b"), passed("c"))
    runs(skipped, known, passed("c"))
    write_reports(runs.reports, project=Project(runs.reports.parent))
    page = visit(runs.reports)
    assert page.inner_text(".figures").split() == ["1", "passed", "1", "skipped", "1", "known"]
    assert page.locator("#skips td").all_inner_texts() == ["no <b>pandas</b>", "1"]
    assert page.locator("#new-skips code").all_inner_texts() == [skipped.test_id]
    page.locator("#tests button", has_text="known").click()
    expect(page.locator("#tests tr")).to_have_count(1)


def test_the_theme_follows_the_system_and_can_be_switched(visit, tmp_path):
    write_reports(tmp_path)
    page = visit(tmp_path, color_scheme="dark")
    assert page.inner_text("h1") == "No tests found"
    background = "getComputedStyle(document.body).backgroundColor"
    assert page.evaluate(background) == "rgb(14, 17, 23)"
    page.click("#theme")
    assert page.evaluate(background) == "rgb(245, 246, 248)"


@pytest.mark.parametrize("scripts", [True, False])
def test_text_from_tests_stays_text(visit, tmp_path, scripts):
    text = "</script></noscript><!--<script><img src=x><u>$title</u>"
    case = failed(text, text, detail=text, output=text, rerun=text, file=text, log="javascript:alert(1)")
    environment = EnvironmentRecord(torch=text, packages={text: text, "constructor": "1"})
    facts = {"run": text, "python": text, "environment": environment, "steps": (Step(text, 1, True),)}
    store_cell(
        tmp_path, "cell", {"unit": [case]}, extra={"history": {"changed": {text: (text, text)}}}, **facts
    )
    write_reports(tmp_path)
    page = visit(tmp_path, java_script_enabled=scripts)
    if scripts:
        page.click("#environments summary")
        assert page.get_by_role("link", name="full log").get_attribute("href").startswith("./cell/unit/")
    assert page.locator("img, u").count() == 0
    assert text in page.inner_text(".cause h3" if scripts else "noscript pre")


def test_each_tab_of_a_failure_has_its_own_label_and_address(visit, tmp_path):
    twice = [failed("a", detail="the first"), failed("a", detail="the second")]
    store_cell(tmp_path, "one", {"unit": [failed("a")], "slow": twice})
    store_cell(tmp_path, "two", {"unit": [failed("a")]})
    write_reports(tmp_path)
    page = visit(tmp_path)
    assert page.locator(".tab").all_inner_texts() == ["one: unit", "one: slow", "one: slow (2)", "two"]
    page.locator(".tab", has_text="(2)").click()
    shared = visit(tmp_path, page.get_by_role("link", name="link", exact=True).get_attribute("href"))
    expect(shared.locator(".chosen pre")).to_contain_text("the second")
