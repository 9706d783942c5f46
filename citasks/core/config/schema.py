"""Reads a TOML table into a frozen dataclass. The fields are the keys, and their types the rules."""

import dataclasses
import datetime
import json
import math
import re
import shlex
import types
import typing
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NewType, TypeVar

from citasks.core.base import host
from citasks.core.base.errors import UsageError, did_you_mean
from citasks.core.config import variables
from citasks.core.config.keys import Keys
from citasks.core.config.variables import WithVariables
from citasks.core.part import Table, missing_owners, missing_part, part_keys

T = TypeVar("T")

Version = NewType("Version", str)  # a string that people forget to quote
Count = NewType("Count", int)  # 1 or more; a plain int is 0 or more
Workers = NewType("Workers", object)  # a Count, or "auto"
Seconds = NewType("Seconds", float)  # above 0
Day = NewType("Day", datetime.date)  # a date, where a span before now has no meaning
GpuMemory = NewType("GpuMemory", object)  # GiB above 0, or "auto"
Command = NewType("Command", tuple[str, ...])  # arguments; one string is split as a shell would split it
Arguments = NewType("Arguments", tuple[str, ...])  # the same, but there may be none
Commands = NewType("Commands", tuple[Command, ...])
FileOrFalse = NewType("FileOrFalse", str)  # `false` is read as the empty string
NamesOrAll = NewType("NamesOrAll", tuple[str, ...])  # `true` is read as ALL, and `false` as none
Machines = NewType("Machines", tuple[tuple[str, tuple[str, ...]], ...])  # labels, by a selector of cells
ALL = ("*",)
A_MINUTE = Seconds(60)

# These programs do nothing alone, or are never meant to, so the words after them are their arguments.
_TAKES_ARGUMENTS = re.compile(
    r"(.*/)?(python[\d.]*|pip[\d.]*|uvx?|conda|mamba|micromamba|(ba|da|z)?sh|env|sudo|git|c?make|ninja|npm|cargo"
    r"|apt(-get)?|echo|touch|mkdir|cp|mv|rm|ln|chmod|test)"
)

_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", re.DOTALL)
_SHELL_SYNTAX = re.compile(r"[&|;<>]+|`|\$\(")


class Invalid(UsageError):
    """A key that a dataclass's `__post_init__` refuses; the reader adds the path to it."""

    def __init__(self, key: str, problem: str, next_step: str = "") -> None:
        super().__init__(f"{key}: {problem}" if key else problem, next_step)
        self.key = key


@dataclasses.dataclass(frozen=True)
class Span:
    """A time before now, such as "2 days"."""

    text: str
    hours: int

    def __str__(self) -> str:
        return self.text


class OwnForm:
    """A type of a key that reads its value itself."""

    @classmethod
    def read(cls, value: object, path: str) -> "OwnForm":
        raise NotImplementedError


def keys(kind: type[Any]) -> dict[str, dataclasses.Field[Any]]:
    return {
        field.name.replace("_", "-"): field
        for field in dataclasses.fields(kind)
        if "given" not in field.metadata
    }


def read(kind: type[T], table: object, path: str, **given: object) -> T:
    table = as_table(table, path)
    fields = keys(kind)
    refuse_unknown(table, list(fields), path)
    for key, field in fields.items():
        if key not in table and field.default is field.default_factory is dataclasses.MISSING:
            raise Invalid(f"{path}.{key}", "this key is required.", "Add it.")
    values = {fields[key].name: convert(fields[key].type, table[key], f"{path}.{key}") for key in table}
    if issubclass(kind, WithVariables):
        values = kind.expanded(values)
    try:
        return kind(**values, **given)
    except Invalid as error:
        raise UsageError(f"{path}{'.' if error.key else ': '}{error.cause}", error.next_step) from None


def read_part_keys(kind: Table, table: Mapping[str, Any], own: Sequence[str], path: str) -> tuple[Keys, ...]:
    """Read the keys that parts add to a table, and refuse any that is neither theirs nor among its `own`."""
    for key, part in missing_owners(kind).items():
        if key in table:
            raise missing_part(part, f"{path}.{key}")
    refuse_unknown(table, [*own, *(key for added in part_keys(kind) for key in keys(added))], path)
    shares = ((added, only(table, keys(added))) for added in part_keys(kind))
    return tuple(read(added, share, path) for added, share in shares if share)


def read_with_parts(kind: type[T], place: Table, table: object, path: str, **given: object) -> T:
    table = as_table(table, path)
    added = read_part_keys(place, table, list(keys(kind)), path)
    return read(kind, only(table, keys(kind)), path, part_keys=added, **given)


def only(table: Mapping[str, Any], wanted: Container[str]) -> dict[str, Any]:
    return {key: value for key, value in table.items() if key in wanted}


