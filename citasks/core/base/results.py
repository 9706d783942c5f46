"""The results of a run: cases, which make up suites, which make up cells."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from datetime import datetime, timezone
from enum import Enum
from typing import Any, NamedTuple

from citasks.core.base.errors import UsageError
from citasks.core.base.providers import run_name

USUAL_AXES = ("python", "torch", "cuda", "variant")  # every cell has these, and a matrix may add others
CHECKS = "checks"  # the name under which the checks are stored, as if they were a cell
SETUP = "setup"  # the suite of an error that befell the whole cell
EDITABLE = "editable"  # in place of the fingerprint of sources that were tested where they lie
XFAIL = "pytest.xfail"  # the `error_type` of an expected failure, as in pytest's own JUnit files

# What parts have recorded, as JSON, by their names. A merge that lacks one of those parts fails.
Extra = Mapping[str, Mapping[str, Any]]
Properties = tuple[tuple[str, str], ...]  # names and values that tests have recorded; a name may repeat


class Outcome(str, Enum):
    PASSED = "passed"
    FAILED = "failed"
    ERROR = "error"
    SKIPPED = "skipped"

    @property
    def is_bad(self) -> bool:
        return self in _BAD


_BAD = frozenset([Outcome.FAILED, Outcome.ERROR])
_PASSED = Outcome.PASSED  # a merge asks for it millions of times, and an enum's attributes are slow
_SKIPPED = Outcome.SKIPPED
_OUTCOME_NAMES = {outcome: outcome.value for outcome in Outcome}


class CaseKind(str, Enum):
    """What a case stands for, where its outcome does not say enough."""

    TEST = "test"  # or anything else that ran and has the outcome shown
    NOT_RUN = "not run"  # something else went wrong first
    ADVISORY = "advisory"  # it failed, and counts as skipped because it may not fail the run
    TOLERATED = "known"  # it failed, and counts as skipped because a part has let it off
    PENDING = "pending"  # a cell or shard that may still report
    EXCUSED = "excused"  # it stands for a suite that this run had no need or no right to run
    PROBLEM = "problem"  # something befell the suite, and not one of its tests
    PYTEST_ERROR = "pytest error"  # pytest itself failed
    WRONG_IMPORT = "wrong import"  # the checkout was imported in place of the wheel


@dataclass(slots=True)  # not frozen, which is slower to make, and a merge makes hundreds of thousands
class Case:
    """The result of one test, from the plugin's events to the report, and from any tool's JUnit file."""

    classname: str
    name: str
    outcome: Outcome
    seconds: float = 0.0
    message: str = ""
    detail: str = ""  # the traceback or stack
    output: str = ""
    attempts: tuple["Case", ...] = ()  # earlier, failed tries
    test_id: str = ""  # pytest's id; a case that has one gets its duration remembered
    rerun: str = ""  # the command that runs just this test
    file: str = ""  # relative to the project
    line: int = 0
    log: str = ""  # relative to the suite's folder
    kind: CaseKind = CaseKind.TEST
    earlier: str = ""  # the run that it comes from, if a later one of its cell has left it out or kept it
    blocked_by: str = ""  # the suite whose failure, if it has one, explains this case
    target: str = ""  # the argument that names it to pytest, until `rerun` is made from that
    gpu_mib: int = 0  # the most that torch had allocated on any one GPU during it
    gpu_left_mib: int = 0  # what it left allocated, if that is much
    is_blameless: bool = False  # the error is the run's: it was stopped, or ran another test under this id
    properties: Properties = ()
    suite_properties: Properties = ()  # what it recorded for the whole suite
    error_type: str = ""
    # The remaining fields come only from other tools' files.
    further: tuple["Case", ...] = ()  # lesser results, such as an error in the teardown after a failure
    stderr: str = ""

    @classmethod
    def of_error(cls, classname: str, name: str, error: BaseException) -> "Case":
        return cls(classname, name, Outcome.ERROR, message=str(error).partition("\n")[0], detail=str(error))

    @classmethod
    def not_run(cls, classname: str, name: str, outcome: Outcome, why: str) -> "Case":
        return cls(classname, name, outcome, message=f"not run: {why}", kind=CaseKind.NOT_RUN)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Case":
        """Undo `to_json`. Keys that a later release adds are passed over."""
        case = cls(**{key: value for key, value in stored.items() if key in _CASE_DEFAULTS})
        case.outcome, case.kind = Outcome(case.outcome), CaseKind(case.kind)
        case.attempts = tuple(map(cls.from_json, stored.get("attempts", ())))
        case.further = tuple(map(cls.from_json, stored.get("further", ())))
        if case.properties or case.suite_properties:
            case = case.with_properties_as(str)
        return case

    def with_properties_as(self, change: Callable[[str], str]) -> "Case":
        """Apply `change` to the name and the value of each property."""

        def change_all(properties: Properties) -> Properties:
            return tuple((change(name), change(value)) for name, value in properties)

        return replace(
            self, properties=change_all(self.properties), suite_properties=change_all(self.suite_properties)
        )

    def to_json(self) -> dict[str, Any]:
        """Return the fields that differ from their defaults."""
        given = {
            key: value for key, default in _CASE_DEFAULTS.items() if (value := getattr(self, key)) != default
        }
        nested = {
            key: [case.to_json() for case in given[key]] for key in ("attempts", "further") if key in given
        }
        return given | nested

    @property
    def key(self) -> tuple[str, str]:
        """What tells this test from the others of its suite."""
        return self.classname, self.name

    @property
    def title(self) -> str:
        return self.test_id or f"{self.classname}: {self.name}"

    @property
    def is_collection(self) -> bool:
        """Whether it stands for a file that pytest could not collect, or skipped whole. That is its name."""
        return self.classname == "collection" and not self.test_id

    @property
    def is_skip(self) -> bool:
        """Whether a test or a module was skipped, and not for a failure, whether its own or another's."""
        return self.outcome is _SKIPPED and self.kind is CaseKind.TEST and self.error_type != XFAIL

    @property
    def status(self) -> str:
        """The outcome's name, "flaky" for a pass after failed attempts, or "known" for such a failure."""
        if self.outcome is _PASSED:
            return "flaky" if self.attempts else "passed"
        if self.outcome is _SKIPPED and self.kind is CaseKind.TOLERATED:
            return "known"
        return _OUTCOME_NAMES[self.outcome]


