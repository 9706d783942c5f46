"""Finds the events that start a workflow, and what its expressions see of each."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from citasks.parts.adopt.workflows.documents import as_list, as_table, as_text
from citasks.parts.adopt.workflows.expressions import OWN_NAME, Open
from citasks.parts.pipelines.keys import LABEL, TAG, matches
from citasks.parts.pipelines.triggers import MERGE_QUEUE, PULL_REQUEST, PUSH

SCHEDULE = "schedule:"  # followed by the cron line
MAIN_BRANCHES = ("main", "master", "develop", "dev")
ON_REQUEST = ("workflow_dispatch", "workflow_call")
DAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")


@dataclass(frozen=True)
class Event:
    name: str  # as in a profile's `on`, or a schedule
    github: Open
    branches: tuple[str, ...] = ()  # of a push


def read_triggers(workflow: Mapping[str, Any]) -> dict[str, Any]:
    given = workflow.get("on")
    return given if isinstance(given, dict) else dict.fromkeys(map(as_text, as_list(given)))


def find_labels(text: str) -> list[str]:
    return re.findall(r"(?:labels\.\*\.name *,|label\.name *==) *'([^']+)'", text)


def find_other_branches(text: str, event: Event) -> list[str]:
    """List the branches that conditions ask for, and on which the event is never judged."""
    named = re.findall(r"github\.(?:ref *== *'refs/heads/|(?:ref_name|base_ref) *== *')([^']+)'", text)
    judged = ("main", "master", event.github["ref_name"], event.github["base_ref"])
    return [name for name in dict.fromkeys(named) if name not in judged]


def list_events(triggers: Mapping[str, Any], labels: Iterable[str]) -> Iterator[Event | str]:
    """List the events. A text in place of one names a trigger that no profile can have."""
    for trigger, given in triggers.items():
        filters = as_table(given)
        patterns = _read_filter(filters, "branches") or ["**"]
        branch = next((name for name in MAIN_BRANCHES if _is_chosen(name, patterns)), "")
        if trigger == "schedule":
            for entry in as_list(given):
                cron = as_text(as_table(entry).get("cron"))
                yield Event(SCHEDULE + _spell_in_numbers(cron), _describe(trigger, {"schedule": cron}))
        elif trigger == "merge_group":
            yield Event(MERGE_QUEUE, _describe(trigger, {}, "refs/heads/gh-readonly-queue/main"))
        elif trigger == "push":
            for tag in map(as_text, as_list(filters.get("tags"))):
                yield Event(TAG + tag, _describe(trigger, {}, f"refs/tags/{tag}"))
            if "tags" in filters and not _read_filter(filters, "branches"):
                continue
            push = Event(PUSH, _describe(trigger, {}, f"refs/heads/{branch}"), tuple(patterns))
            yield push if branch else f"a push to {', '.join(patterns)}"
        elif trigger == "pull_request" and branch:
            yield from _list_pull_requests(as_list(filters.get("types")), labels, branch)
        elif trigger == "pull_request":
            yield f"a pull request to {', '.join(patterns)}"
        elif trigger not in ON_REQUEST:
            yield f"the event {trigger}"


def read_paths(triggers: Mapping[str, Any]) -> tuple[str, ...]:
    """Spell the paths of a pull request as `when-changed` does, where `**` is always a whole name."""
    patterns = _read_filter(as_table(triggers.get("pull_request")), "paths")
    opened = (re.sub(r"(?<![^/!])\*\*(?=[^/])", "**/*", pattern) for pattern in patterns)
    return tuple(re.sub(r"(?<=[^/!])\*\*", "*", pattern) for pattern in opened)


def _list_pull_requests(types: list[str], labels: Iterable[str], base: str) -> Iterator[Event | str]:
    def describe(action: str, names: list[str]) -> Open:
        pull = {
            "draft": False,
            "merged": False,
            "state": "open",
            "title": "",
            "labels": [{"name": name} for name in names],
            "user": {"login": "someone"},
            "head": Open({"repo": {"full_name": OWN_NAME, "fork": False}}),
        }
        label = {"name": names[0]} if action == "labeled" else None
        payload = {"action": action, "pull_request": Open(pull), "label": label}
        return _describe("pull_request", payload, "refs/pull/1/merge", base)

    is_for_commits = not types or "synchronize" in types or "opened" in types
    if is_for_commits:
        yield Event(PULL_REQUEST, describe("synchronize", []))
    if is_for_commits or "labeled" in types:
        for name in labels:
            action = "labeled" if "labeled" in types else "synchronize"
            yield Event(LABEL + name, describe(action, [name]))
    else:
        yield f"a pull request that is {' or '.join(map(as_text, types))}"


def _describe(trigger: str, payload: Mapping[str, Any], ref: str = "refs/heads/main", base: str = "") -> Open:
    known = {
        "event_name": trigger,
        "event": {**payload, "repository": Open({"fork": False})},
        "ref": ref,
        "ref_name": ref.split("/", 2)[-1],
        "ref_type": "tag" if ref.startswith("refs/tags/") else "branch",
        "base_ref": base,
        "actor": "someone",
        "repository": OWN_NAME,
        "repository_owner": OWN_NAME,
    }
    return Open(known)


def _read_filter(filters: Mapping[str, Any], key: str) -> list[str]:
    ignored = [f"!{as_text(pattern)}" for pattern in as_list(filters.get(f"{key}-ignore"))]
    return ["**", *ignored] if ignored else [as_text(pattern) for pattern in as_list(filters.get(key))]


def _is_chosen(name: str, patterns: list[str]) -> bool:
    matching = [pattern for pattern in patterns if matches(pattern.removeprefix("!"), name)]
    return bool(matching) and not matching[-1].startswith("!")


def _spell_in_numbers(cron: str) -> str:
    for number, day in enumerate(DAYS):
        cron = cron.upper().replace(day, str(number))
    return " ".join(cron.split())
