"""Plays a GitHub workflow file on this machine. Whatever it does not understand fails the test.

Each job gets an empty workspace and home. Jobs share only the outputs, artifacts and caches that the file
declares. The actions behave as their sources do: checkout 7, cache 5, upload-artifact 7, download-artifact 8.
"""

import fnmatch
import json
import re
import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from ruamel.yaml import YAML

from tests.workspace import Workspace

MAIN = "refs/heads/main"
MAY_BE_NULL = ("inputs.", "github.event.")
IDENTITY = ("-c", "user.name=a", "-c", "user.email=a@b")


def only(table, *keys):
    assert not set(table) - set(keys), f"the player does not know {set(table) - set(keys)}"
    return table


def evaluate(expression, contexts):
    expression = expression.strip()
    if " || " in expression:
        first, rest = expression.split(" || ", 1)
        values = evaluate(first, contexts), evaluate(rest, contexts)
        return values[values[0] in (None, "", 0)]  # an empty list is true
    if compared := re.fullmatch(r"(\S+) (==|!=) ('[^']*')", expression):
        return (evaluate(compared[1], contexts) == compared[3][1:-1]) == (compared[2] == "==")
    if call := re.fullmatch(r"fromJSON\((.*)\)", expression):
        return json.loads(evaluate(call[1], contexts))
    if re.fullmatch(r"'[^']*'", expression):
        return expression[1:-1]
    assert re.fullmatch(r"\w+(\.[\w-]+)+", expression), f"the player does not know {expression}"
    value = contexts
    for name in expression.split("."):
        if name not in value and expression.startswith(MAY_BE_NULL):
            return None
        value = value[name]
    return value


def fill(value, contexts):
    if isinstance(value, dict):
        return {key: fill(each, contexts) for key, each in value.items()}
    if not isinstance(value, str):
        return value
    if whole := re.fullmatch(r"\$\{\{([^}]*)\}\}", value):
        return evaluate(whole[1], contexts)
    return re.sub(r"\$\{\{(.*?)\}\}", lambda found: str(evaluate(found[1], contexts)), value)


def may_start(table, has_failed, contexts):
    condition = table.get("if")
    return condition == "always()" or (not has_failed and (not condition or evaluate(condition, contexts)))


class GitHub:
    """A repository with its caches. `variables` are those that every machine has."""

    def __init__(self, repository, folder, variables):
        self.repository, self.folder, self.variables = repository, folder, variables
        self.caches = []  # ref, path, key and copy, oldest first
        self.runs = 0
        self.git("init", "-qb", "main")
        self.commit({})

    def new_folder(self):
        return Path(tempfile.mkdtemp(dir=self.folder))

    def git(self, *arguments):
        return self.repository.run("git", *IDENTITY, *arguments).expect(0).stdout.strip()

    def commit(self, files):
        self.repository.write(files)
        self.git("add", "-A")
        self.git("commit", "-qm", "change")

    def schedule(self):
        (schedule,) = self.workflow["on"]["schedule"]
        return self._start("schedule", {"schedule": only(schedule, "cron")["cron"]}, MAIN)

    def pull_request(self, files, lost=()):
        assert self.workflow["on"]["pull_request"] is None, "the player knows no filters"
        ref = f"refs/pull/{self.runs + 1}/merge"
        self.git("checkout", "-q", "--detach", "main")
        self.commit(files)
        change = self.git("rev-parse", "HEAD")
        self.git("checkout", "-q", "--detach", "main")
        self.git("merge", "-q", "--no-ff", "-m", "merge", change)
        self.git("update-ref", ref, "HEAD")
        self.git("checkout", "-q", "main")
        side = {"repo": {"full_name": "us/project"}, "ref": "main"}
        event = {"pull_request": {"number": self.runs + 1, "head": side, "base": side}}
        return self._start("pull_request", event, ref, lost)

    @property
    def workflow(self):
        (file,) = self.repository.root.glob(".github/workflows/*")
        return only(YAML(typ="safe").load(file), "name", "on", "permissions", "concurrency", "env", "jobs")

    def _start(self, event_name, event, ref, lost=()):
        self.runs += 1
        facts = {"event_name": event_name, "event": event, "ref": ref, "sha": self.git("rev-parse", ref)}
        run = Run(self, {**facts, "run_id": str(self.runs), "workflow": self.workflow["name"]})
        return run.attempt(lost)


