import os
import signal
import sys
import tarfile
from pathlib import Path

import invoke
import pytest

from citasks.core.base import host_locks
from citasks.core.base.errors import CitasksError, UsageError
from citasks.parts.devices.keys import Hardware
from citasks.parts.devices.leases import lease
from citasks.parts.devices.reset import reset_for_cell, reset_gpus, reset_ipus
from tests.parts.devices.conftest import HOLDER, uuid

USUAL = Hardware()
ENDING = Hardware(end_holders=True, grace=0.3)


@pytest.fixture(autouse=True)
def as_root(monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 0)


def nvidia_reset(*indices):
    return f"nvidia-smi --gpu-reset -i {','.join(map(uuid, indices))}"


def test_reset_ipus_needs_nothing_but_invoke(host, tmp_path):
    libraries = tmp_path / "libraries"
    libraries.mkdir()
    for installed in Path(invoke.__file__).parent.parent.glob("invoke*"):
        (libraries / installed.name).symlink_to(installed)
    workspace = host.ipus(2).workspace
    workspace.run(sys.executable, "-Sm", "invoke", "reset-ipus", env={"PYTHONPATH": str(libraries)}).expect(0)
    assert host.resets() == ["gc-reset -d 0", "gc-reset -d 1"]


def test_reset_ipus_enters_the_configured_sdk(host, tmp_path):
    workspace = host.ipus(1).workspace
    workspace.write({"sdk/poplar-1/enable.sh": f'export PATH="{workspace.tools}:$PATH"\n'})
    with tarfile.open(workspace.root / "poplar_sdk-3.3.tar.gz", "w:gz") as tar:
        tar.add(workspace.root / "sdk", "poplar_sdk-3.3+1403")
    workspace.configure("""
        [tool.citasks]
        sdk = { archive = "poplar_sdk-*.tar.gz", source = ["poplar-*/enable.sh"] }
        hardware = { ipu-reset-flags = ["-p"] }
    """)
    workspace.invoke("reset-ipus", env={"PATH": os.defpath}).expect(0)
    assert host.resets() == ["gc-reset -p -d 0"]


def test_every_ipu_is_tried_and_each_failure_is_named(host):
    host.ipus(4, ipu0="fails", ipu2="hangs")
    with pytest.raises(CitasksError, match=r"(?s)IPU 0: .*is busy.*IPU 2: .*timed out") as caught:
        reset_for_cell("ipus", Hardware(timeout=2), host.variables)
    assert len(host.resets()) == 4 and "IPU 1" not in str(caught.value)


@pytest.mark.parametrize(
    ("text", "code", "message"),
    [("0\n", 0, "0 IPUs"), ("", 0, "printed nothing"), ("error 4\n", 0, "error 4"), ("4\n", 1, "code 1")],
)
def test_a_count_that_cannot_be_trusted_resets_nothing(host, text, code, message):
    with pytest.raises(CitasksError, match=message) as caught:
        reset_ipus(USUAL, host.ipus(4).answers("gc-info", text, code).variables)
    assert host.resets() == [] and "gc-info --list-devices" in caught.value.next_step


def test_missing_tools_are_errors_with_a_next_step(host):
    assert "enable.sh" in host.workspace.invoke("reset-ipus").expect(1).stderr
    assert "No GPU is visible" in host.workspace.invoke("reset-gpus").expect(1).stderr


def test_device_chooses_ipus_and_a_groups_id_is_refused(host):
    host.ipus(4).workspace.invoke("reset-ipus", "--device", "4").expect(2)
    host.workspace.invoke("reset-ipus", "--device", "3", "--device", "1").expect(0)
    assert host.resets() == ["gc-reset -d 3", "gc-reset -d 1"]


def test_only_visible_gpus_are_reset_and_each_by_its_id(host):
    variables = {**host.nvidia({}, {}, {}).variables, "CUDA_VISIBLE_DEVICES": "2,1"}
    with pytest.raises(UsageError, match="visible"):
        reset_gpus(USUAL, variables, ["0"])
    reset_for_cell("gpus", USUAL, variables)
    assert host.resets() == [nvidia_reset(2), nvidia_reset(1)]


def test_gpus_before_ampere_are_reset_together(host):
    reset_gpus(USUAL, host.nvidia({"compute_cap": "7.0"}, {"compute_cap": "7.0"}).variables)
    assert host.resets() == [nvidia_reset(0, 1)]


def test_a_mig_instance_is_refused(host):
    with pytest.raises(CitasksError, match="MIG instance"):
        reset_gpus(ENDING, {**host.nvidia({"mig": ["MIG-aa"]}).variables, "CUDA_VISIBLE_DEVICES": "MIG-aa"})
    assert host.resets() == []


def test_gpus_that_are_leased_or_in_use_are_refused_and_the_others_reset(host):
    holder = host.holder()
    host.nvidia({}, {"holders": [holder.pid]}, {"reset": "fails"}, {})
    with lease(1, 1, host.variables), pytest.raises(CitasksError) as caught:
        reset_gpus(USUAL, host.variables)
    _, leased, used, failed, *_ = caught.value.cause.splitlines()
    assert "GPU 0" in leased and f"leased by citasks (pid {os.getpid()}" in leased
    assert "GPU 1" in used and f"pid {holder.pid}" in used and holder.poll() is None
    assert "GPU 2" in failed and "code 3" in failed
    assert host.resets() == [nvidia_reset(2), nvidia_reset(3)]


