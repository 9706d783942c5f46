"""Follows the steps of a job, into the repository's own composite actions too."""

import posixpath
import re
from collections.abc import Mapping
from typing import Any

from citasks.parts.adopt.workflows.commands import Reader
from citasks.parts.adopt.workflows.documents import Unreadable, as_list, as_table, as_text, read_yaml
from citasks.parts.adopt.workflows.expressions import CHANGED, SECRET, UNKNOWN, Open, fill, holds, is_unknown
from citasks.parts.adopt.workflows.model import PYTHON_VERSION, Run
from citasks.parts.adopt.workflows.shell import Shell

DEEPEST = 4  # of actions, or workflows, that call each other
CHANGE_FILTERS = re.compile(r"paths-filter|changed-files|git diff")
SETS_UP_PYTHON = re.compile(r"/(setup-(python|uv|miniconda)|install-poetry)$")
IDLE_ACTIONS = re.compile(
    r"upload-artifact|disk-space|build-space|harden-runner|pagefile|test-results|junit|cache/save"
)
PUBLISHING_ACTIONS = re.compile(r"publish$|pages|release|build-push|deploy")
# citasks keeps packages itself, and `keep` takes only plain paths.
PACKAGE_CACHES = re.compile(r"pip|\buv\b|venv|conda|poetry|pre-commit|mypy|\.tox|\bapt\b|\.\.|[^\w~/.*-]")
SCRIPTS = {  # for each action, the script that does the same, with its inputs and their defaults
    "pre-commit/action": ("pip install pre-commit\npre-commit run {}", "extra_args", "--all-files"),
    "astral-sh/ruff-action": ("pip install ruff\nruff {}", "args", "check"),
    "nick-fields/retry": ("{}", "command", UNKNOWN),
    "awalsh128/cache-apt-pkgs-action": ("apt install {}", "packages", UNKNOWN),
}


def take_steps(reader: Reader, steps: object, contexts: Open, folder: str = ".", depth: int = 0) -> None:
    run = reader.run
    outer_env = contexts["env"]
    for step in map(as_table, as_list(steps)):
        reader.budget.spend()
        contexts["env"] = outer_env | reader.lasting
        contexts["env"] |= read_env(step.get("env"), contexts)
        name = _name_step(fill(step, contexts))
        is_on = holds(step.get("if"), contexts)
        if is_on is None and not _only_reports(step):
            run.gaps.append(f'the step "{name}" has a condition that only a run can judge')
        if is_on is False or "/cache" in as_text(step.get("uses")):  # a first run finds nothing in a cache
            contexts["steps"][as_text(step.get("id"))] = {}
        if not is_on:
            continue
        action = as_text(step.get("uses")).partition("@")[0]
        inputs = as_table(fill(step.get("with"), contexts))
        script = as_text(fill(step.get("run"), contexts))
        if action in SCRIPTS:
            form, key, default = SCRIPTS[action]
            script = form.format(as_text(inputs.get(key, default)))
        if CHANGE_FILTERS.search(action):
            contexts["steps"][as_text(step.get("id"))] = assume_changes()
            run.gaps.append(f'the step "{name}" chooses by the changed files, which the draft does not')
        elif script and not re.match(r"(bash|sh|pwsh)\b|$", as_text(step.get("shell"))):
            run.gaps.append(f'the step "{name}" is no shell script')
        elif script:
            place = as_text(fill(step.get("working-directory"), contexts)) or folder
            before = len(run.commands)
            missed = reader.take_script(script, Shell(dict(contexts["env"]), place, run.runner_variables))
            run.gaps += [f'the step "{name}" calls `{call}`' for call in missed[:1]]
            if run.commands[before:] and fill(step.get("continue-on-error"), contexts):
                run.gaps.append(f'the step "{name}" may fail, while its suite may not')
        elif action.startswith("./"):
            _take_composite(reader, action, inputs, contexts, depth)
        elif not _take_action(run, action.lower(), inputs, contexts["env"]):
            run.gaps.append(f'the step "{name}" uses {action}')


def read_env(given: object, contexts: Open) -> dict[str, str]:
    return {name: as_text(value) for name, value in as_table(fill(given, contexts)).items()}


def assume_changes() -> Open:
    """Stand for a step or a job that looks for changed files, and has found some."""
    return Open({"result": "success", "outputs": Open({}, lambda _: CHANGED)})


def _name_step(step: Mapping[str, Any]) -> str:
    text = as_text(step.get("name") or step.get("uses") or step.get("run"))
    return text.strip().partition("\n")[0][:50]


def _only_reports(step: Mapping[str, Any]) -> bool:
    return bool(IDLE_ACTIONS.search(as_text(step.get("uses"))))


def _take_composite(
    reader: Reader, folder: str, given: Mapping[str, Any], contexts: Open, depth: int
) -> None:
    run = reader.run
    inside = posixpath.relpath(posixpath.join("/", folder), posixpath.join("/", run.checkout))
    action = read_yaml(run.repository.top, f"{inside}/action.yml")
    action = action or read_yaml(run.repository.top, f"{inside}/action.yaml")
    steps = as_table(action.get("runs")).get("steps")
    if not steps or depth >= DEEPEST:
        run.gaps.append(f"the action {folder} has no steps that can be followed")
        return
    defaults = {name: as_table(keys).get("default") for name, keys in as_table(action.get("inputs")).items()}
    inputs = {name: as_text(value) for name, value in {**fill(defaults, contexts), **given}.items()}
    take_steps(reader, steps, Open({**contexts, "inputs": inputs, "steps": Open({})}), depth=depth + 1)


def _take_action(run: Run, action: str, inputs: Mapping[str, Any], env: Mapping[str, str]) -> bool:
    """Take what one of the usual actions does, or say that it is none of them."""
    if action == "actions/checkout":
        if not is_unknown(inputs.get("repository", UNKNOWN)):
            raise Unreadable(f"it checks out {as_text(inputs['repository'])}")
        if not is_unknown(inputs.get("ref") or UNKNOWN):
            raise Unreadable(f"it checks out {as_text(inputs['ref'])}")
        run.checkout = as_text(inputs.get("path")) or "."
        return not (inputs.get("submodules") or inputs.get("lfs"))
    if action == "actions/download-artifact":
        raise Unreadable("it needs what another job has made")
    if SETS_UP_PYTHON.search(action):
        version = as_text(inputs.get("python-version"))
        if PYTHON_VERSION.fullmatch(version):
            run.axes["python"] = version
        has_file = "environment-file" in inputs or inputs.get("python-version-file") not in (
            None,
            ".python-version",
        )
        return version in ("", "3.x", run.axes.get("python")) and not has_file
    if action in ("actions/cache", "actions/cache/restore"):
        paths = [path for path in as_text(inputs.get("path")).split() if not PACKAGE_CACHES.search(path)]
        run.keep += [path.partition("/*")[0].rstrip("/") for path in paths]
    elif action == "codecov/codecov-action":
        run.pipeline["codecov"] = True
    elif "slack" in action:
        hooks = re.findall(rf"{SECRET}(\w*HOOK\w*)", as_text([inputs, env]))
        if hooks:
            run.pipeline["slack"] = hooks[0]
        return bool(hooks)
    elif PUBLISHING_ACTIONS.search(action):
        run.settings["publishes"] = True
    else:
        return bool(IDLE_ACTIONS.search(action))
    return True
