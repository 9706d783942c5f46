"""Lists the jobs of a repository's workflows, each with a run for every event and point of its matrix."""

import itertools
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from citasks.parts.adopt.workflows import events
from citasks.parts.adopt.workflows.commands import Reader
from citasks.parts.adopt.workflows.documents import (
    Budget,
    Unreadable,
    as_list,
    as_table,
    as_text,
    read_text,
    read_yaml,
)
from citasks.parts.adopt.workflows.events import Event
from citasks.parts.adopt.workflows.expressions import SECRET, Open, fill, holds, is_unknown
from citasks.parts.adopt.workflows.installs import check_latest_torch
from citasks.parts.adopt.workflows.model import LINTERS, PYTHON_VERSION, TESTS, Job, Repository, Run
from citasks.parts.adopt.workflows.steps import CHANGE_FILTERS, DEEPEST, assume_changes, read_env, take_steps
from citasks.parts.pipelines.triggers import PULL_REQUEST, is_self_hosted

MOST_POINTS = 1_000  # of a matrix, before `exclude`


@dataclass(frozen=True)
class Caller:
    """What a workflow's jobs have from outside: from the event, or from the job that calls it."""

    title: str
    template: Run
    budget: Budget
    secrets: Open = field(default_factory=lambda: Open({}, lambda name: SECRET + name))
    inputs: Mapping[str, Any] = field(default_factory=dict)
    depth: int = 0


def read_jobs(repository: Repository) -> list[Job]:
    found = sorted((repository.top / ".github/workflows").glob("*.y*ml"))
    paths = [f".github/workflows/{file.name}" for file in found if not file.name.startswith("citasks")]
    jobs = []
    workflows = {}
    for path in paths:
        try:
            workflows[path] = read_yaml(repository.top, path)
        except Unreadable as error:
            jobs.append(Job(path.rpartition("/")[2], may_test=True, gaps=[str(error)]))
    texts = "\n".join(read_text(repository.top, path) for path in workflows)
    called = [workflow for path, workflow in workflows.items() if f"./{path}" in texts]
    for path, workflow in workflows.items():
        is_only_called = (
            set(events.read_triggers(workflow)) <= set(events.ON_REQUEST) and f"./{path}" in texts
        )
        if not is_only_called:
            labels = sorted(set(events.find_labels(as_text([workflow, called]))))
            jobs += _read_workflow(repository, path.rpartition("/")[2], workflow, labels)
    return jobs


def _read_workflow(
    repository: Repository, file: str, workflow: Mapping[str, Any], labels: list[str]
) -> list[Job]:
    triggers = events.read_triggers(workflow)
    starts = list(events.list_events(triggers, labels))
    jobs = {
        f"{file}: {name}": Job(f"{file}: {name}", _may_test(f"{file} {name}", job))
        for name, job in as_table(workflow.get("jobs")).items()
    }
    budget = Budget()
    for event in starts:
        if isinstance(event, Event):
            template = Run(repository, "", event, events.read_paths(triggers))
            _read_runs(jobs, workflow, Caller(f"{file}: ", template, budget))
    # A job that calls a workflow is listed as that one's jobs.
    listed = [job for job in jobs.values() if job.gaps or not any(f"{job.title}/" in title for title in jobs)]
    for job in listed:
        job.gaps += [f"no profile can start on {start}" for start in starts if isinstance(start, str)]
        if not job.runs and not job.gaps:
            job.gaps.append("its condition is never met" if starts else "it starts only by hand")
    return listed or [Job(file, may_test=True, gaps=["it has no jobs"])]


def _may_test(name: str, job: object) -> bool:
    calls = as_text([as_table(step).get("run") for step in as_list(as_table(job).get("steps"))])
    is_named_so = TESTS.search(f"{name} {as_table(job).get('uses')}") or re.search("lint|integration", name)
    return bool(is_named_so or TESTS.search(calls) or LINTERS.search(calls))


