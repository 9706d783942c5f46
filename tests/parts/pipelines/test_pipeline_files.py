"""The pipeline files and their matrices follow the profiles, and the rules that providers' schemas lack."""

import json
import re

import pytest
from ruamel.yaml import YAML

from citasks.core.base.errors import UsageError
from citasks.core.config.load import load
from citasks.parts.adopt.edits import Edits
from citasks.parts.adopt.init import adopt
from citasks.parts.adopt.pipelines import PIPELINES, TEMPLATES, write_pipeline
from citasks.parts.pipelines.keys import TriggerKeys
from citasks.parts.pipelines.matrix import JobOptions, plan_matrix, render
from tests.parts.pipelines.test_matrix import passes, pipeline

CELLS = """
[[tool.citasks.matrix]]
python = "3.11"
variant = ["cpu", "gpu", "other"]
[tool.citasks.checks.lint]
command = "true"
"""
PR = """
[tool.citasks.profiles.pr]
cells = ["*pu"]
checks = true
on = ["pull-request"]
runs-on = { "*-gpu" = "big" }
"""
SCHEDULES = """
[tool.citasks.profiles.nightly]
schedule = "5 2 * * *"
shards = 2
[tool.citasks.profiles.weekly]
schedule = "0 4 * * 0"
"""


@pytest.fixture
def printed(workspace, monkeypatch):
    def run(provider, profile="auto", toml=PR + SCHEDULES, cells=(), shards=1, **options):
        workspace.configure(CELLS + toml)
        project = load(workspace.root)
        legs = plan_matrix(project, project.profile(profile), cells, shards)
        text = render(provider, legs, JobOptions(**options))
        return text if provider in ("jenkins", "circleci") else json.loads(text)

    for name, value in {"JENKINS_HOME": "/j", "CHANGE_ID": "1", "CHANGE_TARGET": "main"}.items():
        monkeypatch.setenv(name, value)
    return run


def written(workspace, provider, toml):
    workspace.configure(CELLS + toml)
    edits, file = Edits(workspace.root), workspace.root / PIPELINES[provider].file
    file.unlink(missing_ok=True)
    write_pipeline(edits, provider)
    return file.read_text() if provider == "jenkins" else YAML(typ="safe").load(file)


def test_each_job_gets_its_machine_in_the_providers_words(printed):
    jobs = printed("github")["include"]
    assert [(job["cell"], job["machine"], job["profile"], job["base"]) for job in jobs] == [
        (cell, machine, "pr", "origin/main")
        for cell, machine in (("py3.11-cpu", ""), ("py3.11-gpu", ["big"]), ("checks", ""))
    ]
    grouped = printed("github", toml=PR.replace('"big"', '["group=gpus", "big"]'))["include"]
    assert grouped[1]["machine"] == {"group": "gpus", "labels": ["big"]}
    hosted = ("Azure Pipelines", "ubuntu-latest")
    pools = [(leg["MATRIX_POOL"], leg["MATRIX_IMAGE"]) for leg in printed("azure").values()]
    assert pools == [hosted, ("big", ""), hosted]

    tagged = PR.replace('"big"', '["big", "os=linux"]')
    steps = printed("buildkite", toml=tagged, queue="usual")["steps"]
    usual = {"queue": "usual"}
    assert [step["agents"] for step in steps] == [usual, {"queue": "big", "os": "linux"}, usual]
    assert steps[0]["command"].endswith('--changed-since "$$MATRIX_BASE"')
    assert steps[0]["env"]["CITASKS_PROFILE"] == "pr"

    lines = [line.split(" ", 5) for line in printed("jenkins", toml=tagged).split("\n")]
    assert lines[1] == ["py3.11-gpu", "py3.11-gpu", "1/1", "pr", "origin/main", '"big" && "os=linux"']
    assert lines[2] == ["checks", "checks", "1/1", "pr", "origin/main", ""]


