"""The page of a real nightly, in a real browser: it does not mislead, and it answers."""

import os
import shlex
import shutil

import pytest
from playwright.sync_api import expect

from tests.conftest import OUTER_VARIABLES
from tests.workspace import PYTHON, Workspace, need_python

OTHER = "3.10" if PYTHON != "3.10" else "3.11"
A, B, C, D = f"py{PYTHON}-a", f"py{PYTHON}-b", f"py{OTHER}-c", f"py{PYTHON}-d"
PROJECT = f"""
[tool.citasks]
only-suites = ["unit"]
matrix = [
    {{ python = "{PYTHON}", variant = "a", install = ["six==${{SIX_A:-1.15.0}}"], only-suites = [
        "unit", "broken", "train", "fit", "spread", "docs"] }},
    {{ python = "{PYTHON}", variant = "b", install = ["six==${{SIX_B:-1.15.0}}"] }},
    {{ python = "{OTHER}", variant = "c" }},
    {{ python = "{PYTHON}", variant = "d", install = ["./absent-1-py3-none-any.whl"], only-suites = [
        "unit", "train"] }},
]
env = {{ VARIANT = "{{variant}}" }}
known-failures = [{{ test = "test_known", reason = "upstream", until = 2999-01-01 }}]

[tool.citasks.suites]
unit = {{ pytest = "tests/test_checkpoint.py", coverage = true, retries = 1, artifacts = ["out"] }}
broken.pytest = "tests/broken"
train.command = "python train.py"
fit = {{ command = "python fit.py", curve = {{ actual = "loss.csv", baseline = "old.csv" }} }}
spread = {{ pytest = "tests/test_ranks.py", ranks = 2 }}
docs = {{ command = "true", when-changed = ["docs"] }}
"""
FILES = {
    "tests/test_checkpoint.py": """
        import os, pathlib, time, pytest
        RED, VARIANT = "RED" in os.environ, os.environ["VARIANT"]
        def test_only_here():
            if VARIANT == "b": pytest.skip()
            if RED and VARIANT == "a": raise KeyError("only here")
        def test_everywhere():
            if RED: raise OSError("everywhere")
        @pytest.mark.parametrize("text", ["a/b::c", "d", "e"])
        def test_param(text):
            if RED and (text, VARIANT) == ("a/b::c", "a"): raise ValueError("odd id")
        def test_known(): assert False
        def test_flaky():
            os.makedirs("out", exist_ok=True)
            tried = pathlib.Path(f"out/tried {RED} {VARIANT}.txt")
            assert tried.exists() or tried.write_text("kept") < 0
        def test_that_is_slow_and_has_a_name_that_is_much_too_long_for_a_phone(): time.sleep(0.3)
    """,
    "tests/broken/test_a.py": "def test_one(): pass\ndef test_two(): pass",
    "tests/broken/test_b.py": "import os\nif 'RED' in os.environ: import absent",
    "tests/test_ranks.py": "import time\ndef test_spread(): time.sleep(0.5)",
    "train.py": "for step in range(1000): print('step', step)\nraise MemoryError('CUDA out of memory')",
    "fit.py": "open('loss.csv', 'w').write('step,loss\\n1,3\\n2,2\\n3,1.5\\n4,123456789012')",
    "old.csv": "step,loss\n1,3\n2,2\n3,1\n4,1",
    "docs/a.md": "",
    ".gitignore": "out\nloss.csv\ntest-reports\n.nox\n__pycache__",
}
CONTRAST = """chip => {
    const pen = document.createElement("canvas").getContext("2d", { willReadFrequently: true });
    const light = (...layers) => {
        for (pen.fillStyle of layers) pen.fillRect(0, 0, 1, 1);
        const pixel = [...pen.getImageData(0, 0, 1, 1).data];
        const [r, g, b] = pixel.map((value) => ((value / 255 + 0.055) / 1.055) ** 2.4);
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const [own, card] = [chip, chip.closest(".card")].map((node) => getComputedStyle(node));
    const ratio = light(own.color) / light(card.backgroundColor, own.backgroundColor);
    return Math.max(ratio, 1 / ratio);
}"""


