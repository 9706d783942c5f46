import base64
import json
import os
import shutil
import tarfile
from pathlib import Path

import pytest

from citasks.core.base.errors import UsageError
from citasks.parts.containers import build_context
from citasks.parts.containers.engine import Engine
from citasks.parts.containers.image import CACHE_TAG, build_command, describe_image
from citasks.parts.containers.keys import Container
from tests.parts.remote.services import HTPASSWD, PASSWORD, free_port, run_registry
from tests.workspace import need

DOCKERFILE = "FROM scratch\nARG WHO\nLABEL who=$WHO\nCOPY . /\n"
FILES = {
    "Dockerfile": DOCKERFILE,
    ".dockerignore": "*.log\n",
    "install.sh": "true\n",
    "lists/base.txt": "numpy\n",
}


@pytest.fixture
def podman(podman):
    podman.empty()
    return podman


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder


def tag(root, **keys):
    return describe_image(Container(dockerfile="Dockerfile", **keys), root).tag


def configure(workspace, host, more=""):
    write(workspace.root / "docker", FILES)
    workspace.configure(f"""
        [tool.citasks.container]
        engine = "podman"
        image = "{host}/team/ci"
        dockerfile = "docker/Dockerfile"
        {more}
    """)


def test_the_tag_ignores_the_path_the_umask_file_times_and_the_order_of_arguments(tmp_path):
    one, other = write(tmp_path / "one", FILES), write(tmp_path / "else where", dict(reversed(FILES.items())))
    for path in other.rglob("*"):
        path.chmod(0o700 if path.is_dir() else 0o600)
        os.utime(path, (1, 1))
    write(other, {"ignored.log": "noise", "lists/__pycache__/a.cpython-311.pyc": "a file time"})
    assert tag(one, build_args={"A": "1", "B": "2"}) == tag(other, build_args={"B": "2", "A": "1"})
    assert CACHE_TAG.fullmatch(tag(one))


@pytest.mark.parametrize(
    "change",
    [
        lambda root: write(root, {"Dockerfile": DOCKERFILE + "USER 1\n"}),
        lambda root: write(root, {"lists/base.txt": "scipy\n"}),
        lambda root: write(root, {"lists/deep.log": "a pattern starts at the root"}),
        lambda root: (root / "install.sh").rename(root / "setup.sh"),
        lambda root: (root / "install.sh").chmod(0o755),
        lambda root: (root / "link").symlink_to("nowhere"),
        lambda root: (root / "empty").mkdir(),
    ],
)
def test_the_tag_follows_whatever_changes_the_image(tmp_path, change):
    root = write(tmp_path / "context", {**FILES, ".dockerignore": "*.log\nDockerfile\n"})
    before = tag(root)
    change(root)
    assert tag(root) != before


def test_the_tag_follows_arguments_and_options(tmp_path):
    root = write(tmp_path / "context", FILES)
    given = [{}, {"build_args": {"A": "1"}}, {"build_args": {"A": "2"}}, {"build_options": ("--target=a",)}]
    assert len({tag(root, **keys) for keys in given}) == 4


def test_the_tag_ignores_the_locale(workspace):
    root = write(workspace.root / "docker", {**FILES, ".dockerignore": "é.txt", "é.txt": "", "ü.txt": ""})
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    options = ["--dockerfile=docker/Dockerfile", "--engine=podman", "--dry-run"]
    assert tag(root) in workspace.invoke("build-image", *options, env=ascii_only).expect(0).stdout


TREE = ["a.pyc", "README.md", "keep.md", "#x", "src/a.py", "src/a.pyc", "src/deep/b.py", "src/deep/b.pyc"]


@pytest.mark.parametrize(
    "rules",
    [
        "*.pyc\n*.md\n!keep.md\n#x\n",
        "**/*.pyc\n  README.md  \n[j-l]ee?.md\n",
        "src/\n!src/deep/b.py\n",
        "*\n!src\nsrc/**/b.*\n",
        "./src/../*.md\r\nsrc/**\r\n!src/*.py\r\n\\#x\r\n",
    ],
)
def test_the_context_is_what_podman_copies(tmp_path, podman, rules):
    root = write(tmp_path / "context", dict.fromkeys(TREE, "x"))
    write(tmp_path, {"Dockerfile": "FROM scratch\nCOPY . /\n", "ignore": rules})
    options = [f"--file={tmp_path}/Dockerfile", f"--ignorefile={tmp_path}/ignore"]
    podman("build", *options, "--tag=copied", root)
    podman("export", f"--output={tmp_path}/copied.tar", podman("create", "copied", "none"))
    with tarfile.open(tmp_path / "copied.tar") as archive:
        copied = {member.name for member in archive if member.isfile()}
    ours = build_context.fingerprints(root, build_context.read_rules(tmp_path / "ignore"))
    assert {name for name in ours if ours[name] != "folder"} == copied != set(TREE)


def test_a_dockerfiles_own_ignore_file_wins_even_with_a_byte_order_mark(tmp_path):
    root = write(tmp_path / "context", {**FILES, "Dockerfile.dockerignore": "\ufeff/lists\n"})
    before = tag(root)
    assert tag(write(root, {"lists/more.txt": "x"})) == before
    assert tag(write(root, {"now-counted.log": "x"})) != before


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ("ok\n[a-\n", ":2: '[a-' is not a pattern"),
        ("!\n", "nothing follows"),
        ("*.log\n".encode("utf-16"), "is not UTF-8"),
    ],
)
def test_a_broken_ignore_file_is_refused(tmp_path, rules, message):
    with pytest.raises(UsageError) as refusal:
        tag(write(tmp_path / "context", {**FILES, ".dockerignore": rules}))
    assert message in refusal.value.cause


