"""`init --from` pins citasks in place of the vendored folder, and every command stays the same."""

import functools
import os
import re
import shutil
import subprocess
import sys
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from citasks.core.base.version import VERSION
from tests.parts.adopt.conftest import USUAL_RULES
from tests.workspace import BIN, REPOSITORY, need, need_python

FILES = {
    "pyproject.toml": '[project]\nname = "thing"\nversion = "1"\n',
    "thing/__init__.py": "",
    "tests/test_it.py": "def test_it():\n    import thing\n",
}
CITASKS = (sys.executable, "-m", "citasks")
OFFLINE = {"CITASKS_OFFLINE": "1"}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory, source_repository):
    copy = shutil.copytree(source_repository, tmp_path_factory.mktemp("build") / "source")
    folder = tmp_path_factory.mktemp("index") / "citasks"
    subprocess.run(
        [BIN / "uv", "build", "-q", "--wheel", "-p", sys.executable, "-o", folder, copy], check=True
    )
    return next(folder.glob("*.whl"))


@pytest.fixture
def index(wheel):
    handler = functools.partial(SimpleHTTPRequestHandler, directory=wheel.parent.parent)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def pinned(stranger, wheel):
    stranger.write({**FILES, f"wheels/{wheel.name}": wheel.read_bytes()})
    assert "To do" not in stranger.init("--from", f"wheels/{wheel.name}").expect(0).stdout
    return stranger


def texts(project):
    files = (
        path for path in project.root.rglob("*") if path.is_file() and path.suffix not in (".whl", ".pyc")
    )
    return {str(path.relative_to(project.root)): path.read_text() for path in files}


def test_a_pin_is_small_and_every_front_works(pinned):
    assert "".join(texts(pinned).values()).count("\n") - "".join(FILES.values()).count("\n") < 150
    assert (
        VERSION in pinned.run(need_python("3.6"), "-m", "citasks", "--version", env=OFFLINE).expect(0).stdout
    )
    pinned.run(*CITASKS, "nox").expect(0)
    assert pinned.outcomes() == [("test_it", "passed")]
    assert "Run standard" in pinned.nox("-l").expect(0).stdout
    assert "suite standard" in pinned.invoke("plan").expect(0).stdout
    pinned.run(
        BIN / "uv",
        "pip",
        "install",
        "--offline",
        "--dry-run",
        "-p",
        sys.executable,
        "-r",
        "requirements/citasks.txt",
    ).expect(0)
    pinned.run(BIN / "ruff", "check", "--select=ALL", "--preview", "citasks.py").expect(0)
    measured = pinned.run(sys.executable, "-m", "pytest", "--doctest-modules", "--cov=.").expect(0).stdout
    assert ["citasks.py", "0", "0", "100%"] in [line.split() for line in measured.splitlines()]


def test_a_changed_wheel_is_refused(pinned, wheel):
    pinned.write({f"wheels/{wheel.name}": wheel.read_bytes() + b" "})
    assert "checksum is not the pinned one" in pinned.run(*CITASKS, "--version").expect(1).stderr


@pytest.mark.parametrize("form", ["url", "index", "git"])
def test_a_remote_pin_is_fetched_once_and_then_serves_offline(
    stranger, wheel, index, source_repository, form
):
    spec = {
        "url": f"{index}/citasks/{wheel.name}",
        "index": f"citasks=={VERSION}",
        "git": f"git+file://{source_repository}@HEAD",
    }[form]
    stranger.env |= {"PIP_INDEX_URL": index, "PIP_EXTRA_INDEX_URL": ""}
    stranger.init("--from", spec).expect(0)
    commit = stranger.run("git", "-C", source_repository, "rev-parse", "HEAD").stdout.strip()
    assert f'SPEC = "{spec.replace("@HEAD", f"@{commit}")}"' in texts(stranger)["citasks.py"]
    assert "the network is off" in stranger.run(*CITASKS, "--version", env=OFFLINE).expect(1).stderr
    for env in ({}, OFFLINE):
        assert stranger.run(*CITASKS, "--version", env=env).expect(0).stdout == f"citasks {VERSION}\n"


@pytest.mark.parametrize("form", ["wheel", "git"])
def test_a_pin_has_all_files_whatever_git_ignores(stranger, wheel, source_repository, tmp_path, form):
    def names_in(folder):
        files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
        return {path.relative_to(folder) for path in files}

    stranger.write({".gitignore": USUAL_RULES})
    stranger.run("git", "init", "-q").expect(0)
    stranger.init("--from", wheel if form == "wheel" else f"git+file://{source_repository}").expect(0)
    stranger.run(*CITASKS, "--version").expect(0)
    (copy,) = tmp_path.glob("cache/pinned-*/*/citasks")
    assert names_in(copy) == names_in(source_repository / "citasks")


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("citasks", "no file, URL or exact version"),
        ("citasks==0.3.0", "set PIP_INDEX_URL"),
        ("http://me:secret@127.0.0.1/citasks.whl", "would be committed"),
        ("pyproject.toml", "holds no version of citasks"),
    ],
)
def test_a_wrong_pin_changes_nothing(stranger, index, spec, words):
    stranger.write(FILES)
    stranger.env = {name: value for name, value in stranger.env.items() if not name.startswith("PIP_")}
    ran = stranger.run(
        sys.executable,
        REPOSITORY / "citasks",
        "init",
        "--from",
        spec,
        env={"PIP_CONFIG_FILE": os.devnull, "PIP_PROXY": index},
    )
    assert ran.code and words in ran.stderr
    assert texts(stranger) == FILES


