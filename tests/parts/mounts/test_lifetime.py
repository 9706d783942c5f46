import signal
import subprocess
import time

import psutil
import pytest

from citasks.core.base import mount_table
from tests.parts.data.conftest import PASSWORD
from tests.workspace import BIN, finish, wait_until

# Works in the mount, which keeps that busy, until the file that $GO names is there.
STAY = """
import os, pathlib, sys, time
os.chdir(sys.argv[1])
pathlib.Path(os.environ["GO"] + ".started").touch()
while not os.path.exists(os.environ["GO"]):
    time.sleep(0.02)
assert open(sys.argv[1] + "/train.csv").read() == "1,2\\n"
"""


class Host:
    def __init__(self, workspace, keys, store):
        self.workspace, self.store, self.target = workspace, store, workspace.root / "my data"
        self.children = []
        workspace.env["KEY"] = PASSWORD
        workspace.write({"stay.py": STAY})
        workspace.configure(f"""
            [tool.citasks]
            mounts.data = {{ target = "my data", writable = true, {keys} }}
            suites.a.command = ["python", "stay.py", "{{mounts.data}}"]
            suites.b.command = ["python", "stay.py", "{{mounts.data}}"]
            suites.plain.command = "true"
        """)

    @property
    def is_mounted(self):
        return bool(mount_table.at(self.target)) or self.target.is_symlink()

    def start(self, suite="a", wait=True):
        go = self.workspace.tools / suite
        env = {"GO": str(go), "CITASKS_CACHE": f"{go}-cache"}
        run = self.workspace.start(BIN / "invoke", "run-suite", suite, env=env)
        self.children.append(run)
        if wait:
            wait_until(lambda: go.with_suffix(".started").exists() or run.poll() is not None)
            assert self.is_mounted, finish(run).text
        return run

    def end(self, run, suite="a"):
        (self.workspace.tools / suite).touch()
        return finish(run).expect(0)


@pytest.fixture
def host(request, workspace, tmp_path):
    kind, store = getattr(request, "param", "bind"), tmp_path / "store"
    keys = f'source = "{store}", kind = "{kind}"'
    if kind != "link":
        request.getfixturevalue("fuse" if kind == "smb" else "may_mount")
    if kind == "smb":
        port, store = request.getfixturevalue("samba")
        keys = (
            f'source = "//127.0.0.1/data", user = "root", secret-env = "KEY", port = {port}, via = "rclone"'
        )
    store.mkdir(exist_ok=True)
    (store / "train.csv").write_text("1,2\n")
    host = Host(workspace, keys, store)
    yield host
    for child in host.children:
        with child:
            child.kill()


def watcher_of(run):
    [watcher] = [each for each in psutil.Process(run.pid).children() if "lifetime" in "".join(each.cmdline())]
    return watcher


@pytest.mark.parametrize("host", ["link", "bind", "smb"], indirect=True)
@pytest.mark.parametrize("ending", [None, signal.SIGTERM, signal.SIGKILL])
def test_the_next_jobs_clean_spares_the_share_however_a_run_ends(host, ending):
    host.workspace.run("git", "init", "-q").expect(0)
    run = host.start()
    watcher = watcher_of(run)
    assert "KEY" not in watcher.environ()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, cwd=host.target):  # keeps it busy
        if ending:
            run.send_signal(ending)
            finish(run)
        else:
            host.end(run)
        wait_until(lambda: not host.is_mounted, timeout=5 if ending == signal.SIGKILL else 0)
    host.workspace.run("git", "clean", "-ffdx").expect(0)
    assert (host.store / "train.csv").read_text() == "1,2\n"
    wait_until(lambda: not watcher.is_running() or watcher.status() == "zombie")


@pytest.mark.parametrize("killed", [False, True])
def test_a_mount_stays_until_the_last_run_that_uses_it_ends(host, killed):
    first, second = host.start("a"), host.start("b")
    if killed:
        watcher = watcher_of(first)
        first.kill()
        wait_until(lambda: not watcher.is_running() or watcher.status() == "zombie")
    else:
        assert "deletes the source's own files" in host.end(first).stderr
    assert host.is_mounted
    host.end(second, "b")
    assert not host.is_mounted


@pytest.mark.parametrize("host", ["link", "bind"], indirect=True)
def test_any_next_run_unmounts_after_a_run_that_was_killed_with_its_watcher(host):
    run = host.start()
    watcher_of(run).kill()
    run.kill()
    finish(run)
    assert host.is_mounted
    host.workspace.invoke("run-suite", "plain").expect(0)
    assert not host.is_mounted


def test_a_mount_that_appears_only_after_the_kill_is_unmounted(host):
    slow = """
        import subprocess, sys, time
        open(sys.argv[0] + ".started", "w").close()
        time.sleep(1.5)
        subprocess.run(["/bin/mount", *sys.argv[1:]], check=True)
        open(sys.argv[0] + ".ended", "w").close()
    """
    host.workspace.stand_in("mount", slow)
    run = host.start(wait=False)
    wait_until((host.workspace.tools / "mount.started").exists)
    run.kill()
    wait_until((host.workspace.tools / "mount.ended").exists)
    wait_until(lambda: not host.is_mounted, timeout=5)


@pytest.mark.parametrize("who", ["mount-data", "mount-data meanwhile", "somebody else"])
def test_what_no_run_mounted_stays(host, who):
    if who == "mount-data":
        assert "is inside the checkout" in host.workspace.invoke("mount-data").expect(0).stderr
    elif who == "somebody else":
        host.target.mkdir()
        subprocess.run(["mount", "--bind", host.store, host.target], check=True)
    run = host.start()
    if who == "mount-data meanwhile":
        host.workspace.invoke("mount-data").expect(0)
    host.end(run)
    time.sleep(0.2)
    assert host.is_mounted


@pytest.mark.parametrize("host", ["link"], indirect=True)
def test_a_link_stays_for_the_other_nodes_of_a_slurm_cluster(host):
    host.workspace.env["SLURM_JOB_ID"] = "7"
    host.end(host.start())
    assert host.is_mounted


def test_a_target_outside_the_checkout_gets_no_warning(workspace, tmp_path):
    workspace.configure(f'[tool.citasks.mounts.data]\nsource = "{workspace.tools}"\ntarget = "../outside"')
    assert "checkout" not in workspace.invoke("mount-data").expect(0).text
    assert (tmp_path / "outside").is_symlink()
