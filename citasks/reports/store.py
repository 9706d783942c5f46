"""A cell's folder in the reports: its record, and a folder for each suite with that suite's cases."""

import dataclasses
import functools
import json
import os
import re
import shutil
import types
import typing
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO, Any

from citasks import files
from citasks.errors import CitasksError
from citasks.reports.junit.model import RESULTS, STORED, Entry, JUnitSuite, Note, Pointer
from citasks.reports.junit.write import writing
from citasks.reports.text import tidy
from citasks.results import Case, CellResult, Outcome, SuiteResult

FORMAT = 1
RECORD = "cell.json"
JUNIT = "junit.xml"
INDEX = "index.jsonl"  # what the JUnit schema has no place for: ids, rerun commands, logs
LONGEST_OUTPUT = 64_000  # characters of a traceback or of captured output; the log has it all
MOST_FAILURES = 1_000  # in the record; the suite's JUnit file has them all

_TAGS = {outcome: tag for tag, outcome in RESULTS.items()}


def cell_folder(reports: Path, name: str, shard: tuple[int, int] | None) -> Path:
    return reports / (f"{name}-shard-{shard[0]}-of-{shard[1]}" if shard else name)


def lock(reports: Path) -> AbstractContextManager[None]:
    """Held while merging, and while removing what a merge may be reading."""
    return files.locked(reports / ".lock")


def begin_cell(reports: Path, result: CellResult) -> Path:
    """An empty folder with the unfinished record. Only shards of the same split are left beside it."""
    folder = cell_folder(reports, result.name, result.shard)
    total = str(result.shard[1]) if result.shard else None
    with lock(reports):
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
    """At any depth, as CI providers download each job's artifacts into a folder of its own."""
    found = []
    for folder, subfolders, names in os.walk(reports):
        if RECORD in names:
            found.append(Path(folder))
            subfolders.clear()
    return sorted(found)


def write_suite(folder: Path, name: str, cases: Iterable[Case], seconds: float) -> SuiteResult:
    failures: list[Case] = []

    def entries(index: IO[bytes]) -> Iterator[Entry]:
        index.write(_line({"format": FORMAT}))
        for position, case in enumerate(cases):
            if row := _index_row(case):
                index.write(_line({"position": position, **row}))
            if case.outcome.is_bad and len(failures) < MOST_FAILURES:
                failures.append(_brief(case))
            yield _entry(case)

    with writing(folder / name / JUNIT, STORED) as writer, files.replacing(folder / name / INDEX) as index:
        counts = writer.add(JUnitSuite(name, seconds=seconds), entries(index))
    return SuiteResult(name, counts, seconds, tuple(failures))


def read_index(suite_folder: Path) -> Iterator[tuple[int, float, Pointer]]:
    """The position in the JUnit file, the seconds and the pointer of each case that has one."""
    try:
        with (suite_folder / INDEX).open(encoding="utf-8") as lines:
            for row in map(json.loads, lines):
                if "position" in row:
                    yield row.pop("position"), row.pop("seconds"), Pointer(**row)
    except (OSError, ValueError, TypeError, KeyError):
        return  # no result depends on the index


def _index_row(case: Case) -> dict[str, object]:
    row: dict[str, object] = {"test_id": case.test_id}
    if case.outcome.is_bad or case.attempts or case.message.startswith("advisory:"):
        row |= {"rerun": case.rerun, "file": case.file, "line": case.line, "log": case.log}
    row = {key: tidy(v, LONGEST_OUTPUT) if isinstance(v, str) else v for key, v in row.items() if v}
    return {"seconds": round(case.seconds, 3), **row} if row else {}


def _line(row: dict[str, object]) -> bytes:
    return json.dumps(row).encode() + b"\n"


def _brief(case: Case) -> Case:
    texts = {key: tidy(getattr(case, key)) for key in ("classname", "name", "message", "file", "log")}
    texts |= {key: tidy(getattr(case, key), LONGEST_OUTPUT) for key in ("test_id", "rerun")}
    return Case(outcome=case.outcome, seconds=case.seconds, line=case.line, attempts=(), **texts)


def _entry(case: Case) -> Entry:
    kind = "flaky" if case.outcome is Outcome.PASSED else "rerun"
    notes = [
        Note(
            kind + ("Error" if attempt.outcome is Outcome.ERROR else "Failure"),
            tidy(attempt.message),
            tidy(attempt.detail, LONGEST_OUTPUT),
            output=tidy(attempt.output, LONGEST_OUTPUT),
        )
        for attempt in case.attempts
    ]
    if case.outcome in _TAGS:
        notes.append(Note(_TAGS[case.outcome], tidy(case.message), tidy(case.detail, LONGEST_OUTPUT)))
    output = tidy(case.output, LONGEST_OUTPUT)
    return Entry(tidy(case.classname), tidy(case.name), case.seconds, tuple(notes), output)


def _restore(kind: Any, stored: Any) -> Any:
    """The value of type `kind` that was stored as JSON. Keys that a later release adds are passed over."""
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
    if kind in (str, bool, int) and not isinstance(stored, kind):
        raise TypeError(f"{stored!r} is no {kind.__name__}")
    return kind(stored)


_hints = functools.cache(typing.get_type_hints)
