"""Runs trials. Each installs some sources and packages apart from the checkout, and runs the test there."""

import datetime
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, TextIO

from citasks.core.base import cache, files
from citasks.core.base.errors import CitasksError
from citasks.core.base.results import Case, CaseKind, Outcome
from citasks.core.base.temporary import temporary_folder
from citasks.core.cell_run import CellRun
from citasks.core.config.load import load, parse
from citasks.core.config.model import REPORTS, Cell, Project
from citasks.core.config.suites import ONE, Suite, with_needs
from citasks.core.environment.lock import Lock
from citasks.core.environment.prepare import Environment, prepare_environment, with_requirements_of
from citasks.core.environment.recipe import Options
from citasks.core.environment.saved_lock import SavedLock, file_name
from citasks.core.listings import list_files
from citasks.core.recording import Recording, blank_result
from citasks.core.reports import store
from citasks.core.run import run_suite
from citasks.core.runner.arguments import Effect, Share
from citasks.core.selection import Selection
from citasks.parts.bisect.clone import Clone
from citasks.parts.bisect.failure import Failure, fails_alike, is_same, reason
from citasks.parts.bisect.search import Verdict
from citasks.parts.coverage.keys import CoverageKeys
from citasks.parts.curves.keys import CurveKeys
from citasks.parts.data.checkouts import check_out
from citasks.parts.data.keys import DataKeys, data_for, data_of
from citasks.parts.data.repositories import recorded_commits
from citasks.parts.history import history
from citasks.parts.known_failures.keys import KnownFailureKeys

MEMORY = "trials.json"
LACKS_TEST = "it lacks the test"


@dataclass(frozen=True)
class Point:
    commit: str
    lock: Lock
    before: tuple[str, ...] = ()  # the ids of the tests to run first
    imports: tuple[str, ...] = ()  # further files to collect
    build_limits: tuple[str, ...] = ()  # without them, isolated builds get today's tools
    day: datetime.date | None = field(default=None, compare=False)  # whose build tools served a good end

    @property
    def key(self) -> str:
        packages = sorted((package.name, package.version, package.url) for package in self.lock.packages)
        return files.digest(self.commit, packages, self.before, self.imports, self.build_limits)


class Result(NamedTuple):
    verdict: Verdict
    why: str = ""  # the reason, if the trial was skipped
    torch_commit: str = ""


class Flaky(Exception):
    def __init__(self, failed: int, runs: int, where: str) -> None:
        self.failed, self.runs, self.where = failed, runs, where


