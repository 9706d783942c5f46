from tests.parts.remote.conftest import cluster, private_engines, running_cluster  # noqa: F401
