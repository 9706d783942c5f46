"""AMD GPUs: ROCm builds of torch, containers, and rocm-smi or else amd-smi.

Both tools exit with 0 on most failures, so their output decides.
"""

import dataclasses
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from citasks.core.base import process
from citasks.core.base.gpu_vendors.base import Device, GpuVendor, Holder, Tools, garbled, pick

SHOW = ("--showuniqueid", "--showproductname", "--showdriverversion", "--showmeminfo", "vram", "--json")
CHECK_DRIVER = "Run it by hand, and check that amdgpu is loaded and that you are in the render group."


DEVICE_PATHS = (Path("/dev/kfd"), Path("/dev/dri"))


class Amd(GpuVendor):
    tools = ("rocm-smi", "amd-smi")
    visibility = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
    device_files = "/dev/kfd"
    cuda_form = r"rocm\d+(\.\d+){1,2}"
    cuda_example = '"rocm5.2"'
    build_form = r"rocm[\d.]*\d"
    runtime_packages = r"rocm[\w-]*|amd-torch[\w-]*"

    def placeholders(self, cuda: str) -> dict[str, str]:
        return {"rocm": cuda.removeprefix("rocm") if cuda.startswith("rocm") else ""}

    def build_of(self, torch: Mapping[str, Any]) -> str:
        """Take ROCm's version from torch's local tag, or else from HIP's version, which is close to it."""
        if not torch.get("hip"):
            return ""
        tagged = re.match(self.build_form, torch["version"].partition("+")[2])
        return tagged[0] if tagged else "rocm" + ".".join(torch["hip"].split(".")[:2])

    def list_all(self, tools: Tools) -> list[Device]:
        """List the GPUs in the runtime's order, which is the kernel's and need not be the tool's."""
        if tools.find("rocm-smi"):
            found = list(_from_rocm_smi(tools))
        elif tools.find("amd-smi"):
            found = list(_from_amd_smi(tools))
        else:
            return []
        devices = [device for _, device in sorted(found, key=lambda pair: (pair[0] or 0, pair[1].index))]
        uuids = [device.id for device in devices]
        if all(uuids) and len(set(uuids)) == len(uuids):
            return devices
        # Some models have no UUID, and the partitions of one card share theirs.
        return [dataclasses.replace(device, id=str(position)) for position, device in enumerate(devices)]

    def visible(self, devices: Sequence[Device], tools: Tools) -> list[Device]:
        """Apply ROCR's list first. HIP's, or else CUDA's, then counts within what is left."""
        variables = tools.variables
        hip = variables.get("HIP_VISIBLE_DEVICES", variables.get("CUDA_VISIBLE_DEVICES"))
        if "ROCR_VISIBLE_DEVICES" in variables:
            devices = pick(devices, variables["ROCR_VISIBLE_DEVICES"].split(","), repeat_empties=False)
        return list(devices) if hip is None else pick(devices, hip.split(","))

    def exposing(self, devices: Sequence[Device]) -> dict[str, str | None]:
        return {**_showing([device.id for device in devices]), "CUDA_VISIBLE_DEVICES": None}

    def holders(self, device: Device, tools: Tools) -> list[Holder]:
        if not tools.find("rocm-smi"):
            listing = _json(tools.run("amd-smi", "process", "-g", str(device.index), "--json"))
            found = [
                (_integer(entry["pid"]), str(entry.get("name", ""))) for entry in _tables(listing, "pid")
            ]
            return [Holder(pid, name) for pid, name in found if pid is not None]
        completed = tools.run("rocm-smi", "--showpidgpus", next_step=CHECK_DRIVER)
        uses = re.findall(r"PID (\d+) is using \d+ DRM device\(s\):?([\s\d]*)", completed.stdout)
        if not uses and "No KFD PIDs" not in completed.output:
            raise garbled(completed, CHECK_DRIVER)
        return [Holder(int(pid), "") for pid, indices in uses if str(device.index) in indices.split()]

    def reset_commands(
        self, devices: Sequence[Device], tools: Tools
    ) -> list[tuple[Sequence[Device], list[str]]]:
        # Left to itself, rocm-smi would call a sudo that prompts.
        start = ["rocm-smi", "--gpureset", "-d"]
        if not tools.find("rocm-smi"):
            start = ["amd-smi", "reset", "--gpureset", "-g"]
        return [([device], tools.as_root(*start, str(device.index))) for device in devices]

    def was_reset(self, completed: process.Completed) -> bool:
        return completed.ok and "Successfully reset GPU" in completed.output

    def container_options(self, gpus: Sequence[str], *, is_podman: bool, rootless: bool) -> list[str]:
        groups = ["keep-groups"] if is_podman and rootless else _device_groups()
        return [
            *(f"--device={device}" for device in DEVICE_PATHS),
            *(f"--group-add={group}" for group in groups),
            *(f"--env={name}={value}" for name, value in _showing(gpus).items() if "all" not in gpus),
        ]


