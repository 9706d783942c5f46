"""What the page says of a failure or of coverage stays true when only a part is run, or run again."""

import pytest
from playwright.sync_api import expect

from tests.workspace import PYTHON

A, B = f"py{PYTHON}-a", f"py{PYTHON}-b"
PROJECT = f"""
[tool.citasks]
matrix = [{{ python = "{PYTHON}", variant = ["a", "b"] }}]
install = ["six==${{SIX:-1.14.0}}"]
env = {{ VARIANT = "{{variant}}" }}
suites.one = {{ pytest = "tests/test_one.py", coverage = true }}
suites.two.pytest = "tests/test_two.py"
"""
TEST = """
import os, six
def test_it():
    if six.__version__ != "1.14.0" and os.environ["VARIANT"] == "a":
        raise KeyError("{}")
def test_other(): pass
"""
ONE = "tests/test_one.py::test_it"
ONLY_A = "only on variant a"


@pytest.fixture
def project(workspace):
    workspace.configure(PROJECT)
    workspace.write({f"tests/test_{name}.py": TEST.format(name) for name in ("one", "two")})
    workspace.write({".gitignore": "test-reports\n.nox\n__pycache__"})
    workspace.run("git", "init", "-q").expect(0)
    return workspace


@pytest.fixture
def claims(project, visit):
    """Reads a page: for each cause, what its cells have in common, and its changed packages."""

    def read_page(folder="."):
        found = {}
        for card in visit(project.root / "test-reports" / folder).locator(".cause").all():
            suite = card.locator("h3").inner_text().split("'")[1]
            found[suite] = card.locator(".head .chip, .changed .chip").all_inner_texts()
        return found

    return read_page


def upgrade(version):
    return f"six 1.14.0 → {version}"


def test_each_failure_keeps_its_own_packages_and_cells_through_reruns(project, claims, visit):
    project.nox().expect(0)
    project.nox(env={"SIX": "1.15.0"}).expect(1)
    night = {name: [ONLY_A, upgrade("1.15.0")] for name in ("one", "two")}
    assert claims() == night

    project.env["SIX"] = "1.16.0"
    project.nox("-s", A, "--", ONE).expect(1)
    project.nox("-s", B, "--", "tests/test_one.py::test_other").expect(0)
    assert claims("narrowed") == {"one": [upgrade("1.16.0")]}
    project.nox("-s", B, "--", ONE).expect(0)
    assert claims("narrowed") == {"one": [ONLY_A, upgrade("1.16.0")]}
    assert claims() == night

    project.nox("-s", A, "--", "--suite", "two").expect(1)
    assert claims() == night | {"two": [ONLY_A, upgrade("1.16.0")]}
    earlier = visit(project.root / "test-reports", "#q=test_one").locator(".cause")
    expect(earlier).to_contain_text("from the earlier run")
    expect(earlier).not_to_contain_text("on the same packages")

    project.write({"tests/test_one.py": TEST.format("one") + "# edited"})
    project.nox("-s", A, "--", ONE).expect(1)
    assert claims("narrowed") == {"one": [upgrade("1.16.0")]}
    project.nox("-s", A, "--", "--suite", "two", env={"SIX": "1.14.0"}).expect(0)
    assert claims() == {"one": night["one"]}


def test_a_rerun_within_one_pipeline_has_its_own_packages(project, claims):
    project.nox("-s", A).expect(0)
    project.env["CITASKS_RUN"] = "pipeline"
    project.nox("-s", A, "--", "--suite", "one", env={"SIX": "1.15.0"}).expect(1)
    project.nox("-s", A, "--", ONE, env={"SIX": "1.16.0"}).expect(1)
    project.nox("-s", A, "--", "tests/test_one.py::test_other", env={"SIX": "1.17.0"}).expect(0)
    assert claims("narrowed") == {"one": [upgrade("1.16.0")]}
    assert claims() == {"one": [upgrade("1.15.0"), upgrade("1.16.0")]}


def test_one_cells_coverage_has_a_link_or_says_how_to_get_one(project, visit):
    reports, advice = project.root / "test-reports", "`python3 -m citasks merge-reports` writes"
    ran = project.nox("-s", A, env={"CI": "true", "GITLAB_CI": "true"}).expect(0)
    assert advice in ran.text
    expect(visit(reports).locator(".coverage")).to_contain_text(advice)

    ran = project.nox("-s", A, env={"CI": ""}).expect(0)
    assert B not in ran.text
    figure, report = ran.stdout.splitlines()[-2:]
    assert figure.endswith(f"%. It counts only {A}.")
    assert report == "Coverage report: test-reports/coverage-html/index.html"
    page = visit(reports)
    page.get_by_role("link", name="Open the coverage report.").click()
    expect(page.locator("body")).to_contain_text("test_one.py")
