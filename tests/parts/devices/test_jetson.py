"""A Jetson's nvidia-smi prints a UUID without a prefix, and no memory."""

import json

import pytest

from citasks.core.base.gpu_vendors import VENDORS
from citasks.parts.devices.leases import lease

pytestmark = pytest.mark.quick

UUID = "1f0c2b7e-3a41-5d6e-8b90-a1b2c3d4e5f6"
ORIN = {"uuid": UUID, "name": "Orin (nvgpu)", "memory.total": "[N/A]", "memory.used": "[N/A]"}


@pytest.fixture
def jetson(host):
    return host.nvidia(ORIN)


def test_it_is_listed_with_what_its_driver_cannot_tell_left_open(jetson):
    (device,) = json.loads(jetson.workspace.invoke("devices", "--json").expect(0).stdout)["devices"]
    assert (device["id"], device["memory_mib"], device["holders"]) == (UUID, None, None)


@pytest.mark.parametrize("visible", ["0", UUID, f"GPU-{UUID[:8]}"])
def test_it_is_leased_by_its_index(jetson, visible):
    with lease(1, 1, {**jetson.variables, "CUDA_VISIBLE_DEVICES": visible}) as [only]:
        assert (only.variables["CUDA_VISIBLE_DEVICES"], only.free_mib) == ("0", None)


def test_it_is_never_reset(jetson):
    assert "reset only by a reboot" in jetson.workspace.invoke("reset-gpus").expect(1).stderr
    assert not jetson.resets()


def test_docker_is_given_nvidias_runtime(jetson, monkeypatch):
    monkeypatch.setenv("PATH", jetson.variables["PATH"])
    options = VENDORS["nvidia"].container_options(["all"], is_podman=False, rootless=False)
    assert options == ["--gpus=all", "--runtime=nvidia"]
