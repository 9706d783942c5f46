import json
import os
import shutil
import signal
import sys
from pathlib import Path

import psutil
import pytest

from citasks.core.config.load import load
from citasks.parts.containers.container import run_jobs
from citasks.parts.containers.engine import Engine
from citasks.parts.containers.keys import ContainerKeys
from citasks.parts.pipelines.jobs import RemoteJob
from citasks.parts.remote.records import JobRecord
from tests.parts.changed.test_changes import commit
from tests.parts.data.hub_server import MODEL, Hub
from tests.parts.remote.lost import HANGS, errors
from tests.parts.remote.services import free_port
from tests.workspace import BIN, PYTHON, finish, wait_until

DOCKERFILE = 'FROM scratch\nCOPY busybox /bin/busybox\nRUN ["/bin/busybox", "--install", "/bin"]\n'


@pytest.fixture
def project(workspace, podman):
    """No image can be pulled, so this machine's Python is lent to an image of busybox alone."""

    def configure(tests, container="", more="", python="python3", options=""):
        lent = sorted({"/usr", "/lib", "/lib64", sys.prefix, sys.base_prefix})
        workspace.write({"image/Dockerfile": DOCKERFILE, "test_it.py": tests})
        shutil.copy(shutil.which("busybox"), workspace.root / "image")
        workspace.configure(f"""
            [tool.citasks.container]
            engine = "podman"
            dockerfile = "image/Dockerfile"
            options = ["--env=PATH={BIN}:/bin", {options}]
            build-options = ["--network=none"]
            volumes = {json.dumps([f"{path}:{path}:ro" for path in lent if Path(path).exists()])}
            python = "{python}"
            venv = false
            {container}
            [tool.citasks.suites.unit]
            pytest = ["test_it.py"]
            {more}
        """)

    return configure


@pytest.mark.parametrize("ipc", ["private", "host"])
def test_a_container_has_room_in_its_shared_memory(workspace, project, podman, tmp_path, ipc):
    """Where podman itself runs in a container, its configuration usually shares the host's."""
    usual = Path(podman.env["CONTAINERS_CONF"]).read_text()
    (tmp_path / "containers.conf").write_text(usual.replace("[containers]", f'[containers]\nipcns = "{ipc}"'))
    project("""
        import shutil

        def test_size():
            print(shutil.disk_usage("/dev/shm").total, file=open("shm", "w"))
    """)
    workspace.invoke("run-container", env={"CONTAINERS_CONF": str(tmp_path / "containers.conf")}).expect(0)
    size = int((workspace.root / "shm").read_text())
    assert size == (psutil.virtual_memory().total >> 21) << 20


def test_a_cell_runs_in_the_image_with_its_variables_mounts_and_shared_memory(workspace, project, podman):
    workspace.write({"store/digits.txt": "123"})
    project(
        """
        import os, pathlib, pytest

        def test_image():
            assert os.path.exists("/run/.containerenv")
            shm = os.statvfs("/dev/shm")
            assert shm.f_blocks * shm.f_frsize == 96 << 20

        def test_variables():
            assert (os.environ["WHO"], os.environ["PASSED"]) == ("py" + os.environ["PYTHON"], "yes")
            assert "OTHER" not in os.environ

        def test_mount():
            assert pathlib.Path("data/digits.txt").read_text() == "123"
            with pytest.raises(OSError):
                pathlib.Path("data/new.txt").touch()

        def test_shows_a_secret():
            pytest.fail("it is " + os.environ["TOKEN"][::-1] + " backwards: " + os.environ["TOKEN"])
        """,
        container="""
            shm-size = "96m"
            env = { WHO = "{cell}", PYTHON = "{python}" }
            pass-env = ["PASSED"]
            secrets = ["TOKEN"]
        """,
        more="""
            mounts = ["digits"]
            [tool.citasks.mounts.digits]
            source = "store"
            target = "data"
            kind = "link"
        """,
    )
    ran = workspace.invoke("run-container", env={"PASSED": "yes", "OTHER": "no", "TOKEN": "hunter22"}).expect(
        1
    )
    assert workspace.outcomes() == [
        ("test_image", "passed"),
        ("test_mount", "passed"),
        ("test_shows_a_secret", "failure"),
        ("test_variables", "passed"),
    ]
    report = (workspace.root / "test-reports/junit.xml").read_text()
    assert "22retnuh" in report
    assert f"run-container --cell py{PYTHON} --suite unit -- test_it.py::test_shows_a_secret" in ran.stdout
    assert "hunter22" not in report + ran.text
    assert not (workspace.root / "data").is_symlink()
    assert not podman.containers()


