"""Splits tests into shards. Every shard computes the same split, whatever order it collected in."""

import heapq
from typing import Dict, Iterable, List, Mapping


def split(tests: Iterable[str], total: int, durations: Mapping[str, float]) -> List[List[str]]:
    """Deal out the tests longest first, each to the shard that has least.

    An unknown test counts as average.
    """
    seconds = _estimate_seconds(tests, durations)
    shards: List[List[str]] = [[] for _ in range(total)]
    loads = [(0.0, index) for index in range(total)]
    for test in sorted(seconds, key=lambda test: -seconds[test]):
        load, index = loads[0]
        shards[index].append(test)
        heapq.heapreplace(loads, (load + seconds[test], index))
    for _ in range(4 * total):
        if not _even_out(shards, seconds):
            break
    return shards


def split_groups(groups: Mapping[str, str], total: int, durations: Mapping[str, float]) -> List[List[str]]:
    """Split tests into shards, keeping together those that `groups` maps to the same name."""
    seconds: Dict[str, float] = {}
    for test, duration in _estimate_seconds(groups, durations).items():
        seconds[groups[test]] = seconds.get(groups[test], 0.0) + duration
    shards = map(set, split(seconds, total, seconds))
    return [[test for test, group in groups.items() if group in shard] for shard in shards]


def _estimate_seconds(tests: Iterable[str], durations: Mapping[str, float]) -> Dict[str, float]:
    ids = sorted(set(tests))
    known = [durations[test] for test in ids if test in durations]
    average = sum(known) / len(known) if known else 1.0
    return {test: max(durations.get(test, average), 0.001) for test in ids}


def _even_out(shards: List[List[str]], seconds: Dict[str, float]) -> bool:
    """Make the one swap that shortens the longest shard most. Few, long tests need this; many do not."""
    loads = [sum(seconds[test] for test in shard) for shard in shards]
    longest = loads.index(max(loads))
    if loads[longest] <= 1.02 * sum(loads) / len(loads) or len(shards[longest]) < 2:
        return False
    gain, other, ours, theirs = max(
        (min(moved, loads[longest] - loads[index] - moved), index, mine, yours)
        for index, shard in enumerate(shards)
        for mine in shards[longest][:100]
        for yours in ["", *shard[:100]]
        for moved in [seconds[mine] - seconds.get(yours, 0.0)]
    )
    if gain < 1e-6:
        return False
    for test, source, target in ((ours, longest, other), (theirs, other, longest)):
        if test:
            shards[source].remove(test)
            shards[target].append(test)
    return True
