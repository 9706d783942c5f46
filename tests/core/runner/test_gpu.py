"""CUDA's faults and memory. torch.cuda, the driver and nvidia-smi are stand-ins."""

import json
import subprocess

import pytest

from tests.core.runner.conftest import FORKED
from tests.workspace import need

CUDA = """
    import torch._C
    started, queued, held, peak = False, "", 0, 0
    def init():
        global started
        started = started or torch._C._cuda_init() or True
    def is_initialized(): return started
    def device_count(): return 1
    def synchronize(device=None):
        init()
        open("synchronized", "w").close()
        if queued: raise RuntimeError(queued)
    def look_up_out_of_range():
        global queued
        init()
        queued = "CUDA error: device-side assert triggered"
    def allocate(mib):
        global held, peak
        synchronize()
        held += mib << 20
        peak = max(peak, held)
    def memory_allocated(device): return held
    def max_memory_allocated(device): return peak
    def reset_peak_memory_stats(device):
        global peak
        peak = held
"""
NVIDIA_SMI = """
    import sys
    if "--query-gpu" in sys.argv[1]: print("0, GPU-0000, Tesla, 580.1, 11264, 1024, 8.0")
"""
DRIVER = """
#include <stdlib.h>
static int started;
int cuInit(int flags) { started = 1; return 0; }
int cuDeviceGetCount(int *count) { *count = 1; return started ? 0 : 3; }
"""
HEADER = "import ctypes, glob, os, time, unittest, pytest\nfrom torch import cuda\n"


@pytest.fixture
def gpu(suite):
    suite.workspace.stand_in("nvidia-smi", NVIDIA_SMI)
    torch = {"__init__": "", "_C": "def _cuda_init(): pass", "cuda": CUDA}
    suite.workspace.write({f"site-packages/torch/{name}.py": text for name, text in torch.items()})
    suite.workspace.env["PYTHONPATH"] = str(suite.root / "site-packages")
    return suite


def stored(suite, field):
    lines = (suite.root / "test-reports/suite-s/s/cases.jsonl").read_text().splitlines()
    return {case["name"]: case[field] for case in map(json.loads, lines) if field in case}


FAULTS = f"""{HEADER}
def test_before(): cuda.allocate(1)
def test_silent(): cuda.look_up_out_of_range()
def test_innocent(): cuda.allocate(1)
def test_loud(): cuda.look_up_out_of_range(); cuda.synchronize()
def test_on_purpose():
    with pytest.raises(RuntimeError): cuda.look_up_out_of_range(); cuda.synchronize()
class TestOld(unittest.TestCase):
    def test_asserted(self): cuda.look_up_out_of_range(); self.assertRaises(RuntimeError, cuda.synchronize)
@pytest.mark.xfail
def test_expected(): cuda.look_up_out_of_range(); cuda.synchronize()
def test_mocked(monkeypatch): cuda.allocate(1); monkeypatch.setattr(cuda, "synchronize", None)
"""


@pytest.mark.parametrize(
    "keys",
    ["", FORKED, "workers = 2", "ranks = 1", "env.PYTEST_ADDOPTS = '-p xdist.plugin -n 2'"],
    ids=["together", "isolated", "workers", "ranks", "xdist"],
)
def test_a_fault_fails_its_own_test_and_no_other(gpu, keys):
    gpu.define(FAULTS, keys).run().expect(1)
    outcomes = gpu.outcomes()
    others = {name: outcome for name, outcome in outcomes.items() if outcome != "passed"}
    assert (len(outcomes), others) == (
        8,
        {"test_silent": "failure", "test_loud": "failure", "test_expected": "skipped"},
    )
    assert "device-side assert" in gpu.text("test_silent")
    assert "CUDA_LAUNCH_BLOCKING" in gpu.text("test_silent")


def test_cuda_is_never_started_for_the_check(gpu, kind):
    gpu.define(HEADER + "def test_it(): pass", kind).run().expect(0)
    assert not (gpu.root / "synchronized").exists()


def test_each_peak_is_recorded_and_a_test_that_leaves_much_is_named(gpu, kind):
    tests = f"""{HEADER}
@pytest.fixture(scope="module")
def model(): cuda.allocate(300)
def test_tidy(): cuda.allocate(2000); cuda.allocate(-2000)
def test_small(): cuda.allocate(10); cuda.allocate(-10)
def test_leaves(): cuda.allocate(500)
def test_fixture(model): pass
def test_last(): pass
"""
    ran = gpu.define(tests, kind).run().expect(0)
    assert stored(gpu, "gpu_mib").items() >= {"test_tidy": 2000, "test_small": 10, "test_leaves": 500}.items()
    assert stored(gpu, "gpu_left_mib") == {"test_leaves": 500}
    assert "test_leaves left 500 MiB allocated on the GPU" in ran.stderr
    assert "2,000 MiB, in tests/test_it.py::test_tidy" in ran.stdout


@pytest.fixture
def driver(gpu):
    need("gcc")
    build = [
        "gcc",
        "-shared",
        "-fPIC",
        "-Wl,-soname,libcuda.so.1",
        "-xc",
        "-",
        "-o",
        gpu.root / "libcuda.so.1",
    ]
    subprocess.run(build, input=DRIVER, text=True, check=True)
    gpu.workspace.env["LD_LIBRARY_PATH"] = str(gpu.root)
    return gpu


def test_any_library_that_starts_the_driver_spoils_forking(driver):
    ran = driver.define(HEADER + "ctypes.CDLL('libcuda.so.1').cuInit(0)\ndef test_it(): pass", FORKED).run()
    assert "imports that module itself: after its import, CUDA has been started" in ran.expect(0).stdout