_CASE_DEFAULTS = {entry.name: entry.default for entry in fields(Case)}


def list_suite_properties(cases: Iterable[Case]) -> list[tuple[str, str]]:
    """List what the cases recorded for their suite. What several processes have each recorded counts once."""
    found: dict[tuple[str, str], None] = {}
    for case in cases:
        if case.suite_properties or case.attempts:
            found |= dict.fromkeys([*list_suite_properties(case.attempts), *case.suite_properties])
    return list(found)


@dataclass(frozen=True)
class Counts:
    passed: int = 0  # the flaky ones included
    failed: int = 0
    errors: int = 0
    skipped: int = 0
    flaky: int = 0
    known: int = 0  # failures that a part has let off; only JUnit has them among the skipped

    @classmethod
    def of(cls, cases: Iterable[Case]) -> "Counts":
        seen: Counter[str] = Counter()
        passed = 0
        for case in cases:
            if case.outcome is _PASSED and not case.attempts:
                passed += 1
            else:
                seen[case.status] += 1
        passed += seen["flaky"]
        return cls(passed, seen["failed"], seen["error"], seen["skipped"], seen["flaky"], seen["known"])

    @property
    def ok(self) -> bool:
        return not (self.failed or self.errors)

    @property
    def total(self) -> int:
        return self.passed + self.failed + self.errors + self.skipped + self.known

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(**{kind: number + getattr(other, kind) for kind, number in vars(self).items()})

    def __str__(self) -> str:
        errors = "error" if self.errors == 1 else "errors"
        numbers = [self.failed, self.errors, self.passed, self.flaky, self.skipped, self.known]
        pairs = zip(numbers, ["failed", errors, "passed", "flaky", "skipped", "known"], strict=True)
        return ", ".join(f"{number} {word}" for number, word in pairs if number) or "no tests"


