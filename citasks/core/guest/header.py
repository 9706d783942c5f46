"""Gives a failed test the lines that plugins add to pytest's header, where nobody sees that header.

Such a line, a random seed for one, may be true of this process alone.
"""

from typing import Any, List

import pytest

from .recorder import emit


class Header:
    def __init__(self, config: Any) -> None:
        self._config = config
        self._lines: List[str] = []
        self._unasked: List[Any] = []
        self._has_failed = False

    @pytest.hookimpl(trylast=True)
    def pytest_sessionstart(self) -> None:
        """Ask the plugins now, in case of a crash. A conftest may start CUDA to answer, and so must wait."""
        for hook in reversed(self._config.pluginmanager.hook.pytest_report_header.get_hookimpls()):
            is_wrapper = hook.hookwrapper or getattr(hook, "wrapper", False)
            if hook.plugin_name.endswith("conftest.py"):
                self._unasked += [] if is_wrapper else [hook]
            elif not (is_wrapper or hook.function.__module__.startswith("_pytest.")):
                self._ask(hook)

    def pytest_runtest_logstart(self) -> None:
        if self._lines:
            emit("header", lines=self._lines)

    def pytest_runtest_logreport(self, report: Any) -> None:
        self._has_failed |= report.failed

    def pytest_runtest_logfinish(self) -> None:
        while self._has_failed and self._unasked:
            self._ask(self._unasked.pop(0))
            emit("header", lines=self._lines)

    def _ask(self, hook: Any) -> None:
        config = self._config
        given = {"config": config, "start_path": config.invocation_params.dir}
        try:
            arguments = [given.get(name) or config.invocation_dir for name in hook.argnames]  # or `startdir`
            answer = hook.function(*arguments) or []
            self._lines += [answer] if isinstance(answer, str) else map(str, answer)
        except Exception as error:
            self._lines.append("{} could not give its header: {!r}".format(hook.plugin_name, error))
