"""One coverage figure. The figures that are expected come from coverage.py itself, or from counting lines."""

import json
import shutil
import sys
import xml.etree.ElementTree as ET
from dataclasses import replace
from types import SimpleNamespace

import pytest

from citasks.core.base.results import Case, CellResult, Outcome, Request, Shard
from citasks.core.config.load import load
from citasks.core.reports import store
from citasks.core.reports.publish import write_reports
from citasks.core.runner.job import SuiteJob
from citasks.parts.coverage import suite as coverage
from citasks.parts.coverage.merging import CoverageGate
from tests.core.runner.conftest import oldest_python  # noqa: F401
from tests.workspace import BIN, PYTHON, Workspace

A, B = f"py{PYTHON}-a", f"py{PYTHON}-b"
CELLS = f"""
[tool.citasks]
matrix = [{{ python = ["{PYTHON}"], variant = ["a", "b"] }}]
suites.one = {{ pytest = "tests/test_one.py", coverage = true }}
suites.two = {{ pytest = "tests/test_two.py", coverage = true }}
"""


def measurement(executed, statements=7, least=100, precision=0, source="x\n", **more):
    file = {"source": source * statements, "lines": executed, "arcs": [], "tracer": ""}
    options = {"report:fail_under": least, "report:precision": precision}
    stored = {"format": 2, "options": options, "version": [3, 9], "has_branches": False}
    return stored | {"files": {more.pop("name", "lib.py"): file}} | more


class Reports:
    """Stored cells, merged in this process."""

    def __init__(self, root, configuration=CELLS):
        (root / "pyproject.toml").write_text(configuration)
        self.project = load(root)
        self.folder = self.project.reports
        self.all = self.project.expected(None)

    def add(self, name, one, two=None, totals=None, **fields):
        asked = {key: fields.pop(key) for key in ("by_default", "profile") if key in fields}
        request = Request(required=("one", "two"), **asked)
        cell = CellResult(name, name, finished=True, request=request, sources="git:1", **fields)
        folder = store.cell_folder(self.folder, name, cell.shard)
        for suite, stored in {"one": one, "two": two or one}.items():
            result = store.write_suite(folder, suite, [Case(suite, "test", Outcome.PASSED)], 0)
            result = replace(result, **{"extra": {"coverage": {}}, **(totals or {})})
            cell = replace(cell, suites=(*cell.suites, result))
            (folder / suite / "coverage").mkdir(exist_ok=True)
            (folder / suite / "coverage/measured-0.json").write_text(json.dumps(stored))
        store.save_cell(folder, cell)
        return cell

    def merge(self, **options):
        overview = write_reports(self.folder, project=self.project, **options)
        (gate,) = (listener for listener in overview.merge.listeners if isinstance(listener, CoverageGate))
        return SimpleNamespace(ok=overview.ok, coverage=gate.figure)


@pytest.fixture
def reports(tmp_path):
    return Reports(tmp_path)


@pytest.mark.parametrize(
    ("ran", "of", "least", "precision", "shown", "ok"),
    [
        (6, 7, 86, 0, "86", True),
        (6, 7, 86, 1, "85.7", False),
        (6, 7, 85.75, 0, "85.71", False),
        (999, 1000, 100, 0, "99", False),
        (0, 7, 0, 0, "0", True),
    ],
)
def test_the_figure_is_rounded_and_judged_as_coverage_does(reports, ran, of, least, precision, shown, ok):
    reports.add(A, measurement(list(range(1, ran + 1, 2)), of, least, precision))
    reports.add(B, measurement(list(range(2, ran + 1, 2)), of, least, precision))
    merged = reports.merge(expected=reports.all)
    assert (merged.coverage.shown, merged.ok) == (shown, ok)
    assert ET.parse(reports.folder / "coverage.xml").getroot().get("lines-covered") == str(ran)


@pytest.mark.parametrize(
    ("other", "said"),
    [
        (measurement([1], has_branches=True), f"of {B} measured branches, and the suite one of {A} did not"),
        (measurement([1], source="y\n"), "Coverage does not add up: lib.py in the suite"),
        (measurement([], name="new.py", source="def (:\n"), "Couldn't parse 'new.py' as Python source"),
        ({"format": 1, "files": 3}, f"The coverage data of the suite one of {B} cannot be read"),
        ("cut", f"The coverage data of the suite one of {B} cannot be read"),
        ("gone", f"The coverage data of the suite one of {B} is missing"),
    ],
)
def test_data_that_does_not_add_up_is_red_and_takes_the_last_report_away(reports, other, said):
    full = measurement([1, 2, 3, 4, 5, 6, 7], least=0)
    reports.add(A, full), reports.add(B, full)
    assert reports.merge().coverage.html == "coverage-html/index.html"
    file = reports.folder / B / "one/coverage/measured-0.json"
    file.unlink() if other == "gone" else file.write_text('{"form' if other == "cut" else json.dumps(other))
    merged = reports.merge()
    assert (merged.ok, merged.coverage.percent) == (False, None)
    assert said in str(merged.coverage)
    assert not list(reports.folder.glob("coverage*"))


