"""Times the reading of a full history: `python -m benchmarks.history`."""

import json
import os
import tempfile
import time
from pathlib import Path

from citasks.core.base.results import CellResult
from citasks.parts.history import history, run_file
from citasks.parts.history.comparison import HistoryComparison
from citasks.parts.history.run_file import Origin, Run, SuiteRun

CELLS, TESTS = 40, 50_000


def fill(folder: Path, tests: list[str]) -> int:
    """Write runs up to the limit of bytes. One test always fails, and one is flaky."""
    seconds = json.dumps({test: number * 7919 % 2000 / 1000 for number, test in enumerate(tests)})
    pages = run_file.paged(tests)
    members = {run_file.member_name("unit", name): json.dumps(page) for name, page in pages.items()}
    members["unit/seconds.json"] = seconds
    for number in range(history.MOST_RUNS):
        origin = Origin(f"2026-01-01T00:00:00.{number:06}+00:00", str(number))
        retried = () if number else (tests[1],)
        suite = SuiteRun({tests[0]: origin}, retried=retried, pages=tuple(page[0] for page in pages.values()))
        first = folder / run_file.new_name(origin, "0")
        run_file.write(Run(first, origin, "0", None, str(number), {"unit": suite}), members)
        for cell in range(1, CELLS):
            (folder / run_file.new_name(origin, str(cell))).hardlink_to(first)
        if (number + 2) * CELLS * first.stat().st_size > history.MOST_BYTES:
            break
    return number + 1


def main() -> None:
    tests = [f"tests/unit/test_module_{n // 100}.py::test_case_{n // 10}[float32-{n}]" for n in range(TESTS)]
    with tempfile.TemporaryDirectory() as home:
        os.environ[history.VARIABLE] = home
        runs = fill(Path(home, history.RUNS), tests)
        print(f"{runs} runs of {CELLS} cells with {TESTS} tests")
        for cells in (1, CELLS):
            started, comparison = time.process_time(), HistoryComparison(history.History(Path(home)))
            for name in map(str, range(cells)):
                comparison.failing(CellResult(name, name), "unit", "next", tests[:1] + tests[2:100])
                comparison.flakes(name, "unit")
            print(f"failures and flake rates of {cells} cells: {time.process_time() - started:.2f} s")
        started = time.process_time()
        history.History(Path(home)).durations("0", "unit")
        print(f"durations of one cell: {time.process_time() - started:.2f} s")


if __name__ == "__main__":
    main()