@dataclass
class Run:
    service: GitHub
    github: dict
    attempts: int = 0
    artifacts: dict = field(default_factory=dict)
    jobs: dict = field(default_factory=dict)  # by name, each in its latest attempt

    def attempt(self, lost=()):
        """Run the jobs, or run again those that failed and what needs them. `lost` ones never answer."""
        self.attempts += 1
        self.github["run_attempt"] = str(self.attempts)
        results, outputs, started = {}, {}, set()
        for key, table in self.service.workflow["jobs"].items():
            only(table, "name", "needs", "if", "runs-on", "timeout-minutes", "outputs", "strategy", "steps")
            needs = [table["needs"]] if "needs" in table else []
            contexts = {"github": self.github, "needs": {each: {"outputs": outputs[each]} for each in needs}}
            results[key], outputs[key] = False, {}
            if not may_start(table, not all(results[each] for each in needs), contexts):
                continue
            results[key] = True
            for leg in self._legs(table, contexts):
                own = {**contexts, "matrix": leg}
                name = fill(table.get("name", key), own)
                if name not in self.jobs or not self.jobs[name].ok or started & set(needs):
                    started.add(key)
                    self.jobs[name] = Job(self, table, own)
                    if name not in lost:
                        self.jobs[name].play()
                results[key] &= self.jobs[name].ok
                outputs[key] |= self.jobs[name].outputs
        return self

    def _legs(self, table, contexts):
        if "strategy" not in table:
            return [{}]
        strategy = fill(only(table["strategy"], "fail-fast", "matrix"), contexts)
        assert strategy["fail-fast"] is False, "the player cancels no job"
        assert only(strategy["matrix"], "include")["include"], "GitHub refuses an empty matrix"
        return strategy["matrix"]["include"]

    @property
    def group(self):
        """A new run cancels the others of this."""
        concurrency = only(self.service.workflow["concurrency"], "group", "cancel-in-progress")
        return concurrency["cancel-in-progress"] and fill(concurrency["group"], {"github": self.github})

    def expect(self, passed, failed=()):
        found = {name: job.ok for name, job in self.jobs.items()}
        logs = "".join(f"\n===== {name}\n{job.log}" for name, job in self.jobs.items())
        assert found == dict.fromkeys(passed, True) | dict.fromkeys(failed, False), logs
        return self


