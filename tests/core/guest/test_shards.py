import pytest
from hypothesis import given
from hypothesis import strategies as st

from citasks.core.guest.shards import split

pytestmark = pytest.mark.quick

suites = st.dictionaries(st.text(min_size=1, max_size=6), st.floats(0, 1000), max_size=60)


@given(suites, st.integers(1, 9), st.booleans(), st.randoms(use_true_random=False))
def test_shards_partition_any_suite_whatever_its_order(durations, total, known, random):
    tests = list(durations)
    shuffled = random.sample(tests, len(tests))
    shards = split(tests, total, durations if known else {})
    assert sorted(test for shard in shards for test in shard) == sorted(tests)
    assert split(shuffled, total, durations if known else {}) == shards


@given(st.integers(2, 8), st.randoms(use_true_random=False))
def test_the_longest_shard_is_within_a_tenth_of_an_even_split_that_exists(total, random):
    """A suite is made by cutting equal shards into pieces, so the ideal is known and no test exceeds it."""
    durations = {}
    for _ in range(total):
        cuts = sorted([0, 100, *(random.uniform(0, 100) for _ in range(random.randint(0, 12)))])
        durations |= {f"t{len(durations) + i}": cuts[i + 1] - cuts[i] for i in range(len(cuts) - 1)}
    assert max(sum(map(durations.get, shard)) for shard in split(durations, total, durations)) <= 110


def test_few_long_tests_are_evened_out_where_longest_first_is_not_enough():
    durations = dict(zip("abcde", [3, 3, 2, 2, 2], strict=True))
    assert [sum(map(durations.get, shard)) for shard in split(durations, 2, durations)] == [6, 6]
