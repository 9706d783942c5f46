"""Describes one run of one suite: what the runner is told, and the variables under which it runs."""

import math
import os
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from citasks.core.base import cache, host, process
from citasks.core.base.results import Case, CaseKind, Outcome, Shard
from citasks.core.config import placeholders
from citasks.core.config.suites import Suite
from citasks.core.runner.additions import Additions
from citasks.core.runner.arguments import Share

if TYPE_CHECKING:
    from citasks.core.environment.prepare import Environment

GUEST = Path(__file__).parent.parent / "guest"

# Left by an outer citasks run, when this one is itself under test.
INHERITED = (
    "CITASKS_RUNNER",
    "CITASKS_TEST",
    "CITASKS_TEMP",
    "CITASKS_PACKAGE",
    "CITASKS_STARTUP",
    "CITASKS_SHORTCUT",
    "PYTEST_XDIST_WORKER",
    "PYTEST_XDIST_TESTRUNUID",
    "PYTEST_CURRENT",
)


class Cancelled(Exception):
    """The suite was interrupted; the test that was running is accounted for later."""


@dataclass(frozen=True)
class SuiteJob:
    suite: Suite
    root: Path
    folder: Path  # for its report, logs and artifacts
    python: Path
    variables: Mapping[str, str]
    rerun: tuple[str, ...]  # the command that runs this suite; a test's path may follow
    environment: "Environment | None" = None  # which must still be as it was proven after the tests
    share: Share = field(default_factory=Share)
    shard: Shard | None = None
    split_by: Mapping[str, float] = field(default_factory=dict)  # the durations that all shards have
    order_by: Mapping[str, float] = field(default_factory=dict)  # the durations that this host knows
    terminal: str = ""  # the device on which a debugger may talk to the user
    started: float = field(default_factory=time.monotonic)
    additions: Additions = field(default_factory=Additions)

    def filled(self, values: Mapping[str, str]) -> "SuiteJob":
        """Fill in placeholders, in the suite and in the variables that its `env` has set."""
        configured = {name: text for name, text in self.variables.items() if name in self.suite.env}
        variables = {**self.variables, **placeholders.fill(configured, values)}
        return replace(self, suite=placeholders.fill(self.suite, values), variables=variables)

    @property
    def cwd(self) -> Path:
        return self.root / self.suite.cwd

    @property
    def is_split(self) -> bool:
        return self.shard is not None and self.shard.total > 1

    @property
    def is_overdue(self) -> bool:
        return self.seconds_left < 0 and not self.was_debugged

    @property
    def seconds_left(self) -> float:
        spent = time.monotonic() - self.started + self.additions.waited_seconds
        return (self.suite.timeout or math.inf) - spent

    @property
    def debugger_flag(self) -> Path:
        """A file that a debugger makes, holds locked while it has the terminal, and fills when it is quit."""
        return self.folder / ".debugger"

    @property
    def was_debugged(self) -> bool:
        return bool(self.terminal) and self.debugger_flag.exists()

    @property
    def debugger_was_quit(self) -> bool:
        return self.was_debugged and self.debugger_flag.stat().st_size > 0

    @property
    def overdue_reason(self) -> str:
        return f"the suite passed its timeout of {self.suite.timeout or 0:g} s"

    def problem(self, name: str, message: str, detail: str = "", outcome: Outcome = Outcome.ERROR) -> Case:
        """Make a case for something that befell the suite and not one of its tests."""
        rerun = process.show(self.rerun)
        return Case(self.suite.name, name, outcome, 0.0, message, detail, rerun=rerun, kind=CaseKind.PROBLEM)

    def relative(self, path: str) -> str:
        """Return the path from the project's folder, or nothing for one outside it."""
        relative = host.relative_path(path, self.root)
        return (
            ""
            if relative.startswith("..") or Path(relative).is_absolute() or "site-packages" in relative
            else relative
        )


def suite_variables(
    suite: Suite, of_cell: Mapping[str, str], root: Path, package: str, provides: Mapping[str, Path]
) -> dict[str, str]:
    inherited = {name: value for name, value in of_cell.items() if not name.startswith(INHERITED)}
    # With one hash seed, a set of parameters has the same order in every process and on every machine.
    variables = {"PYTHONUNBUFFERED": "1", "PYTHONHASHSEED": "0", **inherited, **suite.env}
    return guarded(host.omit_variables(variables, suite.unset), root, package, provides)


def guarded(
    variables: Mapping[str, str], root: Path, package: str, provides: Mapping[str, Path]
) -> dict[str, str]:
    """Add the variables under which every Python imports the installed wheel, and not the checkout."""
    variables = dict(variables)
    variables["PYTHONPATH"] = os.pathsep.join(
        filter(None, [str(GUEST / "startup"), variables.get("PYTHONPATH")])
    )
    variables["CITASKS_GUEST"] = str(GUEST / "startup")  # for children that are given another PYTHONPATH
    names = [package] if package else []
    names += [name for name in provides if not f"{name}.".startswith(f"{package}.")]
    if variables.get("CITASKS_EDITABLE"):
        names = []
    variables["CITASKS_PACKAGE"] = package
    variables["CITASKS_PACKAGE_ROOTS"] = "\n".join(str(path.resolve()) for path in (root, *provides.values()))
    variables["CITASKS_PACKAGE_CACHE"] = str(cache.root().resolve())  # it may lie inside the checkout
    variables["CITASKS_PACKAGES"] = "\n".join(
        f"{name}={package_source(provides.get(name, root), name) or ''}" for name in names
    )
    return variables


def package_source(root: Path, package: str) -> Path | None:
    """Find a package in the checkout: its folder, or its single module without the suffix."""
    path = package.replace(".", "/")
    usual = (f"{path}/__init__.py", f"src/{path}/__init__.py", f"src/{path}.py", f"{path}.py")
    for pattern in (*usual, f"[!.]*/{path}/__init__.py", f"src/{path}/", f"{path}/", f"[!.]*/{path}.py"):
        found = min(root.glob(pattern), default=None)
        if found:
            return (found.parent if found.name == "__init__.py" else found.with_suffix("")).resolve()
    return None