def _read_runs(jobs: dict[str, Job], workflow: Mapping[str, Any], caller: Caller) -> None:
    tables = {name: as_table(table) for name, table in as_table(workflow.get("jobs")).items()}
    filters = [name for name, table in tables.items() if CHANGE_FILTERS.search(as_text(table))]
    needs = {name: assume_changes() if name in filters else Open({"result": "success"}) for name in tables}
    known = {"github": caller.template.event.github, "inputs": caller.inputs, "secrets": caller.secrets}
    contexts = Open({**known, "needs": needs})
    for name, table in tables.items():
        title = caller.title + name
        job = jobs.setdefault(title, Job(title, _may_test(title, table)))
        conditions = _list_conditions(name, tables)
        gaps = [
            f"the job {other} chooses by the changed files, which the draft does not"
            for other in filters
            if f"needs.{other}.outputs" in as_text(table)
        ]
        gaps += [
            f"it treats the branch {branch} apart, which the draft does not"
            for branch in events.find_other_branches(as_text(table), caller.template.event)
        ]
        template = replace(caller.template, name=name, gaps=caller.template.gaps + gaps)
        template.skips_drafts |= "pull_request.draft" in as_text(conditions)
        try:
            caller.budget.spend()
            contexts["env"] = read_env(workflow.get("env"), contexts)
            points = _list_starts(table, conditions, contexts)
        except Unreadable as error:
            job.gaps.append(str(error))
            continue
        for point in points:
            at_point = Open({**contexts, "matrix": point, "steps": Open({})})
            try:
                caller.budget.spend()
                if "uses" in table:
                    _follow_call(jobs, table, at_point, replace(caller, title=f"{title}/", template=template))
                else:
                    job.runs.append(_read_run(replace(caller, template=template), workflow, table, at_point))
            except Unreadable as error:
                job.gaps.append(str(error))


def _list_conditions(name: str, tables: Mapping[str, Mapping[str, Any]]) -> list[Any]:
    """A job is skipped along with one that it needs, unless its own condition asks about failures."""
    names = [name]
    for listed in names:  # it grows meanwhile
        if not re.search(r"(always|cancelled|failure)\(", as_text(tables[listed].get("if"))):
            needed = map(as_text, as_list(tables[listed].get("needs")))
            names += [other for other in needed if other in tables and other not in names]
    return [tables[listed].get("if") for listed in names]


def _list_starts(table: Mapping[str, Any], conditions: list[Any], contexts: Open) -> list[dict[str, Any]]:
    verdicts = [holds(condition, contexts) for condition in conditions]
    if False in verdicts:
        return []
    if None in verdicts:
        raise Unreadable(f"only a run can judge the condition `{conditions[verdicts.index(None)]}`")
    return list_points(fill(as_table(table.get("strategy")).get("matrix"), contexts))


def list_points(matrix: object) -> list[dict[str, Any]]:
    """Expand `strategy.matrix`. An `include` extends the points that it fits, or else is a new one."""
    table = as_table(matrix)
    if any(isinstance(value, str) and is_unknown(value) for value in (matrix, *table.values())):
        raise Unreadable("only a run can tell its matrix")
    axes = {name: as_list(values) for name, values in table.items() if name not in ("include", "exclude")}
    entries = [as_table(entry) for entry in as_list(table.get("include"))]
    if math.prod(map(len, axes.values())) + len(entries) > MOST_POINTS:
        raise Unreadable(f"its matrix has more than {MOST_POINTS:,} points")
    points = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    points = [
        point for point in points if not any(_has(point, entry) for entry in as_list(table.get("exclude")))
    ]
    original = list(points) if axes else []
    for entry in entries:
        fitting = [
            point for point in original if all(point[key] == entry[key] for key in entry if key in axes)
        ]
        for point in fitting:
            point.update(entry)
        if not fitting:
            points.append(entry)
    return points[1:] if entries and not axes else points


def _has(value: object, wanted: object) -> bool:
    if isinstance(value, dict) and isinstance(wanted, dict):
        return all(_has(value.get(key), item) for key, item in wanted.items())
    return value == wanted


def _follow_call(jobs: dict[str, Job], table: Mapping[str, Any], contexts: Open, caller: Caller) -> None:
    path = as_text(table["uses"])
    workflow = read_yaml(caller.template.repository.top, path) if path.startswith("./") else {}
    if not workflow or caller.depth >= DEEPEST:
        raise Unreadable(f"it calls {path.partition('@')[0]}, which cannot be followed")
    declared = as_table(as_table(events.read_triggers(workflow).get("workflow_call")).get("inputs"))
    inputs = {name: fill(as_table(keys).get("default"), contexts) for name, keys in declared.items()}
    inputs |= as_table(fill(table.get("with"), contexts))
    secrets = Open(as_table(fill(table.get("secrets"), contexts)), caller.secrets.rest)
    _read_runs(jobs, workflow, replace(caller, inputs=inputs, secrets=secrets, depth=caller.depth + 1))


