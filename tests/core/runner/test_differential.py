"""Generated suites that plain pytest fails for a steady cause fail however we run them.

Each suite has one fault, since a second would hide a miss of the first. CITASKS_SEEDS=200 tries more.
"""

import os
import random
import subprocess
import sys

import pytest

from citasks.core.base.results import Shard
from tests.core.runner.direct import run_directly, variables
from tests.core.runner.test_isolation import SPOIL_FORKING

FAULTS = ["teardown", "setup", "teardown", "value", "teardown", "call", "xpass", "none"]
SCOPES = ["session", "module", "class", "function", "package"]
FAILURES = ["raise OSError('steady')", "raise OSError('steady')", "os._exit(3)", "os.kill(os.getpid(), 9)"]
MARKS = ["", "", "", "@pytest.mark.xfail", "@pytest.mark.skip"]
WAYS = {
    "plain": ({}, {}, [None]),
    "retried": ({"retries": 1}, {}, [None]),
    "sharded": ({"retries": 1}, {}, [Shard(1, 2), Shard(2, 2)]),
    "forked after collection": ({"isolate": True, "retries": 1}, {}, [None]),
    "forked after import": ({"isolate": True}, {"SPOIL": "1"}, [None]),
    "on forked workers": ({"workers": 2, "retries": 1}, {}, [None]),
    "on workers that collect": ({"workers": 2}, {"SPOIL": "1"}, [None]),
    "on ranks": ({"ranks": 2, "retries": 1}, {}, [None]),
    "fresh": ({"isolate": True, "start": "fresh"}, {}, [None]),
}


def generate(seed):
    """Return a suite's files, and its fault."""
    draw, fault = random.Random(seed), FAULTS[seed % len(FAULTS)]

    def failure(place):
        return draw.choice(FAILURES) if place == fault else "pass"

    scope = SCOPES[seed % len(SCOPES)]
    conftest = f"""import os, pytest
if "SPOIL" in os.environ: exec({SPOIL_FORKING!r})
@pytest.fixture(scope="{scope}", params={draw.choice([None, None, [1, 2]])})
def resource(request):
    is_first = getattr(request, "param", 1) == 1
    if is_first: {failure("setup")}
    yield
    if is_first: {failure("teardown")}
"""
    body = draw.choice(["pass", "pass", "pytest.skip()", "pytest.xfail()"])
    values = {(name, draw.choice(["'fp16'", "None"])) for name in "ab"} if fault == "value" else set()
    listed = ", ".join(f"('{name}', {dtype})" for name, dtype in sorted(values)) or "('b',)"
    tests = [
        [draw.choice(MARKS[:4]), f"def test_user(SELF resource): {body}"],
        [draw.choice(MARKS), "def test_bystander(SELF): pass"],
        [
            "@pytest.mark.xfail(strict=True)" if fault == "xpass" else "",
            f"@pytest.mark.parametrize('case', {{{listed}}})",
            "def test_value(SELF case):",
            f"    if case[0] == 'a': {failure('value')}",
            f"    {failure('call')}",
        ],
    ]
    files = {"tests/__init__.py": "", "tests/conftest.py": conftest}
    for number, lines in enumerate(draw.sample(tests, len(tests))):
        if draw.random() < 0.4:
            lines = [f"class Test{number}:", *("    " + line.replace("SELF", "self,") for line in lines)]
        name = f"tests/test_{draw.choice('ab')}.py"
        files[name] = "\n".join([files.get(name, "import os, pytest"), *lines]).replace("SELF", "")
    return files, fault


@pytest.mark.parametrize("seed", range(int(os.environ.get("CITASKS_SEEDS", len(FAULTS)))))
def test_whenever_plain_pytest_is_red_so_are_we(workspace, seed):
    files, fault = generate(seed)
    workspace.write(files)
    command = [sys.executable, "-m", "pytest", "tests"]
    plain = subprocess.run(command, cwd=workspace.root, env=variables(), capture_output=True, text=True)
    assert plain.returncode in ((0,) if fault == "none" else (0, 1, 3, -9)), plain.stdout
    green = set()
    for way, (keys, env, shards) in WAYS.items():
        results = [run_directly(workspace.root, keys, env, shard=shard) for shard in shards]
        if all(result.ok for result in results) and len({result.collected for result in results}) == 1:
            green.add(way)
    if plain.returncode:
        assert green == set(), files
    else:  # an xfail mark may excuse a fault, which we need not do once the suite is parted
        assert green >= (set(WAYS) if fault == "none" else {"plain", "retried"}), files
