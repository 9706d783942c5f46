"""Reads a curve's file as rows of named cells: CSV as spreadsheets save it, JSON, or JSON Lines."""

import csv
import json
import re
from collections import Counter
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from citasks.core.base import files
from citasks.core.base.errors import CitasksError
from citasks.parts.curves.numbers import is_number

STEPS = ("step", "global_step", "steps", "trainer/global_step", "iteration", "iter", "batch", "epoch")

Row = tuple[str, dict[str, object]]  # where it stands, for messages; and its cells

LARGEST_FILE = 64 << 20
MOST_VALUES = 1_500_000
MOST_COLUMNS = 10_000
LONGEST_NAME = 1_000

MOST_TITLE_LINES = 50
DELIMITERS = "\t;,| "

UNNAMED = {1: ["loss"], 2: ["step", "loss"], 3: ["wall_time", "step", "loss"]}  # the last is TensorBoard's

_VALUE_END = re.compile(r",\n?|\r\n?|[\n\t;|\[{]|(?<=\d) ")
_COMMENT = re.compile(r"^[ \t]*(?:#|//).*", re.MULTILINE)


@dataclass
class Table:
    rows: list[Row]
    facts: dict[str, object] = field(default_factory=dict)  # what JSON holds beside the points
    likely_mark: str = ""  # the decimal mark, where the numbers themselves do not show it
    unread: list[str] = field(default_factory=list)  # the names in JSON whose numbers are in no row


def column_name(text: str) -> str:
    """Normalise a column's name, so that `Total Loss`, `total-loss` and `total_loss` are one column."""
    return re.sub(r"[\s_-]+", "_", text.strip().lower()).strip("_#\ufeff")


def read_table(path: Path, step: str) -> Table:
    text = _read_text(path)
    try:
        if is_json(text):
            return read_json(text)
        return read_csv(text, (step,) if step else STEPS)
    except json.JSONDecodeError as error:
        raise CitasksError(f"is cut short or is not JSON: {error}") from None
    except (RecursionError, csv.Error, ValueError) as error:
        raise CitasksError(f"cannot be read as a curve: {error}") from None


def _read_text(path: Path) -> str:
    try:
        if path.stat().st_size > LARGEST_FILE:
            raise CitasksError(f"is larger than {LARGEST_FILE >> 20} MiB", "Log fewer points.")
        text = files.decode(path.read_bytes())
    except OSError as error:
        raise CitasksError(f"cannot be read: {error.strerror}") from None
    if "\0" in text[:1000]:
        raise CitasksError("is not a text file", "Save it as CSV, JSON or JSON Lines.")
    if next(islice(_VALUE_END.finditer(text), MOST_VALUES, None), None):
        raise CitasksError(f"has more than {MOST_VALUES:,} values", "Log fewer points.")
    return text.rstrip("\x1a")


def read_csv(text: str, steps: tuple[str, ...]) -> Table:
    lines = re.split(r"\r*\n|\r", text)
    delimiter, header_line, names = _find_header(lines, steps)
    doubled = next((name for name, times in Counter(names).items() if name and times > 1), "")
    if doubled:
        raise CitasksError(f"has two columns named {doubled}", "Rename one of them.")
    rows: list[Row] = []
    for line, cells in _read_records(lines, delimiter):
        if line > header_line and not cells[0].startswith("#"):
            if any(cells[len(names) :]):
                raise CitasksError(
                    f"has more cells on line {line} than its header has names",
                    "With decimal commas, separate the columns by semicolons.",
                )
            rows.append(
                (f"line {line}", {name: cell for name, cell in zip(names, cells, strict=False) if name})
            )
    return Table(rows, likely_mark="," if delimiter == ";" else "")


def _find_header(lines: list[str], steps: tuple[str, ...]) -> tuple[str, int, list[str]]:
    """Find the delimiter, the header's line and its names.

    A header is a line of words right above a line of numbers. One that names the step is best, and then the
    one with the most numbers below it.
    """
    candidates = []
    for delimiter in DELIMITERS:
        records = list(islice(_read_records(lines, delimiter), MOST_TITLE_LINES))
        for (line, cells), (_, below) in zip(records, [*records[1:], (0, [])], strict=False):
            names = [column_name(cell) for cell in cells]
            has_step = len(names) > 1 and any(name in steps for name in names)
            numbers = sum(map(is_number, below))
            if not any(map(is_number, cells)) and (numbers or has_step) and not any(below[len(cells) :]):
                candidates.append(((has_step, numbers, -line), (delimiter, line, names)))
    if candidates:
        return max(candidates, key=lambda candidate: candidate[0])[1]
    if not any(is_number(word) for line in lines[:MOST_TITLE_LINES] for word in re.split(r"[\s;,|]", line)):
        return ",", len(lines), []
    raise CitasksError("has no header above its numbers", "Start it with a line such as: step,loss")


