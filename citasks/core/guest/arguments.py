"""A pytest plugin that says what pytest makes of the arguments that a suite was given, and runs nothing.

The question is in CITASKS_QUESTION, and the answer has the fields of `Effect`. PYTEST_DONT_REWRITE
"""

import glob
import json
import os
import shlex
import sys
from typing import Any, Dict, Generator, List, Tuple

import pytest

QUESTION = json.loads(os.environ["CITASKS_QUESTION"])

# Options, by the names under which pytest keeps their values.
LISTS = "collectonly showfixtures show_fixtures_per_test markers setupplan cacheshow help version"
NARROWS = "keyword lf stepwise stepwise_skip setuponly " + LISTS  # a listing by PYTEST_ADDOPTS is no pass
# Listing an option here only spares a second collection. Any other is judged by what it does to the tests.
SELECTS_NOTHING = (
    "verbose maxfail capture tbstyle color durations durations_min reportchars showlocals no_header usepdb "
    "trace numprocesses dist timeout xmlpath log_level log_cli_level pythonwarnings cov_source cov_report"
)


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(
    early_config: Any, parser: Any, args: List[str]
) -> Generator[None, Any, None]:
    """Answer before the conftests, which may import for seconds, unless some option may be theirs."""
    _write_answer(early_config, parser, args)
    if not _parse_words(parser, args)[1]:
        sys.exit(0)
    yield
    _write_answer(early_config, parser, args)


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main() -> int:
    return 0


def _write_answer(config: Any, parser: Any, words: List[str]) -> None:
    # pytest has joined `addopts`, PYTEST_ADDOPTS, the suite's arguments and the given ones, in this order.
    start = len(words) - len(config.invocation_params.args)
    of_variable = shlex.split(QUESTION["variable"])
    configured_words = words[: start - len(of_variable)] + words[start : len(words) - len(QUESTION["given"])]
    configured, configured_unknown = _parse_words(parser, configured_words)
    joined, unknown = _parse_words(parser, words)
    given, given_unknown = _parse_words(parser, QUESTION["given"])
    changed = {name for name, value in joined.items() if value != configured.get(name)}
    paths = [] if given_unknown else given["file_or_dir"]  # a word after an unknown option may be its value
    own_paths = [path for path in configured["file_or_dir"] if os.path.exists(path.partition("::")[0])]
    test_paths = [
        path for pattern in config.getini("testpaths") for path in glob.glob(pattern, recursive=True)
    ]
    answer = {
        "paths": paths,
        "is_understood": not given_unknown,
        "narrows": bool(paths) or any(joined[name] for name in changed.intersection(NARROWS.split())),
        "may_narrow": bool(changed.difference(SELECTS_NOTHING.split())) or unknown != configured_unknown,
        "may_stop": bool(changed.intersection(["maxfail", "usepdb", "trace"])),
        "lists": any(given.get(name) for name in LISTS.split()),
        "debugs": bool(given.get("usepdb") or given.get("trace")),
        "stops_at_failure": given["maxfail"] == 1,
        "own_paths": own_paths or test_paths or ["."],
        "ignored": configured["ignore"] or [],
    }
    with open(QUESTION["file"], "w", encoding="utf-8") as file:
        json.dump(answer, file)


def _parse_words(parser: Any, words: List[str]) -> Tuple[Dict[str, Any], List[str]]:
    """Return the options' values, and the options that no plugin has yet defined."""
    namespace, rest = parser.parse_known_and_unknown_args(words)
    namespace.file_or_dir = [*namespace.file_or_dir, *(word for word in rest if not word.startswith("-"))]
    return vars(namespace), [word for word in rest if word.startswith("-")]
