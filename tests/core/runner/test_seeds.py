"""Forked tests draw the random numbers that new interpreters would. numpy and torch are the real ones."""

import json
import os

import pytest

from tests.core.runner.conftest import FORKED

TESTS = """
    import json, random, numpy, pytest, torch

    @pytest.mark.parametrize("repeat", range(3))
    def test_draw(repeat):
        with open("draws", "a") as file:
            print(json.dumps([random.random(), numpy.random.rand(), torch.rand(4).sum().item()]), file=file)
"""
SEED = """
    import random, numpy, torch

    random.seed(1)
    numpy.random.seed(seed=1)
    torch.manual_seed(1)
"""
SEED_FOR_A_WHILE = """
    import random, numpy, torch

    saved = random.getstate(), numpy.random.get_state(), torch.get_rng_state()
    random.seed(1)
    numpy.random.seed(1)
    torch.manual_seed(1)
    random.setstate(saved[0])
    numpy.random.set_state(saved[1])
    torch.set_rng_state(saved[2])
"""
GENERATOR = """
    import os, numpy, pytest

    generator = numpy.random.{}

    @pytest.mark.parametrize("repeat", range(2))
    def test_generator(repeat):
        os.makedirs("drawn/{}/%s" % generator.random(), exist_ok=True)
"""


@pytest.fixture
def suite(suite):
    if "CITASKS_TORCH_PYTHON" not in os.environ:
        pytest.skip("CITASKS_TORCH_PYTHON names no Python that has torch, pytest and coverage")
    suite.command[-1] = os.environ["CITASKS_TORCH_PYTHON"]
    return suite


@pytest.mark.parametrize(
    ("conftest", "different"), [(SEED_FOR_A_WHILE, 3), (SEED, 1)], ids=["free", "seeded"]
)
def test_tests_draw_the_same_numbers_only_under_a_seed(suite, conftest, different):
    ran = suite.define(TESTS, FORKED, {"tests/conftest.py": conftest}).run().expect(0)
    assert "forked from a process that has collected the suite" in ran.stdout
    draws = map(json.loads, (suite.root / "draws").read_text().splitlines())
    assert [len(set(numbers)) for numbers in zip(*draws, strict=True)] == [different] * 3


def test_a_modules_unseeded_generator_is_made_for_each_test(suite):
    seeded = {"tests/test_seeded.py": GENERATOR.format("default_rng(1)", "seeded")}
    ran = suite.define(GENERATOR.format("default_rng()", "free"), FORKED, seeded).run().expect(0)
    assert [len(list(suite.root.glob(f"drawn/{kind}/*"))) for kind in ("free", "seeded")] == [2, 1]
    assert "test_seeded.py imports that module" not in ran.stdout
