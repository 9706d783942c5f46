"""Keeps a process that runs no test from ending its session for plugins, which would act on an empty run."""

from typing import Any

HOOKS = ("pytest_sessionfinish", "pytest_terminal_summary")


def hide_from_plugins(session: Any) -> None:
    config, plugins = session.config, session.config.pluginmanager
    starters = [hook.plugin for hook in config.hook.pytest_sessionstart.get_hookimpls()]
    told = [plugins.getplugin("_cov"), plugins.getplugin("citasks-recorder")]
    # What a conftest starts with its session, such as a server, would be in the next process's way.
    told += [plugin for plugin in starters if getattr(plugin, "__file__", "").endswith("conftest.py")]
    for name in HOOKS:
        untold = [
            hook.plugin
            for hook in getattr(config.hook, name).get_hookimpls()
            if not (hook.plugin in told or hook.function.__module__.startswith("_pytest."))
        ]
        setattr(config.hook, name, plugins.subset_hook_caller(name, untold))
