"""A data table's `git`, with real repositories."""

import json
import shutil
import subprocess
import sys
import textwrap
from dataclasses import replace
from functools import partial

import pytest

from citasks.core.base.errors import CitasksError
from citasks.parts.data.checkouts import check_out
from citasks.parts.data.keys import Data
from tests.core.environment.conftest import index, project  # noqa: F401
from tests.core.environment.packages import BACKEND, BUILD_SYSTEM, publish_installed
from tests.parts.data.servers import Handler

DOWNSTREAM_TEST = """
    import importlib.metadata, pkg, helper

    def test_plugin(request):
        assert "site-packages" in pkg.__file__ and importlib.metadata.version("pkg") == "1.0"
        assert importlib.metadata.version("plugin") == "1.0"
        assert not request.config.getini("xfail_strict")
        assert pkg.load("verdict").IS_GOOD
"""


def git(folder, *arguments):
    identity = ["-c", "user.name=A", "-c", "user.email=a@example.com"]
    return subprocess.check_output(["git", *identity, *arguments], cwd=folder, text=True).strip()


def commit(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))
    git(folder, "init", "-q")
    git(folder, "add", ".")
    git(folder, "commit", "-qm", "Change")
    return git(folder, "rev-parse", "HEAD")


@pytest.mark.parametrize("requirement", ["{data.plugin}[test]", "{data.plugin}/requirements.txt"])
def test_a_downstream_projects_tests_run_against_our_wheel(project, index, tmp_path, requirement):  # noqa: F811
    shutil.rmtree(index.folder / "simple/pytest")
    publish_installed(index, "pytest")
    index.add("helper", "1")
    released = index.add("pkg", "0.9")
    upstream = tmp_path / "upstream"
    files = {
        "pyproject.toml": BUILD_SYSTEM,
        "backend.py": BACKEND.replace("pkg", "plugin"),
        "METADATA": "Requires-Dist: pkg<1\nProvides-Extra: test\nRequires-Dist: helper; extra == 'test'\n",
        "requirements.txt": f".[test]\npkg @ {released.as_uri()}\n",
        "plugin/__init__.py": "",
        "pkg/__init__.py": "raise ImportError('this is a vendored copy')",
        "verdict.py": "IS_GOOD = True",
        "tests/test_plugin.py": DOWNSTREAM_TEST,
    }
    good = commit(upstream, files)
    project.with_package()
    project.write(
        {
            "pkg/__init__.py": "import importlib\ndef load(name): return importlib.import_module(name)",
            "pytest.ini": "[pytest]\nxfail_strict = true",
            "conftest.py": "import os\nassert not os.getcwd().endswith('downstream')",
            "test_ours.py": "def test_ours(): pass",
        }
    )
    project.cell(f"""
        pin = ["helper==1"]
        data.plugin = {{ git = "../upstream", into = "downstream" }}
        suites.plugin = {{ pytest = [], cwd = "{{data.plugin}}", requirements = ["{requirement}"] }}
        suites.ours = {{ pytest = [], data = [] }}
    """)
    project.nox().expect(0)
    assert project.outcomes() == [("test_ours", "passed"), ("test_plugin", "passed")]
    if requirement.endswith(".txt"):
        return

    shutil.copytree(project.root / "test-reports", tmp_path / "green")
    bad = commit(upstream, {"verdict.py": "IS_GOOD = False"})
    resumed = project.nox("--", "--resume-report", tmp_path / "green").expect(1).text
    assert f"data.plugin: {good[:12]} -> {bad[:12]}" in resumed
    records = [
        next(folder.glob("*/cell.json")) for folder in (tmp_path / "green", project.root / "test-reports")
    ]
    assert len({json.loads(record.read_text())["sources"] for record in records}) == 1
    project.nox("--", "--replay-report", tmp_path / "green").expect(0)
    assert git(project.root / "downstream", "rev-parse", "HEAD") == good


def test_a_revision_is_a_branch_a_tag_or_a_commit(tmp_path):
    upstream = tmp_path / "upstream"
    first = commit(upstream, {"a": "1"})
    git(upstream, "tag", "-am", "Release", "v1")
    second = commit(upstream, {"a": "2", "pytest.ini": "[pytest]\n"})
    git(upstream, "branch", "topic/x")
    third = commit(upstream, {"a": "3"})
    data = Data("d", git=upstream.as_uri(), into="d")
    for revision, expected, text in [
        ("v1", first, "1"),
        (second, second, "2"),
        ("", third, "3"),
        ("topic/x", second, "2"),
    ]:
        assert check_out(replace(data, revision=revision), tmp_path).commit == expected
        assert (tmp_path / "d/a").read_text() == text
    with pytest.raises(CitasksError, match="couldn't find remote ref v2"):
        check_out(replace(data, revision="v2"), tmp_path)


