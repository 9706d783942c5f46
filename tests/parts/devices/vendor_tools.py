"""Stands in for each vendor's tool, under the name that it is called by. The host's state is in host.json."""

import json
import os
import sys
import time
from pathlib import Path

HERE = Path(sys.argv[0]).parent
NAME, ARGUMENTS = Path(sys.argv[0]).name, sys.argv[1:]
HOST = json.loads((HERE / "host.json").read_text())


def after(flag):
    return ARGUMENTS[ARGUMENTS.index(flag) + 1]


def holders(gpu):
    def ended(pid):
        status = Path(f"/proc/{pid}/stat")
        return not status.exists() or status.read_text().rpartition(")")[2].split()[0] == "Z"

    return [pid for pid in gpu.get("holders", []) if not ended(pid)] + gpu.get("hidden", [])


def reset(vendor, gpu):
    if gpu.get("reset") == "vanishes":
        HOST[vendor].remove(gpu)
        (HERE / "host.json").write_text(json.dumps(HOST))
    return gpu.get("reset") != "fails"


def nvidia_smi():
    gpus = HOST["nvidia"]
    query, _, fields = ARGUMENTS[0].partition("=")
    if query == "--query-gpu":
        for index, gpu in enumerate(gpus):
            cells = {"index": index, **gpu}
            if unknown := [field for field in fields.split(",") if field not in cells]:
                print(f'Field "{unknown[0]}" is not a valid field to query.')
                return 2
            print(*(cells[field] for field in fields.split(",")), sep=", ")
    elif query == "--query-compute-apps":
        for pid in holders(gpus[int(after("-i"))]):
            print(f"{pid}, python, a name with a comma")
    elif query == "-L":
        for index, gpu in enumerate(gpus):
            print(f"GPU {index}: {gpu['name']} (UUID: {gpu['uuid']})", *gpu.get("mig", []), sep="\n  ")
    elif not all(reset("nvidia", gpu) for gpu in list(gpus) if gpu["uuid"] in after("-i").split(",")):
        print("The operation is not available on this device.")
        return 3
    return 0


def rocm_smi():
    gpus = HOST["amd"]
    if "--gpureset" in ARGUMENTS:
        index = int(after("-d"))
        outcome = "Successfully" if reset("amd", gpus[index]) else "Unable to"
        print(f"GPU[{index}]\t\t: {outcome} reset GPU {index}")
    elif "--showpidgpus" in ARGUMENTS:
        uses = [(pid, index) for index, gpu in enumerate(gpus) for pid in holders(gpu)]
        lines = [f"PID {pid} is using 1 DRM device(s):\n{index} " for pid, index in uses]
        print("=== GPUs Indexed by PID ===", *(lines or ["No KFD PIDs currently running"]), "===", sep="\n")
    else:
        cards = {f"card{index}": gpu for index, gpu in enumerate(gpus)}
        print("WARNING: low-power state\n\n" + json.dumps({**cards, "system": {"Driver version": "6.8.5"}}))


def amd_smi():
    gpus = HOST["amd"]
    if ARGUMENTS[0] == "reset":
        print(
            "GPU_RESET:", "Successfully" if reset("amd", gpus[int(after("-g"))]) else "Failed to", "reset GPU"
        )
        return
    if ARGUMENTS[0] == "process":
        found = [{"name": "python", "pid": pid} for pid in holders(gpus[int(after("-g"))])]
        entries = [{"process_info": each} for each in found or ["No running processes detected"]]
        print(json.dumps([{"gpu": int(after("-g")), "process_list": entries}]))
        return
    asic = {"market_name": "Instinct MI210", "target_graphics_version": "gfx90a"}
    memory = {"total_vram": {"value": 65520, "unit": "MB"}, "used_vram": {"value": 10, "unit": "MB"}}
    answer = {
        "list": {"bdf": "0000:03:00.0", "uuid": "5bff740f-0000-1000-8000-000000000000", "node_id": 2},
        "static": {"asic": asic, "driver": {"name": "amdgpu", "version": "6.8.5"}},
        "metric": {"mem_usage": memory},
    }[ARGUMENTS[0]]
    print(json.dumps([{"gpu": index, **answer} for index in range(len(gpus))], indent=4))


def gc_info():
    print(HOST["ipus"])


def gc_reset():
    fault = HOST.get("faults", {}).get(after("-d"))
    if fault == "hangs":
        time.sleep(60)
    return "the device is busy" if fault else 0


def sudo():
    os.execvp(ARGUMENTS[1], ARGUMENTS[1:])


with (HERE / "calls").open("a") as calls:
    print(NAME, *ARGUMENTS, file=calls)
if NAME in HOST.get("answers", {}):
    text, code = HOST["answers"][NAME]
    print(text, end="")
    sys.exit(code)
sys.exit(globals()[NAME.replace("-", "_")]())