@dataclass
class Trials:
    """The trials of one failure. Their results are kept in `entry`, so that none has to run twice."""

    failure: Failure
    clone: Clone
    entry: cache.Entry
    repeats: int
    arguments: tuple[str, ...]  # for pytest
    indirect: dict[str, str]  # see `SavedLock.indirect`
    log: TextIO
    say: Callable[[str], None]

    def __post_init__(self) -> None:
        self.root = self.clone.folder / self.failure.cell.root.relative_to(self.clone.source)
        stored = self.entry.read(MEMORY)
        self.count: int = stored.get("count", 0)
        self.results = {
            key: [Result(Verdict(verdict), *rest) for verdict, *rest in rows]
            for key, rows in stored.get("results", {}).items()
        }
        self._files: list[str] = []
        self.latest: dict[Verdict, str] = {}  # the label of the last trial with each verdict
        self._unusable: dict[str, Result] = {}  # not kept, as the fault may be the network's

    def run(self, point: Point, label: str, times: int = 1) -> Result:
        """Run the test until it has so many results at this point. Raises `Flaky` if they disagree."""
        results = self._gather_results(point, label, times)
        if {Verdict.PASS, Verdict.FAIL} <= {result.verdict for result in results}:
            results = self._gather_results(point, label, 2 * self.repeats)
            raise Flaky(sum(result.verdict is Verdict.FAIL for result in results), len(results), label)
        if results[-1].verdict is not Verdict.SKIP:
            self.latest[results[-1].verdict] = label
        return results[-1]

    def confirms(self, point: Point, label: str, verdict: Verdict) -> bool:
        return self.run(point, label, self.repeats).verdict is verdict

    def list_files(self, point: Point) -> list[str]:
        """Collect the whole suite. The report lacks the tests of other shards, and those that did not run."""
        with self.quietly("the suite's files"), self._installed(point) as (project, cell, environment):
            suite = _with_needed(cell, self.failure.suite_name)[-1]
            with CellRun(project, cell, Selection(), [suite], environment) as run:
                self._files = list_files(run, suite, Share(tuple(self.arguments)))
        return self._files

    def project_at(self, commit: str) -> tuple[Project, Cell]:
        """Check out a commit and load its configuration, or today's if that lacks the cell or the suite."""
        ours, suite = self.failure.cell, self.failure.suite
        self._reset(commit)
        project, cell = next(
            (project, cell)
            for project in self._configurations()
            for cell in project.cells
            if cell.name == ours.name
            and (not suite or suite.name in (candidate.name for candidate in cell.suites))
        )
        for candidate in cell.suites:
            if suite and candidate.name == suite.name:
                cell = with_requirements_of(cell, candidate)
        commits = recorded_commits(self.failure.result, self.failure.suite_name)
        cell = _with_files_in(ours.root, cell, commits)
        _check_out_repositories(cell, self.failure.suite_name)
        return project.with_keys(KnownFailureKeys()), cell

    @contextmanager
    def quietly(self, title: str) -> Iterator[None]:
        """Send what is printed to the log, and keep the user's history out of reach."""
        self.log.write(f"\n==> {title}\n")
        earlier, os.environ[history.VARIABLE] = os.environ.get(history.VARIABLE, ""), str(self.entry.path)
        try:
            with redirect_stdout(self.log), redirect_stderr(self.log):
                yield
        finally:
            os.environ[history.VARIABLE] = earlier

    def _gather_results(self, point: Point, label: str, times: int) -> list[Result]:
        known = self.results.setdefault(point.key, [])
        is_skipped = point.key in self._unusable or any(result.verdict is Verdict.SKIP for result in known)
        if len(known) < times and not is_skipped:
            started, had = time.monotonic(), len(known)
            self.count += 1
            with self.quietly(f"trial {self.count}: {label}"):
                self._try_point(point, known, times)
            said = _sum_up_results(known[had:] or [self._unusable[point.key]])
            self.say(f"trial {self.count}: {label}: {said} ({time.monotonic() - started:.0f} s)")
        return [*known[:times], *([self._unusable[point.key]] if point.key in self._unusable else [])]

    def _try_point(self, point: Point, known: list[Result], times: int) -> None:
        while len(known) < times and not (known and known[-1].verdict is Verdict.SKIP):
            with ExitStack() as held:
                try:
                    project, cell, environment = held.enter_context(self._installed(point))
                except (CitasksError, OSError) as error:
                    self.log.write(f"{error}\n")
                    case = replace(Case.of_error("", "", error), kind=CaseKind.PROBLEM)
                    if self.failure.case.test_id or not fails_alike(self.failure.case, case):
                        self._unusable[point.key] = Result(
                            Verdict.SKIP, f"it cannot be installed: {reason(case)}"
                        )
                        return
                    known.append(Result(Verdict.FAIL))
                else:
                    result = self._judge(self._run_suite(project, cell, environment, point))
                    known.append(result._replace(torch_commit=_torch_commit(environment)))
            self.entry.write({"count": self.count, "results": self.results}, MEMORY)

    @contextmanager
    def _installed(self, point: Point) -> Iterator[tuple[Project, Cell, Environment]]:
        project, cell = self.project_at(point.commit)
        replayed = {file_name(""): SavedLock(point.lock, {"indirect": self.indirect})}
        with prepare_environment(
            cell, Options(replayed=replayed, build_limits=point.build_limits)
        ) as environment:
            yield project, cell, environment

    def _run_suite(self, project: Project, cell: Cell, environment: Environment, point: Point) -> list[Case]:
        """Run the commands that the suite needs, and then as little of the suite as shows the failure."""
        suites = _with_needed(cell, self.failure.suite_name)
        if not suites:
            return []
        suites[-1], share = self._narrow_suite(suites[-1], point)
        selection = Selection(arguments=share.arguments)
        with temporary_folder() as folder, CellRun(project, cell, selection, suites, environment) as run:
            recording = run.recording = Recording(project, folder, blank_result(cell, selection, suites), ())
            run.prepare_parts()
            for suite in suites:
                run_suite(run, recording, suite, share)
            return store.read_suite(folder / suites[-1].name, recording.result, "").cases

    def _narrow_suite(self, suite: Suite, point: Point) -> tuple[Suite, Share]:
        failure, arguments = self.failure, (*self.arguments, "--maxfail=0")
        curve = CurveKeys.of(suite).curve if failure.case.classname == "curve" else None
        suite = suite.with_keys(CurveKeys(curve and replace(curve, history="")))
        if not (failure.is_test or failure.precedes_tests) or suite.programs:
            return suite, Share(arguments)
        tests = (*point.before, failure.case.test_id) if failure.is_test else ()
        before = set(point.before)
        cases = [*(case for case in failure.tests if case.test_id in before), failure.case]
        wanted = dict.fromkeys([*map(failure.file_of, cases), *point.imports])
        paths = {} if "" in wanted else {name: None for name in self._files if name in wanted} | wanted
        share = Share((*paths, *arguments), Effect(paths=[*paths]), exactly=tests)
        return replace(suite, workers=ONE, allow_empty=True), share

    def _judge(self, cases: Sequence[Case]) -> Result:
        wanted = self.failure.case
        found = next(
            (case for case in cases if is_same(wanted, case) and case.kind is not CaseKind.NOT_RUN), None
        )
        if found and found.outcome is Outcome.PASSED:
            return Result(Verdict.PASS)
        if found and found.outcome is Outcome.SKIPPED:
            return Result(Verdict.SKIP, f"the test skips itself: {found.message}")
        if found and fails_alike(wanted, found):
            return Result(Verdict.FAIL)
        problems = (
            case
            for case in cases
            if not case.test_id and (case.outcome.is_bad or case.kind is CaseKind.NOT_RUN)
        )
        other = found or next(problems, None)
        if other:
            is_absent = "file or directory not found" in other.detail
            why = LACKS_TEST if is_absent else f"it fails in another way: {reason(other)}"
            return Result(Verdict.SKIP, why)
        if wanted.test_id or (
            wanted.classname == "curve" and not any(case.classname == "curve" for case in cases)
        ):
            return Result(Verdict.SKIP, LACKS_TEST)
        return Result(Verdict.PASS)

    def _configurations(self) -> Iterator[Project]:
        with suppress(CitasksError):
            yield load(self.root)
        yield parse(self.root, files.read_toml(self.failure.cell.root / "pyproject.toml")["tool"]["citasks"])

    def _reset(self, commit: str) -> None:
        self.clone.check_out(commit, fetched_folders(self.failure.cell, self.clone.source))
        self.root.mkdir(parents=True, exist_ok=True)
        place = self.root.relative_to(self.clone.folder)
        self.clone.link_ignored([folder / "uv.toml" for folder in (place, *place.parents)])


