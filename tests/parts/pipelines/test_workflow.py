"""`pipeline` writes GitHub's workflows from the table, and replaces only what it wrote."""

import json
import shutil

import pytest
from ruamel.yaml import YAML

from citasks.core.base.errors import UsageError
from citasks.core.config.load import load
from citasks.parts.pipelines.matrix import JobOptions, plan_matrix, render
from tests.parts.pipelines.test_matrix import passes
from tests.workspace import BIN, Workspace, need

MAIN, SCHEDULED = ".github/workflows/citasks.yml", ".github/workflows/citasks.scheduled.yml"
PLAIN = '[tool.citasks]\nsuites.s.command = "true"\n'
LONG = "A_SECRET_WHOSE_NAME_IS_LONG_ENOUGH_TO_NEED_TWO_LINES"
FULL = f"""
[tool.citasks]
secrets = ["INDEX_TOKEN"]
matrix = [{{ python = "3.12", os = ["linux", "windows"] }}, {{ python = "3.12", variant = "gpu" }}]
container = {{ image = "example.com/ci", cells = "gpu", gpus = "all", secrets = ["LICENCE"] }}
data.bert.hub = "acme/bert"
suites.s = {{ command = "true", data = "bert" }}
suites.slow = {{ command = "true", secrets = ["{LONG}", "GITHUB_TOKEN"] }}
checks.c.command = "true"
pipeline = {{ keep = ["~/.cache/torch", "data"], codecov = true, slack = "HOOK", branches = ["release/*"] }}

[tool.citasks.profiles]
pr = {{ cells = "not gpu", suites = "s", checks = true, drafts = false }}
gpu = {{ cells = "gpu", on = "label:${{{{ x }}}}: 'y'", runs-on = "big", shards = 2 }}
release = {{ on = ["tag:v[0-9]+.*", "merge-queue"] }}
nightly.schedule = "5 2 * * *"
weekly.schedule = "0 4 * * 0"
"""


def read(workspace, name=MAIN):
    return YAML(typ="safe").load(workspace.root / name)


def plan(workspace, monkeypatch, event):
    monkeypatch.setenv("CITASKS_EVENT", event)
    project = load(workspace.root)
    jobs = plan_matrix(project, project.profile("auto"), (), 1)
    return {job["job"]: job for job in json.loads(render("github", jobs, JobOptions()))["include"]}


@pytest.mark.parametrize("table", [PLAIN, FULL], ids=["plain", "full"])
@pytest.mark.parametrize("folder", [".", "libraries/a-package-with-a-long-name"])
def test_the_linters_find_nothing(tmp_path, table, folder):
    need("actionlint")
    top = tmp_path / "repository"
    passes("git", "init", "-q", top)
    project = Workspace(top / folder, tmp_path / "tools").vendor()
    project.configure(table)
    project.invoke("pipeline").expect(0)
    files = list(top.glob(".github/workflows/*"))
    assert len(files) == (2 if table is FULL else 1)
    passes("actionlint", *files)
    passes(BIN / "yamllint", "--strict", "--config-data=default", *files)
    passes(BIN / "zizmor", "--offline", *files)
    passes(BIN / "check-jsonschema", "--builtin-schema=vendor.github-workflows", *files)
    for job in YAML(typ="safe").load(min(files, key=lambda file: len(file.name)))["jobs"].values():
        paths = [step["with"]["path"] for step in job["steps"] if "path" in step.get("with", ())]
        lines = [line for path in paths for line in path.splitlines() if not line.startswith("~")]
        assert lines and (folder == "." or all(line.startswith(f"{folder}/") for line in lines))


def test_the_triggers_follow_the_profiles(workspace):
    workspace.configure(FULL)
    workspace.invoke("pipeline").expect(0)
    on = read(workspace)["on"]
    assert set(on["pull_request"]["types"]) >= {"synchronize", "labeled", "ready_for_review"}
    assert on["push"] == {"branches": ["release/*"], "tags": ["v[0-9]+.*"]}
    assert "merge_group" in on and "schedule" not in on
    assert read(workspace, SCHEDULED)["on"]["schedule"] == [{"cron": "5 2 * * *"}, {"cron": "0 4 * * 0"}]
    assert "{{ x }}" not in (workspace.root / MAIN).read_text()

    workspace.configure(PLAIN + 'profiles.p.on = "push"')
    assert f"Removed {SCHEDULED}" in workspace.invoke("pipeline").expect(0).text
    assert list(read(workspace)["on"]) == ["push", "workflow_dispatch"]
    workspace.configure(PLAIN + 'profiles.p.on = "label:x"')
    assert "none on a pull request that lacks it" in workspace.invoke("pipeline").expect(2).text