def test_a_gpu_whose_holders_cannot_be_listed_is_shown_but_not_reset(host):
    host.answers("rocm-smi", '{"card0": {"Card series": "Instinct MI100"}}')
    row = host.workspace.invoke("devices").expect(0).stdout.splitlines()[1]
    assert "MI100" in row and row.endswith("unknown")
    with pytest.raises(CitasksError, match="showpidgpus"):
        reset_gpus(USUAL, host.variables)
    assert host.resets() == []


def test_holders_are_ended_gently_first(host):
    polite, stubborn = host.holder(), host.holder("stubborn")
    reset_gpus(ENDING, host.nvidia({"holders": [polite.pid, stubborn.pid]}).variables)
    assert (polite.wait(10), stubborn.wait(10)) == (-signal.SIGTERM, -signal.SIGKILL)
    assert host.resets() == [nvidia_reset(0)]


def test_a_bystander_with_the_pid_of_another_namespaces_holder_is_left_alone(host):
    own, bystander = host.holder(), host.holder(file="notes.txt")
    with pytest.raises(CitasksError, match="another container"):
        reset_gpus(ENDING, host.nvidia({"holders": [own.pid, bystander.pid]}).variables)
    assert (own.poll(), bystander.poll(), host.resets()) == (None, None, [])


@pytest.mark.skipif(os.getuid() != 0, reason="becoming another user needs root")
def test_even_root_does_not_end_another_users_process(host):
    (host.workspace.tools / "dev").mkdir()
    source = HOLDER.replace("print(", "__import__('os').setuid(65534); print(")
    other = host.start(source, host.workspace.tools / "dev/nvidia0", "polite")
    with pytest.raises(CitasksError, match=r"user nobody.*another user's"):
        reset_gpus(ENDING, host.nvidia({"holders": [other.pid]}).variables)
    assert other.poll() is None


@pytest.mark.parametrize("tool", ["rocm-smi", "amd-smi"])
def test_stale_processes_can_be_cleared_without_a_reset(host, tool):
    stale, elsewhere = host.holder(file="dev/kfd"), host.holder(file="dev/kfd")
    host.amd({"holders": [elsewhere.pid]}, {"holders": [stale.pid]}, tool=tool)
    clearing = Hardware(end_holders=True, gpu_reset=False)
    reset_for_cell("gpus", clearing, {**host.variables, "HIP_VISIBLE_DEVICES": "1"})
    assert (stale.wait(10), elsewhere.poll(), host.resets()) == (-signal.SIGTERM, None, [])


@pytest.mark.parametrize("command", ["rocm-smi --gpureset -d", "amd-smi reset --gpureset -g"])
def test_an_amd_reset_that_fails_with_exit_code_0_is_a_failure(host, command):
    with pytest.raises(CitasksError, match=r"(?s)GPU 0 .* to reset GPU") as caught:
        reset_gpus(USUAL, host.amd({"reset": "fails"}, {}, tool=command.split()[0]).variables)
    assert host.resets() == [f"{command} 0", f"{command} 1"] and "GPU 1" not in str(caught.value)


def test_after_a_gpu_is_lost_no_renumbered_one_is_reset(host):
    host.amd({"reset": "vanishes"}, {}, {})
    with pytest.raises(CitasksError, match=r"(?s)GPU 0 .*unhealthy.*2 of 3.*GPU 1 .*not tried"):
        reset_gpus(USUAL, {**host.variables, "ROCR_VISIBLE_DEVICES": "0,1"})
    assert host.resets() == ["rocm-smi --gpureset -d 0"]


def test_sudo_never_prompts_and_is_used_only_where_needed_or_asked(host, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    tools = host.amd({}).ipus(1).has("sudo").workspace.tools
    variables = {"PATH": f"{tools}:{os.defpath}", "LD_LIBRARY_PATH": "/sdk/lib"}
    reset_gpus(USUAL, host.variables)
    reset_ipus(USUAL, variables)
    reset_ipus(Hardware(ipu_reset_sudo=True), variables)
    assert [call for call in host.resets() if call.startswith("sudo")] == [
        f"sudo -n {tools}/rocm-smi --gpureset -d 0",
        f"sudo -n env PATH={variables['PATH']} LD_LIBRARY_PATH=/sdk/lib gc-reset -d 0",
    ]


def test_a_dry_run_changes_nothing(host):
    holder = host.holder()
    workspace = host.nvidia({"holders": [holder.pid]}).ipus(1).workspace
    said = workspace.invoke("reset-gpus", "--dry-run", "--end-holders").expect(0).stdout
    assert f"(pid {holder.pid}," in said and nvidia_reset(0) in said
    assert "gc-reset -d 0" in workspace.invoke("reset-ipus", "--dry-run").expect(0).stdout
    assert (holder.poll(), host.resets(), host_locks.folder().exists()) == (None, [], False)
