import re

import pytest

from tests.core.environment.packages import Index
from tests.parts.data.conftest import azurite, fuse, may_mount, samba, web  # noqa: F401
from tests.parts.devices.conftest import Host
from tests.parts.remote.conftest import podman, private_engines, registry, store  # noqa: F401
from tests.workspace import REPOSITORY

BUILD = '[build-system]\nrequires = ["setuptools", "wheel"]\nbuild-backend = "setuptools.build_meta"\n'


class Recipe:
    """The table and the commands under a heading of docs/recipes.md."""

    def __init__(self, workspace, heading, swaps):
        self.workspace = workspace
        section = (REPOSITORY / "docs/recipes.md").read_text().partition(f"\n## {heading}")[2]
        table, commands = re.findall(r"```(?:toml|sh)\n(.*?)```", section, re.DOTALL)[:2]
        for old, new in swaps.items():
            assert old in table
            table = table.replace(old, str(new))
        workspace.configure(BUILD + table)
        self.commands = commands.splitlines()

    def run(self, line=0, **variables):
        return self.workspace.run("sh", "-c", self.commands[line], env=variables, timeout=1800)


@pytest.fixture
def index(tmp_path):
    index = Index(tmp_path / "index")
    yield index
    index.close()


@pytest.fixture
def host(workspace):
    path = workspace.env["PATH"]
    host = Host(workspace)
    workspace.env["PATH"] = path
    yield host
    for child in host.children:
        child.kill()
        child.communicate()
