"""Docker and the GPUs are absent here, so their command lines are held against the documented forms."""

import grp
import os
import shlex
import shutil
from pathlib import Path

import psutil
import pytest

from citasks.core.base.errors import UsageError
from citasks.core.base.results import Shard
from citasks.core.config.load import parse
from citasks.parts.containers.container_command import gpu_options, run_command
from citasks.parts.containers.engine import Engine, find_engine
from citasks.parts.containers.image import for_cell, images_of
from citasks.parts.containers.keys import ContainerKeys
from citasks.parts.containers.launch import prepared
from citasks.parts.pipelines.jobs import RemoteJob
from tests.parts.devices.conftest import Host
from tests.workspace import need

pytestmark = pytest.mark.quick

DOCKER = Engine("docker")
PODMAN = Engine("podman", is_podman=True)
ROOTLESS = Engine("podman", is_podman=True, rootless=True)
ROCM = ["--device=/dev/kfd", "--device=/dev/dri"]


def configured(root, cuda="11.3", **keys):
    matrix = [{"torch": "installed", "cuda": cuda}]
    project = parse(root, {"container": {"image": "ci:{build}", **keys}, "matrix": matrix})
    return project, for_cell(ContainerKeys.of(project).container, project.cells[0]), project.cells[0]


@pytest.fixture
def line(tmp_path, monkeypatch):
    def line(engine, **keys):
        monkeypatch.setattr("citasks.parts.containers.launch.find_engine", lambda wanted, dry_run: engine)
        project, _, cell = configured(tmp_path, **keys)
        job = RemoteJob(cell, Shard(2, 3), ("unit",), ("-k", "a and b"))
        with prepared(project, ContainerKeys.of(project).container, job, dry_run=True) as launch:
            return run_command(launch, job)

    return line


@pytest.fixture
def device_groups(monkeypatch):
    def look_up(name):
        return grp.struct_group((name, "x", {"video": 44, "render": 109}[name], []))

    monkeypatch.setattr(grp, "getgrnam", look_up)
    monkeypatch.setattr(Path, "is_char_device", lambda path: False)


@pytest.mark.parametrize(
    ("engine", "keys", "options"),
    [
        (DOCKER, {}, []),
        (DOCKER, {"gpus": "all", "cuda": "cpu"}, []),
        (DOCKER, {"gpus": "all"}, ["--gpus=all"]),
        (DOCKER, {"gpus": ["0", "GPU-3a23"]}, ['--gpus="device=0,GPU-3a23"']),
        (PODMAN, {"gpus": "all"}, ["--device=nvidia.com/gpu=all", "--security-opt=label=disable"]),
        (DOCKER, {"gpus": "all", "cuda": "rocm5.2"}, [*ROCM, "--group-add=44", "--group-add=109"]),
        (
            ROOTLESS,
            {"gpus": ["1", "2"], "gpu-vendor": "amd"},
            [
                *ROCM,
                "--group-add=keep-groups",
                "--env=ROCR_VISIBLE_DEVICES=1,2",
                "--env=HIP_VISIBLE_DEVICES=0,1",
            ],
        ),
    ],
)
def test_gpu_options(tmp_path, device_groups, engine, keys, options):
    _, container, cell = configured(tmp_path, **keys)
    assert gpu_options(engine, container, cell) == options


@pytest.mark.parametrize(
    ("keys", "is_sized"),
    [
        ({}, True),
        ({"options": ["--ipc=private"]}, True),
        ({"options": ["--ipc=host"]}, False),
        ({"options": ["--ipc", "container:other"]}, False),
        ({"options": ["--shm-size", "3g"]}, False),
        ({"options": ["--volume=/dev/shm/data:/data"]}, True),
        ({"options": ["--env=TMPDIR=/dev/shm"]}, True),
        ({"volumes": ["/dev/shm:/scratch"]}, True),
    ],
)
def test_shared_memory_is_sized_unless_the_user_provides_it(line, keys, is_sized):
    sizes = [word for word in line(DOCKER, **keys) if word.startswith("--shm-size=")]
    assert sizes == [f"--shm-size={psutil.virtual_memory().total >> 21}m"] * is_sized


