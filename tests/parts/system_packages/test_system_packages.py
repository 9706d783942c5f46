"""The real dpkg-query reads a database of the test's own. Whatever would install is a stand-in on PATH."""

import os

import pytest

from citasks.core.base.errors import CitasksError, UsageError
from citasks.core.config.load import load
from citasks.parts.system_packages.keys import SystemPackages
from citasks.parts.system_packages.providing import describe, provide
from tests.workspace import need

HOSTED = {"GITHUB_ACTIONS": "true", "RUNNER_ENVIRONMENT": "github-hosted"}
SUITE = """
[tool.citasks.suites.hello]
command = ["python", "-c", "print('hello')"]
"""
ENTRY = """\
Package: {}
Status: {}
Architecture: {}
Provides: {}
Version: 1
Maintainer: nobody
Description: none

"""
DATABASE = [
    ("dpkg", "install ok installed", "amd64", ""),
    ("mawk", "hold ok installed", "amd64", "awk, libold (= 1.0)"),
    ("fonts", "install ok installed", "all", ""),
    ("removed", "deinstall ok config-files", "amd64", "ghost"),
    ("halfway", "install ok unpacked", "amd64", ""),
    ("foreign", "install ok installed", "i386", ""),
]
APT_GET = f"""
import os, sys
assert os.environ["DEBIAN_FRONTEND"] == "noninteractive" and "--yes" in sys.argv
words = [word for word in sys.argv[1:] if not word.startswith("-")]
with open(os.environ["CALLS"], "a") as calls:
    print(*words, file=calls)
if "unknown" in words:
    sys.exit("E: Unable to locate package unknown")
with open(os.environ["DPKG_ADMINDIR"] + "/status", "a") as status:
    for name in set(words[1:]) - {{"elusive"}}:
        status.write({ENTRY!r}.format(name, "install ok installed", "amd64", ""))
"""
SUDO = """
import os, sys
assert sys.argv[1] == "-n"
with open(os.environ["CALLS"], "a") as calls:
    print("sudo", file=calls)
os.execvp(sys.argv[2], sys.argv[2:])
"""
BREW_OR_CHOCO = """
import os, pathlib, sys
calls = pathlib.Path(os.environ["CALLS"])
verb, *names = [word for word in sys.argv[1:] if not word.startswith("-")]
installed = ["sox", *calls.read_text().split()]
if verb == "install":
    calls.write_text(" ".join(names))
elif names:
    sys.exit(names[0] not in installed)
else:
    print(*(name.title() + "|1.0" for name in installed), sep="\\n")
"""


@pytest.fixture
def calls(workspace, tmp_path, monkeypatch):
    """The file in which the stand-ins note what they were told."""
    need("dpkg-query")
    (tmp_path / "dpkg").mkdir()
    (tmp_path / "dpkg/status").write_text("".join(ENTRY.format(*row) for row in DATABASE))
    (tmp_path / "calls").touch()
    workspace.stand_in("apt-get", APT_GET)
    workspace.stand_in("sudo", SUDO)
    workspace.env |= {"DPKG_ADMINDIR": str(tmp_path / "dpkg"), "CALLS": str(tmp_path / "calls")}
    for name in ("PATH", "DPKG_ADMINDIR", "CALLS"):
        monkeypatch.setenv(name, workspace.env[name])
    provide.cache_clear()
    return tmp_path / "calls"


