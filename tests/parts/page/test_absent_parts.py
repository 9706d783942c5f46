"""The page of a copy of citasks from which other parts were deleted."""

import shutil

import pytest
from playwright.sync_api import expect

from citasks.core.base.version import HOME
from tests.core.reports.sample import write_sample
from tests.test_parts import with_dependents


@pytest.mark.parametrize("absent", ["history", "curves", "coverage", "known_failures", "bisect"])
def test_the_page_works_without(visit, workspace, absent):
    vendored = workspace.root / "citasks"
    vendored.unlink()  # it links to the repository, from which nothing may be deleted
    shutil.copytree(HOME, vendored)
    workspace.configure("[tool.citasks]")
    deleted = with_dependents(absent)
    for name in deleted:
        shutil.rmtree(vendored / "parts" / name)
    reports = write_sample(workspace.root)
    (reports / "index.html").unlink()
    workspace.invoke("merge-reports").expect(1)

    page = visit(reports)
    expect(page.locator(".cause").first).to_contain_text("only on torch 1.12")
    assert ("protobuf 3.20.1 → 4.21.2" in page.inner_text("#failures")) == (absent != "history")
    assert page.locator("#curves").count() == ("curves" not in deleted)
    assert page.locator("#bisections").count() == 0
    page.locator("#environments summary").first.click()
    expect(page.locator(".packages")).to_contain_text("numpy 1.23.1")
    page.fill("#search", "capturable")
    expect(page.locator(".cause")).to_have_count(1)
