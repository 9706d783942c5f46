"""Lists the host's devices across vendors, and prints that list as a table or as JSON."""

import dataclasses
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from citasks.core.base import console
from citasks.core.base.errors import CitasksError
from citasks.core.base.gpu_vendors import TOOLS, VENDORS
from citasks.core.base.gpu_vendors.base import Device, GpuVendor, Holder, Tools
from citasks.parts.devices import graphcore, holders, locks

JSON_FORMAT = 1
HEADER = ("vendor", "index", "name", "architecture", "driver", "memory (MiB)", "visible", "held by")


@dataclass(frozen=True)
class Status:
    device: Device
    visible: bool
    holders: list[Holder] | None  # None: the vendor's tool does not say
    leased_by: str | None = None


def survey(tools: Tools) -> tuple[list[Status], list[CitasksError]]:
    """List every device with its holders, and the failures of tools that could not tell."""
    found: list[Status] = []
    failures = []
    surveys: list[Callable[[Tools], list[Status]]] = [
        partial(_survey_gpus, vendor) for vendor in VENDORS.values()
    ]
    surveys.append(_survey_ipus)
    for survey_vendor in surveys:
        try:
            found += survey_vendor(tools)
        except CitasksError as error:
            failures.append(error)
    return found, failures


def _survey_gpus(vendor: GpuVendor, tools: Tools) -> list[Status]:
    devices = vendor.list_all(tools)
    visible = vendor.visible(devices, tools) if devices else []
    return [
        Status(device, device in visible, _list_holders(vendor, device, tools), locks.owner(device))
        for device in dict.fromkeys([*devices, *visible])  # MIG instances are only among the visible
    ]


def _list_holders(vendor: GpuVendor, device: Device, tools: Tools) -> list[Holder] | None:
    try:
        return holders.identify(vendor.holders(device, tools))
    except CitasksError as error:
        console.warn(f"cannot tell who holds {device}: {error.cause}")
        return None


def _survey_ipus(tools: Tools) -> list[Status]:
    devices = graphcore.list_all(tools)
    held = graphcore.holders_by_index(tools) if devices else None
    return [Status(device, True, None if held is None else held.get(device.index, [])) for device in devices]


def print_table(statuses: Sequence[Status]) -> None:
    if statuses:
        console.table(HEADER, [_make_row(status) for status in statuses])
    else:
        console.say(f"No device was found. The tools asked are {', '.join(TOOLS)} and gc-info.")


def print_json(statuses: Sequence[Status]) -> None:
    records = [{**record.pop("device"), **record} for record in map(dataclasses.asdict, statuses)]
    console.emit(json.dumps({"format": JSON_FORMAT, "devices": records}, indent=1))


def _make_row(status: Status) -> list[object]:
    device = status.device
    used = "?" if device.used_mib is None else device.used_mib
    holders = ["unknown"] if status.holders is None else list(map(str, status.holders))
    leases = [f"leased by {status.leased_by}"] if status.leased_by else []
    return [
        device.vendor,
        device.index,
        device.name,
        device.architecture or "-",
        device.driver or "-",
        f"{used} of {device.memory_mib}" if device.memory_mib else "-",
        "yes" if status.visible else "no",
        "; ".join([*holders, *leases]) or "-",
    ]
