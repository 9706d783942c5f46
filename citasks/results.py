"""What running a cell produces."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timezone
from enum import Enum

from citasks.providers import run_name


class Outcome(str, Enum):
    PASSED = "passed"
    FAILED = "failed"
    ERROR = "error"
    SKIPPED = "skipped"

    @property
    def is_bad(self) -> bool:
        return self in (Outcome.FAILED, Outcome.ERROR)


@dataclass(frozen=True, slots=True)
class Case:
    """One test. A case that passed after failed `attempts` is flaky."""

    classname: str
    name: str
    outcome: Outcome
    seconds: float = 0.0
    message: str = ""  # one line
    detail: str = ""  # the traceback or stack
    output: str = ""
    attempts: tuple["Case", ...] = ()  # earlier, failed tries
    test_id: str = ""  # pytest's id; a case that has one gets its duration remembered
    rerun: str = ""  # the command that runs just this test
    file: str = ""  # relative to the project
    line: int = 0
    log: str = ""  # relative to the suite's folder


@dataclass(frozen=True)
class Counts:
    passed: int = 0  # the flaky ones included
    failed: int = 0
    errors: int = 0
    skipped: int = 0
    flaky: int = 0

    @property
    def ok(self) -> bool:
        return not (self.failed or self.errors)

    @property
    def total(self) -> int:
        return self.passed + self.failed + self.errors + self.skipped

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(**{kind: number + getattr(other, kind) for kind, number in vars(self).items()})

    def __str__(self) -> str:
        errors = "error" if self.errors == 1 else "errors"
        numbers = [self.failed, self.errors, self.passed, self.flaky, self.skipped]
        pairs = zip(numbers, ["failed", errors, "passed", "flaky", "skipped"], strict=True)
        return ", ".join(f"{number} {word}" for number, word in pairs if number) or "no tests"


@dataclass(frozen=True)
class SuiteResult:
    """A suite whose cases are on disk, in `<cell folder>/<name>/junit.xml`."""

    name: str
    counts: Counts
    seconds: float
    failures: tuple[Case, ...] = ()  # the first thousand, without their detail and output
    collected: str = ""  # a digest of all test ids before sharding, on which shards must agree
    durations: str = ""  # a digest of the durations that the split used, likewise
    idle: bool = False  # this shard ran no test, which the suite allows only if another shard did


@dataclass(frozen=True)
class Step:
    name: str
    seconds: float
    ok: bool


@dataclass(frozen=True)
class EnvironmentRecord:
    """What a cell's own interpreter said about itself."""

    python: str = ""
    torch: str = ""  # torch.__version__
    build: str = ""  # cpu, cu113, rocm5.2
    packages: Mapping[str, str] = field(default_factory=dict)
    commits: Mapping[str, str] = field(default_factory=dict)  # of packages that came from git
    devices: tuple[str, ...] = ()
    driver: str = ""
    nvcc: str = ""


@dataclass(frozen=True)
class CellResult:
    """One run of a cell or of one of its shards; also of the checks, or of `run-suite`."""

    id: str
    name: str
    run: str = field(default_factory=run_name)
    started: str = field(default_factory=lambda: datetime.now(timezone.utc).isoformat(timespec="seconds"))
    python: str = ""
    torch: str = ""
    cuda: str = ""
    shard: tuple[int, int] | None = None  # (index from 1, total)
    finished: bool = False  # stays false when the process was killed
    planned: tuple[str, ...] = ()  # the suites that were to run
    steps: tuple[Step, ...] = ()
    suites: tuple[SuiteResult, ...] = ()
    environment: EnvironmentRecord | None = None
    changed: Mapping[str, tuple[str, str]] = field(default_factory=dict)  # last green run's version, and ours
    variant: str = ""

    @property
    def ok(self) -> bool:
        return self.finished and all(suite.counts.ok for suite in self.suites)

    @property
    def label(self) -> str:
        return f"{self.name} shard {self.shard[0]}/{self.shard[1]}" if self.shard else self.name
