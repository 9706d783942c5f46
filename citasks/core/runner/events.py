"""Follows the events that the pytest plugin writes, and folds them into cases."""

import json
import re
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from citasks.core.base.results import XFAIL, Case, CaseKind, Outcome
from citasks.core.guest import evidence
from citasks.core.runner.preloads import Library

_COLOUR = re.compile(r"\x1b\[[\d;]*m")
# On Windows, Python also tells of exceptions that a library goes on to handle. It gives those by their code.
_CRASH = re.compile(r"(?m)^(Fatal|Windows fatal exception: (?!code ))")
_XDIST_GROUP = re.compile(r"@[^\]:]*$")
_PYTEST_FRAME = re.compile(
    r'\s*File ".*[/\\](_pytest|pluggy|pytest|citasks.core.guest|xdist|execnet)[/\\].* in |Extension modules'
)
_OUTCOMES = ("passed", "failed", "skipped")  # any other is a plugin's word for a failure that it runs again
PROCESS_FAULTS = (CaseKind.PYTEST_ERROR, CaseKind.WRONG_IMPORT, CaseKind.PROBLEM)  # they belong to no test
DAMAGE = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)

_FIELD_TYPES = {
    **dict.fromkeys(["test", "target", "file", "name", "message", "detail", "output"], str),
    **dict.fromkeys(["pid", "line"], int),
    "seconds": float,
    "targets": dict,
}

# For each parameter of a test: a digest of all its function's values for it, and this value's position.
Parameters = Sequence[Sequence[str | int]]


@dataclass(frozen=True)
class Collection:
    targets: Mapping[str, str]  # the tests of this shard, each with the argument that names it to pytest
    size: int  # of the whole suite
    digest: str
    options: Sequence[str]  # pytest's arguments without the paths
    maxfail: int
    halted: bool  # by a collection error
    idle_rules: Sequence[str]
    parameters: Mapping[str, Parameters] = field(default_factory=dict)  # of every test in the whole suite
    shortcuts: Mapping[str, str] = field(default_factory=dict)  # see guest/shortcuts.py
    groups: Mapping[str, str] = field(default_factory=dict)  # by test; one worker must run a whole group
    # By test, the module or class with which it shares fixtures.
    sharers: Mapping[str, str] = field(default_factory=dict)
    has_pytest_cov: bool = False
    has_xdist: bool = False
    max_warnings: int = 0  # pytest's limit, if it allows some
    pytest_cache: str = ""  # its folder
    junit_file: str = ""  # the suite's own `--junitxml`
    junit_suite: str = "pytest"  # the name of the suite in that file
    junit_prefix: str = ""  # of its class names
    marked_skip: Sequence[str] = ()
    kept: Sequence[str] = ()  # the tests that are not among the targets because their earlier passes stand

    def missing_from(self, other: "Collection") -> list[str]:
        """List the suite's tests that `other` lacks. xdist's `@group` after an id does not count."""
        theirs = set(map(without_group, other.parameters))
        return [test for test in self.parameters if without_group(test) not in theirs]


@dataclass
class Running:
    pid: int
    case: Case  # what is known so far
    since: float = field(default_factory=time.monotonic)
    header: str = ""  # see guest/header.py
    is_retried: bool = False

    def conclude(self, case: Case) -> Case:
        if self.header and case.outcome.is_bad:
            return replace(case, output=joined(f"From pytest's header:\n{self.header}", case.output))
        return case


