"""What a cell takes from PyTorch's index, whose pages hold more than one build, platform and age."""

import datetime
import os
import ssl
import subprocess
import sys
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from citasks.core.base.errors import CitasksError
from citasks.core.environment import indexes
from citasks.core.environment.resolver import resolver_for
from citasks.core.environment.uv import Uv
from citasks.core.environment.uv_request import ResolveInput
from citasks.core.environment.wheel_tags import Target
from citasks.core.requirements.lines import parse
from tests.core.environment.packages import nightly
from tests.workspace import need

ELSEWHERE = "cp27-cp27mu-linux_x86_64"


@pytest.fixture
def resolve(project, index):
    """Resolve a cell whose torch index is `whl`, and return the versions."""

    def resolve(*lines, url=None, settings="", settled="", options=(), update=True, **axes):
        cell = project.cell(f'torch-index = "{url or index.url("whl")}"\n{settings}', **axes)
        others = indexes.configured(cell.root, (), os.environ)
        uv = Uv(Path(sys.executable), dict(os.environ), others, cell.settings.as_of)
        request = ResolveInput(tuple(parse(line, "test") for line in lines))
        with ExitStack() as held:
            return resolver_for(cell, uv, held, update=update).resolve(request, settled, [*options]).versions

    return resolve


def test_an_old_nightly_fails_unless_it_is_settled_or_as_old_as_as_of(resolve, index):
    old = nightly("2.5.0", 60) + "+cu128"
    index.add_torch(old, at="whl")
    index.add_torch(nightly("2.6.0") + "+cu128", at="whl", tag=ELSEWHERE)
    cell = {"torch": "nightly", "cuda": "12.8"}
    with pytest.raises(
        CitasksError, match=r"(?s)no nightly torch since .*newest is 2\.5.*still get nightlies"
    ):
        resolve(**cell)
    assert resolve(settled=old, **cell) == {"torch": old}
    then = datetime.date.today() - datetime.timedelta(55)
    assert resolve(settings=f"as-of = {then}", **cell) == {"torch": old}


def test_a_companion_cannot_hold_a_nightly_back_for_months(resolve, index):
    for age in (60, 0):
        index.add_torch(nightly("2.5.0", age), at="whl")
    index.add("torchvision", nightly("0.20.0", 60), f"torch=={nightly('2.5.0', 60)}", at="whl")
    with pytest.raises(CitasksError, match="torchvision"):
        resolve("torchvision", torch="nightly")


def test_a_nightly_that_does_not_resolve_gives_uvs_reason_and_no_release(resolve, index):
    index.add_torch(nightly("2.3.0"), "unpublished", at="whl")
    with pytest.raises(CitasksError, match="unpublished was not found"):
        resolve(torch="nightly")


def test_a_nightly_without_a_date_is_taken(resolve, index):
    index.add_torch("2.5.0.dev7", at="whl")
    assert resolve(torch="nightly") == {"torch": "2.5.0.dev7"}


@pytest.mark.parametrize("torch", ["nightly", "latest", "2.4"])
def test_a_build_with_no_wheel_for_this_python_says_so(resolve, index, torch):
    for version in ("2.4.0+cpu", nightly("2.5.0") + "+cpu"):
        index.add_torch(version, at="whl", tag=ELSEWHERE)
    with pytest.raises(CitasksError, match=r"of this build; it has none for Python 3\.\d+ on "):
        resolve(torch=torch, cuda="cpu")


def test_a_patch_release_that_the_build_lacks_is_not_taken_from_the_default_index(resolve, index):
    index.add_torch("2.5.0+cu118", at="whl")
    index.add_torch("2.5.1")
    assert resolve(torch="2.5", cuda="11.8") == {"torch": "2.5.0+cu118"}


def test_latest_warns_of_a_retired_build_and_needs_no_other_index(resolve, index, capsys, monkeypatch):
    index.add_torch("2.3.1+cu118", at="whl")
    cell = {"torch": "latest", "cuda": "11.8"}
    assert resolve(**cell) == {"torch": "2.3.1+cu118"}
    assert "and 2.4.0 is out" in capsys.readouterr().err
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    assert resolve(**cell) == {"torch": "2.3.1+cu118"}
    monkeypatch.delenv("PIP_NO_INDEX")
    index.add_torch("2.4.0+cu118", at="whl")
    index.add_torch("2.5.0rc1")
    assert resolve(**cell) == {"torch": "2.4.0+cu118"}
    assert "warning" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("platform", "for_uv", "expected"),
    [
        ("linux-x86_64", "x86_64-manylinux_2_28", ("2.4.0+cpu", "0.19.0+cpu")),
        ("linux-aarch64", "aarch64-manylinux_2_28", ("2.4.0+cpu", "0.19.0")),
        ("macosx-11.0-arm64", "aarch64-apple-darwin", ("2.4.0", "0.19.0")),
    ],
)
def test_cpu_takes_the_tag_that_the_platforms_wheels_have(
    resolve, index, tmp_path, monkeypatch, platform, for_uv, expected
):
    for torch, vision, tag in [
        ("2.4.0+cpu", "0.19.0+cpu", "linux_x86_64"),
        ("2.4.0+cpu", "0.19.0", "manylinux_2_17_aarch64.manylinux2014_aarch64"),
        ("2.4.0", "0.19.0", "macosx_11_0_arm64"),
    ]:
        index.add_torch(torch, at="whl", tag=f"py3-none-{tag}")
        index.add("torchvision", vision, "torch==2.4.0", at="whl", tag=f"py3-none-{tag}")
    python = tmp_path / "python"  # uv is told of the platform by its option
    python.write_text(
        f'#!/bin/sh\n[ "$2" = -S ] && export _PYTHON_HOST_PLATFORM={platform}\nexec {sys.executable} "$@"'
    )
    python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(python))
    found = resolve("torchvision", options=[f"--python-platform={for_uv}"], torch="2.4.0", cuda="cpu")
    assert (found.pop("torch"), found.pop("torchvision"), found) == (*expected, {})


