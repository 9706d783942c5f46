from tests.parts.remote.conftest import private_engines  # noqa: F401
