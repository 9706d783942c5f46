"""One project, from `init` to the merged report, gives the same results on each system."""

import functools
import hashlib
import shutil
import threading
import xml.etree.ElementTree as ET
import zipfile
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.hosts.hosts import Project, outcome

PROJECT = """
    [build-system]
    requires = ["setuptools"]
    build-backend = "setuptools.build_meta"

    [project]
    name = "pkg"
    version = "1"
    description = "Déjà vu ✓"

    [tool.setuptools]
    packages = ["pkg"]
"""
TABLE = """
    [tool.citasks]
    package = "pkg"
    matrix = {{ python = "{series}", os = ["linux", "linux-arm", "macos", "windows"] }}
    data.weights = {{ url = "{url}", sha256 = "{digest}", into = "weights" }}

    [tool.citasks.suites]
    shared = {{ pytest = "tests/shared", data = "weights", retries = 1 }}
    isolated = {{ pytest = "tests/isolated", isolate = true, workers = 2, coverage = true }}
    hang = {{ pytest = "tests/test_hang.py::test_timeout_shared", test-timeout = 4 }}
    hang-alone = {{ pytest = "tests/test_hang.py::test_timeout_isolated", isolate = true, test-timeout = 4 }}
    workers = {{ pytest = "tests/workers", workers = 2, coverage = true }}
    ranks = {{ pytest = "tests/ranks", ranks = 2 }}
    command = {{ command = ["python", "-c", "print('é ✓'); raise SystemExit(3)"] }}
"""
MISHAPS = """
    import faulthandler, subprocess, sys

    def test_crash_{0}():
        print("before the crash ✓")
        if sys.platform == "win32":
            faulthandler._raise_exception(0xC0000005)
        faulthandler._sigsegv()

    def test_leak_{0}():
        subprocess.Popen([sys.executable, "-c", "import time; time.sleep(601)"], start_new_session=True)
"""
FILES = {
    "pkg/__init__.py": "def double(x):\n    return 2 * x\n\ndef unused():\n    return 0\n",
    "tests/shared/test_a_mishaps.py": MISHAPS.format("shared"),
    "tests/shared/déjà vu/test_b.py": """
        import os, pathlib, subprocess, sys, pkg, pytest

        def test_wheel():
            assert pkg.double(2) == 4 and "site-packages" in pkg.__file__
            child = subprocess.check_output([sys.executable, "-c", "import pkg; print(ascii(pkg.__file__))"])
            assert b"site-packages" in child

        def test_download():
            assert pathlib.Path("weights/é/model.txt").read_bytes() == b"1\\n2"

        def test_flaky():
            os.environ["TRIES"] = os.environ.get("TRIES", "") + "x"
            assert os.environ["TRIES"] == "xx"

        @pytest.mark.parametrize("text", ['a<b>: "c"|$d?*'])
        def test_failure(text):
            print("déjà ✓")
            assert text == "é ✓"
    """,
    "tests/isolated/test_c_mishaps.py": MISHAPS.format("isolated"),
    "tests/isolated/test_d.py": """
        import sys, pytest

        @pytest.mark.parametrize("name", ["con", "a/b:c"])
        def test_alone(name, tmp_path):
            assert not hasattr(sys, "was_used")
            sys.was_used = True
    """,
    "tests/test_hang.py": """
        import time

        def test_timeout_shared():
            time.sleep(600)

        def test_timeout_isolated():
            time.sleep(600)
    """,
    "tests/workers/test_e.py": """
        import pkg, pytest

        @pytest.mark.parametrize("number", [1, 2])
        def test_worker(number, worker_id):
            assert worker_id in ("gw0", "gw1") and pkg.double(number)
    """,
    "tests/ranks/test_f.py": """
        import os

        def test_all_ranks():
            assert os.environ["WORLD_SIZE"] == "2"

        def test_one_rank():
            assert os.environ["RANK"] == "0"
    """,
}
FAILURE = 'test_failure[a<b>: "c"|$d?*]'
OUTCOMES = {
    **{f"test_crash_{suite}": "error" for suite in ("shared", "isolated")},
    **{f"test_timeout_{suite}": "error" for suite in ("shared", "isolated")},
    **{f"test_leak_{suite}": "passed" for suite in ("shared", "isolated")},
    **dict.fromkeys(["test_wheel", "test_download", "test_flaky", "test_all_ranks"], "passed"),
    **dict.fromkeys(["test_alone[con]", "test_alone[a/b:c]", "test_worker[1]", "test_worker[2]"], "passed"),
    **dict.fromkeys([FAILURE, "test_one_rank", "command"], "failure"),
}


