"""Takes the network away by a namespace, and configures a project that needs it."""

import functools
import subprocess

import pytest

from tests.workspace import BIN, need

CUT_OFF = ("unshare", "--map-root-user", "--net")
VALUE = 'suites.a.command = ["python", "-c", "import pkg, wheel; print(\'value\', pkg.VALUE)"]\n'


@functools.cache
def can_cut_off():
    need("unshare")
    if subprocess.run([*CUT_OFF, "true"], capture_output=True).returncode:
        pytest.skip("this user may not make a network namespace")


def cut_off(project, *arguments, program=(BIN / "nox",), **variables):
    can_cut_off()
    return project.run(*CUT_OFF, *program, *arguments, env={"UV_HTTP_RETRIES": "0", **variables})


def everything(index):
    return f"""{VALUE}
        suites.b.requirements = ["numpy"]
        suites.b.command = ["python", "-c", "import numpy; open('d/weights.bin')"]
        checks.lint = {{ requires = ["pytest"], command = ["python", "-c", "import pytest"] }}
        data.weights = {{ url = "{index.url("weights.bin")}", into = "d" }}
    """
