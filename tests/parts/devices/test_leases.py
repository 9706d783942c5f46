import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from citasks.core.base import host_locks
from citasks.core.base.errors import CitasksError
from citasks.core.base.gpu_vendors import list_gpus
from citasks.parts.devices import locks
from citasks.parts.devices.leases import lease
from tests.parts.devices.conftest import uuid
from tests.workspace import need_root

pytestmark = pytest.mark.quick

LESSEE = """
import sys, time
from citasks.parts.devices.leases import lease
with lease(1, 1, {"PATH": sys.argv[1]}):
    print(flush=True)
    time.sleep(120)
"""
OTHER_USER = """
import os, time
from citasks.parts.devices import locks
from citasks.core.base.gpu_vendors.base import Device
os.chdir("/")
os.setuid(65534)
assert locks.take(Device("nvidia", 0, {uuid!r}, "")) is not None
print(flush=True)
time.sleep(120)
"""


def exposed(leases):
    return [each.variables["CUDA_VISIBLE_DEVICES"] for each in leases]


def test_workers_get_their_own_visible_gpus_and_the_rest_stay_free(host):
    host.nvidia(*[{}] * 6)
    with lease(2, 4, {**host.variables, "CUDA_VISIBLE_DEVICES": "5,4,3,2,1"}) as leases:
        assert exposed(leases) == ["5,4", "3,2"]
        assert leases[0].variables["CUDA_DEVICE_ORDER"] == "PCI_BUS_ID"
        assert [len(each.descriptors) for each in leases] == [2, 2]
        with lease(1, 6, host.variables) as others:
            assert exposed(others) == ["0", "1"]
    with lease(1, 5, host.variables, timeout=0) as leases:
        assert len(leases) == 5


@pytest.mark.parametrize(("unique_id", "expected"), [("0xb7", "GPU-00000000000000b7"), ("N/A", "1")])
def test_an_amd_lease_sets_rocr_and_has_hip_count_within_it(host, unique_id, expected):
    host.amd({}, {"Unique ID": unique_id})
    with lease(1, 2, {**host.variables, "HIP_VISIBLE_DEVICES": "1"}) as [only]:
        names = [f"{runtime}_VISIBLE_DEVICES" for runtime in ("ROCR", "HIP", "CUDA")]
        assert [only.variables[name] for name in names] == [expected, "0", None]


def test_a_run_inside_an_amd_lease_sees_all_of_its_gpus(host):
    with lease(2, 1, {**host.amd({}, {}, {}).variables, "HIP_VISIBLE_DEVICES": "2,1"}) as [outer]:
        inside = {name: value for name, value in outer.variables.items() if value}
        assert inside["HIP_VISIBLE_DEVICES"] == "0,1"
        assert [device.index for device in list_gpus(host.variables | inside)] == [2, 1]


def test_a_mig_instance_is_leased_by_its_uuid_as_it_has_no_index(host):
    host.nvidia({"mig": ["MIG-aaaa", "MIG-bbbb"]})
    with lease(1, 1, {**host.variables, "CUDA_VISIBLE_DEVICES": "MIG-bbbb"}) as leases:
        assert (exposed(leases), leases[0].free_mib) == (["MIG-bbbb"], None)


def test_too_few_gpus_is_an_error_that_names_the_limit(host):
    variables = {**host.nvidia({}, {}).variables, "CUDA_VISIBLE_DEVICES": "1"}
    with pytest.raises(CitasksError, match="2 needed, 1 visible with CUDA_VISIBLE"), lease(2, 1, variables):
        pass


def test_a_leased_gpu_is_waited_for_and_comes_free_when_its_run_is_killed(host, capsys):
    other = host.start(LESSEE, host.nvidia({}).workspace.tools)
    with pytest.raises(CitasksError, match=f"pid {other.pid}"), lease(1, 1, host.variables, timeout=0.2):
        pass
    assert capsys.readouterr().err.count(f"pid {other.pid}") == 1
    other.kill()
    with lease(1, 1, host.variables, timeout=20) as leases:
        assert exposed(leases) == ["0"]


def test_runs_that_want_the_same_gpus_in_opposite_orders_take_turns(host):
    host.nvidia({}, {})
    inside = []

    def work(order):
        with lease(2, 1, {**host.variables, "CUDA_VISIBLE_DEVICES": order}, timeout=60):
            inside.append(order)
            time.sleep(0.05)
            company = len(inside)
            inside.remove(order)
            return company

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(work, ["0,1", "1,0"] * 3)) == [1] * 6


def test_a_run_inside_a_worker_does_not_wait_for_its_own_lease(host, monkeypatch):
    with lease(1, 1, host.nvidia({}, {}).variables) as [outer]:
        variables = outer.variables
        monkeypatch.setenv("CITASKS_LOCKS", variables["CITASKS_LOCKS"])
        with lease(1, 2, {**host.variables, **variables}, timeout=0) as inner:
            assert exposed(inner) == ["0"]


def test_locks_hold_between_users_whatever_the_umask(host, monkeypatch):
    need_root("becoming another user")
    [device] = list_gpus(host.nvidia({}).variables)
    with tempfile.TemporaryDirectory(dir="/tmp") as shared:
        Path(shared).chmod(0o755)
        monkeypatch.setenv("CITASKS_LOCKS", f"{shared}/locks")
        umask = os.umask(0o077)
        try:
            locks.release(locks.take(device))
        finally:
            os.umask(umask)
        other = host.start(OTHER_USER.format(uuid=uuid(0)))
        assert locks.take(device) is None
        assert f"pid {other.pid}, user nobody" in locks.owner(device)


def test_a_link_in_place_of_a_lock_is_not_written_through(host, tmp_path):
    (tmp_path / "notes").write_text("mine")
    host_locks.folder().mkdir()
    (host_locks.folder() / f"nvidia-{uuid(0)}.lock").symlink_to(tmp_path / "notes")
    with pytest.raises(CitasksError, match="device lock"), lease(1, 1, host.nvidia({}).variables):
        pass
    assert (tmp_path / "notes").read_text() == "mine"
