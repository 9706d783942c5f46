"""A profile says what a pipeline runs, and the merge expects exactly that."""

import json
import shutil
from functools import partial

import pytest

from citasks.core.base.errors import UsageError
from citasks.core.config.load import load
from tests.workspace import PYTHON

pytestmark = pytest.mark.quick

QUICK, FULL = f"py{PYTHON}-quick", f"py{PYTHON}-full"
PROJECT = f"""
    [[tool.citasks.matrix]]
    python = "{PYTHON}"
    variant = ["quick", "full"]

    [tool.citasks.suites]
    unit.command = "true"
    slow.command = "true"

    [tool.citasks.checks]
    style.command = "test ! -e ugly"
    links.command = "true"

    [tool.citasks.profiles]
    pr = {{ cells = ["*-quick"], suites = ["unit"], checks = ["style"] }}
    strict = {{ cells = ["quick"], suites = ["unit"], checks = true, on = [] }}
    nightly = {{ cells = ["*"], schedule = "17 3 * * *" }}
"""
PR = {"CITASKS_PROFILE": "pr"}


def reported(workspace):
    return sorted(f"{case.get('classname')} {case.get('name')}" for case in workspace.cases())


def test_a_bare_nox_runs_the_profile_and_the_merge_expects_no_more_and_no_less(workspace):
    workspace.configure(PROJECT)
    assert "(partial)" not in workspace.nox("--", "-q", env=PR).expect(0).text
    assert reported(workspace) == ["checks.checks.checks style", f"{QUICK}.unit.command unit"]
    workspace.invoke("merge-reports", "--expect-all", env=PR).expect(0)
    shutil.copy(workspace.root / "test-reports/junit.xml", merged := workspace.root.parent / "merged.xml")
    for source in ("test-reports", merged):
        strict = workspace.invoke("merge-reports", "--profile", "strict", "--source", source).expect(1).text
        assert "The check links left no report" in strict
        assert "style left" not in strict
    nightly = workspace.nox("-s", "report", "--", "--expect-all", env={"CITASKS_PROFILE": "nightly"})
    assert f"The cell {FULL} left no report" in nightly.expect(1).text
    assert f"The suite slow of {QUICK} left no report" in nightly.text
    assert "Check that its job ran, and that its test-reports folder was gathered." in nightly.text

    shutil.rmtree(workspace.root / "test-reports/checks")
    assert "The checks left no report" in workspace.invoke("merge-reports", "--profile", "pr").expect(1).text
    workspace.write({"ugly": ""})
    workspace.nox("-s", "citasks-checks", env=PR).expect(1)
    workspace.invoke("merge-reports", "--profile", "pr").expect(1)
    assert workspace.outcomes() == [("style", "failure"), ("unit", "passed")]
    none = workspace.nox("-s", "checks", env={"CITASKS_PROFILE": "nightly"}).expect(0)
    assert "The profile nightly has no checks" in none.text


def test_a_profile_may_be_checks_alone(workspace):
    workspace.configure(f'{PROJECT}\n    weekly = {{ cells = [], checks = ["links"], on = [] }}')
    weekly = {"CITASKS_PROFILE": "weekly"}
    jobs = json.loads(workspace.invoke("matrix", env=weekly).expect(0).stdout)
    assert [job["cell"] for job in jobs] == ["checks"]
    workspace.invoke("merge-reports", "--expect-all", env=weekly).expect(1)
    for run in (workspace.nox, partial(workspace.invoke, "submit-slurm")):
        run(env=weekly).expect(0)
        workspace.invoke("merge-reports", "--expect-all", env=weekly).expect(0)
        assert reported(workspace) == ["checks.checks.checks links"]
        shutil.rmtree(workspace.root / "test-reports")


def test_an_unknown_profile_runs_nothing(workspace):
    workspace.configure(PROJECT)
    assert "Did you mean 'nightly'" in workspace.nox(env={"CITASKS_PROFILE": "nighly"}).expect(2).text
    assert "empty name" in workspace.invoke("merge-reports", "--profile", "").expect(2).text
    assert "lacks its value" in workspace.nox("--", "--changed-since", "--shard", "1/2").expect(2).text
    assert not (workspace.root / "test-reports").exists()


