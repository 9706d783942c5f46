"""Fingerprints each test's parameters, since an id such as `test_op[case3]` does not say which it has.

A fingerprint has two parts for each parameter: a digest of all the values that the function has for it, and
the rank of this test's value among them. Where two processes have the same digest and another rank, the same
values went to other ids. Values that are drawn anew in each process change the digest, and raise no alarm.
"""

import functools
import hashlib
import itertools
import pathlib
import re
import types
from typing import Any, Dict, Generator, Iterator, List, Tuple

import pytest

MOST_PARTS = 200  # of one value
DEEPEST = 5


def of(item: Any) -> List[Tuple[str, int]]:
    return getattr(item, "_citasks_parameters", [])


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report() -> Generator[None, Any, None]:
    """Take the fingerprints here, where all of a function's cases show even if only one is to run."""
    outcome = yield
    columns: Dict[Tuple[str, str], List[Any]] = {}
    for item in () if outcome.excinfo else outcome.get_result().result:
        for name in sorted(getattr(getattr(item, "callspec", None), "params", ())):
            columns.setdefault((item.name.partition("[")[0], name), []).append(item)
    for (_, name), items in columns.items():
        values = [item.callspec.params[name] for item in items]
        distinct = {id(value): value for value in values}
        texts = {key: _text(value) for key, value in distinct.items()}
        ranks = {text: rank for rank, text in enumerate(sorted(set(texts.values())))}
        digest = hashlib.sha256(ascii(sorted(ranks)).encode()).hexdigest()[:8]
        for item, value in zip(items, values):
            item._citasks_parameters = [*of(item), (digest, ranks[texts[id(value)]])]


def _text(value: Any, depth: int = 0) -> str:
    try:
        return " ".join(itertools.islice(_parts(value, depth), MOST_PARTS))
    except Exception:  # a parameter may be anything
        return type(value).__name__


def _parts(value: Any, depth: int) -> Iterator[str]:
    """Describe a value without its address. An array's content is left alone, as it may be on a GPU."""
    kind = type(value)
    yield kind.__name__
    if depth > DEEPEST:
        return
    inner: Any = ()
    if issubclass(kind, (str, bytes)):
        yield ascii(value[-MOST_PARTS:])
    elif issubclass(kind, (type, types.FunctionType, types.ModuleType)):
        yield value.__name__
        if kind is types.FunctionType:  # lambdas share a name
            yield str(value.__code__.co_firstlineno)
            inner = (value.__defaults__, [cell.cell_contents for cell in value.__closure__ or ()])
    elif issubclass(kind, (set, frozenset)):
        yield from sorted(_text(each, depth + 1) for each in value) if len(value) <= MOST_PARTS else ()
    elif issubclass(kind, (tuple, list, dict)):
        inner = itertools.chain.from_iterable(value.items()) if issubclass(kind, dict) else value
    elif kind is functools.partial:
        inner = (value.func, value.args, value.keywords)
    elif hasattr(kind, "__array__") and hasattr(kind, "__len__"):
        yield "{} {}".format(getattr(value, "shape", ""), getattr(value, "dtype", ""))
    elif kind.__dictoffset__ and not issubclass(kind, pathlib.PurePath):
        inner = (object.__getattribute__(value, "__dict__"),)
    else:
        yield re.sub(r" at 0x[0-9a-f]+", "", repr(value))[-MOST_PARTS:]
    for each in inner:
        yield from _parts(each, depth + 1)
