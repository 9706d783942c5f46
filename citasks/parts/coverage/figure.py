"""Combines the suites' coverage into one figure, and holds that against `fail_under`."""

import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from citasks.core.base import console, files, host, ownership, process, providers
from citasks.core.base.errors import CitasksError
from citasks.core.base.results import Case, CaseKind, CellResult, Outcome, SuiteResult
from citasks.core.base.temporary import temporary_folder
from citasks.core.config.model import Project
from citasks.core.reports.completeness import JobReport
from citasks.parts.coverage import measurements
from citasks.parts.coverage.keys import COVERAGE, HTML, XML, has_measurement
from citasks.parts.coverage.measurements import Measurement, Total
from citasks.parts.coverage.scope import Scope, Suites, find_scope

STAMP = f"{HTML}/citasks.json"  # says what the XML and HTML reports were made from
_GATHER = "Check that its job uploads all of test-reports, and that the merge gets that whole folder."


@dataclass
class Figure:
    percent: float | None = None
    shown: str = ""  # rounded as coverage.py does
    fail_under: float = 0.0
    not_gated: str = ""  # why the reports are only a part of a run
    xml: str = ""  # relative to the reports; empty unless it was written
    html: str = ""  # relative to the reports; empty unless it was written
    left_out: list[str] = field(default_factory=list)  # words each measured suite that was excused
    problems: list[Case] = field(default_factory=list)
    runs: dict[str, set[str]] = field(default_factory=dict)  # by cell, those that it rests on

    def __str__(self) -> str:
        return " ".join([self._word_verdict(), *self.left_out[:1]])

    @property
    def advice(self) -> str:
        """Say how to get the HTML report, if there could be one."""
        is_unwritten = self.percent is not None and not self.html
        return "`python3 -m citasks merge-reports` writes the coverage report." if is_unwritten else ""

    def _word_verdict(self) -> str:
        if self.problems:
            return " ".join(dict.fromkeys(case.message for case in self.problems[:3]))
        if self.not_gated and self.fail_under:
            verdict = (
                f", not gated by fail_under = {self.fail_under:g}, as this is no whole run. {self.not_gated}"
            )
        elif self.not_gated:
            verdict = f". {self.not_gated}"
        else:
            verdict = f", which meets fail_under = {self.fail_under:g}." if self.fail_under else "."
        return f"Combined coverage is {f'{self.shown}%' if self.shown else 'unknown'}{verdict}"

    def to_json(self) -> dict[str, object]:
        facts = {
            key: getattr(self, key) for key in ("percent", "shown", "fail_under", "not_gated", "xml", "html")
        }
        return facts | {"ok": not self.problems, "gated": bool(self.fail_under and not self.not_gated)}

    def fails(self, result: CellResult) -> bool:
        """Whether the command that ran this cell must fail. One that ran only a part never does."""
        is_partial = result.is_partial or (result.shard and result.shard.total > 1)
        ran_all = result.request.by_default or all(runs == {result.run} for runs in self.runs.values())
        return (
            bool(self.problems)
            and result.name in self.runs
            and ran_all
            and not (is_partial or self.not_gated)
        )

    def add_problem(self, error: CitasksError, outcome: Outcome = Outcome.ERROR) -> None:
        case = Case(COVERAGE, COVERAGE, outcome, 0.0, error.cause, error.next_step, kind=CaseKind.PROBLEM)
        self.problems.append(case)


def combine(
    project: Project, jobs: Sequence[JobReport], expected: Suites, pending: Sequence[str] | None
) -> Figure | None:
    """Make the figure, unless nothing was to be measured. Without `pending`, the merge is the last one."""
    with temporary_folder() as folder:
        return _combine(project, jobs, expected, pending, Total(folder))


