import subprocess
import sys
import textwrap
from collections import Counter

import psutil
import pytest

from tests.workspace import BIN, need_python, wait_until

TOGETHER, FORKED, FRESH = "", "isolate = true", 'isolate = true\nstart = "fresh"'


def logging_module(name, body="", seconds=0):
    """A module that notes each of its imports, for `Suite.take_imports`."""
    log = f"import time\nwith open('imports', 'a') as log: log.write('{name} ')\ntime.sleep({seconds})\n"
    return log + body


class Suite:
    """A project with one suite, `s`, run by `invoke run-suite`."""

    def __init__(self, workspace):
        self.workspace = workspace
        self.root = workspace.root
        self.command = [BIN / "invoke", "run-suite", "s", "--python", sys.executable]

    def define(self, tests, keys="", files=None, base='pytest = ["tests"]'):
        self.workspace.configure(f"[tool.citasks.suites.s]\n{base}\n{textwrap.dedent(keys)}")
        self.workspace.write({"tests/test_it.py": tests, **(files or {})})
        return self

    def run(self, *arguments, **options):
        return self.workspace.run(*self.command, *arguments, **options)

    def start(self, *arguments, **options):
        return self.workspace.start(*self.command, *arguments, **options)

    def outcomes(self):
        pairs = self.workspace.outcomes()
        assert len(dict(pairs)) == len(pairs), pairs
        return dict(pairs)

    def text(self, name):
        """All that the report says about a case."""
        (case,) = (case for case in self.workspace.cases() if case.get("name") == name)
        return "\n".join([*(part.get("message", "") for part in case), *case.itertext()])

    def take_imports(self):
        log = self.root / "imports"
        counts = Counter(log.read_text().split() if log.exists() else ())
        log.unlink(missing_ok=True)
        return dict(counts)

    def processes(self):
        """Every process of this test's runs, however it was detached."""
        found = []
        for process in psutil.process_iter(["environ", "status"]):
            ours = (process.info["environ"] or {}).get("PROJECT_UNDER_TEST") == str(self.root)
            if ours and process.info["status"] != psutil.STATUS_ZOMBIE:
                found.append(process)
        return found


@pytest.fixture
def suite(workspace, tmp_path_factory):
    workspace.env["TMPDIR"] = str(tmp_path_factory.mktemp("t"))  # out of reach of other runs' sweeps
    workspace.env["PROJECT_UNDER_TEST"] = str(workspace.root)
    workspace.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # for speed; a test names the plugins it is about
    suite = Suite(workspace)
    yield suite
    wait_until(lambda: not suite.processes(), timeout=5)


@pytest.fixture(scope="session")
def oldest_python(tmp_path_factory):
    """The oldest that a cell may have: Python 3.6 with pytest 6."""
    home = tmp_path_factory.mktemp("oldest")
    subprocess.run([BIN / "uv", "venv", "-q", "-p", need_python("3.6"), home], check=True)
    packages = ["pytest==6.0.*", "pytest-forked", "coverage"]
    subprocess.run([BIN / "uv", "pip", "install", "-q", "-p", home, *packages], check=True)
    return home / "bin/python"


@pytest.fixture(params=[TOGETHER, FORKED, FRESH], ids=["together", "forked", "fresh"])
def mode(request):
    return request.param + "\n"


@pytest.fixture(params=[TOGETHER, FORKED], ids=["together", "isolated"])
def kind(request):
    """For what does not depend on how an isolated test starts."""
    return request.param + "\n"
