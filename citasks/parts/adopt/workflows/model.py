"""What a workflow's job was found to do."""

import json
import posixpath
import re
from dataclasses import dataclass, field
from pathlib import Path

from citasks.parts.adopt.survey import Metadata
from citasks.parts.adopt.workflows.events import Event
from citasks.parts.adopt.workflows.expressions import SECRET

TESTS = re.compile(
    r"(?i)(?<![a-z])((py|unit|doc|run)?test(s|ing)?|[tn]ox|papermill|examples?|tutorials?)(?![a-z])"
)
PYTHON_VERSION = re.compile(r"3\.\d+(\.\d+)?t?")
RUNNERS = r"pytest|unittest|run_?\w*tests|\bmake \S*test"
RUNNER_NAMES = {"linux": "Linux", "linux-arm": "Linux", "macos": "macOS", "windows": "Windows"}
ARM_MAC = r"macos-(1[4-9]|2\d)(-xlarge)?"  # GitHub's own, as is macos-latest
LINTERS = re.compile(
    r"\b(ruff|flake8|black|isort|mypy|pyright|pylint|pyre|pyrefly|ty|codespell|pre-commit|prek|ufmt|lint|quality)\b"
)


@dataclass(frozen=True)
class Repository:
    top: Path
    folder: str  # of the project, from the top
    metadata: Metadata


@dataclass(frozen=True)
class Command:
    words: tuple[str, ...]
    env: dict[str, str]
    folder: str  # from the project

    @property
    def is_test(self) -> bool:
        text = " ".join(self.words)
        return self.calls_runner or bool(TESTS.search(text) and not LINTERS.search(text))

    @property
    def calls_runner(self) -> bool:
        return bool(re.search(RUNNERS, " ".join(self.words)))


@dataclass
class Run:
    """One start of a job: on one event, at one point of its matrix."""

    repository: Repository
    name: str
    event: Event
    paths: tuple[str, ...] = ()
    skips_drafts: bool = False
    checkout: str = "."
    axes: dict[str, str] = field(default_factory=dict)
    labels: tuple[str, ...] = ()  # of a machine that is not the usual one for its system
    settings: dict[str, object] = field(default_factory=dict)  # keys of a matrix block
    lists: dict[str, list[str]] = field(default_factory=dict)  # the block's keys that take names
    install: dict[str, str] = field(default_factory=dict)  # by the package's name
    system_packages: dict[str, list[str]] = field(default_factory=dict)
    written: dict[str, list[str]] = field(default_factory=dict)  # lists that no installation has read yet
    data: dict[str, dict[str, str]] = field(default_factory=dict)
    installs_project: bool = False
    has_gpus: bool = False  # in its container
    commands: list[Command] = field(default_factory=list)
    tested_with: set[str] = field(default_factory=set)  # its `environment` at each of its tests
    keep: list[str] = field(default_factory=list)
    pipeline: dict[str, object] = field(default_factory=dict)
    gaps: list[str] = field(default_factory=list)  # what the draft does not do as the job does

    def add(self, key: str, *names: str) -> None:
        self.lists[key] = sorted({*self.lists.get(key, ()), *names})

    def locate(self, folder: str, path: str = ".") -> str:
        """Spell a path of the job's workspace from the project."""
        if posixpath.isabs(posixpath.join(folder, path)):
            return posixpath.join(folder, path)
        project = posixpath.join("/workspace", self.checkout, self.repository.folder)
        return posixpath.relpath(posixpath.join("/workspace", folder, path), project)

    @property
    def environment(self) -> str:
        lists = {key: names for key, names in self.lists.items() if names}
        return json.dumps([self.axes, self.labels, self.settings, lists, self.install], sort_keys=True)

    @property
    def runner_variables(self) -> dict[str, str]:
        known = {
            "RUNNER_OS": RUNNER_NAMES[self.axes["os"]],
            "GITHUB_EVENT_NAME": self.event.github["event_name"],
        }
        if self.axes["os"] == "macos" and all(re.fullmatch(ARM_MAC, label) for label in self.labels):
            known |= {"HOMEBREW_PREFIX": "/opt/homebrew", "DYLD_LIBRARY_PATH": ""}
        return known

    @property
    def is_check(self) -> bool:
        """Whether it only lints, and needs nothing but its linters."""
        needs_more = self.installs_project or any(self.lists.values()) or self.system_packages or self.data
        is_plain = all(command.folder == "." and not command.is_test for command in self.commands)
        has_secrets = any(SECRET in value for command in self.commands for value in command.env.values())
        return is_plain and not (needs_more or has_secrets) and "torch" not in self.axes


@dataclass
class Job:
    title: str  # with its file
    may_test: bool  # its name or its text speaks of tests or linters
    runs: list[Run] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)  # why some of its runs, or all, are not drafted
