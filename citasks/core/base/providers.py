"""CI providers: how each is detected, how it names a run, and how its log spells folds and annotations."""

import os
import re
import time

MOST_ANNOTATIONS = 10  # GitHub and Azure keep no more in a step
LONGEST_ANNOTATION = 4096  # characters


class Provider:
    """A plain log: Jenkins, CircleCI, a terminal. An empty string means "this log has no such command"."""

    name = "plain"
    detected_by = ""
    checkout_variable = ""  # the folder that an annotation's file is relative to
    run_variables: tuple[str, ...] = ("BUILD_TAG", "CIRCLE_WORKFLOW_ID")

    def open_fold(self, title: str) -> str:
        return f"==> {title}"

    def close_fold(self, title: str) -> str:
        return ""

    def annotation(self, title: str, message: str, file: str, line: int) -> str:
        return ""

    def mask(self, secret: str) -> str:
        return ""

    def disarm(self, text: str) -> str:
        """Change `text` as little as it takes for the provider not to obey it."""
        return text

    def run_id(self) -> str:
        return next(filter(None, map(os.environ.get, self.run_variables)), "")


class GitHub(Provider):
    name = "github"
    detected_by = "GITHUB_ACTIONS"
    checkout_variable = "GITHUB_WORKSPACE"
    run_variables = ("GITHUB_RUN_ID",)

    def open_fold(self, title: str) -> str:
        return f"::group::{self._data(title)}"

    def close_fold(self, title: str) -> str:
        return "::endgroup::"

    def annotation(self, title: str, message: str, file: str, line: int) -> str:
        given = {"file": file, "line": str(line or ""), "title": title}
        properties = ",".join(f"{key}={self._property(value)}" for key, value in given.items() if value)
        return f"::error {properties}::{self._data(message[:LONGEST_ANNOTATION])}"

    def mask(self, secret: str) -> str:
        return f"::add-mask::{self._data(secret)}"

    def disarm(self, text: str) -> str:
        # Neither indentation nor an invisible character disarms `::`, a lone CR starts a line, and `##[`
        # counts anywhere. The `::` inside a pytest id is no command, and stays.
        return re.sub(r"(^|[\r\n])([^\w!-~\r\n]*):(?=:)", r"\1\2: ", text).replace("##[", "## [")

    def _data(self, text: str) -> str:
        return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")

    def _property(self, text: str) -> str:
        return self._data(text).replace(":", "%3A").replace(",", "%2C")


class Azure(Provider):
    name = "azure"
    detected_by = "TF_BUILD"
    checkout_variable = "BUILD_SOURCESDIRECTORY"
    run_variables = ("BUILD_BUILDID",)

    def open_fold(self, title: str) -> str:
        return f"##[group]{title}"

    def close_fold(self, title: str) -> str:
        return "##[endgroup]"

    def annotation(self, title: str, message: str, file: str, line: int) -> str:
        given = {"type": "error", "sourcepath": file, "linenumber": str(line or "")}
        properties = ";".join(f"{key}={self._property(value)}" for key, value in given.items() if value)
        return self.command(f"task.logissue {properties}", f"{title}: {message}"[:LONGEST_ANNOTATION])

    def mask(self, secret: str) -> str:
        return self.command("task.setsecret", secret)

    def disarm(self, text: str) -> str:
        return re.sub(r"##(?=(?:vso)?\[)", "## ", text, flags=re.IGNORECASE)

    def command(self, head: str, data: str) -> str:
        return f"##vso[{head}]{self._data(data)}"

    def _data(self, text: str) -> str:
        return text.replace("%", "%AZP25").replace("\r", "%0D").replace("\n", "%0A")

    def _property(self, text: str) -> str:
        return self._data(text).replace(";", "%3B").replace("]", "%5D")


class GitLab(Provider):
    name = "gitlab"
    detected_by = "GITLAB_CI"
    run_variables = ("CI_PIPELINE_ID",)

    def open_fold(self, title: str) -> str:
        return f"{self._marker('start', title)}[collapsed=true]\r\x1b[0K{title}"

    def close_fold(self, title: str) -> str:
        return f"{self._marker('end', title)}\r\x1b[0K"

    def disarm(self, text: str) -> str:
        return re.sub(r"section_(start|end):", r"section_\1 :", text)

    def _marker(self, edge: str, title: str) -> str:
        return f"\x1b[0Ksection_{edge}:{int(time.time())}:{re.sub(r'[^A-Za-z0-9_.-]', '_', title)}"


class Buildkite(Provider):
    name = "buildkite"
    detected_by = "BUILDKITE"
    run_variables = ("BUILDKITE_BUILD_ID",)

    def open_fold(self, title: str) -> str:
        return f"--- {title}"

    def close_fold(self, title: str) -> str:
        return ""  # the next header ends a group

    def disarm(self, text: str) -> str:
        # Colour codes may stand before a header; OSC and APC sequences embed images and links.
        text = re.sub(r"\x1b(?=[\]_])", "^[", text)
        return re.sub(r"(^|[\r\n])((?:\x1b\[[\d;]*\w)*)(?=(?:---|\+\+\+|~~~|\^\^\^)(?:\s|$))", r"\1\2 ", text)


def current() -> Provider:
    for provider in (GitHub, Azure, GitLab, Buildkite):
        if os.environ.get(provider.detected_by, "").lower() == "true":
            return provider()
    return Provider()


def is_ci() -> bool:
    is_said = os.environ.get("CI", "").lower() not in ("", "0", "false")
    return is_said or bool(current().detected_by or current().run_id())


def run_name() -> str:
    """Name the run that this command or CI pipeline is.

    The name is kept in the environment, where `nox -j` and jobs on other machines inherit it.
    """
    if not os.environ.get("CITASKS_RUN"):
        local = f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{os.urandom(2).hex()}"
        os.environ["CITASKS_RUN"] = current().run_id() or local
    return os.environ["CITASKS_RUN"]
