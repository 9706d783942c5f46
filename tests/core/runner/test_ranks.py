"""Every test runs on each rank, and has one result. The collectives are real gloo's."""

import os
import sys

import pytest

from citasks.core.runner import waiting
from tests.core.runner.conftest import FORKED, FRESH
from tests.core.runner.direct import run_directly
from tests.core.runner.test_isolation import NVIDIA_SMI, SPOIL_FORKING

GLOO = """
    import pytest, torch.distributed as dist
    @pytest.fixture(scope="session", autouse=True)
    def group():
        dist.init_process_group("gloo")
        yield
        dist.barrier()
        dist.destroy_process_group()
"""
HEADER = """
import ctypes, os, time, pytest, torch, torch.distributed as dist
RANK = int(os.environ["RANK"])
def total():
    value = torch.tensor(RANK + 1)
    dist.all_reduce(value)
    return value.item()
"""
PLAIN = "import os, time, pytest\nRANK = int(os.environ['RANK'])\n"


@pytest.fixture
def gloo(suite):
    if "CITASKS_TORCH_PYTHON" not in os.environ:
        pytest.skip("CITASKS_TORCH_PYTHON names no Python that has torch, pytest and coverage")
    suite.command[-1] = os.environ["CITASKS_TORCH_PYTHON"]
    suite.workspace.write({"tests/conftest.py": GLOO})
    return suite


def test_a_failure_on_one_rank_is_reported_at_once_and_the_rest_go_on_in_a_new_group(gloo, kind):
    tests = f"""{HEADER}
def test_before(): assert total() == 3
def test_fails():
    assert RANK == 0, "only on the second"
    total()
def test_crashes():
    if RANK: ctypes.string_at(0)
    total()
def test_after(): assert total() == 3
"""
    gloo.define(tests, kind + "ranks = 2").run().expect(1)  # gloo itself would wait for 30 minutes
    expected = {
        "test_before": "passed",
        "test_fails": "failure",
        "test_crashes": "error",
        "test_after": "passed",
    }
    assert gloo.outcomes() == expected
    assert gloo.text("test_fails").startswith("rank 1: AssertionError: only on the second")
    assert gloo.text("test_crashes").startswith("rank 1: the process was killed by SIGSEGV")


def test_a_timeout_shows_every_ranks_stack(gloo, kind):
    tests = HEADER + "def lost(): time.sleep(100)\ndef test_it(): lost() if RANK else total()"
    gloo.define(tests, kind + "ranks = 2\ntest-timeout = 4").run().expect(1)
    first, second = gloo.text("test_it").split("On rank 1: timed out")
    assert first.startswith("timed out after 4 s")
    assert ("in all_reduce" in first, "in lost" in second) == (True, True)


def test_shards_and_coverage(gloo):
    library = "def work(rank):\n    if rank:\n        return 1\n    return 0\n"
    tests = f"""{HEADER}import lib
def test_a_work(): lib.work(RANK)
def test_b_other_shard(): pass
def test_c_fails():
    assert RANK == 0
    total()
"""
    gloo.define(tests, "ranks = 2\ncoverage = true", {"lib.py": library})
    gloo.run("--shard", "1/2").expect(1)
    folder = gloo.root / "test-reports/suite-s-shard-1-of-2/s"
    assert gloo.workspace.outcomes(folder / "junit.xml") == [
        ("test_a_work", "passed"),
        ("test_c_fails", "failure"),
    ]
    (line,) = (
        line for line in (folder / "coverage/coverage.txt").read_text().splitlines() if "lib.py" in line
    )
    assert line.endswith("100%")  # although rank 0 was killed after that test