def test_podman_is_recognised_under_the_name_of_docker(tmp_path, monkeypatch):
    need("podman")
    (tmp_path / "docker").symlink_to(shutil.which("podman"))
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    assert find_engine(None) == Engine("docker", is_podman=True, rootless=os.getuid() != 0)


def test_a_volume_in_the_home_of_an_unknown_user_is_a_missing_folder(line):
    with pytest.raises(UsageError, match="does not exist"):
        line(DOCKER, volumes=["~no-such-user/data"])


def test_a_runner_that_is_pinned_to_some_gpus_stays_so(line, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2")
    assert "--env=CUDA_VISIBLE_DEVICES" in line(DOCKER, gpus="all")
    assert "--env=CUDA_VISIBLE_DEVICES" not in line(DOCKER, gpus=["2"])


def test_the_job_follows_the_image_and_the_users_options_come_last_before_it(line):
    command = line(DOCKER, options=["--ipc=host"], python="/opt/conda/bin/python", venv=False)
    assert command[command.index("--ipc=host") + 1] == "ci:cu113"
    assert command[command.index("/opt/conda/bin/python") :] == [
        *("/opt/conda/bin/python", "-m", "citasks", "nox", "--no-venv", "-s", command[-6]),
        *("--", "--shard=2/3", "--suite=unit", "-k", "a and b"),
    ]
    assert command[-6].endswith("-torch_installed-cuda11.3")


@pytest.mark.parametrize(
    ("engine", "keys", "user"),
    [
        (DOCKER, {}, "1234:99"),
        (DOCKER, {"user": "root"}, "0:0"),
        (DOCKER, {"venv": False}, "0:0"),
        (DOCKER, {"venv": False, "user": "caller"}, "1234:99"),
        (ROOTLESS, {}, "0:0"),
    ],
)
def test_the_user_inside_is_the_one_whose_files_are_the_callers(line, monkeypatch, engine, keys, user):
    monkeypatch.setattr(os, "getuid", lambda: 1234)
    monkeypatch.setattr(os, "getgid", lambda: 99)
    command = line(engine, **keys)
    assert f"--user={user}" in command
    assert ("--env=GIT_CONFIG_KEY_0=safe.directory" in command) == (user == "0:0" and engine is DOCKER)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"gpus": ["all", "0"]}, "container.gpus"),
        ({"shm-size": "lots"}, "container.shm-size"),
        ({"volumes": ["build:relative"]}, "container.volumes"),
        ({"volumes": ["absent:/build"]}, "does not exist"),
        ({"secrets": ["KEY=hunter22"]}, "not a variable's name"),
        ({"build-args": {"A": "1"}}, "without a `dockerfile`"),
        ({"image": "--privileged"}, "container.image"),
    ],
)
def test_a_wrong_key_is_named(line, keys, message):
    with pytest.raises(UsageError) as refusal:
        line(DOCKER, **keys)
    assert message in str(refusal.value)
    assert "hunter22" not in str(refusal.value)


