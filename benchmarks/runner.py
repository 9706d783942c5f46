"""A process per test: citasks beside a loop of new interpreters and pytest-forked.

python benchmarks/runner.py             30 trivial tests that import torch 1.11, on Python 3.8
python benchmarks/runner.py --gpu       30 tests that each run a CUDA kernel, with this interpreter's torch
python benchmarks/runner.py --scale     1,000 and 10,000 trivial tests: time, and citasks' own memory
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

CITASKS = Path(__file__).resolve().parent.parent / "citasks"
TESTS = 30
VARIABLES = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}

TRIVIAL = "import torch\n", "assert torch.ones(2).sum() == 2"
KERNEL = "assert torch.ones(2, device='cuda').sum().item() == 2"
ON_GPU = {
    "is_available() at import": ("import torch\nassert torch.cuda.is_available()\n", KERNEL),
    "get_device_capability() at import": ("import torch\ntorch.cuda.get_device_capability()\n", KERNEL),
}


def make_project(folder: Path, header: str, body: str, count: int) -> None:
    (folder / "pyproject.toml").write_text('[tool.citasks.suites.s]\npytest = "test_it.py"\nisolate = true\n')
    (folder / "test_it.py").write_text(header + "".join(f"def test_{n}(): {body}\n" for n in range(count)))


def citasks_command(python: str) -> list[str]:
    return [sys.executable, str(CITASKS), "run-suite", "s", "--python", python]


def timed(commands: list[list[str]], folder: Path) -> tuple[float, bool, str]:
    started = time.perf_counter()
    done = [
        subprocess.run(each, cwd=folder, env=VARIABLES, capture_output=True, text=True) for each in commands
    ]
    return time.perf_counter() - started, not any(each.returncode for each in done), done[-1].stdout


def compare(title: str, python: str, header: str, body: str) -> None:
    pytest = [python, "-m", "pytest", "-q"]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        make_project(folder, header, body, TESTS)
        timed(
            [[*pytest, "test_it.py"], [*citasks_command(python), "--", "-k", "test_0"]], folder
        )  # warm caches
        results = {
            "a new interpreter each": timed(
                [[*pytest, f"test_it.py::test_{n}"] for n in range(TESTS)], folder
            ),
            "pytest-forked": timed([[*pytest, "--forked", "test_it.py"]], folder),
            "citasks run-suite": timed([citasks_command(python)], folder),
        }
    print(f"\n{title}")
    loop = results["a new interpreter each"][0]
    for tool, (seconds, passed, _) in results.items():
        print(f"  {tool:24} " + (f"{seconds:6.1f} s  {loop / seconds:5.1f} x" if passed else "fails"))
    print(
        "  " + next(line for line in results["citasks run-suite"][2].splitlines() if line.startswith("Each"))
    )


def scale() -> None:
    seconds = {}
    for count in (1_000, 10_000):
        with tempfile.TemporaryDirectory() as name:
            make_project(Path(name), "", "pass", count)
            started, samples = time.perf_counter(), []
            child = psutil.Popen(
                citasks_command(sys.executable), cwd=name, env=VARIABLES, stdout=subprocess.PIPE
            )
            for line in child.stdout:
                if line.startswith(b"PASS"):
                    samples.append(child.memory_info().rss / 1e6)
            assert (child.wait(), len(samples)) == (0, count)
            seconds[count] = time.perf_counter() - started
        memory = f"{samples[0]:.0f} MB at the first test, {samples[-2]:.0f} MB at the last"
        print(f"{count:6} tests {seconds[count]:6.1f} s  {seconds[count] / seconds[1_000]:4.1f} x  {memory}")


def old_torch(folder: str) -> str:
    sys.path.insert(0, str(CITASKS.parent))
    from citasks.environment.interpreters import find

    uv = [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--python", find("3.8").path, folder], check=True)
    packages = ["torch==1.11.0", "numpy", "pytest", "pytest-forked"]
    subprocess.run([*uv, "pip", "install", "--python", folder, *packages], check=True)
    return f"{folder}/bin/python"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--scale", action="store_true")
    options = parser.parse_args()
    if options.scale:
        scale()
    elif options.gpu:
        for title, (header, body) in ON_GPU.items():
            compare(title, sys.executable, header, body)
    else:
        with tempfile.TemporaryDirectory() as folder:
            compare(f"{TESTS} trivial tests that import torch 1.11", old_torch(folder), *TRIVIAL)


if __name__ == "__main__":
    main()
