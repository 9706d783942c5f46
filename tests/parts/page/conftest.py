import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.core.reports.conftest import outside_any_pipeline  # noqa: F401
from tests.workspace import need


# Other packages import this, and a wider scope would leave one open there. Playwright refuses a second.
@pytest.fixture(scope="module")
def browser():
    need("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def visit(browser):
    """Opens the report in a folder or at a URL. No visit may log an error, or ask for anything outside it."""
    pages, faults = [], []

    def note_message(message):
        if not message.text.startswith("Failed to load resource"):  # as when a link's file is missing
            faults.append(message.text)

    def open_page(reports, fragment="", **options):
        home = reports if isinstance(reports, str) else reports.as_uri()
        page = browser.new_context(offline=home.startswith("file:"), **options).new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", note_message)
        page.on("request", lambda request: request.url.startswith(home) or faults.append(request.url))
        page.goto(f"{home}/index.html{fragment}")
        pages.append(page)
        return page

    yield open_page
    for page in pages:
        page.context.close()
    assert faults == []
