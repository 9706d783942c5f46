"""How long a merge takes, and in how much memory, beside a bare ElementTree and junitparser.

It merges 10 and then 100 files of 5,000 cases each.
Run: python benchmarks/merge.py [--skip-slow]   (that skips junitparser on the large input)
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

REPOSITORY = Path(__file__).parent.parent
CASES = 5_000
ROUNDS = 5  # taken in turns; junitparser is too slow for more than one

PROGRAMS = {
    "ElementTree": """
import xml.etree.ElementTree as ET
root = ET.Element("testsuites")
for file in files:
    root.extend(ET.parse(file).getroot())
ET.ElementTree(root).write(out / "junit.xml")
""",
    "citasks": f"""
from citasks.core.reports.publish import write_reports
assert write_reports(out, sources=files).counts.total == len(files) * {CASES}
""",
    "junitparser": """
from junitparser.cli import merge
merge(files, str(out / "junit.xml"))
""",
}
PREAMBLE = "import sys, pathlib; out, files = pathlib.Path(sys.argv[1]), sys.argv[2:]"


def write_input(file: Path, number: int) -> None:
    """As pytest writes it. Every name is distinct, the worst case for memory; 1% fail and 4% are skipped."""
    cases = []
    for index in range(CASES):
        result = ""
        if index % 100 == 0:
            result = f'<failure message="assert {index} == 0">def test():\n&gt; assert value == 0</failure>'
        elif index % 20 == 0:
            result = '<skipped message="needs a GPU"/>'
        cases.append(
            f'<testcase classname="tests.models.test_part_{number}.TestModel" '
            f'name="test_forward[{index}-float16]" time="0.{index % 1000:03}">{result}</testcase>'
        )
    head = f'<testsuite name="pytest" tests="{CASES}" failures="50" errors="0" skipped="200" time="2500">'
    file.write_text(f"<testsuites>{head}{''.join(cases)}</testsuite></testsuites>")


def measure(program: str, files: list[Path], out: Path) -> tuple[float, float]:
    """Seconds and peak megabytes of a new process, imports included."""
    started = time.perf_counter()
    child = subprocess.Popen([sys.executable, "-c", PREAMBLE + program, out, *files], cwd=REPOSITORY)
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    assert child.returncode == 0
    return time.perf_counter() - started, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        files = [folder / f"{number}.xml" for number in range(100)]
        for number, file in enumerate(files):
            write_input(file, number)
        seconds = {}
        print("  files     MB  program      seconds  x bare  peak MB")
        for count in (10, 100):
            size = sum(file.stat().st_size for file in files[:count]) / 1e6
            runs: dict[str, list[tuple[float, float]]] = {}
            for title in [*ROUNDS * ["ElementTree", "citasks"], "junitparser"]:
                if (title, count) != ("junitparser", 100) or "--skip-slow" not in sys.argv:
                    out = Path(tempfile.mkdtemp(dir=folder))
                    runs.setdefault(title, []).append(measure(PROGRAMS[title], files[:count], out))
            for title, measured in runs.items():
                took, peak = map(statistics.median, zip(*measured, strict=True))
                seconds[title, count] = took
                ratio = took / seconds["ElementTree", count]
                print(f"{count:7} {size:6.1f}  {title:12} {took:7.2f} {ratio:7.1f} {peak:8.0f}", flush=True)
        growth = seconds["citasks", 100] / seconds["citasks", 10]
        print(f"Ten times the input takes citasks {growth:.1f} times as long. It also writes the page.")


if __name__ == "__main__":
    main()
