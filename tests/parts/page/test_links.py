"""A link to a file opens it, or says that it is missing."""

import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from citasks.core.reports.publish import write_reports
from tests.core.reports.stored import failed, store_cell


@pytest.fixture(params=["from disk", "from a server"])
def home(request, tmp_path):
    """The address of `tmp_path`."""
    if request.param == "from disk":
        yield tmp_path.as_uri()
        return
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_each_link_finds_out_whether_its_own_file_is_there(visit, tmp_path, home):
    for cell in ("kept", "no-folder", "no-log"):
        store_cell(tmp_path, cell, {"unit": [failed("a", log="a #1.txt")]})
        (tmp_path / cell / "unit/a #1.txt").write_text("the log")
    write_reports(tmp_path)
    shutil.rmtree(tmp_path / "no-folder")
    (tmp_path / "no-log/unit/a #1.txt").unlink()
    page = visit(home)
    log = page.get_by_role("link", name="full log")

    for cell, button in (("no-folder", "left"), ("no-log", "middle")):
        page.locator(".tab", has_text=cell).click()
        log.click(button=button)
        expect(page.get_by_role("alert")).to_contain_text(f"{cell}/unit/a #1.txt is not beside this page")
    assert page.context.pages == [page]

    page.locator(".tab", has_text="kept").click()
    with page.context.expect_page() as new_tab:
        log.click(modifiers=["Control"])
    new_tab.value.wait_for_url(f"{home}/kept/unit/*")
    log.click()
    page.wait_for_url(f"{home}/kept/unit/*")
