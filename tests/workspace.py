"""A throwaway project that vendors citasks, driven through the real nox and invoke."""

import functools
import os
import re
import shutil
import subprocess
import sys
import textwrap
import time
import xml.etree.ElementTree as ET
from dataclasses import dataclass
from pathlib import Path

import pytest

from citasks.core.base.errors import CitasksError
from citasks.core.environment.interpreters import find
from tests.forkserver import ForkServer

REPOSITORY = Path(__file__).parent.parent
BIN = Path(sys.executable).parent
OWN_VARIABLES = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
# A traceback exits with 1, as an expected error does, so only its frames tell the two apart.
OWN_FRAME = re.compile(r'File "(.*/)?citasks/[^"]+\.py", line \d+, in ')

NOXFILE = """\
import sys
from pathlib import Path
sys.path.insert(0, str(Path(__file__).parent))
from citasks.sessions import register
register(Path(__file__).parent)
"""
TASKS = """\
from pathlib import Path
from citasks.tasks import namespace
ns = namespace(Path(__file__).parent)
"""


@dataclass
class Ran:
    code: int
    stdout: str
    stderr: str

    @property
    def text(self):
        return self.stdout + self.stderr

    def expect(self, code):
        assert self.code == code, self.text
        return self


class Workspace:
    def __init__(self, root, tools):
        self.root = root
        self.tools = tools
        self.env = {**os.environ, "PATH": os.pathsep.join([str(tools), str(BIN), os.environ["PATH"]])}
        root.mkdir(parents=True, exist_ok=True)
        tools.mkdir(parents=True, exist_ok=True)

    def vendor(self):
        (self.root / "citasks").symlink_to(REPOSITORY / "citasks")
        self.write({"noxfile.py": NOXFILE, "tasks.py": TASKS})
        return self

    def write(self, files):
        for name, content in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())

    def configure(self, toml):
        self.write({"pyproject.toml": toml})

    def stand_in(self, name, source):
        """Put a Python script on PATH, in place of a tool whose hardware is absent."""
        path = self.tools / name
        path.write_text(f"#!{sys.executable}\n{textwrap.dedent(source)}")
        path.chmod(0o755)

    def start(self, *arguments, env=None, **options):
        return subprocess.Popen(
            list(map(str, arguments)),
            cwd=self.root,
            env={**self.env, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            **options,
        )

    def run(self, *arguments, env=None, timeout=300, **options):
        """Run a command to its end. Where it makes no difference, nox and invoke start as forks."""
        variables = {**self.env, **(env or {})}
        script = None if options else self._forkable_script(arguments)
        if not (script and fork_server().can_run(variables)):
            return finish(self.start(*arguments, env=env, **options), timeout)
        try:
            ran = fork_server().run(list(map(str, script)), self.root, variables, timeout)
        except subprocess.TimeoutExpired as error:
            pytest.fail(f"still running after {timeout} s:\n{error.stdout}{error.stderr}")
        return _without_traceback(Ran(ran.returncode, ran.stdout, ran.stderr))

    def _forkable_script(self, arguments):
        """The script that a command runs, with its arguments, if it uses this repository's citasks."""
        if arguments[:3] == (sys.executable, REPOSITORY / "citasks", "init"):
            return arguments[1:]
        uses_ours = (self.root / "citasks").resolve() == (REPOSITORY / "citasks").resolve()
        return arguments if uses_ours and arguments[0] in (BIN / "nox", BIN / "invoke") else None

    def invoke(self, *arguments, **options):
        return self.run(BIN / "invoke", *arguments, **options)

    def nox(self, *arguments, **options):
        return self.run(BIN / "nox", *arguments, **options)

    def cases(self, report="test-reports/junit.xml"):
        return list(ET.parse(self.root / report).iter("testcase"))

    def outcomes(self, report="test-reports/junit.xml"):
        """Sorted (name, outcome) pairs; a list, so that a doubled test shows."""
        return sorted((case.get("name"), outcome(case)) for case in self.cases(report))


def finish(child, timeout=300):
    try:
        stdout, stderr = child.communicate(timeout=timeout)
    except subprocess.TimeoutExpired:
        child.kill()
        pytest.fail(f"still running after {timeout} s:\n{child.communicate()}")
    return _without_traceback(Ran(child.returncode, stdout, stderr))


def _without_traceback(ran):
    assert not OWN_FRAME.search(ran.stderr), f"citasks printed a traceback:\n{ran.stderr}"
    return ran


@functools.cache
def fork_server():
    return ForkServer(OWN_VARIABLES)


def outcome(case):
    return next((tag for tag in ("failure", "error", "skipped") if case.find(tag) is not None), "passed")


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)


def need(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")


@functools.cache
def need_python(version):
    try:
        return find(version).path
    except CitasksError as error:
        pytest.skip(error.cause)


def need_root(purpose):
    if os.geteuid() != 0:
        pytest.skip(f"{purpose} needs root")
