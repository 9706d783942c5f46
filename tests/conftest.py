import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

from citasks.core.base import masking
from citasks.core.base.masking import credentials
from tests.workspace import Workspace

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

# What would make citasks behave as on the machine that runs these tests.
OUTER_VARIABLES = [
    "GITHUB_ACTIONS",
    "TF_BUILD",
    "GITLAB_CI",
    "BUILDKITE",
    "CIRCLECI",
    "JENKINS_HOME",
    "CITASKS_RUN",
    "NOXSESSION",
    "CUDA_VISIBLE_DEVICES",
    "PYTEST_ADDOPTS",
    "PIP_FIND_LINKS",
    "PYTHONDONTWRITEBYTECODE",
    "UV_PROJECT_ENVIRONMENT",
    "CITASKS_OFFLINE",
    "CITASKS_BUNDLE",
    "CITASKS_PROFILE",
    "CITASKS_EVENT",
    "CITASKS_HISTORY",
]


def pytest_configure():
    """Let the tests' commands receive the signals that a start in the background, or under nohup, ignores.

    A child inherits an ignored signal, but not a handler.
    """
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, lambda number, frame: None)


def pytest_itemcollected(item):
    if "corpus" in item.fixturenames:
        item.add_marker("corpus")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _without_skip_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _without_skip_in_ci((yield))


def _without_skip_in_ci(report):
    """A test may skip on a user's machine that lacks something. CI installs everything."""
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"CI must run every test. {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    for name in OUTER_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    for name, value in os.environ.copy().items():
        found = credentials.in_variable(name, value) + credentials.in_urls(value, is_in_use=False)
        if found and "INDEX" not in name:  # the tests install from the index
            monkeypatch.delenv(name)
    monkeypatch.setenv("CITASKS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("CITASKS_LOCKS", str(tmp_path / "locks"))
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_COMPILE", "0")  # most of what the launcher installs is never imported
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    monkeypatch.setattr(masking, "_values", frozenset())


@pytest.fixture(scope="session")
def bytecode(tmp_path_factory):
    return tmp_path_factory.mktemp("bytecode")


@pytest.fixture
def workspace(isolated, tmp_path, bytecode):
    """Its cache is empty, but for the bytecode that spares each new environment the compiling of pytest."""
    (tmp_path / "cache").mkdir(exist_ok=True)
    (tmp_path / "cache/bytecode").symlink_to(bytecode)
    return Workspace(tmp_path / "project", tmp_path / "tools").vendor()


@pytest.fixture
def corpus():
    if "CITASKS_CORPUS" not in os.environ:
        pytest.skip("CITASKS_CORPUS names no folder of real inputs")
    return Path(os.environ["CITASKS_CORPUS"])