def set_variables(monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


def apt_calls(calls):
    return [line for line in calls.read_text().splitlines() if line != "sudo"]


def test_a_missing_package_stops_only_its_own_cell(workspace, calls):
    workspace.configure(f"""
        [tool.citasks]
        system-packages.apt = ["awk", "libold", "fonts", "removed", "ghost", "halfway", "foreign", "sox"]
        matrix = [{{ variant = "needy" }}, {{ variant = "modest", system-packages.apt = ["mawk"] }}]
        checks.types = {{ command = "true", cell = "needy" }}
        {SUITE}""")
    command = "apt-get install removed ghost halfway foreign sox`"
    assert command in workspace.invoke("plan").expect(0).stdout
    assert command in workspace.nox("--install-only").expect(1).text
    assert command in workspace.nox("-t", "needy", "modest").expect(1).text
    assert workspace.outcomes() == [
        ("environment", "error"),
        ("hello", "passed"),
        ("hello reported", "error"),
    ]
    assert command in workspace.nox("-s", "checks").expect(1).text
    assert calls.read_text() == ""


def test_parallel_cells_install_once_before_their_environments(workspace, calls):
    workspace.configure(f"""
        [tool.citasks]
        system-packages.apt = ["mawk", "sox"]
        post-install = [["dpkg-query", "--show", "sox"]]
        matrix.variant = ["one", "two"]
        {SUITE}""")
    assert "citasks will install sox" in workspace.invoke("plan", env=HOSTED).expect(0).stdout
    assert calls.read_text() == ""
    workspace.nox("-j", "2", env=HOSTED).expect(0)
    assert apt_calls(calls) == ["update", "install sox"]


@pytest.mark.parametrize(
    "variables",
    [
        {"CI": "true", "RUNNER_ENVIRONMENT": "github-hosted"},
        {"GITHUB_ACTIONS": "true", "RUNNER_ENVIRONMENT": "self-hosted"},
        {"BUILDKITE": "true", "BUILDKITE_COMPUTE_TYPE": "self-hosted"},
        {"GITLAB_CI": "true", "CI_DISPOSABLE_ENVIRONMENT": "true"},
        {"TF_BUILD": "True"},
        {**HOSTED, "CITASKS_OFFLINE": "1"},
    ],
)
def test_nothing_is_installed_without_a_providers_word_and_a_network(calls, monkeypatch, variables):
    set_variables(monkeypatch, variables)
    with pytest.raises(CitasksError, match="lacks sox"):
        provide(SystemPackages(apt=("sox",)), ())
    assert calls.read_text() == ""


@pytest.mark.parametrize(("user", "sudo_calls"), [(0, 0), (1000, 2)])
def test_only_a_user_other_than_root_goes_through_sudo(calls, monkeypatch, user, sudo_calls):
    set_variables(monkeypatch, {"BUILDKITE": "true", "BUILDKITE_COMPUTE_TYPE": "hosted"})
    monkeypatch.setattr(os, "geteuid", lambda: user)
    provide(SystemPackages(apt=("g++",)), ())
    assert apt_calls(calls) == ["update", "install g++"]
    assert calls.read_text().count("sudo") == sudo_calls


@pytest.mark.parametrize(("name", "message"), [("unknown", "Unable to locate"), ("elusive", "lacks elusive")])
def test_an_installation_that_does_not_bring_the_package_is_an_error(calls, monkeypatch, name, message):
    set_variables(monkeypatch, HOSTED)
    with pytest.raises(CitasksError, match=message):
        provide(SystemPackages(apt=(name,)), ())


@pytest.mark.parametrize("manager", ["brew", "choco"])
def test_brew_and_choco_install_only_what_is_missing(workspace, calls, monkeypatch, manager):
    (workspace.tools / "apt-get").unlink()
    (workspace.tools / "env").symlink_to("/usr/bin/env")
    workspace.stand_in(manager, BREW_OR_CHOCO)
    monkeypatch.setenv("PATH", str(workspace.tools))
    packages = SystemPackages(**{manager: ("sox", "ffmpeg")})
    assert f"`{manager} install ffmpeg`" in describe(packages)
    set_variables(monkeypatch, HOSTED)
    provide(packages, ())
    assert calls.read_text() == "ffmpeg"


def test_the_plan_of_another_systems_cell_does_not_ask_this_host(workspace, calls):
    workspace.configure(f'[tool.citasks]\nsystem-packages.choco = ["sox"]\nmatrix.os = "windows"\n{SUITE}')
    assert "system packages: choco: sox\n" in workspace.invoke("plan").expect(0).stdout


def test_a_host_that_cannot_be_checked_is_told_so(calls, monkeypatch, capsys):
    provide(SystemPackages(apt=(), brew=("sox",)), ())
    assert capsys.readouterr() == ("", "")
    provide(SystemPackages(brew=("sox",)), ())
    assert "has apt, for which `system-packages` has no list" in "".join(capsys.readouterr())
    monkeypatch.setenv("PATH", "")
    provide(SystemPackages(apt=("sox",)), ())
    assert "none of apt, brew and choco (apt: sox)" in "".join(capsys.readouterr())


@pytest.mark.parametrize(
    ("manager", "name"),
    [
        ("apt", "--purge"),
        ("apt", "sox-"),
        ("apt", "sox ffmpeg"),
        ("apt", "sox=14"),
        ("apt", "./sox.deb"),
        ("brew", "--HEAD"),
        ("choco", "/force"),
        ("choco", "sox;ffmpeg"),
    ],
)
def test_anything_but_a_name_is_refused(workspace, manager, name):
    workspace.configure(f'[tool.citasks]\nsystem-packages.{manager} = ["{name}"]\n{SUITE}')
    with pytest.raises(UsageError, match=rf"system-packages\.{manager}: .* is not the name of a package"):
        load(workspace.root)
