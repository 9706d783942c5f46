"""The reader keeps their place: through filters, shared addresses, Back, and the keyboard."""

import pytest
from playwright.sync_api import expect

from citasks.core.reports.publish import write_reports
from tests.core.reports.sample import write_sample
from tests.core.reports.stored import passed, store_cell


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    reports = write_sample(tmp_path_factory.mktemp("sample"))
    for suite in reports.glob("*/standard"):
        (suite / "logs").mkdir(exist_ok=True)
        (suite / "logs/pytest.log").write_text(f"the log of {suite.parent.name}")
    return reports


def top(locator):
    return locator.bounding_box()["y"]


def test_setting_and_clearing_a_filter_leaves_the_list_where_it_is(visit, reports):
    page = visit(reports)
    heading = page.locator("#tests h2")
    page.evaluate("document.getElementById('tests').scrollIntoView()")
    before = top(heading)
    for name in ("skipped", "all", "slowest first", "slowest first"):
        page.get_by_role("button", name=name, exact=True).click()
        expect(page.get_by_role("button", name=name, exact=True)).to_be_focused()
        assert top(heading) == pytest.approx(before, abs=2), name
    assert page.url.partition("#")[2] == ""

    page.keyboard.press("/")
    page.keyboard.type("nothing")
    page.keyboard.press("Control+a")
    page.keyboard.press("Delete")
    assert top(heading) == pytest.approx(before, abs=2)

    page.locator(".tile.passed").first.click()
    expect(page.locator("#tests")).to_be_focused()
    page.locator("#scope").dispatch_event("click")
    expect(page.locator("#scope")).to_be_hidden()
    assert top(heading) == pytest.approx(before, abs=2)


@pytest.mark.parametrize("width", [1280, 390])
def test_a_shared_filter_opens_at_its_list(visit, reports, width):
    page = visit(reports, "#status=failed", viewport={"width": width, "height": 700})
    expect(page.locator("#tests tr").first).to_be_in_viewport(ratio=1)
    page.evaluate("scrollTo(0, 0); location.hash = 'sort=time'")
    expect(page.locator("#tests tr").first).to_be_in_viewport(ratio=1)


def test_back_from_a_full_log_finds_the_failure_as_it_was(visit, reports):
    page = visit(reports, "#at=matrix")
    first, second = page.locator(".cause details").all()[:2]
    first.locator("summary").click()
    second.locator("summary").click()
    second.locator(".tab", has_text="py3.8").click()
    log = second.get_by_role("link", name="full log")
    log.scroll_into_view_if_needed()
    before = top(log)
    log.click()
    expect(page.locator("body")).to_have_text("the log of py3.8-torch1.12-cpu")

    page.go_back()
    expect(second.locator("[aria-pressed=true]")).to_have_text("py3.8-torch1.12-cpu")
    expect(first.locator("pre")).to_have_count(0)
    assert top(log) == pytest.approx(before, abs=2)


def test_a_link_to_a_section_takes_the_keyboard_there_and_back_returns(visit, reports):
    page = visit(reports)
    for _ in range(2):  # the second time, the address stays the same
        page.get_by_role("link", name="Tests", exact=True).press("Enter")
        page.keyboard.press("Tab")
        expect(page.get_by_role("button", name="all", exact=True)).to_be_focused()
    row = page.locator("#tests tr", has_text="test_resume")
    before = top(row)
    row.get_by_role("link", name="failed").press("Enter")
    expect(page.locator(".chosen summary")).to_be_focused()

    page.go_back()
    expect(row).to_be_in_viewport()
    assert top(row) == pytest.approx(before, abs=2)


@pytest.mark.parametrize("selector", [".tile.failed", "#tests a.chip", "#failures a:text('full log')"])
def test_back_returns_the_keyboard_to_what_was_pressed(visit, reports, selector):
    page = visit(reports)
    start = page.url
    control = page.locator(selector).last
    control.press("Enter")
    page.wait_for_url(lambda url: url != start)

    page.go_back()
    expect(control).to_be_focused()
    expect(control).to_be_in_viewport()


def test_the_link_that_show_more_has_focused_stays_in_the_keyboards_order(visit, tmp_path):
    store_cell(tmp_path, "cell", {"unit": [passed("a")]})
    for number in range(52):
        (tmp_path / f"cell/unit/{number:02}.log").touch()
    write_reports(tmp_path)
    page = visit(tmp_path)
    page.locator("#files summary").click()
    page.locator("#files .more").press("Enter")
    page.keyboard.press("Tab")
    page.keyboard.press("Shift+Tab")
    expect(page.get_by_role("link", name="50.log")).to_be_focused()