def _combine(
    project: Project,
    jobs: Sequence[JobReport],
    expected: Suites,
    pending: Sequence[str] | None,
    total: Total,
) -> Figure | None:
    scope = find_scope(project, jobs, expected, pending or ())
    figure, counted = Figure(not_gated=scope.lack), []
    is_last = pending is None or not scope.lack
    unmeasured = []
    for job, suite in _select_suites(jobs, scope, is_closed=bool(expected) or not scope.lack):
        label = f"the suite {suite.name} of {job.cell.label}"
        figure.runs.setdefault(job.cell.name, set()).add(suite.run)
        if suite.excuse:
            figure.left_out.append(
                f"The suite {suite.name} of {job.cell.name} was {suite.excuse.rstrip('.')}."
            )
            continue
        if not (has_measurement(suite) and job.folder):
            unmeasured.append((label, job.folder and job.folder / suite.name / measurements.FOLDER))
            continue
        paths = measurements.of_suite(job.folder / suite.name, narrowed=suite.narrowed)
        try:
            if not paths:
                raise CitasksError(f"The coverage data of {label} is missing.", _GATHER)
            for path in paths:
                with _coverage_py():
                    total.add(Measurement.read(path, label))
                counted.append(files.sha256_of(path))
        except CitasksError as error:
            if is_last:  # until then it may be an earlier run's, which is about to be replaced
                figure.add_problem(error)
    lost = []
    for label, folder in unmeasured:
        figure.not_gated = figure.not_gated or f"There is no coverage data of {label}."
        was_judged = folder and (folder / "coverage.txt").exists()  # by itself, in an earlier release
        if expected and not (scope.lack or was_judged):
            lost.append(label)
    key = files.digest(sorted(counted))
    try:
        has_reports = _keep_if_current(project, key)
        if lost and not figure.problems and (total.fail_under or _read_fail_under(project)):
            raise CitasksError(f"fail_under is set, and {lost[0]} has no coverage data.", _GATHER)
        if not figure.problems:
            has_only_excuses = figure.left_out and not counted
            figure.fail_under = _read_fail_under(project) if has_only_excuses else total.fail_under
            if total.has_files:
                must_write = (is_last or _is_for_a_person(jobs, pending)) and not has_reports
                figure.percent = _report_total(project, total, key if must_write else "")
                has_reports |= must_write
            _judge_figure(figure, total)
        if has_reports:
            figure.xml, figure.html = XML, f"{HTML}/index.html"
    except CitasksError as error:
        figure.add_problem(error)
    return figure if counted or figure.problems else None


def _is_for_a_person(jobs: Sequence[JobReport], pending: Sequence[str] | None) -> bool:
    """Say whether a part of a run is worth the wait for its reports.

    A pipeline's last job writes them for all, and a run of one test is to be quick.
    """
    is_narrowed = all(job.cell.narrowed for job in jobs)
    return not (pending or is_narrowed or providers.is_ci())


def _select_suites(
    jobs: Sequence[JobReport], scope: Scope, *, is_closed: bool
) -> Iterator[tuple[JobReport, SuiteResult]]:
    """Yield the suites that count, the newest first. With `is_closed`, none counts from outside the scope."""
    for job in sorted(jobs, key=lambda job: job.cell.started, reverse=True):
        for name, suite in job.suites.items():
            is_wanted = name in scope.suites.get(job.cell.name, ())
            if is_wanted or (has_measurement(suite) and not is_closed):
                yield job, suite


def _judge_figure(figure: Figure, total: Total) -> None:
    least = figure.fail_under
    if figure.percent is None:
        if least and not figure.not_gated:
            next_step = "Check that the suites run tests, and coverage's `source` and `omit`."
            raise CitasksError(f"fail_under is {least:g}, and no suite measured any code.", next_step)
        return
    with _coverage_py():
        from coverage.results import display_covered, should_fail_under

        precision = total.options["report:precision"]
        figure.shown = display_covered(figure.percent, max(precision, len(f"{least:g}".partition(".")[2])))
        if not figure.not_gated and should_fail_under(figure.percent, least, precision):
            message = f"Combined coverage is {figure.shown}%, and fail_under is {least:g}."
            next_step = f"{HTML}/index.html, in the reports, shows what did not run."
            figure.add_problem(CitasksError(message, next_step), Outcome.FAILED)


def _keep_if_current(project: Project, key: str) -> bool:
    """Remove the XML and HTML reports unless they were made from `key`. Say whether they are there."""
    xml, stamp, made = project.reports / XML, project.reports / STAMP, {}
    with suppress(CitasksError):
        made = files.read_json(stamp, 1)
    if xml.is_file() and made.get("xml") == files.sha256_of(xml):
        if made.get("key") == key:
            return True
        xml.unlink()
    if made:
        shutil.rmtree(project.reports / HTML)
    return False


def _report_total(project: Project, total: Total, key: str) -> float:
    """Return the percentage. With a `key`, write the XML and HTML reports too."""
    xml, html = project.reports / XML, project.reports / HTML
    if not key:
        return total.report(project.root, None, html)
    if xml.exists():
        aside = ownership.rename_foreign(xml)
        console.warn(f"{host.relative_path(xml)} was another tool's report, and is now {aside.name}")
    ownership.make_way(html, is_ours=False)
    percent = total.report(project.root, xml, html)
    files.write_json(project.reports / STAMP, 1, {"key": key, "xml": files.sha256_of(xml)})
    return percent


def _read_fail_under(project: Project) -> float:
    """Read the checkout's `fail_under`, for when no suite has told. coverage.py looks in the cwd."""
    code = "import coverage; print(float(coverage.Coverage().get_option('report:fail_under')))"
    return float(process.run([sys.executable, "-c", code], cwd=project.root, timeout=60).stdout)


@contextmanager
def _coverage_py() -> Iterator[None]:
    try:
        from coverage import CoverageException
    except ImportError:
        next_step = "Install citasks' requirements again, or start it with `python3 -m citasks`."
        raise CitasksError(f"Combining coverage needs coverage.py in {sys.executable}.", next_step) from None
    try:
        yield
    except CoverageException as error:
        raise CitasksError(
            f"Coverage cannot be reported: {error}", "Check coverage's configuration."
        ) from None