def test_branches_in_the_first_format_give_their_figure(reports):
    source = "if x:\n    y\nz\n"
    for cell, executed, taken in ((A, [1, 2, 3], [[1, 2]]), (B, [1], [])):
        file = {"source": source, "executed": executed, "taken": taken}
        reports.add(cell, measurement([], format=1, has_branches=True, files={"../lib.py": file}))
    assert reports.merge().coverage.percent == 80


def test_a_generated_file_may_differ_and_another_tools_report_is_kept(reports):
    for cell in (A, B):
        reports.add(cell, measurement([1], 1, name="site-packages/version.py", source=f"{cell!r}.strip()\n"))
    (reports.folder / "coverage.xml").write_text("<coverage/>")
    assert reports.merge(expected=reports.all).ok
    assert (reports.folder / "other-coverage.xml").read_text() == "<coverage/>"


@pytest.mark.parametrize(
    ("second", "options", "said"),
    [
        (None, {}, f"It counts only {A}."),
        (None, {"expected": {A: ["one", "two"], B: ["one", "two"]}}, f"The cell {B} left no report"),
        ({"shard": Shard(1, 2)}, {"partial": True}, "Shard 2/2"),
        ({"totals": {"narrowed": True}}, {}, "only some of its tests ran"),
        ({}, {"expected": {A: ["one"], B: ["one"]}}, "leaves out the suite two"),
        ({}, {"partial": True, "yet_to_start": [B]}, f"{B} is yet to run"),
    ],
)
def test_a_part_shows_its_figure_and_is_not_gated(reports, second, options, said):
    reports.add(A, measurement([1]))
    if second is not None:
        reports.add(B, measurement([1]), **second)
    merged = reports.merge(**options)
    assert merged.ok == ("left no report" not in said)
    assert str(merged.coverage).startswith("Combined coverage is 14%, not gated by fail_under = 100")
    assert said in str(merged.coverage)


def test_a_profile_with_every_suite_is_gated_on_its_own_cells_alone(reports):
    reports.add(A, measurement([1], 2)), reports.add(B, measurement([2], 2))
    assert reports.merge(expected=reports.all).ok
    assert str(reports.merge(expected={A: ["one", "two"]}).coverage).endswith("50%, and fail_under is 100.")


def test_only_a_command_that_ran_the_whole_fails_and_a_bare_nox_needs_only_the_default_cells(reports):
    reports.add(A, measurement([1]), run="earlier")
    last = reports.add(B, measurement([1]))
    figure = reports.merge(partial=True).coverage
    assert (bool(figure.problems), figure.fails(last)) == (True, False)
    first, other = reports.project.cells
    other = replace(other, settings=replace(other.settings, default=False))
    reports.project = replace(reports.project, cells=(first, other))
    reports.add(B, measurement([1], source="stale\n"), started="2020", totals={"narrowed": True})
    for by_default in (False, True):
        cell = reports.add(A, measurement([1]), by_default=by_default)
        figure = reports.merge(partial=True).coverage
        assert (figure.shown, figure.fails(cell)) == ("14", by_default)


def test_with_fail_under_no_data_is_red(reports, tmp_path_factory):
    for cell in (A, B):
        reports.add(cell, measurement([], files={}))
    assert str(reports.merge().coverage) == "fail_under is 100, and no suite measured any code."
    for cell in (A, B):
        reports.add(cell, measurement([1], 1))
    reports.merge()
    alone = shutil.move(reports.folder / "junit.xml", tmp_path_factory.mktemp("job"))
    assert reports.merge(expected=reports.all, sources=[alone]).ok
    (reports.project.root / "tox.ini").write_text("[coverage:report]\nfail_under = 1")
    merged = reports.merge(expected=reports.all, sources=[alone])
    assert (merged.ok, str(merged.coverage).endswith("has no coverage data.")) == (False, True)


