import json
import os
import subprocess

import pytest

from tests.core.environment.packages import BACKEND, BUILD_SYSTEM, Index, publish_installed
from tests.workspace import Workspace

GOOD_DAY, LATER = "2020-06-01", "2021-01-01"


class Planted(Workspace):
    """A repository with a package and an index of its own. It is green on GOOD_DAY."""

    def __init__(self, folder, index):
        super().__init__(folder / "project", folder / "tools")
        self.index = index
        self.env |= {"PIP_INDEX_URL": index.url(), "UV_CACHE_DIR": str(folder / "uv")}
        self.env |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "OUTSIDE": str(folder)}
        self.vendor().write({"backend.py": BACKEND, "pkg/__init__.py": "BROKEN = False\n"})
        self.write({".gitignore": "test-reports\n.nox\n__pycache__\n"})
        self.git("init", "-b", "main")

    def git(self, *arguments, date=LATER):
        who = {"NAME": "A", "EMAIL": "a@example.com", "DATE": f"{date}T12:00:00Z"}
        env = {f"GIT_{role}_{key}": value for role in ("AUTHOR", "COMMITTER") for key, value in who.items()}
        command = ["git", "-c", "protocol.file.allow=always", *map(str, arguments)]
        return subprocess.check_output(command, cwd=self.root, env=os.environ | env, text=True).strip()

    def commit(self, subject, files=None, date=LATER):
        self.write(files or {})
        self.git("add", "-A")
        self.git("commit", "--allow-empty", "-m", subject, date=date)
        return self.git("rev-parse", "HEAD")

    def begin(self, files, toml='suites.unit.command = "python check.py"', requires=()):
        self.configure(f'{BUILD_SYSTEM}[tool.citasks]\npackage = "pkg"\n{toml}\n')
        if "pytest" in toml:
            publish_installed(self.index, "pytest")
        for name in requires:
            self.index.add(name, "1.0")
        metadata = "".join(f"Requires-Dist: {name}\n" for name in requires)
        return self.commit("Begin", {**files, "METADATA": metadata}, date="2020-02-01")

    def release(self, name, minors, *requires, **options):
        for minor in minors:
            self.index.add(name, f"1.{minor}", *requires, date=LATER, **options)

    def fail(self):
        self.nox("--", "--refresh").expect(1)
        return self

    def bisect(self, *flags, code=0, good=GOOD_DAY, repeats=2):
        ran = self.invoke(
            "bisect", "--json", f"--repeats={repeats}", *(["--good", good] if good else []), *flags
        )
        return json.loads(ran.expect(code).stdout) | {"progress": ran.stderr}


@pytest.fixture
def planted(isolated, tmp_path, monkeypatch):
    for name in ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX", "PIP_EXTRA_INDEX_URL"):
        monkeypatch.delenv(name, raising=False)
    index = Index(tmp_path / "index")
    yield Planted(tmp_path, index)
    index.close()


def check(condition, before=""):
    """A script that fails if the condition holds. In it, `v("a")` is the minor version of the package a."""
    version = 'v = lambda name: int(__import__(name).__version__.split(".")[1])'
    return {"check.py": f"import os, pkg\n{version}\n{before}\nif {condition}: raise ValueError('planted')\n"}


def culprits(answer):
    """Sum up each finding: its packages with their two versions, its commits' subjects, or its cause."""
    return [
        [(each["name"], each["good"], each["bad"]) for each in finding.get("packages", ())]
        or [each["subject"] for each in finding.get("commits", ()) if finding["cause"] == "commit"]
        or finding["cause"]
        for finding in answer["findings"]
    ]
