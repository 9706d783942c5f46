"""The history's file for one run of a cell or shard: a zip of JSON, so that only what is needed gets read."""

import functools
import json
import math
import os
import re
import sys
import zipfile
import zlib
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from citasks.core.base import console, files
from citasks.core.base.errors import CitasksError
from citasks.core.base.results import Case, CaseKind, Outcome, Shard

FORMAT = 1
HEAD = "run.json"
PAGE = 2_000  # tests in one member, so that a look-up in a large suite reads little
LARGEST_MEMBER = 256 << 20
NAME = re.compile(r"run-(?P<time>\d{20})-(?P<cell>[0-9a-f]{16})-(?P<run>[0-9a-f]{16})-[0-9a-f]{12}\.zip")
# A suite's members.
TESTS = "tests"
SECONDS = "seconds"
VERSIONS = "versions"
SKIPS = "skips"  # only of a suite that has some
NEEDS = "needs"  # only of a suite with workers
TREND = "trend"  # only of a suite with a curve

_DAMAGE = (
    OSError,
    EOFError,
    ArithmeticError,
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    RuntimeError,
)

Content = TypeVar("Content")


class Origin(NamedTuple):
    """Names a run. The order is that of time."""

    time: str  # when it ended: ISO, in UTC, to the microsecond
    run: str
    commit: str = ""
    dirty: bool = False  # the checkout differed from the commit

    def __str__(self) -> str:
        changes = " with uncommitted changes" if self.dirty else ""
        facts = filter(None, [self.time[:10], self.commit and f"commit {self.commit[:10]}{changes}"])
        return f"{f'run {self.run}' if self.run else 'a run of an earlier citasks'} ({', '.join(facts)})"

    def describe(self) -> dict[str, object]:
        return {"run": self.run, "date": self.time[:10], "commit": self.commit, "dirty": self.dirty}


@dataclass(frozen=True)
class SuiteRun:
    failed: Mapping[str, Origin]  # each with the run since which it was failing, as far as that job knew
    known: tuple[str, ...] = ()  # those of them that were known failures
    retried: tuple[str, ...] = ()  # they passed after a failed attempt
    is_whole: bool = False  # all its tests, or all its shard's, have a result for the wheel
    narrowed: bool = False
    passed: int = 0
    pages: tuple[str, ...] = ()  # the first test on each page of those that passed or failed
    versions: str = ""  # a digest of Python's and the packages' versions
    lock: str = ""  # the name of its pylock file
    collected: str = ""  # a digest of all test ids before sharding, on which shards must agree
    durations: str = ""  # a digest of the durations that the split used, on which shards must agree
    idle: bool = False  # this shard ran no test
    lacks_curve: bool = False  # this shard wrote no curve
    in_one_shard: bool = False  # it is a command, which one shard runs whole
    skips: int = 0
    max_skipped: int | None = None  # for all its shards together


@dataclass(frozen=True, eq=False)
class Run:
    path: Path
    origin: Origin
    cell: str
    shard: Shard | None
    sources: str
    suites: Mapping[str, SuiteRun]

    def share_of(self, suite: str) -> Shard:
        """Say which share of a suite was this run's. One shard runs all of a command."""
        return self.shard if self.shard and not self.suites[suite].in_one_shard else Shard(1, 1)

    def read(self, suite: str, member: str, convert: Callable[[Any], Content]) -> Content | None:
        """Return one of a suite's members, unless it is absent, or so damaged that `convert` raises."""
        with _forgiving(self.path), zipfile.ZipFile(self.path) as archive:
            name = member_name(suite, member)
            if name in archive.namelist():
                return convert(json.loads(_read_member(archive, name)))
        return None

    def passed(self, suite: str, tests: Iterable[str]) -> set[str]:
        """Return those of `tests` that passed."""
        result = self.suites[suite]
        asked = {test for test in tests if test not in result.failed}
        pages = {bisect_right(result.pages, test) for test in asked} - {0}
        found = (self.read(suite, f"{TESTS}-{page}", asked.intersection) for page in pages)
        return {test for on_page in found for test in on_page or ()}

    def passed_under(self, suite: str, start: str) -> set[str]:
        """Return the tests that passed, and whose ids begin with `start`."""
        result = self.suites[suite]
        first, last = (bisect_right(result.pages, bound) for bound in (start, start + chr(sys.maxunicode)))

        def pick(tests: Iterable[str]) -> set[str]:
            return {test for test in tests if test.startswith(start) and test not in result.failed}

        found = (self.read(suite, f"{TESTS}-{page}", pick) for page in range(max(first, 1), last + 1))
        return {test for on_page in found for test in on_page or ()}

    def locks(self) -> dict[str, str]:
        """Return the text of each pylock file by its name, as `--replay-report` finds them in a report."""
        with _forgiving(self.path), zipfile.ZipFile(self.path) as archive:
            names = (name for name in archive.namelist() if re.fullmatch(r"pylock[^/]*\.toml", name))
            return {name: _read_member(archive, name).decode() for name in names}
        return {}

    def lock(self, suite: str) -> str:
        """Return the pylock text of the suite's environment. It is empty if citasks did not make that."""
        return self.locks().get(self.suites[suite].lock, "")


