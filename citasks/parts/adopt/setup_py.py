"""Works out the arguments of `setup()` from the text of a setup.py, without running it."""

import ast
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

Names = dict[str, Any]
LONGEST_LIST = 10_000  # a few lines of `a = a + a` would fill the memory


def setup_arguments(source: str) -> Names:
    """Return them by name. None stands for a value that only a run would tell, and `**` for such names."""
    arguments: Names = {}
    with suppress(SyntaxError, ValueError, RecursionError):
        _follow(ast.parse(source), {}, arguments)
    return arguments


def _follow(node: ast.AST, names: Names, arguments: Names) -> None:
    """Take the assignments in the order written, whatever branch or function they stand in."""
    match node:
        case ast.Call(func=function) if ast.unparse(function).endswith("setup"):
            arguments.update(_keywords(node, names))
        case (
            ast.Assign(targets=[target], value=value)
            | ast.AnnAssign(target=target, value=ast.expr() as value)
        ):
            _assign(target, _value(value, names), names)
        case ast.AugAssign(target=target, op=operator, value=value):
            _assign(target, _value(ast.BinOp(target, operator, value), names), names)
        case ast.Call(func=ast.Attribute(value=target, attr="update")):
            _assign(target, _merged([_value(target, names), _dict(node, names)]), names)
        case ast.Call(func=ast.Attribute(value=target, attr="extend" | "append" as verb), args=[value]):
            added = value if verb == "extend" else ast.List([value])
            _assign(target, _value(ast.BinOp(target, ast.Add(), added), names), names)
    for child in ast.iter_child_nodes(node):
        _follow(child, names, arguments)
    if isinstance(node, ast.FunctionDef) and isinstance(last := node.body[-1], ast.Return) and last.value:
        names[f"{node.name}()"] = _value(last.value, names)


def _assign(target: ast.expr, value: Any, names: Names) -> None:
    if isinstance(target, ast.Name):
        names[target.id] = value
    elif isinstance(target, ast.Subscript) and isinstance(table := _value(target.value, names), dict):
        table[_key(target.slice, names)] = value


def _value(node: ast.expr, names: Names) -> Any:
    found: Any = None
    match node:
        case ast.Constant(value=value):
            found = value
        case ast.Name(id=name):
            found = names.get(name)
        case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
            found = _joined(
                _value(item.value, names) if isinstance(item, ast.Starred) else [_value(item, names)]
                for item in items
            )
        case ast.Dict(keys=keys, values=values):
            found = _merged(
                {_key(key, names): _value(value, names)} if key else _value(value, names)
                for key, value in zip(keys, values, strict=True)
            )
        case ast.Subscript(value=value, slice=key) if isinstance(table := _value(value, names), dict):
            found = table.get(_key(key, names))
        case ast.BinOp(left=left, op=ast.Add() | ast.BitOr(), right=right):
            both = [_value(left, names), _value(right, names)]
            found = _merged(both) if isinstance(both[0], dict) else _joined(both) or None
        case ast.Call(func=ast.Name(id="dict")):
            found = _dict(node, names)
        case ast.Call(func=ast.Name(id="list" | "sorted" | "set" | "tuple"), args=[value]):
            found = _value(value, names)
        case ast.Call(func=ast.Name(id=name)):
            found = names.get(f"{name}()")
    return found


def _key(node: ast.expr, names: Names) -> str:
    return key if isinstance(key := _value(node, names), str) else "**"


def _keywords(call: ast.Call, names: Names) -> Names:
    return _merged(
        {word.arg: _value(word.value, names)} if word.arg else _value(word.value, names)
        for word in call.keywords
    )


def _dict(call: ast.Call, names: Names) -> Names:
    return _merged([*(_value(each, names) for each in call.args), _keywords(call, names)])


def _merged(tables: Iterable[Any]) -> Names:
    known = (table if isinstance(table, dict) else {"**": None} for table in tables)
    return {key: value for table in known for key, value in table.items()}


def _joined(lists: Iterable[Any]) -> list[Any]:
    return [item for each in lists if isinstance(each, list) for item in each][:LONGEST_LIST]
