"""Writes a provider's pipeline file at the repository's root, also for a project in a subfolder."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from citasks.core.base import host
from citasks.core.base.errors import UsageError, did_you_mean
from citasks.core.base.git import git, repository_of
from citasks.core.config.load import load
from citasks.core.config.model import Project
from citasks.parts.adopt.edits import Edits, read_if_there
from citasks.parts.pipelines import triggers, workflow_files
from citasks.parts.pipelines.keys import PipelineKeys, TriggerKeys
from citasks.parts.pipelines.secrets import list_secrets
from citasks.parts.pipelines.triggers import PULL_REQUEST, PUSH, SCHEDULE
from citasks.parts.pipelines.workflow import TEMPLATES, Workflows

GITLAB_INCLUDE = "include:\n  - local: .gitlab/citasks-*.yml\n"
NIGHTLY = "17 3 * * *"  # of the templates and the draft; on the hour, GitHub delays or drops scheduled runs
NOT_WRITTEN = "No pipeline file was written."

Change = tuple[str, str]  # a pattern in the template, and its replacement


@dataclass(frozen=True)
class Pipeline:
    file: str
    # The file and the changes for a project in a subfolder.
    # FOLDER stands for its path, and SLUG for that with dashes.
    subfolder_file: str
    changes: tuple[Change, ...]
    to_do: str = ""  # what the user must set up at the provider; {} stands for the file
    # For each event, the change that removes its trigger. It is made if no profile runs on that event.
    without: Mapping[str, Change] = field(default_factory=dict)
    schedule: str = ""  # the pattern of one schedule, if the provider keeps them in the file
    required_check: str = "its job `report`"


PIPELINES = {
    "azure": Pipeline(
        "azure-pipelines.yml",
        "azure-pipelines-SLUG.yml",
        (
            (
                r"^ +(displayName: (Run|Pack|Unpack|Merge) .*|name: plan)",
                r"\g<0>\n        workingDirectory: FOLDER",
            ),
            (r"(PathtoPublish|testResultsFiles): (?=test-reports)", r"\g<0>FOLDER/"),
        ),
        "In Azure DevOps, create a pipeline from {}.",
        without={
            PULL_REQUEST: (r"^pr:\n(  .*\n)+", r"pr: none\n"),
            PUSH: (r"^trigger: .*", "trigger: none"),
            SCHEDULE: (r"^schedules:\n", ""),
        },
        schedule=r"^  - cron: .*\n(    .*\n)+",
    ),
    "gitlab": Pipeline(
        ".gitlab-ci.yml",
        ".gitlab/citasks-SLUG.yml",
        (
            (r"^  script:", r"\g<0>\n    - cd FOLDER"),
            (r"(?:(?<=\[)|(?<=: ))(test-reports|matrix\.yml|\.nox)|(?<=DIR/)\.nox", r"FOLDER/\g<0>"),
            (r"citasks-(?=history)", r"\g<0>SLUG-"),
            (r"^(plan|fan-out|tests|report)(?=:)|(?<=job: )plan", r"\g<0>-SLUG"),
            (r"--provider gitlab", r"\g<0> --folder FOLDER"),
            (r"local: .*", "local: .gitlab/citasks-SLUG.yml"),
        ),
        without={
            PULL_REQUEST: (r"^    - if: \$CI_MERGE_REQUEST_ID\n(      .*\n)+", ""),
            PUSH: (r'^    - if: .* == "push".*\n', ""),
        },
        required_check="the whole pipeline",
    ),
    "buildkite": Pipeline(
        ".buildkite/pipeline.yml",
        ".buildkite/pipeline-SLUG.yml",
        (
            (r"test-reports/", r"FOLDER/\g<0>"),
            (r"- python3", r"- cd FOLDER\n      \g<0>"),
            (r"--provider buildkite", r"\g<0> --folder FOLDER"),
        ),
        "In Buildkite, create a pipeline whose step is `buildkite-agent pipeline upload {}`.",
        required_check="the whole pipeline",
    ),
    "jenkins": Pipeline(
        "Jenkinsfile",
        "Jenkinsfile.SLUG",
        ((r"(?<=')python3", r"cd FOLDER && \g<0>"), (r"(?<=')test-reports", r"FOLDER/\g<0>")),
        "In Jenkins, create a job whose script path is {}.",
        without={SCHEDULE: (r"^schedule\.add.*\n", "")},
        schedule=r"\\n" + re.escape(NIGHTLY),
        required_check="the whole pipeline",
    ),
    "circleci": Pipeline(
        ".circleci/config.yml",
        ".circleci/config.yml",
        (
            (r"^( +)python3 -m citasks matrix", r"\1cd FOLDER\n\g<0>"),
            (r"(?<=run: )python3", r"cd FOLDER && \g<0>"),
            (r"(?<=: )test-reports", r"FOLDER/\g<0>"),
        ),
    ),
}


def check_provider(provider: str) -> None:
    known = ["github", *PIPELINES]
    if provider and provider not in known:
        raise UsageError(f"There is no pipeline file for {provider!r}.", did_you_mean(provider, known))


def write_pipeline(edits: Edits, provider: str) -> str:
    """Write the provider's file unless it exists, and return a line that says what to do with it next."""
    try:
        project = load(edits.root, required=False)
        if provider == "github":
            return _write_workflows(edits, project)
    except UsageError as error:
        edits.ask(f"{NOT_WRITTEN} Mend the configuration, and run init again:", str(error))
        return NOT_WRITTEN
    if unhonoured := _list_keys_for_github(project):
        edits.ask(
            f"The file for {provider} does not honour these. Add them to it by hand:", "\n".join(unhonoured)
        )
    return _write_from_template(edits, provider, project)


