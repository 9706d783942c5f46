"""A point of the matrix, and the names that follow from it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from citasks.core.base import gpu_vendors, host
from citasks.core.base.gpu_vendors.base import GpuVendor
from citasks.core.base.results import USUAL_AXES
from citasks.core.base.torch_releases import TorchKind

PACKAGES, VARIABLES = "packages", "variables"  # each is a table of axes, which are named TABLE.NAME
LATEST = "latest"


def short_name(axis: str) -> str:
    """Name an axis without its table, as ids and `exclude` do."""
    return axis.rpartition(".")[2]


@dataclass(frozen=True)
class Axes:
    axes: Mapping[str, str]  # all of the project's, in order. One that this point lacks is empty

    @classmethod
    def of(cls, python: str, torch: str = "", cuda: str = "") -> "Axes":
        return cls({**dict.fromkeys(USUAL_AXES, ""), "python": python, "torch": torch, "cuda": cuda})

    @property
    def python(self) -> str:
        return self.axes["python"]

    @property
    def torch(self) -> str:
        return self.axes.get("torch", "")

    @property
    def cuda(self) -> str:
        return self.axes.get("cuda", "")

    @property
    def variant(self) -> str:
        return self.axes.get("variant", "")

    @property
    def os(self) -> str:
        return self.axes.get("os", "")

    @property
    def runs_here(self) -> bool:
        return self.os in ("", host.name_system())

    @property
    def torch_kind(self) -> TorchKind:
        return TorchKind.of(self.torch)

    @property
    def gpu_vendor(self) -> GpuVendor | None:
        return gpu_vendors.for_cuda(self.cuda)

    @property
    def id(self) -> str:
        """The nox session: `tests-3.8(torch='1.11')`."""
        named = ", ".join(
            f"{short_name(axis).replace('-', '_')}={value!r}"
            for axis, value in self.axes.items()
            if value and axis != "python"
        )
        return f"tests-{self.python}({named})" if named else f"tests-{self.python}"

    @property
    def name(self) -> str:
        """The name, which is safe in a shell, in YAML and as a folder: `py3.8-torch1.11-cuda11.3`."""
        return "-".join(self._list_labels())

    @property
    def tags(self) -> tuple[str, ...]:
        return tuple(label.replace(".", "_") for label in self._list_labels())

    @property
    def build(self) -> str:
        """PyTorch's name for the build: cpu, cu113 or rocm5.2."""
        return self.gpu_vendor.build(self.cuda) if self.gpu_vendor else self.cuda

    @property
    def placeholders(self) -> dict[str, str]:
        values = {**self.axes, "cell": self.name, "build": self.build}
        for vendor in gpu_vendors.VENDORS.values():
            values |= vendor.placeholders(self.cuda)
        return values

    def _list_labels(self) -> list[str]:
        return [self._spell_label(axis, value) for axis, value in self.axes.items() if value]

    def _spell_label(self, axis: str, value: str) -> str:
        if axis == "cuda" and self.gpu_vendor:
            return self.gpu_vendor.label(value)
        if axis in ("cuda", "variant"):
            return value
        if axis == "os":
            return value.replace("-", "_")
        name = "py" if axis == "python" else short_name(axis)
        is_version = value[0].isdigit() and not (axis.startswith(VARIABLES) or name[-1].isdigit())
        label = name + value if is_version else f"{name}_{value}"
        return re.sub(r"[^a-z0-9.]+", "_", label.lower()).rstrip("._")