@pytest.mark.parametrize(("event", "name"), [("pull-request", "pr"), ("push", "pr"), ("schedule", "nightly")])
def test_auto_is_the_profile_of_the_trigger(workspace, monkeypatch, event, name):
    workspace.configure(PROJECT)
    monkeypatch.setenv("CITASKS_EVENT", event)
    assert load(workspace.root).profile("auto").name == name


@pytest.mark.parametrize(
    ("profile", "message"),
    [
        ('cells = ["py2.7-*"]', "matches no cell"),
        ("cells = []", "would run nothing"),
        ('suites = ["unti"]', "Did you mean 'unit'"),
        ('checks = ["stile"]', "Did you mean 'style'"),
        ('schedule = "daily"', "no cron line"),
        ('schedule = "17 3 * * MON"', "in numbers"),
        ("shards = 0", "shards"),
        ('runs-on = { gpu = "big" }', "matches no cell"),
        ('runs-on = "${{ evil }}"', "no label"),
    ],
)
def test_a_wrong_profile_is_refused_with_its_key(workspace, profile, message):
    workspace.configure(f"{PROJECT}\n[tool.citasks.profiles.bad]\n{profile}\n")
    with pytest.raises(UsageError, match=rf"(?s)(?=.*profiles\.bad)(?=.*{message})"):
        load(workspace.root)


SECRETS = """
    [tool.citasks.data.gated]
    url = "https://data.invalid/gated.zip"
    into = "gated"
    token-env = "SAS"

    [tool.citasks.suites]
    plain.command = "true"
    hub = { command = "sh -c 'echo $HUB_TOKEN'", secrets = ["HUB_TOKEN"], optional-on-forks = true }
    after = { command = "true", needs = ["hub"] }
    gated = { command = "true", data = ["gated"], optional-on-forks = true }
    upload = { command = "true", secrets = ["HUB_TOKEN"] }
"""


def test_an_absent_secret_is_excused_only_on_a_fork_and_only_where_declared(workspace):
    workspace.configure(SECRETS)
    fork = workspace.nox(env={"CITASKS_EVENT": "fork", "HUB_TOKEN": ""}).expect(1).text
    assert dict(workspace.outcomes()) == {
        "plain": "passed",
        "upload": "error",
        **dict.fromkeys(["hub", "after", "gated"], "skipped"),
    }
    assert "hub: not run: a fork's pull request does not get the secret HUB_TOKEN" in fork
    assert "set optional-on-forks = true in the suite upload" in fork
    summary = json.loads((workspace.root / "test-reports/summary.json").read_text())
    assert [each["suite"] for each in summary["excused"]] == ["hub", "after", "gated"]

    own = {"CITASKS_EVENT": "pull-request", "HUB_TOKEN": "$(HUB_TOKEN)"}
    assert "needs the secret HUB_TOKEN" in workspace.nox("--", "--suite", "hub", env=own).expect(1).text
    given = workspace.nox("--", "--suite", "hub", env={"CITASKS_EVENT": "fork", "HUB_TOKEN": "hf_abcdefgh"})
    assert "hf_abcdefgh" not in given.text
    assert dict(workspace.outcomes())["hub"] == "passed"


@pytest.mark.parametrize(("policy", "code", "outcome"), [("fail", 1, "error"), ("skip", 0, "skipped")])
def test_a_fork_does_not_run_a_self_hosted_cell(workspace, policy, code, outcome):
    workspace.configure(f"""
        [tool.citasks]
        install = ["./absent"]
        suites.unit.command = "true"
        profiles.pr = {{ runs-on = ["self-hosted", "gpu"], self-hosted-forks = "{policy}" }}
    """)
    ran = workspace.nox(env=PR | {"CITASKS_EVENT": "fork"}).expect(code)
    assert "kept off the machine self-hosted, gpu" in ran.text
    assert workspace.outcomes() == [("unit", outcome)]
