"""Finds out from a CI provider's variables what started the pipeline."""

import json
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

from citasks.core.base.errors import UsageError, did_you_mean
from citasks.parts.pipelines.keys import LABEL, TAG

PULL_REQUEST, PUSH, SCHEDULE, MERGE_QUEUE = "pull-request", "push", "schedule", "merge-queue"
FORK = "fork"  # in CITASKS_EVENT, a pull request from a fork
# GitHub's and Azure's images, and GitLab's tags. Anyone may call a machine `ubuntu-gpu` or `ubuntu-4090`.
IMAGES = r"(ubuntu|windows|macos)-(latest|slim|\d\d(\.04)?|20(19|2\d))(-(arm|intel|x?large))?"
TAGS = r"saas-[\w-]+"
HOSTED = {
    "GITHUB_ACTIONS": IMAGES,
    "TF_BUILD": IMAGES,
    "GITLAB_CI": TAGS,
    "BUILDKITE": "",
    "JENKINS_HOME": "",
}


@dataclass(frozen=True)
class Trigger:
    event: str = PUSH  # a run that was started by hand, or outside CI, counts as a push
    is_fork: bool = False
    base: str = ""  # the git ref that a pull request would be merged into
    cron: str = ""  # the schedule that fired, where the provider tells
    labels: tuple[str, ...] = ()  # of a pull request
    tag: str = ""  # that was pushed
    is_of_default_branch: bool = False  # where the provider tells

    def __str__(self) -> str:
        if self.cron or self.tag:
            return f"the schedule {self.cron!r}" if self.cron else f"the tag {self.tag!r}"
        return f"a {self.event.replace('-', ' ')}"

    @property
    def variables(self) -> dict[str, str]:
        """What tells a job in a container, which has none of the provider's variables."""
        event = FORK if self.is_fork else TAG + self.tag if self.tag else self.event
        return {"CITASKS_EVENT": "\n".join([event, *(LABEL + label for label in self.labels)])}


def current() -> Trigger:
    if said := _variable("CITASKS_EVENT").strip():
        return _read_own_variable(said.split("\n"))
    return next((read() for variable, read in _READERS.items() if _variable(variable)), Trigger())


def _read_own_variable(lines: list[str]) -> Trigger:
    event, known = lines[0], (PULL_REQUEST, FORK, PUSH, SCHEDULE, MERGE_QUEUE)
    labels = tuple(line.removeprefix(LABEL) for line in lines if line.startswith(LABEL))
    if event.startswith(TAG):
        return Trigger(tag=event.removeprefix(TAG))
    if labels or event == FORK:
        return Trigger(PULL_REQUEST, is_fork=event == FORK, labels=labels)
    if event not in known:
        raise UsageError(f"CITASKS_EVENT is {event!r}.", did_you_mean(event, known))
    return Trigger(event)


def is_self_hosted(labels: tuple[str, ...]) -> bool:
    """Whether the labels of `runs-on` may name a machine that is not the provider's own."""
    hosted = next(
        (pattern for variable, pattern in HOSTED.items() if _variable(variable)), f"{IMAGES}|{TAGS}"
    )
    return not all(re.fullmatch(hosted, label.lower()) for label in labels)


def _read_github() -> Trigger:
    file = _variable("GITHUB_EVENT_PATH")
    try:
        payload = json.loads(Path(file).read_bytes()) if file else {}
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot read GITHUB_EVENT_PATH: {error}.", "Set CITASKS_EVENT.") from None
    event, ref = _variable("GITHUB_EVENT_NAME"), _variable("GITHUB_REF")
    if event == "schedule":
        return Trigger(SCHEDULE, cron=payload.get("schedule", ""), is_of_default_branch=True)
    if event == "merge_group":
        return Trigger(MERGE_QUEUE)
    if pull := payload.get("pull_request"):
        source = pull["head"]["repo"] or {}  # a deleted fork is null
        is_foreign = source.get("full_name") != pull["base"]["repo"]["full_name"]
        # Dependabot's pull requests get no secrets either.
        is_dependabots = pull.get("user", {}).get("login") == "dependabot[bot]"
        labels = tuple(label["name"] for label in pull.get("labels", ()))
        return replace(_pull_request(is_foreign or is_dependabots, pull["base"]["ref"]), labels=labels)
    if event == "push" and ref.startswith("refs/tags/"):
        return Trigger(tag=ref.removeprefix("refs/tags/"))
    default = payload.get("repository", {}).get("default_branch")
    return Trigger(is_of_default_branch=ref == f"refs/heads/{default}")