@pytest.fixture(scope="module")
def nightly(tmp_path_factory):
    """A project after a mostly green night and a red one."""
    need_python(OTHER)
    folder = tmp_path_factory.mktemp("nightly")
    project = Workspace(folder / "project", folder / "tools").vendor()
    project.env = {name: value for name, value in project.env.items() if name not in OUTER_VARIABLES}
    project.env |= {"CITASKS_CACHE": str(folder / "cache"), "PIP_CONFIG_FILE": os.devnull}
    project.configure(PROJECT)
    project.write(FILES)
    project.run("sh", "-c", "git init -q && git add -A && git -c user.name=a -c user.email=a@b commit -qm a")
    project.nox("-s", A, B, "--", "--suite", "unit").expect(0)
    project.nox("-s", A, "--", "--suite", "train").expect(1)
    project.env |= {"RED": "1", "SIX_A": "1.16.0", "SIX_B": "1.17.0"}
    project.nox("--", "--changed-since", "HEAD").expect(1)
    project.invoke("merge-reports").expect(1)
    return project


@pytest.fixture
def page(visit, nightly):
    return visit(nightly.root / "test-reports")


def card(page, message):
    return page.locator(".cause", has=page.locator("h3", has_text=message))


def opened(page, message):
    fold = card(page, message).locator("details").first
    if fold.get_attribute("open") is None:
        fold.locator("summary").click()
    return fold


def test_cells_are_compared_only_where_the_test_passed_and_every_axis_is_named(page):
    assert card(page, "only here").locator(".head .chip").inner_text() == (
        f"only on python {PYTHON}, and only on variant a"
    )
    assert card(page, "odd id").locator(".head .chip").inner_text() == "only on variant a"


def test_changed_packages_are_shown_by_cell(page):
    rows = [" ".join(row.split()) for row in card(page, "everywhere").locator(".changed").all_inner_texts()]
    assert [(row.split()[0], row.rpartition(":")[2]) for row in sorted(rows)] == [
        (C, f"{C} No green run is known."),
        (A, " six 1.15.0 → 1.16.0"),
        (B, " six 1.15.0 → 1.17.0"),
    ]


def test_a_cause_comes_before_its_consequences(page):
    causes = page.locator(".cause h3").all_inner_texts()
    assert len(causes) == 7 and not [each for each in causes if "not run" in each or "no report" in each]
    for cause in ("No module named 'absent'", "could not resolve"):
        assert "It kept 2 more from running" in card(page, cause).inner_text()
    output = opened(page, "MemoryError: CUDA out of memory").locator("pre").last
    box, text = output.bounding_box(), output.locator("span").bounding_box()
    assert text["height"] > 10_000 and text["y"] + text["height"] <= box["y"] + box["height"]


def test_a_tile_a_cell_and_a_suite_narrow_the_tests_and_the_slowest(page):
    page.locator("tr", has_text="2 ranks").locator(".tile", has_text="unit").click()
    expect(page.locator("#scope")).to_contain_text(": unit")
    assert "too_long" in page.inner_text("#slowest") and "test_spread" not in page.inner_text("#slowest")
    page.get_by_role("button", name="spread", exact=True).click()
    expect(page.locator("#tests td code")).to_have_text(["tests.test_ranks test_spread"])
    page.get_by_role("button", name="c", exact=True).click()
    expect(page.locator("#scope")).to_have_text(f"{C} ✕")
    page.get_by_role("button", name="slowest first").click()
    expect(page.locator("#tests td code").first).to_contain_text("too_long")


def test_the_rerun_command_runs_one_test_whatever_its_id(page, nightly):
    rerun, replay = opened(page, "odd id").locator(".rerun code").all_inner_texts()
    assert replay == rerun.replace(" -- ", " -- --replay-report DIR ")
    listed = nightly.nox(*shlex.split(rerun)[4:], "--collect-only", "-q").expect(0)
    assert "test_param[a/b::c]" in listed.stdout and "1 test collected" in listed.stdout


@pytest.mark.parametrize(("words", "count"), [("tests/test_checkpoint.py", 8), (C, 8), ("spread", 1)])
def test_a_search_finds_a_file_a_cell_and_a_suite_and_survives_reload_and_back(page, words, count):
    everything = page.inner_text("#tests h2")
    page.locator("#search").press_sequentially(words)
    page.reload()
    expect(page.locator("#tests h2 small")).to_contain_text(f"{count} of ")
    assert page.input_value("#search") == words
    page.go_back()
    expect(page.locator("#tests h2")).to_have_text(everything, use_inner_text=True)


