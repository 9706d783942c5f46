"""Finds `[tool.citasks]`, reads it, and checks that every name in it leads somewhere."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from citasks.core.base import files, masking
from citasks.core.base.errors import UPGRADE, UsageError, did_you_mean
from citasks.core.config import matrix, placeholders, schema
from citasks.core.config.model import Cell, Project
from citasks.core.config.profiles import Profile, selects
from citasks.core.config.schema import ALL, Count, Invalid, NamesOrAll
from citasks.core.config.settings import Settings
from citasks.core.config.suites import Check, Suite
from citasks.core.part import missing_owners, part_keys, parts

FORMAT = 1
PATH = "tool.citasks"
RESERVED_SUITES = ("setup", "steps")
PLAIN_KEYS = {"secrets": tuple[str, ...], "durations": str}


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
    return _linked(Project(root))


def parse(root: Path, table: object) -> Project:
    table = schema.as_table(table, PATH)
    if schema.convert(Count, table.get("format", FORMAT), f"{PATH}.format") > FORMAT:
        raise Invalid(f"{PATH}.format", f"this citasks reads up to {FORMAT}.", UPGRADE)
    setting_keys = [*schema.keys(Settings), *missing_owners("settings")]
    setting_keys += (key for kind in part_keys("settings") for key in schema.keys(kind))
    own_keys = ["format", "matrix", "suites", "checks", "profiles", *PLAIN_KEYS, *setting_keys]
    added = schema.read_part_keys("project", table, own_keys, PATH)
    base = schema.only(table, setting_keys)
    plain = schema.only(table, PLAIN_KEYS)
    project = Project(
        root,
        schema.read_with_parts(Settings, "settings", base, PATH),
        suites=_read_suites(table.get("suites", {})),
        part_keys=added,
        **{key: schema.convert(PLAIN_KEYS[key], value, f"{PATH}.{key}") for key, value in plain.items()},
    )
    matrix.check_suite_names(project, project.settings, PATH)
    project = replace(
        project, cells=matrix.expand(project, base, table.get("matrix") or {}, f"{PATH}.matrix")
    )
    _check_suites_cells(project)
    project = replace(project, checks=_read_checks(table.get("checks", {}), project))
    return _linked(replace(project, profiles=_read_profiles(table.get("profiles", {}), project)))


def _linked(project: Project) -> Project:
    for part in parts().values():
        project = part.link(project)
    return replace(
        project, cells=tuple(matrix.make_cell(project, cell, cell.settings) for cell in project.cells)
    )


def _read_suites(tables: object) -> dict[str, Suite]:
    suites = {}
    for name, table, path in schema.named_tables(tables, f"{PATH}.suites"):
        if name in RESERVED_SUITES:
            raise Invalid(path, "the report uses this name for citasks' own steps.", "Choose another.")
        suites[name] = schema.read_with_parts(Suite, "suite", table, path, name=name)
    for name, suite in suites.items():
        schema.check_names(suite.needs, suites, f"{PATH}.suites.{name}.needs")
    return _in_running_order(suites)


def _check_suites_cells(project: Project) -> None:
    """Refuse a suite's `cells` that leave it, a suite that needs it, or a cell with nothing to run."""
    placed = {suite.name for cell in project.cells for suite in cell.suites}
    for name, suite in project.suites.items():
        path = f"{PATH}.suites.{name}.cells"
        check_selectors(project, suite.cells or (), path)
        if suite.cells and name not in placed:
            raise Invalid(path, "`only-suites` keeps it out of all these cells.", "Add it there.")
    for cell in project.cells:
        if project.suites and not cell.suites:
            next_step = "Add the cell to a suite's `cells`, or remove it from the matrix."
            raise Invalid(f"{PATH}.suites", f"no suite runs in the cell {cell.name}.", next_step)
        for suite in cell.suites:
            _check_needs(project, cell, suite)


def _check_needs(project: Project, cell: Cell, suite: Suite) -> None:
    present = {other.name for other in cell.suites}
    for needed in suite.needs:
        # `only-suites` alone may part the two, as --suite may: it names all that the cell is to run.
        if needed not in present and (suite.cells or project.suites[needed].cells):
            raise Invalid(
                f"{PATH}.suites.{suite.name}.needs",
                f"{needed} does not run in the cell {cell.name}, and {suite.name} does.",
                f"Run {needed} there too, or leave that cell out of the `cells` of {suite.name}.",
            )


