"""Stores a cell in the reports: its record, and a folder for each suite with that suite's cases."""

import dataclasses
import functools
import json
import os
import types
import typing
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, TypeVar

from citasks.core.base import files
from citasks.core.base.errors import UPGRADE, CitasksError
from citasks.core.base.results import (
    CHECKS,
    USUAL_AXES,
    Case,
    CaseKind,
    CellResult,
    Outcome,
    Shard,
    SuiteResult,
    list_suite_properties,
)
from citasks.core.reports import migrations, skips
from citasks.core.reports.causes import whole_message
from citasks.core.reports.junit import STORED, JUnitSuite
from citasks.core.reports.junit.write import writing
from citasks.core.reports.migrations import EARLIER_CASES
from citasks.core.reports.text import tidy

T = TypeVar("T")

FORMAT = 1
RECORD = "cell.json"
JUNIT = "junit.xml"
SUMMARY = "summary.json"  # of the merge
ENVIRONMENT = "environment.json"
CASES, TOTALS = "cases.jsonl", "suite.json"
NARROWED = "narrowed"  # the folder with the merged files of narrowed runs
APART = ".narrowed"  # ends the name of a narrowed run's own folder
STEPS = "steps"  # the suite of a noxfile's own steps; those that they run are named steps.NAME
LONGEST_OUTPUT = 64_000  # characters of a traceback or of captured output; the log has it all
MOST_FAILURES = 1_000  # in the record; the suite's folder has them all


def cell_folder(reports: Path, name: str, shard: Shard | None) -> Path:
    return reports / (f"{name}-shard-{shard.number}-of-{shard.total}" if shard else name)


def folder_of(reports: Path, result: CellResult) -> Path:
    whole = cell_folder(reports, result.name, result.shard)
    return reports / f"{whole.name}.{result.request.selection}{APART}" if result.narrowed else whole


def whole_name(folder: Path) -> str:
    """Name the folder that the run in this one would have, were it whole."""
    return folder.name.rsplit(".", 2)[0] if folder.name.endswith(APART) else folder.name


def latest_folder(reports: Path, name: str, shard: Shard | None) -> Path:
    """Find where the cell's last run here has put its record."""
    whole = cell_folder(reports, name, shard)
    recorded = [path.parent for path in reports.glob(f"*/{RECORD}") if whole_name(path.parent) == whole.name]
    return max(recorded, key=lambda folder: (folder / RECORD).stat().st_mtime_ns, default=whole)


def lock(reports: Path) -> AbstractContextManager[None]:
    """Lock the reports, for a merge, or for removing what a merge may be reading."""
    return files.locked(reports / ".lock")


def run_lock(folder: Path) -> Path:
    """Name the lock that is held while a cell runs, which tells a live run from a killed one."""
    return folder.with_name(f".{whole_name(folder)}.lock")


def save_cell(folder: Path, result: CellResult) -> None:
    """Save a cell's record. Each suite gets its own too, as a later job may write over the cell's."""
    for suite in result.suites:
        if (folder / suite.name).is_dir():
            save_totals(folder / suite.name / TOTALS, _with_origin(suite, result))
    record = dataclasses.asdict(result)
    usual = {axis: result.axes[axis] for axis in USUAL_AXES}
    flat = {**usual, **record.pop("request")}  # format 1 has these keys beside the others
    files.write_json(folder / RECORD, FORMAT, {**record, **flat})
    if result.environment and not (folder / ENVIRONMENT).exists():
        files.write_json(folder / ENVIRONMENT, FORMAT, dataclasses.asdict(result.environment))


def save_totals(file: Path, suite: SuiteResult) -> None:
    files.write_json(file, FORMAT, dataclasses.asdict(replace(suite, failures=())))


def suite_names(folder: Path, cell: CellResult) -> list[str]:
    """Name the suites that have results in a cell's folder, in the order in which they ran."""
    found = sorted({path.parent.name for name in (JUNIT, EARLIER_CASES) for path in folder.glob(f"*/{name}")})
    in_order = dict.fromkeys([*(suite.name for suite in cell.suites), *found])
    return [name for name in in_order if name in found]


