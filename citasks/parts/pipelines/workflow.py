"""Spells a project's workflows for GitHub, from its configuration."""

import json
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from citasks.core.base import host
from citasks.core.base.errors import UsageError
from citasks.core.base.git import repository_of
from citasks.core.config.model import Project
from citasks.parts.pipelines.keys import LABEL, TAG, PipelineKeys, TriggerKeys
from citasks.parts.pipelines.profiles import find_profile
from citasks.parts.pipelines.secrets import list_secrets
from citasks.parts.pipelines.triggers import MERGE_QUEUE, PULL_REQUEST, PUSH, Trigger

TEMPLATES = Path(__file__).parent / "templates"
WIDTH = 80  # yamllint's
ACTIONS = {
    "checkout": "actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1",  # v7.0.1
    "restore": "actions/cache/restore@55cc8345863c7cc4c66a329aec7e433d2d1c52a9",  # v6.1.0
    "save": "actions/cache/save@55cc8345863c7cc4c66a329aec7e433d2d1c52a9",  # v6.1.0
    "upload": "actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a",  # v7
    "download": "actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c",  # v8.0.1
    "python": "actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97",  # v7.0.0
    "codecov": "codecov/codecov-action@fb8b3582c8e4def4969c97caa2f19720cb33a72f",  # v7.0.0
}
IS_DRAFT = "github.event.pull_request.draft"
WINDOWS_PYTHON = (
    "- if: runner.os == 'Windows'",  # whose own Python may be too old, or lack the name python3
    f"  uses: {ACTIONS['python']}",
    "  with:",
    '    python-version: "3.12"',
)
IN_CONTAINER = (
    '[ -z "$MATRIX_CONTAINER" ] ||',
    '  set -- run-container --cell "$MATRIX_CELL" \\',
    '    --shard "$MATRIX_SHARD" --',
)

Lines = Sequence[str]


@dataclass(frozen=True)
class Workflows:
    """The names of a project's workflows. Those of a project in a subfolder have that folder in them."""

    top: Path
    folder: str  # from the repository's top; empty at the top

    @classmethod
    def of(cls, root: Path) -> "Workflows":
        top = repository_of(root)
        folder = host.relative_path(root.resolve(), top.resolve())
        if not re.fullmatch(r"[\w./-]+", folder):
            raise UsageError(
                f"The folder {folder!r} would need quotes in a workflow.",
                "Rename it, so that it has only letters, digits and _.-",
            )
        return cls(top, "" if folder == "." else folder)

    @property
    def slug(self) -> str:
        return "-".join(filter(None, ["citasks", *self.folder.split("/")]))

    @property
    def main(self) -> str:
        return f".github/workflows/{self.slug}.yml"

    @property
    def scheduled(self) -> str:
        return f".github/workflows/{self.slug}.scheduled.yml"

    @property
    def required_check(self) -> str:
        return f"report of {self.folder}" if self.folder else "report"

    def spell(self, project: Project) -> dict[str, str]:
        """Return each file's text by its name. One that the project does not need is empty.

        GitHub turns off a file with a schedule after 60 quiet days, and pull requests must go on.
        The second file cannot call the first, as actionlint and zizmor each refuse the other's way to.
        """
        profiles = [TriggerKeys.of(profile) for profile in project.profiles.values()] or [TriggerKeys()]
        crons = dict.fromkeys(f'- cron: "{keys.schedule}"' for keys in profiles if keys.schedule)
        values = self._list_values(project)
        main = {"name": self.slug, "triggers": list(_list_triggers(project, profiles))}
        scheduled = {"name": f"{self.slug} on schedule", "triggers": _nest("schedule:", list(crons))}
        return {
            self.main: _fill({**values, **main}),
            self.scheduled: _fill({**values, **scheduled}) if crons else "",
        }

    def _list_values(self, project: Project) -> dict[str, str | Lines]:
        pipeline, check = PipelineKeys.of(project).pipeline, self.required_check
        folder = f"{self.folder}/" if self.folder else ""
        on_pull = find_profile(project, Trigger(PULL_REQUEST))
        skips_drafts = bool(on_pull and not TriggerKeys.of(on_pull).drafts)
        has_containers = bool(project.footprint.contained)
        kept = dict.fromkeys(["~/.cache/ccache", *project.footprint.caches, *pipeline.keep])
        return {
            **ACTIONS,
            "slug": self.slug,
            "folder": folder,
            "working_directory": [f"working-directory: {json.dumps(self.folder)}"] if folder else [],
            "plan_condition": [f"if: {_expression(f'!{IS_DRAFT}')}"] if skips_drafts else [],
            "windows_python": WINDOWS_PYTHON if any(cell.os == "windows" for cell in project.cells) else [],
            "kept": [path if path.startswith(("~", "/")) else folder + path for path in kept],
            "in_container": IN_CONTAINER if has_containers else [],
            "variables": [
                *([f"MATRIX_CONTAINER: {_expression('matrix.container')}"] if has_containers else []),
                *map(_give_secret, list_secrets(project)),
            ],
            "report": _name_report(check, skips_drafts or not set(pipeline.branches) <= {"main", "master"}),
            "report_condition": f"always() && !{IS_DRAFT}" if skips_drafts else "always()",
            "publishing": list(_list_publishing_steps(project, folder)),
        }


