"""Adding a GPU vendor takes one module, and no edit to any other."""

import shutil
import sys

import pytest

from tests.workspace import REPOSITORY

pytestmark = pytest.mark.quick

ACME = """
from citasks.core.base.gpu_vendors.base import Device, GpuVendor

class Acme(GpuVendor):
    tools, visibility = ("acme-smi",), ("ACME_DEVICES",)
    device_files = "/dev/acme"
    cuda_form = build_form = r"acme\\d"
    cuda_example = '"acme1"'

    def build_of(self, torch): return "acme" + torch["acme"] if "acme" in torch else ""
    def list_all(self, tools): return [Device("acme", 0, "a0", "Anvil")]
    def visible(self, devices, tools): return list(devices)
    def exposing(self, devices): return {"ACME_DEVICES": devices[0].id}
    def holders(self, device, tools): return []
    def reset_commands(self, devices, tools): return [(devices, ["acme-smi", "reset"])]
    def container_options(self, gpus, *, is_podman, rootless): return ["--device=/dev/acme"]

VENDOR = Acme()
"""
PROJECT = """
    [tool.citasks]
    matrix = [{ torch = "latest", cuda = "acme1" }]
    container = { image = "ci", gpus = "all", engine = "podman" }
    suites.leased = { command = ["/bin/sh", "-c", "echo on $ACME_DEVICES with {cuda}"], devices = 1 }
"""


def test_a_new_vendors_module_reaches_cells_listing_leases_resets_and_containers(host):
    workspace = host.workspace
    (workspace.root / "citasks").unlink()
    shutil.copytree(REPOSITORY / "citasks", workspace.root / "citasks")
    torch = {"torch/__init__.py": "", "torch/version.py": "__version__ = '2.9.0'\nacme = '1'\n"}
    workspace.write({"citasks/core/base/gpu_vendors/acme.py": ACME, "pyproject.toml": PROJECT, **torch})

    def output(*arguments):
        return workspace.invoke(*arguments, env={"PYTHONPATH": str(workspace.root)}).expect(0).stdout

    assert "/whl/acme1" in output("plan")
    assert "Anvil" in output("devices")
    assert "on a0 with acme1" in output("run-suite", "leased", "--python", sys.executable)
    assert "Would reset GPU 0 (Anvil): acme-smi reset" in output("reset-gpus", "--dry-run")
    assert "--device=/dev/acme" in output("run-container", "--dry-run")
