"""Finds the failure to explain in a report, and tells whether another run has failed in the same way."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from citasks.core.base import host
from citasks.core.base.errors import UsageError
from citasks.core.base.results import SETUP, Case, CaseKind, CellResult
from citasks.core.config.model import Cell
from citasks.core.config.suites import Suite
from citasks.core.environment.backend import COULD_NOT_BUILD
from citasks.core.environment.saved_lock import file_name
from citasks.core.guest.selection import is_named
from citasks.core.reports import store
from citasks.core.reports.causes import explanation
from citasks.core.runner.events import without_group
from citasks.parts.known_failures.judging import rule_id

LEAST_LIKENESS = 0.8  # of two messages' words

_INCIDENTAL = re.compile(r"[^\s'\"]*/[^\s'\"]+|0x[0-9a-f]+|\b[0-9a-f-]{8,}\b|(?<!\w)-?\d[\w.+-]*")
_NAMES = re.compile(r"'[^']*'|\"[^\"]*\"|\b[A-Z]\w*[A-Z]\w*")  # such as 'numpy', TypeError and SIGSEGV


@dataclass(frozen=True)
class Failure:
    cell: Cell
    suite: Suite | None  # none, if the cell's environment failed
    case: Case
    tests: Sequence[Case]  # all of its suite's, in their order
    result: CellResult
    folder: Path  # of the cell's report

    @property
    def suite_name(self) -> str:
        return self.suite.name if self.suite else SETUP

    @property
    def title(self) -> str:
        case = self.case
        return case.test_id or (f"{case.classname} {case.name}" if self.suite else "the environment")

    @property
    def is_test(self) -> bool:
        return bool(self.case.test_id and self.suite and not self.suite.programs)

    @property
    def precedes_tests(self) -> bool:
        """Whether it shows without running any test, as a failed import does."""
        case = self.case
        is_setup = case.kind is CaseKind.PROBLEM and case.name in ("pytest", "setup")
        return is_setup or case.is_collection

    @property
    def lock_file(self) -> str:
        return file_name(self.suite.name if self.suite and self.suite.has_own_environment else "")

    @property
    def has_lock(self) -> bool:
        """A run whose wheel did not build has none, as the wheel names the dependencies."""
        return (self.folder / self.lock_file).is_file()

    def file_of(self, case: Case) -> str:
        """Spell the argument by which pytest collects a case's file. Where that is unknown, it is empty."""
        name = (case.test_id or (case.name if case.is_collection else "")).partition("::")[0]
        cwd = self.cell.root / (self.suite.cwd if self.suite else "")
        found = (folder / name for folder in (self.cell.root, cwd) if (folder / name).is_file())
        return next((host.relative_path(path, cwd) for path in found), "")


def first_failure(reports: Path, cells: Sequence[Cell], suite: str, test: str) -> Failure:
    """Find the first failure in the newest run that has one. `suite` and `test` narrow the choice."""
    results = {folder: store.load_cell(folder) for folder in store.cell_folders(reports)}
    if not results:
        raise UsageError(
            f"There is no report in {reports}.", "Run the cell first, or name one with --report."
        )
    folders = sorted(results, key=lambda folder: results[folder].started)
    latest = {results[folder].run: position for position, folder in enumerate(folders)}
    folders.sort(key=lambda folder: (-latest[results[folder].run], results[folder].advisory))
    for folder in folders:
        result = results[folder]
        for cell in (cell for cell in cells if cell.name == result.name):
            suites = {SETUP: None, **{configured.name: configured for configured in cell.suites}}
            for name in (stored for stored in store.suite_names(folder, result) if stored in suites):
                cases = store.read_suite(folder / name, result, name).cases if suite in ("", name) else []
                cases = [replace(case, test_id=without_group(case.test_id)) for case in cases]
                for case in (case for case in cases if _is_wanted(case, name, test)):
                    tests = [sibling for sibling in cases if sibling.test_id]
                    return _with_lock(Failure(cell, suites[name], case, tests, result, folder))
    wanted = "such failure" if suite or test else "failure"
    raise UsageError(
        f"The report in {reports} has no {wanted} to bisect.",
        "It takes a cell's failed test, import, command, curve or environment, and no check.",
    )


def is_same(one: Case, other: Case) -> bool:
    return one.test_id == other.test_id if one.test_id else one.key == other.key


def fails_alike(one: Case, other: Case) -> bool:
    """Say whether two failures differ only in numbers, paths and a few words, and in no name."""
    (exact, text), (other_exact, other_text) = _signature(one), _signature(other)
    likeness = difflib.SequenceMatcher(None, text.split(), other_text.split()).ratio()
    same_names = _NAMES.findall(text) == _NAMES.findall(other_text)
    return exact == other_exact and same_names and likeness >= LEAST_LIKENESS


def reason(case: Case) -> str:
    """Find the line that says most. For a command that raised nothing, that is its last one."""
    line = explanation(case)
    last = case.output.strip().rpartition("\n")[2].strip()
    return last if last and case.classname == "command" and line == case.message else line


def _signature(case: Case) -> tuple[str, str]:
    """Return what must be the same, and what must be alike."""
    text = _INCIDENTAL.sub("#", reason(case)[:2000])
    if case.classname == "command":
        asserted = re.findall(r"(?m)^ +(assert\b.*)\n(?: +[~^]+\n)?AssertionError", case.output)
        return case.message + "".join("".join(asserted[-1:]).split()), text
    if re.match(r"assert\b|AssertionError", text) and (line := re.search(r"(?m)^>.*", case.detail)):
        return "".join(line[0].split()), ""  # the values may be anything
    return str(bool(re.search(r"(?i)\b(nan|inf)\b", text))), text


def _is_wanted(case: Case, suite: str, test: str) -> bool:
    has_failed = case.outcome.is_bad and case.kind is not CaseKind.NOT_RUN
    is_of_run = suite == SETUP and case.name != "environment"  # such as an interrupt
    return has_failed and not is_of_run and (not test or is_named(rule_id(case, suite) or case.name, test))


def _with_lock(failure: Failure) -> Failure:
    label = failure.result.label
    if "--no-venv" in failure.case.rerun.split():
        raise UsageError(
            f"{label} ran with --no-venv, so its environment cannot be made again.",
            "Run it without that flag.",
        )
    if not failure.has_lock and COULD_NOT_BUILD not in failure.case.message:
        raise UsageError(
            f"The report of {label} has no {failure.lock_file}, so there is no run to repeat. "
            f"It says: {reason(failure.case)}",
            "Mend what keeps the requirements from resolving, and run the cell again.",
        )
    return failure
