"""Gives each of xdist's workers on this host its share of the cores, before it imports a library."""

import os
from typing import Any, Dict, Optional, Sequence

import pytest


class XdistThreads:
    def __init__(self, cores: int, defaults: Dict[str, Optional[str]]) -> None:
        self._cores = cores
        self._defaults = defaults  # the variables to set, with the values that pytest was started with

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_setupnodes(self, specs: Sequence[Any]) -> None:
        local = [spec for spec in specs if spec.popen]
        has_conftest_chosen = any(os.environ.get(name) != value for name, value in self._defaults.items())
        for spec in local:
            if len(local) > 1 and not has_conftest_chosen and spec.env.keys().isdisjoint(self._defaults):
                spec.env.update(dict.fromkeys(self._defaults, str(self._cores // len(local) or 1)))