def test_the_job_gets_its_secrets_and_parameters_by_name_and_is_told_its_profile(tmp_path, monkeypatch):
    (tmp_path / "event").write_text('{"schedule": "0 3 * * 6"}')
    named = {"HUB": "hub-value", "MIRROR": "mirror-value", "SET": "set-value", "AT": "at-value", "V": "1.5"}
    kept_out = {"OTHER": "x", "SHARE": "/", "TAG": "v7", "HOME": str(tmp_path)}
    of_github = {
        "GITHUB_ACTIONS": "true",
        "GITHUB_EVENT_NAME": "schedule",
        "GITHUB_EVENT_PATH": f"{tmp_path}/event",
    }
    for name, value in {**named, **kept_out, **of_github, "CITASKS_PROFILE": "auto"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("citasks.parts.containers.launch.find_engine", lambda wanted, dry_run: DOCKER)
    table = {
        "torch-index": "http://127.0.0.1/${MIRROR}",
        "install": ["numpy==${V}"],
        "container": {"image": "ci:${TAG}"},
        "data": {"set": {"url": "${SET}.zip", "into": "${HOME}/set"}},
        "mounts": {"share": {"source": "${SHARE}", "target": "${AT}"}},
        "suites": {
            "a": {"command": "a", "secrets": ["HUB", "ABSENT"]},
            "b": {"command": "b", "secrets": "OTHER"},
        },
        "profiles": {"nightly": {"schedule": "0 3 * * 1"}, "weekly": {"schedule": "0 3 * * 6"}},
    }
    project = parse(tmp_path, table)
    job = RemoteJob(project.cells[0], only_suites=("a",), profile=project.profile(""))
    with prepared(project, ContainerKeys.of(project).container, job, dry_run=True) as launch:
        command = run_command(launch, job)
    assert set(launch.inherited) - {"CI"} == set(named)
    assert {"--env=HUB", "--env=CITASKS_PROFILE=weekly", "--env=CITASKS_EVENT=schedule", "ci:v7"} <= set(
        command
    )
    assert "-value" not in " ".join(command)


def test_a_training_job_with_shares_is_one_table(workspace, tmp_path):
    workspace.stand_in("docker", "print('Docker version 27.0.1')")
    workspace.write({"build/dist/trainer.whl": ""})
    shares = "".join(
        f"""
        [tool.citasks.mounts.{name}]
        source = "//127.0.0.1/{name}"
        target = "{tmp_path}/{name}"
        user = "account"
        secret-env = "STORAGE_KEY"
        """
        for name in ("mnist", "bert", "unused")
    )
    workspace.configure(f"""
        [tool.citasks.container]
        image = "trainer:latest"
        gpus = "all"
        shm-size = "1g"
        volumes = ["build:/build"]
        secrets = ["HF_TOKEN"]
        pass-env = ["BUILD_ID", "NOT_SET"]
        [tool.citasks.data.set]
        url = "http://127.0.0.1/set.zip"
        into = "set"
        token-env = "SAS"
        [tool.citasks.suites.train]
        command = "python train.py {{mounts.mnist}} {{mounts.bert}}"
        {shares}
    """)
    env = {"STORAGE_KEY": "key-value", "HF_TOKEN": "token-value", "SAS": "sas-value", "BUILD_ID": "5"}
    ran = workspace.invoke("run-container", "--dry-run", env=env).expect(0)
    command = shlex.split(ran.stdout.splitlines()[-1])
    assert command[:2] == ["docker", "run"]
    assert {
        "--gpus=all",
        "--shm-size=1g",
        f"--volume={workspace.root}:{workspace.root}",
        f"--volume={workspace.root}/build:/build",
        f"--volume={tmp_path}/mnist:{tmp_path}/mnist:ro",
        f"--volume={tmp_path}/bert:{tmp_path}/bert:ro",
        "--env=CITASKS_MOUNTED=mnist,bert",
        *("--env=HF_TOKEN", "--env=SAS", "--env=BUILD_ID"),
    } <= set(command)
    assert not [word for word in command if any(map(word.count, ("STORAGE_KEY", "NOT_SET", "***", "unused")))]
    assert not (workspace.root / "test-reports").exists()
    assert not (tmp_path / "mnist").exists()


def test_the_containers_gpus_are_reset_on_the_host_before_it_starts(workspace):
    Host(workspace).amd({}, {})
    workspace.configure("""
        [tool.citasks.container]
        image = "ci"
        gpus = ["1"]
        gpu-vendor = "amd"
        reset-gpus = true
    """)
    reset, run = workspace.invoke("run-container", "--dry-run").expect(0).stdout.splitlines()
    assert reset.endswith("--gpureset -d 1")
    assert "--env=ROCR_VISIBLE_DEVICES=1" in run


def test_the_image_of_a_matrix_block_is_pulled_while_the_other_cells_build_theirs(tmp_path):
    (tmp_path / "Dockerfile").write_text("FROM scratch\n")
    matrix = [{"torch": "installed", "cuda": "12.8", "image": "theirs:{build}"}, {"torch": "installed"}]
    project = parse(tmp_path, {"container": {"image": "ours", "dockerfile": "Dockerfile"}, "matrix": matrix})
    own, other = (for_cell(ContainerKeys.of(project).container, cell) for cell in project.cells)
    assert (own.image, own.dockerfile) == ("theirs:cu128", None)
    assert (other.image, other.dockerfile) == ("ours", "Dockerfile")
    (built,) = images_of(ContainerKeys.of(project).container, tmp_path, project.cells)
    assert "ours:citasks-" in str(built)
