"""Each provider's variables, as its documentation gives them, tell what started the pipeline."""

import json

import pytest

from citasks.core.base.errors import UsageError
from citasks.parts.pipelines import triggers
from citasks.parts.pipelines.triggers import Trigger

pytestmark = pytest.mark.quick

PUSH, SCHEDULE = Trigger("push"), Trigger("schedule")
OWN, FORK = Trigger("pull-request", False, "origin/main"), Trigger("pull-request", True, "origin/main")
AZURE = "TF_BUILD=True;BUILD_REASON=PullRequest;SYSTEM_PULLREQUEST_"
AZURE_SCHEDULE = "TF_BUILD=True;BUILD_REASON=Schedule;BUILD_CRONSCHEDULE_DISPLAYNAME="
GITLAB = (
    "GITLAB_CI=true;CI_PIPELINE_SOURCE=parent_pipeline;CI_MERGE_REQUEST_ID=9;CI_MERGE_REQUEST_PROJECT_ID=1;"
    "CI_MERGE_REQUEST_DIFF_BASE_SHA=abc;CI_MERGE_REQUEST_SOURCE_PROJECT_ID="
)
BUILDKITE = (
    "BUILDKITE=true;BUILDKITE_PULL_REQUEST=3;BUILDKITE_PULL_REQUEST_BASE_BRANCH=main;"
    "BUILDKITE_REPO=git@example.com:Us/project.git;BUILDKITE_PULL_REQUEST_REPO="
)
BRANCH = "BUILDKITE=true;BUILDKITE_SOURCE=webhook;BUILDKITE_PIPELINE_DEFAULT_BRANCH=trunk;BUILDKITE_BRANCH="


@pytest.mark.parametrize(
    ("variables", "expected"),
    {
        "CHANGE_ID=1": PUSH,
        "TF_BUILD=True;BUILD_REASON=Manual;SYSTEM_PULLREQUEST_ISFORK=False": PUSH,
        f"{AZURE}TARGETBRANCH=refs/heads/main;SYSTEM_PULLREQUEST_ISFORK=False": OWN,
        f"{AZURE}TARGETBRANCH=main;SYSTEM_PULLREQUEST_ISFORK=True": FORK,
        f"{AZURE_SCHEDULE}5 2 * * Mon": Trigger("schedule", cron="5 2 * * Mon"),
        f"{AZURE_SCHEDULE}The build of every night": SCHEDULE,
        "GITLAB_CI=true;CI_PIPELINE_SOURCE=web": PUSH,
        "GITLAB_CI=true;CI_PIPELINE_SOURCE=schedule": SCHEDULE,
        f"{GITLAB}1": Trigger("pull-request", False, "abc"),
        f"{GITLAB}2": Trigger("pull-request", True, "abc"),
        "BUILDKITE=true;BUILDKITE_PULL_REQUEST=false;BUILDKITE_SOURCE=webhook": PUSH,
        "BUILDKITE=true;BUILDKITE_PULL_REQUEST=false;BUILDKITE_SOURCE=schedule": SCHEDULE,
        f"{BUILDKITE}https://example.com/us/project": OWN,
        f"{BUILDKITE}git://example.com/them/project.git": FORK,
        BUILDKITE: FORK,
        f"{BRANCH}trunk": PUSH,
        f"{BRANCH}feature": Trigger("pull-request"),
        f"{BRANCH}v1;BUILDKITE_TAG=v1": PUSH,
        "CIRCLECI=true;PIPELINE_TRIGGER_TYPE=github_app;CIRCLE_BRANCH=main": PUSH,
        "CIRCLECI=true;CIRCLE_BRANCH=dev;PIPELINE_DEFAULT_BRANCH=dev": PUSH,
        "CIRCLECI=true;CIRCLE_BRANCH=feature": Trigger("pull-request"),
        "CIRCLECI=true;PIPELINE_TRIGGER_TYPE=schedule;CIRCLE_PULL_REQUEST=url": SCHEDULE,
        "CIRCLECI=true;CIRCLE_PULL_REQUEST=url": Trigger("pull-request"),
        "CIRCLECI=true;CIRCLE_PR_NUMBER=3": Trigger("pull-request", True),
        "JENKINS_HOME=/j;BRANCH_NAME=main": PUSH,
        "JENKINS_HOME=/j;CITASKS_EVENT=schedule": SCHEDULE,
        "JENKINS_HOME=/j;CHANGE_ID=3;CHANGE_TARGET=main": OWN,
        "JENKINS_HOME=/j;CHANGE_ID=3;CHANGE_TARGET=main;CHANGE_FORK=them": FORK,
    }.items(),
)
def test_variables_tell_the_trigger(monkeypatch, variables, expected):
    for variable in variables.split(";"):
        monkeypatch.setenv(*variable.split("="))
    assert triggers.current() == expected


def test_githubs_event_file_tells_the_trigger(monkeypatch, tmp_path):
    def trigger(name, text):
        monkeypatch.setenv("GITHUB_EVENT_NAME", name)
        (tmp_path / "event").write_text(text)
        return triggers.current()

    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_EVENT_PATH", str(tmp_path / "event"))
    assert trigger("workflow_dispatch", "{}") == PUSH
    assert trigger("schedule", '{"schedule": "5 2 * * *"}') == Trigger(
        "schedule", cron="5 2 * * *", is_of_default_branch=True
    )
    assert trigger("merge_group", "{}") == Trigger("merge-queue")
    for ref, expected in {
        "heads/dev": Trigger(is_of_default_branch=True),
        "heads/main": PUSH,
        "tags/v1": Trigger(tag="v1"),
    }.items():
        monkeypatch.setenv("GITHUB_REF", f"refs/{ref}")
        assert trigger("push", '{"repository": {"default_branch": "dev"}}') == expected
    ours = {"full_name": "us/project"}
    for source, expected in ((ours, OWN), ({"full_name": "them/project"}, FORK), (None, FORK)):
        pull = {"head": {"repo": source}, "base": {"repo": ours, "ref": "main"}}
        assert trigger("pull_request", json.dumps({"pull_request": pull})) == expected
    pull = {
        "head": {"repo": ours},
        "base": {"repo": ours, "ref": "main"},
        "user": {"login": "dependabot[bot]"},
    }
    assert trigger("pull_request", json.dumps({"pull_request": pull})) == FORK
    with pytest.raises(UsageError, match="Cannot read GITHUB_EVENT_PATH"):
        trigger("push", "")


def test_only_the_providers_own_labels_count_as_hosted():
    for label in ("ubuntu-latest", "ubuntu-24.04-arm", "macOS-14", "saas-linux-medium-amd64-gpu-standard"):
        assert not triggers.is_self_hosted((label,))
        assert triggers.is_self_hosted((label, "gpu"))
    assert triggers.is_self_hosted(("ubuntu-gpu",))
    assert triggers.is_self_hosted(("ubuntu-4090",))


@pytest.mark.parametrize("provider", ["GITLAB_CI", "BUILDKITE", "JENKINS_HOME"])
def test_an_images_name_is_the_users_own_label_at_other_providers(monkeypatch, provider):
    monkeypatch.setenv(provider, "true")
    assert triggers.is_self_hosted(("ubuntu-22.04",))
    assert not triggers.is_self_hosted(())
