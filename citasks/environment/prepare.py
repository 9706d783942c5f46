"""The environments that things run in: a cell's, a suite's, a check's, and one that exists already."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from citasks import console, files
from citasks.config.model import Cell
from citasks.config.settings import Settings
from citasks.config.suites import Check, Suite
from citasks.environment import entries, gpus, interpreters, proof, recipe, sdk
from citasks.environment.install import Installation
from citasks.environment.model import Environment
from citasks.requirements.lines import ARCHIVES


@contextmanager
def prepare_environment(
    cell: Cell, *, refresh: bool = False, in_place: Path | None = None
) -> Iterator[Environment]:
    """Made or reused, and proven. No other run changes or prunes it meanwhile.

    `in_place` is an interpreter to install into, in place of making an environment.
    """
    with _provided(cell, "", refresh, in_place) as environment:
        yield environment


@contextmanager
def suite_environment(
    cell: Cell, suite: Suite, base: Environment, *, refresh: bool = False, in_place: Path | None = None
) -> Iterator[Environment]:
    """`base`, or for a suite with requirements of its own, a twin that has those too and the same torch."""
    if not suite.requirements:
        yield base
        return
    root, settings = cell.root, cell.settings
    listed = [text for text in suite.requirements if _names_a_file(root, text)]
    inline = [text for text in suite.requirements if text not in listed]
    settings = replace(
        settings, requirements=(*settings.requirements, *listed), install=(*settings.install, *inline)
    )
    torch = base.record.packages.get("torch", "") if cell.torch else ""
    with _provided(replace(cell, settings=settings), suite.name, refresh, in_place, torch) as environment:
        yield environment


@contextmanager
def check_environment(
    root: Path, check: Check, withheld: Sequence[str] = (), *, refresh: bool = False
) -> Iterator[Environment]:
    """Checks that require the same share one."""
    python = ".".join(interpreters.driver().version.split(".")[:2])
    cell = Cell(python, root=root, settings=Settings(install=check.requires), withheld=tuple(withheld))
    with _provided(cell, f"check.{files.digest(check.requires)[:8]}", refresh, None) as environment:
        yield environment


def existing_environment(cell: Cell, python: Path) -> Environment:
    """Installs nothing and demands nothing: it records what is there."""
    python = python.absolute()
    variables = sdk.sdk_variables(cell.root, cell.settings.sdk, recipe.inherited_variables(cell))
    variables = recipe.activated(cell, python, variables)
    facts = proof.probe(python, variables)
    return Environment(python, variables, gpus.checked_record(Cell(cell.python), facts, python, variables))


def _names_a_file(root: Path, text: str) -> bool:
    """A requirement file, as against one line of such a file."""
    if text.startswith("-") or text.endswith(ARCHIVES):
        return False
    return text.endswith((".txt", ".in")) or os.path.isfile(root / text)  # noqa: PTH113 (it may be too long)


@contextmanager
def _provided(
    cell: Cell, label: str, refresh: bool, in_place: Path | None, torch: str = ""
) -> Iterator[Environment]:
    with ExitStack() as held:
        plan = recipe.make_recipe(cell, held, label=label, in_place=in_place, torch=torch)
        installation = Installation(plan, refresh)
        stamp = held.enter_context(entries.provided(plan.entry, installation.make, installation.is_current))
        if not installation.is_new:
            console.say(f"reusing {plan.python.parent.parent}")
        for warning in stamp["warnings"]:
            console.warn(warning)
        held.callback(installation.keep_bytecode, stamp)
        record = gpus.checked_record(cell, proof.Facts(**stamp["facts"]), plan.python, plan.variables)
        yield Environment(plan.python, plan.variables, record)
