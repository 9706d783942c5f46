from pathlib import Path

import pytest

from citasks.core.base.errors import UsageError
from citasks.core.config.load import parse
from citasks.parts.mounts.keys import MountKeys

pytestmark = pytest.mark.quick


def mount(**keys):
    return MountKeys.of(parse(Path(), {"mounts": {"m": {"target": "m", **keys}}})).mounts["m"]


@pytest.mark.parametrize(
    ("source", "kind"),
    [
        ("//account.file.core.windows.net/share/folder", "smb"),
        ("server:/export", "nfs"),
        ("[::1]:/", "nfs"),
        ("s3://bucket", "s3"),
        ("https://account.blob.core.windows.net/container", "blob"),
        ("/data/{torch}", "link"),
        ("~/data", "link"),
    ],
)
def test_a_sources_form_gives_its_kind(source, kind):
    assert mount(source=source).protocol == kind


@pytest.mark.parametrize(
    ("keys", "key"),
    [
        ({"source": "smb://user:s3cret@server/share"}, "source"),
        ({"source": "https://account.blob.core.windows.net/c?sig=s3cret"}, "source"),
        ({"source": "\\\\server\\share"}, "source"),
        ({"source": "//server"}, "source"),
        ({"source": "/data", "kind": "nfs"}, "source"),
        ({"source": "/data", "secret-env": "KEY"}, "secret-env"),
        ({"source": "//server/share", "secret-env": "s3cret=="}, "secret-env"),
        ({"source": "//server/share", "secret-env": "KEY"}, "user"),
        ({"source": "//server/share", "user": "me%s3cret"}, "user"),
        ({"source": "//server/share", "options": "vers=3,password=s3cret"}, "options"),
        ({"source": "server:/export", "options": ["nofail"]}, "options"),
    ],
)
def test_a_wrong_mount_names_its_key_and_repeats_no_secret(keys, key):
    with pytest.raises(UsageError, match=rf"mounts\.m\.{key}: ") as caught:
        mount(**keys)
    assert "s3cret" not in str(caught.value)
