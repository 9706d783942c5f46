"""`init` drafts what a project's workflows do, and names what it cannot."""

import re
import textwrap

import pytest

from citasks.core.config.load import load
from citasks.parts.adopt.init import adopt
from citasks.parts.adopt.workflows.expressions import UNKNOWN, Open, fill
from citasks.parts.adopt.workflows.jobs import list_points
from citasks.parts.adopt.workflows.shell import Shell
from citasks.parts.containers.keys import ContainerKeys
from citasks.parts.pipelines.keys import PipelineKeys, TriggerKeys
from tests.parts.adopt.test_init import FLAT, PROJECT

pytestmark = pytest.mark.quick

CI = ".github/workflows/ci.yml"
METADATA = """
optional-dependencies = { test = ["pytest"], plots = ["six"] }
[dependency-groups]
dev = ["pytest"]
"""
INSTALL = "pip install -e '.[test]'"


def workflow(*scripts, on="pull_request", job=""):
    """Spell a workflow with the one job `unit`. A script that begins with `{` is a whole step."""
    steps = [
        script if script.startswith("{") else "run: |\n" + textwrap.indent(script, " " * 10)
        for script in scripts
    ]
    machine = "" if "runs-on" in job else "runs-on: ubuntu-latest"
    head = f"on: {on}\njobs:\n  unit:\n    {machine}\n    {job}\n    steps:\n"
    return head + "".join(f"      - {step}\n" for step in steps)


@pytest.fixture
def init(stranger, capfd):
    def run(files, folder="."):
        stranger.write({f"{folder}/{name}": text for name, text in FLAT.items()})
        stranger.write({f"{folder}/pyproject.toml": PROJECT + METADATA, **files})
        adopt(stranger.root / folder, provider="", upgrade=False, force=False, dry_run=False)
        return load(stranger.root / folder), " ".join("".join(capfd.readouterr()).split())

    return run


def list_work(project, event):
    """List each cell that the event runs, with the arguments of each of its suites."""
    (profile,) = (
        profile
        for profile in project.profiles.values()
        if event in (*TriggerKeys.of(profile).events, TriggerKeys.of(profile).schedule)
    )
    return {
        (cell.name, " ".join(project.suites[name].pytest))
        for cell in project.cells_of(profile)
        for name in profile.suites_of(cell)
    }


def test_the_matrix_is_followed_through_a_reusable_workflow_and_a_composite_action(init):
    caller = """
        on: [push, pull_request]
        jobs:
          all:
            strategy:
              matrix:
                os: [ubuntu-latest, windows-latest]
                python: ["3.10", "3.12"]
                backend: [red]
                exclude: [{os: windows-latest, python: "3.10"}]
                include: [{os: ubuntu-latest, python: "3.12", backend: blue}]
            uses: ./.github/workflows/one.yml
            with: {os: "${{ matrix.os }}", python: "${{ matrix.python }}", backend: "${{ matrix.backend }}"}
    """
    called = """
        on: {workflow_call: {inputs: {flags: {default: -W error}}}}
        env: {SEED: 1, HF_TOKEN: "${{ secrets.HF_TOKEN }}"}
        jobs:
          unit:
            runs-on: ${{ inputs.os }}
            steps:
              - uses: ./.github/actions/prepare
                with: {python: "${{ inputs.python }}"}
              - run: python -m pytest ${{ inputs.flags }} tests --cov thing --junitxml=out.xml
                env: {BACKEND: "${{ inputs.backend }}"}
              - uses: codecov/codecov-action@v5
    """
    action = """
        inputs: {extras: {default: "test,plots,gone"}}
        runs:
          steps:
            - {uses: actions/setup-python@v5, with: {python-version: "${{ inputs.python }}"}}
            - {uses: actions/cache@v4, with: {path: "~/.cache/pip\\n~/.cache/weights"}}
            - {if: runner.os == 'Linux', run: sudo apt-get update && sudo apt-get install -y sox}
            - run: pip install ".[${{ inputs.extras }}]"
    """
    project, said = init(
        {CI: caller, ".github/workflows/one.yml": called, ".github/actions/prepare/action.yml": action}
    )
    names = ("3.10-backend_red-linux", "3.12-backend_red-linux", "3.12-backend_blue-linux")
    expected = {(f"py{name}", "-W error tests") for name in (*names, "3.12-backend_red-windows")}
    assert list_work(project, "pull-request") == list_work(project, "push") == expected
    assert {(cell.settings.extras, cell.settings.env["SEED"]) for cell in project.cells} == {
        (("plots", "test"), "1")
    }
    pipeline = PipelineKeys.of(project).pipeline
    assert (pipeline.codecov, pipeline.keep, project.secrets) == (True, ("~/.cache/weights",), ("HF_TOKEN",))
    assert said.count('system-packages = { apt = ["sox"] }') == 2
    assert "taken over ci.yml: all/unit" in said
    assert "write .github/workflows/citasks.yml" in said


