"""Reads the marks of pytest-dependency, which skips a test unless its prerequisites ran in its process."""

from typing import Any, Dict, Sequence


def groups(items: Sequence[Any]) -> Dict[str, str]:
    """Name for each test the group that one shard must run whole.

    That is its file if any test there has the mark. Once a dependency crosses files, all those are one group.
    """
    marked = [(_file(item), mark) for item in items for mark in item.iter_markers("dependency")]
    files = {file for file, _ in marked}
    crosses = any(mark.kwargs.get("scope") in ("session", "package") for _, mark in marked)
    group = {file: "all with dependencies" if crosses else file for file in files}
    return {item.nodeid: group.get(_file(item), item.nodeid) for item in items}


def marks(config: Any, items: Sequence[Any]) -> Dict[str, Dict[str, Any]]:
    """Describe each test whose result the plugin keeps: its `name`, its `depends` and their `scope`."""
    try:
        automark = str(config.getini("automark_dependency")).lower() in ("true", "yes", "1")
    except ValueError:  # the plugin is not there
        return {}
    found = {}
    for item in items:
        mark = item.get_closest_marker("dependency")
        if mark or automark:
            given = mark.kwargs if mark else {}
            found[item.nodeid] = {
                "name": str(given.get("name") or ""),
                "depends": [str(name) for name in given.get("depends") or ()],
                "scope": str(given.get("scope", "module")),
            }
    return found


def _file(item: Any) -> str:
    return str(item.nodeid.partition("::")[0])
