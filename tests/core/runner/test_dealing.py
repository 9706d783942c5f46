"""Which worker gets which test."""

from citasks.core.runner.dealing import Dealer
from citasks.core.runner.events import Collection


def make_dealer(seconds, **shared):
    return Dealer(Collection(dict.fromkeys(seconds, ""), 0, "", [], 0, False, [], **shared), seconds)


def take_all(dealer, worker):
    return list(iter(lambda: dealer.deal(worker), ""))


def test_the_longest_module_goes_first_and_keeps_its_order():
    dealer = make_dealer({"a::1": 3, "b::1": 1, "b::2": 4, "c::1": 9})
    assert take_all(dealer, "only") == ["c::1", "b::1", "b::2", "a::1"]


def test_an_idle_worker_takes_half_of_the_time_that_is_left():
    dealer = make_dealer({"a::1": 1, "a::2": 3, "a::3": 1, "a::4": 1, "a::5": 1})
    assert [dealer.deal(worker) for worker in "xyx"] == ["a::1", "a::3", "a::2"]


def test_a_module_is_split_between_its_classes():
    tests = ["a::A::1", "a::A::2", "a::B::1", "a::B::2", "a::B::3", "a::B::4"]
    dealer = make_dealer(dict.fromkeys(tests, 1), sharers={test: test[:4] for test in tests})
    assert [dealer.deal(worker) for worker in "xy"] == ["a::A::1", "a::B::1"]


def test_tests_that_share_a_fixture_are_parted_only_if_they_would_hold_up_the_end():
    for seconds, expected in [(0.1, ""), (5, "a::3")]:
        durations = {"a::1": seconds, "a::2": seconds, "a::3": seconds, "b::1": 0}
        dealer = make_dealer(durations, sharers={test: test[0] for test in durations})
        assert [dealer.deal(worker) for worker in "xyy"] == ["a::1", "b::1", expected]


def test_a_group_is_never_split():
    dealer = make_dealer({"a::1": 9, "b::1": 9}, groups={"a::1": "heavy", "b::1": "heavy"})
    assert [dealer.deal(worker) for worker in "xyx"] == ["a::1", "", "b::1"]
