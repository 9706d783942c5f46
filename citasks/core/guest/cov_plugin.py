"""Has pytest-cov judge and report a suite once, at its end, when its tests run in several processes."""

from typing import Any


def is_active(config: Any) -> bool:
    return getattr(config.pluginmanager.getplugin("_cov"), "cov_controller", None) is not None


def only_measure(config: Any) -> None:
    """Leave this process's data in a file of its own. The last process combines those files."""
    if is_active(config):
        plugin = config.pluginmanager.getplugin("_cov")
        plugin.cov_controller.finish = plugin.cov_controller.cov.save
        plugin.cov_controller.summary = lambda stream: 100
        plugin.options.cov_fail_under = None
