"""What a run leaves behind neither hangs the next one, nor fills the disk, nor gives a secret away."""

import json

import pytest

from tests.core.runner.conftest import FORKED, Suite
from tests.core.runner.test_truth import stored
from tests.workspace import Workspace, finish, wait_until

BUILD = """
    import os, pathlib, time
    def build(seconds):  # as torch's FileBaton does
        default = os.environ["XDG_CACHE_HOME"] + "/torch_extensions/py311_cpu"
        lock = pathlib.Path(os.environ.get("TORCH_EXTENSIONS_DIR", default), "op", "lock")
        lock.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(lock, os.O_CREAT | os.O_EXCL)  # torch would wait here
        pathlib.Path("started").touch()
        time.sleep(seconds)
        os.close(descriptor)
        lock.unlink()
    def test_a(): build(int(os.environ.get("SLOW", 0)))
    def test_b(): build(0)
"""
SECRET = "hf_QWERTY/uiop+ASDFGHjkl0123456789"
WITH_SECRETS = '\n[tool.citasks]\nsecrets = ["TOKEN", "OTHER"]'


def start_until_started(suite, **env):
    child = suite.start(env=env)
    wait_until((suite.root / "started").exists)
    return child


def kill(suite, child):
    child.kill()
    finish(child, timeout=30)
    wait_until(lambda: not suite.processes(), timeout=10)


@pytest.fixture
def extensions(suite, tmp_path):
    suite.workspace.env.pop("TORCH_EXTENSIONS_DIR", None)
    suite.workspace.env["XDG_CACHE_HOME"] = str(tmp_path / "xdg")
    folder = tmp_path / "xdg/torch_extensions/py311_cpu/op"
    folder.mkdir(parents=True)
    return folder


@pytest.mark.parametrize("keys", ["", "env.TORCH_EXTENSIONS_DIR = 'own'"])
def test_the_lock_of_a_killed_build_is_removed_and_what_was_built_stays(suite, extensions, keys):
    (extensions / "op.so").touch()
    kill(suite, start_until_started(suite.define(BUILD, keys), SLOW="100"))
    assert "op/lock, which a killed build" in suite.run().expect(0).stdout
    assert (extensions / "op.so").exists()


def test_a_build_that_times_out_does_not_hold_up_the_next_test(suite, extensions, kind):
    suite.define(BUILD, kind + "test-timeout = 2").run(env={"SLOW": "100"}).expect(1)
    assert suite.outcomes() == {"test_a": "error", "test_b": "passed"}


OWN_FOLDER = """
    import os, pathlib, signal, time
    def build(then):  # as with `build_directory`
        folder = pathlib.Path(os.environ["BUILD"])
        folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(folder / "lock", os.O_CREAT | os.O_EXCL)
        (folder / "build.ninja").touch()
        then()
        os.close(descriptor)
        (folder / "lock").unlink()
    def test_a(): build(lambda: {ending})
    def test_b(): build(lambda: None)
"""


@pytest.mark.parametrize(
    ("folder", "ending"),
    [("src/ops/.build/op", "os.kill(os.getpid(), signal.SIGKILL)"), ("../elsewhere", "time.sleep(100)")],
    ids=["crash", "timeout outside the project"],
)
def test_a_dead_lock_in_a_build_directory_is_removed(suite, kind, folder, ending):
    suite.define(OWN_FOLDER.format(ending=ending), kind + "test-timeout = 2", {"other/lock": ""})
    suite.run(env={"BUILD": folder}).expect(1)
    assert suite.outcomes() == {"test_a": "error", "test_b": "passed"}
    assert (suite.root / "other/lock").exists()


def test_the_lock_of_a_live_build_stays_and_is_named(suite, extensions):
    with (extensions / "lock").open("x"):
        ran = suite.define("def test_it(): pass").run().expect(0)
    assert f"torch will wait for {extensions}/lock" in ran.stderr
    assert (extensions / "lock").exists()


def test_a_thread_or_child_that_outlives_the_verdict_is_ended_and_named_and_a_slow_end_is_not(
    suite, tmp_path
):
    thread = "threading.Thread(target=time.sleep, args=[900], name='prefetcher').start()"
    child = "multiprocessing.Process(target=time.sleep, args=[900], name='loader').start()"
    slow_report = {"tests/conftest.py": "import time\ndef pytest_terminal_summary(): time.sleep(22)"}
    cases = [
        (thread, "", {}, "waited for the thread 'prefetcher'"),
        (thread, FORKED, {}, "waited for the thread 'prefetcher'"),
        (child, "", {}, "waited for the process 'loader'"),
        ("atexit.register(time.sleep, 22)", "", {}, ""),
        ("pass", "", slow_report, ""),
    ]
    runs = []
    for number, (body, keys, files, words) in enumerate(cases):  # side by side, as each only waits
        each = Suite(Workspace(tmp_path / str(number), tmp_path / "tools").vendor())
        each.workspace.env = suite.workspace.env
        each.define(f"import atexit, multiprocessing, threading, time\ndef test_it(): {body}", keys, files)
        runs.append((each, each.start(), words))
    for each, run, words in runs:
        finish(run, timeout=90).expect(1 if words else 0)
        assert words in "".join(each.text(name) for name in each.outcomes())