def test_a_context_that_changes_with_every_run_gets_a_warning(tmp_path, capsys):
    tag(write(tmp_path / "context", {**FILES, ".git/HEAD": "x"}))
    assert "holds .git" in capsys.readouterr().err


def test_dockers_build_line_has_the_documented_form(tmp_path):
    root = write(tmp_path / "context", FILES)
    container = Container(image="example.com/ci", dockerfile="Dockerfile", build_args={"WHO": "a b"})
    image = describe_image(container, root)
    assert build_command(Engine("docker"), image) == [
        *("docker", "build", f"--file={root}/Dockerfile", f"--tag=example.com/ci:{image.tag}"),
        *("--build-arg=WHO=a b", str(root)),
    ]


def test_an_image_is_built_once_then_found_here_then_pulled(workspace, podman, registry):
    configure(workspace, registry)
    built = workspace.invoke("build-image").expect(0)
    image = built.stdout.splitlines()[-1]
    assert f"{image} was built and pushed" in built.stdout
    identity = podman("inspect", "--format={{.Id}}", image)

    assert "is already here" in workspace.invoke("build-image").expect(0).stdout
    podman.empty()
    assert "was pulled" in workspace.invoke("build-image").expect(0).stdout
    assert podman("inspect", "--format={{.Id}}", image) == identity

    workspace.invoke("build-image", "--rebuild").expect(0)
    assert podman("inspect", "--format={{.Id}}", image) != identity


def test_build_arguments_name_the_cell_and_cells_that_agree_share_an_image(workspace, podman):
    write(workspace.root / "docker", FILES)
    workspace.configure("""
        [tool.citasks.container]
        engine = "podman"
        dockerfile = "docker/Dockerfile"
        build-args = { WHO = "rocm {rocm}" }
        [[tool.citasks.matrix]]
        python = ["3.8", "3.9"]
        torch = "installed"
        cuda = ["rocm5.1", "rocm5.2"]
    """)
    assert workspace.invoke("build-image").expect(0).stdout.count("was built") == 2
    labels = podman("images", "--filter=reference=citasks", "--format={{.Labels.who}}")
    assert sorted(labels.splitlines()) == ["rocm 5.1", "rocm 5.2"]


def test_a_registry_that_is_down_is_no_cache_miss(workspace, podman):
    configure(workspace, f"127.0.0.1:{free_port()}")
    ran = workspace.invoke("build-image").expect(1)
    assert "no cache miss" in ran.stderr
    assert "Cannot reach" in ran.stderr
    assert not podman("images", "--quiet")


def test_a_refused_login_is_no_cache_miss_and_the_engines_login_is_used(workspace, podman, tmp_path):
    need("docker-registry")
    write(tmp_path, {"htpasswd": HTPASSWD})
    auth = {"htpasswd": {"realm": "test", "path": str(tmp_path / "htpasswd")}}
    with run_registry(tmp_path / "registry", auth=auth) as host:
        configure(workspace, host)
        wrong = {"auths": {host: {"auth": base64.b64encode(b"ci:mistaken").decode()}}}
        Path(os.environ["REGISTRY_AUTH_FILE"]).write_text(json.dumps(wrong))
        refused = workspace.invoke("build-image").expect(1)
        assert "401" in refused.stderr
        assert f"docker login {host}" in refused.stderr
        assert not podman("images", "--quiet")

        podman("login", "--tls-verify=false", "--username=ci", f"--password={PASSWORD}", host)
        assert "was built and pushed" in workspace.invoke("build-image").expect(0).stdout


def test_a_failed_push_fails_again_on_the_next_run(workspace, podman, tmp_path):
    need("docker-registry")
    with run_registry(tmp_path / "registry", read_only=True) as host:
        configure(workspace, host)
        for _ in range(2):
            refusal = workspace.invoke("build-image").expect(1).stderr
            assert "Method not allowed" in refusal
            assert "--no-push" in refusal
        workspace.invoke("build-image", "--no-push").expect(0)


def test_a_dry_run_needs_no_configuration_and_builds_nothing(workspace, podman):
    root = write(workspace.root / "docker", FILES)
    options = ["--dockerfile=docker/Dockerfile", "--build-arg=WHO=a=b", "--engine=podman", "--dry-run"]
    ran = workspace.invoke("build-image", *options).expect(0)
    assert ran.stdout.splitlines()[-1] == f"citasks:{tag(root, build_args={'WHO': 'a=b'})}"
    assert not podman("images", "--quiet")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "no Dockerfile"),
        (["--dockerfile=absent"], "is not a file"),
        (["--dockerfile=Dockerfile", "--context=absent"], "is not a folder"),
        (["--dockerfile=Dockerfile", "--image=example.com/ci:latest"], "with no tag"),
        (["--dockerfile=Dockerfile", "--build-arg=WHO"], "NAME=VALUE"),
        (["--dockerfile=Dockerfile", "--engine=dokker"], "Did you mean 'docker'"),
    ],
)
def test_wrong_usage_is_explained(workspace, options, message):
    write(workspace.root, FILES)
    assert message in workspace.invoke("build-image", "--dry-run", *options).expect(2).stderr


def test_podman_under_dockers_name_is_treated_as_podman(workspace, podman):
    (workspace.tools / "docker").write_text(f'#!/bin/sh\nexec {shutil.which("podman")} "$@"\n')
    (workspace.tools / "docker").chmod(0o755)
    write(workspace.root / "docker", FILES)
    ran = workspace.invoke("build-image", "--dockerfile=docker/Dockerfile", "--dry-run").expect(0)
    assert "docker build" in ran.stdout
    assert "--ignorefile=" in ran.stdout
