"""Finds the releases that break the test, with the sources held still."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from citasks.core.environment.lock import Lock
from citasks.core.environment.uv import BuildFailed, Unsatisfiable
from citasks.core.requirements import torch_family
from citasks.parts.bisect.culprits import Culprit, finding_of
from citasks.parts.bisect.findings import Finding, listed
from citasks.parts.bisect.mixes import (
    LockInterpolator,
    Versions,
    changes,
    groups,
    is_release,
    shown,
    versions_of,
)
from citasks.parts.bisect.search import Verdict, boundary, smallest_set
from citasks.parts.bisect.trials import Point, Result, Trials


class PackageSearch:
    def __init__(self, trials: Trials, interpolator: LockInterpolator, good: Point, bad: Point) -> None:
        self._trials, self._interpolator, self._good, self._bad = trials, interpolator, good, bad
        self._changes, self._groups = changes(good.lock, bad.lock), groups(good.lock, bad.lock)
        self._held: dict[str, str] = {}  # earlier culprits, each at its last good version

    def findings(self, commit: str) -> Iterator[Finding]:
        """Find a cause, hold it back, and go on while the rest still fail. `commit` is the failed run's."""
        suspects, held = list(self._groups), list[Culprit]()
        while suspects:
            names = self._reduce_suspects(suspects)
            culprits = list(filter(None, (self._find_culprit(name, names) for name in names)))
            if len(culprits) < len(names):
                yield _report_undecided(names)
                return
            pinned = max(culprits, key=lambda culprit: culprit.has_releases)
            held.append(pinned)
            self._held |= self._with_family(pinned.name, pinned.good)
            label = f"the bad packages, but {pinned.name} {shown(pinned.good)}"
            cure = self._run(self._bad.lock, self._held, label)
            rivals = self._still_moved(pinned) if cure.verdict is Verdict.FAIL else []
            if rivals:
                yield _report_undecided([pinned.name, *rivals])
                return
            yield finding_of(self._trials, commit, culprits, held, cure.why)
            if cure.verdict is not Verdict.FAIL or pinned.name not in suspects:
                return
            suspects.remove(pinned.name)

    def _reduce_suspects(self, suspects: list[str]) -> list[str]:
        """Reduce the packages. One that another has only pulled along may be the one at fault."""

        def verdict_of(names: Sequence[str]) -> Verdict:
            return self._run(
                self._good.lock, self._moving(names), f"the new {listed(list(names), 3)}"
            ).verdict

        names = smallest_set(suspects, verdict_of)
        while pulled := [
            name
            for name in self._moved(names)
            if name in suspects and name not in names and all(self._changes[name])
            if not set(names) <= set(self._moved([name]))
        ]:
            suspects = [name for name in suspects if name not in names]
            names = smallest_set([*pulled, *names], verdict_of)
            suspects = [name for name in suspects if name not in pulled]
        return names

    def _find_culprit(self, name: str, names: Sequence[str]) -> Culprit | None:
        """Search the releases of one package, with the rest of `names` at their bad versions.

        What the first bad release pulls along goes to its newest version. That is searched too, since the
        release may well work with an older one.
        """
        others, whole = self._moving([other for other in names if other != name]), self._moving(names)
        culprit = self._search_releases(name, *self._changes[name], others, whole)
        if culprit is None:
            return None
        wanted = (
            whole if culprit.bad == self._changes[name][1] else others | self._with_family(name, culprit.bad)
        )
        for other, (_, version) in culprit.moved_too.items():
            if is_release(version) and other not in (*wanted, *self._groups[name]):
                lowest = self._interpolator.lowest(self._good.lock, wanted, other)
                start, label = wanted | {other: lowest}, f"{other} {lowest}"
                if lowest != version and self._run(self._good.lock, start, label).verdict is not Verdict.FAIL:
                    culprit = self._search_releases(other, lowest, version, start, wanted) or culprit
                    if culprit.name == other:
                        break
        return culprit

    def _search_releases(
        self, name: str, old: str, new: str, first: Versions, last: Versions
    ) -> Culprit | None:
        """Search between two versions of a package. `first` and `last` are all that the two ends move."""
        between = self._interpolator.between(name, old, new) if is_release(old) and is_release(new) else []
        versions, base = [old, *between, new], self._good.lock
        steps = [first, *({**first, **self._with_family(name, version)} for version in between), last]

        def run(at: int, times: int = 1) -> Result:
            return self._run(base, steps[at], f"{name} {shown(versions[at])}", times)

        good, bad = boundary(len(versions) - 1, lambda at: run(at).verdict)
        results = [run(at, self._trials.repeats) for at in (good, bad)]
        if [result.verdict for result in results] != [Verdict.PASS, Verdict.FAIL]:
            return None
        moved = changes(*(self._interpolator.mix(base, steps[at]) for at in (good, bad)))
        moved = {
            package: pair
            for package, pair in moved.items()
            if package != name and not torch_family.is_runtime(package)
        }
        commits = [result.torch_commit for result in results if result.torch_commit and name == "torch"]
        return Culprit(name, versions[good], versions[bad], versions[good + 1 : bad], moved, commits)

    def _still_moved(self, culprit: Culprit) -> list[str]:
        """Name what moved with the culprit, and stays new when that is held back. It may be at fault."""
        cured = versions_of(self._interpolator.mix(self._bad.lock, self._held))
        return [name for name, (old, _) in culprit.moved_too.items() if cured.get(name, "") != old]

    def _run(self, base: Lock, wanted: Versions, label: str, times: int = 1) -> Result:
        try:
            lock = self._interpolator.mix(base, wanted)
        except (Unsatisfiable, BuildFailed) as error:
            self._trials.log.write(f"\n==> {label}\n{error.cause}\n")
            return Result(Verdict.SKIP, "those versions cannot be installed together")
        return self._trials.run(replace(self._bad, lock=lock), label, times)

    def _moving(self, names: Sequence[str]) -> dict[str, str]:
        return {
            member: self._changes[member][1] for name in names for member in self._groups[name]
        } | self._held

    def _moved(self, names: Sequence[str]) -> list[str]:
        """List what moves when these packages do. If they cannot, that counts as all."""
        try:
            moved = changes(self._good.lock, self._interpolator.mix(self._good.lock, self._moving(names)))
        except (Unsatisfiable, BuildFailed):
            return list(self._groups)
        return [name for name in self._groups if name in moved and name not in self._held]

    def _with_family(self, name: str, version: str) -> dict[str, str]:
        """Give a release of torch its companions. Those of a nightly name it, so the resolver finds them."""
        if name != "torch" or not is_release(version):
            return {name: version}
        present, specifiers = versions_of(self._bad.lock), torch_family.specifiers(version).items()
        return {
            member: pin[2:]
            for member, pin in specifiers
            if pin[:2] == "==" and is_release(present.get(member, ""))
        }


def _report_undecided(names: list[str]) -> Finding:
    text = f"It fails with the new {listed(names)}, and no trial could tell more."
    return Finding("unknown", text, "The log of the trials says why.", facts={"suspects": names})
