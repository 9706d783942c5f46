"""Calls out the entries of `known-failures` that have expired, that pass, or that name no test."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from citasks.core.base.results import CellResult, SuiteResult
from citasks.core.reports.store import restore
from citasks.core.reports.tolerated import listed
from citasks.parts.known_failures.entries import KnownEntry
from citasks.parts.known_failures.keys import NAME


def known_failure_notes(cells: Iterable[CellResult]) -> list[str]:
    by_name: dict[str, list[CellResult]] = {}
    for cell in cells:
        by_name.setdefault(cell.name, []).append(cell)
    places: dict[tuple[str, str], list[str]] = {}
    for name, shards in by_name.items():
        is_whole = all(len(shards) >= shard.shard.total for shard in shards if shard.shard)
        for note in _judge_entries(shards, is_whole=is_whole):
            places.setdefault(note, []).extend([name] if is_whole else [shard.label for shard in shards])
    return [f"{finding} in {listed(where)}. {next_step}" for (finding, next_step), where in places.items()]


def _judge_entries(shards: Sequence[CellResult], *, is_whole: bool) -> Iterator[tuple[str, str]]:
    """Judge the entries by the shards of one cell."""
    seen: dict[KnownEntry, list[tuple[str, str]]] = {}
    for shard in shards:
        for suite in shard.suites:
            for entry in _read_entries(suite):
                seen.setdefault(replace(entry, state=""), []).append((suite.name, entry.state))
    for entry, found in seen.items():
        subject, states = f"The known failure {entry.test!r}", {state for _, state in found}
        has_seen_all = is_whole and set(entry.suites) <= {suite for suite, _ in found}
        if KnownEntry.PASSED in states and KnownEntry.FAILED not in states:
            yield f"{subject} passed", "Remove the entry, or keep it to the tests and `cells` that fail."
        elif has_seen_all and states == {KnownEntry.ABSENT}:
            yield f"{subject} names no test", "Correct its `test` or `cells`, or remove the entry."
        elif entry.is_expired:
            yield f"{subject} expired after {entry.until}", "Fix the test, or give it a later `until`."


def _read_entries(suite: SuiteResult) -> tuple[KnownEntry, ...]:
    with suppress(KeyError, TypeError, AttributeError):  # no result depends on a note
        return restore(tuple[KnownEntry, ...], suite.extra[NAME]["entries"])
    return ()
