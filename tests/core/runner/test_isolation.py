import json
import subprocess

import pytest

from citasks.core.runner.worker_resources import THREAD_VARIABLES
from tests.core.runner.conftest import FORKED, FRESH
from tests.core.runner.direct import run_directly
from tests.workspace import finish, wait_until

SPOIL_FORKING = (
    "import threading, time\nthreading.Thread(target=time.sleep, args=[99], daemon=True).start()\n"
)


@pytest.fixture(params=["collected", "imported", "fresh"])
def isolated_suite(request, suite):
    """Defines the suite for one of the three ways to start a test, runs it, and checks that it was used."""
    keys, conftest, words = {
        "collected": (FORKED, "", "forked from a process that has collected"),
        "imported": (FORKED, SPOIL_FORKING, "only imported libraries: after collection, a thread is running"),
        "fresh": (FRESH, "", "starts a new interpreter"),
    }[request.param]

    def run(tests, more_keys="", code=0):
        ran = suite.define(tests, f"{keys}\n{more_keys}", {"tests/conftest.py": conftest}).run().expect(code)
        assert words in ran.stdout
        return ran

    return run


def test_no_state_passes_from_one_test_to_the_next(suite, isolated_suite):
    isolated_suite("""
        import os, pickle, random, tempfile, pytest
        seen = []
        source = open(__file__)
        random.seed(7)
        shared = tempfile.TemporaryDirectory()

        @pytest.fixture(scope="session")
        def session_list(): return []

        @pytest.mark.parametrize("number", range(3))
        def test_it(number, session_list, tmp_path):
            assert (seen, session_list, os.environ.get("TOUCHED")) == ([], [], None)
            assert random.random() == random.Random(7).random()
            assert "source" in source.read() and pickle.dumps(random.seed)
            assert os.path.isdir(shared.name) and os.listdir(tmp_path) == []
            seen.append(1), session_list.append(1), (tmp_path / "x").touch()
            os.environ["TOUCHED"] = "1"
            os.chdir("/")
    """)
    assert list(suite.outcomes().values()) == ["passed"] * 3


def test_awkward_ids_run_once_each(suite, isolated_suite):
    isolated_suite("""
        import pytest
        @pytest.mark.parametrize("text", ["a b", "x[0]", "'q\\"", "a::b", "a::c", "größe", "-k", "$X;", ""])
        def test_it(text):
            with open("ran", "a", encoding="utf-8") as file: file.write(text + "\\n")
        def test_naïve(): pass
    """)
    assert list(suite.outcomes().values()) == ["passed"] * 10
    assert len(set(lines := (suite.root / "ran").read_text().splitlines())) == len(lines) == 9


def test_a_leaked_daemon_is_ended_before_the_next_test_and_reported(suite, isolated_suite):
    with subprocess.Popen(["sleep", "100"]) as bystander:
        ran = isolated_suite("""
            import os, subprocess
            def test_leak():
                os.system("setsid sh -c 'trap \\"\\" TERM; echo $$ > pid; exec sleep 77' &")
            def test_next():
                assert not os.path.exists("/proc/" + open("pid").read().strip())
        """)
        assert bystander.poll() is None
        bystander.kill()
    assert "test_leak leaked" in ran.stderr
    assert "sleep 77" in suite.text("test_leak")


def test_torchs_shared_memory_manager_may_finish_its_clean_up(suite):
    tests = """
        import subprocess
        def test_it(): subprocess.Popen(["torch_shm_manager", "-c", "sleep 1; touch freed"], executable="sh")
    """
    assert "leaked" not in suite.define(tests, FORKED).run().expect(0).text
    assert (suite.root / "freed").exists()