def test_the_job_finds_the_bundle_the_history_earlier_reports_and_gits_data(workspace, project, tmp_path):
    """A script stands in for the job's Python, so that it sees just what the job is given."""

    def git(*arguments):
        workspace.run("git", "-c", "user.name=a", "-c", "user.email=a@example.com", *arguments).expect(0)

    mirror, clone = tmp_path / "mirror", tmp_path / "clone"
    git("init", mirror)
    git("-C", mirror, "commit", "--allow-empty", "--message=in the mirror")
    git("clone", "--shared", f"--separate-git-dir={clone}.git", mirror, clone)
    shutil.copy(clone / ".git", workspace.root)
    script = """\
        #!/bin/sh
        exec > seen
        cat "$CITASKS_HISTORY"/runs/*
        cat "$CITASKS_BUNDLE/bundle.json"
        touch "$CITASKS_BUNDLE/new" || echo read-only
        /usr/bin/git log --format=%s
        shift 7
        cat "$2/note" "${3#*=}/py$4/note"
    """
    earlier = {
        "../bundle/bundle.json": "{}\n",
        "../old/note": "old\n",
        f"../history/runs/run-{0:020}-{0:016}-{0:016}-{0:012}.zip": "a run\n",
        f"test-reports/py{PYTHON}/note": "last\n",
    }
    workspace.write({"job": script, **earlier})
    (workspace.root / "job").chmod(0o755)
    (workspace.root / "link").symlink_to("../old")
    project("", python="./job")
    arguments = ["--resume-report", "link", "--replay-report=test-reports", PYTHON]
    env = {"CITASKS_BUNDLE": "../bundle", "CITASKS_HISTORY": "../history"}
    ran = workspace.invoke("run-container", "--", *arguments, env=env)
    assert (workspace.root / "seen").read_text() == "a run\n{}\nread-only\nin the mirror\nold\nlast\n", (
        ran.text
    )


def test_one_shard_is_green_by_itself_and_a_later_engine_failure_replaces_it(workspace, project):
    project("def test_a(): pass\ndef test_b(): pass\ndef test_left_out(): assert False\n")
    workspace.invoke("run-container", "--shard=1/2", "--suite=unit", "--", "-k", "not left_out").expect(0)
    assert [outcome for name, outcome in workspace.outcomes() if name.startswith("test_")] == ["passed"]

    project("def test_a(): pass\n", options='"--no-such-option"')
    ran = workspace.invoke("run-container", "--shard=1/2").expect(1)
    assert "No test ran: podman could not start the container (exit code 125)" in ran.stderr
    assert "no-such-option" in errors(workspace)
    assert "passed" not in dict(workspace.outcomes()).values()


@pytest.mark.parametrize(("python", "code"), [("/bin", 126), ("python2", 127)])
def test_an_image_without_python_is_no_test_failure(workspace, project, python, code):
    project("", python=python)
    workspace.invoke("run-container").expect(1)
    assert workspace.outcomes() == [(f"py{PYTHON}", "error")]
    assert f"(exit code {code})" in errors(workspace)


def test_an_image_that_cannot_be_pulled_is_an_error_of_every_cell(workspace, podman):
    workspace.configure(f"""
        [tool.citasks.container]
        engine = "podman"
        image = "127.0.0.1:{free_port()}/ci:{{python}}"
        [[tool.citasks.matrix]]
        python = ["3.8", "3.9"]
    """)
    workspace.invoke("run-container").expect(1)
    assert workspace.outcomes() == [("py3.8", "error"), ("py3.9", "error")]
    assert "No test ran" in errors(workspace)


def test_the_checks_and_an_unaffected_cell_start_no_container(workspace):
    workspace.write({"test_it.py": "def test_a(): assert False\n", ".gitignore": "test-reports\n.*\n"})
    workspace.configure("""
        [tool.citasks.container]
        engine = "podman"
        image = "localhost/absent"
        options = ["--pull=never"]
        [tool.citasks.suites.unit]
        pytest = ["test_it.py"]
        when-changed = ["*.py"]
        [tool.citasks.checks.lint]
        command = "true"
    """)
    workspace.stand_in("podman", "raise SystemExit('podman was started')")
    workspace.run("git", "init").expect(0)
    commit(workspace)
    workspace.invoke("run-container", "--", "--changed-since", "HEAD").expect(0)
    workspace.invoke("run-container", "--cell=checks").expect(0)
    assert sorted(outcome for _, outcome in workspace.outcomes()) == ["passed", "skipped"]


