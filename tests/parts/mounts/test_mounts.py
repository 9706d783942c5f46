import json
import os
import subprocess
from pathlib import Path

import psutil
import pytest

from citasks.core.base import mount_table
from citasks.core.base.errors import CitasksError
from citasks.parts.mounts import kernel, mounting
from citasks.parts.mounts.keys import Mount
from tests.parts.data.conftest import PASSWORD
from tests.parts.data.servers import Handler, tree
from tests.workspace import wait_until

# The kernel here has neither cifs nor nfs. This records its call, and mounts a tmpfs under the source's name.
MOUNT_HELPER = """
import json, os, subprocess, sys
password = os.read(int(os.environ["PASSWD_FD"]), 512).decode() if "PASSWD_FD" in os.environ else None
with open(sys.argv[0] + ".json", "w") as record:
    json.dump({"arguments": sys.argv[1:], "password": os.environ.get("PASSWD", password)}, record)
source, target, _, options = sys.argv[-4:]
if "denied" in source:
    print("mount error(13): Permission denied", file=sys.stderr)
    sys.exit(32)
if "silent" not in source:
    subprocess.run(["/bin/mount", "-t", "tmpfs", source, target, "-o", options[:2]], check=True)
"""
SUDO = """
import os, sys
assert sys.argv[1] == "-n"
open(sys.argv[0] + ".used", "w").close()
os.execvpe(sys.argv[2], sys.argv[2:], {"PATH": os.environ["PATH"]})
"""
MOUNTINFO = """\
22 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw
41 40 0:51 / /my\\040data ro,nosuid shared:5 master:2 - cifs //server/a\\134040 rw,vers=3.1.1
40 22 0:50 / /my\\040data rw - tmpfs below rw
"""


@pytest.fixture
def root(workspace):
    workspace.write({"store/train.csv": "1,2\n"})
    return workspace.root


@pytest.fixture
def helpers(workspace, may_mount, monkeypatch):
    for name, source in {"mount.cifs": MOUNT_HELPER, "mount": MOUNT_HELPER, "sudo": SUDO}.items():
        workspace.stand_in(name, source)
    monkeypatch.setenv("PATH", workspace.env["PATH"])
    monkeypatch.setenv("KEY", PASSWORD)
    return lambda name: json.loads((workspace.tools / f"{name}.json").read_text())


@pytest.fixture
def share(samba, fuse, monkeypatch):
    monkeypatch.setenv("KEY", PASSWORD)
    keys = {"user": "root", "secret_env": "KEY", "port": samba[0], "via": "rclone"}
    return lambda **more: Mount("share", "//127.0.0.1/data", "my data", **{**keys, **more})


def daemons(target):
    return [each for each in psutil.process_iter(["cmdline"]) if str(target) in (each.info["cmdline"] or [])]


def test_the_table_gives_the_topmost_mount_with_its_escapes_decoded_once():
    mounted = mount_table.visible_at(Path("/my data"), MOUNTINFO)
    assert (mounted.source, mounted.type, mounted.writable) == ("//server/a\\040", "cifs", False)
    assert mount_table.visible_at(Path("/my"), MOUNTINFO) is None


def test_a_link_is_made_once_and_removed_without_its_data(root):
    link = Mount("data", "store", "tests/model/data")
    assert mounting.mount(link, root) == mounting.mount(link, root) == root / "tests/model/data"
    assert (root / "tests/model/data/train.csv").read_text() == "1,2\n"
    mounting.unmount(link, root)
    mounting.unmount(link, root)
    assert not os.path.lexists(root / "tests/model/data") and tree(root / "store")


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        ("store", "full", "has files in it"),
        ("store", "full/mine", "is a file"),
        ("store", "elsewhere", "already a link"),
        ("store", "store", "has files in it"),
        ("absent", "data", "no folder at"),
    ],
)
def test_what_is_in_the_way_is_an_error_and_stays(workspace, root, source, target, message):
    workspace.write({"full/mine": "kept"})
    (root / "elsewhere").symlink_to("full")
    with pytest.raises(CitasksError, match=message):
        mounting.mount(Mount("data", source, target), root)
    assert (root / "elsewhere/mine").read_text() == "kept"


