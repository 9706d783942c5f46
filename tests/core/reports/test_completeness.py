"""Any complete set of parts is green under --expect-all, and no loss, doubling or mixing of them is."""

import shutil
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from citasks.core.base.results import CellResult, Request, Shard
from citasks.core.reports import reruns, store
from citasks.core.reports.publish import write_reports
from tests.core.reports.stored import outcomes, passed

SUITES = ("unit", "special", "script")  # the last is a command, which only the first shard runs
TESTS = [f"t{number}" for number in range(3)]
EXPECTED = dict.fromkeys(["x", "y"], SUITES)


@dataclass(frozen=True)
class Job:
    cell: str
    only: tuple
    shard: Shard | None
    sources: str = "git:new"
    narrowed: bool = False
    finished: bool = True

    @property
    def planned(self):
        is_first = not self.shard or self.shard.number == 1
        return tuple(suite for suite in self.only if suite != "script" or is_first)

    def run(self, reports):
        asked = {"request": Request(self.planned, SUITES, self.only), "narrowed": self.narrowed}
        cell = CellResult(self.cell, self.cell, "7", shard=self.shard, sources=self.sources, **asked)
        folder, results = reruns.begin_cell(reports, cell), []
        reruns.replace_other_splits(reports, cell)
        for suite in self.planned:
            number, total = self.shard if self.shard and suite != "script" else (1, 1)
            tests = TESTS[number - 1 :: total][self.narrowed :]
            result = store.write_suite(folder, suite, map(passed, tests), 1)
            how = {"in_one_shard": True} if suite == "script" else {"collected": "all", "durations": "same"}
            results.append(replace(result, narrowed=self.narrowed, **how))
        store.save_cell(folder, replace(cell, suites=tuple(results), finished=self.finished))


@st.composite
def complete_sets(draw):
    """Each cell's suites are dealt to groups of jobs, and each group has a number of shards of its own."""
    jobs = []
    for cell in EXPECTED:
        groups = {}
        for suite in SUITES:
            groups.setdefault(draw(st.integers(0, 2)), []).append(suite)
        for only in groups.values():
            total = draw(st.integers(0, 3))
            shards = [Shard(number, total) for number in range(1, total + 1)] or [None]
            jobs += [Job(cell, tuple(only), shard) for shard in shards]
    return [job for job in draw(st.permutations(jobs)) if job.planned]


def is_green(jobs, layout):
    """The jobs share one folder, or each has its own, which is gathered beside or over the others."""
    with tempfile.TemporaryDirectory() as name:
        reports = Path(name, "reports")
        for number, job in enumerate(jobs):
            own = reports if layout == "one machine" else Path(name, str(number))
            job.run(own)
            if layout != "one machine":
                write_reports(own, partial=True) if layout == "beside" else None
                shutil.copytree(
                    own, reports / own.name if layout == "beside" else reports, dirs_exist_ok=True
                )
        green = write_reports(reports, expected=EXPECTED).ok
        if green:
            assert outcomes(reports) == sorted([(test, "passed") for test in TESTS] * 6)
        return green


@settings(max_examples=40)
@given(complete_sets(), st.sampled_from(["one machine", "beside", "over"]))
def test_any_complete_set_of_parts_is_green_and_has_each_test_once(jobs, layout):
    assert is_green(jobs, layout)


FAULTS = {
    "lost": lambda job: [],
    "doubled": lambda job: [job, job],
    "doubled by another split": lambda job: [job, replace(job, shard=None if job.shard else Shard(1, 1))],
    "of other sources": lambda job: [replace(job, sources="git:old")],
    "narrowed": lambda job: [replace(job, narrowed=True)],
    "killed": lambda job: [replace(job, finished=False)],
    "of another split": lambda job: [replace(job, shard=Shard(2, 5))],
}


@settings(max_examples=100)
@given(
    complete_sets(),
    st.sampled_from(sorted(FAULTS)),
    st.sampled_from(["one machine", "beside", "over"]),
    st.data(),
)
def test_no_loss_doubling_or_mixing_of_parts_is_green(jobs, fault, layout, data):
    if "doubled" in fault or fault == "killed":
        layout = "beside"  # in one folder, a later job simply replaces an earlier one
    index = data.draw(st.integers(0, len(jobs) - 1))
    assert not is_green([*jobs[:index], *FAULTS[fault](jobs[index]), *jobs[index + 1 :]], layout)
