"""Tasks for a host's devices and data."""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from invoke import Context

from citasks.errors import CitasksError, UsageError, did_you_mean
from citasks.tasks.command import command, load_project

if TYPE_CHECKING:
    from citasks.config.hosts import Data, Mount
    from citasks.config.model import Cell, Project

Repeated = list[str] | None  # with any other default, invoke takes the option only once
Item = TypeVar("Item", "Data", "Mount")

DRY_RUN = {"dry-run": "Show what would be done, and change nothing."}
DEVICE = {"device": "Only this device, as `devices` lists it. Repeat it for several."}
CELL = {"cell": "The cell whose settings and placeholders apply."}
NAME = {"name": "Only this one. Repeat it for several."}


@command(help={"json": "Print JSON in place of the table.", **CELL})
def devices(context: Context, json: bool = False, cell: str = "") -> None:
    """List the NVIDIA, AMD and Graphcore devices, their memory, and who holds them."""
    from citasks import console
    from citasks.gpu_vendors.base import Tools
    from citasks.hardware.devices import print_json, print_table, survey

    project = load_project(context, required=False)
    try:
        variables = _within_sdk(project, cell)
    except UsageError:
        raise
    except CitasksError as error:
        console.warn(f"listing without the SDK: {error.cause}")
        variables = dict(os.environ)
    statuses, failures = survey(Tools(variables, project.hardware.timeout))
    (print_json if json else print_table)(statuses)
    if failures:
        raise CitasksError("\n".join(map(str, failures)))


@command(help={**DEVICE, **CELL, **DRY_RUN}, iterable=["device"])
def reset_ipus(context: Context, device: Repeated = None, cell: str = "", dry_run: bool = False) -> None:
    """Reset every Graphcore IPU, inside the configured SDK if there is one."""
    from citasks.hardware import reset

    project = load_project(context, required=False)
    reset.reset_ipus(project.hardware, _within_sdk(project, cell), device or (), dry_run=dry_run)


@command(
    help={**DEVICE, "end-holders": "First end your own processes on those GPUs.", **DRY_RUN},
    iterable=["device"],
)
def reset_gpus(
    context: Context, device: Repeated = None, end_holders: bool = False, dry_run: bool = False
) -> None:
    """Reset the visible NVIDIA or AMD GPUs, except those that are in use."""
    import dataclasses

    from citasks.hardware import reset

    hardware = load_project(context, required=False).hardware
    hardware = dataclasses.replace(hardware, end_holders=end_holders or hardware.end_holders)
    reset.reset_gpus(hardware, os.environ, device or (), dry_run=dry_run)


@command(help={**NAME, **CELL, **DRY_RUN}, iterable=["name"])
def fetch_data(context: Context, name: Repeated = None, cell: str = "", dry_run: bool = False) -> None:
    """Download and unpack the configured data, unless it is up to date."""
    from citasks import console
    from citasks.data.fetch import fetch

    def act(data: "Data") -> None:
        folder = fetch(data, project.root, dry_run=dry_run)
        if not dry_run:
            console.say(f"{data.name} is ready in {folder}.")

    project = load_project(context)
    _try_each(_named(_selected_cells(project, cell), "data", name), act)


@command(help={**NAME, **CELL, **DRY_RUN}, iterable=["name"])
def mount_data(context: Context, name: Repeated = None, cell: str = "", dry_run: bool = False) -> None:
    """Mount the configured shares and folders, and prove that they can be read."""
    from citasks import console
    from citasks.data import mounts

    def act(mount: "Mount") -> None:
        mounts.warn_if_in_checkout(mount, project.root)
        target = mounts.mount(mount, project.root, dry_run=dry_run)
        if not dry_run:
            console.say(f"{mount.name} is ready at {target}.")

    project = load_project(context)
    _try_each(_named(_selected_cells(project, cell), "mounts", name), act)


@command(help={**NAME, **CELL, **DRY_RUN}, iterable=["name"])
def unmount_data(context: Context, name: Repeated = None, cell: str = "", dry_run: bool = False) -> None:
    """Undo mount-data. Other mounts at the same targets are left alone."""
    from citasks.data import mounts

    project = load_project(context)
    inner_first = reversed(_named(_selected_cells(project, cell), "mounts", name))
    _try_each(inner_first, lambda mount: mounts.unmount(mount, project.root, dry_run=dry_run))


def _selected_cells(project: "Project", selector: str) -> Sequence["Cell"]:
    return project.select(selector) if selector else project.cells


def _within_sdk(project: "Project", selector: str) -> dict[str, str]:
    sdks = list(
        dict.fromkeys(cell.settings.sdk for cell in _selected_cells(project, selector) if cell.settings.sdk)
    )
    if not sdks:
        return dict(os.environ)
    if len(sdks) > 1:
        names = ", ".join(cell.name for cell in project.cells if cell.settings.sdk)
        raise UsageError("The cells have different SDKs.", f"Choose one with --cell: {names}.")
    from citasks.environment.sdk import sdk_variables

    return sdk_variables(project.root, sdks[0], dict(os.environ))


def _named(cells: Sequence["Cell"], key: Literal["data", "mounts"], names: Repeated) -> list[Any]:
    """List the named data or mounts, once for each way that cells fill in their placeholders."""
    from citasks import console

    known = getattr(cells[0], key)
    if not known and not names:
        console.say(f"There is nothing under [tool.citasks.{key}].")
    items = []
    for name in names or known:
        if name not in known:
            raise UsageError(f"There is no [tool.citasks.{key}.{name}].", did_you_mean(name, known))
        users = [cell for cell in cells if any(name in getattr(suite, key) for suite in cell.suites)]
        items += [getattr(cell, key)[name] for cell in users or cells]
    return list(dict.fromkeys(items))


def _try_each(items: Iterable[Item], act: Callable[[Item], None]) -> None:
    from citasks import console

    failed = []
    for item in items:
        try:
            act(item)
        except CitasksError as error:
            console.error(f"{item.name}: {error}")
            failed.append(item.name)
    if failed:
        raise CitasksError(f"Failed: {', '.join(dict.fromkeys(failed))}.")
