"""All that citasks knows of each GPU vendor. To add one, add a module here that defines `VENDOR`.

Every module but `base` is a vendor, and its name is the `vendor` of its devices.
"""

import importlib
import pkgutil
import re
from collections.abc import Mapping
from typing import Any

from citasks.core.base import console
from citasks.core.base.errors import CitasksError
from citasks.core.base.gpu_vendors.base import Device, GpuVendor, Tools, Variables

DEFAULT = "nvidia"  # the default index serves torch for it

_names = sorted((module.name for module in pkgutil.iter_modules(__path__)), key=lambda name: name != DEFAULT)
VENDORS: dict[str, GpuVendor] = {
    name: importlib.import_module(f"{__name__}.{name}").VENDOR for name in _names if name != "base"
}
VISIBILITY_VARIABLES = tuple(dict.fromkeys(name for vendor in VENDORS.values() for name in vendor.visibility))
TOOLS = tuple(tool for vendor in VENDORS.values() for tool in vendor.tools)


def for_cuda(cuda: str) -> GpuVendor | None:
    """Find the vendor that a cell's `cuda`, such as 11.3 or rocm5.2, is for."""
    return next((vendor for vendor in VENDORS.values() if re.fullmatch(vendor.cuda_form, cuda)), None)


def for_build(build: str) -> GpuVendor | None:
    """Find the vendor that PyTorch's name for a build, such as cu113 or rocm5.2, is for."""
    return next((vendor for vendor in VENDORS.values() if re.fullmatch(vendor.build_form, build)), None)


def for_torch(torch: Mapping[str, Any]) -> GpuVendor | None:
    """Find the vendor that an installed torch was compiled for, from the probe's facts."""
    return next((vendor for vendor in VENDORS.values() if vendor.build_of(torch)), None)


def list_gpus(variables: Variables, *, needed: bool = False, timeout: float = 60) -> list[Device]:
    """List the GPUs that are visible under `variables`.

    A vendor's tool that fails is a warning, unless GPUs are `needed` and no other vendor has any.
    """
    tools = Tools(variables, timeout)
    found: list[Device] = []
    failures = []
    for vendor in VENDORS.values():
        try:
            if devices := vendor.list_all(tools):
                found += vendor.visible(devices, tools)
        except CitasksError as error:
            failures.append(error)
    if failures and needed and not found:
        raise failures[0]
    for failure in failures:
        console.warn(str(failure))
    return found