def test_each_event_runs_what_it_ran_before_and_no_more(init):
    text = """
        on:
          pull_request: {paths-ignore: ["**.md"]}
          merge_group:
          push: {tags: ["v*"]}
          schedule: [{cron: "0 3 * * MON"}]
        jobs:
          unit:
            if: github.repository == 'acme/thing' && !github.event.pull_request.draft
            runs-on: ubuntu-latest
            strategy: {matrix: {python: ["3.11", "3.12"]}}
            steps:
              - {uses: actions/setup-python@v5, with: {python-version: "${{ matrix.python }}"}}
              - run: pip install . && pytest tests
              - if: github.event_name == 'schedule' || matrix.python == 3.12
                run: pytest -m slow
          gate: {if: github.event_name == 'schedule', runs-on: ubuntu-latest}
          late: {needs: gate, runs-on: ubuntu-latest, steps: [run: uv run -p 3.13 --no-dev pytest late]}
          soak:
            if: contains(github.event.pull_request.labels.*.name, 'soak') || github.ref_type == 'tag'
            runs-on: [self-hosted, big]
            steps:
              - {uses: actions/setup-python@v5, with: {python-version: "3.10"}}
              - {run: pip install . && pytest -m soak, env: {KEY: "${{ secrets.KEY }}"}}
    """
    by_hand = workflow(INSTALL, "pytest -m manual", on="workflow_dispatch")
    project, said = init({CI: text, ".github/workflows/other.yml": by_hand})
    usual = {("py3.11", "tests"), ("py3.12", "tests"), ("py3.12", "-m slow")}
    assert list_work(project, "pull-request") == list_work(project, "merge-queue") == usual
    assert list_work(project, "0 3 * * 1") == {*usual, ("py3.11", "-m slow"), ("py3.13", "late")}
    assert list_work(project, "label:soak") == {("py3.10", "-m soak")}
    assert list_work(project, "tag:v*") == {*usual, ("py3.10", "-m soak")}
    assert not TriggerKeys.of(project.profiles["pr"]).drafts
    assert (project.secrets, project.suites["soak"].secrets) == ((), ("KEY",))
    assert '["self-hosted", "big"]' in said and 'when-changed = ["**", "!**/*.md"]' in said
    assert "left other.yml: unit - it starts only by hand" in said


def test_the_printed_command_is_green_without_pytorchs_index_which_the_pipeline_keeps(stranger):
    torch = "pip install torch==2.9.1 --index-url https://download.pytorch.org/whl/cpu"
    python = '{uses: actions/setup-python@v5, with: {python-version: "3.11"}}'
    stranger.write(
        {"pyproject.toml": PROJECT + METADATA, **FLAT, CI: workflow(python, torch, INSTALL, "pytest")}
    )
    printed = stranger.init().expect(0).stdout.splitlines()[-1]
    assert printed == "  python3 -m citasks nox -s py3.11-torch2.9.1-local"
    assert list_work(load(stranger.root), "pull-request") == {("py3.11-torch2.9.1-cpu", "")}
    plan = stranger.run("python3", "-m", "citasks", "plan").expect(0).stdout
    assert plan.count("download.pytorch.org") == 1