def load_totals(folder: Path, cell: CellResult) -> SuiteResult | None:
    recorded = next((_with_origin(suite, cell) for suite in cell.suites if suite.name == folder.name), None)
    return recorded or read_totals(folder / TOTALS)


def load_cell(folder: Path) -> CellResult:
    stored = files.read_json(folder / RECORD, FORMAT)
    try:
        axes = {axis: stored.get(axis, "") for axis in USUAL_AXES} | stored.get("axes", {})
        return restore(CellResult, {**migrations.upgrade_cell(stored), "axes": axes, "request": stored})
    except (TypeError, ValueError, AttributeError) as error:
        raise CitasksError(f"{folder / RECORD} is damaged: {error}.", "Run that cell again.") from None


def cell_folders(reports: Path) -> list[Path]:
    """Find the cells at any depth, as CI providers download each job's artifacts into a folder of its own."""
    found = []
    for folder, subfolders, names in os.walk(reports):
        if RECORD in names:
            found.append(Path(folder))
            subfolders.clear()
        subfolders[:] = without_earlier_attempts(subfolders)
    return sorted(found)


def without_earlier_attempts(names: Sequence[str]) -> list[str]:
    """Of folders that are named `JOB@attempt-N`, keep only the last of each job."""
    attempts = [(name, *name.rpartition("@attempt-")[::2]) for name in names]
    numbered = sorted(
        (int(number), job, name) for name, job, number in attempts if job and number.isdecimal()
    )
    last = {job: name for _, job, name in numbered}
    earlier = {name for _, job, name in numbered if name != last[job]}
    return [name for name in names if name not in earlier]


def write_suite(
    folder: Path, name: str, cases: Iterable[Case], seconds: float, properties: Iterable[tuple[str, str]] = ()
) -> SuiteResult:
    """Store a suite's cases, and write them as JUnit for other tools. They are never all in memory."""
    failures: list[Case] = []
    skip_reasons: Counter[str] = Counter()

    def note_case(case: Case) -> Case:
        skips.count_skip(skip_reasons, case)
        if case.outcome.is_bad and len(failures) < MOST_FAILURES:
            failures.append(replace(case, message=whole_message(case), detail="", output="", attempts=()))
        return case

    with writing(folder / name / JUNIT, STORED) as writer, files.replacing(folder / name / CASES) as file:
        suite = JUnitSuite(name, seconds=seconds, properties=_set_apart(properties))
        counts = writer.add(suite, map(note_case, _store_cases(file, cases, seconds)))
    return SuiteResult(
        name, counts, seconds, tuple(failures), skip_reasons=skips.keep_commonest(skip_reasons)
    )


def read_suite(folder: Path, cell: CellResult, label: str) -> JUnitSuite:
    """Read the results in a suite's folder. A fault becomes a case, which names `label`."""
    if (folder / CASES).exists():
        suite = read_cases(folder / CASES, label)
    elif (folder / JUNIT).exists():
        suite = migrations.read_from_junit(folder / JUNIT, label)
        mark_advisory(suite, cell.name)
    else:
        suite = JUnitSuite(folder.name)
    is_of_last_run = any(recorded.name == folder.name for recorded in cell.suites)
    totals = None if is_of_last_run else read_totals(folder / TOTALS)
    if totals:
        for case in suite.cases:
            case.earlier = totals.run
    if (folder / EARLIER_CASES).exists():
        suite = migrations.with_earlier_cases(suite, read_cases(folder / EARLIER_CASES, label).cases)
    suite.properties += _set_apart(list_suite_properties(suite.cases))
    return suite