def test_suites_that_an_earlier_release_judged_stay_green(reports):
    (reports.project.root / ".coveragerc").write_text("[report]\nfail_under = 1")
    for cell in (A, B):
        reports.add(cell, {}, totals={"extra": {}})
    for file in reports.folder.glob("*/*/coverage/measured-0.json"):
        file.rename(file.with_name("coverage.txt"))
    assert reports.merge(expected=reports.all).ok


def test_a_new_run_does_not_count_the_last_ones_measurement(reports, tmp_path):
    reports.add(A, measurement([1], 2))
    job = SuiteJob(
        reports.project.suites["one"], tmp_path, reports.folder / A / "one", sys.executable, {}, ()
    )
    coverage.measured(job)
    assert not list((job.folder / "coverage").iterdir())


def test_the_last_figure_goes_when_nothing_measures_any_more(reports, tmp_path):
    reports.add(A, measurement([1], 1))
    assert reports.merge().coverage.html
    shutil.rmtree(reports.folder / A)
    assert Reports(tmp_path, CELLS.replace(", coverage = true", "")).merge().coverage is None
    assert not list(reports.folder.glob("coverage*"))


def test_a_lost_advisory_cell_does_not_lift_the_gate(tmp_path):
    reports = Reports(tmp_path, CELLS.replace('["a", "b"] }', '"a" }, { variant = "b", advisory = true }'))
    reports.add(A, measurement([1], 2))
    assert str(reports.merge(expected=reports.all).coverage).endswith("is 50%, and fail_under is 100.")


def test_a_profiles_cells_are_a_whole_run_without_expect_all(tmp_path):
    reports = Reports(tmp_path, f'{CELLS}profiles.pr.cells = ["{A}"]')
    reports.add(A, measurement([1], 2), profile="pr")
    assert not reports.merge().ok


FILES = {
    "setup.cfg": "# [coverage:run] is in tox.ini",
    "tox.ini": """
        [coverage:run]
        branch = true
        source = lib
        omit = lib/omitted.py
        [coverage:report]
        precision = 2
        fail_under = 80
        omit = lib/unreported.py
        exclude_lines = def debug
    """,
    "lib/__init__.py": """
        def sign(x):
            if x < 0:
                return -1
            if x == 0:
                x += 1
            return 1
        def debug():
            return "<script>"
    """,
    **{f"lib/{name}.py": "X = 1" for name in ("never", "omitted", "unreported")},
    "tests/test_one.py": "import lib\ndef test_less(): lib.sign(-1)\ndef test_none(): pass",
    "tests/test_two.py": "import lib\ndef test_zero(): lib.sign(0)\ndef test_none(): pass",
    "conftest.py": "",
}
SUITES = "[tool.citasks.suites]\n" + "".join(CELLS.partition("suites.")[2].split("suites."))


def lines_of(file):
    root = ET.parse(file).getroot()
    found = {each.get("filename").rpartition("/")[2]: each for each in root.iter("class")}
    totals = {key: value for key, value in root.attrib.items() if key not in ("timestamp", "version")}
    return totals, {name: [line.attrib for line in each.iter("line")] for name, each in found.items()}


def test_shards_from_other_folders_merge_to_what_coverage_reports_for_one_run(workspace, tmp_path):
    workspace.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    workspace.write({**FILES, "pyproject.toml": SUITES})
    for shard in ("1", "2"):
        shutil.copytree(workspace.root, tmp_path / shard, symlinks=True, ignore=lambda *_: ["test-reports"])
        ran = Workspace(tmp_path / shard, workspace.tools).nox("--", "--shard", f"{shard}/2").expect(0)
        assert "not gated by fail_under = 80" in ran.text
        hidden = shutil.ignore_patterns(".*")  # as GitHub's artifacts leave them out
        shutil.copytree(
            tmp_path / shard / "test-reports", workspace.root / "test-reports" / shard, ignore=hidden
        )
        shutil.rmtree(tmp_path / shard)
    github = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(tmp_path / "summary.md")}
    ran = workspace.invoke("merge-reports", "--expect-all", env=github).expect(0)
    for text in (ran.text, (tmp_path / "summary.md").read_text().replace("&#95;", "_")):
        assert "Combined coverage is 81.82%, which meets fail_under = 80." in text
    figure = json.loads((workspace.root / "test-reports/summary.json").read_text())["coverage"]
    assert (figure["gated"], figure["xml"]) == (True, "coverage.xml")
    assert "81.82%" in (workspace.root / "test-reports" / figure["html"]).read_text()
    workspace.run(BIN / "coverage", "run", "-m", "pytest").expect(0)
    workspace.run(BIN / "coverage", "xml").expect(0)
    assert lines_of(workspace.root / "test-reports/coverage.xml") == lines_of(workspace.root / "coverage.xml")


