"""The grid of cells and suites."""

import pytest

from citasks.core.config.load import load
from citasks.core.reports.publish import write_reports
from tests.core.reports.stored import failed, passed, store_cell

CONFIGURATION = """
[tool.citasks.suites]
unit.command = "true"
slow.command = "true"
docs.command = "true"
"""
RUNS = [
    {"a": ["docs", "unit"], "b": ["zoo", "slow", "old", "setup"]},
    {"a": ["old", "slow"], "b": ["setup", "unit", "zoo", "docs"]},
]


@pytest.mark.parametrize("known_from", ["the configuration", "the records"])
def test_the_columns_follow_the_configuration_whatever_ran_first(visit, tmp_path, known_from):
    (tmp_path / "pyproject.toml").write_text(CONFIGURATION)
    project = load(tmp_path) if known_from == "the configuration" else None
    required = {} if project else {"a": ("unit", "docs"), "b": ("unit", "slow", "docs")}
    for number, run in enumerate(RUNS):
        reports = tmp_path / str(number)
        for cell, names in run.items():
            suites = {name: [passed("a")] for name in names}
            store_cell(reports, cell, suites, python="3.12", required=required.get(cell, ()))
        write_reports(reports, project=project)
        columns = visit(reports).locator("#matrix th.suite").all_inner_texts()
        assert columns == ["setup", "unit", "slow", "docs", "old", "zoo"]


def test_an_earlier_run_and_a_pending_shard_are_marked(visit, tmp_path):
    store_cell(
        tmp_path, "old", {"unit": [passed("a")]}, python="3.8", run="3", started="2026-02-20T10:00:00Z"
    )
    store_cell(tmp_path, "new", {"unit": [passed("a")]}, python="3.9", shard=(1, 2))
    write_reports(tmp_path, partial=True)
    page = visit(tmp_path, timezone_id="UTC")
    assert page.inner_text("h1") == "Passing so far"
    old, new = page.locator("#matrix tr").all_inner_texts()[1:]
    assert "earlier run, 20 Feb 2026" in old
    assert "1 of 2 shards" in new and "pending" in new and "earlier" not in new


@pytest.mark.parametrize("width", [390, 800, 1200])
def test_the_matrix_fits_the_screen_with_four_axes(visit, tmp_path, width):
    for version in ("4.57", "git@main"):
        for system in ("linux-arm", "windows"):
            axes = {"packages.transformers": version, "variables.KERAS_BACKEND": "tensorflow", "os": system}
            suites = {"standard": [passed("a")], "special": [failed("b")], "examples": [passed("c")]}
            store_cell(tmp_path, version + system, suites, python="3.12", axes=axes)
    write_reports(tmp_path)
    page = visit(tmp_path, viewport={"width": width, "height": 800})
    headers = page.locator("#matrix th").all_text_contents()
    assert headers[:4] == ["python", "transformers", "KERAS_BACKEND", "os"]
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator("#matrix .card").first.evaluate("card => card.scrollWidth <= card.clientWidth")


def test_on_a_phone_a_long_name_does_not_squeeze_the_result(visit, tmp_path):
    store_cell(
        tmp_path, "a", {"convergence_of_the_language_model": [failed("a"), passed("b")]}, python="3.12"
    )
    write_reports(tmp_path)
    page = visit(tmp_path, viewport={"width": 390, "height": 800})
    assert page.locator(".tile b").bounding_box()["height"] < 25
