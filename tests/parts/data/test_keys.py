from pathlib import Path

import pytest

from citasks.core.base.errors import UsageError
from citasks.core.config.load import parse

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("url", "ftp://server/a.zip"),
        ("url", "https://server:port/a.zip"),
        ("into", ""),
        ("sha256", "abc"),
        ("token-env", "SAS"),
        ("filename", "../a"),
    ],
)
def test_wrong_data_names_its_key(key, value):
    with pytest.raises(UsageError, match=rf"data\.d\.{key}: "):
        parse(Path(), {"data": {"d": {"url": "a.zip", "into": "d", key: value}}})


def test_a_tilde_that_is_nobodys_home_is_a_path_like_any_other(workspace):
    workspace.configure("""
        [tool.citasks]
        data.a = { url = "~datasets/a.zip", into = "~a" }
        mounts.b = { source = "~datasets/b", target = "~b" }
    """)
    ran = workspace.invoke("fetch-data").expect(1).text + workspace.invoke("mount-data").expect(1).text
    assert f"there is no {workspace.root}/~datasets/a.zip" in ran
    assert f"no folder at {workspace.root}/~datasets/b" in ran
