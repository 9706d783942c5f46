"""Runs pipeline files with act and gitlab-ci-local, in a network namespace that has only loopback."""

import ctypes
import json
import shutil
import subprocess
import sys
import xml.etree.ElementTree as ET
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from citasks.parts.pipelines.workflow import ACTIONS
from tests.parts.pipelines import actions
from tests.workspace import outcome

CLONE_NEWNET = 0x40000000
GIT = ("git", "-c", "user.name=a", "-c", "user.email=a@b")
OURS = {"ref": "main", "repo": {"full_name": "us/project"}}


class Namespace(ThreadPoolExecutor):
    """A thread with a network of its own, which the servers and programs that it starts inherit."""

    def __init__(self):
        super().__init__(max_workers=1)
        assert self.call(ctypes.CDLL(None).unshare, CLONE_NEWNET) == 0
        self.call(subprocess.run, ["ip", "link", "set", "lo", "up"], check=True)

    def call(self, function, *arguments, **options):
        return self.submit(function, *arguments, **options).result()


@dataclass
class Run:
    log: str
    results: dict  # of the jobs that started, by name
    artifacts: Path

    @property
    def failed(self):
        return {name for name, result in self.results.items() if result != "success"}

    @property
    def outcomes(self):
        cases = list(ET.parse(self.artifacts / "test-reports/junit.xml").iter("testcase"))
        found = {case.get("name"): outcome(case) for case in cases}
        assert len(found) == len(cases)
        return found

    @property
    def summary(self):
        return json.loads((self.artifacts / "test-reports/summary.json").read_text())


class GitHub:
    """A repository whose workflows act runs. `variables` are those that every machine has."""

    def __init__(self, repository, folder, namespace, variables, secrets):
        self.repository, self.folder, self.store = repository, folder, folder / "store"
        self._namespace, self._variables, self._secrets = namespace, variables, secrets
        self._runs = 0
        repository.run(*GIT, "init", "-qb", "main").expect(0)
        repository.run(*GIT, "config", "uploadpack.allowAnySHA1InWant", "true").expect(0)
        repository.run(*GIT, "remote", "add", "origin", "https://example.invalid/us/project.git").expect(0)
        self.commit({})
        for name, inputs in actions.INPUTS.items():
            step = {
                "shell": "bash",
                "run": f"{sys.executable} {actions.__file__} {name}",
                "env": {"INPUTS": "${{ toJSON(inputs) }}"},
            }
            declared = {key: {"default": ""} for key in inputs}
            (folder / name).mkdir(parents=True)
            action = {"name": name, "inputs": declared, "runs": {"using": "composite", "steps": [step]}}
            (folder / name / "action.yml").write_text(json.dumps(action))

    def commit(self, files):
        self.repository.write(files)
        self.repository.run(*GIT, "add", "-A").expect(0)
        self.repository.run(*GIT, "commit", "-q", "--allow-empty", "-m", "a change").expect(0)

    def pull_request(self, files, *, attempts=1, variables=None, **facts):
        """Run the workflow for a branch with these changes, and return each attempt."""
        self.repository.run(*GIT, "checkout", "-qB", "change").expect(0)
        self.commit(files)
        event = {"pull_request": {"number": 1, "head": OURS, "base": OURS, **facts}}
        try:
            return [
                self.start("pull_request", event, attempt, variables) for attempt in range(1, attempts + 1)
            ]
        finally:
            self.repository.run(*GIT, "checkout", "-q", "main").expect(0)

    def start(self, event, payload, attempt=1, variables=None):
        if attempt == 1:
            self._runs += 1
            shutil.rmtree(self.store / "artifacts", ignore_errors=True)
        (self.folder / "event.json").write_text(json.dumps(payload))
        variables = {
            **self._variables,
            **(variables or {}),
            "ORIGIN": self.repository.root,
            "STORE": self.store,
            "GITHUB_RUN_ID": self._runs,
            "GITHUB_RUN_ATTEMPT": attempt,
        }
        pinned = {action.replace("/restore", "").replace("/save", "") for action in ACTIONS.values()}
        command = [
            *("act", event, "--json", "--eventpath", self.folder / "event.json"),
            *("--platform=ubuntu-latest=-self-hosted", "--container-daemon-socket=-"),
            *("--action-offline-mode", "--no-skip-checkout", "--no-cache-server"),
            *(f"--local-repository={action}={self.folder / action.partition('@')[0]}" for action in pinned),
            *(f"--env={name}={value}" for name, value in variables.items()),
            *(
                f"--secret={name}={value}"
                for name, value in {"GITHUB_TOKEN": "none", **self._secrets}.items()
            ),
        ]
        home = str(self.folder / "home")
        own = {"PATH": self._variables["PATH"], "HOME": home, "ACT_DISABLE_VERSION_CHECK": "1"}
        ran = self._namespace.call(
            subprocess.run,
            command,
            cwd=self.repository.root,
            env=own,
            capture_output=True,
            text=True,
            timeout=900,
        )
        lines = [json.loads(line) for line in ran.stdout.splitlines() if line.startswith("{")]
        log = (
            "\n".join(f"{line.get('job', '').strip()}: {line['msg'].rstrip()}" for line in lines) + ran.stderr
        )
        print(log)
        # act gives a matrix's job the failure of any other that has ended before it, so go by the steps.
        results = {}
        for line in lines:
            name = line.get("matrix", {}).get("job") or line.get("jobID")
            if line.get("stepResult") in ("success", "failure") and results.get(name) != "failure":
                results[name] = line["stepResult"]
        copy = self.folder / f"run-{self._runs}-{attempt}"
        (self.store / "artifacts").mkdir(parents=True, exist_ok=True)
        return Run(log, results, shutil.copytree(self.store / "artifacts", copy))
