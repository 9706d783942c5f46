"""Reads requirements in a pyproject.toml: dependencies, extras, dependency groups and those of the build."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from citasks.core.base.errors import UsageError, did_you_mean
from citasks.core.base.files import read_toml
from citasks.core.requirements import poetry
from citasks.core.requirements.lines import RequirementLine, parse

MOST_ENTRIES = 20_000
DEEPEST_GROUP = 50


def dependencies(file: Path, extras: Sequence[str] = ()) -> list[RequirementLine]:
    project = read_table(file, "project")
    lines = read_lines(project.get("dependencies", []), f"{file}: project.dependencies")
    if "dependencies" not in project:
        tool = read_table(file, "tool", "poetry")
        if "dependencies" in tool:
            lines = poetry.groups(file, tool, ["main"])
    optional = read_table(file, "project", "optional-dependencies")
    own_name = canonicalize_name(str(project.get("name", "")))
    waiting, seen = [(canonicalize_name(extra), "") for extra in extras], set()
    for wanted in waiting:  # it grows meanwhile
        extra, marker = wanted
        if len(waiting) + len(lines) > MOST_ENTRIES:
            raise UsageError(
                f"{file}: the extras come to more than {MOST_ENTRIES:,} entries.", "Flatten them."
            )
        if wanted in seen:
            continue
        seen.add(wanted)
        entries = _look_up(optional, extra, f"{file} has no extra")
        for line in read_lines(entries, f"{file}: project.optional-dependencies.{extra}"):
            if line.name == own_name:
                waiting += [(canonicalize_name(other), line.marker or marker) for other in line.extras]
            else:
                lines.append(_only_if(line, marker))
    return lines


def groups(file: Path, names: Sequence[str]) -> list[RequirementLine]:
    """Return the lines of these groups, the standard's or Poetry's, with their includes followed."""
    if not names:
        return []
    standard = [*map(canonicalize_name, read_table(file, "dependency-groups"))]
    tool, wanted = read_table(file, "tool", "poetry"), [*map(canonicalize_name, names)]
    of_uv = read_table(file, "tool", "uv").get("dev-dependencies")  # its older spelling of the group `dev`
    known = dict.fromkeys([*standard, *poetry.group_names(tool), *(["dev"] if of_uv is not None else ())])
    for name in wanted:
        _look_up(known, name, f"{file} has no dependency group")
    return [
        *_read_standard_groups(file, [name for name in wanted if name in standard]),
        *poetry.groups(
            file, tool, [name for name in wanted if name not in standard and name in poetry.group_names(tool)]
        ),
        *read_lines(of_uv if of_uv and "dev" in wanted else [], f"{file}: tool.uv.dev-dependencies"),
    ]


def pythons_of_groups(file: Path, names: Sequence[str]) -> dict[str, str]:
    """Return the `requires-python` that [tool.uv] gives these groups, and those that they include."""
    if not names:
        return {}
    groups: dict[str, Any] = {
        canonicalize_name(name): entries for name, entries in read_table(file, "dependency-groups").items()
    }
    wanted = [canonicalize_name(name) for name in names]
    for name in wanted:  # it grows meanwhile
        includes = [entry["include-group"] for entry in groups.get(name, ()) if isinstance(entry, dict)]
        wanted += {*map(canonicalize_name, includes)} - {*wanted}
    return {
        name: str(read_table(file, "tool", "uv", "dependency-groups", name).get("requires-python", ""))
        for name in read_table(file, "tool", "uv", "dependency-groups")
        if canonicalize_name(name) in wanted
    }


def _read_standard_groups(file: Path, names: Sequence[str]) -> list[RequirementLine]:
    """Read `[dependency-groups]`.

    `packaging` refuses what pip and uv take, such as a path or `torch>=1.8.*`. So it gets a numbered
    stand-in for each line, and we parse the lines that it picks.
    """
    if not names:
        return []
    from packaging import dependency_groups, errors

    written: dict[str, tuple[object, str]] = {}

    def stand_in(entry: object, where: str) -> Any:
        if isinstance(entry, dict):
            return entry
        name = f"line{len(written)}"
        written[name] = entry, where
        return name

    where, table = f"{file}: dependency-groups", read_table(file, "dependency-groups")
    for name in names:
        _require_list(
            _look_up(table, canonicalize_name(name), f"{file} has no dependency group"), f"{where}.{name}"
        )
    _check_extent(table, names, where)
    numbered = {
        name: [stand_in(entry, f"{where}.{name}[{index}]") for index, entry in enumerate(entries)]
        if isinstance(entries, list)
        else entries
        for name, entries in table.items()
    }
    try:
        return [
            _read_line(*written[picked])
            for picked in dependency_groups.resolve_dependency_groups(numbered, *names)
        ]
    except errors.ExceptionGroup as faults:
        fault = faults.exceptions[0]
        if isinstance(fault, dependency_groups.CyclicDependencyGroup):
            circle = " -> ".join(map(canonicalize_name, (fault.group, fault.include_group)))
            raise UsageError(f"{where}: the groups go in a circle: {circle}.", "Remove one link.") from None
        raise UsageError(f"{where}: {str(fault).rstrip('.')}.", "Correct that group.") from None


def _check_extent(table: Mapping[str, Any], names: Sequence[str], where: str) -> None:
    """Refuse groups whose includes multiply or nest without end, which `packaging` would follow."""
    known: dict[str, Any] = {canonicalize_name(name): entries for name, entries in table.items()}
    chains: list[tuple[str, ...]] = [(canonicalize_name(name),) for name in names]
    count = 0
    for chain in chains:  # it grows meanwhile
        entries = known.get(chain[-1])
        if not isinstance(entries, list) or chain[-1] in chain[:-1]:
            entries = []
        for entry in entries:
            count += 1
            if isinstance(entry, dict):
                chains.append((*chain, canonicalize_name(str(entry.get("include-group")))))
        if count > MOST_ENTRIES or len(chain) > DEEPEST_GROUP:
            limits = f"{MOST_ENTRIES:,} entries or {DEEPEST_GROUP} levels"
            raise UsageError(f"{where}: the groups come to more than {limits}.", "Include each group once.")


def build_requirements(file: Path) -> list[RequirementLine]:
    system = read_table(file, "build-system") if file.is_file() else {}
    requires = system.get("requires", ["setuptools", "wheel"])
    return read_lines(requires, f"{file}: build-system.requires")


def name_of(folder: Path) -> str:
    """Return the name that a folder's pyproject.toml gives its project, if it gives one."""
    file = folder / "pyproject.toml"
    return canonicalize_name(str(read_table(file, "project").get("name", ""))) if file.is_file() else ""