def test_a_whole_nox_is_gated_and_a_rerun_of_one_test_does_not_lift_that(workspace):
    workspace.write({**FILES, "pyproject.toml": SUITES, "lib/never.py": "X = 1\nY = 2"})
    assert "Combined coverage is 75.00%, and fail_under is 80." in workspace.nox().expect(1).text
    workspace.nox("--", "tests/test_one.py::test_none").expect(0)
    assert ("coverage", "failure") in workspace.outcomes()
    assert "75.00%" in workspace.invoke("merge-reports").expect(1).text


def test_the_gate_fails_a_command_whose_last_cell_measures_nothing(workspace):
    matrix = 'matrix = [{ variant = "a" }, { variant = "b", only-suites = ["other"] }]'
    workspace.write({**FILES, "lib/never.py": "X = 1\nY = 2"})
    workspace.configure(f'[tool.citasks]\n{matrix}\n{SUITES}other.command = "true"')
    assert "Combined coverage is 75.00%, and fail_under is 80." in workspace.nox().expect(1).text


@pytest.mark.parametrize(
    ("secret_suites", "least", "code", "said"),
    [
        (["two"], 80, 1, "Combined coverage is 36.36%, and fail_under is 80."),
        (["two"], 30, 0, "Combined coverage is 36.36%, which meets fail_under = 30."),
        (["one", "two"], 30, 1, "fail_under is 30, and no suite measured any code."),
    ],
)
def test_a_forks_pull_request_is_gated_on_the_suites_that_ran(workspace, secret_suites, least, code, said):
    suites = SUITES
    for name in secret_suites:
        suites = suites.replace(f"{name} = {{", f'{name} = {{ secrets = ["HUB"], optional-on-forks = true,')
    workspace.write(
        {**FILES, "pyproject.toml": suites, "tox.ini": FILES["tox.ini"].replace("80", str(least))}
    )
    workspace.env["CITASKS_EVENT"] = "fork"
    for ran in (workspace.nox(), workspace.invoke("merge-reports", "--expect-all")):
        assert f"{said} The suite {secret_suites[0]} of py{PYTHON} was not run" in ran.expect(code).text


def test_a_module_that_cannot_be_parsed_fails_unless_errors_are_ignored(workspace):
    workspace.write({**FILES, "lib/never.py": "def export(:"})
    workspace.configure('[tool.citasks.suites.all]\npytest = "tests"\ncoverage = true')
    ran = workspace.invoke("run-suite", "all", "--python", sys.executable).expect(1)
    assert "Couldn't parse 'lib/never.py'" in ran.text
    workspace.write({"tox.ini": FILES["tox.ini"].replace("precision = 2", "ignore_errors = true")})
    assert "is 90%, which meets" in workspace.invoke("run-suite", "all", "--python", sys.executable).text


def test_children_count_with_coverages_own_settings_for_them(workspace):
    script = """
        import multiprocessing

        def forked():
            return 1

        def spawned():
            return 2

        if __name__ == "__main__":
            for method, target in (("fork", forked), ("spawn", spawned)):
                child = multiprocessing.get_context(method).Process(target=target)
                child.start()
                child.join()
    """
    workspace.write({"work.py": script})
    workspace.configure("""
        [tool.citasks.suites.work]
        command = "python work.py"
        coverage = true
        [tool.coverage.run]
        include = ["work.py"]
        concurrency = ["multiprocessing"]
        patch = ["fork", "subprocess"]
    """)
    ran = workspace.invoke("run-suite", "work", "--python", sys.executable).expect(0)
    assert "Combined coverage is 100%" in ran.text
    assert not list(workspace.root.glob(".coverage*"))


