from tests.parts.data.conftest import azurite, direct_and_brisk, fuse, may_mount, samba, web  # noqa: F401