def _read_checks(tables: object, project: Project) -> dict[str, Check]:
    checks = {}
    for name, table, path in schema.named_tables(tables, f"{PATH}.checks"):
        check = schema.read(Check, table, path, name=name)
        if check.cell is None:
            values = {"project": str(project.root), "python": check.python or matrix.driver_python()}
            checks[name] = placeholders.fill(check, values)
        else:
            cell = _find_one_cell(project, check.cell, f"{path}.cell")
            checks[name] = replace(cell.fill(check), cell=cell.name)
    return checks


def _find_one_cell(project: Project, selector: str, path: str) -> Cell:
    check_selectors(project, [selector], path)
    named = [cell for cell in project.cells if selector in (cell.name, cell.id)]
    first, *others = named or [cell for cell in project.cells if selects(selector, cell)]
    if others:
        problem = f"{selector!r} matches {len(others) + 1} cells, and a check runs in one."
        raise Invalid(path, problem, f'Name one, such as "{first.name}".')
    return first


def _read_profiles(tables: object, project: Project) -> dict[str, Profile]:
    return {
        name: _linked_profile(project, schema.read_with_parts(Profile, "profile", table, path, name=name))
        for name, table, path in schema.named_tables(tables, f"{PATH}.profiles")
    }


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
    schema.check_names(profile.suites or (), project.suites, f"{path}.suites")
    schema.check_names(checks, project.checks, f"{path}.checks")
    for name in profile.suites or ():
        for needed in set(project.suites[name].needs) - set(profile.suites or ()):
            raise Invalid(f"{path}.suites", f"{name} needs {needed}, which is not listed.", "Add it.")
    check_selectors(project, profile.cells or (), f"{path}.cells")
    named = [
        cell for cell in project.cells if any(selects(selector, cell) for selector in profile.cells or ())
    ]
    chosen = project.default_cells if profile.cells is None else named
    cells = [cell for cell in chosen if profile.suites_of(cell) or not profile.suites]
    if profile.cells == () and not checks:
        raise Invalid(f"{path}.cells", "with no checks, an empty list would run nothing.", "Name a cell.")
    if not cells and profile.cells != ():
        raise Invalid(path, "it has no cell that runs one of its suites.", "Check `cells` and `only-suites`.")
    for name in set(profile.suites or ()) - {name for cell in cells for name in profile.suites_of(cell)}:
        raise Invalid(f"{path}.suites", f"none of its cells runs {name}.", "Check `cells` and `only-suites`.")
    return replace(profile, cells=tuple(cell.name for cell in cells), checks=NamesOrAll(checks))


def check_selectors(project: Project, selectors: Iterable[str], path: str) -> None:
    for selector in selectors:
        if " or " in selector:
            raise Invalid(path, f"{selector!r} has `or`.", "Give each side an entry, or a key, of its own.")
        terms = [term.removeprefix("not ") for term in selector.split(" and ")]
        if terms != [selector]:  # a mistyped word after `not` would select every cell
            check_selectors(project, terms, path)
        if not any(selects(selector, cell) for cell in project.cells):
            known = dict.fromkeys(label for cell in project.cells for label in (cell.name, *cell.tags))
            raise Invalid(path, f"{selector!r} matches no cell.", did_you_mean(selector, known))


def mask_variables(names: Iterable[str]) -> None:
    """Take the values of these variables for secrets."""
    for name in names:
        value = os.environ.get(name, "")
        if not masking.is_unexpanded(value):
            masking.add_secret(value, name)
            masking.add_credentials(value)


def _mask_secrets(project: Project) -> None:
    mask_variables([*project.footprint.credentials, *project.secrets])
    mask_variables(name for suite in project.suites.values() for name in suite.secrets)
    masking.add_variables(project.settings.env)
    for cell in project.cells:
        for env in (cell.settings.env, *(suite.env for suite in cell.suites)):
            masking.add_variables(env)