class Events:
    """Reads one process's events. Its cases have a `target` in place of `rerun`, and an absolute `file`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.collection: Collection | None = None
        self.running: dict[str, Running] = {}  # by id, with a suffix if another xdist worker runs it too
        self.expected_failures = 0
        self.uncaptured = False  # pytest has -s, so a test's output is the process's
        self.parameters: dict[str, Parameters] = {}  # what each test was started with
        self.missing: set[str] = set()  # tests that the process was told to run, and did not collect
        self.shared_teardowns: Counter[str] = Counter()  # by test, those that began and did not end well
        self.retried: set[str] = set()  # tests whose last result the process follows with another try
        self.has_lost_a_test = False  # its process crashed or was killed during it
        self.stuck = ""  # what kept the process alive after pytest's verdict
        self.is_spoiled = False  # by an error from which CUDA does not recover
        self.imports: list[Library] = []  # by conftests and test modules
        self.imports_by_test: list[Library] = []
        self.is_unfit = False  # to fork, which it may know long before it has collected
        self.may_fail = False  # the running test has an `xfail` mark that applies
        self.shown: list[Case] = []  # each case as far as it is printed already, as when the debugger opened
        self._offset = 0
        self._latest: dict[int, str] = {}  # the key in `running` of the test that each source is running
        self._rank_failures: list[str] = []

    def read(self) -> Iterator[Case]:
        """Yield the cases that have finished since the last call."""
        path = self.folder / "events"
        if not path.exists():
            return
        with path.open("rb") as file:
            file.seek(self._offset)
            for line in file:
                if not line.endswith(b"\n"):
                    break
                self._offset += len(line)
                try:
                    yield from self._apply_event(json.loads(line))
                except DAMAGE:
                    message = "the events that pytest wrote are damaged, so results may be lost"
                    detail = "Run the suite again. If it recurs, look for a test that writes to that file."
                    yield Case("pytest", "events", Outcome.ERROR, 0.0, message, detail, kind=CaseKind.PROBLEM)

    def abandon(self, test: str, why: str, output: str = "") -> Case:
        """End a test that will never finish, with what its process left behind."""
        running = self.running.pop(test)
        self.has_lost_a_test = True
        case = running.case
        stack = evidence.take_stack(str(self.folder), running.pid)
        captured = evidence.take_output(str(self.folder), running.pid)
        self._latest = {source: key for source, key in self._latest.items() if key != test}
        abandoned = replace(
            case,
            outcome=Outcome.ERROR,
            seconds=time.monotonic() - running.since,
            message=why,
            detail=joined(case.detail, _without_pytest_frames(stack)),
            output=plain(case.output + captured + output),
        )
        return running.conclude(abandoned)

    def take_leftovers(self) -> str:
        """Return stacks and captured output that belong to no test, as after a crash during collection."""
        files = (file for kind in ("stack", "out", "err") for file in self.folder.glob(f"{kind}.*"))
        return joined(*(_without_pytest_frames(evidence.take(str(file))) for file in files))

    def take_rank_failures(self) -> list[str]:
        """Describe the failures of the processes that a test started by running sys.argv again."""
        pids = (int(file.suffix[1:]) for file in self.folder.glob("rank.*"))
        stacks = (evidence.take_stack(str(self.folder), pid) for pid in pids)
        return [*self._rank_failures, *(stack for stack in stacks if _CRASH.search(stack))]

    def start_again(self, *, keep_evidence: bool) -> "Events":
        """Forget a finished test, so that the folder does not grow with the suite."""
        if not keep_evidence:
            for file in self.folder.glob("*.[0-9]*"):
                file.unlink()
        evidence.take(str(self.folder / "events"))
        return Events(self.folder)

    def _apply_event(self, event: dict[str, Any]) -> Iterator[Case]:
        kind, test = event.pop("event"), event.get("test", "")
        source = event.pop("source", 0)
        running = self.running.get(self._latest.get(source, ""))
        for name in event.keys() & _FIELD_TYPES:
            require(_FIELD_TYPES[name], event[name])
        if kind == "collected":
            event.pop("dependencies", None)  # a killed run of release 0.3 or earlier has left it
            self.collection = self.collection or Collection(**event)
        elif kind == "start":
            key = self._latest[source] = f"{test} in {source}" if test in self.running else test
            self.uncaptured = event["uncaptured"]
            where = {"target": event["target"], "file": event["file"], "line": event["line"]}
            case = Case(*junit_names(test), Outcome.PASSED, test_id=test, **where)
            self.running[key] = Running(event["pid"], case)
            self.parameters[test] = [(values, position) for values, position in event.get("parameters", ())]
        elif kind == "report" and running:
            if "xfail" in event:
                self.expected_failures += 1
            running.case = _fold_in_report(running.case, event)
            if event["outcome"] not in _OUTCOMES:
                running.since = time.monotonic()
        elif kind == "suite property" and running:
            name, value = map(str, event["property"])
            running.case = replace(
                running.case, suite_properties=(*running.case.suite_properties, (name, value))
            )
        elif kind == "header" and running:
            running.header = plain("\n".join(event["lines"]))
        elif kind == "finish" and running:
            case = replace(running.case, seconds=event["seconds"])
            if case.outcome is Outcome.PASSED and not event["passed"]:
                case = replace(case, outcome=Outcome.ERROR, message="pytest reported no result for it")
            del self.running[self._latest.pop(source)]
            self.retried = self.retried | {test} if running.is_retried else self.retried - {test}
            yield running.conclude(case)
        elif kind == "collector":
            yield _fold_in_report(Case("collection", test or ".", Outcome.PASSED), event)
        elif kind == "shown":
            self.shown.append(
                running.case if running else _fold_in_report(Case("", "", Outcome.PASSED), event)
            )
        elif kind == "problem":
            case = Case("pytest", event["name"], Outcome.ERROR, 0.0, event["message"], event["detail"])
            yield replace(case, kind=CaseKind(event.get("kind", CaseKind.PYTEST_ERROR)))
        elif kind == "shared teardown":
            self.shared_teardowns[test] += -1 if event["done"] else 1
        elif kind == "retry" and running:
            running.is_retried = True
        elif kind == "missing":
            self.missing.add(test)
        elif kind == "gpu" and running:
            memory: dict[str, Any] = {"gpu_mib": int(event["peak"]), "gpu_left_mib": int(event["left"])}
            running.case = replace(running.case, **memory)
        elif kind == "spoiled":
            self.is_spoiled = True
        elif kind == "imports":
            imports = self.imports_by_test if event["by_test"] else self.imports
            imports.extend(Library(**library) for library in event["found"])
        elif kind == "unfit":
            self.is_unfit = True
        elif kind == "may fail":
            self.may_fail = True
        elif kind == "stuck":
            self.stuck = event["message"]
        elif kind == "rank":
            self._rank_failures.append(joined(event["message"], event["detail"], event["output"]))


def require(kind: type, *values: object) -> None:
    if not all(isinstance(value, kind) for value in values):
        raise TypeError(f"expected {kind.__name__}")


def joined(*texts: str) -> str:
    return "\n\n".join(filter(None, (text.strip("\n") for text in texts)))


def without_group(test: str) -> str:
    return _XDIST_GROUP.sub("", test)


def plain(text: str) -> str:
    return _COLOUR.sub("", text)


def _fold_in_report(case: Case, report: Mapping[str, Any]) -> Case:
    """Fold in one phase. The first failure stands: an error in the teardown after it only adds detail."""
    detail = plain(report["detail"])
    detail = joined(case.detail, _without_pytest_frames(detail) if report["when"] == "???" else detail)
    case = replace(case, detail=detail, output=case.output + plain(report["output"]))
    if report.get("properties"):  # each phase has those of the phases before it
        case = replace(case, properties=report["properties"]).with_properties_as(str)
    if report["outcome"] == "passed" or case.outcome.is_bad:
        return case
    message = plain(report["message"]).strip().partition("\n")[0].removeprefix("E ").strip()
    if report["outcome"] == "skipped":
        error_type = XFAIL if "xfail" in report else ""
        return replace(case, outcome=Outcome.SKIPPED, message=message, error_type=error_type)
    outcome = Outcome.FAILED if report["when"] == "call" else Outcome.ERROR
    failed = replace(case, outcome=outcome, message=message, error_type="")
    if report["outcome"] not in _OUTCOMES:
        attempts = (*case.attempts, replace(failed, attempts=()))
        return replace(case, outcome=Outcome.PASSED, message="", detail="", output="", attempts=attempts)
    file, line = report.get("place") or ("", 0)
    return replace(failed, line=int(line)) if file == case.file else failed


def _without_pytest_frames(stack: str) -> str:
    if "os._exit" in stack:
        return stack
    return "\n".join(line for line in stack.splitlines() if not _PYTEST_FRAME.match(line))


def junit_names(test: str) -> tuple[str, str]:
    """Return the class name and name that pytest's own report gives a test id."""
    path, bracket, parameters = test.partition("[")
    if "::" not in path:  # the bracket is in a file's name
        path, bracket, parameters = test, "", ""
    file, *names = path.split("::")
    *classes, name = [re.sub(r"\.py$", "", file).replace("/", "."), *names]
    return ".".join(classes), name + bracket + parameters
