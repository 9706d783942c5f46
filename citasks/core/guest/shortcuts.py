"""Collects one test of a large module without making all the others, which would take quadratic time.

The process that collects the whole suite notes where each test stands, and what it was given. A process that
then finds other values there reports the test as missing, and citasks asks again without the shortcut.
"""

import itertools
import json
import os
import unittest
from collections import Counter
from typing import Any, Dict, List, Optional, Sequence

import pytest

from . import parameters
from .recorder import Wrapper

MANY = 50  # tests in a module, or cases of a function


def describe(items: Sequence[Any]) -> Dict[str, str]:
    """Return the shortcut to each test of a large module. `items` must hold whole modules, as collected."""
    sizes = Counter(item.nodeid.partition("::")[0] for item in items)
    functions: Dict[Any, List[Any]] = {}
    for item in items:
        if isinstance(item, pytest.Function) and sizes[item.nodeid.partition("::")[0]] > MANY:
            functions.setdefault((item.parent, item.name.partition("[")[0]), []).append(item)
    found = {}
    for cases in functions.values():
        digests = [parameters.digest(item) for item in cases]
        counts = Counter(digests)
        for place, (item, digest) in enumerate(zip(cases, digests)):
            is_many = len(cases) > MANY and hasattr(item, "callspec")
            case = [place, len(cases), item.callspec.indices, counts[digest] == 1] if is_many else None
            found[item.nodeid] = json.dumps([digest, case])
    return found


class Shortcut:
    """A pytest plugin, for a process that is to run the test `CITASKS_TEST` alone."""

    def __init__(self) -> None:
        self._test = os.environ["CITASKS_TEST"]
        self._digest, self._case = json.loads(os.environ["CITASKS_SHORTCUT"])
        names, _, self._id = self._test.partition("::")[2].partition("[")
        self._names = names.split("::")

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(self, name: str) -> Optional[List[Any]]:
        return None if name in self._names or name.partition("[")[0] in self._names else []

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: Any) -> Wrapper:
        loader: Any = unittest.TestLoader
        patterns = getattr(loader, "testNamePatterns", None)
        if isinstance(collector, pytest.Class):
            loader.testNamePatterns = ["*.{}*".format(self._names[-1])]
        yield
        loader.testNamePatterns = patterns

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_generate_tests(self, metafunc: Any) -> Wrapper:
        """Keep one value of each parametrization. The cases are their product, the last one fastest."""
        if not self._case:
            yield
            return
        place, stride, indices, is_distinct = self._case
        parametrize = metafunc.parametrize

        def narrowed(
            argnames: Any,
            argvalues: Any,
            indirect: Any = False,
            ids: Any = None,
            scope: Any = None,
            **named: Any,
        ) -> None:
            nonlocal stride
            values = list(argvalues)
            stride = stride // (len(values) or 1) or 1
            index = place // stride % (len(values) or 1)
            ids = ids if ids is None or callable(ids) else list(itertools.islice(ids, index, index + 1))
            parametrize(argnames, values[index : index + 1], indirect=indirect, ids=ids, scope=scope, **named)

        metafunc.parametrize = narrowed
        yield
        # Where values look alike, as arrays do, the id must agree too, except where it only counts them.
        known = {*self._id[:-1].split("-"), *(name + "0" for name in indices)}
        for call in metafunc._calls[:1]:
            if is_distinct or known.issuperset(call.id.split("-")):
                object.__setattr__(call, "_idlist", [self._id[:-1]])

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, items: List[Any]) -> None:
        items[:] = [
            item for item in items if item.nodeid == self._test and parameters.digest(item) == self._digest
        ]
        if self._case:
            for item in items:
                item.callspec.indices.update(self._case[2])
