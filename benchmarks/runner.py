"""Workers, and a process per test: citasks beside plain pytest, its plugins, and a loop of new interpreters.

python benchmarks/runner.py           40 tests that each take a step of AdamW, alone and beside a spoiler
python benchmarks/runner.py --workers 200 small training tests on four workers: time and memory, beside xdist
python benchmarks/runner.py --gpu     30 tests that each train a small CNN, with and without `gpu-memory`
python benchmarks/runner.py --scale   1,000 and 10,000 trivial tests: time, and citasks' own memory

The tests run on --python, which needs torch, scipy, pandas, pytest, pytest-forked and pytest-xdist, and
may have pytest-zygote. Each run of citasks is a first run, with nothing remembered.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

CITASKS = Path(__file__).resolve().parent.parent / "citasks"
VARIABLES = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
SUITE = '[tool.citasks.suites.s]\npytest = "tests"\n'
ISOLATED = SUITE + "isolate = true\n"
HEAVY_CONFTEST = "import pandas, scipy.stats, torch\n"
WORKERS = 4

ADAMW = """
import pytest, torch

@pytest.mark.parametrize("seed", range(40))
def test_step(seed):
    torch.manual_seed(seed)
    model, data = torch.nn.Linear(16, 1), torch.randn(8, 16)
    optimizer, before = torch.optim.AdamW(model.parameters()), model.weight.clone()
    model(data).square().mean().backward()
    optimizer.step()
    assert not torch.equal(model.weight, before)
"""
TRAINING = """
import pytest, torch
from torch import nn

@pytest.mark.parametrize("seed", range(20))
def test_training(seed):
    torch.manual_seed(seed)
    model, data = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 1)), torch.randn(64, 16)
    optimizer, losses = torch.optim.AdamW(model.parameters()), []
    for _ in range(10):
        optimizer.zero_grad()
        losses.append(model(data).square().mean())
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0]
"""
SPOILER = """
import threading, time, torch

heartbeat = threading.Thread(target=time.sleep, args=[999], daemon=True)
heartbeat.start()

def test_heartbeat():
    assert heartbeat.is_alive()
"""
CNN = """
import pytest, torch
from torch import nn

@pytest.mark.parametrize("seed", range(30))
def test_training(seed):
    torch.manual_seed(seed)
    layers = nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 32, 3), nn.Flatten(), nn.Linear(32 * 28 * 28, 10)
    model = nn.Sequential(*layers).cuda()
    images, labels = torch.randn(64, 3, 32, 32, device="cuda"), torch.randint(10, [64], device="cuda")
    optimizer, losses = torch.optim.AdamW(model.parameters()), []
    for _ in range(30):
        optimizer.zero_grad()
        losses.append(nn.functional.cross_entropy(model(images), labels))
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0]
"""
TRIVIAL = "import pytest\n@pytest.mark.parametrize('case', range({}))\ndef test_it(case): pass\n"


def write_tests(folder: Path, files: dict[str, str]) -> None:
    (folder / "tests").mkdir()
    for name, text in files.items():
        (folder / "tests" / name).write_text(text)


def citasks_command(folder: Path, python: str, keys: str = "", base: str = ISOLATED) -> list[str]:
    (folder / "pyproject.toml").write_text(base + keys)
    for remembered in ("test-reports", "cache/history"):
        shutil.rmtree(folder / remembered, ignore_errors=True)
    return [sys.executable, str(CITASKS), "run-suite", "s", "--python", python]


def variables(folder: Path) -> dict[str, str]:
    return {**VARIABLES, "CITASKS_CACHE": str(folder / "cache")}


def timed(commands: list[list[str]], folder: Path, more: dict[str, str] | None = None) -> float:
    """Return the seconds that the commands take, or NaN if one fails."""
    started, env = time.perf_counter(), {**variables(folder), **(more or {})}
    for command in commands:
        if subprocess.run(command, cwd=folder, env=env, capture_output=True).returncode:
            return float("nan")
    return time.perf_counter() - started


def compare(title: str, options: argparse.Namespace, files: dict[str, str], suites: dict[str, str]) -> None:
    pytest = [options.python, "-m", "pytest", "-q"]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_tests(folder, files)
        listing = subprocess.check_output([*pytest, "--collect-only"], cwd=folder, env=VARIABLES, text=True)
        tests = [line for line in listing.splitlines() if "::" in line]
        timed([[*citasks_command(folder, options.python), "--", tests[0]]], folder)  # warms the disk's cache
        times: dict[str, list[float]] = {"one plain pytest": [], **{label: [] for label in suites}}
        for _ in range(options.runs):
            times["one plain pytest"].append(timed([pytest], folder))
            for label, keys in suites.items():
                times[label].append(timed([citasks_command(folder, options.python, keys)], folder))
        medians = {label: statistics.median(seconds) for label, seconds in times.items()}
        plain, *ours = medians.values()
        print(f"\n{title}")
        for label, seconds in medians.items():
            show(label, seconds, plain)
        if len(ours) == 2:
            print(f"  with gpu-memory / without: {ours[1] / ours[0]:.2f}", flush=True)
        if not options.skip_slow:
            show("pytest-forked", timed([[*pytest, "--forked"]], folder), plain)
            show("a new interpreter each", timed([[*pytest, test] for test in tests], folder), plain)


def show(label: str, seconds: float, plain: float) -> None:
    figures = f"{seconds:6.1f} s  {seconds / plain:5.2f} x plain" if seconds > 0 else "fails"
    print(f"  {label:28} {figures}", flush=True)


def measure_peak(command: list[str], folder: Path, more: dict[str, str]) -> float:
    """Return the most MB that the command's processes held together (PSS). Looking slows them down."""
    child = psutil.Popen(command, cwd=folder, env={**variables(folder), **more}, stdout=subprocess.DEVNULL)
    peak = 0
    while child.poll() is None:
        with suppress(psutil.Error):
            family = [child, *child.children(recursive=True)]
            peak = max(
                peak,
                sum(
                    member.memory_full_info().pss
                    for member in family
                    if member.status() != psutil.STATUS_ZOMBIE
                ),
            )
        time.sleep(0.1)
    return float("nan") if child.returncode else peak / 1e6