def _set_apart(properties: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    """Keep what tests recorded from passing for the properties by which a later merge knows a suite."""
    return [
        (f"recorded.{name}" if name.startswith("citasks.") else name, value) for name, value in properties
    ]


def mark_advisory(suite: JUnitSuite, cell_name: str) -> None:
    """Restore the kind that JUnit has no place for. A check is skipped only as an advisory failure."""
    if cell_name != CHECKS:
        return
    for case in suite.cases:
        if case.outcome is Outcome.SKIPPED:
            case.kind = CaseKind.ADVISORY


def _store_cases(file: IO[bytes], cases: Iterable[Case], seconds: float) -> Iterator[Case]:
    """Write the cases as JSON lines, and yield each as it was written."""
    file.write(_encode_line({"format": FORMAT}))
    for case in map(_tidy_case, cases):
        file.write(_encode_line(case.to_json()))
        yield case
    file.write(_encode_line({"suite_seconds": seconds}))  # last, so that a file that was cut short shows


def read_cases(file: Path, label: str) -> JUnitSuite:
    suite, name = JUnitSuite(file.parent.name), f"{label}/{file.name}"
    fault, next_step = "is cut short or damaged", "Run that cell again."
    with suppress(OSError, ValueError, TypeError, AttributeError, RecursionError), file.open("rb") as lines:
        for row in map(json.loads, lines):
            if "suite_seconds" in row:
                return replace(suite, seconds=float(row["suite_seconds"]))
            if "format" not in row:
                suite.cases.append(Case.from_json(row))
            elif row["format"] > FORMAT:
                fault = f"has format {row['format']}, and this citasks reads up to {FORMAT}"
                next_step = UPGRADE
                break
    suite.cases += JUnitSuite.of_fault(name, f"The report {name} {fault}.", next_step).cases
    return suite


def _with_origin(suite: SuiteResult, cell: CellResult) -> SuiteResult:
    return replace(suite, run=cell.run, sources=cell.sources)


def read_totals(file: Path) -> SuiteResult | None:
    """Load a suite's totals. Without them its results still show, and cannot complete a whole."""
    with suppress(CitasksError, TypeError, ValueError, AttributeError):
        return restore(SuiteResult, migrations.upgrade_suite(files.read_json(file, FORMAT)))
    return None


def _tidy_case(case: Case) -> Case:
    short = {key: tidy(getattr(case, key)) for key in ("classname", "name", "message", "file", "log")}
    long = {key: tidy(getattr(case, key), LONGEST_OUTPUT) for key in ("detail", "output", "test_id", "rerun")}
    texts: dict[str, Any] = short | long
    if case.properties or case.suite_properties:
        case = case.with_properties_as(lambda text: tidy(text, LONGEST_OUTPUT))
    return replace(
        case, seconds=round(case.seconds, 3), attempts=tuple(map(_tidy_case, case.attempts)), **texts
    )


def _encode_line(row: dict[str, object]) -> bytes:
    return json.dumps(row).encode() + b"\n"


def restore(kind: type[T], stored: object) -> T:
    """Restore a value from JSON, or raise TypeError. Keys that a later release adds are passed over."""
    return typing.cast(T, _restore(kind, stored))


def _restore(kind: Any, stored: Any) -> Any:
    if kind is Any:
        return stored
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is types.UnionType:
        return None if stored is None else _restore(arguments[0], stored)
    if origin is tuple:
        kinds = arguments[:1] * len(stored) if arguments[-1] is ... else arguments
        return tuple(_restore(item_kind, item) for item_kind, item in zip(kinds, stored, strict=True))
    if origin is Mapping:
        return {key: _restore(arguments[1], item) for key, item in stored.items()}
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        hints = _hints(kind)
        return kind(**{key: _restore(hints[key], item) for key, item in stored.items() if key in hints})
    if kind is Shard:
        return Shard(*(_restore(int, number) for number in stored))
    if kind in (str, bool, int) and not isinstance(stored, kind):
        raise TypeError(f"{stored!r} is no {kind.__name__}")
    return kind(stored)


_hints = functools.cache(typing.get_type_hints)