def test_gitlabs_child_pipeline_gets_a_job_for_each_machine_and_is_told_its_profile(printed, monkeypatch):
    child = printed("gitlab")
    assert "tags" not in child["tests"]
    assert child["tests on big"]["tags"] == ["big"]
    cells = [
        [leg["MATRIX_CELL"] for leg in child[job]["parallel"]["matrix"]] for job in ("tests", "tests on big")
    ]
    assert cells == [["py3.11-cpu", "checks"], ["py3.11-gpu"]]
    monkeypatch.setenv("CITASKS_EVENT", "schedule")
    told = printed("gitlab", "weekly")["variables"]
    assert (told["CITASKS_PROFILE"], told["CITASKS_EVENT"], told["MATRIX_BASE"]) == ("weekly", "schedule", "")
    assert (
        printed("gitlab", "pr", folder="libs/core")["tests-libs-core on big"]["extends"] == "tests-libs-core"
    )
    assert "variables" not in pipeline("gitlab")  # the parent would hand those down, over the child's


def test_a_forks_job_goes_to_the_default_machine_unless_the_profile_allows_it(printed, monkeypatch):
    monkeypatch.setenv("CHANGE_FORK", "them")
    for provider in ("github", "azure", "gitlab", "buildkite", "jenkins", "json"):
        text = str(printed(provider))
        assert "py3.11-gpu" in text and "big" not in text
        assert "big" in str(printed(provider, toml=PR + 'self-hosted-forks = "run"'))


def test_all_jobs_compare_with_the_commit_that_the_plan_found(printed, workspace):
    git = "git init -q && git -c user.name=a -c user.email=a@b commit -q --allow-empty -m a"
    ran = workspace.run("sh", "-c", f"{git} && git update-ref refs/remotes/origin/main @ && git rev-parse @")
    assert {job["base"] for job in printed("json")} == {ran.expect(0).stdout.strip()}


def test_a_profile_has_its_own_shards_and_auto_without_profiles_is_everything(printed):
    assert [job["shard"] for job in printed("json", "nightly")] == ["1/2", "2/2"] * 3
    assert [job["job"] for job in printed("json", toml="")][2:] == ["py3.11-other", "checks"]
    assert [job["job"] for job in printed("json", cells=["tests-3.11"])] == ["py3.11-cpu", "py3.11-gpu"]


def test_buildkites_steps_run_in_the_projects_folder(printed):
    step = printed("buildkite", folder="libs/a b")["steps"][0]
    assert step["command"].startswith("cd 'libs/a b' && python3 -m citasks nox")
    assert step["artifact_paths"] == ["libs/a b/test-reports/**/*"]


@pytest.mark.parametrize(
    ("provider", "options", "message"),
    [
        ("github", {"shards": 3}, "differs from the profile pr"),
        ("github", {"cells": ["py3.11-other"]}, "no cell of the profile pr"),
        ("github", {"folder": "a"}, "--folder has no effect"),
        ("circleci", {}, "which circleci cannot take"),
        ("azure", {"toml": PR.replace('"big"', '["a", "b"]')}, "which azure cannot take"),
        ("buildkite", {"toml": PR.replace('"big"', '["a", "b"]')}, "which buildkite cannot take"),
    ],
)
def test_what_a_matrix_cannot_honour_is_an_error(printed, provider, options, message):
    with pytest.raises(UsageError, match=message):
        printed(provider, **options)


def test_a_cron_line_that_no_profile_has_is_an_error(workspace):
    workspace.configure(CELLS + SCHEDULES)
    fired = {"TF_BUILD": "True", "BUILD_REASON": "Schedule", "BUILD_CRONSCHEDULE_DISPLAYNAME": "1 1 * * *"}
    ran = workspace.invoke("matrix", env={**fired, "CITASKS_PROFILE": "auto"}).expect(2)
    assert "No profile runs on the schedule '1 1 * * *'" in ran.stderr