def _read_azure() -> Trigger:
    if _variable("BUILD_REASON") == "Schedule":
        name = _variable("BUILD_CRONSCHEDULE_DISPLAYNAME")  # `init` names each schedule by its cron line
        return Trigger(SCHEDULE, cron=name if re.fullmatch(r"[\d*]\S*( \S+){4}", name) else "")
    if _variable("BUILD_REASON") == "PullRequest":
        is_fork = _variable("SYSTEM_PULLREQUEST_ISFORK").lower() == "true"
        return _pull_request(
            is_fork, _variable("SYSTEM_PULLREQUEST_TARGETBRANCH").removeprefix("refs/heads/")
        )
    return Trigger()


def _read_gitlab() -> Trigger:
    """A child pipeline has the merge request's variables, but only the parent knows of a schedule."""
    if _variable("CI_MERGE_REQUEST_ID"):
        is_fork = _variable("CI_MERGE_REQUEST_SOURCE_PROJECT_ID") != _variable("CI_MERGE_REQUEST_PROJECT_ID")
        return Trigger(PULL_REQUEST, is_fork, _variable("CI_MERGE_REQUEST_DIFF_BASE_SHA"))
    return Trigger(SCHEDULE if _variable("CI_PIPELINE_SOURCE") == "schedule" else PUSH)


def _read_buildkite() -> Trigger:
    if _variable("BUILDKITE_PULL_REQUEST") not in ("", "false"):
        # The two URLs may differ in their protocol and in their host, which may be an alias for ssh.
        source, target = (
            re.split(r"[:/]", _variable(name).lower().rstrip("/").removesuffix(".git"))[-2:]
            for name in ("BUILDKITE_PULL_REQUEST_REPO", "BUILDKITE_REPO")
        )
        return _pull_request(source != target, _variable("BUILDKITE_PULL_REQUEST_BASE_BRANCH"))
    if _variable("BUILDKITE_SOURCE") != "webhook" or _variable("BUILDKITE_TAG"):
        return Trigger(SCHEDULE if _variable("BUILDKITE_SOURCE") == "schedule" else PUSH)
    return _of_branch(_variable("BUILDKITE_BRANCH"), _variable("BUILDKITE_PIPELINE_DEFAULT_BRANCH"))


def _read_circleci() -> Trigger:
    """No variable names the base. The pipeline file passes on the trigger's type and the default branch."""
    if _variable("PIPELINE_TRIGGER_TYPE") == "schedule":
        return Trigger(SCHEDULE)
    is_fork = bool(_variable("CIRCLE_PR_NUMBER"))  # only a fork's pull request has it
    if is_fork or _variable("CIRCLE_PULL_REQUEST"):
        return Trigger(PULL_REQUEST, is_fork)
    return _of_branch(_variable("CIRCLE_BRANCH"), _variable("PIPELINE_DEFAULT_BRANCH"))


def _read_jenkins() -> Trigger:
    """No variable tells of a schedule, so the Jenkinsfile sets CITASKS_EVENT."""
    if not _variable("CHANGE_ID"):
        return Trigger()
    return _pull_request(bool(_variable("CHANGE_FORK")), _variable("CHANGE_TARGET"))


def _of_branch(branch: str, default: str) -> Trigger:
    """A pull request that is opened later starts no build, and takes the verdict of its branch's."""
    return Trigger(PUSH if branch in ("", default, "main", "master") else PULL_REQUEST)


def _pull_request(is_fork: bool, branch: str) -> Trigger:
    return Trigger(PULL_REQUEST, is_fork, branch and f"origin/{branch}")


def _variable(variable: str) -> str:
    return os.environ.get(variable, "")


_READERS = {
    "GITHUB_ACTIONS": _read_github,
    "TF_BUILD": _read_azure,
    "GITLAB_CI": _read_gitlab,
    "BUILDKITE": _read_buildkite,
    "CIRCLECI": _read_circleci,
    "JENKINS_HOME": _read_jenkins,  # JENKINS_URL is there only once an administrator has set it
}
