"""Plugins may rerun a test, run it in several processes, or say how it ran. The report follows them."""

import json

import pytest

from citasks.core.base.cores import usable_cores
from citasks.core.runner.worker_resources import THREAD_VARIABLES

THIRD_TIME = """
    tries = []
    def test_it():
        tries.append(1)
        assert len(tries) == 3, f"run {len(tries)}"
    def test_hopeless(): assert False
"""
RERUNS_THE_PROTOCOL = """
    from _pytest.runner import runtestprotocol
    def pytest_runtest_protocol(item, nextitem):
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        for _ in range(3):
            reports = runtestprotocol(item, log=False, nextitem=nextitem)
            if all(report.passed for report in reports):
                break
        for report in reports:
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True
"""
RERUNS_THE_CALL = """
    import pytest
    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(item, call):
        report = (yield).get_result()
        if call.when == "call" and report.failed:
            report.outcome = "once more"
            item.ihook.pytest_runtest_logreport(report=report)
            for _ in range(2):
                again = pytest.CallInfo.from_call(lambda: item.ihook.pytest_runtest_call(item=item), "call")
            report.outcome = "failed" if again.excinfo else "passed"
"""
EACH = 'pytest = "tests -p xdist.plugin --dist=each --tx 2*popen"'
MEETING = """
    import os, pathlib, time, pytest
    def meet(name, worker):
        pathlib.Path(f"{name}-{worker}").touch()
        while len(list(pathlib.Path().glob(f"{name}-*"))) < 2:
            time.sleep(0.02)
"""


@pytest.mark.parametrize("plugin", [RERUNS_THE_PROTOCOL, RERUNS_THE_CALL], ids=["protocol", "call"])
@pytest.mark.parametrize("keys", ["", "retries = 1", "isolate = true", "workers = 2"])
def test_any_plugins_reruns_count_as_attempts(suite, plugin, keys):
    suite.define(THIRD_TIME, keys, {"tests/conftest.py": plugin}).run().expect(1)
    assert suite.outcomes() == {"test_it": "passed", "test_hopeless": "failure"}
    (case,) = (case for case in suite.workspace.cases() if case.get("name") == "test_it")
    messages = [attempt.get("message") for attempt in case.findall("flakyFailure")]
    assert messages == ["AssertionError: run 1", "AssertionError: run 2"]


def test_a_test_that_every_worker_runs_at_once_counts_once(suite):
    tests = """
    def test_good(worker_id, record_property):
        meet("good", worker_id)
        record_property("worker", worker_id)
    def test_half_skipped(worker_id):
        meet("skip", worker_id)
        if worker_id == "gw0":
            pytest.skip()
        time.sleep(0.2)
    """
    suite.define(MEETING + tests, base=EACH).run().expect(0)
    assert suite.outcomes() == {"test_good": "passed", "test_half_skipped": "passed"}
    assert not [case for case in suite.workspace.cases() if case.find("flakyFailure") is not None]
    assert sorted(suite.text("test_good").split()[1::2]) == ["worker=gw0", "worker=gw1"]


def test_a_failure_on_one_worker_stands_whenever_it_comes(suite):
    tests = """
    @pytest.mark.parametrize("slow", ["gw0", "gw1"])
    def test_split(worker_id, slow):
        meet(slow, worker_id)
        time.sleep(0.3 * (worker_id == slow))
        assert worker_id != "gw0", "lopsided"
    def test_crash(worker_id):
        meet("crash", worker_id)
        if worker_id == "gw0":
            os._exit(1)
    """
    suite.define(MEETING + tests, base=EACH).run().expect(1)
    assert suite.outcomes() == {
        "test_split[gw0]": "failure",
        "test_split[gw1]": "failure",
        "test_crash": "error",
    }
    assert all(
        [part.tag for part in case] in (["failure"], ["error"], ["error", "system-out"])
        for case in suite.workspace.cases()
    )
    assert "lopsided" in suite.text("test_split[gw0]")
    assert "lopsided" in suite.text("test_split[gw1]")


@pytest.mark.parametrize(
    "keys", ["isolate = true\nworkers = 2", "isolate = true\nstart = 'fresh'", "ranks = 2", "workers = 2"]
)
def test_a_failed_test_has_the_header_of_its_own_process(suite, keys):
    plugin = """
        import os
        SEED = os.urandom(8).hex()
        def pytest_report_header(start_path): return [f"seed {SEED}"]
    """
    conftest = """
        def pytest_report_header(config):
            open("asked", "w").close()
            return "device: none"
    """
    tests = """
        import os, seeding
        def test_good(): assert not os.path.exists("asked") or os.getenv("MAY_BE_ASKED")
        def test_wrong(): assert False, f"drew {seeding.SEED}"
        def test_crash():
            print(f"drew {seeding.SEED}", flush=True)
            os._exit(1)
    """
    files = {"seeding.py": plugin, "tests/conftest.py": conftest}
    suite.define(tests, keys, files, base='pytest = "tests -p seeding"')
    suite.run(env={"MAY_BE_ASKED": "1" if "workers" in keys else ""}).expect(1)
    assert suite.outcomes()["test_good"] == "passed"
    assert "seed" not in suite.text("test_good")
    assert "device: none" in suite.text("test_wrong")
    for test in ("test_wrong", "test_crash"):
        text = suite.text(test)
        assert f"seed {text.rpartition('drew ')[2][:16]}" in text


@pytest.mark.parametrize(
    ("keys", "conftest", "expected"),
    [
        ("", "", [str(usable_cores() // 2 or 1)] * 3),
        ("env.OMP_NUM_THREADS = '7'", "", ["7", None, None]),
        ("", "import os\nos.environ['OMP_NUM_THREADS'] = '7'", ["7"]),
    ],
    ids=["shared", "configured", "conftest"],
)
def test_xdists_workers_share_the_cores(suite, keys, conftest, expected):
    tests = f"""
        import json, os
        SEEN = json.dumps([os.getenv(name) for name in {THREAD_VARIABLES}])
        def test_it(): print(SEEN)
    """
    for name in THREAD_VARIABLES:
        suite.workspace.env.pop(name, None)
    base = 'pytest = "tests -p xdist.plugin -n 2"'
    suite.define(tests, keys, {"tests/conftest.py": conftest}, base).run().expect(0)
    assert json.loads(suite.text("test_it"))[: len(expected)] == expected
