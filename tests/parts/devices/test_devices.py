import json
import os

import pytest

from citasks.core.base.errors import CitasksError
from citasks.core.base.gpu_vendors import list_gpus
from citasks.core.base.gpu_vendors.base import Device
from citasks.parts.devices.leases import lease
from tests.parts.devices.conftest import uuid

pytestmark = pytest.mark.quick

MONITOR = """\
|        Attached processes in partition p1       |      IPU     |  Board |
+--------+-----------+--------+--------+----+---------+--------+--------+
|  PID   |  Command  |  Time  |  User  | ID |  Clock  |  Temp  | Power  |
+--------+-----------+--------+--------+----+---------+--------+--------+
|  4242  |  python3  |  4m1s  |   ci   | 1  | 1850MHz | 34.5 C |114.7 W |
"""


def indices(host, **variables):
    return [device.index for device in list_gpus({**host.variables, **variables})]


def test_a_host_without_vendor_tools_has_no_gpus(host):
    assert list_gpus(host.variables) == []
    assert json.loads(host.workspace.invoke("devices", "--json").expect(0).stdout)["devices"] == []


def test_the_output_of_a_real_h200_is_read(host):
    host.answers("nvidia-smi", f"0, {uuid(1)}, NVIDIA H200, 580.178.04, 143771, 0, 9.0\n")
    assert list_gpus(host.variables) == [
        Device("nvidia", 0, uuid(1), "NVIDIA H200", "580.178.04", "9.0", 143771, 0)
    ]


def test_an_old_driver_and_unsupported_cells_leave_only_those_facts_unknown(host):
    host.nvidia({"compute_cap": None, "memory.used": "[Insufficient Permissions]"})
    [device] = list_gpus(host.variables)
    assert (device.architecture, device.used_mib, device.memory_mib) == ("", None, 143771)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("", []),
        ("2, 0", [2, 0]),
        ("0,2,-1,1", [0, 2]),
        ("1,7,0", [1]),
        ("1,1", []),
        (f"{uuid(2)},GPU-111", [2, 1]),
        ("GPU-", []),
        ("NoDevFiles", []),
    ],
)
def test_cuda_visible_devices_is_read_as_cuda_reads_it(host, value, expected):
    assert indices(host.nvidia({}, {}, {}), CUDA_VISIBLE_DEVICES=value) == expected


def test_numbers_on_a_host_with_mixed_models_are_not_guessed(host):
    host.nvidia({"name": "Tesla T4"}, {})
    with pytest.raises(CitasksError, match="ambiguous"):
        list_gpus({**host.variables, "CUDA_VISIBLE_DEVICES": "0"}, needed=True)
    assert indices(host, CUDA_VISIBLE_DEVICES="0", CUDA_DEVICE_ORDER="PCI_BUS_ID") == [0]


def test_a_mig_instance_is_a_device_of_its_own(host):
    host.nvidia({}, {"mig": ["MIG-aaaa", "MIG-bbbb"]})
    [device] = list_gpus({**host.variables, "CUDA_VISIBLE_DEVICES": "MIG-bbbb"})
    assert (device.index, device.id) == (1, "MIG-bbbb")


def test_hip_counts_within_what_rocr_leaves(host):
    host.amd({}, {}, {})
    assert indices(host, ROCR_VISIBLE_DEVICES="2,1", HIP_VISIBLE_DEVICES="1") == [1]
    assert indices(host, ROCR_VISIBLE_DEVICES="1", HIP_VISIBLE_DEVICES="1") == []
    assert indices(host, ROCR_VISIBLE_DEVICES="GPU-00000000000000a2", CUDA_VISIBLE_DEVICES="0") == [2]


def test_a_repeat_ends_rocrs_list(host):
    assert indices(host.amd({}, {}, {}), ROCR_VISIBLE_DEVICES="0,1,1,2") == [0, 1]


def test_amd_numbers_follow_the_kernels_nodes(host):
    assert indices(host.amd({"Node ID": "5"}, {"Node ID": "4"}), ROCR_VISIBLE_DEVICES="0") == [1]


def test_amd_smi_serves_where_rocm_smi_is_absent(host):
    devices = list_gpus(host.amd({}, {}, tool="amd-smi").variables)
    assert devices[1] == Device("amd", 1, "1", "Instinct MI210", "6.8.5", "gfx90a", 65520, 10)


def test_rocm_smi_without_a_driver_means_no_amd_gpus(host, capsys):
    host.answers("rocm-smi", "ERROR:root:Driver not initialized (amdgpu not found in modules)")
    assert (list_gpus(host.variables, needed=True), capsys.readouterr().err) == ([], "")


@pytest.mark.parametrize(
    ("tool", "text", "code"),
    [("nvidia-smi", "no driver", 9), ("nvidia-smi", "", 0), ("rocm-smi", "{", 0), ("amd-smi", "[]", 0)],
)
def test_a_broken_tool_is_a_warning_until_gpus_are_needed(host, capsys, tool, text, code):
    assert list_gpus(host.answers(tool, text, code).variables) == []
    assert tool in capsys.readouterr().err
    with pytest.raises(CitasksError, match=tool):
        list_gpus(host.variables, needed=True)


def test_devices_shows_all_vendors_with_their_holders_and_leases(host):
    pid = host.holder().pid
    host.nvidia({}, {"holders": [pid]}).amd({"hidden": [4194999]}).ipus(2).answers("gc-monitor", MONITOR)
    only_first = {"CUDA_VISIBLE_DEVICES": "0"}
    with lease(1, 1, {**host.variables, **only_first}):
        table = host.workspace.invoke("devices", env=only_first).expect(0).stdout.splitlines()
        listed = json.loads(host.workspace.invoke("devices", "--json", env=only_first).expect(0).stdout)
    assert "0 of 143771" in table[1] and f"leased by citasks (pid {os.getpid()}," in table[1]
    assert f"python, a name with a comma (pid {pid}, user " in table[2]
    assert "10 of 65536" in table[3] and "python3 (pid 4242, user ci)" in table[5]
    assert [(d["vendor"], d["visible"], [h["pid"] for h in d["holders"]]) for d in listed["devices"]] == [
        ("nvidia", True, []),
        ("nvidia", False, [pid]),
        ("amd", True, [4194999]),
        ("graphcore", True, []),
        ("graphcore", True, [4242]),
    ]


def test_devices_fails_for_a_broken_tool_and_still_lists_the_rest(host):
    ran = host.ipus(1).answers("nvidia-smi", "no driver", 9).workspace.invoke("devices").expect(1)
    assert "graphcore" in ran.stdout and "unknown" in ran.stdout and "no driver" in ran.stderr
