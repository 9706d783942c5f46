"""These tests use nothing of the other folders, so that `--confcutdir` lets them run on any system."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.hosts import hosts


@pytest.fixture(scope="session")
def own(tmp_path_factory):
    return hosts.make_own_host(tmp_path_factory.mktemp("own"))


@pytest.fixture(scope="session")
def macos(tmp_path_factory):
    return hosts.select_macos(tmp_path_factory.mktemp("macos"))


@pytest.fixture(scope="session")
def windows(tmp_path_factory, own):
    if own.name == "windows":
        yield own
        return
    if "CITASKS_WINE" not in os.environ:
        pytest.skip("CITASKS_WINE names no folder that .ci/wine has made")
    folder = tmp_path_factory.mktemp("windows")
    wine = hosts.make_wine_host(Path(os.environ["CITASKS_WINE"]), folder)
    # Wine's services keep the streams of the program that starts them, so a test's pipe would never end.
    options = {"env": wine.variables, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(["wine", "cmd"], stdin=subprocess.PIPE, **options):  # it keeps them running
        subprocess.run(["wine", "cmd", "/c", "exit"], check=True, **options)
        yield wine


@pytest.fixture(scope="module", params=["own", "macos", "windows"] if sys.platform == "linux" else ["own"])
def host(request):
    return request.getfixturevalue(request.param)