def test_the_draft_runs_the_tests_of_the_workflow_and_init_runs_nothing(stranger):
    makefile = "FLAGS ?= -k it\ntest:\n\t@pytest $(FLAGS) tests\n\nother:\n\tpytest nowhere\n"
    loop = 'for name in $(ls tests); do echo "$name" >> SEEN; done'
    files = {CI: workflow(INSTALL, "make test", loop), "Makefile": makefile}
    stranger.write({"pyproject.toml": PROJECT + METADATA, **FLAT, **files})
    printed = stranger.init().expect(0).stdout.splitlines()[-1]
    assert not (stranger.root / "SEEN").exists()
    stranger.run("sh", "-c", printed).expect(0)
    assert [outcome for _, outcome in stranger.outcomes()] == ["passed", "passed"]
    assert "test_it.py" in (stranger.root / "SEEN").read_text()


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        ("{name: More, if: vars.MORE == 'yes', run: pytest more}", '"More" has a condition'),
        ("{name: More, run: 'pytest ${{ steps.find.outputs.files }}'}", '"More" calls `pytest <unknown>`'),
        ("{name: More, uses: acme/fetch-data@v1}", '"More" uses acme/fetch-data'),
        ("{name: More, run: 'if probe; then pip install six; fi'}", '"More" calls'),
        ("{name: More, run: 'pip install --no-binary :all: six'}", '"More" calls `pip install'),
        ("{name: More, run: docker run image pytest}", '"More" calls `docker run'),
        ("{name: More, run: make install-tests}", '"More" calls `make install-tests`'),
        ("{name: More, shell: python, run: import tests}", '"More" is no shell script'),
        ("{run: pytest more, env: {TOKEN: '${{ secrets.OTHER }}'}}", "TOKEN comes from a secret of another"),
        ("{name: More, run: pytest more, continue-on-error: true}", '"More" may fail'),
        ("{name: More, run: mkdir ~/data}", '"More" calls `mkdir'),
        ("{name: More, run: git clone https://example.com/acme/thing}", '"More" calls `git clone'),
        ("echo six > more.txt", "it writes more.txt"),
        ("{run: pytest more --cov-fail-under=90}", "must become `fail_under`"),
    ],
)
def test_a_step_that_is_not_understood_is_named(init, step, reason):
    project, said = init({CI: workflow(INSTALL, "pytest tests", step)})
    assert re.search(rf"in part ci.yml: unit - [^-]*(--cov-fail-under=90 )?{re.escape(reason)}", said)
    assert project.cells[0].settings.install == ()


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (workflow(INSTALL, "pytest", job="if: vars.NIGHT"), "only a run can judge the condition"),
        (workflow(INSTALL, "pytest", on="issue_comment"), "the event issue_comment"),
        (workflow(INSTALL, "pytest", on="{pull_request: {branches: [old]}}"), "a pull request to old"),
        (workflow(INSTALL, "pytest", "twine upload dist/*"), "it publishes"),
        (workflow("pytest", job="strategy: {matrix: '${{ fromJSON(vars.M) }}'}"), "its matrix"),
        (workflow(INSTALL, "pytest", on="{schedule: [{cron: soon}]}"), "its table would be refused"),
        ("on: push\njobs: {tests: {uses: ./.github/workflows/ci.yml}}", "ci.yml: tests"),
        ("on: push\njobs: {tests: {uses: ./../outside.yml}}", "cannot be followed"),
        ("jobs: [", "is not valid YAML"),
        ("a: &a [*a]", "nests too deeply"),
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)), "values"),
        ("#" * 600_000, "more than 500,000 bytes"),
        ("jobs: !!python/object/apply:os.abort []", "it has no jobs"),
    ],
    ids=range(13),
)
def test_a_job_that_cannot_be_followed_is_left_with_the_reason_and_the_draft_is_plain(init, text, reason):
    project, said = init({CI: text, "../outside.yml": workflow(INSTALL, "pytest")})
    assert list(project.suites) == ["standard"]
    assert reason in said.partition(" left ci.yml")[1] + said.partition(" left ci.yml")[2]


def test_a_workflows_text_stays_text(init):
    value = r"a\"\n[tool.citasks.checks.x]\ncommand = \"y\\"
    project, _ = init({CI: workflow(INSTALL, f'{{run: "pytest -k \'a or b\'", env: {{NOTE: "{value}"}}}}')})
    assert project.cells[0].settings.env == {"NOTE": 'a"\n[tool.citasks.checks.x]\ncommand = "y\\'}
    assert (project.checks, project.suites["unit"].pytest) == ({}, ("-k", "a or b"))


def test_linters_become_checks_and_tox_and_uv_give_their_environments(init):
    tox = "[testenv:old]\nextras = plots\ndeps = six<2\ncommands = pytest tests {posargs}"
    files = {
        CI: workflow("uv run --extra test pytest -x"),
        ".github/workflows/old.yml": workflow("pip install tox", "tox -e old -- -m fast"),
        ".github/workflows/style.yml": workflow("pip install ruff==0.9.0", "ruff check ."),
        "tox.ini": tox,
    }
    project, _ = init(files)
    found = [(cell.settings.extras, cell.settings.groups, cell.settings.install) for cell in project.cells]
    assert found == [(("test",), ("dev",), ()), (("plots",), (), ("six<2",))]
    assert {arguments for _, arguments in list_work(project, "pull-request")} == {"-x", "tests -m fast"}
    assert (project.profiles["pr"].checks, project.checks["ruff"].requires) == (("ruff",), ("ruff==0.9.0",))


