"""Any part can be deleted from a vendored copy, and one can be added, without an edit to the core."""

import json
import re
import shutil

import pytest

from citasks.core.config import schema
from citasks.core.config.model import Project
from citasks.core.part import parts
from citasks.parts import CATALOG
from citasks.tasks.collecting import collect_tasks
from tests.workspace import NOXFILE, REPOSITORY, TASKS, Workspace, need_python

PROJECT = """
[tool.citasks.suites.hello]
command = ["python", "-c", "print('hello')"]
"""


def with_dependents(name):
    dependents = [other for other, part in parts().items() if name in part.needs]
    return {name}.union(*map(with_dependents, dependents))


@pytest.fixture
def vendored(isolated, tmp_path):
    """A project with a real copy of citasks."""
    project = Workspace(tmp_path / "project", tmp_path / "tools")
    shutil.copytree(REPOSITORY / "citasks", project.root / "citasks")
    project.write({"noxfile.py": NOXFILE, "tasks.py": TASKS, "pyproject.toml": PROJECT})
    return project


def delete(project, names):
    for name in names:
        shutil.rmtree(project.root / "citasks/parts" / name)


def summary_of(project):
    return json.loads((project.root / "test-reports/summary.json").read_text())


def test_the_examples_cell_runs_with_only_the_parts_that_it_uses(vendored):
    need_python("3.8")
    shutil.copytree(REPOSITORY / "example", vendored.root, dirs_exist_ok=True)
    delete(vendored, set(parts()) - {"data", "coverage"})
    vendored.nox("-s", "py3.8-torch1.11", timeout=900).expect(0)
    summary = summary_of(vendored)
    (cell,) = summary["sources"]
    assert [suite["name"] for suite in cell["suites"] if suite["counts"]["passed"]] == ["standard", "special"]
    assert summary["coverage"]["percent"] > 0


@pytest.mark.parametrize("name", CATALOG)
def test_a_cell_runs_without_the_part(vendored, name):
    delete(vendored, with_dependents(name))
    vendored.nox().expect(0)
    vendored.invoke("merge-reports", "--expect-all").expect(0)
    assert vendored.outcomes() == [("hello", "passed")]


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("known_failures", "known-failures = []"),
        ("devices", 'reset = "ipus"'),
        ("devices", 'matrix = { reset = "ipus" }'),
        ("coverage", 'suites.unit = { pytest = ["tests"], coverage = true }'),
        ("bisect", "profiles.nightly.bisect-minutes = 5"),
    ],
)
def test_a_deleted_parts_key_names_the_part(vendored, name, keys):
    delete(vendored, with_dependents(name))
    vendored.configure(f"[tool.citasks]\n{keys}\n{PROJECT}")
    assert f"needs the part {name}" in vendored.nox().expect(2).stderr


def test_a_deleted_parts_task_names_the_part(vendored):
    delete(vendored, ["slurm"])
    assert "needs the part slurm" in vendored.invoke("submit-slurm", "--shards", "2").expect(2).stderr


def test_a_deleted_parts_flag_does_not_reach_pytest(vendored):
    delete(vendored, ["changed"])
    assert "needs the part changed" in vendored.nox("--", "--changed-since", "main").expect(2).stderr


def test_a_part_whose_need_is_deleted_says_so(vendored):
    delete(vendored, ["remote"])
    for ran in (vendored.nox(), vendored.invoke("--list")):
        assert "The part containers needs the part remote" in ran.expect(2).stderr


def test_a_deleted_parts_profile_names_the_part(vendored):
    delete(vendored, with_dependents("pipelines"))
    assert "needs the part pipelines" in vendored.nox(env={"CITASKS_PROFILE": "auto"}).expect(2).stderr


def test_a_deleted_parts_page_does_not_outlast_the_next_run(vendored):
    vendored.nox().expect(0)
    page = vendored.root / "test-reports/index.html"
    assert page.exists()
    delete(vendored, with_dependents("page"))
    vendored.nox().expect(0)
    assert not page.exists()


