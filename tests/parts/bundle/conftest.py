from tests.core.environment.conftest import index, packaged, project  # noqa: F401