@dataclass(frozen=True)
class SuiteResult:
    """The totals of a suite. Its cases are on disk, in `<cell folder>/<name>/`."""

    name: str
    counts: Counts
    seconds: float
    failures: tuple[Case, ...] = ()  # the first thousand, without their detail and output
    collected: str = ""  # a digest of all test ids before sharding, on which shards must agree
    durations: str = ""  # a digest of the durations that the split used, likewise
    idle: bool = False  # this shard ran no test, which the suite allows only if another shard did
    narrowed: bool = False  # the run's arguments left out some of its tests
    in_one_shard: bool = False  # it is a command, which one shard runs whole
    lacks: tuple[str, ...] = ()  # outputs that it did not write, which is allowed only if another shard did
    ranks: int = 0  # on which each of its tests ran, if it has the key
    excuse: str = ""  # why this run left it out, although it was asked for
    run: str = ""  # its cell's, which stays with it when a later run leaves it out
    sources: str = ""  # the fingerprint of the checkout in that run
    skip_reasons: Mapping[str, int] = field(default_factory=dict)  # how many cases are skips, by reason
    max_skipped: int | None = None  # for all its shards together
    extra: Extra = field(default_factory=dict)

    @property
    def skips(self) -> int:
        return sum(self.skip_reasons.values())

    def with_extra(self, part: str, **facts: object) -> "SuiteResult":
        return replace(self, extra={**self.extra, part: facts})

    @property
    def ok(self) -> bool:
        return self.counts.ok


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


class Shard(NamedTuple):
    number: int  # from 1
    total: int

    @classmethod
    def parse(cls, text: str) -> "Shard":
        match = re.fullmatch(r"(\d{1,6})/(\d{1,6})", text.strip())
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            raise UsageError(
                f"{text!r} is not a shard.", "Write I/N, where I counts from 1 to N: --shard 2/4."
            )
        return cls(int(match[1]), int(match[2]))

    def __str__(self) -> str:
        return f"{self.number}/{self.total}"


@dataclass(frozen=True)
class Request:
    """What a run of a cell was asked for."""

    planned: tuple[str, ...] = ()  # the suites that were to run
    required: tuple[str, ...] = ()  # the suites that make up the whole cell
    only: tuple[str, ...] = ()  # the suites that were named; none means all
    selection: str = ""  # a digest of its arguments, which tells apart the narrowed runs of one pipeline
    editable: bool = False  # it tests the checkout and no wheel, and so is narrowed
    by_default: bool = False  # a bare `nox` ran it, with the other default cells
    profile: str = ""  # the one that chose its suites

    def asks_for(self, suite: str) -> bool:
        return not self.only or suite in self.only

    @property
    def leaves_out_suites(self) -> bool:
        return not all(map(self.asks_for, self.required))


@dataclass(frozen=True)
class CellResult:
    """One run of a cell or of one of its shards; also of the checks, or of `run-suite`."""

    id: str
    name: str
    run: str = field(default_factory=run_name)
    started: str = field(default_factory=lambda: datetime.now(timezone.utc).isoformat(timespec="seconds"))
    axes: Mapping[str, str] = field(default_factory=lambda: dict.fromkeys(USUAL_AXES, ""))
    shard: Shard | None = None
    advisory: bool = False
    request: Request = Request()
    sources: str = ""  # a fingerprint of the checkout
    environment: EnvironmentRecord | None = None
    steps: tuple[Step, ...] = ()
    suites: tuple[SuiteResult, ...] = ()
    narrowed: bool = False  # it is a report of its own, and none of its suites counts towards a whole
    finished: bool = False  # stays false when the process was killed
    extra: Extra = field(default_factory=dict)

    def with_request(self, **changes: Any) -> "CellResult":
        return replace(self, request=replace(self.request, **changes))

    @property
    def is_partial(self) -> bool:
        """Whether it was asked for less than its whole cell or shard, or than its profile has of them."""
        return self.narrowed or (self.request.leaves_out_suites and not self.request.profile)

    @property
    def ok(self) -> bool:
        return self.finished and all(suite.ok for suite in self.suites)

    @property
    def fails_the_run(self) -> bool:
        return not (self.ok or self.advisory)

    @property
    def failures(self) -> list[Case]:
        return [case for suite in self.suites for case in suite.failures]

    @property
    def label(self) -> str:
        return f"{self.name} shard {self.shard}" if self.shard else self.name
