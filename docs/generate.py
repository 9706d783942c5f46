"""Rewrites the JSON schema, and the tables of the reference's pages. Run it as `python -m docs.generate`."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from citasks.config import json_schema
from citasks.config.json_schema import TAKES_PARAMETERS, Schema
from citasks.core.config import points
from citasks.tasks import namespace

ROOT = Path(__file__).parent.parent
# A page names the table that belongs between a pair of these comments.
MARKED_TABLE = re.compile(r"(<!--generated:([\w-]+)-->\n).*?(<!--end-->)", re.DOTALL)

# The keys of `[tool.citasks]` that are in neither list, and have no section, are those of environments.
REQUIREMENT_KEYS = ("requirements", "install", "extras", "groups", "lock", "drop", "pin", "resolve", "as-of")
OTHER_KEYS = ("advisory", "only-suites", "default", "reset", "image", "secrets", "durations", "format")
# Any other table of keys becomes dotted rows of its owner.
SECTIONS = (
    *("matrix", "suites", "checks", "profiles", "pipeline", "data", "mounts"),
    *("hardware", "container", "slurm", "known-failures"),
)
TYPE_NAMES = {"string": "text", "integer": "number", "array": "list", "object": "table"}

# Each task's page and example. tests/release runs the examples, once they are released.
TASKS = {
    "init": ("adopting.md", "--provider github"),
    "plan": ("environments.md", "--cell py3.8-torch1.11"),
    "exec": ("debugging.md", "--suite special -- python train.py"),
    "bisect": ("bisect.md", "--good 2026-03-01"),
    "bundle": ("offline.md", "--output ../bundle"),
    "run-suite": ("suites.md", "special --python .venv/bin/python -- -k ddp"),
    "adjust-requirements": ("environments.md#requirements", "requirements.txt --drop horovod --torch 1.11"),
    "prune-cache": ("concepts.md#the-cache", "--max-size 20"),
    "fetch-data": ("data.md#downloads", "--name legacy"),
    "mount-data": ("data.md#mounts", "--dry-run"),
    "unmount-data": ("data.md#mounts", "--name mnist"),
    "devices": ("data.md#devices", "--json"),
    "reset-gpus": ("data.md#devices", "--device 1 --dry-run"),
    "reset-ipus": ("data.md#devices", "--dry-run"),
    "merge-reports": ("reports.md", "--source 'jobs/**/*.xml'"),
    "compare-curve": ("curves.md", "--actual new.csv --baseline old.csv --tolerance 0.05"),
    "pipeline": ("ci.md#the-workflow-for-github", "--check"),
    "notify-slack": ("ci.md#the-workflow-for-github", ""),
    "matrix": ("ci.md#other-providers", "--provider github --shards 2"),
    "build-image": ("containers.md", "--no-push"),
    "prune-images": ("containers.md", "--keep 20 --delete"),
    "run-container": ("containers.md", "--cell py3.8-torch1.11"),
    "submit-slurm": ("slurm.md", "--shards 4"),
}


def render_files() -> dict[Path, str]:
    """Return what each of the files should hold."""
    tables = {name: _render_keys(keys) for name, keys in list_sections().items()}
    tables["tasks"] = _render_table(("task", "example", "what it does", "options"), _list_task_rows())
    texts = {ROOT / "citasks/resources/schema.json": json_schema.render()}
    for page in (ROOT / "docs/configuration.md", ROOT / "docs/commands.md"):
        texts[page] = MARKED_TABLE.sub(
            lambda found: f"{found[1]}\n{tables.pop(found[2])}\n{found[3]}", page.read_text("utf-8")
        )
    if tables:
        raise SystemExit(f"No page has a place for these tables: {', '.join(tables)}.")
    return texts


def list_sections() -> dict[str, dict[str, Schema]]:
    """Divide all keys among the sections of configuration.md, each key with its rule from the schema."""
    whole = json.loads(json_schema.render())
    block = whole["definitions"].pop("matrix-block")["properties"]
    project = whole["properties"]["tool"]["properties"]["citasks"]["properties"] | whole["definitions"]
    sections = {name: _list_keys(project.pop(name)) for name in SECTIONS}
    sections["matrix"] = {key: block[key] for key in points.KEYS}
    sections["curve"] = _list_keys(sections["suites"]["curve"])
    sections["suites"]["curve"].pop("properties")
    sections["requirements"] = {key: project.pop(key) for key in REQUIREMENT_KEYS}
    sections["other"] = {key: project.pop(key) for key in OTHER_KEYS}
    sections["environment"] = project
    return {name: dict(_flatten_keys(keys)) for name, keys in sections.items()}


def _list_keys(rule: Schema) -> dict[str, Schema]:
    """Find the keys of a table, of each of several named tables, or of each of a list of blocks."""
    table = rule.get("additionalProperties") or rule.get("anyOf", [rule])[0]
    required = table.get("required", ())
    return {key: {**own, "is_required": key in required} for key, own in table.get("properties", {}).items()}


def _flatten_keys(keys: dict[str, Schema]) -> Iterator[tuple[str, Schema]]:
    for key, rule in keys.items():
        if "properties" in rule:
            yield from ((f"{key}.{inner}", own) for inner, own in _list_keys(rule).items())
        else:
            yield key, rule


def _render_keys(keys: dict[str, Schema]) -> str:
    rows = []
    for key, rule in keys.items():
        mark = "†" if TAKES_PARAMETERS in rule else ""
        rows.append((f"`{key}`{mark}", _show_default(rule), rule["description"]))
    return _render_table(("key", "default", "meaning"), rows)


def _show_default(rule: Schema) -> str:
    if "default" in rule:
        return f"`{json.dumps(rule['default'])}`"
    choices = ", ".join(rule.get("enum", ()))
    kind = f"*{choices or _name_type(rule)}*"
    return f"required {kind}" if rule.get("is_required") else kind


def _name_type(rule: Schema) -> str:
    """Name the fullest form that a value may have, which the schema lists last."""
    if "anyOf" in rule:
        return _name_type([form for form in rule["anyOf"] if "const" not in form][-1])
    kind: str = rule["type"] if isinstance(rule["type"], str) else rule["type"][-1]
    return str(rule.get("title", TYPE_NAMES.get(kind, kind)))


def _list_task_rows() -> Iterator[tuple[str, ...]]:
    tasks = namespace(ROOT)
    if unlisted := set(tasks.task_names) - set(TASKS):
        raise SystemExit(f"Give these tasks a page and an example in TASKS: {', '.join(unlisted)}.")
    for name, (page, arguments) in TASKS.items():
        example = f"{name} {arguments}".strip()
        options = (argument.name.strip("_").replace("_", "-") for argument in tasks[name].get_arguments())
        flags = " ".join(f"`--{option}`" for option in options)
        yield f"[`{name}`]({page})", f"`{example}`", tasks[name].__doc__ or "", flags


def _render_table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    first, *others = (f"| {' | '.join(row)} |\n" for row in (head, *rows))
    return "".join([first, "|---" * len(head), "|\n", *others])


if __name__ == "__main__":
    for path, text in render_files().items():
        path.write_text(text, "utf-8", newline="\n")
