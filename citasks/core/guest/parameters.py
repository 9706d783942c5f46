"""Fingerprints each test's parameters, since an id such as `test_op[case3]` does not say which it has.

A fingerprint has a pair for each parameter: a digest of all the values that the function has for it, and
the position of this test's value among them. Where two processes have the same digest and another position,
the same values went to other ids. Values that are drawn anew in each process change the digest, and raise no
alarm.
"""

import contextlib
import functools
import hashlib
import inspect
import itertools
import pathlib
import re
import types
from typing import Any, Dict, Generator, Hashable, Iterator, List, Tuple

import pytest

MOST_WORDS = 200  # of one value
DEEPEST = 5
NUMBERING = re.compile(r"_\d+_|_?\d+$")  # as in test_op_07, test_op_07_relu and test_op7


def of(item: Any) -> List[Tuple[str, int]]:
    return getattr(item, "_citasks_parameters", [])


def digest(item: Any) -> str:
    """Sum up the values of this test alone."""
    return hashlib.sha256(
        ascii([_spell_value(value) for _, value in _list_values(item)]).encode()
    ).hexdigest()[:16]


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report() -> Generator[None, Any, None]:
    """Take the fingerprints here, where all of a function's cases show even if only one is to run."""
    outcome = yield
    columns: Dict[Hashable, List[Tuple[Any, Any]]] = {}
    if outcome.excinfo:
        return
    for item in outcome.get_result().result:
        for column, value in _list_values(item):
            columns.setdefault(column, []).append((item, value))
    for entries in columns.values():
        distinct = {id(value): (item, value) for item, value in entries}
        # A generated test's own name says where it stands, and would tie each value to its place.
        texts = {key: _spell_value(value).replace(item.name, "") for key, (item, value) in distinct.items()}
        positions = {text: position for position, text in enumerate(sorted(set(texts.values())))}
        of_all = hashlib.sha256(ascii(sorted(positions)).encode()).hexdigest()[:8]
        for item, value in entries:
            item._citasks_parameters = [*of(item), (of_all, positions[texts[id(value)]])]


def _list_values(item: Any) -> Iterator[Tuple[Hashable, Any]]:
    """Yield each value that a test was given, under a key that the other cases of its function share."""
    name = item.name.partition("[")[0]
    given = getattr(getattr(item, "callspec", None), "params", {})
    for parameter in sorted(given):
        yield (name, parameter), given[parameter]
    numbering = NUMBERING.search(name)
    if numbering and isinstance(item, pytest.Function):
        with contextlib.suppress(Exception):  # a test may be any callable
            for slot, value in enumerate(_list_bound_values(item.function, name)):
                yield (name[: numbering.start()], getattr(item.function, "__code__", None), slot), value


def _list_bound_values(function: Any, name: str) -> List[Any]:
    """List what a generator such as `parameterized.expand` has bound to a test. A written one has nothing."""
    if isinstance(function, functools.partial):
        return [*function.args, *function.keywords.values()]
    if inspect.unwrap(function).__code__.co_name == name:
        return []
    return [
        *(function.__defaults__ or ()),
        *(function.__kwdefaults__ or {}).values(),
        *_list_enclosed(function),
    ]


def _list_enclosed(function: Any) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # the variable was never set
            yield None


def _spell_value(value: Any, depth: int = 0) -> str:
    try:
        return " ".join(itertools.islice(_spell_words(value, depth), MOST_WORDS))
    except Exception:  # a parameter may be anything
        return type(value).__name__


def _spell_words(value: Any, depth: int) -> Iterator[str]:
    """Describe a value without its address. An array's content is left alone, as it may be on a GPU."""
    kind = type(value)
    yield kind.__name__
    if depth > DEEPEST:
        return
    inner: Any = ()
    if issubclass(kind, (str, bytes)):
        yield ascii(value[-MOST_WORDS:])
    elif issubclass(kind, (type, types.FunctionType, types.ModuleType)):
        yield value.__name__
        if kind is types.FunctionType:  # lambdas share a name
            yield str(value.__code__.co_firstlineno)
            inner = (value.__defaults__, *_list_enclosed(value))
    elif issubclass(kind, (set, frozenset)):
        if len(value) <= MOST_WORDS:
            yield from sorted(_spell_value(member, depth + 1) for member in value)
    elif issubclass(kind, (tuple, list, dict)):
        inner = itertools.chain.from_iterable(value.items()) if issubclass(kind, dict) else value
    elif kind is functools.partial:
        inner = (value.func, value.args, value.keywords)
    elif hasattr(kind, "__array__") and hasattr(kind, "__len__"):
        yield "{} {}".format(getattr(value, "shape", ""), getattr(value, "dtype", ""))
    elif kind.__dictoffset__ and not issubclass(kind, pathlib.PurePath):
        inner = (object.__getattribute__(value, "__dict__"),)
    else:
        yield re.sub(r" at 0x[0-9a-f]+", "", repr(value))[-MOST_WORDS:]
    for member in inner:
        yield from _spell_words(member, depth + 1)
