"""Makes the JSON schema of `[tool.citasks]` from the dataclasses. Run as a module, it prints the schema."""

import ast
import dataclasses
import datetime
import functools
import inspect
import itertools
import json
import sys
import types
import typing
from collections.abc import Mapping
from typing import Any, Literal

from citasks.core.config import load, points, schema
from citasks.core.config.model import Project
from citasks.core.config.profiles import Profile
from citasks.core.config.programs import Program, Programs
from citasks.core.config.settings import Settings
from citasks.core.config.suites import Check, Suite
from citasks.core.part import Table, part_keys

Schema = dict[str, Any]

# The keys of `[tool.citasks]` that no dataclass has as a field.
MEANINGS = {
    "format": "The version of the configuration's format.",
    "matrix": "Blocks, each of which makes a cell for every combination of its axes.",
    "suites": "What runs in each cell, by name.",
    "checks": "Commands that run once and not in each cell, by name.",
    "profiles": "What a pipeline runs and when, by name.",
}
TAKES_PARAMETERS = "x-parameters"  # marks a key in whose value ${NAME} is expanded


def one_or_list(item: Schema) -> Schema:
    return {"anyOf": [item, {"type": "array", "items": item}]}


STRING: Schema = {"type": "string"}
POSITIVE: Schema = {"type": "number", "exclusiveMinimum": 0}
SIMPLE_TYPES: dict[object, Schema] = {
    str: STRING,
    schema.Version: STRING,
    bool: {"type": "boolean"},
    int: {"type": "integer", "minimum": 0},
    float: {"type": "number", "minimum": 0},
    datetime.date: {
        **STRING,
        "title": "date",
        "pattern": r"^(\d{4}-\d\d-\d\d.*|\d{1,4} ?(hour|day|week)s?)$",
    },
    schema.Day: {**STRING, "title": "date", "pattern": r"^\d{4}-\d\d-\d\d"},
    schema.Count: {"type": "integer", "minimum": 1},
    schema.Workers: {"anyOf": [{"const": "auto"}, {"type": "integer", "minimum": 1}]},
    schema.Seconds: POSITIVE,
    schema.GpuMemory: {"anyOf": [{"const": "auto"}, POSITIVE]},
    schema.FileOrFalse: {"anyOf": [STRING, {"const": False}]},
    schema.Command: {**one_or_list(STRING), "minItems": 1, "minLength": 1},
    schema.NamesOrAll: {"anyOf": [{"type": "boolean"}, one_or_list(STRING)]},
    schema.Machines: {
        "anyOf": [one_or_list(STRING), {"type": "object", "additionalProperties": one_or_list(STRING)}]
    },
    schema.Arguments: one_or_list(STRING),
    schema.Commands: {"type": ["string", "array"], "items": one_or_list(STRING)},
}


def render() -> str:
    """Return the schema of a pyproject.toml, in which everything but our table is left open."""
    settings = _with_parts(Settings, "settings")["properties"]
    shared = {key: {"$ref": f"#/definitions/{key}"} for key in settings}
    texts = one_or_list({"type": ["string", "integer"]})
    axes = {
        **{axis: _of_axis(form) for axis, (form, _) in points.FORMS.items()},
        "packages": {"type": "object", "additionalProperties": _of_axis(points.PACKAGE_FORM[0])},
        "variables": {"type": "object", "additionalProperties": texts},
        "exclude": one_or_list({"type": "object", "additionalProperties": texts}),
    }
    tables = {
        "suites": _with_parts(Suite, "suite"),
        "checks": _of_type(Check),
        "profiles": _with_parts(Profile, "profile"),
    }
    named = {key: {"type": "object", "additionalProperties": table} for key, table in tables.items()}
    ours = {
        "format": {**_of_type(schema.Count), "maximum": load.FORMAT, "default": load.FORMAT},
        **shared,
        "matrix": one_or_list({"$ref": "#/definitions/matrix-block"}),
        **named,
        **{key: _of_key(Project, key) for key in load.PLAIN_KEYS},
        **_part_properties("project"),
    }
    ours = _with_meanings(ours, MEANINGS)
    whole = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A pyproject.toml with [tool.citasks]",
        "properties": {"tool": {"properties": {"citasks": _table(ours)}}},
        "definitions": {**settings, "matrix-block": _table(_with_meanings(axes, points.KEYS) | shared)},
    }
    return json.dumps(whole, indent=2) + "\n"


def _of_axis(form: str) -> Schema:
    return one_or_list({**STRING, "pattern": f"^({form})$"})


def _with_parts(kind: type, table: Table) -> Schema:
    own = _of_type(kind)
    return own | {"properties": own["properties"] | _part_properties(table)}


def _part_properties(table: Table) -> Schema:
    return {key: rule for kind in part_keys(table) for key, rule in _of_type(kind)["properties"].items()}


def _of_type(kind: Any) -> Schema:
    """Describe what `schema.convert` accepts for a type."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return _of_type(arguments[0])
    if kind is Programs:
        return one_or_list({"anyOf": [_of_type(schema.Command), _of_type(Program)]})
    if origin is tuple:
        return one_or_list(_of_type(arguments[0]))
    if origin is Mapping and arguments[1] is not str:
        return {"type": "object", "additionalProperties": _of_type(arguments[1])}
    if origin is Mapping:
        return {"type": "object", "additionalProperties": {"type": ["string", "integer"]}}
    if origin is Literal:
        return {"enum": list(arguments)}
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        fields = schema.keys(kind)
        required = [key for key, f in fields.items() if f.default is f.default_factory is dataclasses.MISSING]
        table = _table({key: _of_key(kind, key) for key in fields})
        if hasattr(kind, "ONE_OF"):
            table["oneOf"] = [{"required": keys} for keys in kind.ONE_OF]
        return table | ({"required": required} if required else {})
    return SIMPLE_TYPES[kind]


def _of_key(kind: type, key: str) -> Schema:
    field = schema.keys(kind)[key]
    rule = {"description": _read_docstrings(kind).get(field.name, ""), **_of_type(field.type)}
    if isinstance(field.default, str | int | float | tuple) and field.default not in ("", ()):
        rule["default"] = field.default
    if key in getattr(kind, "EXPANDED", ()):
        rule[TAKES_PARAMETERS] = True
    return rule


@functools.cache
def _read_docstrings(kind: type) -> dict[str, str]:
    """Map each field to the docstring under it, which Python keeps only in the source."""
    (definition,) = ast.parse(inspect.getsource(kind)).body
    assert isinstance(definition, ast.ClassDef)
    docstrings = {}
    for pair in itertools.pairwise(definition.body):
        match pair:
            case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                docstrings[name] = " ".join(text.split())
    return docstrings


def _with_meanings(properties: Schema, meanings: Mapping[str, str]) -> Schema:
    return properties | {key: {"description": text, **properties[key]} for key, text in meanings.items()}


def _table(properties: Schema) -> Schema:
    return {"type": "object", "additionalProperties": False, "properties": properties}


if __name__ == "__main__":
    sys.stdout.write(render())
