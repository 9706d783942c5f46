"""The tasks devices, reset-ipus and reset-gpus."""

import os
from typing import TYPE_CHECKING

from invoke import Context

from citasks.core.base.errors import CitasksError, UsageError
from citasks.core.command import CELL, DRY_RUN, Repeated, command, load_project, select_cells

if TYPE_CHECKING:
    from citasks.core.config.model import Project


DEVICE = {"device": "Only this device, as `devices` lists it. Repeat it for several."}


@command(help={"json": "Print JSON in place of the table.", **CELL})
def devices(context: Context, json: bool = False, cell: str = "") -> None:
    """List GPUs and IPUs, and who holds them."""
    from citasks.core.base import console
    from citasks.core.base.gpu_vendors.base import Tools
    from citasks.parts.devices.devices import print_json, print_table, survey
    from citasks.parts.devices.keys import HardwareKeys

    project = load_project(context, required=False)
    try:
        variables = _make_sdk_variables(project, cell)
    except UsageError:
        raise
    except CitasksError as error:
        console.warn(f"listing without the SDK: {error.cause}")
        variables = dict(os.environ)
    statuses, failures = survey(Tools(variables, HardwareKeys.of(project).hardware.timeout))
    (print_json if json else print_table)(statuses)
    if failures:
        raise CitasksError("\n".join(map(str, failures)))


@command(needs_linux=True, help={**DEVICE, **CELL, **DRY_RUN}, iterable=["device"])
def reset_ipus(context: Context, device: Repeated = None, cell: str = "", dry_run: bool = False) -> None:
    """Reset the Graphcore IPUs."""
    from citasks.parts.devices import reset
    from citasks.parts.devices.keys import HardwareKeys

    project = load_project(context, required=False)
    reset.reset_ipus(
        HardwareKeys.of(project).hardware, _make_sdk_variables(project, cell), device or (), dry_run=dry_run
    )


@command(
    needs_linux=True,
    help={
        **DEVICE,
        "end-holders": "First end the processes on those GPUs, if all of them are your own user's.",
        **DRY_RUN,
    },
    iterable=["device"],
)
def reset_gpus(
    context: Context, device: Repeated = None, end_holders: bool = False, dry_run: bool = False
) -> None:
    """Reset the visible GPUs that are not in use."""
    import dataclasses

    from citasks.parts.devices import reset
    from citasks.parts.devices.keys import HardwareKeys

    hardware = HardwareKeys.of(load_project(context, required=False)).hardware
    hardware = dataclasses.replace(hardware, end_holders=end_holders or hardware.end_holders)
    reset.reset_gpus(hardware, os.environ, device or (), dry_run=dry_run)


def _make_sdk_variables(project: "Project", selector: str) -> dict[str, str]:
    cells = select_cells(project, [selector] if selector else [])
    sdks = list(dict.fromkeys(cell.settings.sdk for cell in cells if cell.settings.sdk))
    if not sdks:
        return dict(os.environ)
    if len(sdks) > 1:
        names = ", ".join(cell.name for cell in project.cells if cell.settings.sdk)
        raise UsageError("The cells have different SDKs.", f"Choose one with --cell: {names}.")
    from citasks.core.environment.sdk import sdk_variables

    return sdk_variables(project.root, sdks[0], dict(os.environ))