def test_ranks_have_torchruns_variables_and_a_device_each(suite, mode):
    suite.workspace.stand_in("nvidia-smi", NVIDIA_SMI)
    tests = f"""{PLAIN}
@pytest.mark.parametrize("case", range(2))
def test_it(case):
    assert os.environ["WORLD_SIZE"] == os.environ["LOCAL_WORLD_SIZE"] == "3" and os.environ["MASTER_ADDR"]
    device = os.environ["CUDA_VISIBLE_DEVICES"].split(",")[int(os.environ["LOCAL_RANK"])]
    open("ran-%d-%d-%s-%s" % (case, RANK, device, os.environ["MASTER_PORT"]), "x").close()
"""
    suite.define(tests, mode + "ranks = 3\ndevices = 1").run(env={"CUDA_VISIBLE_DEVICES": "3,1,2"}).expect(0)
    assert suite.outcomes() == {"test_it[0]": "passed", "test_it[1]": "passed"}
    ran = sorted(path.name.split("-")[1:] for path in suite.root.glob("ran-*"))
    assert ["".join(each[:3]) for each in ran] == ["003", "011", "022", "103", "111", "122"]
    assert len({each[3] for each in ran[:3]}) == 1


def test_ranks_keep_one_order_and_their_fixtures_while_all_is_well(suite):
    conftest = (
        "import os\ndef pytest_collection_modifyitems(items):\n if os.environ['RANK'] == '1': items.reverse()"
    )
    tests = f"""{PLAIN}
@pytest.fixture(scope="module")
def seen(): return []
@pytest.mark.parametrize("case", range(3))
def test_it(case, seen): seen.append(case); assert seen == list(range(case + 1))
"""
    suite.define(tests, "ranks = 2", {"tests/conftest.py": conftest}).run().expect(0)


def test_a_rank_that_is_rerun_alone_leaves_no_pass(suite):
    tests = PLAIN + "seen = []\ndef test_it():\n seen.append(1)\n RANK or time.sleep(100)\n assert seen[1:]"
    suite.define(tests, "ranks = 2").run("--", "-p", "pytest_rerunfailures", "--reruns", "1").expect(1)
    assert "rank 1: it left the others waiting" in suite.text("test_it")


def test_skips_and_expected_failures_on_one_rank(suite, kind):
    tests = f"""{PLAIN}
def test_one_skips(): RANK or pytest.skip("not here")
def test_all_skip(): pytest.skip("nowhere")
@pytest.mark.xfail
def test_expected(): assert RANK == 0; time.sleep(100)
"""
    suite.define(tests, kind + "ranks = 2").run().expect(0)
    assert suite.outcomes() == {
        "test_one_skips": "passed",
        "test_all_skip": "skipped",
        "test_expected": "skipped",
    }


@pytest.mark.parametrize("keys", ["", FORKED, FRESH], ids=["together", "forked", "fresh"])
@pytest.mark.parametrize("file", ["conftest", "test_other"])
def test_a_rank_that_cannot_collect_does_not_leave_the_others_waiting(suite, keys, file):
    files = {f"tests/{file}.py": PLAIN + "assert not RANK, 'no import'\ntime.sleep(100)"}
    ran = suite.define("def test_it(): pass", keys + "\nranks = 2", files).run().expect(1)
    assert "no import" in ran.stdout


def test_a_test_that_one_rank_lacks_is_an_error(suite, kind):
    tests = PLAIN + "def test_both(): pass\nif not RANK:\n def test_first(): pass"
    suite.define(tests, kind + "ranks = 2").run().expect(1)
    assert suite.outcomes() == {"test_both": "passed", "test_first": "error"}


def test_a_test_that_only_a_later_rank_has_is_not_lost_in_silence(suite, kind):
    tests = PLAIN + "def test_both(): pass\nif RANK:\n def test_second(): assert False"
    assert "test_second" in suite.define(tests, kind + "ranks = 2").run().expect(1).stdout


def test_a_shared_teardown_on_one_rank_stays_red_through_retries(suite):
    tests = f"""{PLAIN}
@pytest.fixture(scope="module")
def shared():
    yield
    assert not RANK
def test_uses(shared): pass
def test_last(): pass
"""
    suite.define(tests, "ranks = 2\nretries = 1").run().expect(1)
    assert suite.outcomes() == {"test_uses": "passed", "test_last": "error", "shared teardown": "error"}


def test_isolated_ranks_work_where_collection_spoils_forking(suite):
    tests = PLAIN + SPOIL_FORKING + "def test_it(): assert threading.active_count() == 2"
    suite.define(tests, FORKED + "\nranks = 2\nworkers = 2").run().expect(0)


