"""`run-suite`: runs a suite in an environment that is there, and installs and prepares nothing."""

from dataclasses import replace
from pathlib import Path

from citasks.core.absences import find_absences
from citasks.core.base import gpu_vendors, host
from citasks.core.base.version import python_series
from citasks.core.cell_run import CellRun
from citasks.core.config import matrix, placeholders
from citasks.core.config.axes import PACKAGES, VARIABLES, Axes, short_name
from citasks.core.config.model import Project
from citasks.core.environment.prepare import Environment, existing_environment
from citasks.core.listings import show_listings
from citasks.core.recording import blank_result, record
from citasks.core.run import ask_pytest, leave_out, run_suites
from citasks.core.selection import LAUNCHER, Selection


def run_in_existing(project: Project, python: Path, selection: Selection) -> bool:
    """Run the selection's one suite. The placeholders describe what the environment has."""
    (name,) = selection.names
    selection = replace(selection, command=(*LAUNCHER, "run-suite", name, "--python", str(python)))
    # The environment is no cell of the matrix, so the keys that place suites in cells do not apply.
    project = project.map_suites(lambda suite: replace(suite, cells=None))
    settings = replace(project.settings, only_suites=None)
    cell = matrix.make_cell(project, Axes.of(matrix.driver_python()), settings)
    blank = blank_result(cell, selection, selection.suites(cell))
    blank = replace(blank, id=f"run-suite {name}", name=f"suite-{name}").with_request(required=(name,))
    with record(project, blank, selection.command, waits=selection.has_arguments) as recording:
        with recording.step("environment"):
            environment = existing_environment(cell, python)
            cell = matrix.make_cell(project, _find_axes(project, environment), settings)
            if any(placeholders.used_in(dict(settings.env))):  # only now are their values known
                environment = existing_environment(cell, python)
            recording.note_environment(environment.record)
        recording.update(axes=cell.axes)
        suites = [suite.without_own_environment() for suite in selection.suites(cell)]
        with CellRun(project, cell, selection, suites, environment) as run:
            run.recording = recording
            if selection.has_arguments and not ask_pytest(run, recording):
                return show_listings(run)
            leave_out(run, recording, find_absences(run))
            run_suites(run, recording)
    return recording.passed


def _find_axes(project: Project, environment: Environment) -> Axes:
    """Find the point that matches what an environment has, such as 3.8.18, 1.11.0+cu102 and cu102."""
    found = environment.record
    python, torch = python_series(found.python), ".".join(found.torch.split(".")[:2])
    vendor = gpu_vendors.for_build(found.build)
    axes = dict(Axes.of(python, torch, vendor.cuda(found.build) if vendor else found.build).axes)
    for axis in project.cells[0].axes:
        if axis.startswith(PACKAGES):
            version = found.packages.get(short_name(axis), "")
            values = (cell.axes[axis] for cell in project.cells)
            fitting = (value for value in values if f"{version}.".startswith(f"{value}."))
            axes[axis] = max(fitting, key=len, default=version)
        elif axis.startswith(VARIABLES):
            axes[axis] = environment.variables.get(short_name(axis), "")
        elif axis == "os":
            axes[axis] = host.name_system()
    return Axes(axes)
