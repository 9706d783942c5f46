"""Decides which of the collected tests a suite runs, and spells the arguments that run just one of them."""

import re
from typing import Any, List, Mapping, Sequence

from .system import relative_path


def is_selected(item: Any, select: Mapping[str, Sequence[str]]) -> bool:
    if any(item.get_closest_marker(name) for name in select["marker"]):
        return True
    return any(
        any(mark.kwargs.get(keyword) for keyword in select["skipif_keyword"])
        or any(text in str(mark.kwargs.get("reason", "")) for text in select["skipif_reason"])
        for mark in item.iter_markers("skipif")
    )


def is_named(test_id: str, rule: str) -> bool:
    """Say whether a rule names a test.

    A rule is any whole piece of an id: a folder, file, class, function or case. `*` is a wildcard.
    """
    pieces = rule.rstrip("/").split("*")
    if pieces[0] not in test_id or pieces[-1] not in test_id:  # most rules end here, which is far quicker
        return False
    pattern = ".*".join(map(re.escape, pieces))
    return re.search(r"(^|/|::)" + pattern + r"($|/|::|\[)", test_id) is not None


def target(item: Any) -> str:
    """Spell the argument that makes pytest collect `item`.

    Ids start at its rootdir, arguments where it began.
    """
    is_old = not hasattr(item, "path")  # pytest 6
    path = str(item.fspath if is_old else item.path)
    _, separator, rest = item.nodeid.partition("::")
    function, _, parameters = rest.partition("[")
    # pytest 6 splits at every `::`. The other cases of that function are filtered out by id.
    relative = relative_path(path, item.config.invocation_params.dir)
    return relative + str(separator + (function if is_old and "::" in parameters else rest))


def without_paths(arguments: Sequence[str], paths: Sequence[str]) -> List[str]:
    """Remove the paths from pytest's arguments.

    In `--cov pkg pkg`, the path is the word that follows no option.
    """
    rest = list(arguments)
    for path in paths:
        places = [index for index, word in enumerate(rest) if word == path]
        if places:
            del rest[min(places, key=lambda index: index > 0 and _may_take_value(rest[index - 1]))]
    return rest


def _may_take_value(word: str) -> bool:
    return word.startswith("-") and "=" not in word
