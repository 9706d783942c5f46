"""Runs the code-quality checks, each in an environment of its own and as one case."""

from collections.abc import Mapping
from dataclasses import replace

from citasks.core.base import console, files
from citasks.core.base.errors import CitasksError, UsageError, did_you_mean
from citasks.core.base.results import CHECKS, Case, CaseKind, CellResult, Outcome, Request
from citasks.core.config.model import Project
from citasks.core.config.programs import Program
from citasks.core.config.suites import Check, Suite
from citasks.core.environment.prepare import Environment, check_environment, one_per_environment
from citasks.core.environment.recipe import Options
from citasks.core.recording import Recording, record
from citasks.core.runner.command import run_once
from citasks.core.runner.job import SuiteJob, guarded
from citasks.core.runner.scratch import open_scratch, remove_scratch
from citasks.core.selection import LAUNCHER, Selection

RERUN = (*LAUNCHER, "nox", "-s", "checks")


def run_checks(project: Project, selection: Selection) -> CellResult:
    """Run the checks that the selection's arguments name, or else the profile's, or else all."""
    checks, options = _chosen(project, selection), selection.options(project.root, CHECKS)
    is_some = not {check.name for check in checks}.issuperset(_whole(project, selection))
    request = Request(
        planned=(CHECKS,),
        required=(CHECKS,),
        selection=files.digest(selection.arguments)[:8],
        profile=selection.profile.name if selection.profile else "",
    )
    blank = CellResult(CHECKS, CHECKS, request=request, narrowed=is_some)
    with record(project, blank, RERUN) as recording:
        cases = []
        for check in checks:
            with recording.step(check.name):
                cases.append(_judge(check, _run(recording, check, replace(options, report=recording.folder))))
                recording.add_cases(CHECKS, cases)
    return recording.result


def install_checks(project: Project, selection: Selection) -> None:
    """Make the checks' environments and stop, for nox's --install-only."""
    options = selection.options(project.root, CHECKS)
    for check in one_per_environment(project, _chosen(project, selection)):
        with check_environment(project, check, options):
            contents = [check.cell, *check.requires] if check.cell else check.requires
            console.say(f"ready for the checks: {', '.join(contents) or 'Python alone'}")


def _whole(project: Project, selection: Selection) -> tuple[str, ...]:
    return (selection.profile.checks if selection.profile else ()) or tuple(project.checks)


def _chosen(project: Project, selection: Selection) -> list[Check]:
    names = selection.arguments or _whole(project, selection)
    if not names:
        raise UsageError(
            "No check is configured.", "Add a [tool.citasks.checks.NAME] table with a `command`."
        )
    for name in names:
        if name not in project.checks:
            raise UsageError(f"There is no check {name!r}.", did_you_mean(name, project.checks))
    return [project.checks[name] for name in names]


def _run(recording: Recording, check: Check, options: Options) -> Case:
    project, case = recording.project, Case(CHECKS, check.name, Outcome.PASSED)
    suite = Suite(check.name, command=check.command, timeout=check.timeout)
    folder = recording.folder / ".check"
    try:
        open_scratch(folder)
        with check_environment(project, check, options) as environment:
            variables = _choose_variables(project, check, environment)
            job = SuiteJob(suite, project.root, folder, environment.python, variables, RERUN)
            case = run_once(job, Program(check.command), case)
            if check.cell:
                environment.watch.check()
            return case
    except CitasksError as error:
        recording.tell_error(CHECKS, check.name, error)
        return Case.of_error(case.classname, case.name, error)
    finally:
        remove_scratch(folder)
        files.remove_tree(folder, ignore_errors=True)


def _choose_variables(project: Project, check: Check, environment: Environment) -> Mapping[str, str]:
    """In a cell, a check imports the wheel and not the checkout, as a suite's command does."""
    if not check.cell:
        return environment.variables
    (cell,) = project.select(check.cell)
    return guarded(environment.for_commands, cell.root, cell.settings.package or "", environment.provides)


def _judge(check: Check, case: Case) -> Case:
    case = replace(case, rerun=" ".join([*RERUN, "--", check.name]))
    if check.advisory and case.outcome.is_bad:
        console.warn(f"the advisory check {check.name} failed: {case.message}")
        return replace(
            case, outcome=Outcome.SKIPPED, message=f"advisory: {case.message}", kind=CaseKind.ADVISORY
        )
    return case