def test_a_package_in_a_subfolder_takes_only_its_own_jobs(stranger, init):
    stranger.run("git", "init", "-q").expect(0)
    files = {
        CI: workflow(INSTALL, "pytest tests", job="defaults: {run: {working-directory: libs/core}}"),
        ".github/workflows/other.yml": workflow("pip install six", "cd libs/other && pytest"),
    }
    project, said = init(files, "libs/core")
    assert [suite.pytest for suite in project.suites.values()] == [("tests",)]
    assert "left other.yml: unit" in said


def test_include_extends_the_points_that_it_fits_and_adds_the_others():
    entries = [{"b": "x"}, {"a": "2", "b": "y"}, {"a": "3"}, {"a": "3", "c": "z"}]
    points = [{"a": "1", "b": "x"}, {"a": "2", "b": "y"}, {"a": "3"}, {"a": "3", "c": "z"}]
    assert list_points({"a": ["1", "2"], "include": entries}) == points
    assert list_points({"include": [{"a": "1"}, {"b": "2"}]}) == [{"a": "1"}, {"b": "2"}]
    assert list_points(None) == [{}]


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("matrix.none || 'it''s'", "it's"),
        ("matrix.OS == 'LINUX' && 'a' || 'b'", "a"),
        ("!(matrix['os'] != 'linux')", True),
        ("format('{0}-{1}', matrix.os, 3.10)", "linux-3.10"),
        ('contains(fromJSON(\'["a", "linux"]\'), matrix.os)', True),
        ("vars.X && false", False),
        ("vars.X == 'a'", UNKNOWN),
        ("hashFiles('a')", UNKNOWN),
        ("matrix.os ==", UNKNOWN),
    ],
)
def test_an_expression_has_its_value_or_is_unknown(expression, value):
    assert fill(f"${{{{ {expression} }}}}", Open({"matrix": {"os": "linux"}})) == value


@pytest.mark.parametrize(
    ("script", "calls"),
    [
        ('A="x y"\nrun $A "$A" \\\n \'$A\' # no', ["run|x|y|x y|$A"]),
        ("if [ a = b ]; then x; elif [[ ab == a* ]]; then y; else z; fi", ["y"]),
        ('for n in 1 2; do\nrun "$n"\ndone', ["run|1", "run|2"]),
        ("[ a = b ] && x\ny 2>&1 | tee log\nexit 0\nz", ["y"]),
        ("if [ -f a ]; then exit 0; fi\nx", ["?x"]),
        ("x | y; z tests/*.py; a || b", ["?x", "?y", "?z|tests/*.py", "?a", "?b"]),
    ],
)
def test_a_scripts_calls_are_sure_only_where_they_are(script, calls):
    found = Shell({}, ".").read(script)
    assert ["?" * (not call.is_plain) + "|".join(call.words) for call in found] == calls


@pytest.mark.parametrize(
    ("step", "job", "reason"),
    [
        ("pytest tests", "environment: approved", "it has an `environment`"),
        ("""{ if: "github.base_ref == 'release'", run: pytest slow }""", "", "the branch release apart"),
        ("python check_api.py >> $GITHUB_STEP_SUMMARY", "", "check_api.py"),
    ],
)
def test_what_the_draft_leaves_out_keeps_a_job_from_being_taken_over(init, step, job, reason):
    _, said = init({CI: workflow(INSTALL, "pytest tests", step, job=job)})
    assert reason in said and "taken over" not in said


def test_a_container_keeps_its_gpus_and_a_runner_group_its_name(init):
    job = "runs-on: { group: big }\n    container: { image: acme/ci, options: --gpus all }"
    project, _ = init({CI: workflow(INSTALL, "pytest tests", job=job)})
    (cell,) = project.cells
    assert project.footprint.contained == (cell.name,) and ContainerKeys.of(project).container.gpus == (
        "all",
    )
    assert TriggerKeys.of(project.profiles["pr"]).labels(cell) == ("group=big",)