def _name_report(check: str, may_mislead: bool) -> str:
    """Keep a draft's skipped job, and a push to a pull request's branch, from passing for the check."""
    is_required = f"(github.event.merge_group || github.event.pull_request && !{IS_DRAFT})"
    return _expression(f"{is_required} && '{check}' || 'result'") if may_mislead else check


def _list_triggers(project: Project, profiles: Sequence[TriggerKeys]) -> Iterator[str]:
    events = [event for keys in profiles for event in keys.events]
    on_pull = find_profile(project, Trigger(PULL_REQUEST))
    has_labels = any(event.startswith(LABEL) for event in events)
    if on_pull:
        types = ["labeled", "unlabeled"] if has_labels else []
        types += [] if TriggerKeys.of(on_pull).drafts else ["ready_for_review"]
        yield "pull_request:"
        yield from _spell_list("types", ["opened", "reopened", "synchronize", *types] if types else [])
    elif has_labels:
        raise UsageError(
            "A profile runs on a label, and none on a pull request that lacks it.",
            'Add a profile with on = ["pull-request"]. It may have just `checks`.',
        )
    if on_pull or MERGE_QUEUE in events:
        yield "merge_group:"
    tags = [event.removeprefix(TAG) for event in events if event.startswith(TAG)]
    if PUSH in events or tags:
        yield "push:"
        yield from _spell_list(
            "branches", PipelineKeys.of(project).pipeline.branches if PUSH in events else []
        )
        yield from _spell_list("tags", tags)


def _list_publishing_steps(project: Project, folder: str) -> Iterator[str]:
    pipeline = PipelineKeys.of(project).pipeline
    if pipeline.codecov:
        yield f"- uses: {ACTIONS['codecov']}"
        yield "  with:"
        yield f"    files: {folder}test-reports/coverage.xml"
        yield "    disable_search: true"
        yield f"    token: {_expression('secrets.CODECOV_TOKEN')}"
    if pipeline.slack:
        yield "- if: failure() && github.event_name == 'schedule'"
        yield "  run: python3 -m citasks notify-slack"
        yield "  env:"
        yield f"    SLACK_WEBHOOK: {_expression(f'secrets.{pipeline.slack}')}"


def _give_secret(name: str) -> str:
    """Give a secret only to the jobs for which the matrix lists it."""
    chosen = f"contains(matrix.secrets, '{name}') && secrets.{name} || ''"
    return f"{name}: {_expression(chosen)}"


def _expression(text: str) -> str:
    return "${{ " + text + " }}"


def _spell_list(key: str, values: Iterable[str]) -> Lines:
    return _nest(f"  {key}:", [f"  - {json.dumps(value)}" for value in dict.fromkeys(values)])


def _nest(header: str, lines: Lines) -> Lines:
    return [header, *(f"  {line}" for line in lines)] if lines else []


def _fill(values: Mapping[str, str | Lines]) -> str:
    """Fill in each `%name` and `%{name}`. One that stands alone takes any number of lines."""
    lines = []
    for line in (TEMPLATES / "github.yml").read_text(encoding="utf-8").splitlines():
        if line.lstrip().startswith("%"):
            indent, _, name = line.partition("%")
            lines += [indent + inserted for inserted in values[name]]
        else:
            lines.append(re.sub(r"%\{(\w+)\}|%(\w+)", lambda found: str(values[found[1] or found[2]]), line))
    return "".join(f"{_fold(line)}\n" for line in lines)


def _fold(line: str) -> str:
    """Continue a key's long, unquoted value on further lines."""
    found = re.fullmatch(r'( *(?:- )?)([\w-]+): ([^"].*)', line)
    if len(line) <= WIDTH or not found:
        return line
    indent = " " * (len(found[1]) + 2)
    wrapped = textwrap.wrap(found[3], WIDTH - len(indent), break_long_words=False, break_on_hyphens=False)
    return "\n".join([f"{found[1]}{found[2]}: >-", *(indent + part for part in wrapped)])