def test_a_package_that_a_commit_deletes_is_gone_with_its_bytecode(tmp_path):
    upstream, into = tmp_path / "upstream", tmp_path / "d"
    commit(upstream, {"old/inner/__init__.py": "", "kept/__init__.py": "", ".gitignore": "*.pyc"})
    data = Data("d", git="upstream", into="d")
    check_out(data, tmp_path)
    (into / "notes").mkdir()
    (into / "notes/mine.py").write_text("")
    (into / "empty").mkdir()
    subprocess.check_call([sys.executable, "-E", "-m", "compileall", "-q", into])
    shutil.rmtree(upstream / "old")
    commit(upstream, {})
    check_out(data, tmp_path)
    assert not (into / "old").exists()
    assert (into / "notes/mine.py").exists() and (into / "empty").exists()


def test_a_token_is_masked_in_a_run_that_fetches_nothing(workspace):
    workspace.configure("""
        [tool.citasks]
        data.d = { git = "https://ci:${CI_JOB}@127.0.0.1/plugin", into = "d" }
        suites.s = { command = ["printenv", "CI_JOB"], data = [] }
    """)
    ran = workspace.nox(env={"CI_JOB": "pl4ntedT0kenValue"}).expect(0).text
    assert "***" in ran and "pl4nted" not in ran
    assert "pl4nted" not in (workspace.root / "test-reports/junit.xml").read_text()


def test_nothing_of_the_users_is_lost(tmp_path):
    upstream, into = tmp_path / "upstream", tmp_path / "d"
    commit(upstream, {"a": "1", ".gitignore": "ignored"})
    fetch = partial(check_out, Data("d", git="upstream", into="d"), tmp_path)
    git(tmp_path, "clone", "-q", "upstream", "d")
    with pytest.raises(CitasksError, match="no checkout that citasks made"):
        fetch()
    shutil.rmtree(into)
    fetch()

    (into / "a").write_text("edited")
    with pytest.raises(CitasksError, match="has edits, such as to a"):
        fetch()
    mine = commit(into, {})
    with pytest.raises(CitasksError, match=f"is at {mine[:12]}, which citasks did not check out"):
        fetch()

    git(into, "checkout", "-q", "HEAD~")
    (into / "ignored").write_text("mine")
    commit(upstream, {".gitignore": "", "ignored": "theirs"})
    with pytest.raises(CitasksError, match="would be overwritten"):
        fetch()
    assert (into / "ignored").read_text() == "mine"


def serve_git(folder, handler):
    """Answer a request of git's protocol for HTTP, if it has the login."""
    if not handler.headers["Authorization"]:
        return handler.answer(401, {"WWW-Authenticate": "Basic"})
    body = handler.rfile.read(int(handler.headers["Content-Length"] or 0))
    options = [] if body else ["--advertise-refs"]
    command = ["env", "GIT_PROTOCOL=version=2", "git", "upload-pack", "--stateless-rpc", *options, folder]
    kind = f"application/x-git-upload-pack-{'result' if body else 'advertisement'}"
    return handler.answer(200, {"Content-Type": kind}, subprocess.check_output(command, input=body))


def test_a_token_is_neither_shown_nor_stored(workspace, web, tmp_path, monkeypatch):
    head = commit(tmp_path / "upstream", {"a": "1"})
    monkeypatch.setattr(Handler, "do_POST", Handler.do_GET, raising=False)
    web.script += [lambda handler: handler.answer(503), *[partial(serve_git, tmp_path / "upstream")] * 20]
    address = f"127.0.0.1:{web.server_port}/plugin"
    workspace.configure(f'[tool.citasks.data.d]\ngit = "http://${{LOGIN:-}}{address}"\ninto = "d"')
    ran = workspace.invoke("fetch-data", env={"LOGIN": "ci:pl4ntedT0kenValue@"}).expect(0).text
    assert "Trying again" in ran and head in ran and "pl4nted" not in ran
    stored = [*(workspace.root / "d").rglob("*"), *(tmp_path / "cache").rglob("*")]
    assert not [file for file in stored if file.is_file() and b"pl4nted" in file.read_bytes()]
    assert "prompts disabled" in workspace.invoke("fetch-data").expect(1).text
    assert head in workspace.invoke("fetch-data", env={"CITASKS_OFFLINE": "1"}).expect(0).text
