"""All that citasks knows of each GPU vendor. To add one, add a module here that defines `VENDOR`.

Every module but `base` is a vendor, and its name is the `vendor` of its devices.
"""

import importlib
import pkgutil
import re
from collections.abc import Mapping
from typing import Any

from citasks.gpu_vendors.base import GpuVendor

DEFAULT = "nvidia"  # the default index serves torch for it

_names = sorted((module.name for module in pkgutil.iter_modules(__path__)), key=lambda name: name != DEFAULT)
VENDORS: dict[str, GpuVendor] = {
    name: importlib.import_module(f"{__name__}.{name}").VENDOR for name in _names if name != "base"
}
VISIBILITY_VARIABLES = tuple(dict.fromkeys(name for each in VENDORS.values() for name in each.visibility))
TOOLS = tuple(tool for each in VENDORS.values() for tool in each.tools)


def for_cuda(cuda: str) -> GpuVendor | None:
    """Find the vendor that a cell's `cuda`, such as 11.3 or rocm5.2, is for."""
    return next((each for each in VENDORS.values() if re.fullmatch(each.cuda_form, cuda)), None)


def for_build(build: str) -> GpuVendor | None:
    """Find the vendor that PyTorch's name for a build, such as cu113 or rocm5.2, is for."""
    return next((each for each in VENDORS.values() if re.fullmatch(each.build_form, build)), None)


def for_torch(torch: Mapping[str, Any]) -> GpuVendor | None:
    """Find the vendor that an installed torch was compiled for, from the probe's facts."""
    return next((each for each in VENDORS.values() if each.build_of(torch)), None)
