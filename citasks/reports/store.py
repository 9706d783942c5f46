"""Stores a cell in the reports: its record, and a folder for each suite with that suite's cases."""

import dataclasses
import functools
import json
import os
import re
import shutil
import types
import typing
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from citasks import files
from citasks.errors import CitasksError
from citasks.reports.junit import STORED, JUnitSuite
from citasks.reports.junit.read import read_suites
from citasks.reports.junit.write import writing
from citasks.reports.text import tidy
from citasks.results import Case, CaseKind, CellResult, Outcome, Shard, SuiteResult

FORMAT = 1
RECORD = "cell.json"
JUNIT = "junit.xml"
CASES = "cases.jsonl"
CHECKS = "checks"  # the name under which the checks are stored, as if they were a cell
LONGEST_OUTPUT = 64_000  # characters of a traceback or of captured output; the log has it all
MOST_FAILURES = 1_000  # in the record; the suite's folder has them all


def cell_folder(reports: Path, name: str, shard: Shard | None) -> Path:
    return reports / (f"{name}-shard-{shard.number}-of-{shard.total}" if shard else name)


def lock(reports: Path) -> AbstractContextManager[None]:
    """Lock the reports, for a merge, or for removing what a merge may be reading."""
    return files.locked(reports / ".lock")


def begin_cell(reports: Path, result: CellResult) -> Path:
    """Start a cell's folder anew with its unfinished record. Only shards of the same split stay beside it."""
    folder = cell_folder(reports, result.name, result.shard)
    total = str(result.shard.total) if result.shard else None
    with lock(reports):
        (reports / ".gitignore").write_text("*\n")
        for other in reports.iterdir():
            match = re.fullmatch(rf"{re.escape(result.name)}(?:-shard-\d+-of-(\d+))?", other.name)
            if match and other.is_dir() and (other == folder or match[1] != total):
                shutil.rmtree(other)
        save_cell(folder, result)
    return folder


def save_cell(folder: Path, result: CellResult) -> None:
    files.write_json(folder / RECORD, FORMAT, dataclasses.asdict(result))
    if result.environment and not (folder / "environment.json").exists():
        files.write_json(folder / "environment.json", FORMAT, dataclasses.asdict(result.environment))


def load_cell(folder: Path) -> CellResult:
    stored = files.read_json(folder / RECORD, FORMAT)
    try:
        return typing.cast(CellResult, _restore(CellResult, stored))
    except (TypeError, ValueError, AttributeError) as error:
        raise CitasksError(f"{folder / RECORD} is damaged: {error}.", "Run that cell again.") from None


def cell_folders(reports: Path) -> list[Path]:
    """Find the cells at any depth, as CI providers download each job's artifacts into a folder of its own."""
    found = []
    for folder, subfolders, names in os.walk(reports):
        if RECORD in names:
            found.append(Path(folder))
            subfolders.clear()
    return sorted(found)


def write_suite(folder: Path, name: str, cases: Iterable[Case], seconds: float) -> SuiteResult:
    """Store a suite's cases, and write them as JUnit for other tools. They are never all in memory."""
    failures: list[Case] = []

    def stored(file: IO[bytes]) -> Iterator[Case]:
        file.write(_line({"format": FORMAT}))
        for case in map(_tidied, cases):
            file.write(_line(case.to_json()))
            if case.outcome.is_bad and len(failures) < MOST_FAILURES:
                failures.append(replace(case, detail="", output="", attempts=()))
            yield case
        file.write(_line({"suite_seconds": seconds}))  # last, so that a file that was cut short shows

    with writing(folder / name / JUNIT, STORED) as writer, files.replacing(folder / name / CASES) as file:
        counts = writer.add(JUnitSuite(name, seconds=seconds), stored(file))
    return SuiteResult(name, counts, seconds, tuple(failures))


def read_suite(folder: Path, cell: CellResult, label: str) -> list[JUnitSuite]:
    """Read back what `write_suite` stored in `folder`. A fault is a further suite, which names `label`."""
    if not (folder / CASES).exists():
        return _read_from_junit(folder, cell, label)
    suite = JUnitSuite(folder.name)
    with suppress(OSError, ValueError, TypeError, AttributeError), (folder / CASES).open("rb") as lines:
        for row in map(json.loads, lines):
            if "suite_seconds" in row:
                return [replace(suite, seconds=float(row["suite_seconds"]))]
            if "format" not in row:
                suite.cases.append(Case.from_json(row))
            elif row["format"] > FORMAT:
                message = (
                    f"{label}/{CASES} has format {row['format']}, and this citasks reads up to {FORMAT}."
                )
                return [JUnitSuite.of_fault(f"{label}/{CASES}", message, "Run `citasks init --upgrade`.")]
    message = f"The report {label}/{CASES} is cut short or damaged."
    return [suite, JUnitSuite.of_fault(f"{label}/{CASES}", message, "Run that cell again.")]


def mark_advisory(suite: JUnitSuite, cell_name: str) -> None:
    """Restore the kind that JUnit has no place for. A check is skipped only as an advisory failure."""
    for case in suite.cases if cell_name == CHECKS else ():
        if case.outcome is Outcome.SKIPPED:
            case.kind = CaseKind.ADVISORY


def _read_from_junit(folder: Path, cell: CellResult, label: str) -> list[JUnitSuite]:
    """Read a suite of citasks 0.1, which stored JUnit and an index of what that has no place for."""
    suites = read_suites(folder / JUNIT, f"{label}/{JUNIT}")
    with suppress(OSError, ValueError, TypeError, LookupError), (folder / "index.jsonl").open("rb") as lines:
        for row in map(json.loads, lines):
            if (position := row.pop("position", None)) is not None:
                suites[0].cases[position] = replace(suites[0].cases[position], **row)
    for suite in suites:
        mark_advisory(suite, cell.name)
    return suites


def _tidied(case: Case) -> Case:
    short = {key: tidy(getattr(case, key)) for key in ("classname", "name", "message", "file", "log")}
    long = {key: tidy(getattr(case, key), LONGEST_OUTPUT) for key in ("detail", "output", "test_id", "rerun")}
    texts: dict[str, Any] = short | long
    return replace(case, seconds=round(case.seconds, 3), attempts=tuple(map(_tidied, case.attempts)), **texts)


def _line(row: dict[str, object]) -> bytes:
    return json.dumps(row).encode() + b"\n"


def _restore(kind: Any, stored: Any) -> Any:
    """Restore a value of type `kind` from JSON. Keys that a later release adds are passed over."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is types.UnionType:
        return None if stored is None else _restore(arguments[0], stored)
    if origin is tuple:
        kinds = arguments[:1] * len(stored) if arguments[-1] is ... else arguments
        return tuple(_restore(each, item) for each, item in zip(kinds, stored, strict=True))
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