def _write_workflows(edits: Edits, project: Project) -> str:
    workflows = Workflows.of(edits.root)
    texts = workflows.spell(project)
    for name, text in texts.items():
        path = workflows.top / name
        if text and not path.exists():
            edits.create(host.relative_path(path.resolve(), edits.root.resolve()), workflow_files.sign(text))
        elif not workflow_files.is_current(path, text):
            edits.ask(f"Your {name} was kept. Bring it up to date with:", workflow_files.COMMAND)
        elif text:
            edits.tell(f"keep {name} as it is")
    names = " and ".join(name for name, text in texts.items() if text)
    return f"Commit and push {names}. Then make its job `{workflows.required_check}` the required check."


def _list_keys_for_github(project: Project) -> list[str]:
    """List what the configuration asks of a pipeline, and only the workflow for GitHub does."""
    pipeline, usual = PipelineKeys.of(project).pipeline, PipelineKeys().pipeline
    found = [f"pipeline.{key}" for key, value in vars(pipeline).items() if value != getattr(usual, key)]
    for name, profile in project.profiles.items():
        keys = TriggerKeys.of(profile)
        found += [
            f"profiles.{name}.on: {event}" for event in keys.on or () if event not in (PULL_REQUEST, PUSH)
        ]
        found += [] if keys.drafts else [f"profiles.{name}.drafts"]
    found += [f"the secret {name}" for name in list_secrets(project)]
    return found + (["container"] if project.footprint.contained else [])


def _write_from_template(edits: Edits, provider: str, project: Project) -> str:
    pipeline = PIPELINES[provider]
    template = next(TEMPLATES.glob(f"{provider}.*"))
    text = template.read_text(encoding="utf-8")
    default = git(edits.root, "symbolic-ref", "--short", "refs/remotes/origin/HEAD").strip().partition("/")[2]
    if re.fullmatch(r"[\w./-]+", default) and default != "master":
        text = re.sub(r"\bmain\b", default, text)
    top = repository_of(edits.root)
    crons = [NIGHTLY]
    if project.cells:  # otherwise the draft is yet to be written, and the template has its triggers
        profiles = [TriggerKeys.of(profile) for profile in project.profiles.values()]
        crons = list(dict.fromkeys(profile.schedule for profile in profiles if profile.schedule))
        text = _fit_to_profiles(pipeline, text, crons, profiles)
    if crons and not pipeline.schedule:
        edits.ask(f"On {provider}, schedules are among the project's settings. Add:", "\n".join(crons))
    folder = host.relative_path(edits.root.resolve(), top.resolve())
    if not re.fullmatch(r"[\w./-]+", folder):
        edits.ask(f"No pipeline file was written: {folder!r} would need quotes in it. Adapt:", str(template))
        return NOT_WRITTEN
    name = pipeline.file if folder == "." else _fill_in_folder(pipeline.subfolder_file, folder)
    if folder != ".":
        _write_for_subfolder(edits, provider, text, folder)
    elif not (edits.root / name).exists():
        edits.create(name, text)
    elif "citasks" in edits.read(name):
        edits.tell(f"keep {name} as it is")
    else:
        edits.ask(f"Your {name} was kept. Merge into it, or replace it with:", text)
    if pipeline.schedule:
        _ask_for_missing_schedules(edits, name, read_if_there(top / name), crons)
    to_commit = f"{name} and {pipeline.file}" if provider == "gitlab" and folder != "." else name
    steps = (
        f"Commit and push {to_commit}.",
        pipeline.to_do.format(name) if folder == "." else "",  # a subfolder has it as a to-do
        f"Then make {pipeline.required_check} the required check.",
    )
    return " ".join(filter(None, steps))


