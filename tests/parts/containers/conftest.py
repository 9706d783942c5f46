from tests.parts.remote.conftest import podman, private_engines, registry, store  # noqa: F401
