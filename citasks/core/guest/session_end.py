"""Decides who hears of a session's end, in a process that has run no test or only some of a suite's."""

from typing import Any, Callable

from _pytest.cacheprovider import LFPlugin, NFPlugin
from _pytest.junitxml import LogXML


def hide_from_plugins(session: Any) -> None:
    """Keep plugins from acting on a session in which no test has run."""
    config, plugins = session.config, session.config.pluginmanager
    starters = [hook.plugin for hook in config.hook.pytest_sessionstart.get_hookimpls()]
    told = [plugins.getplugin(name) for name in ("_cov", "citasks-recorder", "citasks-session-end")]
    # What a conftest starts with its session, such as a server, would be in the next process's way.
    told += [plugin for plugin in starters if getattr(plugin, "__file__", "").endswith("conftest.py")]
    for name in ("pytest_sessionfinish", "pytest_terminal_summary"):
        _withhold(config, name, lambda hook: not (hook.plugin in told or _is_pytests_own(hook)))


def keep_no_records(config: Any) -> None:
    """Spare a forked test the writing of pytest's lists of all tests."""
    _withhold(config, "pytest_sessionfinish", lambda hook: type(hook.plugin) in (LFPlugin, NFPlugin, LogXML))


def pytest_sessionfinish(session: Any) -> None:
    """Leave out pytest's own summary, which citasks gives. That of a plugin stays, as it may raise."""
    _withhold(session.config, "pytest_terminal_summary", _is_pytests_own)


def _is_pytests_own(hook: Any) -> bool:
    return bool(hook.function.__module__.startswith("_pytest."))


def _withhold(config: Any, name: str, is_untold: Callable[[Any], bool]) -> None:
    untold = [hook.plugin for hook in getattr(config.hook, name).get_hookimpls() if is_untold(hook)]
    caller = config.pluginmanager.subset_hook_caller(name, untold)
    for hooks in (config.hook, config.pluginmanager.hook):  # in some releases of pytest, these differ
        setattr(hooks, name, caller)
