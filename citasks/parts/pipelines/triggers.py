"""Finds out from a CI provider's variables what started the pipeline."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

from citasks.core.base.errors import UsageError, did_you_mean

PULL_REQUEST, PUSH, SCHEDULE = "pull-request", "push", "schedule"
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

    @property
    def variables(self) -> dict[str, str]:
        """What tells a job in a container, which has none of the provider's variables."""
        return {"CITASKS_EVENT": FORK if self.is_fork else self.event}


def current() -> Trigger:
    if said := _read("CITASKS_EVENT"):
        if said not in (known := (PULL_REQUEST, FORK, PUSH, SCHEDULE)):
            raise UsageError(f"CITASKS_EVENT is {said!r}.", did_you_mean(said, known))
        return Trigger(PULL_REQUEST, is_fork=True) if said == FORK else Trigger(said)
    return next((read() for variable, read in _READERS.items() if _read(variable)), Trigger())


def is_self_hosted(labels: tuple[str, ...]) -> bool:
    """Whether the labels of `runs-on` may name a machine that is not the provider's own."""
    hosted = next((own for variable, own in HOSTED.items() if _read(variable)), f"{IMAGES}|{TAGS}")
    return not all(re.fullmatch(hosted, label.lower()) for label in labels)


def _github() -> Trigger:
    file = _read("GITHUB_EVENT_PATH")
    try:
        payload = json.loads(Path(file).read_bytes()) if file else {}
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot read GITHUB_EVENT_PATH: {error}.", "Set CITASKS_EVENT.") from None
    if _read("GITHUB_EVENT_NAME") == "schedule":
        return Trigger(SCHEDULE, cron=payload.get("schedule", ""))
    if pull := payload.get("pull_request"):
        source = pull["head"]["repo"] or {}  # a deleted fork is null
        return _pull_request(
            source.get("full_name") != pull["base"]["repo"]["full_name"], pull["base"]["ref"]
        )
    return Trigger()


def _azure() -> Trigger:
    if _read("BUILD_REASON") == "Schedule":
        name = _read("BUILD_CRONSCHEDULE_DISPLAYNAME")  # `init` names each schedule by its cron line
        return Trigger(SCHEDULE, cron=name if re.fullmatch(r"[\d*]\S*( \S+){4}", name) else "")
    if _read("BUILD_REASON") == "PullRequest":
        is_fork = _read("SYSTEM_PULLREQUEST_ISFORK").lower() == "true"
        return _pull_request(is_fork, _read("SYSTEM_PULLREQUEST_TARGETBRANCH").removeprefix("refs/heads/"))
    return Trigger()


def _gitlab() -> Trigger:
    """A child pipeline has the merge request's variables, but only the parent knows of a schedule."""
    if _read("CI_MERGE_REQUEST_ID"):
        is_fork = _read("CI_MERGE_REQUEST_SOURCE_PROJECT_ID") != _read("CI_MERGE_REQUEST_PROJECT_ID")
        return Trigger(PULL_REQUEST, is_fork, _read("CI_MERGE_REQUEST_DIFF_BASE_SHA"))
    return Trigger(SCHEDULE if _read("CI_PIPELINE_SOURCE") == "schedule" else PUSH)


def _buildkite() -> Trigger:
    if _read("BUILDKITE_PULL_REQUEST") not in ("", "false"):
        # The two URLs may differ in their protocol and in their host, which may be an alias for ssh.
        source, own = (
            re.split(r"[:/]", _read(name).lower().rstrip("/").removesuffix(".git"))[-2:]
            for name in ("BUILDKITE_PULL_REQUEST_REPO", "BUILDKITE_REPO")
        )
        return _pull_request(source != own, _read("BUILDKITE_PULL_REQUEST_BASE_BRANCH"))
    if _read("BUILDKITE_SOURCE") != "webhook" or _read("BUILDKITE_TAG"):
        return Trigger(SCHEDULE if _read("BUILDKITE_SOURCE") == "schedule" else PUSH)
    return _of_branch(_read("BUILDKITE_BRANCH"), _read("BUILDKITE_PIPELINE_DEFAULT_BRANCH"))


def _circleci() -> Trigger:
    """No variable names the base. The pipeline file passes the trigger's type on."""
    if _read("PIPELINE_TRIGGER_TYPE") == "schedule":
        return Trigger(SCHEDULE)
    is_fork = bool(_read("CIRCLE_PR_NUMBER"))  # only a fork's pull request has it
    if is_fork or _read("CIRCLE_PULL_REQUEST"):
        return Trigger(PULL_REQUEST, is_fork)
    return _of_branch(_read("CIRCLE_BRANCH"))


def _jenkins() -> Trigger:
    """No variable tells of a schedule, so the Jenkinsfile sets CITASKS_EVENT."""
    return (
        _pull_request(bool(_read("CHANGE_FORK")), _read("CHANGE_TARGET")) if _read("CHANGE_ID") else Trigger()
    )


def _of_branch(branch: str, default: str = "") -> Trigger:
    """A pull request that is opened later starts no build, and takes the verdict of its branch's."""
    return Trigger(PUSH if branch in ("", default, "main", "master") else PULL_REQUEST)


def _pull_request(is_fork: bool, branch: str) -> Trigger:
    return Trigger(PULL_REQUEST, is_fork, branch and f"origin/{branch}")


def _read(variable: str) -> str:
    return os.environ.get(variable, "")


_READERS = {
    "GITHUB_ACTIONS": _github,
    "TF_BUILD": _azure,
    "GITLAB_CI": _gitlab,
    "BUILDKITE": _buildkite,
    "CIRCLECI": _circleci,
    "JENKINS_HOME": _jenkins,  # JENKINS_URL is there only once an administrator has set it
}