def has_failed(case: Case) -> bool:
    """Say whether it ran and failed, even if it was not allowed to fail the run."""
    if case.kind is CaseKind.ADVISORY or is_known(case):
        return case.outcome is not Outcome.PASSED
    return case.outcome.is_bad and case.kind is not CaseKind.NOT_RUN


def is_known(case: Case) -> bool:
    return case.kind is CaseKind.TOLERATED and case.outcome is Outcome.SKIPPED


def member_name(suite: str, member: str) -> str:
    return f"{suite}/{member}.json"


def as_amounts(stored: Mapping[str, float]) -> Mapping[str, float]:
    if not all(0 <= figure < math.inf for figure in stored.values()):
        raise ValueError("a figure is negative or not finite")
    return stored


def as_gpu_peaks(stored: Mapping[str, Any]) -> Mapping[str, float]:
    return as_amounts(stored["gpu_mib"])


def paged(tests: Iterable[str]) -> dict[str, list[str]]:
    """Sort the tests that ran into members of a suite."""
    listed = sorted(set(tests))
    return {
        f"{TESTS}-{start // PAGE + 1}": listed[start : start + PAGE] for start in range(0, len(listed), PAGE)
    }


def new_name(origin: Origin, cell: str) -> str:
    """Make a name that sorts by time, and that no other job, attempt or machine makes."""
    digits = re.sub(r"\D", "", origin.time)[:20]
    return f"run-{digits}-{files.digest(cell)}-{files.digest(origin.run)}-{os.urandom(6).hex()}.zip"


def in_folder(folder: Path) -> dict[str, re.Match[str]]:
    """List the files of runs by name, oldest first. A folder that cannot be read has none."""
    names = sorted(path.name for path in folder.glob("run-*.zip")) if os.access(folder, os.R_OK) else ()
    return {name: match for name in names if (match := NAME.fullmatch(name))}


def write(run: Run, members: Mapping[str, str]) -> None:
    origins = list(dict.fromkeys(origin for suite in run.suites.values() for origin in suite.failed.values()))
    suites = {
        name: vars(suite) | {"failed": {test: origins.index(origin) for test, origin in suite.failed.items()}}
        for name, suite in run.suites.items()
    }
    head = {key: getattr(run, key) for key in ("cell", "shard", "sources")}
    head |= {"format": FORMAT, **run.origin._asdict(), "origins": origins, "suites": suites}
    with files.replacing(run.path) as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in {HEAD: json.dumps(head), **members}.items():
            archive.writestr(name, text)


def load(path: Path, *, thorough: bool = False) -> Run | None:
    """Read a run's head, or say why not. With `thorough`, all members must be sound."""
    with _forgiving(path), zipfile.ZipFile(path) as archive:
        head = json.loads(_read_member(archive, HEAD))
        if head["format"] > FORMAT:
            raise CitasksError(f"it has format {head['format']}, and this citasks reads up to {FORMAT}")
        for name in archive.namelist() if thorough else ():
            _read_member(archive, name)
        origins = [_restore_origin(*stored) for stored in head["origins"]]
        return Run(
            path,
            _restore_origin(*(head[key] for key in Origin._fields)),
            str(head["cell"]),
            Shard.parse("{}/{}".format(*head["shard"])) if head["shard"] else None,
            str(head["sources"]),
            {name: _restore_suite(stored, origins) for name, stored in head["suites"].items()},
        )
    return None


@functools.cache
def pass_over(path: Path, why: str) -> None:
    """Say, once, that a file is not used."""
    console.warn(f"the history passes over {path}: {why}")


def _restore_origin(time: object, run: object, commit: object, dirty: object) -> Origin:
    return Origin(str(time), str(run), str(commit), bool(dirty))


def _restore_suite(stored: Mapping[str, Any], origins: list[Origin]) -> SuiteRun:
    stored = {"skips": 0, "max_skipped": None, **stored}  # earlier releases did not store these
    plain = {
        key: type(default)(stored[key])
        for key, default in vars(SuiteRun({})).items()
        if key not in ("failed", "max_skipped")
    }
    plain["max_skipped"] = None if stored["max_skipped"] is None else int(stored["max_skipped"])
    plain |= {key: tuple(map(str, stored[key])) for key in ("known", "retried", "pages")}
    return SuiteRun({test: origins[index] for test, index in stored["failed"].items()}, **plain)


def _read_member(archive: zipfile.ZipFile, name: str) -> bytes:
    if archive.getinfo(name).file_size > LARGEST_MEMBER:
        raise CitasksError(f"its {name} is larger than {LARGEST_MEMBER >> 20} MiB")
    return archive.read(name)


@contextmanager
def _forgiving(path: Path) -> Iterator[None]:
    """Let a fault of the file end the block, and no more than that."""
    try:
        yield
    except FileNotFoundError:  # another job has just evicted it
        pass
    except CitasksError as error:
        pass_over(path, error.cause)
    except (*_DAMAGE, zipfile.BadZipFile, zlib.error) as error:
        pass_over(path, f"it cannot be read ({type(error).__name__}: {error})")