class Job:
    def __init__(self, run, table, contexts):
        self.run, self.table, self.service = run, table, run.service
        self.ok, self.log, self.outputs, self.afterwards = False, "", {}, []
        self.home = self.service.new_folder()
        self.machine = Workspace(self.home / "work", self.home / "tools")
        is_hosted = fill(table["runs-on"], contexts) == "ubuntu-latest"
        self.contexts = contexts | {
            "github": {**run.github, "workspace": str(self.machine.root)},
            "runner": {"environment": "github-hosted" if is_hosted else "self-hosted", "os": "Linux"},
            "steps": {},
        }

    def play(self):
        github = self.contexts["github"]
        (self.home / "event.json").write_text(json.dumps(github["event"]))
        self.machine.env = {
            **self.service.variables,
            **{f"GITHUB_{key.upper()}": value for key, value in github.items() if key != "event"},
            "CI": "true",
            "GITHUB_ACTIONS": "true",
            "HOME": str(self.home),
            "GITHUB_EVENT_PATH": str(self.home / "event.json"),
            "GITHUB_STEP_SUMMARY": str(self.home / "summary.md"),
            **fill(self.service.workflow["env"], self.contexts),
        }
        self.ok = True
        for step in self.table["steps"]:
            if may_start(step, not self.ok, self.contexts):
                self.ok &= self._shell(step) if "run" in step else self._action(step)
        if self.ok:
            self.outputs = fill(self.table.get("outputs", {}), self.contexts)
            for path, key in self.afterwards:
                self._save(path, key)

    @property
    def summary(self):
        return (self.home / "summary.md").read_text()

    def _shell(self, step):
        assert "${{" not in step["run"], "an expression in a script would be run as code"
        step, output = (
            fill(only(step, "id", "if", "run", "shell", "env"), self.contexts),
            self.home / "output",
        )
        output.write_text("")
        ran = self.machine.run(
            "bash", "-ec", step["run"], env={**step.get("env", {}), "GITHUB_OUTPUT": output}
        )
        self.log += ran.text
        outputs = dict(line.split("=", 1) for line in output.read_text().splitlines())
        self.contexts["steps"][step.get("id")] = {"outputs": outputs}
        return ran.code == 0

    def _action(self, step):
        action = {
            "actions/checkout@v7": self._checkout,
            "actions/cache@v5": self._cache,
            "actions/cache/restore@v5": self._restore,
            "actions/cache/save@v5": self._save,
            "actions/upload-artifact@v7": self._upload,
            "actions/download-artifact@v8": self._download,
        }[only(step, "uses", "if", "with")["uses"]]
        inputs = fill(step.get("with", {}), self.contexts)
        action(**{name.replace("-", "_"): value for name, value in inputs.items()})
        return True

    def _path(self, path):
        return self.machine.root / path.replace("~", str(self.home))

    def _checkout(self, persist_credentials=True, fetch_depth=1, submodules=False):
        assert not persist_credentials, "the tests could read the token"
        github, source = self.contexts["github"], f"file://{self.service.repository.root}"
        everything = ["+refs/heads/*:refs/remotes/origin/*", "+refs/tags/*:refs/tags/*"]
        extent = [f"--depth={fetch_depth}", "--no-tags"] if fetch_depth else everything
        for command in (
            ["init", "-q"],
            ["fetch", "-q", source, github["ref"], *extent],
            ["checkout", "-q", github["sha"]],
            *([["submodule", "update", "--init", "--recursive"]] if submodules else []),
        ):
            self.machine.run("git", *command).expect(0)

    def _cache(self, path, key, restore_keys=None):
        self._restore(path, key, restore_keys)
        self.afterwards.append((path, key))

    def _restore(self, path, key, restore_keys=None, enableCrossOsArchive=False):
        """Keys are prefixes, and the newest match counts. A run sees its own ref's caches, and main's."""
        for ref in (self.run.github["ref"], MAIN):
            for prefix in filter(None, (key, restore_keys)):
                for *scope, saved, copy in reversed(self.service.caches):
                    if scope == [ref, path] and saved.startswith(prefix):
                        shutil.copytree(copy, self._path(path), dirs_exist_ok=True)
                        return

    def _save(self, path, key):
        entry = (self.run.github["ref"], path, key)
        if self._path(path).exists() and entry not in [each[:3] for each in self.service.caches]:
            self.service.caches.append(
                (*entry, shutil.copytree(self._path(path), self.service.new_folder() / "c"))
            )

    def _upload(self, name, path, overwrite=False, include_hidden_files=False, if_no_files_found="warn"):
        assert if_no_files_found in ("warn", "ignore")
        assert overwrite or name not in self.run.artifacts, f"the artifact {name} exists"
        source = self._path(path)
        top, found = (source, source.rglob("*")) if source.is_dir() else (source.parent, [source])
        copy = self.service.new_folder()
        for file in (file.relative_to(top) for file in found if file.is_file()):
            assert not re.search(r'[":<>|*?\r\n]', f"{name}/{file}"), f"GitHub refuses {file}"
            if include_hidden_files or not any(part.startswith(".") for part in file.parts):
                (copy / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(top / file, copy / file)  # an artifact keeps neither modes nor times
                self.run.artifacts[name] = copy

    def _download(self, pattern, path):
        names = fnmatch.filter(self.run.artifacts, pattern)
        for name in names:
            target = self._path(path) / (name if len(names) > 1 else "")
            shutil.copytree(
                self.run.artifacts[name], target, dirs_exist_ok=True, copy_function=shutil.copyfile
            )