def test_a_merge_fails_without_a_part_that_wrote_a_record(vendored):
    vendored.write(dict.fromkeys(["loss.csv", "baseline.csv"], "step,loss\n1,2\n"))
    vendored.invoke("compare-curve", "--actual", "loss.csv", "--baseline", "baseline.csv").expect(0)
    vendored.invoke("merge-reports").expect(0)
    delete(vendored, with_dependents("curves"))
    vendored.invoke("merge-reports").expect(1)
    (failure,) = summary_of(vendored)["failures"]
    assert "needs the part curves" in failure["message"]


BUDGET = {
    "citasks/parts/budget/part.py": """
        from dataclasses import dataclass

        from citasks.core.config.keys import Keys
        from citasks.core.part import Part
        from citasks.core.reports.listener import MergeListener

        @dataclass(frozen=True)
        class BudgetKeys(Keys):
            budget_minutes: int = 0

        class BudgetNote(MergeListener):
            def describe(self, overview, summary):
                if overview.merge.project:
                    minutes = BudgetKeys.of(overview.merge.project).budget_minutes
                    overview.notes.append(f"{overview.counts.total} test(s) had {minutes} minutes.")

        class Budget(Part):
            keys = {"project": BudgetKeys}

            def on_merge(self, merge):
                return BudgetNote()

        PART = Budget()
    """,
    "citasks/parts/budget/tasks.py": """
        from citasks.core.command import command, load_project
        from citasks.parts.budget.part import BudgetKeys

        @command()
        def show_budget(context):
            print(BudgetKeys.of(load_project(context)).budget_minutes)
    """,
}


def test_a_new_part_adds_a_key_a_task_and_a_line_in_the_report(vendored):
    vendored.write(BUDGET)
    vendored.configure(f"[tool.citasks]\nbudget-minutes = 7\n{PROJECT}")
    assert vendored.invoke("show-budget").expect(0).stdout == "7\n"
    vendored.nox().expect(0)
    assert summary_of(vendored)["notes"] == ["1 test(s) had 7 minutes."]
    assert "1 test(s) had 7 minutes." in (vendored.root / "test-reports/index.html").read_text()


def test_a_plain_cell_loads_only_the_declarations_of_unused_parts(vendored):
    log = vendored.nox(env={"PYTHONPROFILEIMPORTTIME": "1"}).expect(0).stderr
    loaded = set(re.findall(r"\| +citasks\.parts\.(\w+)\.(\w+)", log))
    working = {name for name, module in loaded if module not in ("part", "keys", "merging")}
    assert working == {"history", "page", "resume"}  # these serve every run


def test_the_catalog_lists_what_each_part_adds():
    tasks = collect_tasks()
    for name, part in parts().items():
        added = {table: set(schema.keys(kind)) for table, kind in part.keys.items()}
        added["flags"] = {flag.name for flag in part.flags}
        of_part = (task for task in tasks if task.body.__module__ == f"citasks.parts.{name}.tasks")
        added["tasks"] = {task.name.replace("_", "-") for task in of_part}
        added["merged_files"] = set(part.merged_files)
        added["profile_aliases"] = set(part.link(Project(REPOSITORY)).profile_aliases)
        assert CATALOG[name].get("merged_files", {}) == part.merged_files
        listed = {kind: set(words) for kind, words in CATALOG[name].items()}
        assert listed == {kind: words for kind, words in added.items() if words}, name


# The names of the other parts are ordinary words too, as in a GPU device or a kernel's mount.
PART_WORDS = re.compile(
    r"known.failure|resum(e|ing)|bisect|slurm|curve|when.changed|changed[-_]since", re.IGNORECASE
)


def test_the_core_names_no_part():
    files = [file for file in (REPOSITORY / "citasks/core").rglob("*.py") if file.name != "migrations.py"]
    lines = [(file.name, line) for file in files for line in file.read_text().splitlines()]
    assert len(files) > 100
    assert [(name, line) for name, line in lines if PART_WORDS.search(line.replace("NtResume", ""))] == []


def test_the_manual_lists_what_each_part_needs():
    table = (
        (REPOSITORY / "docs/architecture.md").read_text().partition("## The parts")[2].partition("\n## ")[0]
    )
    rows = re.findall(r"(?m)^\| `(\w+)` \|(.*)\|$", table)
    listed = {name: re.findall(r"\w+", needs) for name, needs in rows}
    assert listed == {name: sorted(part.needs) for name, part in parts().items() if part.needs}