def test_ranks_that_rerun_argv_run_one_test_and_leave_one_case(suite, isolated_suite):
    isolated_suite(
        """
        import os, subprocess, sys, time, pytest
        def start_rank():
            command = [sys.executable, "-m", sys.modules["__main__"].__spec__.name, *sys.argv[1:]]
            return subprocess.Popen(command, env={**os.environ, "RANK": "1"})

        @pytest.mark.parametrize("case", ["a::b", "c"])
        def test_ranks(case):
            with open("ran", "a") as file: file.write(case + os.environ.get("RANK", "0") + " ")
            assert "RANK" in os.environ or start_rank().wait() == 0

        def test_unwatched_rank_fails():
            if "RANK" in os.environ:
                open("met", "w").close()
                time.sleep(1)
                raise ValueError("only in rank 1")
            start_rank()
            while not os.path.exists("met"): time.sleep(0.01)
        """,
        code=1,
    )
    assert sorted((suite.root / "ran").read_text().split()) == ["a::b0", "a::b1", "c0", "c1"]
    assert suite.outcomes() == {
        "test_ranks[a::b]": "passed",
        "test_ranks[c]": "passed",
        "test_unwatched_rank_fails": "failure",
    }
    assert "only in rank 1" in suite.text("test_unwatched_rank_fails")


def test_live_workers_have_their_own_ports(suite, isolated_suite):
    isolated_suite(
        """
        import glob, os, socket, time, pytest
        @pytest.mark.parametrize("number", range(2))
        def test_it(number, tmp_path):
            with socket.socket() as server:
                server.bind(("127.0.0.1", int(os.environ["MASTER_PORT"])))
                open(f"bound-{number}", "w").close()
                while len(glob.glob("bound-*")) < 2: time.sleep(0.01)
            assert tmp_path.exists()
        """,
        "workers = 2\ntest-timeout = 30\nenv.PYTEST_ADDOPTS = '--basetemp=shared'",
    )


@pytest.mark.parametrize(("workers", "threads"), [(2, 6), (3, 4)])
def test_workers_share_the_cores(suite, monkeypatch, workers, threads):
    """The count of cores stands in for a larger host."""
    monkeypatch.setattr("citasks.core.runner.worker_resources.usable_cores", lambda: 12)
    monkeypatch.setattr("citasks.core.runner.worker_resources.visible_cores", lambda: 12)
    for name in THREAD_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    tests = f"""
        import os

        def test_it():
            assert os.environ["OMP_NUM_THREADS"] == os.environ["MKL_NUM_THREADS"] == "{threads}"
    """
    result = run_directly(suite.define(tests).root, {"isolate": True, "workers": workers})
    assert (result.counts.passed, result.counts.ok) == (1, True)


def test_a_test_that_kills_its_parent_does_not_stop_the_suite(suite):
    tests = "import os, time\ndef test_a(): os.kill(os.getppid(), 9); time.sleep(50)\ndef test_b(): pass"
    suite.define(tests, FORKED).run().expect(1)
    assert suite.outcomes() == {"test_a": "error", "test_b": "passed"}


def test_the_longest_test_of_the_last_run_goes_first(suite):
    tests = "import time\ndef test_quick(): pass\ndef test_slow(): time.sleep(0.3)"
    suite.define(tests, FORKED).run().expect(0)
    ran = suite.run().expect(0)
    assert ran.stdout.index("test_slow") < ran.stdout.index("test_quick")


def test_each_test_has_a_log_of_its_own(suite):
    suite.define("def test_a(): print('from a')\ndef test_b(): print('from b')", FORKED).run().expect(0)
    logs = sorted((suite.root / "test-reports/suite-s/s/logs").iterdir())
    assert [("from a" in log.read_text(), "from b" in log.read_text()) for log in logs] == [(1, 0), (0, 1)]


SPECIAL = """
    import os, pytest
    off = os.environ.get("SPECIAL") != "1"
    def test_plain(): pass
    @pytest.mark.special
    def test_marked(): pass
    @pytest.mark.skipif(off, reason="standalone", standalone=True)
    def test_keyword(): pass
    @pytest.mark.skipif(False, reason="", standalone=False)
    def test_keyword_off(): pass
    @pytest.mark.parametrize("case", [1, 2])
    @pytest.mark.skipif(off, reason="Requires: [Special execution]" if off else "Requires: []")
    def test_reason(case): pass
"""