def test_upgrade_moves_between_the_forms_and_loses_no_edit(pinned, wheel):
    def refuses_an_edit(name, *options):
        original = texts(pinned)[name]
        pinned.write({name: original.replace("=", "= ")})
        before = texts(pinned)
        assert "--force" in pinned.init("--upgrade", *options).expect(1).stderr
        assert texts(pinned) == before
        pinned.write({name: original})

    pin, requirements = ("--from", f"wheels/{wheel.name}"), "requirements/citasks.txt"
    pinned.write({requirements: texts(pinned)[requirements] + "my-plugin\n"})
    at_first = texts(pinned)
    assert "Add --upgrade" in pinned.init(*pin).expect(2).stderr
    refuses_an_edit("citasks.py")
    refuses_an_edit(requirements)
    pinned.run(*CITASKS, "init", "--upgrade").expect(0)
    assert "citasks.py" not in texts(pinned)
    assert texts(pinned)[requirements].endswith("\n-r ../citasks/resources/tested-versions.txt\nmy-plugin\n")
    refuses_an_edit("citasks/sessions.py", *pin)
    pinned.run(*CITASKS, "init", "--upgrade", *pin).expect(0)
    assert texts(pinned) == at_first


def test_a_container_gets_the_copy_that_the_host_has_fetched(pinned, tmp_path):
    need("podman")
    pinned.write(
        {"pyproject.toml": texts(pinned)["pyproject.toml"] + '[tool.citasks.container]\nimage = "a"'}
    )
    command = pinned.run(*CITASKS, "run-container", "--dry-run").expect(0).stdout
    (copy,) = tmp_path.glob("cache/pinned-*/*")
    assert f"--volume={copy}:{copy} " in command and f"--env=CITASKS_PINNED={copy.parent} " in command
    shutil.rmtree(pinned.root / "wheels")
    inside = {"CITASKS_CACHE": str(tmp_path / "other"), "CITASKS_PINNED": str(copy.parent)}
    pinned.run(*CITASKS, "--version", env=inside).expect(0)


def test_a_bundle_carries_citasks_itself(pinned, tmp_path):
    pinned.configure('[tool.citasks.suites.a]\ncommand = "true"')
    pinned.run(*CITASKS, "bundle", "--output", tmp_path / "bundle").expect(0)
    shutil.rmtree(pinned.root / "wheels")
    elsewhere = {"CITASKS_CACHE": str(tmp_path / "other"), "CITASKS_BUNDLE": str(tmp_path / "bundle")}
    pinned.run(*CITASKS, "nox", env=elsewhere).expect(0)


def own_wheel_of(project):
    (wheel,) = project.root.glob("citasks/*.whl")
    return wheel


def test_one_file_is_small_and_survives_a_projects_rules_for_git(stranger):
    rules = {".gitignore": "*.whl\nwheels/\n", ".gitattributes": "* text eol=lf\n"}
    stranger.write(FILES | rules)
    stranger.run("git", "init", "-q").expect(0)
    stranger.env |= OFFLINE
    assert "would write citasks/citasks-" in stranger.init("--one-file", "--dry-run").expect(0).stdout
    assert not (stranger.root / "citasks").exists()
    assert "Git ignores" not in stranger.init("--one-file").expect(0).stdout
    stranger.run("git", "add", "-A").expect(0)
    changes = stranger.run("git", "diff", "--cached", "--numstat").stdout.splitlines()
    assert sum(int(line.split()[0]) for line in changes if line[0] != "-") < 170
    shutil.rmtree(stranger.root / "citasks")
    stranger.run("git", "checkout", "--", "citasks").expect(0)
    assert "Run standard" in stranger.run(*CITASKS, "nox", "-l").expect(0).stdout
    assert "Give one of them" in stranger.init("--one-file", "--from", "a.whl").expect(2).stderr
    assert (
        "Move it elsewhere" in stranger.init("--upgrade", "--from", own_wheel_of(stranger)).expect(2).stderr
    )
    stranger.write({"citasks/notes.txt": "mine"})
    assert "Move it away" in stranger.init("--upgrade").expect(1).stderr


def test_one_file_has_the_same_bytes_from_every_form_and_upgrades_both_ways(stranger, tmp_path):
    stranger.write(FILES)
    stranger.init("--one-file").expect(0)
    from_clone, at_first = own_wheel_of(stranger).read_bytes(), texts(stranger)
    installed = tmp_path / "installed"
    options = ["--offline", "--no-deps", "-p", sys.executable, "--target", installed]
    stranger.run(BIN / "uv", "pip", "install", *options, own_wheel_of(stranger)).expect(0)

    said = stranger.run(*CITASKS, "init", "--upgrade").expect(0).stdout
    assert re.search(r"\d+ files with [\d,]+ lines\n.*--one-file", said)
    assert "citasks.py" not in texts(stranger) and not list(stranger.root.glob("citasks/*.whl"))
    assert "Add --upgrade" in stranger.init("--one-file").expect(2).stderr
    for citasks in (CITASKS, (sys.executable, installed / "citasks")):
        stranger.run(*citasks, "init", "--upgrade", "--one-file").expect(0)
        assert own_wheel_of(stranger).read_bytes() == from_clone
        assert texts(stranger) == at_first


def test_a_vendored_copy_that_replaces_itself_can_still_write_a_pipeline(stranger):
    stranger.write(FILES)
    stranger.init().expect(0)
    stranger.run(*CITASKS, "init", "--upgrade", "--one-file", "--provider", "gitlab").expect(0)
    assert {".gitlab-ci.yml", "citasks.py"} <= set(texts(stranger))
    assert own_wheel_of(stranger) and "citasks/sessions.py" not in texts(stranger)
