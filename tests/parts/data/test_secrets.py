import shutil

from tests.parts.data.conftest import PASSWORD
from tests.parts.data.servers import free_port, tree, zipped

SIGNATURE = "pl4nted%2Bs3cret%3D"
# Records its arguments, and becomes the real program.
SPY = """
import os, sys
with open({log!r}, "a") as log:
    print(*sys.argv, file=log)
os.execv({real!r}, [{real!r}, *sys.argv[1:]])
"""


def test_a_planted_secret_is_in_no_output_file_or_argument(workspace, web, samba, azurite, fuse, tmp_path):
    def echo(request):
        request.send_response(403, request.path)
        request.send_header("x-ms-error-code", request.path)
        request.end_headers()

    web.body = zipped({"a": b"1"})
    web.script = [
        echo,
        lambda request: request.wfile.write(f"garbage {request.path}\r\n".encode()),
        lambda request: request.serve(stop_after=10),
        lambda request: request.answer(302, {"Location": "http://["}),
        *[lambda request: request.answer(302, {"Location": request.path})] * 20,
    ]
    closed = f"http://127.0.0.1:{free_port()}"
    urls = {name: f"{web.url}/{name}.zip" for name in ("echo", "garbage", "cut", "astray", "loop", "good")}
    urls |= {"closed": f"{closed}/a.zip", "azure": f"{azurite.container}/a.zip"}
    smb = f'source = "//127.0.0.1/data", port = {samba[0]}, secret-env = "KEY"'
    loud = 'rclone-flags = ["-vv"]'
    lines = ["[tool.citasks.data]"]
    lines += [
        f'{n} = {{ url = "{url}", into = "d", token-env = "SAS", retries = 0 }}' for n, url in urls.items()
    ]
    lines += [
        "[tool.citasks.mounts]",
        f'good = {{ {smb}, user = "root", via = "rclone", target = "good", {loud} }}',
        f'user = {{ {smb}, user = "nobody", via = "rclone", target = "user", {loud} }}',
        f'kernel = {{ {smb}, user = "root", via = "kernel", target = "kernel" }}',
        f'blobs = {{ source = "{azurite.container}", secret-env = "SAS", target = "b", {loud} }}',
        f'closed = {{ source = "{closed}/account/data", secret-env = "SAS", target = "c", timeout = 2 }}',
    ]
    workspace.configure("\n".join(lines))
    log = tmp_path / "arguments"
    for program in ("rclone", "env"):
        workspace.stand_in(program, SPY.format(log=str(log), real=shutil.which(program)))
    workspace.stand_in("mount.cifs", "import sys; sys.exit('refused the password ' + sys.stdin.read())")

    env = {"KEY": PASSWORD, "SAS": f"?sv=2019-12-12&sp=rl&sig={SIGNATURE}"}
    fetching = workspace.invoke("fetch-data", env=env).expect(1).text
    mounting = workspace.invoke("mount-data", env=env).expect(1).text
    planning = workspace.invoke("mount-data", "--dry-run", env=env).expect(0).text

    assert "Failed: echo, garbage, cut, astray, loop, closed, azure." in fetching
    assert "Failed: user, kernel, blobs, closed." in mounting and "refused the password ***" in mounting
    assert "rclone mount" in log.read_text() and "mount.cifs" in log.read_text()
    (workspace.root / "citasks").unlink()
    for place, content in {"output": (fetching + mounting + planning).encode(), **tree(tmp_path)}.items():
        assert b"pl4nted" not in content and b"Traceback" not in content, place


def test_a_suite_without_its_data_is_an_error_and_no_suite_or_report_sees_the_secret(workspace, web):
    web.script = [lambda request: (request.send_response(403, request.path), request.end_headers())]
    workspace.write({"store/train.csv": "1,2\n"})
    workspace.stand_in("mount.cifs", "import sys; sys.exit('refused the password ' + sys.stdin.read())")
    workspace.stand_in("sudo", "import os, sys; os.execvp(sys.argv[2], sys.argv[2:])")
    workspace.configure(f"""
        [tool.citasks]
        data.blob = {{ url = "{web.url}/a.zip", into = "blob", token-env = "SAS" }}
        mounts.local = {{ source = "store", target = "local" }}
        [tool.citasks.mounts.share]
        source = "//127.0.0.1/data"
        target = "share"
        user = "ci"
        secret-env = "KEY"
        via = "kernel"
        [tool.citasks.suites]
        fetched = {{ command = "true", data = ["blob"] }}
        mounted = {{ command = "true", mounts = ["share"] }}
        linked = {{ command = ["sh", "-c", "env > variables && cat {{mounts.local}}/train.csv"] }}
    """)
    ran = workspace.nox(env={"KEY": PASSWORD, "SAS": f"sv=1&sig={SIGNATURE}"}).expect(1)
    assert sorted(outcome for _, outcome in workspace.outcomes()) == ["error", "error", "passed"]
    reports = tree(workspace.root / "test-reports")
    assert b"answered 403" in reports["junit.xml"] and b"refused the password ***" in reports["junit.xml"]
    seen = {"output": ran.text.encode(), "variables": (workspace.root / "variables").read_bytes(), **reports}
    assert [(place, line) for place in seen for line in seen[place].splitlines() if b"pl4nted" in line] == []
