"""Describes one run of one suite: what the runner is told, and the variables under which it runs."""

import os
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from citasks import cache, process
from citasks.config.hosts import Data, Mount
from citasks.config.suites import Suite
from citasks.reports.figures import Needs
from citasks.results import Case, CaseKind, KnownEntry, Outcome, Shard
from citasks.suites.arguments import Effect

GUEST = Path(__file__).parent.parent / "guest"
LEARNED = "needs.json"  # in the folder of an isolated suite, until the history takes it

# Left by an outer citasks run, when this one is itself under test.
INHERITED = (
    "CITASKS_RUNNER",
    "CITASKS_TEST",
    "CITASKS_PACKAGE",
    "CITASKS_COVERAGE",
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
    arguments: tuple[str, ...] = ()  # for pytest, from citasks' command line
    effect: Effect = field(default_factory=Effect)  # what pytest makes of those, and of PYTEST_ADDOPTS
    package: str = ""
    provides: Mapping[str, Path] = field(default_factory=dict)  # import names, with their wheels' sources
    data: tuple[Data, ...] = ()  # the cell's, like `mounts`; `clean` must leave them
    mounts: tuple[Mount, ...] = ()
    shard: Shard | None = None
    split_by: Mapping[str, float] = field(default_factory=dict)  # the durations that all shards have
    order_by: Mapping[str, float] = field(default_factory=dict)  # those, and the last runs'
    needs: Needs = field(default_factory=Needs)  # its tests' imports and GPU memory in earlier runs
    locks: tuple[int, ...] = ()  # of leased devices; supervisors hold them too, until the last test is dead
    terminal: str = ""  # the device on which a debugger may talk to the user
    may_be_empty: bool = False  # another suite may have the tests that the arguments name
    follows_another: bool = False  # such a suite has run before this one
    exactly: tuple[str, ...] | None = None  # the only tests to run, in that order and in one process
    known: tuple[KnownEntry, ...] = ()
    passed: Mapping[str, list[str | int]] = field(default_factory=dict)  # see `Resumption.passes`
    started: float = field(default_factory=time.monotonic)

    @property
    def cwd(self) -> Path:
        return self.root / self.suite.cwd

    @property
    def is_split(self) -> bool:
        return self.shard is not None and self.shard.total > 1

    @property
    def is_overdue(self) -> bool:
        is_late = self.suite.timeout is not None and time.monotonic() - self.started > self.suite.timeout
        return is_late and not self.was_debugged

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
        relative = os.path.relpath(path, self.root)
        return "" if relative.startswith("..") or "site-packages" in relative else relative


def suite_variables(job: SuiteJob) -> dict[str, str]:
    inherited = {name: value for name, value in job.variables.items() if not name.startswith(INHERITED)}
    # With one hash seed, a set of parameters has the same order in every process and on every machine.
    variables = {"PYTHONUNBUFFERED": "1", "PYTHONHASHSEED": "0", **inherited, **job.suite.env}
    for name in job.suite.unset:
        variables.pop(name, None)
    return guarded(variables, job.root, job.package, job.provides)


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
    names = [] if variables.get("CITASKS_EDITABLE") else names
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
        if found := min(root.glob(pattern), default=None):
            return (found.parent if found.name == "__init__.py" else found.with_suffix("")).resolve()
    return None
