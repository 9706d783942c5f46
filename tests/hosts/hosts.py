"""The systems that a test can run citasks on: this machine's own, and from Linux two more.

Windows' real CPython runs under Wine. macOS is only selected, in a copy of citasks that runs on Linux.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import textwrap
import time
import uuid
import xml.etree.ElementTree as ET
from dataclasses import dataclass
from pathlib import Path

import psutil

from citasks.core.base import host

REPOSITORY = Path(__file__).parents[2]
FOLDER = "my projéct"
OWN_FRAME = re.compile(r'File ".*citasks[/\\][^"]+\.py", line \d+, in .*\n +\S')


@dataclass
class Host:
    name: str  # as the axis `os` has it
    python: list
    series: str
    variables: dict
    source: Path = REPOSITORY / "citasks"


def make_own_host(folder):
    """Pass on only what reaches an index, as a CI provider's variables would change what citasks does."""
    ours = ("CITASKS_", "GITHUB_", "PYTEST_", "NOX", "PYTHON")
    variables = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    variables |= {"CITASKS_CACHE": str(folder / "cache"), "CITASKS_LOCKS": str(folder / "locks")}
    return Host(host.name_system(), [sys.executable], "{}.{}".format(*sys.version_info), variables)


def select_macos(folder):
    macos = make_own_host(folder)
    macos.name, macos.source = "macos", folder / "source/citasks"
    shutil.copytree(REPOSITORY / "citasks", macos.source)
    module = macos.source / "core/base/host/__init__.py"
    text, count = re.subn(r"(?m)^FAMILY = .*", 'FAMILY = "macos"', module.read_text())
    assert count == 1
    module.write_text(text)
    return macos


def make_wine_host(wine, folder):
    variables = {
        **{name: os.environ[name] for name in ("HOME", "PATH")},
        "LANG": "C.UTF-8",
        "WINEPREFIX": str(wine / "prefix"),
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": "mscoree,mshtml,winedbg.exe=",
        "PIP_NO_INDEX": "1",
        "PIP_COMPILE": "0",
        "PIP_FIND_LINKS": f"Z:{wine}/wheels",
        "CITASKS_CACHE": f"Z:{folder}/caché",
    }
    return Host("windows", ["wine", wine / "python/python.exe"], "3.11", variables)


class Project:
    def __init__(self, host, folder):
        self.host, self.root = host, folder / FOLDER
        self._mark = uuid.uuid4().hex
        self.root.mkdir(parents=True)

    def write(self, files):
        """Save the files as an editor on that system does."""
        for name, content in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            newline = "\r\n" if self.host.name == "windows" else "\n"
            path.write_text(textwrap.dedent(content), encoding="utf-8", newline=newline)

    def start(self, *arguments, **variables):
        """Start the host's Python. Under Wine, it needs a pipe for each stream."""
        return subprocess.Popen(
            [*self.host.python, *map(str, arguments)],
            cwd=self.root,
            env={**self.host.variables, "TEST_RUN": self._mark, **variables},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        )

    def python(self, *arguments, code=0, **variables):
        with self.start(*arguments, **variables) as child:
            try:
                output, _ = child.communicate(timeout=600)
            finally:
                child.kill()
        print(output)
        assert child.returncode == code and not OWN_FRAME.search(output)
        return output

    def citasks(self, *arguments, code=0, **variables):
        return self.python("-m", "citasks", *arguments, code=code, **variables)

    def list_processes(self):
        found = psutil.process_iter(["environ", "status"])
        return [
            process
            for process in found
            if (process.info["environ"] or {}).get("TEST_RUN") == self._mark
            and process.info["status"] != psutil.STATUS_ZOMBIE
        ]

    def read_cases(self, report="test-reports/junit.xml"):
        cases = list(ET.parse(self.root / report).iter("testcase"))
        by_name = {case.get("name"): case for case in cases}
        assert len(by_name) == len(cases)
        return by_name

    def read_json(self, name):
        return json.loads((self.root / name).read_bytes())


def outcome(case):
    return next((tag for tag in ("failure", "error", "skipped") if case.find(tag) is not None), "passed")


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
