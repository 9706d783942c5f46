import tempfile
from pathlib import Path

import pytest

from tests.parts.remote.services import Podman, run_cluster, run_registry
from tests.workspace import need, need_root


@pytest.fixture(autouse=True)
def private_engines(isolated, monkeypatch, tmp_path):
    """No test may reach the logins or the Docker daemon of whoever runs it."""
    (tmp_path / "auth.json").write_text("{}")
    monkeypatch.setenv("REGISTRY_AUTH_FILE", str(tmp_path / "auth.json"))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path / "docker"))
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no-daemon")


@pytest.fixture(scope="module")
def store():
    need("podman", "runc", "catatonit", "busybox")
    need_root("a private podman store")
    with tempfile.TemporaryDirectory(prefix="podman") as folder:  # podman refuses a path as long as tmp_path
        store = Podman(Path(folder))
        yield store
        store.empty()


@pytest.fixture
def podman(store, workspace):
    """Images outlive a test, so that a module builds each once."""
    workspace.env.update(store.env)
    return store


@pytest.fixture
def registry(tmp_path):
    need("docker-registry")
    with run_registry(tmp_path / "registry") as host:
        yield host


@pytest.fixture(scope="module")
def running_cluster():
    need("munged", "slurmctld", "slurmd", "sbatch")
    need_root("running Slurm")
    with tempfile.TemporaryDirectory(prefix="slurm") as folder, run_cluster(Path(folder)) as cluster:
        yield cluster


@pytest.fixture
def cluster(running_cluster, workspace):
    workspace.env.update(running_cluster.env)
    yield running_cluster
    running_cluster.empty()
