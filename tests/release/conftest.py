"""A program that follows the last release's manual keeps working, and what any release stored opens whole.

These tests reach citasks only as users do: through its commands, its two fronts and its files. When one
fails, mend the code, unless the changelog has an upgrade step for that change.
"""

import functools
import os
import re
import subprocess
import sys

import pytest

from tests.conftest import OUTER_VARIABLES
from tests.workspace import REPOSITORY, Workspace, need

# Append the commit of each release, and never remove one.
RELEASES = ["678c05b", "b3cca7c", "139fef2"]
TODAY = REPOSITORY


@pytest.fixture(scope="session")
def unpack(tmp_path_factory):
    """A function that gives the folder with a release's files."""

    @functools.cache
    def unpack(commit):
        need("git")
        archive = subprocess.run(["git", "archive", commit], cwd=REPOSITORY, capture_output=True)
        if archive.returncode:
            pytest.skip(f"the release {commit} needs a full clone: {archive.stderr.decode()}")
        folder = tmp_path_factory.mktemp(commit, numbered=False)
        subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
        return folder

    return unpack


@pytest.fixture(scope="session")
def last_release(unpack):
    """For tests of programs."""
    return unpack(RELEASES[-1])


@pytest.fixture(scope="module", params=RELEASES)
def release(request, unpack):
    """Each release in turn, for tests of what users stored."""
    return unpack(request.param)


def releases_since(commit):
    """Mark a test of a kind of file that the releases before `commit` did not store."""
    return pytest.mark.parametrize("release", RELEASES[RELEASES.index(commit) :], indirect=True)


class Project(Workspace):
    """A project that can change its copy of citasks. It isolates itself, so that tests can share one."""

    def __init__(self, home):
        super().__init__(home / "project", home / "tools")
        self.cache, self.reports = home / "cache", self.root / "test-reports"
        self.env = {name: value for name, value in self.env.items() if name not in OUTER_VARIABLES} | {
            "CITASKS_CACHE": str(self.cache),
            "CITASKS_LOCKS": str(home / "locks"),
            "PIP_CONFIG_FILE": os.devnull,
            "UV_PYTHON_DOWNLOADS": "never",
        }

    def use(self, version):
        """`version` is `TODAY` or a release."""
        (self.root / "citasks").unlink()
        (self.root / "citasks").symlink_to(version / "citasks")
        return self

    def citasks(self, *arguments, **options):
        return self.run(sys.executable, "-m", "citasks", *arguments, **options)

    def answers(self, release, *arguments):
        """What Python prints for these arguments under the release, and then under today's code."""
        return [self.use(each).run(sys.executable, *arguments).expect(0).stdout for each in (release, TODAY)]


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path).vendor()


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def with_keys_of(old, new):
    """`new` without the keys that later releases added, so that it can be compared with `old`."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: with_keys_of(old[key], new[key]) for key in old if key in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(with_keys_of, old, new))
    return new
