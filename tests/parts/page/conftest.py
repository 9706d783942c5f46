import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.core.reports.conftest import outside_any_pipeline  # noqa: F401
from tests.workspace import need


@pytest.fixture(scope="module")
def browser():
    need("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def visit(browser):
    """Opens a report. No visit may log an error, or ask for anything outside its folder."""
    pages, faults = [], []

    def open_page(reports, fragment="", **options):
        address = (reports / "index.html").as_uri()
        page = browser.new_page(offline=True, **options)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: "FILE_NOT_FOUND" in message.text or faults.append(message.text))
        page.on(
            "request", lambda request: request.url.startswith(reports.as_uri()) or faults.append(request.url)
        )
        page.goto(address + fragment)
        pages.append(page)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert faults == []
