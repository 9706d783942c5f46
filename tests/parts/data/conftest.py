import os
import subprocess
from pathlib import Path

import pytest

from citasks.core.base import mount_table
from citasks.parts.data import transfer
from tests.parts.data import servers
from tests.workspace import need, need_root

PASSWORD = "pl4nted+s3cret/with,comma=="


@pytest.fixture(autouse=True)
def direct_and_brisk(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(transfer, "FIRST_PAUSE", 0.001)


@pytest.fixture
def web():
    with servers.Web() as server:
        yield server


@pytest.fixture(scope="session")
def azurite(tmp_path_factory):
    need("azurite-blob")
    with servers.azurite(tmp_path_factory.mktemp("azurite")) as service:
        yield service


@pytest.fixture(scope="session")
def samba(tmp_path_factory):
    """The port, and the folder that is shared as //127.0.0.1/data."""
    need("smbd", "pdbedit")
    need_root("Samba")
    folder = tmp_path_factory.mktemp("smb")
    with servers.samba(folder, PASSWORD) as port:
        (folder / "share/train.csv").write_text("1,2\n")
        yield port, folder / "share"


@pytest.fixture
def may_mount(tmp_path):
    """Unmounts whatever the test leaves under its folder."""
    need_root("mounting")
    yield
    mounted = [mount_table._parse(line).target for line in mount_table.MOUNTINFO.read_text().splitlines()]
    for target in reversed([target for target in mounted if target.startswith(f"{tmp_path}/")]):
        subprocess.run(["umount", "--lazy", target], check=True)


@pytest.fixture
def fuse(may_mount):
    need("rclone", "fusermount3")
    if not Path("/dev/fuse").exists():
        pytest.skip("there is no /dev/fuse")