def _read_records(lines: list[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=delimiter, skipinitialspace=True)
    for record in reader:
        cells = [cell.strip() for cell in record]
        if any(cells):
            yield reader.line_num, cells


def is_json(text: str) -> bool:
    """Tell JSON from CSV, whose title line may start with a bracket too."""
    return bool(
        re.match(
            r'\s*(?:\{|\[\s*(?:$|[\[\]{"]|[\d.N-][\w.+-]*\s*(?:,|\]\s*$)))', _COMMENT.sub("", text[:10_000])
        )
    )


def read_json(text: str) -> Table:
    values = list(_json_values(_COMMENT.sub("", text)))
    if len(values) > 1:
        return Table([(f"line {line}", _json_cells(value)) for line, value in values])
    content = values[0][1]
    facts = _json_cells(content) if isinstance(content, dict) else {}
    points, unused = _find_points(content)
    if points is None:  # one record, such as the final loss
        return Table([("line 1", facts)])
    rows = [(f"point {number}", _json_cells(point)) for number, point in enumerate(points, 1)]
    unread = [name for name, cell in _json_cells(unused).items() if is_number(cell) or isinstance(cell, list)]
    series = dict.fromkeys(re.sub(r"\.\d+\b", "", name) for name in unread)  # `loss.10` is a step of `loss`
    return Table(rows, facts, unread=[name for name in series if name.rpartition(".")[2] not in STEPS])


def _json_values(text: str) -> Iterator[tuple[int, object]]:
    """Yield one value for JSON and several for JSON Lines, each with its line."""
    decoder, start = json.JSONDecoder(), re.compile(r"\S")
    line, counted, end = 1, 0, 0
    while match := start.search(text, end):
        line += text.count("\n", counted, match.start())
        counted = match.start()
        value, end = decoder.raw_decode(text, counted)
        yield line, value


def _find_points(content: object) -> tuple[list[object] | None, dict[str, object]]:
    """Find the points at any depth: records, a list or table for each column, or a value for each step.

    Return them with the part of `content` that they do not come from.
    """
    if not isinstance(content, dict):
        return content if isinstance(content, list) else None, {}
    if content and all(map(is_number, content)):
        return [{**_json_cells(value), "step": step} for step, value in content.items()], {}
    lists = {name: value for name, value in content.items() if isinstance(value, list) and value}
    records = {name: value for name, value in lists.items() if isinstance(value[0], dict)}
    stepped = {name: value for name, value in records.items() if _json_cells(value[0]).keys() & STEPS}
    if len(stepped) > 1:
        return _join_records(stepped), _without(content, stepped)
    joined = [] if records else _join_series(content)
    if joined:
        return [*joined], _without(content, {name for point in joined for name in point})
    tables = stepped or records or {name: rows for name, rows in lists.items() if type(rows[0]) is list}
    if tables:
        longest = max(tables, key=lambda name: len(tables[name]))
        return tables[longest], _without(content, [longest])
    columns = {name: value for name, value in lists.items() if any(map(is_number, value))}
    if columns:
        points: list[dict[str, object]] = [{} for _ in max(columns.values(), key=len)]
        for name, cells in columns.items():
            for point, cell in zip(points, cells, strict=False):
                point[name] = cell
        return [*points], _without(content, columns)
    inner = {name: _find_points(value) for name, value in content.items()}
    found = [(rows, content | {name: rest}) for name, (rows, rest) in inner.items() if rows is not None]
    return max(found, key=lambda pair: len(pair[0])) if found else (None, {})


def _without(content: dict[str, object], used: Container[str]) -> dict[str, object]:
    return {name: value for name, value in content.items() if name not in used}


def _join_records(stepped: dict[str, list[object]]) -> list[object]:
    """Join lists that each have steps, so `{"train": [...], "eval": [...]}` gives `train.loss` and so on."""
    return [
        {key if key in STEPS else f"{name}.{key}": cell for key, cell in _json_cells(record).items()}
        for name, records in stepped.items()
        for record in records
    ]


def _join_series(content: dict[str, object]) -> list[dict[str, object]]:
    """Join series that each bring their steps, as `{"loss": {"10": 2.5}}` or `{"loss": [[10, 2.5]]}`.

    Beside a series named "step", as pandas writes it, those numbers only count the rows.
    """
    points: dict[object, dict[str, object]] = {}
    for name, series in content.items():
        pairs = [list(item) for item in series.items()] if isinstance(series, dict) else series
        if isinstance(pairs, list) and all(
            isinstance(pair, list) and len(pair) == 2 and is_number(pair[0]) for pair in pairs
        ):
            for step, value in pairs:
                if is_number(value):
                    points.setdefault(step, {"step": step})[name] = value
    return list(points.values())


def _json_cells(point: object, prefix: str = "") -> dict[str, object]:
    if not isinstance(point, Mapping):
        values = point if isinstance(point, list) else [point]
        return dict(zip(UNNAMED.get(len(values), []), values, strict=False))
    cells: dict[str, object] = {}
    for key, value in point.items():
        name = prefix + column_name(key)
        if len(prefix) + len(key) > LONGEST_NAME:
            raise CitasksError(f"has a name of more than {LONGEST_NAME:,} characters", "Shorten it.")
        cells |= _json_cells(value, f"{name}.") if isinstance(value, Mapping) else {name: value}
    return cells
