"""What a small suite's run costs beside other cells' reports, against the same run with none.

Run: python benchmarks/cell_end.py
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

REPOSITORY = Path(__file__).parent.parent
sys.path.insert(0, str(REPOSITORY))

CASES = 5_000
OTHER_CELLS = (0, 10, 40)
ROUNDS = 7


def write_project(root: Path, others: int) -> None:
    from citasks.reports import reruns, store
    from citasks.results import Case, CellResult, Outcome

    root.mkdir()
    (root / "pyproject.toml").write_text('[tool.citasks.suites.unit]\npytest = "test_one.py"\n')
    (root / "test_one.py").write_text("def test_one(): pass\n")
    names = [f"test_forward[{index}-float16]" for index in range(CASES)]
    cases = [
        Case("tests.test_model", name, Outcome.PASSED, 0.1, test_id=f"tests/test_model.py::{name}")
        for name in names
    ]
    for name in (f"cell{number}" for number in range(others)):
        folder = reruns.begin_cell(root / "test-reports", CellResult(name, name))
        suites = (store.write_suite(folder, "unit", cases, 500),)
        store.save_cell(folder, CellResult(name, name, finished=True, suites=suites))


def seconds(root: Path, *task: str) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, REPOSITORY / "citasks", *task], cwd=root, check=True, capture_output=True)
    return time.perf_counter() - started


def main() -> None:
    run = ("run-suite", "unit", "--python", sys.executable)
    with tempfile.TemporaryDirectory() as name:
        roots = {others: Path(name, str(others)) for others in OTHER_CELLS}
        for others, root in roots.items():
            write_project(root, others)
            seconds(root, *run)  # the first run fills the caches
        rounds = [{others: seconds(root, *run) for others, root in roots.items()} for _ in range(ROUNDS)]
        medians = {others: statistics.median(each[others] for each in rounds) for others in roots}
        print("other cells  seconds  x alone  a full merge")
        for others, median in medians.items():
            full = seconds(roots[others], "merge-reports")
            print(f"{others:11} {median:8.2f} {median / medians[0]:8.2f} {full:13.2f}")


if __name__ == "__main__":
    main()