def _only_if(line: RequirementLine, marker: str) -> RequirementLine:
    if not marker:
        return line
    both = f"({line.marker}) and ({marker})" if line.marker else marker
    return replace(line, text=f"{line.text.partition(';')[0].rstrip()} ; {both}", marker=both)


def _look_up(table: Mapping[str, Any], name: str, failure: str) -> object:
    known: dict[str, object] = {canonicalize_name(key): value for key, value in table.items()}
    if name not in known:
        raise UsageError(f"{failure} {name!r}.", did_you_mean(name, known))
    return known[name]


def read_table(file: Path, *keys: str) -> Mapping[str, Any]:
    if not file.is_file():
        raise UsageError(f"There is no file {file}.", "Correct the path.")
    table = read_toml(file)
    for key in keys:
        table = table.get(key, {})
        if not isinstance(table, dict):
            raise UsageError(f"{file}: {key} is not a table.", "Correct it.")
    return table


def read_lines(entries: object, where: str) -> list[RequirementLine]:
    return [
        _read_line(entry, f"{where}[{index}]") for index, entry in enumerate(_require_list(entries, where))
    ]


def _require_list(entries: object, where: str) -> list[object]:
    if not isinstance(entries, list):
        raise UsageError(f"{where} is not a list.", 'Write a list of requirements: ["numpy>=1.17"].')
    return entries


def _read_line(entry: object, where: str) -> RequirementLine:
    if not isinstance(entry, str):
        raise UsageError(f"{where} is not a string.", 'Write a requirement such as "numpy>=1.17".')
    return parse(entry, where)
