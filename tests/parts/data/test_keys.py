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


@pytest.mark.parametrize(
    ("table", "complaint"),
    [
        ({"into": "d"}, "d: data has exactly one of"),
        ({"hub": "a/b", "git": "a", "into": "d"}, "d: data has exactly one of"),
        ({"git": "a"}, "d.into: this key is required"),
        ({"git": "a", "into": "."}, "d.into: a checkout cannot share"),
        ({"git": "a", "into": "other"}, "d.into: a checkout cannot share"),
        ({"git": "--version", "into": "d"}, "d.git: "),
        ({"git": "a", "into": "d", "revision": "--all"}, "d.revision: "),
        ({"git": "a", "into": "d", "revision": "a:b"}, "d.revision: "),
        ({"git": "a", "into": "d", "files": ["*"]}, "d.files: this has no meaning with `git`"),
        ({"url": "a", "into": "d", "revision": "v1"}, "d.revision: this has no meaning with `url`"),
        ({"hub": "a/b", "into": "d"}, "d.into: this has no meaning with `hub`"),
        ({"hub": "a/b", "unpack": False}, "d.unpack: this has no meaning with `hub`"),
        ({"hub": "https://example.com/a/b"}, "d.hub: "),
        ({"hub": "a/b", "files": [""]}, "d.files: "),
        ({"hub": "a/b"}, "s.env: .* runs with the Hub offline"),
    ],
)
def test_a_table_has_only_the_keys_of_its_kind(tmp_path, table, complaint):
    data = {"d": table, "other": {"url": "a.zip", "into": "other"}}
    suites = {"s": {"command": "a", "env": {"HF_HUB_OFFLINE": "0"}}}
    with pytest.raises(UsageError, match=complaint):
        parse(tmp_path, {"data": data, "suites": suites})


def test_a_tilde_that_is_nobodys_home_is_a_path_like_any_other(workspace):
    workspace.configure("""
        [tool.citasks]
        data.a = { url = "~datasets/a.zip", into = "~a" }
        mounts.b = { source = "~datasets/b", target = "~b" }
    """)
    ran = workspace.invoke("fetch-data").expect(1).text + workspace.invoke("mount-data").expect(1).text
    assert f"there is no {workspace.root}/~datasets/a.zip" in ran
    assert f"no folder at {workspace.root}/~datasets/b" in ran