def test_a_killed_runs_temporary_folders_go_with_the_next_run_and_a_live_runs_stay(suite, tmp_path):
    tests = """
        import os, time
        def test_it(tmp_path):
            if "HANG" in os.environ:
                (tmp_path / "big.ckpt").touch()
                open("started", "w").close()
                time.sleep(100)
    """
    temporary = tmp_path / "tmp"
    temporary.mkdir()
    suite.workspace.env |= {"TMPDIR": str(temporary), "TOKEN": SECRET}
    other = Suite(Workspace(tmp_path / "other", tmp_path / "tools").vendor())
    other.workspace.env = suite.workspace.env
    other.define(tests, FORKED + WITH_SECRETS)
    child = start_until_started(suite.define(tests, FORKED + WITH_SECRETS), HANG="1")
    live = set(temporary.glob("citasks-*"))
    other.run().expect(0)
    assert len(live) == 3  # of the recording, the suite and its worker
    assert set(temporary.glob("citasks-*")) == live
    kill(suite, child)
    assert list(temporary.rglob("big.ckpt"))
    other.run().expect(0)
    assert list(temporary.glob("citasks-*")) == []


SECRET_IDS = """
    import os, pathlib, time, pytest
    @pytest.mark.parametrize("token", [os.environ["TOKEN"], os.environ["OTHER"]])
    def test_load(token):
        saved = pathlib.Path("out", token + ".txt")
        saved.parent.mkdir(parents=True, exist_ok=True)
        saved.touch()
        if token == os.environ["OTHER"]:
            pathlib.Path("started").touch()
            time.sleep(int(os.environ.get("SLOW", 0)))
        assert token != os.environ["TOKEN"]
"""


def published(suite):
    return stored(suite) + "\n".join(map(str, (suite.root / "test-reports").rglob("*")))


def test_no_name_of_a_log_or_artifact_holds_a_secret_and_such_tests_stay_apart(suite, kind):
    suite.define(SECRET_IDS, kind + 'artifacts = "out"' + WITH_SECRETS)
    ran = suite.run(env={"TOKEN": SECRET, "OTHER": "ZXCVBNMzxcvbnm"}).expect(1)
    assert [part for part in ("QWERTY", "ASDFGH", "ZXCVBN") if part in published(suite) + ran.text] == []
    assert suite.outcomes() == {"test_load[***]": "failure", "test_load[***]-2": "passed"}
    assert len(list((suite.root / "test-reports").rglob("artifacts/out/masked*"))) == 2


def test_neither_a_killed_runs_journal_nor_its_recovery_holds_a_secret_id(suite, kind):
    suite.define(SECRET_IDS, kind + WITH_SECRETS)
    child = start_until_started(suite, TOKEN=SECRET, OTHER="ZXCVBNMzxcvbnm", SLOW="100")
    wait_until(lambda: b"test_load" in next(suite.root.glob("test-reports/*/s/journal.jsonl")).read_bytes())
    kill(suite, child)
    before = published(suite)
    assert suite.workspace.nox("-s", "report").code == 1
    assert "test_load[***]" in before
    assert [part for part in ("QWERTY", "ZXCVBN") if part in before + published(suite)] == []


CASE = {"classname": "a", "name": "b", "outcome": "passed"}
START = {"event": "start", "test": "t", "pid": 1, "target": "", "file": "", "line": 0, "uncaptured": True}
GARBAGE = [b"\0\0\0", b"\xff\xfe{", b"[" * 100_000, b"null", b"3", b"[]", b'"plan"', b"{}"]
WRONG_SHAPES = {
    "journal.jsonl": [
        *({"plan": plan} for plan in (3, [3], [[]], "text")),
        *({"case": case} for case in (3, {}, [1])),
        *(
            {"case": CASE | {key: value}}
            for key in (*CASE, "seconds", "attempts", "line")
            for value in (None, [1])
        ),
    ],
    "running/*/events": [
        *(START | {key: []} for key in ("test", "pid", "file", "line")),
        {"event": "start"},
        {"event": "collected", "targets": 3},
        {"event": "problem", "name": 1, "message": 2, "detail": 3},
    ],
}


@pytest.mark.parametrize(
    ("file", "name", "words"),
    [
        ("journal.jsonl", "journal", "the journal is damaged: 27 of its lines"),
        ("running/*/events", "events", "the events that pytest wrote are damaged"),
    ],
)
def test_damage_is_an_error_case_and_the_rest_is_recovered(suite, file, name, words):
    tests = "import time\ndef test_a(): pass\ndef test_b(): open('started', 'w'); time.sleep(100)"
    kill(suite, start_until_started(suite.define(tests)))
    (path,) = suite.root.glob(f"test-reports/*/s/{file}")
    lines = [*GARBAGE, *(json.dumps(entry).encode() for entry in WRONG_SHAPES[file])]
    path.write_bytes(b"\n".join([*lines, path.read_bytes()]))
    assert "Traceback" not in suite.workspace.nox("-s", "report").expect(1).text
    assert suite.outcomes().items() >= {"test_a": "passed", "test_b": "error", name: "error"}.items()
    assert words in suite.text(name)
