"""Finds the release of a build tool that breaks the wheel. Isolated builds' tools are in no report's lock."""

import datetime
from contextlib import ExitStack, suppress
from dataclasses import replace

from citasks.core.base import files
from citasks.core.environment.backend import Backend
from citasks.core.environment.lock import Lock, LockedPackage
from citasks.core.environment.recipe import Options, builds_against_torch, make_recipe
from citasks.core.environment.uv import Unsatisfiable
from citasks.parts.bisect.culprits import Culprit
from citasks.parts.bisect.findings import Finding, listed
from citasks.parts.bisect.mixes import LockInterpolator, changes, is_release
from citasks.parts.bisect.search import Verdict, boundary
from citasks.parts.bisect.trials import Point, Trials

ADVICE = "To hold it back, add this to [tool.uv] in pyproject.toml, or to your uv.toml:"


def find_build_tool(trials: Trials, good: Point, bad: Point) -> Finding | None:
    """Search the tools that have changed since the good end's day, if those of that day mend either end."""
    for point in (bad, good) if good.day else ():
        try:
            old, new = _resolve_tools(trials, point, good.day), _resolve_tools(trials, point)
        except Unsatisfiable:  # these sources need a later tool, or the index has no dates
            continue
        changed = {name: pair for name, pair in changes(old, new).items() if all(map(is_release, pair))}
        if not changed or trials.run(point, "today's build tools").verdict is not Verdict.FAIL:
            continue
        ceilings = {name: version for name, (version, _) in changed.items()}
        if trials.run(_hold_back(point, ceilings), f"the build tools of {good.day}").verdict is Verdict.PASS:
            culprit = _find_culprit(trials, point, ceilings, old, new)
            return _describe(culprit, is_enough=point is bad) if culprit else _report_undecided([*changed])
    return None


def _find_culprit(
    trials: Trials, point: Point, ceilings: dict[str, str], old: Lock, new: Lock
) -> Culprit | None:
    """Hold back each tool alone. One that takes others back with it comes last, as they may be at fault."""
    moved = {}
    for name, version in ceilings.items():
        with suppress(Unsatisfiable):
            moved[name] = len(changes(_resolve_tools(trials, _hold_back(point, {name: version})), new))
    for name in sorted(moved, key=moved.__getitem__):
        held = _hold_back(point, {name: ceilings[name]})
        if trials.run(held, f"the build tool {name} {ceilings[name]}").verdict is Verdict.PASS:
            return _search_releases(trials, point, name, old, new)
    return None


def _search_releases(trials: Trials, point: Point, name: str, old: Lock, new: Lock) -> Culprit | None:
    first, last = old.versions[name], new.versions[name]
    with ExitStack() as held:
        versions = [first, *LockInterpolator(trials, old, new, held).between(name, first, last), last]
    points = [*(_hold_back(point, {name: version}) for version in versions[:-1]), point]

    def verdict_at(position: int, times: int = 1) -> Verdict:
        return trials.run(points[position], f"the build tool {name} {versions[position]}", times).verdict

    good, bad = boundary(len(versions) - 1, verdict_at)
    if [verdict_at(position, trials.repeats) for position in (good, bad)] != [Verdict.PASS, Verdict.FAIL]:
        return None
    moved = changes(_resolve_tools(trials, points[good]), _resolve_tools(trials, points[bad]))
    moved.pop(name, None)
    return Culprit(name, versions[good], versions[bad], versions[good + 1 : bad], moved, ())


def _hold_back(point: Point, ceilings: dict[str, str]) -> Point:
    return replace(point, build_limits=tuple(f"{name}<={version}" for name, version in ceilings.items()))


def _resolve_tools(trials: Trials, point: Point, day: datetime.date | None = None) -> Lock:
    """Resolve what the isolated builds of the project and its local packages require, today or on `day`."""
    with trials.quietly(f"resolving the build tools of {day or 'today'}"), ExitStack() as held:
        _, cell = trials.project_at(point.commit)
        if day:
            as_of = min(day, cell.settings.cutoff_date or day)
            cell = replace(cell, settings=replace(cell.settings, as_of=as_of))
        recipe = make_recipe(cell, held, "", Options(build_limits=point.build_limits))
        tools: dict[str, LockedPackage] = {}
        for folder in dict.fromkeys(line.folder for line in recipe.lines(())):
            is_prebuilt = folder == cell.root and cell.settings.wheel
            if folder and not is_prebuilt and not builds_against_torch(cell, folder):
                backend = Backend(recipe, folder)
                lock = backend.isolated_lock(backend.isolated_request(()))
                tools = {package.name: package for package in lock.packages} | tools
        return Lock(tuple(tools.values()))


def _describe(culprit: Culprit, *, is_enough: bool) -> Finding:
    lines = [f"The cause is {culprit}. It is a tool that builds the wheel.", *culprit.evidence()]
    if not is_enough:
        lines.append(
            "The failed run has a further cause. Hold this tool back, run the cell and bisect again."
        )
    paste = files.toml_pairs({"build-constraint-dependencies": [culprit.pin]}).strip()
    return Finding("package", "\n".join(lines), ADVICE, paste, {"packages": [vars(culprit)]})


def _report_undecided(names: list[str]) -> Finding:
    text = f"It passes with the earlier build tools {listed(names)}, and no trial could tell more."
    return Finding("unknown", text, "The log of the trials says why.", facts={"suspects": names})