def test_a_failed_row_leads_to_its_failure_which_has_a_url(page, visit, nightly):
    page.locator("#tests tr", has_text="test_only_here").get_by_role("link", name="failed").click()
    expect(page.locator(".chosen")).to_be_in_viewport()
    shared = visit(nightly.root / "test-reports", "#" + page.url.partition("#")[2])
    expect(shared.locator(".chosen pre").first).to_contain_text("KeyError: 'only here'")
    expect(shared.locator(".chosen")).to_be_in_viewport()


def test_a_filter_keeps_the_focus_and_the_open_cards(page):
    opened(page, "odd id")
    button = page.get_by_role("button", name="failed", exact=True)
    button.press("Enter")
    expect(button).to_have_attribute("aria-pressed", "true")
    expect(button).to_be_focused()
    expect(card(page, "odd id").locator("pre").first).to_be_visible()
    page.reload()
    expect(button).to_have_attribute("aria-pressed", "true")


def test_files_are_linked_and_a_page_without_them_says_so(page, visit, nightly, tmp_path):
    page.locator("#files summary", has_text=f"{A}: unit").click()
    expect(page.locator("#files a", has_text="pytest.log")).to_have_count(1)
    page.locator("#files a", has_text="tried True a.txt").click()
    expect(page.locator("body")).to_have_text("kept")
    page.go_back()
    page.get_by_role("link", name="Open the coverage report.").click()
    page.wait_for_url("**/coverage-html/index.html")

    shutil.copy(nightly.root / "test-reports/index.html", tmp_path)
    alone = visit(tmp_path)
    opened(alone, "odd id").get_by_role("link", name="full log").click()
    expect(alone.get_by_role("alert")).to_contain_text("is not beside this page")


def test_a_curve_shows_its_first_step_outside_and_is_not_flattened(page):
    plot = page.locator(".plot.failed")
    assert "the first at step 3" in plot.inner_text() and plot.locator(".first").count() == 1
    assert plot.locator("output").inner_text() == "step 3: 1.5, baseline 1"
    plot.locator("svg").first.press("ArrowLeft")
    assert plot.locator("output").inner_text() == "step 2: 2, baseline 2"
    assert plot.locator(".baseline").first.bounding_box()["height"] > 30
    assert "off the chart: 1.23e+11 at step 4" in plot.locator("svg").first.text_content()
    plot.get_by_role("button", name="near the baseline").click()
    assert plot.locator(".baseline").first.bounding_box()["height"] < 5
    left = plot.bounding_box()["x"]
    assert all(label.bounding_box()["x"] >= left for label in plot.locator("svg text").all())


def test_the_page_shows_what_the_history_and_the_configuration_add(page):
    matrix = page.inner_text("#matrix")
    assert "not affected" in matrix and "2 ranks" in matrix
    assert card(page, "odd id").locator("summary .chip").first.inner_text() == "new"
    assert "failing since 20" in card(page, "out of memory").inner_text()
    assert "test_known" in page.inner_text("#known")
    assert "flaky in 2 of 2 runs (100%)" in page.inner_text("#rates")


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_on_a_phone_a_red_tile_is_in_view_and_all_chips_can_be_read(visit, nightly, theme):
    page = visit(nightly.root / "test-reports", viewport={"width": 390, "height": 700}, color_scheme=theme)
    tops = [(tile.bounding_box(), tile) for tile in page.locator(".tile.failed").all()]
    expect(min(tops, key=lambda pair: pair[0]["y"])[1]).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert page.locator("#slowest code", has_text="too_long").bounding_box()["height"] < 60
    assert min(chip.evaluate(CONTRAST) for chip in page.locator(".card .chip, .tile").all()) >= 4.5
    page.click("#theme")
    page.reload()
    assert page.get_attribute("html", "data-theme") != theme


def test_on_a_phone_the_steps_of_a_cell_have_room(visit, nightly):
    page = visit(nightly.root / "test-reports", viewport={"width": 390, "height": 700})
    assert page.locator("#steps .meter").first.bounding_box()["width"] > 200