@pytest.mark.parametrize(
    ("target", "fits", "others"),
    [
        (Target(6, "m", "linux", "x86_64"), "cp36-cp36m-manylinux1_x86_64", "cp36-cp36m-macosx_10_9_x86_64"),
        (Target(13, "", "linux", "aarch64"), "cp39-abi3-linux_aarch64", "cp313-cp313t-linux_aarch64"),
        (Target(13, "t", "linux", "x86_64"), "cp313-cp313t-linux_x86_64", "cp39-abi3-linux_x86_64"),
        (Target(11, "", "macosx", "arm64"), "cp311-none-macosx_11_0_arm64", "cp311-cp311-win_arm64"),
        (Target(11, "", "macosx", "x86_64"), "py2.py3-none-macosx_11_0_universal2", "cp312-none-any"),
    ],
)
def test_a_wheel_fits_by_python_abi_system_and_machine(target, fits, others):
    assert target.fits(f"torch-2.4.0-1-{fits}.whl")
    assert not target.fits(f"torch-2.4.0-{others}.whl")


def test_another_platforms_untagged_file_is_no_release_of_the_build(resolve, index):
    index.add_torch("2.0.1", at="whl", tag="py3-none-manylinux2014_s390x")
    index.add_torch("2.6.0+cu126", at="whl")
    with pytest.raises(CitasksError, match=r"no torch 2\.0 of this build; it has 2\.6\.0 for"):
        resolve(torch="2.0", cuda="12.6")


def test_whatever_is_made_for_the_build_comes_from_its_index_and_no_old_copy(project, index):
    index.add_torch("2.4.0+cu118", cuda="11.8", at="whl")
    for name in ("xformers", "new-kernels"):
        index.add(name, "1.0+cu118", at="whl")
        index.add(name, "1.1+cu126", at="whl")
        index.add(name, "1.2")
    index.add("numpy", "1.17.1", at="whl")
    index.add("trainer", "1.0", "new-kernels", "numpy")
    settings = f'torch-index = "{index.url("whl")}"\ninstall = ["trainer", "xformers==1.0+cu118"]'
    found = project.prepare(settings, torch="2.4.0", cuda="11.8").record.packages
    assert (found["xformers"], found["new-kernels"], found["numpy"]) == ("1.0+cu118", "1.0+cu118", "2.1.0")


def test_as_of_dates_a_tagged_package_by_the_default_index(resolve, index):
    index.add_torch("2.4.0+cpu", at="whl")
    for version, date in {"0.4": "2024-08-01", "0.9": "2025-03-01"}.items():
        index.add("torchao", version, date=date)
        index.add("torchao", f"{version}+cpu", at="whl")
    index.add("torchrec", "1.0+cpu", at="whl")
    found = resolve("torchao", "torchrec", settings="as-of = 2024-09-01", torch="2.4.0", cuda="cpu")
    assert (found["torchao"], found["torchrec"]) == ("0.4+cpu", "1.0+cpu")


def test_a_failing_page_of_another_package_only_warns_and_copied_pages_are_not_read_again(
    resolve, index, capsys
):
    index.add_torch("2.4.0+cpu", at="whl")
    index.add("torchao", "1.0+cpu", at="whl")
    index.statuses = {"/whl/": 403, "/whl/xformers/": 500}
    cell = {"torch": "2.4.0", "cuda": "cpu"}
    assert resolve("torchao", **cell)["torchao"] == "1.0+cpu"
    assert "/whl/xformers/: HTTP 500" in capsys.readouterr().err
    index.requests.clear()
    assert resolve("torchao", update=False, **cell)["torchao"] == "1.0+cpu"
    assert not [path for path in index.requests if path.startswith("/whl") and path.endswith("/")]


def test_a_mirrors_refusal_is_named(resolve, index):
    index.statuses["/whl/torch/"] = 403
    with pytest.raises(CitasksError, match=r"HTTP 403\.\nCheck the credentials"):
        resolve(torch="2.4", cuda="cpu")


def test_trusted_host_admits_a_self_signed_mirror_but_not_where_it_redirects(
    resolve, index, tmp_path, monkeypatch
):
    need("openssl")
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert"
    subprocess.run([*make.split(), "-subj", "/CN=mirror"], cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    index.add_torch("2.4.0+cpu", at="whl")

    def redirecting(servers, to):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.send_response(302)
                self.send_header("Location", to + self.path)
                self.end_headers()

        server = servers.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        servers.callback(server.shutdown)
        return f"127.0.0.1:{server.server_port}"

    with ExitStack() as servers:
        second = redirecting(servers, f"http://{index.host}")
        first = redirecting(servers, f"https://{second}")
        cell = {"url": f"https://{first}/whl", "torch": "2.4.0", "cuda": "cpu"}
        monkeypatch.setenv("PIP_TRUSTED_HOST", first)
        with pytest.raises(CitasksError, match=r"(?s)certificate.*trusted-host"):
            resolve(**cell)
        for trusted in (f"{first} {second}", "127.0.0.1"):
            monkeypatch.setenv("PIP_TRUSTED_HOST", trusted)
            assert resolve(**cell) == {"torch": "2.4.0+cpu"}