SESSION = """
@pytest.fixture(scope="session")
def shared():
    yield
    raise OSError("no teardown: Broken pipe")
def test_uses(shared): pass
"""


@pytest.mark.parametrize(
    "test",
    [
        "@pytest.mark.xfail\ndef test_b(): assert not RANK",
        "def test_b(): assert not RANK or os.path.exists('tried') or os.mkdir('tried')",
    ],
    ids=["expected", "flaky"],
)
def test_a_group_that_is_replaced_still_answers_for_its_teardowns(suite, test):
    suite.define(f"{PLAIN}{SESSION}{test}\ndef test_last(): pass", "ranks = 2\nretries = 1").run().expect(1)
    assert "no teardown" in suite.text("exit code")


def test_an_expected_failure_hides_no_error_that_reads_like_a_lost_peer(suite):
    tests = f"""{PLAIN}
@pytest.mark.xfail(RANK == 1, reason="")
def test_it():
    raise BrokenPipeError("Broken pipe")
"""
    suite.define(tests, "ranks = 2").run().expect(1)
    assert suite.text("test_it").startswith("rank 0: BrokenPipeError")


def test_an_expected_failure_on_one_rank_hides_no_later_failure_of_another(suite):
    tests = PLAIN + "@pytest.mark.xfail(RANK == 1, reason='')\ndef test_it(): RANK or time.sleep(3); 1 / 0"
    suite.define(tests, "ranks = 2").run().expect(1)
    assert suite.text("test_it").startswith("rank 0: ZeroDivisionError")


@pytest.fixture
def run_impatiently(suite, monkeypatch):
    """Run two ranks under a watch that takes tenths of a second in place of tens."""
    monkeypatch.setattr(waiting, "WINDOW_SECONDS", 0.6)

    def run(tests, **keys):
        suite.define(tests)
        run_directly(suite.root, {"ranks": 2, **keys})
        cases = suite.workspace.cases(suite.root / "test-reports/cell/s/junit.xml")
        return {case.get("name"): "".join(part.get("message", "") for part in case) for case in cases}

    return run


@pytest.mark.parametrize("isolate", [False, True])
def test_a_rank_that_waits_in_vain_in_a_collective_is_ended(gloo, run_impatiently, monkeypatch, isolate):
    monkeypatch.setattr(sys, "executable", gloo.command[-1])
    monkeypatch.setattr(waiting, "IDLE_SECONDS", 1)
    tests = f"""{HEADER}
def test_left_alone():
    if RANK == 0:
        dist.recv(torch.zeros(1), src=1)

def test_after():
    assert total() == 3
"""
    messages = run_impatiently(tests, isolate=isolate)
    ending = "reached its teardown" if isolate else "finished"
    assert messages["test_left_alone"].startswith(f"rank 1 had {ending}, but rank 0 still waited")
    assert messages["test_after"] == ""


@pytest.mark.parametrize(("limit", "keys"), [(300, {}), (0, {"test_timeout": 60})])
def test_a_slow_rank_is_named_and_left_to_finish(run_impatiently, monkeypatch, capfd, limit, keys):
    monkeypatch.setattr(waiting, "IDLE_SECONDS", limit)
    tests = f"""{PLAIN}
import socket, threading

def test_serves():
    if RANK == 0:
        with socket.create_server(("127.0.0.1", 0)) as server:
            threading.Timer(4, socket.create_connection, [server.getsockname()]).start()
            server.accept()
"""
    assert run_impatiently(tests, **keys) == {"test_serves": ""}
    assert "rank 1 had finished, but rank 0 still waited" in "".join(capfd.readouterr())


def test_a_rank_that_polls_for_ever_is_ended(run_impatiently, monkeypatch):
    monkeypatch.setattr(waiting, "IDLE_SECONDS", 1)
    tests = f"""{PLAIN}
def test_polls():
    if RANK == 1:
        pytest.skip("no second GPU")
    while not os.path.exists("sign"):
        time.sleep(0.1)
"""
    assert run_impatiently(tests)["test_polls"].startswith("rank 1 had skipped the test, but rank 0 still")
