"""What it costs to look for secrets in logs and artifacts, against computing their SHA-256.

Run: python benchmarks/masking.py
"""

import base64
import gzip
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

SIZE = 64 << 20
ROUNDS = 5
LINE = "tests/models/test_training.py::test_resumes_from_a_checkpoint[cuda-16] PASSED [ 42%]\n"


def cpu_seconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(ROUNDS):
        started = time.process_time()
        work()
        times.append(time.process_time() - started)
    return statistics.median(times)


def main() -> None:
    from citasks.core.base import files, masking
    from citasks.core.reports.masked_copy import has_secret

    chance = random.Random(1)
    for _ in range(5):
        masking.add_secret(base64.b64encode(chance.randbytes(30)).decode())
    masking.add_secret(base64.encodebytes(chance.randbytes(2300)).decode())  # as long as a private key
    log = LINE.encode() * (SIZE // len(LINE))
    inputs = {"a log": log, "the log in gzip": gzip.compress(log), "random bytes": chance.randbytes(SIZE)}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "file")
        for name, content in inputs.items():
            path.write_bytes(content)
            searching = cpu_seconds(partial(has_secret, path, masking.mask))
            hashing = cpu_seconds(partial(files.sha256_of, path))
            print(f"{name}: {searching:.2f} s, and {hashing:.2f} s for SHA-256")
    by_line = cpu_seconds(lambda: [masking.mask(LINE) for _ in range(100_000)])
    print(f"100,000 lines, one at a time: {by_line:.2f} s")


if __name__ == "__main__":
    main()
