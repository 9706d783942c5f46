"""Finds `[tool.citasks]`, reads it, and checks that every name in it leads somewhere."""

import dataclasses
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from citasks import files, masking
from citasks.config import matrix, placeholders, schema
from citasks.config.hosts import Data, Hardware, Mount
from citasks.config.known_failures import KnownFailure
from citasks.config.model import Project
from citasks.config.profiles import AUTO, Profile, selects
from citasks.config.remote import Container, Slurm
from citasks.config.schema import ALL, Count, Invalid, NamesOrAll
from citasks.config.settings import Settings
from citasks.config.suites import Check, Suite
from citasks.errors import UPGRADE, UsageError, did_you_mean

T = TypeVar("T")

FORMAT = 1
PATH = "tool.citasks"
RESERVED_SUITES = ("setup", "steps")

NAMED_TABLES = {"suites": Suite, "checks": Check, "data": Data, "mounts": Mount, "profiles": Profile}
PROJECT_KEYS = {
    "hardware": Hardware,
    "container": Container,
    "slurm": Slurm,
    "secrets": tuple[str, ...],
    "durations": str,
    "known-failures": tuple[KnownFailure, ...],
}


def load(root: Path, *, required: bool = True) -> Project:
    """Load the project in `root`. Unless `required`, a folder with no configuration is an empty project."""
    masking.add_variables(os.environ)
    root = root.resolve()
    file = root / "pyproject.toml"
    tools = files.read_toml(file).get("tool") if file.is_file() else None
    if isinstance(tools, dict) and "citasks" in tools:
        try:
            project = parse(root, tools["citasks"])
        except UsageError as error:
            raise UsageError(f"{file}: {error.cause}", error.next_step) from None
        _mask_secrets(project)
        return project
    if required:
        raise UsageError(f"There is no [{PATH}] table in {file}.", "Run `citasks init` to draft one.")
    return Project(root)


def parse(root: Path, table: object) -> Project:
    table = schema.as_table(table, PATH)
    if schema.convert(Count, table.get("format", FORMAT), f"{PATH}.format") > FORMAT:
        raise Invalid(f"{PATH}.format", f"this citasks reads up to {FORMAT}.", UPGRADE)
    setting_keys = schema.keys(Settings)
    schema.refuse_unknown(table, ["format", "matrix", *setting_keys, *NAMED_TABLES, *PROJECT_KEYS], PATH)
    base = {key: value for key, value in table.items() if key in setting_keys}
    parts: dict[str, Any] = {key: _named(kind, table.get(key, {}), key) for key, kind in NAMED_TABLES.items()}
    for key, kind in PROJECT_KEYS.items():
        if key in table:
            parts[key.replace("-", "_")] = schema.convert(kind, table[key], f"{PATH}.{key}")
    parts["checks"] = {
        name: placeholders.fill(
            check, {"project": str(root), "python": check.python or matrix.driver_python()}
        )
        for name, check in parts["checks"].items()
    }
    project = Project(root, schema.read(Settings, base, PATH), **parts)
    project = dataclasses.replace(project, suites=_linked_suites(project))
    matrix.check_suite_names(project, project.settings, PATH)
    cells = matrix.expand(project, base, table.get("matrix") or {}, f"{PATH}.matrix")
    project = dataclasses.replace(project, cells=cells)
    for index, known in enumerate(project.known_failures):
        check_selectors(project, known.cells, f"{PATH}.known-failures[{index}].cells")
    profiles = {name: _linked_profile(project, each) for name, each in project.profiles.items()}
    return dataclasses.replace(project, profiles=profiles)


def _named(kind: type[T], tables: object, key: str) -> dict[str, T]:
    found = {}
    for name, table in schema.as_table(tables, f"{PATH}.{key}").items():
        path = f"{PATH}.{key}.{name}"
        if not re.fullmatch(r"\w[\w-]{0,63}", name):
            raise Invalid(path, "this name becomes a folder's.", "Use up to 64 letters, digits, _ and -.")
        if kind is Suite and name in RESERVED_SUITES:
            raise Invalid(path, "the report uses this name for citasks' own steps.", "Choose another.")
        if kind is Profile and name == AUTO:
            raise Invalid(
                path, "this name stands for the profile of a pipeline's trigger.", "Choose another."
            )
        found[name] = schema.read(kind, table, path, name=name)
    return found