def test_a_bind_mount_is_read_only_unless_asked_and_is_not_stacked(root, may_mount):
    bind = Mount("data", "store", "my data", kind="bind")
    target = mounting.mount(bind, root)
    with pytest.raises(OSError, match="Read-only"):
        (target / "new").touch()
    writable = Mount("data", "store", "my data", kind="bind", writable=True)
    with pytest.raises(CitasksError, match="writable = true"):
        mounting.mount(writable, root)
    assert tree(mounting.mount(bind, root)) == {"train.csv": b"1,2\n"}
    mounting.unmount(bind, root)
    assert mount_table.at(target) is None
    (mounting.mount(writable, root) / "new").touch()
    assert (root / "store/new").exists()


@pytest.mark.parametrize("action", [mounting.mount, mounting.unmount])
@pytest.mark.parametrize("source", ["store", "//127.0.0.1/data"])
def test_another_mount_is_an_error_and_is_never_removed(root, may_mount, action, source):
    (root / "data").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "theirs", root / "data"], check=True)
    with pytest.raises(CitasksError, match="another mount: theirs"):
        action(Mount("data", source, "data"), root)
    assert mount_table.at(root / "data").source == "theirs"


def test_in_a_container_the_hosts_mounts_are_only_read(root, monkeypatch):
    monkeypatch.setenv("CITASKS_MOUNTED", "other,data")
    passed = Mount("data", "//127.0.0.1/data", "store", user="ci", secret_env="ABSENT")
    assert mounting.mount(passed, root) == root / "store"
    mounting.unmount(passed, root)
    with pytest.raises(CitasksError, match="cannot be read"):
        mounting.mount(Mount("other", "//127.0.0.1/data", "absent"), root)


def test_every_mount_is_tried_and_all_failures_are_reported(workspace, root):
    workspace.configure("""
        [tool.citasks.mounts]
        first = { source = "absent", target = "a" }
        second = { source = "store", target = "b" }
        third = { source = "gone", target = "c" }
    """)
    assert "ln -s" in workspace.invoke("mount-data", "--dry-run", "--name", "second").expect(0).stdout
    assert not (root / "b").exists()
    assert "Failed: first, third." in workspace.invoke("mount-data").expect(1).stderr
    workspace.invoke("unmount-data", "--dry-run").expect(0)
    assert (root / "b/train.csv").exists()
    workspace.invoke("unmount-data").expect(0)
    assert not (root / "b").exists()


@pytest.mark.parametrize("user_id", [0, 1000])
def test_azure_files_gets_its_key_on_standard_input(workspace, root, helpers, monkeypatch, user_id):
    monkeypatch.setattr(os, "geteuid", lambda: user_id)
    monkeypatch.setenv("PASSWD", "of something else")
    source = "//account.file.core.windows.net/mnist"
    azure = Mount("mnist", source, "mnist", secret_env="KEY", via="kernel", options=("vers=3.0",))
    mounting.mount(azure, root)
    options = (
        "ro,nosuid,nodev,uid=0,gid=0,serverino,nosharesock,actimeo=30,mfsymlinks,username=account,vers=3.0"
    )
    assert helpers("mount.cifs") == {
        "arguments": [source, f"{root}/mnist", "-o", options],
        "password": PASSWORD,
    }
    assert (workspace.tools / "sudo.used").exists() == (user_id != 0)
    monkeypatch.delenv("KEY")
    assert mounting.mount(azure, root) == root / "mnist"
    mounting.unmount(azure, root)
    assert mount_table.at(root / "mnist") is None


def test_a_share_without_a_secret_is_mounted_as_a_guest(root, helpers):
    mounting.mount(Mount("open", "//127.0.0.1/open", "open", via="kernel"), root)
    assert helpers("mount.cifs")["arguments"][-1] == "ro,nosuid,nodev,uid=0,gid=0,guest"


def test_nfs_on_azure_gets_the_documented_options(root, helpers):
    source = "account.file.core.windows.net:/account/share"
    mounting.mount(Mount("nfs", source, "nfs", writable=True), root)
    options = "rw,nosuid,nodev,vers=4,minorversion=1,sec=sys"
    assert helpers("mount")["arguments"] == ["-t", "nfs", source, f"{root}/nfs", "-o", options]