def test_a_wrong_volume_is_a_configuration_error_and_in_the_report(workspace):
    workspace.stand_in("docker", "")
    workspace.configure('[tool.citasks.container]\nimage = "ci"\nvolumes = ["absent:/build"]')
    workspace.invoke("run-container").expect(2)
    assert "absent, which does not exist" in errors(workspace)


def test_a_missing_secret_and_every_failed_mount_are_named(workspace, project):
    mounts = [f'[tool.citasks.mounts.{name}]\nsource = "no-{name}"\ntarget = "{name}"' for name in "ab"]
    project("", container='secrets = ["TOKEN"]', more="\n".join(['mounts = ["a", "b"]', *mounts]))
    assert "TOKEN is unset" in workspace.invoke("run-container").expect(1).stderr
    ran = workspace.invoke("run-container", env={"TOKEN": "hunter22"}).expect(1)
    assert "no-a" in ran.stderr
    assert "no-b" in ran.stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_cancelled_job_leaves_no_container(workspace, project, podman, number):
    project(HANGS)
    child = workspace.start(sys.executable, "-m", "invoke", "run-container")
    wait_until((workspace.root / "began").exists)
    assert len(podman.containers()) == 1
    child.send_signal(number)
    ran = finish(child, 30)
    if number == signal.SIGKILL:
        wait_until(lambda: not podman.containers(), 30)
    else:
        ran.expect(143)
        assert not podman.containers()
        assert "The job was cancelled" in errors(workspace)
        assert ("test_a", "passed") in workspace.outcomes()


def test_a_container_that_ignores_the_signal_still_ends_at_its_timeout(workspace, project, podman):
    workspace.write({"deaf": "#!/bin/sh\ntrap '' TERM\nsleep 600\n"})
    (workspace.root / "deaf").chmod(0o755)
    project("", container="timeout = 1", python="./deaf")
    workspace.invoke("run-container", timeout=60).expect(1)
    assert "timeout of 1 seconds" in errors(workspace)
    assert not podman.containers()


@pytest.mark.parametrize(("user", "then"), [("caller", ""), ("root", ""), ("root", "kill -9 $PPID")])
def test_what_the_container_writes_is_the_callers(workspace, project, podman, monkeypatch, user, then):
    """The engine stays root's, as Docker's daemon is, and only the caller's id is made up."""
    workspace.write({"writes": f"#!/bin/sh\nmkdir -p out && id -u > out/user\n{then}\n"})
    (workspace.root / "writes").chmod(0o755)
    project("", container=f'user = "{user}"', python="./writes")
    workspace.root.chmod(0o777)
    for name, value in podman.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(os, "getuid", lambda: 1234)
    monkeypatch.setattr(
        "citasks.parts.containers.launch.find_engine",
        lambda wanted, dry_run: Engine("podman", is_podman=True),
    )
    monkeypatch.setattr("citasks.parts.containers.launch.front_folder", lambda project: workspace.root)

    loaded = load(workspace.root)
    run_jobs(
        loaded,
        ContainerKeys.of(loaded).container,
        [JobRecord(loaded, RemoteJob(loaded.cells[0]))],
        push=False,
    )
    written = workspace.root / "out/user"
    assert written.read_text() == {"caller": "1234\n", "root": "0\n"}[user]
    assert written.stat().st_uid == written.parent.stat().st_uid == 1234


def test_a_container_shares_the_hosts_models(workspace, project, tmp_path):
    with Hub() as hub:
        revision = hub.push("good")
        project(
            """
            import os, pathlib

            def test_model():
                assert os.environ["HF_ENDPOINT"]
                (weights,) = pathlib.Path(os.environ["HF_HUB_CACHE"]).rglob("weights.bin")
                assert weights.read_text() == "good"
            """,
            more=f'[tool.citasks.data]\ntiny = {{ hub = "{MODEL}", revision = "{revision}" }}',
        )
        workspace.env |= {"HF_ENDPOINT": hub.url, "XDG_CACHE_HOME": str(tmp_path / "caches")}
        workspace.invoke("fetch-data").expect(0)
        hub.shutdown()
    workspace.invoke("run-container").expect(0)
    assert workspace.outcomes() == [("test_model", "passed")]
