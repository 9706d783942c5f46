import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.core.runner.conftest import suite  # noqa: F401
from tests.core.runner.test_gpu import gpu  # noqa: F401

HOLDER = """
import signal, sys, time
device = open(sys.argv[1], "w")
signal.signal(signal.SIGTERM, signal.SIG_IGN if sys.argv[2] == "stubborn" else signal.SIG_DFL)
print(flush=True)
time.sleep(120)
"""


def uuid(index):
    return f"GPU-{str(index) * 8}-2222-3333-4444-555555555555"


class Host:
    """A host's devices, as the stand-ins on the workspace's PATH report them."""

    def __init__(self, workspace):
        self.workspace = workspace
        self.state = {}
        self.variables = {"PATH": str(workspace.tools)}
        self.children = []
        workspace.env["PATH"] = str(workspace.tools)  # never a real vendor's tool

    def nvidia(self, *gpus):
        usual = {"name": "NVIDIA H200", "driver_version": "580.178.04", "compute_cap": "9.0"}
        usual |= {"memory.total": 143771, "memory.used": 0}
        described = [{"uuid": uuid(index), **usual, **given} for index, given in enumerate(gpus)]
        return self.has(
            "nvidia-smi", nvidia=[{k: v for k, v in g.items() if v is not None} for g in described]
        )

    def amd(self, *gpus, tool="rocm-smi"):
        usual = {"Card Series": "Instinct MI210", "GFX Version": "gfx90a"}
        usual |= {"VRAM Total Memory (B)": str(64 << 30), "VRAM Total Used Memory (B)": str(10 << 20)}
        return self.has(tool, amd=[{"Unique ID": hex(0xA0 + n), **usual, **g} for n, g in enumerate(gpus)])

    def ipus(self, count, **faults):
        return self.has("gc-info", "gc-reset", ipus=count, faults={k[-1]: v for k, v in faults.items()})

    def answers(self, tool, text, code=0):
        return self.has(tool, answers={tool: [text, code]})

    def has(self, *tools, **state):
        for tool in tools:
            self.workspace.stand_in(tool, Path(__file__).with_name("vendor_tools.py").read_text())
        self.state |= state
        (self.workspace.tools / "host.json").write_text(json.dumps(self.state))
        return self

    def resets(self):
        log = self.workspace.tools / "calls"
        return [call for call in log.read_text().splitlines() if "reset" in call.replace(str(log.parent), "")]

    def start(self, source, *arguments):
        """A Python process, once it has printed its first line."""
        command = [sys.executable, "-c", source, *map(str, arguments)]
        child = subprocess.Popen(command, stdout=subprocess.PIPE, cwd=self.workspace.root)
        self.children.append(child)
        assert child.stdout.readline()
        return child

    def holder(self, manner="polite", file="dev/nvidia0"):
        path = self.workspace.tools / file
        path.parent.mkdir(exist_ok=True)
        return self.start(HOLDER, path, manner)


@pytest.fixture
def host(workspace):
    host = Host(workspace)
    yield host
    for child in host.children:
        child.kill()
        child.communicate()
