"""Works out GitHub's expressions, as far as that can be done before a run."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from citasks.parts.adopt.workflows.documents import LARGEST, Unreadable, as_list, as_text, parse_yaml

UNKNOWN = "\ufffd"  # stands in a text for what only a run would tell
SECRET = f"{UNKNOWN}secret:"  # followed by its name
OWN_NAME = f"{UNKNOWN}repository"  # equals any text, since a workflow compares it to keep forks out
CHANGED = f"{UNKNOWN}changed"  # what a search for changed files has found; any comparison with it holds
TOKEN = r"'(?:[^']|'')*'|\d[\d.]*|[\w-]+|&&|\|\||[=!<>]=|\S"
LITERALS = {"true": True, "false": False, "null": None}


class Open(dict[str, Any]):
    """A context that has more entries than it lists. `rest` makes the value of such an entry."""

    def __init__(self, known: Mapping[str, Any], rest: Callable[[str], Any] = lambda _: UNKNOWN) -> None:
        super().__init__(known)
        self.rest = rest


def is_unknown(value: object) -> bool:
    return UNKNOWN in as_text(value)


def fill(value: Any, contexts: Open) -> Any:
    """Replace the expressions in a value. A text that is one expression takes that one's type."""
    if isinstance(value, dict):
        return {key: fill(item, contexts) for key, item in value.items()}
    if isinstance(value, list):
        return [fill(item, contexts) for item in value]
    if not isinstance(value, str):
        return value
    pieces = re.split(r"\$\{\{(.*?)\}\}", value, flags=re.DOTALL)
    if len(pieces) == 3 and not (pieces[0] + pieces[2]).strip():
        return _evaluate(pieces[1], contexts)
    pieces[1::2] = [as_text(_evaluate(piece, contexts)) for piece in pieces[1::2]]
    if sum(map(len, pieces)) > LARGEST:
        raise Unreadable("an expression gives too long a text")
    return "".join(pieces)


def holds(condition: object, contexts: Open) -> bool | None:
    """Judge an `if`. None says that only a run would tell."""
    if condition is None:
        return True
    text = as_text(condition)
    value = fill(text, contexts) if "${{" in text else _evaluate(text, contexts)
    return None if _is_open(value) else bool(value)


def _evaluate(text: str, contexts: Open) -> Any:
    tokens = re.findall(TOKEN, text)[::-1]
    try:
        value = _read_either(tokens, contexts)
    except (IndexError, ValueError, TypeError, RecursionError):
        return UNKNOWN
    return UNKNOWN if tokens else value


def _is_open(value: object) -> bool:
    return isinstance(value, str) and UNKNOWN in value


def _take(tokens: list[str], *wanted: str) -> str:
    return tokens.pop() if tokens and tokens[-1] in wanted else ""


def _read_either(tokens: list[str], contexts: Open) -> Any:
    value = _read_both(tokens, contexts)
    while _take(tokens, "||"):
        other = _read_both(tokens, contexts)
        value = True if _is_open(value) and other is True else value or other
    return value


def _read_both(tokens: list[str], contexts: Open) -> Any:
    value = _read_comparison(tokens, contexts)
    while _take(tokens, "&&"):
        other = _read_comparison(tokens, contexts)
        value = UNKNOWN if _is_open(value) and other else value and other
    return value


def _read_comparison(tokens: list[str], contexts: Open) -> Any:
    left = _read_value(tokens, contexts)
    operator = _take(tokens, "==", "!=")
    if not operator:
        return left
    right = _read_value(tokens, contexts)
    if CHANGED in (left, right):
        return True
    if OWN_NAME in (left, right):
        return operator == "=="
    if _is_open(left) or _is_open(right):
        return UNKNOWN
    return _are_equal(left, right) == (operator == "==")


def _are_equal(left: Any, right: Any) -> bool:
    if isinstance(left, str) and isinstance(right, str):
        return left.lower() == right.lower()
    try:
        return float(left or 0) == float(right or 0)
    except ValueError:
        return False


def _read_value(tokens: list[str], contexts: Open) -> Any:
    token = tokens.pop()
    value: Any
    if token == "!":
        value = _read_value(tokens, contexts)
        return UNKNOWN if _is_open(value) else not value
    if token == "(":
        value = _read_either(tokens, contexts)
        tokens.pop()
    elif token.startswith("'"):
        value = token[1:-1].replace("''", "'")
    elif token[0].isdigit():
        value = 0 if token == "0" else token
    elif _take(tokens, "("):
        arguments = []
        while not _take(tokens, ")"):
            arguments.append(_read_either(tokens, contexts))
            _take(tokens, ",")
        value = _call(token.lower(), arguments)
    else:
        value = LITERALS[token] if token in LITERALS else _look_up(contexts, token)
    while opener := _take(tokens, ".", "["):
        value = _look_up(value, tokens.pop() if opener == "." else as_text(_read_either(tokens, contexts)))
        if opener == "[":
            tokens.pop()
    return value


def _look_up(value: Any, key: str) -> Any:
    if _is_open(value) or _is_open(key):
        return UNKNOWN
    if key == "*":
        return value if isinstance(value, list) else UNKNOWN if value else []
    if isinstance(value, list):
        return value[int(key)] if key.isdigit() else [_look_up(item, key) for item in value]
    if not isinstance(value, dict):
        return None
    missing = value.rest(key) if isinstance(value, Open) else None
    return next((item for name, item in value.items() if name.lower() == key.lower()), missing)


def _call(function: str, arguments: list[Any]) -> Any:
    if not arguments:  # the draft follows a run in which all goes well
        return function in ("success", "always")
    if any(map(is_unknown, arguments)):
        return UNKNOWN
    first, last = as_text(arguments[0]), as_text(arguments[-1])
    match function:
        case "contains" if isinstance(arguments[0], list):
            return any(_are_equal(item, arguments[-1]) for item in arguments[0])
        case "contains":
            return last.lower() in first.lower()
        case "startswith":
            return first.lower().startswith(last.lower())
        case "endswith":
            return first.lower().endswith(last.lower())
        case "format" if len(first) * len(as_text(arguments)) < LARGEST:
            return re.sub(r"\{(\d+)\}", lambda field: as_text(arguments[int(field[1]) + 1]), first)
        case "join":
            return (last if arguments[1:] else ",").join(map(as_text, as_list(arguments[0])))
        case "tojson":
            return first
        case "fromjson":
            return parse_yaml(first, "the text for fromJSON")  # GitHub takes more than strict JSON
    return UNKNOWN