def _linked_suites(project: Project) -> dict[str, Suite]:
    """Return the suites in running order, each listing all the data and mounts that it needs."""
    claimed = {name for suite in project.suites.values() for name in suite.data or ()}
    unclaimed = tuple(name for name in project.data if name not in claimed)
    linked = {}
    for suite in project.suites.values():
        data = unclaimed if suite.data is None else suite.data
        links = {"data": list(data), "mounts": list(suite.mounts), "needs": list(suite.needs)}
        for placeholder in placeholders.used_in(suite):
            key, _, name = placeholder.partition(".")
            if name and key in ("data", "mounts") and name not in links[key]:
                links[key].append(name)
        known: dict[str, Mapping[str, object]] = {
            "data": project.data,
            "mounts": project.mounts,
            "needs": project.suites,
        }
        for key, names in links.items():
            for name in (name for name in names if name not in known[key]):
                path = f"{PATH}.suites.{suite.name}.{key}"
                raise Invalid(path, f"nothing is named {name!r}.", did_you_mean(name, known[key]))
        linked[suite.name] = dataclasses.replace(
            suite, data=tuple(links["data"]), mounts=tuple(links["mounts"])
        )
    return _in_running_order(linked)


def _in_running_order(suites: Mapping[str, Suite]) -> dict[str, Suite]:
    ordered: dict[str, Suite] = {}
    while waiting := [suite for suite in suites.values() if suite.name not in ordered]:
        ready = next((suite for suite in waiting if all(name in ordered for name in suite.needs)), None)
        if ready is None:
            names = ", ".join(suite.name for suite in waiting)
            raise Invalid(f"{PATH}.suites", f"`needs` goes in a circle among {names}.", "Remove one link.")
        ordered[ready.name] = ready
    return ordered


def _linked_profile(project: Project, profile: Profile) -> Profile:
    """Return the profile with its cells and checks as plain names."""
    path = f"{PATH}.profiles.{profile.name}"
    checks = tuple(project.checks) if profile.checks == ALL else profile.checks
    for key, names, known in (("suites", profile.suites, project.suites), ("checks", checks, project.checks)):
        for name in (name for name in names or () if name not in known):
            raise Invalid(f"{path}.{key}", f"nothing is named {name!r}.", did_you_mean(name, known))
    for name in profile.suites or ():
        for needed in set(project.suites[name].needs) - set(profile.suites or ()):
            raise Invalid(f"{path}.suites", f"{name} needs {needed}, which is not listed.", "Add it.")
    check_selectors(project, profile.cells or (), f"{path}.cells")
    check_selectors(project, [cells for cells, _ in profile.runs_on], f"{path}.runs-on")
    named = [cell for cell in project.cells if any(selects(each, cell) for each in profile.cells or ())]
    chosen = project.default_cells if profile.cells is None else named
    cells = [cell for cell in chosen if profile.suites_of(cell) or not profile.suites]
    if profile.cells == () and not checks:
        raise Invalid(f"{path}.cells", "with no checks, an empty list would run nothing.", "Name a cell.")
    if not cells and profile.cells != ():
        raise Invalid(path, "it has no cell that runs one of its suites.", "Check `cells` and `only-suites`.")
    for name in set(profile.suites or ()) - {name for cell in cells for name in profile.suites_of(cell)}:
        raise Invalid(f"{path}.suites", f"none of its cells runs {name}.", "Check `cells` and `only-suites`.")
    return dataclasses.replace(profile, cells=tuple(cell.name for cell in cells), checks=NamesOrAll(checks))


def check_selectors(project: Project, selectors: Iterable[str], path: str) -> None:
    for selector in selectors:
        if not any(selects(selector, cell) for cell in project.cells):
            known = dict.fromkeys(each for cell in project.cells for each in (cell.name, *cell.tags))
            raise Invalid(path, f"{selector!r} matches no cell.", did_you_mean(selector, known))


def _mask_secrets(project: Project) -> None:
    passed_on = project.container.secrets if project.container else ()
    of_suites = (name for suite in project.suites.values() for name in suite.secrets)
    for variable in (*project.withheld, *project.secrets, *passed_on, *of_suites):
        value = os.environ.get(variable, "")
        if not masking.is_unexpanded(value):
            masking.add_secret(value, variable)
            masking.add_credentials(value)
    for cell in project.cells:
        for env in (cell.settings.env, *(suite.env for suite in cell.suites)):
            masking.add_variables(env)
    for env in (project.settings.env, project.container.env if project.container else {}):
        masking.add_variables(env)