def test_each_event_gets_its_jobs_and_each_job_only_what_it_needs(workspace, monkeypatch):
    workspace.configure(FULL)
    usual = plan(workspace, monkeypatch, "pull-request")
    assert {name: job["secrets"] for name, job in usual.items()} == {
        "py3.12-linux": ["INDEX_TOKEN"],
        "py3.12-windows": ["INDEX_TOKEN"],
        "checks": ["INDEX_TOKEN"],
    }
    assert not any(job["container"] or job["saves"] for job in usual.values())

    labelled = plan(workspace, monkeypatch, "label:${{ x }}: 'y'")
    assert {job["cell"] for job in labelled.values()} == {*usual, "py3.12-gpu"}
    gpu = labelled["py3.12-gpu-1of2"]
    assert gpu["machine"] == ["big"] and gpu["container"] and {LONG, "LICENCE"} <= set(gpu["secrets"])
    of_fork = plan(workspace, monkeypatch, "fork\nlabel:${{ x }}: 'y'")["py3.12-gpu-1of2"]
    assert not (of_fork["machine"] or of_fork["container"])

    for event in ("tag:v12.0", "merge-queue"):
        assert {job["profile"] for job in plan(workspace, monkeypatch, event).values()} == {"release"}
    with pytest.raises(UsageError, match="No profile runs on the tag 'v1-2'"):
        plan(workspace, monkeypatch, "tag:v1-2")


def test_only_the_default_branch_writes_the_cache_and_with_a_secret_only_named_folders(
    workspace, monkeypatch
):
    workspace.configure(
        FULL.replace('secrets = ["INDEX_TOKEN"]', "") + 'main = { on = "push", suites = "s" }'
    )
    for name, value in {"GITHUB_ACTIONS": "true", "GITHUB_REF": "refs/heads/main"}.items():
        monkeypatch.setenv(name, value)
    workspace.write({"event.json": '{"repository": {"default_branch": "main"}}'})
    monkeypatch.setenv("GITHUB_EVENT_PATH", str(workspace.root / "event.json"))
    saving = {name for name, job in plan(workspace, monkeypatch, "").items() if job["saves"]}
    assert saving == {"py3.12-linux", "py3.12-windows"}
    workspace.invoke("pipeline").expect(0)
    assert "~/.cache/huggingface/hub" in (workspace.root / MAIN).read_text()

    for keep, saves in (("[]", False), ('["weights"]', True)):
        workspace.configure(f'{PLAIN}secrets = ["HF_TOKEN"]\npipeline.keep = {keep}')
        assert {job["saves"] for job in plan(workspace, monkeypatch, "").values()} == {saves}


def test_a_label_brings_no_suite_that_its_profile_does_not_run(workspace, monkeypatch):
    workspace.configure(FULL + 'deep = { on = "label:deep", cells = [], checks = true }')
    assert plan(workspace, monkeypatch, "label:deep")["py3.12-linux"]["secrets"] == ["INDEX_TOKEN"]


def test_a_push_to_any_branch_does_not_report_the_required_check(workspace):
    workspace.configure(PLAIN + 'pipeline.branches = "**"')
    workspace.invoke("pipeline").expect(0)
    assert read(workspace)["jobs"]["report"]["name"].endswith("draft) && 'report' || 'result' }}")


def test_only_an_unedited_file_is_replaced_without_force(workspace):
    workspace.configure(PLAIN)
    assert "is out of date" in workspace.invoke("pipeline", "--check").expect(1).text
    workspace.invoke("pipeline").expect(0)
    file = workspace.root / MAIN
    bumped = file.read_text().replace("checkout@3d3c42e5", "checkout@00000000")
    file.write_text(bumped, newline="\r\n")
    workspace.invoke("pipeline", "--check").expect(0)

    file.write_text(bumped.replace("180", "240"))
    workspace.configure(PLAIN + 'profiles.p.schedule = "1 1 * * *"')
    for arguments in (["--check"], []):
        assert "was edited" in workspace.invoke("pipeline", *arguments).expect(1).text
    assert "240" in file.read_text() and not (workspace.root / SCHEDULED).exists()
    workspace.invoke("pipeline", "--force").expect(0)
    workspace.invoke("pipeline", "--check").expect(0)
    assert "240" in file.with_name("citasks.yml.~1~").read_text()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('profiles.p.on = "merge_group"', "is no event"),
        ('profiles.p.on = "tag:${{ x }}"', "is no event"),
        ('pipeline.keep = "a\\nb: c"', "a cache cannot hold"),
        ('pipeline.keep = "${{ secrets.A }}"', "a cache cannot hold"),
        ('pipeline.slack = "https://example.com/hook"', "no variable's name"),
        ("pipeline.branches = []", "names no branch"),
        ('secrets = ["A }} B"]', "no variable's name"),
    ],
)
def test_text_that_a_workflow_would_act_on_is_refused(workspace, keys, message):
    workspace.configure(PLAIN + keys)
    assert message in workspace.invoke("pipeline").expect(2).text
    assert not (workspace.root / ".github").exists()


def test_the_merge_reads_only_the_last_attempt_of_a_job(workspace, tmp_path):
    workspace.configure('[tool.citasks]\nsuites.s.command = ["test", "-e", "../mended"]')
    for attempt, code in [(9, 1), (10, 0)]:
        workspace.nox().expect(code)
        shutil.move(workspace.root / "test-reports", tmp_path / f"jobs/job-a@attempt-{attempt}")
        (tmp_path / "mended").touch()
    shutil.move(tmp_path / "jobs", workspace.root / "test-reports")
    workspace.invoke("merge-reports", "--expect-all").expect(0)
    assert workspace.outcomes() == [("s", "passed")]