def named_tables(tables: object, path: str) -> Iterator[tuple[str, object, str]]:
    """Yield each of the tables, such as the suites, with its name and its path."""
    for name, table in as_table(tables, path).items():
        if host.is_forbidden(name):
            raise Invalid(f"{path}.{name}", "this system allows no folder of this name.", "Choose another.")
        if not re.fullmatch(r"\w[\w-]{0,63}", name):
            problem = "this name becomes a folder's."
            raise Invalid(f"{path}.{name}", problem, "Use up to 64 letters, digits, _ and -.")
        yield name, table, f"{path}.{name}"


def check_names(names: Iterable[str], known: Collection[str], path: str) -> None:
    for name in names:
        if name not in known:
            raise Invalid(path, f"nothing is named {name!r}.", did_you_mean(name, known))


def is_variable(name: str) -> bool:
    return bool(re.fullmatch(r"[A-Za-z_]\w*", name))


def check_variable(key: str, name: str | None) -> None:
    # The value is not shown: it may be the secret itself, put here by mistake.
    if name is not None and not is_variable(name):
        raise Invalid(key, "this is no variable's name.", 'Give the name alone, such as "STORAGE_KEY".')


def check_form(key: str, value: str | None, form: str, next_step: str) -> None:
    """Refuse a value of another form. One that holds a variable is checked once that is set."""
    if value is not None and not variables.names(value) and not re.fullmatch(form, value):
        raise Invalid(key, f"{value!r} is not valid here.", next_step)


def require_text(**values: str) -> None:
    for key, value in values.items():
        if not value.strip():
            raise Invalid(key, "it is empty.", "Give it a value.")


def as_table(value: object, path: str) -> Mapping[str, Any]:
    if not isinstance(value, dict):
        raise _wrong_type(value, "a table", path)
    return value


def refuse_unknown(table: Mapping[str, Any], known: list[str], path: str) -> None:
    for key in table:
        if key not in known:
            raise Invalid(f"{path}.{key}", "unknown key.", did_you_mean(key, known))


def convert(kind: Any, value: Any, path: str) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):  # TOML has no null, and the first type reads the rest
        return convert(arguments[0], value, path)
    if kind in (Command, Arguments):
        words = _words(value, path)
        if isinstance(value, str):
            _refuse_shell_syntax(value, path, is_one_line=kind is Command)
        if kind is Command and not words:
            raise Invalid(path, "the command is empty.", "Name a program to run.")
        return words
    if OwnForm in getattr(kind, "__bases__", ()):
        return kind.read(value, path)
    if kind is Commands:
        return _commands(value, path)
    if kind is NamesOrAll:
        if isinstance(value, bool):
            return ALL if value else ()
        return convert(tuple[str, ...], value, path)
    if kind is Machines:
        by_cells = value if isinstance(value, dict) else {"*": value}
        return tuple((cells, convert(tuple[str, ...], labels, path)) for cells, labels in by_cells.items())
    if origin is tuple:
        if not isinstance(value, list):
            return (convert(arguments[0], value, path),)
        return tuple(convert(arguments[0], item, f"{path}[{index}]") for index, item in enumerate(value))
    if origin is Mapping and arguments[1] is not str:
        tables = named_tables(value, path)
        return {name: read(arguments[1], table, where, name=name) for name, table, where in tables}
    if origin is Mapping:
        return _variables(as_table(value, path), path)
    if origin is Literal:
        if value not in arguments:
            raise Invalid(path, f"{value!r} is not allowed.", did_you_mean(str(value), arguments))
        return value
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return read(kind, value, path)
    return _scalar(kind, value, path)


def _scalar(kind: Any, value: Any, path: str) -> Any:
    if kind is datetime.date:
        return _date_or_span(value, path)
    if kind is Day:
        try:
            return datetime.date.fromisoformat(value if isinstance(value, str) else value.isoformat()[:10])
        except (ValueError, AttributeError):
            raise _wrong_type(value, "a date such as 2027-03-01", path) from None
    if kind is FileOrFalse and value is False:
        return ""
    if kind is Version and type(value) in (int, float):
        raise Invalid(
            path,
            f"{value} is a number, and TOML drops a number's trailing zero: it reads 3.10 as 3.1.",
            'Put versions in quotes, as in "3.10".',
        )
    number = type(value) in (int, float) and math.isfinite(value)
    expected, fits = {
        str: ("a string", isinstance(value, str) and "\0" not in value),
        FileOrFalse: ("a file's path or false", isinstance(value, str) and "\0" not in value),
        Version: ("a string", isinstance(value, str)),
        bool: ("true or false", isinstance(value, bool)),
        int: ("a whole number, 0 or more", type(value) is int and value >= 0),
        Count: ("a whole number, 1 or more", type(value) is int and value >= 1),
        Workers: (
            '"auto" or a whole number, 1 or more',
            value == "auto" or (type(value) is int and value >= 1),
        ),
        float: ("a number, 0 or more", number and value >= 0),
        Seconds: ("a number of seconds above 0", number and value > 0),
        GpuMemory: ('"auto" or a number of GiB above 0', value == "auto" or (number and value > 0)),
    }[kind]
    if not fits:
        raise _wrong_type(value, expected, path)
    return value