def test_init_writes_the_profiles_triggers(workspace):
    crons = ["5 2 * * *", "0 4 * * 0"]
    azure = written(workspace, "azure", SCHEDULES)
    assert (azure["pr"], azure["trigger"]) == ("none", "none")
    assert [(each["cron"], each["displayName"], each["always"]) for each in azure["schedules"]] == [
        (cron, cron, "true") for cron in crons
    ]
    azure = written(workspace, "azure", PR)
    assert "schedules" not in azure
    assert azure["jobs"][1]["uses"]["pools"] == ["Azure Pipelines", "big"]

    rules = pipeline("gitlab")["workflow"]["rules"]
    assert written(workspace, "gitlab", PR)["workflow"]["rules"] == [rules[0], rules[2]]
    assert written(workspace, "gitlab", SCHEDULES)["workflow"]["rules"] == [rules[2]]
    assert r"cron('TZ=UTC\n5 2 * * *\n0 4 * * 0')" in written(workspace, "jenkins", SCHEDULES)
    assert "cron(" not in written(workspace, "jenkins", PR)


def test_init_says_which_schedules_nothing_would_start(workspace):
    def left_to_do(provider):
        edits = Edits(workspace.root)
        write_pipeline(edits, provider)
        return "".join(edits.left_to_do)

    written(workspace, "azure", PR)
    assert not left_to_do("azure")
    workspace.configure(CELLS + SCHEDULES)
    assert re.search(r"does not start these schedules.*5 2 \* \* \*", left_to_do("azure"), re.DOTALL)
    assert re.search(r"among the project's settings.*0 4 \* \* 0", left_to_do("buildkite"), re.DOTALL)
    workspace.configure("[tool.citasks]\nshard = 1")
    assert "Mend the configuration" in left_to_do("jenkins")
    assert not (workspace.root / "Jenkinsfile").exists()


def test_another_providers_file_has_the_default_branch_and_names_what_it_cannot_honour(workspace):
    git = "git init -q && git symbolic-ref refs/remotes/origin/HEAD refs/remotes/origin/dev"
    workspace.run("sh", "-c", git).expect(0)
    workspace.configure(CELLS + '[tool.citasks]\npipeline.codecov = true\nprofiles.p.on = ["push", "tag:v*"]')
    write_pipeline(edits := Edits(workspace.root), "circleci")
    assert edits.left_to_do[0].split()[-3:] == ["pipeline.codecov", "profiles.p.on:", "tag:v*"]
    assert 'PIPELINE_DEFAULT_BRANCH: "dev"' in (workspace.root / ".circleci/config.yml").read_text()


def test_a_schedule_that_is_only_a_part_of_another_in_the_file_is_missing(workspace):
    written(workspace, "azure", SCHEDULES.replace("5 2", "15 2"))
    workspace.configure(CELLS + SCHEDULES)
    write_pipeline(edits := Edits(workspace.root), "azure")
    assert [request.splitlines()[2:-1] for request in edits.left_to_do] == [["    5 2 * * *"]]


def test_a_subfolder_whose_path_ends_anothers_is_told_to_merge_its_jobs(tmp_path):
    passes("git", "init", "-q", tmp_path)
    for folder, is_told in (("libs/core", False), ("libs/core", False), ("core", True)):
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        write_pipeline(edits := Edits(tmp_path / folder), "circleci")
        assert ("Merge into it" in "".join(edits.left_to_do)) == is_told


def test_a_new_projects_file_has_the_schedule_of_its_draft(tmp_path):
    (tmp_path / "new/tests").mkdir(parents=True)
    (tmp_path / "new/tests/test_it.py").write_text("def test_it(): pass")
    adopt(tmp_path / "new", provider="github", upgrade=False, force=False, dry_run=False)
    on = YAML(typ="safe").load(tmp_path / "new/.github/workflows/citasks.scheduled.yml")["on"]
    assert on["schedule"] == [{"cron": TriggerKeys.of(load(tmp_path / "new").profile("nightly")).schedule}]