def test_a_file_of_a_plugin_is_reported_by_that_plugin(workspace):
    plugin = """
        import coverage

        class Reporter(coverage.FileReporter):
            def lines(self):
                return {1, 2}

        class Plugin(coverage.CoveragePlugin, coverage.FileTracer):
            def file_tracer(self, filename):
                self.page = filename.replace("render.py", "page.html")
                return self if filename.endswith("render.py") else None

            def source_filename(self):
                return self.page

            def file_reporter(self, filename):
                return Reporter(filename)

        def coverage_init(registry, options):
            registry.add_file_tracer(Plugin())
    """
    workspace.write({"templates.py": plugin, "render.py": "x = 1", "page.html": "<p>\n</p>"})
    workspace.configure("""
        [tool.citasks.suites.pages]
        command = "python render.py"
        env.PYTHONPATH = "{project}"
        coverage = true
        [tool.coverage.run]
        include = ["render.py", "page.html"]
        plugins = ["templates"]
    """)
    ran = workspace.invoke("run-suite", "pages", "--python", sys.executable).expect(0)
    assert "Combined coverage is 50%" in ran.text


def test_the_oldest_python_and_an_attempt_from_another_folder_count(workspace, tmp_path, oldest_python):  # noqa: F811
    """The command stands in for a resumed job, which brings the data that the earlier attempt left."""
    workspace.write({**FILES, "pyproject.toml": SUITES})
    shutil.copytree(workspace.root, tmp_path / "first", symlinks=True)
    Workspace(tmp_path / "first", workspace.tools).invoke(
        "run-suite", "one", "--python", sys.executable
    ).expect(0)
    shutil.move(tmp_path / "first/test-reports/suite-one/one/coverage/.coverage", tmp_path / "data")
    shutil.rmtree(tmp_path / "first")
    folder = "test-reports/suite-two/two/coverage"
    workspace.configure(f"""
        [tool.citasks.suites.two]
        command = ["sh", "-c", "cp {tmp_path}/data {folder}/.coverage; : > {folder}/.coverage.killed; cd tests; python -c 'import sys; sys.path.append(\\"..\\"); import lib; lib.sign(0)'"]
        coverage = true
    """)  # noqa: E501
    ran = workspace.invoke("run-suite", "two", "--python", oldest_python).expect(0)
    assert "Combined coverage is 81.82%, which meets" in ran.text
    (tmp_path / "data").write_text("no database" * 100)
    assert "is damaged" in workspace.invoke("run-suite", "two", "--python", oldest_python).expect(1).text


@pytest.mark.parametrize(
    ("runs", "starter"),
    [
        ('command = "sh test.sh"', "pytest_cov"),
        ('pytest = "tests --cov=lib"', "pytest_cov"),
        ('pytest = "tests --cov=lib", isolate = true', "pytest_cov"),
        ('command = "python -m coverage run -m pytest"', "coverage"),
    ],
)
def test_a_second_measurement_is_an_error_in_place_of_a_wrong_figure(workspace, runs, starter):
    workspace.write({**FILES, "tox.ini": "", "test.sh": "python -m pytest --cov=lib"})
    workspace.configure(f"[tool.citasks.suites]\ns = {{ {runs}, coverage = true }}")
    ran = workspace.invoke("run-suite", "s", "--python", sys.executable).expect(1)
    assert f"coverage was measured a second time, by {starter}" in ran.text
    assert "--no-cov" in ran.text and "Combined coverage" not in ran.text


def test_pytest_cov_that_is_switched_off_leaves_the_figure_right(workspace):
    workspace.write(FILES)
    workspace.configure(
        '[tool.citasks.suites.s]\ncommand = "python -m pytest --cov --no-cov"\ncoverage = true'
    )
    ran = workspace.invoke("run-suite", "s", "--python", sys.executable).expect(0)
    assert "Combined coverage is 81.82%" in ran.text


@pytest.mark.parametrize("is_oldest", [False, True])
def test_a_crash_or_one_test_that_measures_nothing_adds_no_error(workspace, oldest_python, is_oldest):  # noqa: F811
    tests = "import os\ndef test_crash(): os.abort()\ndef test_nothing(): pass"
    workspace.write({"tests/test_it.py": tests, ".coveragerc": "[run]\ninclude = lib/*"})
    workspace.configure('[tool.citasks.suites.s]\npytest = "tests"\ncoverage = true')
    command = ["run-suite", "s", "--python", oldest_python if is_oldest else sys.executable]
    workspace.invoke(*command).expect(1)
    assert workspace.outcomes() == [("test_crash", "error"), ("test_nothing", "passed")]
    workspace.invoke(*command, "--", "tests/test_it.py::test_crash").expect(1)
    assert workspace.outcomes("test-reports/narrowed/junit.xml") == [("test_crash", "error")]
    workspace.invoke(*command, "--", "tests/test_it.py::test_nothing").expect(0)
    workspace.write({"tests/test_it.py": "def test_nothing(): pass"})
    assert "No data to report" in workspace.invoke(*command).expect(1).text
