"""`plan`: prints what a cell would do. It changes nothing and needs no network."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress

from citasks.core.base import cache, console, host, process
from citasks.core.base.errors import CitasksError
from citasks.core.base.masking import without_credentials
from citasks.core.base.torch_releases import TorchKind
from citasks.core.base.version import without_build
from citasks.core.config.model import Cell
from citasks.core.config.programs import Program
from citasks.core.config.suites import ONE, Suite
from citasks.core.environment import conda, indexes, interpreters, requested, torch_index
from citasks.core.environment.recipe import EDITABLE_SUFFIX, builds_against_torch, environment_name
from citasks.core.environment.requested import CellRequirements
from citasks.core.environment.resolver import constrained
from citasks.core.environment.uv_request import ResolveInput
from citasks.core.requirements import adjust, torch_family
from citasks.core.requirements.lines import FLAT_INDEX, INDEX, RequirementLine


def show_plan(cell: Cell) -> None:
    lines = describe_environment(cell)
    if not cell.runs_here:
        lines.insert(0, f"it runs only on {cell.os}; the Python, paths and markers below are this machine's")
    for keys in (*cell.part_keys, *cell.settings.part_keys):
        lines += keys.describe(cell)
    lines += (_describe_suite(cell, suite) for suite in cell.suites)
    console.say("\n  ".join([f"{cell.id}, also named {cell.name}", *lines]) + "\n\n")


def _describe_suite(cell: Cell, suite: Suite) -> str:
    traits = {
        f"in {suite.cwd}": suite.cwd != ".",
        "a process per test": suite.isolate,
        f"{suite.workers} workers": suite.workers != ONE,
        f"on {suite.ranks} rank(s)": suite.ranks,
        f"{suite.retries} retry(s)": suite.retries,
        f"if {' and '.join(suite.needs)} passed": suite.needs,
        f"with the secret(s) {' '.join(suite.secrets)}": suite.secrets,
    }
    command = "; ".join(map(_describe_program, suite.programs)) or process.show(
        ["pytest", *(suite.pytest or ())]
    )
    of_parts = (text for keys in suite.part_keys for text in keys.describe(cell))
    return ", ".join(
        [f"suite {suite.name}: {command}", *(text for text, holds in traits.items() if holds), *of_parts]
    )


def _describe_program(program: Program) -> str:
    expected = f" (to exit with code {program.exit_code})" if program.exit_code else ""
    return process.show(program.command) + expected


def describe_environment(cell: Cell) -> list[str]:
    asked = requested.read(cell, _full_python(cell), offline=True)
    settings = cell.settings
    editable = cache.location("environments", environment_name(cell) + EDITABLE_SUFFIX)
    return [
        f"python: {_describe_python(cell)}",
        *_describe_indexes(cell, asked),
        *([f"sdk: {settings.sdk.archive}"] if settings.sdk else []),
        *([f"lock: {asked.lock.title}"] if asked.lock.title else []),
        *_describe_requirements(cell, asked),
        *(f"note: {note}" for note in asked.notes),
        f"wheel: {_describe_wheel(cell)}"
        + (f", with extras {', '.join(asked.extras)}" if asked.extras else ""),
        *([] if settings.wheel else [f"with --editable: {host.python_in(editable)}"]),
        *(f"post-install: {process.show(command)}" for command in settings.post_install),
    ]


def _full_python(cell: Cell) -> str:
    """Return the version that markers and locks are held against. A missing Python would be a recent one."""
    with suppress(CitasksError):
        return interpreters.find(cell.python, download=False).release
    release = without_build(cell.python)
    return release if release.count(".") > 1 else f"{release}.99"


def _describe_python(cell: Cell) -> str:
    if cell.settings.backend == "conda":
        return "from conda: " + ", ".join(conda.specifications(cell.python, cell.settings.conda_packages))
    try:
        found = interpreters.find(cell.python, download=False)
    except CitasksError as error:
        return f"missing. {error.cause}"
    return f"{found.path} ({found.version})"


def _describe_indexes(cell: Cell, asked: CellRequirements) -> Iterator[str]:
    found = indexes.configured(cell.root, asked.lines, {**os.environ, **cell.settings.env}, asked.uv.config)
    for_torch = torch_index.url_for(cell)
    found = found.without_pytorch() if for_torch or cell.cuda else found
    searched = [] if found.no_index else [found.default or "the default", *found.extra]
    yield without_credentials(f"index: {', '.join([*searched, *found.links])}")
    if for_torch:
        yield f"torch index: {without_credentials(for_torch)}"


def _describe_requirements(cell: Cell, asked: CellRequirements) -> Iterator[str]:
    settings = cell.settings
    version = (
        torch_family.candidates(cell.torch, settings.cutoff_date)[0]
        if cell.torch_kind is TorchKind.RELEASE
        else ""
    )
    specifiers = torch_family.NIGHTLY if cell.torch_kind is TorchKind.NIGHTLY else {}
    specifiers = torch_family.specifiers(version) if version else specifiers
    lines = constrained(cell, ResolveInput(asked.lines), specifiers).lines
    yield f"requirements ({settings.resolve}" + (f", as of {settings.as_of}):" if settings.as_of else "):")
    yield from dict.fromkeys(
        f"  {without_credentials(_with_source(line))}"
        for line in lines
        if line.is_requirement and not line.constraint
    )
    if limits := [line.text for line in lines if line.is_requirement and line.constraint]:
        yield without_credentials(f"constraints: {'; '.join(dict.fromkeys(limits))}")
    if settings.drop:
        yield f"dropped: {', '.join(settings.drop)}"
    if version:
        yield from (
            f"note: {note}"
            for note in adjust.outside_bounds(asked.lines, "torch", version.removesuffix(".*"))
        )


def _with_source(line: RequirementLine) -> str:
    """Spell a line, with the source that [tool.uv.sources] or the lock has given it."""
    ties = [url for option, url in line.options if option in (INDEX, FLAT_INDEX)]
    given = [line.url] if line.url and line.name and not re.search("[/@]", line.text) else ties
    return " from ".join([line.text, *given])


def _describe_wheel(cell: Cell) -> str:
    settings = cell.settings
    if settings.wheel:
        return f"prebuilt, {settings.wheel}"
    if not settings.package:
        return "none"
    return f"built from {cell.root}" + (
        ", against the cell's torch" if builds_against_torch(cell, cell.root) else ""
    )