def fetched_folders(cell: Cell, top: Path) -> list[str]:
    """List the folders of the cell's data and mounts, from the repository's top. They are no sources."""
    paths = (Path(os.path.normpath(cell.root / name)) for name in (*cell.footprint.writes, REPORTS, ".nox"))
    return [path.relative_to(top).as_posix() for path in paths if top in path.parents and path != cell.root]


def _with_files_in(checkout: Path, cell: Cell, commits: Mapping[str, str]) -> Cell:
    """Take a prebuilt wheel, an SDK and local data from the checkout, as git seldom has them.

    Models and other repositories stay at the `commits` that the failure had.
    """

    def anchored(path: str) -> str:
        return path if re.match(r"[$~]|\w+://", path) else os.path.join(checkout, path)  # noqa: PTH118

    settings, sdk = cell.settings, cell.settings.sdk
    settings = replace(
        settings,
        wheel=settings.wheel and anchored(settings.wheel),
        sdk=sdk and replace(sdk, archive=anchored(sdk.archive)),
    )
    data = {
        name: replace(
            table,
            url=table.url and anchored(table.url),
            git=anchored(table.git) if table.git and not table.is_remote else table.git,
            revision="" if table.url else commits.get(name, table.revision),
        )
        for name, table in data_of(cell).items()
    }
    return replace(cell, settings=settings).with_keys(DataKeys(data))


def _check_out_repositories(cell: Cell, name: str) -> None:
    """Check out what a suite needs before its environment is made, as that may hold requirements."""
    tables = data_of(cell)
    for data in (tables[table] for suite in _with_needed(cell, name) for table in data_for(suite)):
        if data.git:
            check_out(data.required(f"data.{data.name}"), cell.root)


def _with_needed(cell: Cell, name: str) -> list[Suite]:
    """List a suite after the commands that it needs. All share one environment, and none is retried."""
    needed = with_needs(cell.suites, [name])
    return [
        replace(suite.without_own_environment(), retries=0, artifacts=()).with_keys(CoverageKeys())
        for suite in cell.suites
        if suite.name == name or (suite.programs and suite.name in needed)
    ]


def _torch_commit(environment: Environment) -> str:
    for site in environment.made.facts.sites if environment.made else ():
        with suppress(OSError):
            text = Path(site, "torch/version.py").read_text(encoding="utf-8")
            return "".join(re.findall(r"(?m)^git_version\b.*?['\"](\w+)", text))
    return ""


def _sum_up_results(results: Sequence[Result]) -> str:
    last, failed = results[-1], sum(result.verdict is Verdict.FAIL for result in results)
    if last.verdict is Verdict.SKIP:
        return f"skipped, as {last.why[:200]}"
    if 0 < failed < len(results):
        return f"fails {failed} times of {len(results)}"
    return f"{last.verdict.value} {len(results)} times" if len(results) > 1 else str(last.verdict.value)