def compare_workers(options: argparse.Namespace) -> None:
    pytest = [options.python, "-m", "pytest", "-q"]
    threads = str(max(1, len(os.sched_getaffinity(0)) // WORKERS))
    limited = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], threads)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_tests(folder, {"conftest.py": HEAVY_CONFTEST, **{f"test_{n}.py": TRAINING for n in range(10)}})

        def list_runners() -> dict[str, tuple[list[str], dict[str, str]]]:
            runners = {
                "xdist, threads limited": ([*pytest, "-n", str(WORKERS)], limited),
                "citasks": (citasks_command(folder, options.python, f"workers = {WORKERS}", SUITE), {}),
            }
            if has_zygote:
                runners["pytest-zygote, the same"] = [*pytest, "--workers", str(WORKERS)], limited
            return runners

        has_zygote = timed([[options.python, "-c", "import pytest_zygote"]], folder) > 0
        timed([[*pytest, "--collect-only"]], folder)  # writes the bytecode
        peaks = {
            label: measure_peak(command, folder, more) for label, (command, more) in list_runners().items()
        }
        times: dict[str, list[float]] = {label: [] for label in peaks}
        for _ in range(options.runs):
            for label, (command, more) in list_runners().items():
                times[label].append(timed([command], folder, more))
    print(f"\n200 training tests that import torch, scipy and pandas, on {WORKERS} workers")
    medians = {label: statistics.median(seconds) for label, seconds in times.items()}
    xdist = next(iter(medians))
    for label, seconds in medians.items():
        memory = f"{peaks[label]:5.0f} MB  {peaks[label] / peaks[xdist]:4.2f} x xdist"
        print(f"  {label:28} {seconds:6.1f} s  {seconds / medians[xdist]:4.2f} x xdist  {memory}")


def scale(python: str, title: str, header: str) -> None:
    print(f"\n{title}")
    seconds = {}
    for count in (1_000, 10_000):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            write_tests(folder, {"test_it.py": header + TRIVIAL.format(count)})
            started, samples = time.perf_counter(), []
            command = citasks_command(folder, python)
            child = psutil.Popen(command, cwd=folder, env=variables(folder), stdout=subprocess.PIPE)
            for line in child.stdout:
                if line.startswith(b"PASS"):
                    samples.append(child.memory_info().rss / 1e6)
            assert (child.wait(), len(samples)) == (0, count)
            seconds[count] = time.perf_counter() - started
        memory = f"{samples[0]:.0f} MB at the first test, {samples[-2]:.0f} MB at the last"
        print(f"{count:8} tests {seconds[count]:6.1f} s  {seconds[count] / seconds[1_000]:4.1f} x  {memory}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--workers", action="store_true")
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--scale", action="store_true")
    parser.add_argument("--runs", type=int, default=3, help="of plain pytest and of citasks, taken in turns")
    parser.add_argument("--skip-slow", action="store_true", help="leave out the loop and pytest-forked")
    options = parser.parse_args()
    if options.scale:
        scale(options.python, "forked after collection", "")
        scale(options.python, "in a module that spoils forking", "import atexit\natexit.register(int)\n")
    elif options.workers:
        compare_workers(options)
    elif options.gpu:
        leased = "devices = 1\nworkers = 8\n"
        suites = {"citasks, devices = 1": leased, "citasks, gpu-memory = 2": leased + "gpu-memory = 2"}
        compare("30 tests that train a small CNN", options, {"test_cnn.py": CNN}, suites)
    else:
        compare("40 AdamW tests", options, {"test_step.py": ADAMW}, {"citasks": ""})
        files = {
            "conftest.py": "import pandas, scipy.stats\n",
            "test_beat.py": SPOILER,
            "test_step.py": ADAMW,
        }
        compare("the same, with a spoiler and a heavy conftest", options, files, {"citasks": ""})


if __name__ == "__main__":
    main()