@pytest.mark.parametrize("provider", PIPELINES)
def test_every_change_for_a_subfolder_finds_its_place_and_spares_the_providers_variables(tmp_path, provider):
    text = next(TEMPLATES.glob(f"{provider}.*")).read_text()
    assert [pattern for pattern, _ in PIPELINES[provider].changes if not re.search(pattern, text, re.M)] == []
    passes("git", "init", "-q", tmp_path)
    (tmp_path / "core").mkdir()
    write_pipeline(Edits(tmp_path / "core"), provider)
    adapted = (tmp_path / PIPELINES[provider].subfolder_file.replace("SLUG", "core")).read_text()
    assert re.findall(r"\$\w+", adapted) == re.findall(r"\$\w+", text)
    assert adapted.count("core/.nox/history") == text.count(".nox/history")


def test_every_job_has_a_time_limit_and_the_tests_get_history_and_submodules(workspace):
    workspace.configure(CELLS)
    workspace.invoke("pipeline").expect(0)
    github = YAML(typ="safe").load(workspace.root / ".github/workflows/citasks.yml")
    azure, gitlab = pipeline("azure"), pipeline("gitlab")
    assert all("timeout-minutes" in job for job in github["jobs"].values())
    assert all("timeoutInMinutes" in job for job in azure["jobs"])
    assert all("timeout" in job for job in gitlab.values() if "script" in job)
    assert all("timeout_in_minutes" in step for step in pipeline("buildkite")["steps"] if "commands" in step)
    assert github["permissions"] == {"contents": "read"}
    assert github["jobs"]["tests"]["steps"][0]["with"].items() >= {
        ("fetch-depth", 0),
        ("submodules", "recursive"),
    }
    assert azure["jobs"][1]["steps"][0].items() >= {("fetchDepth", "0"), ("submodules", "recursive")}
    assert gitlab["tests"]["variables"] == {"GIT_DEPTH": "0", "GIT_SUBMODULE_STRATEGY": "recursive"}


def test_azure_wants_a_certain_key_first_and_takes_a_dot_in_a_cache_key_for_a_file():
    azure = pipeline("azure")
    steps = [step for job in azure["jobs"] for step in job["steps"]]
    assert {next(iter(step)) for step in steps} == {"bash", "checkout", "task"}
    for listed, first in (("jobs", "job"), ("schedules", "cron"), ("parameters", "name")):
        assert {next(iter(each)) for each in azure[listed]} == {first}
    keys = [step["inputs"]["key"] for step in steps if step.get("task") == "Cache@2"]
    assert any('"$(MATRIX_JOB)"' in key for key in keys)
    assert not any(" $(MATRIX" in key for key in keys)


def test_on_gitlab_only_the_report_saves_the_history_and_it_does_so_when_red():
    gitlab = pipeline("gitlab")
    assert (gitlab["tests"]["cache"], gitlab["report"]["cache"]) == ({"policy": "pull"}, {"when": "always"})
    (path,) = gitlab[".in-child"]["cache"]["paths"]  # a cache holds only what is in the checkout
    assert gitlab[".in-child"]["variables"]["CITASKS_HISTORY"] == f"$CI_PROJECT_DIR/{path}"
    assert gitlab["report"]["rules"][0]["when"] == "always" and "allow_failure" not in gitlab["report"]


def test_circlecis_machines_run_each_job_once_between_them(workspace, tmp_path):
    workspace.configure(
        '[tool.citasks]\nsuites.a.command = "touch left.py"\nchecks.lint.command = "false"\n'
        "profiles.pr = { checks = true, shards = 4 }"
    )
    workspace.run("sh", "-c", "git init -q && git add -A").expect(0)
    jobs = pipeline("circleci")["jobs"]
    script = jobs["tests"]["steps"][3]["run"]["command"].replace("/tmp/", f"{tmp_path}/")
    workspace.env |= {"CIRCLE_NODE_TOTAL": "3", "CIRCLE_WORKFLOW_ID": "w", "CITASKS_PROFILE": "auto"}
    for node in "012":
        workspace.run("bash", "-eo", "pipefail", "-c", script, env={"CIRCLE_NODE_INDEX": node}).expect(0)
    (tmp_path / "reports").rename(workspace.root / "test-reports")
    workspace.run("bash", "-c", jobs["report"]["steps"][3]["run"]).expect(1)
    assert workspace.outcomes() == [("a", "passed"), ("lint", "failure")]