def _ask_for_missing_schedules(edits: Edits, name: str, text: str, crons: list[str]) -> None:
    # The whole line must be there: "0 3 * * *" also occurs in "30 3 * * *".
    missing = [cron for cron in crons if not re.search(rf"(?<![\d*,/-]){re.escape(cron)}(?![\d*,/-])", text)]
    if missing and "citasks" in text:
        edits.ask(
            f"Your {name} does not start these schedules of the profiles. Add them:", "\n".join(missing)
        )


def _fit_to_profiles(
    pipeline: Pipeline, text: str, crons: list[str], profiles: Collection[TriggerKeys]
) -> str:
    events = {event for keys in profiles for event in keys.events} if profiles else {PULL_REQUEST, PUSH}
    for event, (pattern, replacement) in pipeline.without.items():
        if event not in events:
            text = re.sub(pattern, replacement, text, flags=re.MULTILINE)
    nightly = re.search(pipeline.schedule, text, re.MULTILINE) if pipeline.schedule else None
    if nightly:
        text = text.replace(nightly[0], "".join(nightly[0].replace(NIGHTLY, cron) for cron in crons))
    # Azure authorizes pools before it knows the matrix.
    machines = (labels for keys in profiles for _, labels in keys.runs_on if triggers.is_self_hosted(labels))
    pools = "".join(f', "{label}"' for label in dict.fromkeys(labels[0] for labels in machines))
    return re.sub(r"(?m)^ +pools: \[[^]]*", lambda listed: listed[0] + pools, text)


def _fill_in_folder(form: str, folder: str) -> str:
    return re.sub(
        "FOLDER|SLUG", lambda word: folder if word[0] == "FOLDER" else folder.replace("/", "-"), form
    )


def _write_for_subfolder(edits: Edits, provider: str, text: str, folder: str) -> None:
    pipeline = PIPELINES[provider]
    up = "../" * len(Path(folder).parts)
    for pattern, replacement in (*pipeline.changes, (" in pyproject", " in FOLDER/pyproject")):
        text = re.sub(pattern, _fill_in_folder(replacement, folder), text, flags=re.MULTILINE)
    name = _fill_in_folder(pipeline.subfolder_file, folder)
    if not (edits.root / up / name).exists():
        edits.create(up + name, text)
        if pipeline.to_do:
            edits.ask(pipeline.to_do.format(name), "")
    elif re.search(rf"(?<![\w./-]){re.escape(folder)}/test-reports", edits.read(up + name)):
        edits.tell(f"keep {up}{name} as it is")
    else:
        edits.ask(f"Your {name} was kept. Merge into it, with job names of their own:", text)
    if provider == "gitlab" and not (edits.root / up / pipeline.file).exists():
        edits.create(up + pipeline.file, GITLAB_INCLUDE)
    elif provider == "gitlab" and ".gitlab/citasks-" not in edits.read(up + pipeline.file):
        edits.ask(
            f"Your {pipeline.file} was kept. The new file's `workflow` applies to your jobs too, "
            "unless you have your own. Add the stages plan, test and report, and:",
            GITLAB_INCLUDE,
        )