def _read_run(caller: Caller, workflow: Mapping[str, Any], table: Mapping[str, Any], contexts: Open) -> Run:
    template = caller.template
    run = Run(template.repository, template.name, template.event, template.paths, template.skips_drafts)
    run.gaps += template.gaps
    _take_machine(run, fill(table.get("runs-on"), contexts))
    contexts["runner"] = Open({"os": run.runner_variables["RUNNER_OS"]})
    contexts["env"] = contexts["env"] | read_env(as_table(table.get("container")).get("env"), contexts)
    contexts["env"] |= read_env(table.get("env"), contexts)
    _take_container(run, fill(table.get("container"), contexts))
    if table.get("services"):
        run.gaps.append(f"it has the services {', '.join(as_table(table['services']))}")
    if fill(table.get("continue-on-error"), contexts) is True:
        run.settings["advisory"] = True
    defaults = [as_table(as_table(owner.get("defaults")).get("run")) for owner in (workflow, table)]
    folder = as_text(fill((defaults[0] | defaults[1]).get("working-directory"), contexts))
    before_steps = len(run.gaps)
    take_steps(Reader(run, caller.budget), table.get("steps"), contexts, folder or ".")
    run.gaps += [f"it writes {path}" for path in run.written]
    if run.settings.get("publishes"):
        raise Unreadable("it publishes")
    if table.get("environment"):
        raise Unreadable("it has an `environment`, whose approvals and secrets the pipeline lacks")
    step_gaps = run.gaps[before_steps:]
    is_named_so = run.installs_project and TESTS.search(caller.title + run.name)
    is_useful = any(
        is_named_so or command.is_test or LINTERS.search(" ".join(command.words)) for command in run.commands
    )
    if not is_useful or not (run.install or run.installs_project or run.lists or "python" in run.axes):
        telling = [gap for gap in step_gaps if TESTS.search(gap) or LINTERS.search(gap)]
        raise Unreadable([*telling, *step_gaps, "it runs no tests"][0])
    # Half of a job is worth having for its tests, but not for scripts that may need the other half.
    if step_gaps and not any(command.calls_runner for command in run.commands):
        raise Unreadable(step_gaps[0])
    _name_differences(run)
    check_latest_torch(run)
    pinned = read_text(run.repository.top, ".python-version").strip()
    if PYTHON_VERSION.fullmatch(pinned):
        run.axes.setdefault("python", pinned)
    return run


def _name_differences(run: Run) -> None:
    """Name what citasks does in another way than the job, although every step was understood."""
    if run.tested_with - {run.environment}:
        run.gaps.append("it changes its environment after a test, while a cell installs everything first")
    if run.system_packages and (is_self_hosted(run.labels) or "image" in run.settings):
        run.gaps.append("its system packages must be on the machine or in the image beforehand")
    if run.event.name == PULL_REQUEST and is_self_hosted(run.labels):
        run.gaps.append("a fork's pull request fails on its machine, unless you set `self-hosted-forks`")
    testers = [command.words[0] for command in run.commands if command.is_test]
    if "codecov" in run.pipeline and testers and "pytest" not in testers:
        run.gaps.append("Codecov gets only what suites with `coverage = true` measure")


def _take_machine(run: Run, given: object) -> None:
    labels = tuple(map(as_text, as_list(given.get("labels") if isinstance(given, dict) else given)))
    if isinstance(given, dict) and "group" in given:
        labels = (f"group={as_text(given['group'])}", *labels)
    if not labels or is_unknown(labels):
        raise Unreadable("only a run can tell its machine")
    text = " ".join(labels).lower()
    linux = "linux-arm" if re.search(r"\b(arm(64)?|aarch64)\b", text) else "linux"
    run.axes["os"] = next((name for name in ("macos", "windows") if name in text), linux)
    if is_self_hosted(labels) or not re.match(r"ubuntu|\w+-latest$", text):
        run.labels = labels


def _take_container(run: Run, given: object) -> None:
    image = as_text(given.get("image") if isinstance(given, dict) else given).removeprefix("docker://")
    if is_unknown(image):
        raise Unreadable("only a run can tell its image")
    if plain := re.match(r"python:(3\.\d+)", image):
        run.axes["python"] = plain[1]
    elif image:
        run.settings["image"] = image
        options = as_text(as_table(given).get("options"))
        run.has_gpus = "--gpus" in options
        if re.sub(r"--(gpus|shm-size|ipc)[ =]\S+", "", options).strip() or as_table(given).get("volumes"):
            run.gaps.append("its container's `options` and `volumes` are not drafted, except for its GPUs")
        run.gaps.append("its cell gets an environment of its own, without the packages of the image")
