import threading
import time
import zipfile

import pytest

from citasks.core.config.load import load
from citasks.parts.data.providing import Fetches
from tests.workspace import wait_until

pytestmark = pytest.mark.quick


def start(workspace, url):
    workspace.configure(
        f'[tool.citasks]\ndata.big = {{ url = "{url}", into = "d" }}\nsuites.a.command = "true"'
    )
    [cell] = load(workspace.root).cells
    fetching = Fetches(cell)
    fetching.start("big")
    return fetching


def fetches():
    return [thread for thread in threading.enumerate() if "_fetch" in thread.name]


def test_leaving_while_data_unpacks_leaves_no_half_file(workspace):
    with (
        zipfile.ZipFile(workspace.root / "a.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("zeros", "w") as member,
    ):
        for _ in range(400):
            member.write(bytes(1 << 20))
    with start(workspace, "a.zip"):
        wait_until(lambda: list(workspace.root.glob("d/.citasks-draft-*")))
    assert list(workspace.root.glob("d/*")) == []
    wait_until(lambda: not fetches(), timeout=5)
    assert list(workspace.root.glob("d/*")) == []


def test_leaving_does_not_wait_for_a_silent_server_and_nothing_is_unpacked_later(workspace, web):
    web.body, answer = b"weights", threading.Event()
    web.script = [lambda request: (answer.wait(30), request.serve())]
    with start(workspace, f"{web.url}/a.pt"):
        wait_until(lambda: web.requests)
        leaving = time.monotonic()
    assert time.monotonic() - leaving < 1
    answer.set()
    wait_until(lambda: not fetches(), timeout=5)
    assert not (workspace.root / "d").exists()