VENDOR = Amd()


def _showing(ids: Sequence[str]) -> dict[str, str]:
    """Choose GPUs by ROCR's list. Ray and vLLM refuse that one without HIP's, which counts within it."""
    positions = ",".join(map(str, range(len(ids))))
    return {"ROCR_VISIBLE_DEVICES": ",".join(ids), "HIP_VISIBLE_DEVICES": positions}


def _device_groups() -> list[str]:
    """List the devices' groups as numbers.

    The engine would look up a name in the image, where it may differ.
    """
    import grp  # only Linux has containers, and Windows lacks this

    nodes = [node for device in DEVICE_PATHS for node in (device, *device.glob("*")) if node.is_char_device()]
    ids = {node.stat().st_gid for node in nodes}
    for name in ("video", "render"):
        with suppress(KeyError):
            ids.add(grp.getgrnam(name).gr_gid)
    return [str(number) for number in sorted(ids - {0})]


def _from_rocm_smi(tools: Tools) -> Iterator[tuple[int | None, Device]]:
    completed = tools.run("rocm-smi", *SHOW, next_step=CHECK_DRIVER)
    if "Driver not initialized" in completed.output:
        return
    listing = _json(completed)
    cards = listing if isinstance(listing, dict) else {}
    indices = [int(key[4:]) for key in cards if re.fullmatch(r"card\d+", key)]
    if not indices:
        raise garbled(completed, CHECK_DRIVER)
    for index in indices:
        card = cards[f"card{index}"]
        sizes = [_integer(_field(card, f"vram total {what} (b)")) for what in ("memory", "used memory")]
        total, used = (None if size is None else size >> 20 for size in sizes)
        uuid, name = _uuid(_field(card, "unique id")), _field(card, "card series") or "AMD GPU"
        driver, architecture = _field(cards.get("system"), "driver version"), _field(card, "gfx version")
        yield (
            _integer(_field(card, "node id")),
            Device("amd", index, uuid, name, driver, architecture, total, used),
        )


def _from_amd_smi(tools: Tools) -> Iterator[tuple[int | None, Device]]:
    """List the devices by position, since amd-smi's UUIDs are not those of the runtime."""
    completed = tools.run("amd-smi", "list", "--json", next_step=CHECK_DRIVER)
    gpus = list(_tables(_json(completed), "bdf"))
    if not gpus:
        raise garbled(completed, CHECK_DRIVER)
    details = [
        _json(tools.run("amd-smi", *query, "--json", next_step=CHECK_DRIVER))
        for query in (("static", "--asic", "--driver"), ("metric", "--mem-usage"))
    ]
    for index, gpu in enumerate(gpus):
        its_details = [table for table in _tables(details, "gpu") if table["gpu"] == index]
        name, driver = _field(its_details, "market_name") or "AMD GPU", _field(its_details, "version")
        architecture = _field(its_details, "target_graphics_version")
        total, used = (_integer(_field(its_details, key)) for key in ("total_vram", "used_vram"))
        yield (
            _integer(_field(gpu, "node_id")),
            Device("amd", index, "", name, driver, architecture, total, used),
        )


def _json(completed: process.Completed) -> object:
    """Parse a tool's JSON, which may have warnings before and after it."""
    start = re.search(r"^[{\[]", completed.stdout, re.MULTILINE)
    try:
        return json.JSONDecoder().raw_decode(completed.stdout, start.start() if start else 0)[0]
    except (ValueError, RecursionError):
        raise garbled(completed, CHECK_DRIVER) from None


def _tables(value: object, key: str) -> Iterator[dict[str, Any]]:
    """Yield the tables that have `key`, at any depth and in any case, since releases differ in both."""
    if isinstance(value, dict):
        table = {name.lower(): item for name, item in value.items()}
        if key in table:
            yield table
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _tables(item, key)


def _field(value: object, key: str) -> str:
    found = next((table[key] for table in _tables(value, key)), "")
    text = str(found.get("value", "") if isinstance(found, dict) else found)
    return "" if text == "N/A" else text


def _integer(value: object) -> int | None:
    match = re.match(r"\d+", str(value))
    return int(match[0]) if match else None


def _uuid(unique_id: str) -> str:
    number = int(unique_id, 16) if re.fullmatch(r"(0x)?[0-9a-fA-F]+", unique_id) else 0
    return f"GPU-{number:016x}" if number else ""