@pytest.mark.parametrize(
    ("name", "key", "message"),
    [
        ("denied", PASSWORD, r"(?s)error\(13\).*Check the user and the secret"),
        ("silent", PASSWORD, "nothing is mounted"),
        ("data", "", "KEY is unset"),
        ("data", "$(storageKey)", "did not expand"),
    ],
)
def test_a_kernel_mount_that_fails_names_the_cause(root, helpers, monkeypatch, name, key, message):
    monkeypatch.setenv("KEY", key)
    with pytest.raises(CitasksError, match=message):
        mounting.mount(
            Mount("data", f"//127.0.0.1/{name}", "d", user="ci", secret_env="KEY", via="kernel"), root
        )


def test_a_samba_share_is_mounted_through_rclone(root, share, monkeypatch):
    target = mounting.mount(share(), root)
    assert (target / "train.csv").read_text() == "1,2\n"
    with pytest.raises(OSError, match="Read-only"):
        (target / "new").touch()
    monkeypatch.delenv("KEY")
    mounting.mount(share(), root)
    assert len(daemons(target)) == 1
    mounting.unmount(share(), root)
    assert mount_table.at(target) is None
    wait_until(lambda: not daemons(target))


def test_a_writable_share_has_stored_its_files_when_they_are_closed(root, share, samba):
    (mounting.mount(share(writable=True), root) / "result.txt").write_text("done")
    mounting.unmount(share(), root)
    assert (samba[1] / "result.txt").read_text() == "done"


def test_without_the_kernels_driver_rclone_is_chosen(root, share, monkeypatch):
    find = kernel._find_program  # it searches the system's folders too, so PATH cannot hide a program
    monkeypatch.setattr(kernel, "_find_program", lambda name: None if name == "mount.cifs" else find(name))
    assert mount_table.at(mounting.mount(share(via="auto"), root)).type == "fuse.rclone"


def test_a_mount_whose_daemon_was_killed_is_mounted_again(root, share):
    target = mounting.mount(share(), root)
    [daemon] = daemons(target)
    daemon.kill()
    wait_until(lambda: not daemons(target))
    assert (mounting.mount(share(), root) / "train.csv").read_text() == "1,2\n"


def test_a_mount_that_does_not_answer_is_an_error_in_time(root, share):
    [daemon] = daemons(mounting.mount(share(), root))
    daemon.suspend()
    try:
        with pytest.raises(CitasksError, match="no answer in 1 s"):
            mounting.mount(share(timeout=1), root)
    finally:
        daemon.resume()


def test_a_wrong_password_mounts_nothing(root, share, monkeypatch):
    monkeypatch.setenv("KEY", "not the password")
    with pytest.raises(CitasksError, match="logon is invalid"):
        mounting.mount(share(), root)
    assert not (root / "my data").exists()


def test_blobs_are_mounted_with_a_valid_token_only(root, azurite, fuse, monkeypatch):
    azurite.put("mnist/train.csv", b"3,4\n")
    blobs = Mount("blobs", f"{azurite.container}/mnist", "blobs", secret_env="SAS")
    monkeypatch.setenv("SAS", azurite.token("2021-07-01"))
    with pytest.raises(CitasksError, match="expired on 2021-07-01"):
        mounting.mount(blobs, root)
    monkeypatch.setenv("SAS", azurite.key)
    with pytest.raises(CitasksError, match="no SAS token"):
        mounting.mount(blobs, root)
    monkeypatch.setenv("SAS", f"?{azurite.token()}")
    assert tree(mounting.mount(blobs, root)) == {"train.csv": b"3,4\n"}


def test_a_bucket_is_mounted_with_its_key(root, web, fuse, monkeypatch):
    def bucket(request):
        entry = "<Key>mnist/a</Key><Size>2</Size><LastModified>2022-07-13T10:00:00Z</LastModified>"
        listing = f"<ListBucketResult><Contents>{entry}</Contents></ListBucketResult>".encode()
        body = b"hi" if request.path == "/bucket/mnist/a" else listing
        request.answer(200, {"Content-Length": len(body)}, body)

    monkeypatch.setattr(Handler, "do_HEAD", lambda request: request.answer(404), raising=False)
    monkeypatch.setenv("KEY", PASSWORD)
    monkeypatch.delenv("AWS_CA_BUNDLE", raising=False)
    web.script = [bucket] * 50
    s3 = Mount("s3", "s3://bucket/mnist", "s3", secret_env="KEY", user="KEYID", endpoint=web.url)
    assert tree(mounting.mount(s3, root)) == {"a": b"hi"}
    assert all("Credential=KEYID/" in request.headers["Authorization"] for request in web.requests)