@pytest.fixture(scope="module")
def download(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    with zipfile.ZipFile(folder / "weights.zip", "w") as archive:
        archive.writestr("é/model.txt", "1\n2")
    handler = functools.partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield {
            "url": f"http://127.0.0.1:{server.server_port}/weights.zip",
            "digest": hashlib.sha256((folder / "weights.zip").read_bytes()).hexdigest(),
        }
        server.shutdown()


@pytest.fixture(scope="module")
def run_on(tmp_path_factory, download):
    """Run the project on a host, once. Returns the project, and what was printed."""
    runs = {}

    def run(host):
        if host.name not in runs:
            project = Project(host, tmp_path_factory.mktemp("cell"))
            project.write({**FILES, "pyproject.toml": PROJECT})
            project.python(host.source, "init")
            assert 'package = "pkg"' in (project.root / "pyproject.toml").read_text("utf-8")
            table = TABLE.format(series=host.series, **download)
            project.write({"pyproject.toml": PROJECT + table})
            runs[host.name] = project, project.citasks("nox", code=1)
        return runs[host.name]

    return run


@pytest.fixture
def project(run_on, host):
    return run_on(host)[0]


@pytest.fixture
def log(run_on, host):
    return run_on(host)[1]


def test_each_test_has_its_outcome(project):
    assert {name: outcome(case) for name, case in project.read_cases().items()} == OUTCOMES
    assert project.read_json("test-reports/summary.json")["counts"]["flaky"] == 1


@pytest.mark.parametrize("suite", ["shared", "isolated"])
def test_a_crash_and_a_timeout_are_named_with_their_stacks(project, host, suite):
    crash, timeout = (project.read_cases()[f"test_{kind}_{suite}"] for kind in ("crash", "timeout"))
    cause = "an access violation (0xC0000005)" if host.name == "windows" else "SIGSEGV"
    assert cause in crash.find("error").get("message")
    assert "timed out after 4 s" in timeout.find("error").get("message")
    for case in (crash, timeout):
        assert f"in {case.get('name')}" in "".join(case.itertext())
    assert "before the crash ✓" in "".join(crash.itertext())


def test_a_leaked_child_is_named_and_ended(project, log):
    assert log.count("time.sleep(601)") >= 2, log
    assert not project.list_processes()


def test_text_arrives_whole(project, log):
    cases = project.read_cases()
    assert "déjà ✓" in "".join(cases[FAILURE].itertext())
    assert "é ✓" in "".join(cases["command"].itertext())
    assert "\ufffd" not in log and "déjà vu" in log


def test_only_linux_forks(host, log):
    assert ("citasks does not fork on" in log) == (host.name in ("macos", "windows"))


def test_a_rerun_command_is_spelled_for_the_shell(host, log):
    test = f"tests/shared/déjà vu/test_b.py::{FAILURE}"
    python = "python" if host.name == "windows" else "python3"
    assert f"{python} -m citasks nox -s py{host.series}-" in log and f"'{test}'" in log


def test_the_report_merges_with_this_machines(run_on, own, host, project, tmp_path):
    merging = Project(own, tmp_path)
    shutil.copytree(
        project.root, merging.root, dirs_exist_ok=True, ignore=shutil.ignore_patterns("test-reports")
    )
    for name, tested in {own.name: run_on(own)[0], host.name: project}.items():
        shutil.copytree(tested.root / "test-reports", tmp_path / "reports" / name)
    merging.citasks("merge-reports", "--expect-all", "--source", tmp_path / "reports", code=1)
    summary = merging.read_json("test-reports/summary.json")
    ran = len({own.name, host.name})
    gaps = [failure["message"] for failure in summary["failures"] if not failure["test_id"]]
    assert len(gaps) == 4 - ran and all("left no report" in gap for gap in gaps)
    assert summary["counts"]["total"] == len(OUTCOMES) * ran + len(gaps)
    for suites in merging.read_json("test-reports/durations.json")["cells"].values():
        assert f"tests/shared/déjà vu/test_b.py::{FAILURE}" in suites["shared"]
    (covered,) = ET.parse(merging.root / "test-reports/coverage.xml").iter("class")
    assert (covered.get("filename"), covered.get("line-rate")) == ("pkg/__init__.py", "0.75")
    assert host.name in (merging.root / "test-reports/index.html").read_text("utf-8")
