"""The searches find what is planted in few steps, and never blame what they could not try."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from citasks.core.base.results import Case, CaseKind, Outcome
from citasks.parts.bisect.failure import fails_alike
from citasks.parts.bisect.search import Verdict, boundary, smallest_set

pytestmark = pytest.mark.quick


@given(st.data(), st.integers(1, 300))
def test_the_boundary_holds_the_culprit_and_only_skipped_points_beside_it(data, last):
    first_bad = data.draw(st.integers(1, last))
    skipped = data.draw(st.sets(st.integers(1, last), max_size=15)) - {last}
    asked = []

    def verdict_at(point):
        asked.append(point)
        return Verdict.SKIP if point in skipped else Verdict.FAIL if point >= first_bad else Verdict.PASS

    good, bad = boundary(last, verdict_at)
    assert good < first_bad <= bad and not {good, bad} & skipped
    assert set(range(good + 1, bad)) <= skipped
    assert len(asked) == len(set(asked))
    assert skipped or len(asked) <= math.ceil(math.log2(last))


def test_a_long_stretch_of_skips_costs_few_trials():
    asked = []

    def verdict_at(point):
        asked.append(point)
        return Verdict.SKIP if point < 900 else Verdict.FAIL if point >= 950 else Verdict.PASS

    assert boundary(1000, verdict_at) == (949, 950)
    assert len(asked) < 25


@given(st.data(), st.integers(1, 60))
def test_the_smallest_set_is_the_planted_one_although_an_item_spoils_trials(data, size):
    items = list(range(size))
    planted = data.draw(st.sets(st.sampled_from(items), min_size=1, max_size=3))
    spoiler = data.draw(st.sampled_from([None, *items[:-1]]))

    def verdict_of(chosen):
        assert list(chosen) == sorted(chosen)
        if spoiler in chosen and spoiler not in planted and items[-1] not in chosen:  # it needs the last one
            return Verdict.SKIP
        return Verdict.FAIL if planted <= set(chosen) else Verdict.PASS

    assert smallest_set(items, verdict_of) == sorted(planted)


def test_an_item_that_spoils_most_trials_costs_few_of_them():
    asked = set()

    def verdict_of(chosen):
        asked.add(tuple(chosen))
        return (
            Verdict.SKIP
            if 5 in chosen and 99 not in chosen
            else Verdict.FAIL
            if 70 in chosen
            else Verdict.PASS
        )

    assert smallest_set(range(100), verdict_of) == [70]
    assert len(asked) <= 17


TRACEBACK = "Traceback (most recent call last):\n"
APART = "loss is {} at step 3, and the baseline 1: 1.5 apart, with a tolerance of 0.1."


def failed(message="", classname="t", **fields):
    return Case(classname, "it", Outcome.FAILED, message=message, **fields)


def command(output, code=1):
    return failed(f"the process exited with code {code}", "command", output=output)


def environment(*lines):
    return failed(lines[0], "setup", detail="\n".join(lines), kind=CaseKind.PROBLEM)


@pytest.mark.parametrize(
    ("one", "other", "is_alike"),
    [
        (failed("OSError: /tmp/a1/x.pt has 12 bytes"), failed("OSError: /c/b/x.pt has 3 bytes"), True),
        (failed("TypeError: It cannot not be made so."), failed("TypeError: It cannot be made so."), True),
        (failed("TypeError: it cannot be made so"), failed("ValueError: it cannot be made so"), False),
        (failed("KeyError: no key is named 'a'"), failed("KeyError: no key is named 'b'"), False),
        (failed("RuntimeError: boom"), failed("RuntimeError: other"), False),
        (failed("the process was killed by SIGSEGV"), failed("the process was killed by SIGABRT"), False),
        (failed("assert 'a'", detail=">  assert f()"), failed("assert 'b'", detail=">  assert f()"), True),
        (failed("assert 1", detail=">  assert f()"), failed("assert 1", detail=">  assert g()"), False),
        (command(f"step 1\n{TRACEBACK}KeyError: 'a'\nbye"), command(f"{TRACEBACK}KeyError: 'a'"), True),
        (command("KeyError: 'a'"), command("ImportError: no"), False),
        (command("the loss is too high"), command("no such file"), False),
        (failed("assert 1", detail=">  assert a/b"), failed("assert 1", detail=">  assert c/d"), False),
        (command("  assert a\nAssertionError"), command("  assert b\nAssertionError"), False),
        (failed(APART.format("2.5"), "curve"), failed(APART.format("-3e-05"), "curve"), True),
        (failed(APART.format("2.5"), "curve"), failed(APART.format("nan"), "curve"), False),
        (command(""), command("", code=2), False),
        (environment("uv failed:", "  a is gone"), environment("uv failed:", "  the disk is full"), False),
    ],
)
def test_failures_are_alike_only_if_they_name_the_same(one, other, is_alike):
    assert fails_alike(one, other) is is_alike
