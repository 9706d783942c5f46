"""Reads Poetry's own tables of dependencies, and spells them as standard requirements."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from citasks.core.base.errors import UsageError, did_you_mean
from citasks.core.base.version import release_numbers
from citasks.core.requirements.lines import INDEX, RequirementLine, parse
from citasks.core.requirements.torch_family import FAMILY

Table = Mapping[str, Any]


def group_names(poetry: Table) -> list[str]:
    """Name the groups of `[tool.poetry]`. As in Poetry, the project's own dependencies are `main`."""
    names = [name for name, key in (("main", "dependencies"), ("dev", "dev-dependencies")) if key in poetry]
    groups = poetry.get("group")
    return list(dict.fromkeys([*names, *map(canonicalize_name, groups if isinstance(groups, dict) else ())]))


def groups(file: Path, poetry: Table, names: Sequence[str]) -> list[RequirementLine]:
    """Return the lines of these groups, and of those that they include."""
    lines: list[RequirementLine] = []
    waiting, known = list(names), group_names(poetry)
    for name in waiting:  # it grows meanwhile
        where = f"{file}: Poetry's group {name}"
        if name not in known:
            raise UsageError(f"{file} has no dependency group {name!r}.", did_you_mean(name, known))
        try:
            tables = {str(canonicalize_name(key)): table for key, table in poetry.get("group", {}).items()}
            group = tables.get(name, {})
            included = map(canonicalize_name, group.get("include-groups", ()))
            waiting += [other for other in included if other not in waiting]
            older = poetry.get({"main": "dependencies", "dev": "dev-dependencies"}.get(name, ""), {})
            lines += _spell_dependencies(
                {**older, **group.get("dependencies", {})}, poetry, file.parent, where
            )
        except (AttributeError, IndexError, TypeError, KeyError) as error:
            raise UsageError(f"{where} has the wrong form.", "`poetry check` names the key.") from error
    return lines


def _spell_dependencies(
    dependencies: Table, poetry: Table, folder: Path, where: str
) -> Iterator[RequirementLine]:
    sources = {source["name"].lower(): source.get("url") for source in poetry.get("source", ())}
    for name, value in dependencies.items():
        for choice in value if isinstance(value, list) else [value]:
            entry = {"version": choice} if isinstance(choice, str) else choice
            if name == "python" or entry.get("optional"):
                continue
            extras = f"[{','.join(entry['extras'])}]" if entry.get("extras") else ""
            url, marker = _spell_url(entry, folder), _spell_marker(entry)
            wanted = f" @ {url}" if url else specifier(entry.get("version", "*"))
            line = parse(name + extras + wanted + (marker and f" ; {marker}"), f"{where}, {name}")
            index = sources.get(entry.get("source", "").lower())
            # The cell chooses the build of torch.
            yield replace(line, options=((INDEX, index),)) if index and line.name not in FAMILY else line


def specifier(constraint: str) -> str:
    """Spell a constraint. The standard has no "or", so alternatives give the range that spans them."""
    ranges = list(_parse_alternatives(constraint))
    if len(ranges) == 1:
        return ",".join(sign + version for sign, version in ranges[0])
    starts, ends = [*map(_start, ranges)], [*map(_end, ranges)]
    lower = [">=" + min(starts, key=release_numbers)] if all(starts) else []
    upper = [max(ends, key=lambda end: (release_numbers(end.lstrip("<=")), "=" in end))] if all(ends) else []
    return ",".join([*lower, *upper])


def _start(clauses: Sequence[tuple[str, str]]) -> str:
    """Return the version at which a range starts, or nothing if it is open there."""
    return next((version.removesuffix(".*") for sign, version in clauses if sign[0] in ">="), "")


def _end(clauses: Sequence[tuple[str, str]]) -> str:
    """Return the clause that ends a range, or nothing if it is open there."""
    for sign, version in clauses:
        if sign[0] == "<":
            return sign + version
        if sign == "==":
            return "<" + _next_version(version, version.removesuffix(".*").count("."))
    return ""


def _parse_alternatives(constraint: str) -> Iterator[list[tuple[str, str]]]:
    for alternative in re.split(r"\|+", constraint):
        clauses = []
        for sign, version in re.findall(r"([<>=!~^]*)\s*v?([^\s,<>=!~^]+)", alternative):
            numbers = release_numbers(version.removesuffix(".*"))
            if sign in ("^", "~", "~="):
                first_nonzero = next(
                    (place for place, number in enumerate(numbers) if number), len(numbers) - 1
                )
                fixed = {"^": first_nonzero, "~": min(1, len(numbers) - 1), "~=": max(0, len(numbers) - 2)}
                clauses += [(">=", version.removesuffix(".*")), ("<", _next_version(version, fixed[sign]))]
            elif version != "*":
                clauses.append(("==" if sign in ("", "=") else sign, version))
        yield clauses


def _next_version(version: str, place: int) -> str:
    """Return the first version that differs at this place: 1.3 for 1.2.5 and 1."""
    *kept, last = release_numbers(version.removesuffix(".*"))[: place + 1]
    return ".".join(map(str, (*kept, last + 1)))


def _spell_marker(entry: Table) -> str:
    def clause(sign: str, version: str) -> str:
        return f"python{'_full' if version.count('.') > 1 else ''}_version {sign} '{version}'"

    ranges = _parse_alternatives(entry.get("python", "*"))
    pythons = (" and ".join(clause(sign, version) for sign, version in clauses) for clauses in ranges)
    platform = f"sys_platform == '{entry['platform']}'" if "platform" in entry else ""
    conditions = (" or ".join(pythons), platform, entry.get("markers"))
    return " and ".join(f"({condition})" for condition in conditions if condition)


def _spell_url(entry: Table, folder: Path) -> str:
    if "git" in entry:
        address = re.sub(r"^([\w.-]+@[\w.-]+):", r"ssh://\1/", entry["git"].removeprefix("git+"))
        revision = next((f"@{entry[key]}" for key in ("rev", "tag", "branch") if key in entry), "")
        url = f"git+{address}{revision}"
    else:
        path = entry.get("path") or entry.get("file")
        url = (folder / path).resolve().as_uri() if path else entry.get("url", "")
    return url + (f"#subdirectory={entry['subdirectory']}" if "subdirectory" in entry else "")