def _words(value: object, path: str) -> tuple[str, ...]:
    try:
        listed = shlex.split(_join_continued_lines(value)) if isinstance(value, str) else value
        words: tuple[str, ...] = convert(tuple[str, ...], listed, path)
    except ValueError as error:
        raise Invalid(path, f"cannot split {value!r}: {error}.", "Write it as a list of arguments.") from None
    return words


def _join_continued_lines(text: str) -> str:
    """Remove each backslash that ends a line outside quotes, which shlex would make into an argument."""
    return _QUOTED.sub(lambda found: "" if found[0] == "\\\n" else found[0], text)


def _refuse_shell_syntax(text: str, path: str, *, is_one_line: bool) -> None:
    """Refuse what only a shell understands. The program would get it as arguments, and might pass."""
    unquoted = _QUOTED.sub("_", _join_continued_lines(text)).strip()
    found = [f"`{operator}`" for operator in _SHELL_SYNTAX.findall(unquoted)]
    if is_one_line and "\n" in unquoted:
        found.append("a second line")
    if not found:
        return
    in_shell = json.dumps(["bash", "-eo", "pipefail", "-c", text.strip()], ensure_ascii=False)
    how = f"give each command an entry of its own, or write {in_shell}" if is_one_line else "remove it"
    as_argument = "quote that argument"
    if set(found) <= {"`<`", "`>`"}:  # as in `numpy>=2`, where a shell would drop the bound
        as_argument = f"write {json.dumps(_words(text, path), ensure_ascii=False)}"
    next_step = f"If it is part of an argument, {as_argument}. Otherwise {how}."
    raise Invalid(path, f"{found[0]} needs a shell, and none runs this.", next_step)


class BareWords(tuple[str, ...]):
    """A list such as `["tool", "build"]`. It is one command, unless a later word names a program."""


def may_be_several(words: Sequence[str], path: str) -> Invalid:
    return Invalid(
        path,
        f"{list(words)} may be one command or several.",
        f"Write {[list(words)]} for one, or {[word.split() for word in words]} for several.",
    )


def _commands(value: object, path: str) -> tuple[Command, ...]:
    """Tell one command, `["python", "-m", "x"]`, from a list of several, `["python -m x", "ds_report"]`.

    A list that could be either is refused, as a command that is taken for an argument never runs.
    """
    is_flat = isinstance(value, list) and value and all(isinstance(word, str) for word in value)
    words = _words(value, path) if is_flat else ()
    if not words or len(words[0].split()) > 1:
        return tuple(convert(tuple[Command, ...], value, path))
    first, *rest = words
    if _TAKES_ARGUMENTS.fullmatch(first) or any(word.startswith("-") for word in rest):
        return (Command(words),)
    if any(len(word.split()) > 1 for word in rest):
        raise may_be_several(words, path)
    return (Command(BareWords(words)),)


def _variables(table: Mapping[str, object], path: str) -> dict[str, str]:
    """Read a table of variables. A whole number, as in `OMP_NUM_THREADS = 1`, needs no quotes."""
    for name in table:
        if not name or "=" in name or "\0" in name:
            raise Invalid(path, f"{name!r} cannot be a variable's name.", 'Write NAME = "value".')
    return {
        name: str(value if type(value) is int else _scalar(str, value, f"{path}.{name}"))
        for name, value in table.items()
    }


def _date_or_span(value: object, path: str) -> datetime.date | Span:
    if span := re.fullmatch(r"(\d{1,4}) ?(hour|day|week)s?", str(value)):
        return Span(span[0], int(span[1]) * {"hour": 1, "day": 24, "week": 7 * 24}[span[2]])
    try:
        return datetime.date.fromisoformat(str(value)[:10])
    except ValueError:
        raise _wrong_type(value, 'a date such as 2022-07-13, or a span such as "2 days"', path) from None


def _wrong_type(value: object, expected: str, path: str) -> Invalid:
    found = {dict: "a table", list: "a list", bool: str(value).lower()}.get(type(value), repr(value))
    return Invalid(path, f"expected {expected}, found {found}.", f"Change it to {expected}.")
