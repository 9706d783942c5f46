"""Lists and resets Graphcore IPUs, through the command-line tools of the Poplar SDK."""

import re

from citasks.core.base import host
from citasks.core.base.errors import CitasksError
from citasks.core.base.gpu_vendors.base import Device, Holder, Tools, garbled
from citasks.parts.devices.keys import Hardware

MOST_IPUS = 65536
CHECK_DEVICES = "Run `gc-info --list-devices`, and check the driver, or the V-IPU partition of a POD."


class Ipu(Device):
    def __str__(self) -> str:
        return f"IPU {self.index}"


def require(tools: Tools, *programs: str) -> None:
    for program in programs:
        if not tools.find(program):
            raise CitasksError(
                f"{program} is not on PATH.",
                "Source the Poplar SDK's enable.sh, or name the SDK under `sdk` in [tool.citasks].",
            )


def list_all(tools: Tools) -> list[Device]:
    """List the IPUs by their count, since `--list-devices` also lists groups of them."""
    if not tools.find("gc-info"):
        return []
    completed = tools.run("gc-info", "--ipu-count", next_step=CHECK_DEVICES)
    counts = re.findall(r"^\s*([0-9]{1,9})\s*$", completed.stdout, re.MULTILINE)
    if len(counts) != 1 or int(counts[0]) > MOST_IPUS:
        raise garbled(completed, f"It should print the number of IPUs. {CHECK_DEVICES}")
    return [Ipu("graphcore", index, str(index), "IPU") for index in range(int(counts[0]))]


def holders_by_index(tools: Tools) -> dict[int, list[Holder]] | None:
    """Read gc-monitor's table of processes by its headings. Returns None where that cannot be read."""
    if not tools.find("gc-monitor"):
        return None
    text = tools.run("gc-monitor", check=False).stdout.splitlines()
    rows = [[cell.strip() for cell in line.split("|")] for line in text if "|" in line]
    heading = next((row for row in rows if {"PID", "Command", "User", "ID"} <= set(row)), None)
    if heading is None:
        return {} if any("no attached processes" in line.lower() for line in text) else None
    found: dict[int, list[Holder]] = {}
    for row in rows[rows.index(heading) + 1 :]:
        cells = dict(zip(heading, row, strict=False))
        if cells.get("PID", "").isdecimal() and cells.get("ID", "").isdecimal():
            holder = Holder(int(cells["PID"]), cells.get("Command", ""), cells.get("User", ""))
            found.setdefault(int(cells["ID"]), []).append(holder)
    return found


def reset_command(device: Device, hardware: Hardware, tools: Tools) -> list[str]:
    arguments = [*hardware.ipu_reset_flags, "-d", str(device.index)]
    if not hardware.ipu_reset_sudo or host.user_id() == 0:
        return ["gc-reset", *arguments]
    # sudo drops the variables through which the tool finds its libraries and its partition.
    needed = [name for name in tools.variables if re.fullmatch(r"(LD_LIBRARY_)?PATH|IPUOF_\w+", name)]
    settings = [f"{name}={tools.variables[name]}" for name in needed]
    return ["sudo", "-n", "env", *settings, "gc-reset", *arguments]