def test_written_lists_lone_packages_clones_and_homebrews_folders_become_keys(init):
    steps = (
        "echo 'six<2' > pins.txt && printf 'numba\\nllvmlite\\n' > out.txt",
        "uv pip install '.[test]' -c pins.txt --excludes out.txt",
        "pip install --no-deps idna",
        "git clone --depth 1 -b v2 https://example.com/acme/pictures.git samples",
        'echo "DYLD_LIBRARY_PATH=$(brew --prefix libomp)/lib:$DYLD_LIBRARY_PATH" >> $GITHUB_ENV',
        "pytest tests",
    )
    project, said = init({CI: workflow(*steps, job="runs-on: macos-15")})
    settings = project.cells[0].settings
    assert (settings.pin, settings.drop, settings.install) == (("six<2",), ("llvmlite", "numba"), ())
    assert settings.env == {"DYLD_LIBRARY_PATH": "/opt/homebrew/opt/libomp/lib:"}
    assert 'post-install = ["pip install --no-deps idna"]' in said
    assert 'git = "https://example.com/acme/pictures.git" revision = "v2" into = "samples"' in said
    assert 'data = ["samples"]' in said and "taken over ci.yml: unit" in said


@pytest.mark.parametrize(("first", "shards"), [("true", 3), ("python prepare.py", 1)])
def test_jobs_that_only_call_pytest_stay_as_many(init, first, shards):
    job = "strategy: {matrix: {group: [a, b, c]}}"
    project, _ = init({CI: workflow(INSTALL, first, "pytest -m ${{ matrix.group }}", job=job)})
    assert (len(project.cells), project.profiles["pr"].shards) == (1, shards)


CPU = "--index-url https://download.pytorch.org/whl/cpu"
FILES = {
    "uv.lock": "",
    "old.txt": "torch==2.1.0",
    "sub/pyproject.toml": "",
    "tox.ini": "[testenv]\ncommands = pytest\n[testenv:pre]\npip_pre = true",
}


@pytest.mark.parametrize(
    ("script", "job", "reason"),
    [
        ("uv sync --upgrade", "", "calls `uv sync"),
        ("cd sub && uv sync", "", "calls `uv sync"),
        ("pytest a\npip install 'six<2'", "", "changes its environment"),
        (f"pip install -r old.txt {CPU}", "", "needs a `torch`"),
        (f"pip install 'torch<2.4' {CPU}", "", "needs a `torch`"),
        (f"pip install torch {CPU.replace('cpu', 'xpu')}", "", "calls `pip install"),
        (f"pip install six {CPU.replace('cpu', 'nightly/cpu')}", "", "calls `pip install"),
        ("pip install torch==2.3.0 && pip install -U torch", "", "calls `pip install -U"),
        ("pip install --no-deps -r old.txt", "", "calls `pip install"),
        ("PIP_PRE=1 pip install six", "", "reads PIP_PRE"),
        ("uv venv --python pypy3.10", "", "calls `uv venv"),
        ("tox -e pre", "", "calls `tox"),
        ("tox -e a -e b", "", "calls `tox"),
        ("python fetch.py || true", "", "calls `python fetch.py"),
        ("true", "strategy: {matrix: {unused: [a, b]}}", "its matrix varies"),
        ("true", "runs-on: [self-hosted]", "`self-hosted-forks`"),
    ],
)
def test_an_installation_that_the_draft_would_change_is_named(init, script, job, reason):
    _, said = init({**FILES, CI: workflow(INSTALL, script, "pytest tests", job=job)})
    assert reason in said and "taken over" not in said


@pytest.mark.parametrize(
    "makefile",
    [
        "ifeq ($(SLOW),1)\nK = --runslow\nendif\ntest:\n\tpytest $(K)\n",
        "override K = -m fast\ntest:\n\tpytest $(K)\n",
        "test: ; pytest a\n",
    ],
)
def test_make_itself_runs_a_rule_whose_words_are_not_certain(init, makefile):
    _, said = init({"Makefile": makefile, CI: workflow(INSTALL, "make test")})
    assert 'commands = ["make test"]' in said


def test_the_python_the_isolation_and_the_only_paths_reach_the_draft(init):
    script = "uv venv --python python3.12 && pip install --no-build-isolation ."
    project, said = init({CI: workflow(script, "pytest", on="{pull_request: {paths: [tests/**]}}")})
    assert (project.cells[0].python, project.cells[0].settings.build_isolation) == ("3.12", False)
    assert 'when-changed = ["!**", "tests/**"]' in said


def test_a_measured_suite_switches_off_the_coverage_of_addopts(init):
    settings = "[pytest]\naddopts = --cov=thing --cov-fail-under=80"
    project, said = init({"pytest.ini": settings, CI: workflow(INSTALL, "pytest tests --cov-report=xml")})
    assert project.suites["unit"].pytest == ("tests", "--no-cov")
    assert "in part ci.yml: unit - the --cov-fail-under of `addopts`" in said
