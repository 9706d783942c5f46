"""A suite's workers lease GPUs, and may share one. torch.cuda and nvidia-smi are stand-ins."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from citasks.parts.devices.keys import LeaseKeys
from citasks.parts.devices.leases import lease
from citasks.parts.devices.sharing import with_leases
from tests.core.runner.conftest import FORKED
from tests.core.runner.direct import make_job
from tests.core.runner.test_gpu import HEADER
from tests.core.runner.test_isolation import NVIDIA_SMI
from tests.workspace import wait_until


@pytest.mark.parametrize("keys", [FORKED, ""], ids=["isolated", "shared"])
def test_workers_get_their_own_devices_from_the_visible_ones(suite, keys):
    suite.workspace.stand_in("nvidia-smi", NVIDIA_SMI)
    tests = """
        import glob, os, time, pytest
        @pytest.mark.parametrize("number", range(2))
        def test_it(number):
            open("has-" + os.environ["CUDA_VISIBLE_DEVICES"], "x").close()
            while len(glob.glob("has-*")) < 2: time.sleep(0.01)
    """
    suite.define(tests, f"{keys}\nworkers = 3\ndevices = 1\ntest-timeout = 30")
    suite.run(env={"CUDA_VISIBLE_DEVICES": "GPU-1111,GPU-3333"}).expect(0)
    assert sorted(path.name for path in suite.root.glob("has-*")) == ["has-1", "has-3"]


def test_too_few_devices_is_an_error(suite):
    suite.workspace.stand_in("nvidia-smi", NVIDIA_SMI)
    suite.define("def test_it(): pass", "devices = 2").run(env={"CUDA_VISIBLE_DEVICES": "1"}).expect(1)
    assert suite.outcomes() == {"setup": "error"}


def test_the_wait_for_a_gpu_counts_against_the_timeout(host, capsys):
    host.nvidia({})
    job = make_job(host.workspace.root)
    job = replace(job, suite=job.suite.with_keys(LeaseKeys(devices=1)), variables=host.variables)

    def is_overdue_at_its_start():
        with with_leases(job) as leased:
            return replace(leased, suite=replace(job.suite, timeout=0.4), started=time.monotonic()).is_overdue

    with ThreadPoolExecutor() as threads:
        with lease(1, 1, host.variables):
            waiting = threads.submit(is_overdue_at_its_start)
            wait_until(lambda: "waiting for 1 of 1 GPUs" in capsys.readouterr().err)
            time.sleep(0.5)
        assert waiting.result()


# Each test notes how many ran beside it. It waits a while for the company that it is told to expect.
COMPANY = f"""{HEADER}
@pytest.mark.parametrize("case", range(4))
def test_it(case):
    cuda.allocate(3000); cuda.allocate(-3000)
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "0"
    os.mkdir("in-%d" % case)
    deadline = time.time() + 20
    while len(glob.glob("in-*")) < int(os.environ["EXPECTED"]) and time.time() < deadline:
        if glob.glob("saw-*"): break
        time.sleep(0.01)
    time.sleep(0.2)
    seen = len(glob.glob("in-*"))
    open("saw-%d" % seen, "w").close()
    time.sleep(0.1)
    os.rmdir("in-%d" % case)
    if seen > 1 and case == 0 and "GREEDY" in os.environ: raise RuntimeError("CUDA out of memory")
"""
SHARED = f"{FORKED}\ndevices = 1\nworkers = 4\n"


def most_at_once(suite, expected, **env):
    for file in suite.root.glob("saw-*"):
        file.unlink()
    suite.ran = suite.run(env={"EXPECTED": str(expected), **env}).expect(0)
    return max(int(file.name[4:]) for file in suite.root.glob("saw-*"))


@pytest.mark.parametrize(("keys", "expected"), [("", 1), ("gpu-memory = 5", 2), ("gpu-memory = 99", 1)])
def test_workers_share_a_gpu_as_far_as_its_free_memory_goes(gpu, keys, expected):
    assert most_at_once(gpu.define(COMPANY, SHARED + keys), expected) == expected


def test_workers_that_live_on_share_a_gpu_and_free_its_cache_after_each_test(gpu):
    tests = COMPANY + "cuda.empty_cache = lambda: print('x', file=open('freed', 'a'))\n"
    assert most_at_once(gpu.define(tests, "devices = 1\nworkers = 4\ngpu-memory = 5"), 2) == 2
    assert (gpu.root / "freed").read_text().split() == ["x"] * 4


def test_auto_runs_a_test_alone_until_its_peak_is_known(gpu):
    gpu.define(COMPANY, SHARED + 'gpu-memory = "auto"')
    assert (most_at_once(gpu, 1), most_at_once(gpu, 2)) == (1, 2)


def test_running_out_of_memory_in_company_is_a_failure(gpu):
    gpu.define(COMPANY, SHARED + "gpu-memory = 2").run(env={"EXPECTED": "4", "GREEDY": "1"}).expect(1)
    assert gpu.outcomes()["test_it[0]"] == "failure"
    assert "The test shared its GPU" in gpu.text("test_it[0]")


def test_a_retry_has_the_gpu_to_itself(gpu):
    assert most_at_once(gpu.define(COMPANY, SHARED + "gpu-memory = 2\nretries = 1"), 4, GREEDY="1") == 4
    assert [part.tag for case in gpu.workspace.cases() for part in case] == ["flakyFailure"]


def test_running_out_of_memory_alone_is_a_failure(gpu):
    tests = "def test_it(): raise RuntimeError('CUDA out of memory')\ndef test_other(): pass"
    gpu.define(tests, SHARED + "gpu-memory = 2").run().expect(1)
    assert gpu.outcomes() == {"test_it": "failure", "test_other": "passed"}