@pytest.mark.parametrize(
    ("select", "expected"),
    [
        ('marker = "special"', ["test_marked"]),
        ('skipif-keyword = "standalone"', ["test_keyword"]),
        ('skipif-reason = "Special execution"', ["test_reason[1]", "test_reason[2]"]),
    ],
)
def test_select_finds_special_tests(suite, kind, select, expected):
    suite.define(SPECIAL, kind + f'select = {{ {select} }}\nenv = {{ SPECIAL = "1" }}').run().expect(0)
    assert suite.outcomes() == dict.fromkeys(expected, "passed")


def test_skip_shows_its_exceptions_and_warns_of_an_idle_rule(suite, mode):
    tests = "def test_a(): assert False\ndef test_ab(): pass"
    ran = suite.define(tests, mode + 'skip = ["test_a", "test_gone"]').run().expect(0)
    assert suite.outcomes() == {"test_a": "skipped", "test_ab": "passed"}
    assert "'test_gone', which names no test" in ran.stderr


NVIDIA_SMI = """
    import sys
    known = {"index": "{0}", "uuid": "GPU-{0}{0}{0}{0}", "name": "Tesla", "compute_cap": "8.0", "driver_version": "580.1"}
    query = next((word for word in sys.argv if word.startswith("--query-gpu=")), "")
    for index in range(4) if query else ():
        print(", ".join(known.get(field, "0").format(index) for field in query[12:].split(",")))
"""  # noqa: E501


def test_shards_run_every_test_once_and_an_idle_shard_passes(suite, kind):
    suite.define("def test_a(): pass\ndef test_b(): pass", kind)
    for index in (1, 2, 3):
        suite.run("--shard", f"{index}/3").expect(0)
    suite.workspace.invoke("merge-reports").expect(0)
    assert suite.outcomes() == {"test_a": "passed", "test_b": "passed"}


def test_shards_are_balanced_by_the_committed_durations(suite):
    seconds = {
        f"tests/test_it.py::test_{name}": time for name, time in zip("abcd", [1, 1, 9, 1], strict=True)
    }
    durations = json.dumps({"format": 1, "cells": {"suite-s": {"s": seconds}}})
    tests = "\n".join(f"def test_{name}(): pass" for name in "abcd")
    suite.define(tests, files={".citasks-durations.json": durations}).run("--shard", "1/2").expect(0)
    assert suite.workspace.outcomes("test-reports/suite-s-shard-1-of-2/s/junit.xml") == [("test_c", "passed")]


def test_a_signal_does_not_wait_for_a_rank_that_outlives_its_test(suite):
    tests = """
        import os, subprocess, sys, time
        def test_it():
            if "RANK_0" in os.environ:
                open("met", "w").close()
                while os.getppid() == int(os.environ["RANK_0"]): time.sleep(0.01)
                open("alone", "w").close()
                time.sleep(100)
            os.environ["RANK_0"] = str(os.getpid())
            subprocess.Popen([sys.executable, "-m", "pytest", *sys.argv[1:]])
            while not os.path.exists("met"): time.sleep(0.01)
    """
    child = suite.define(tests, FRESH).start()
    wait_until((suite.root / "alone").exists)
    child.terminate()
    finish(child, timeout=30).expect(143)
    assert suite.processes() == []


def test_a_test_has_the_usual_rate_of_garbage_collection(suite, kind):
    tests = """
        import gc, subprocess, sys

        def test_it():
            command = [sys.executable, "-c", "import gc; print(gc.get_threshold())"]
            assert subprocess.check_output(command, text=True).strip() == str(gc.get_threshold())
    """
    suite.define(tests, kind + "workers = 2").run().expect(0)
