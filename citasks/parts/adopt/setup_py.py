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
        _follow_assignments(ast.parse(source), {}, arguments)
    return arguments


def _follow_assignments(node: ast.AST, names: Names, arguments: Names) -> None:
    """Take the assignments in the order written, whatever branch or function they stand in."""
    match node:
        case ast.Call(func=function) if ast.unparse(function).endswith("setup"):
            arguments.update(_evaluate_keywords(node, names))
        case (
            ast.Assign(targets=[target], value=value)
            | ast.AnnAssign(target=target, value=ast.expr() as value)
        ):
            _assign(target, _evaluate(value, names), names)
        case ast.AugAssign(target=target, op=operator, value=value):
            _assign(target, _evaluate(ast.BinOp(target, operator, value), names), names)
        case ast.Call(func=ast.Attribute(value=target, attr="update")):
            _assign(target, _merge_dicts([_evaluate(target, names), _evaluate_dict(node, names)]), names)
        case ast.Call(func=ast.Attribute(value=target, attr="extend" | "append" as verb), args=[value]):
            added = value if verb == "extend" else ast.List([value])
            _assign(target, _evaluate(ast.BinOp(target, ast.Add(), added), names), names)
    for child in ast.iter_child_nodes(node):
        _follow_assignments(child, names, arguments)
    if isinstance(node, ast.FunctionDef):
        last = node.body[-1]
        if isinstance(last, ast.Return) and last.value:
            names[f"{node.name}()"] = _evaluate(last.value, names)


def _assign(target: ast.expr, value: Any, names: Names) -> None:
    if isinstance(target, ast.Name):
        names[target.id] = value
    elif isinstance(target, ast.Subscript):
        table = _evaluate(target.value, names)
        if isinstance(table, dict):
            table[_evaluate_key(target.slice, names)] = value


def _evaluate(node: ast.expr, names: Names) -> Any:
    found: Any = None
    match node:
        case ast.Constant(value=value):
            found = value
        case ast.Name(id=name):
            found = names.get(name)
        case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
            found = _join_lists(
                _evaluate(item.value, names) if isinstance(item, ast.Starred) else [_evaluate(item, names)]
                for item in items
            )
        case ast.Dict(keys=keys, values=values):
            found = _merge_dicts(
                {_evaluate_key(key, names): _evaluate(value, names)} if key else _evaluate(value, names)
                for key, value in zip(keys, values, strict=True)
            )
        case ast.Subscript(value=value, slice=key) if isinstance(table := _evaluate(value, names), dict):
            found = table.get(_evaluate_key(key, names))
        case ast.BinOp(left=left, op=ast.Add() | ast.BitOr(), right=right):
            both = [_evaluate(left, names), _evaluate(right, names)]
            found = _merge_dicts(both) if isinstance(both[0], dict) else _join_lists(both) or None
        case ast.Call(func=ast.Name(id="dict")):
            found = _evaluate_dict(node, names)
        case ast.Call(func=ast.Name(id="list" | "sorted" | "set" | "tuple"), args=[value]):
            found = _evaluate(value, names)
        case ast.Call(func=ast.Name(id=name)):
            found = names.get(f"{name}()")
    return found


def _evaluate_key(node: ast.expr, names: Names) -> str:
    key = _evaluate(node, names)
    return key if isinstance(key, str) else "**"


def _evaluate_keywords(call: ast.Call, names: Names) -> Names:
    return _merge_dicts(
        {word.arg: _evaluate(word.value, names)} if word.arg else _evaluate(word.value, names)
        for word in call.keywords
    )


def _evaluate_dict(call: ast.Call, names: Names) -> Names:
    return _merge_dicts(
        [*(_evaluate(argument, names) for argument in call.args), _evaluate_keywords(call, names)]
    )


def _merge_dicts(tables: Iterable[Any]) -> Names:
    known = (table if isinstance(table, dict) else {"**": None} for table in tables)
    return {key: value for table in known for key, value in table.items()}


def _join_lists(lists: Iterable[Any]) -> list[Any]:
    return [item for items in lists if isinstance(items, list) for item in items][:LONGEST_LIST]
