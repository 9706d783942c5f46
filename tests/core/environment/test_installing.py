"""What is asked for arrives, from where it was asked, and nothing else does."""

import hashlib
import os
import shutil
import subprocess
import sys
import venv
from dataclasses import replace
from pathlib import Path

import pytest

from citasks.core.base.errors import CitasksError, UsageError
from citasks.core.config.load import load
from citasks.core.config.suites import Check
from citasks.core.environment.prepare import check_environment, existing_environment, prepare_environment
from citasks.core.plan import describe_environment
from citasks.core.requirements.lines import parse
from tests.core.environment.conftest import OLD, evaluate
from tests.core.environment.packages import BACKEND, BUILD_SYSTEM, wheel
from tests.workspace import need


def versions(project, settings, **options):
    return dict(project.prepare(settings, **options).record.packages)


def test_a_cell_with_no_requirements_gets_the_tools_of_its_suites(project, index):
    index.add("coverage", "7.0")
    suite = '[tool.citasks.suites.unit]\npytest = ["tests"]\ncoverage = true'
    assert versions(project, "", rest=suite) == {"coverage": "7.0", "pytest": "8.0"}


def test_the_variables_are_those_of_an_activated_environment(project, monkeypatch):
    monkeypatch.setenv("UNWANTED", "1")
    monkeypatch.setenv("DATA_TOKEN", "sig=abcdef")
    data = '[tool.citasks.data.a]\nurl = "https://example.com/a.zip"\ninto = "a"\ntoken-env = "DATA_TOKEN"'
    environment = project.prepare('env = { MODE = "ci" }\nunset = ["UNWANTED"]', rest=data)
    variables = environment.variables
    assert variables["PATH"].split(os.pathsep)[0] == str(environment.python.parent)
    assert variables["VIRTUAL_ENV"] == evaluate(environment, "sys", "sys.prefix")
    assert variables["MODE"] == "ci"
    assert not {"UNWANTED", "DATA_TOKEN"} & set(variables)


def test_a_dropped_package_does_not_come_back_through_the_wheel_or_another_package(project, index, capsys):
    for name in ("fairscale", "horovod", "onnx", "onnxruntime"):
        index.add(name, "1.0")
    index.add("trainer", "1.0", "horovod")
    project.with_package("Requires-Dist: FairScale\nRequires-Dist: trainer\n")
    settings = 'install = ["onnx", "onnxruntime"]\ndrop = ["fairscale", "Horovod", "onnx", "apex"]'
    assert set(versions(project, settings)) == {"pkg", "trainer", "onnxruntime"}
    assert (
        capsys.readouterr().err
        == "warning: nothing asks for apex, so dropping it changes nothing; correct or remove it in `drop`\n"
    )


def test_a_dropped_package_that_post_install_brings_fails_the_proof(project, index):
    index.add("pip", "24.0")
    command = [str(Path(sys.executable).with_name("uv")), "pip", "install", str(index.add("horovod", "1.0"))]
    with pytest.raises(CitasksError, match=r"horovod 1\.0 is installed, although it is dropped"):
        project.prepare(f'drop = ["horovod"]\npost-install = [{command}]')


def test_a_release_that_post_install_puts_in_place_of_the_wheel_fails_the_proof(project, index):
    index.add("pip", "24.0")
    index.add("pkg", "1.0")
    project.with_package()
    project.prepare('post-install = ["true"]')
    command = [str(Path(sys.executable).with_name("uv")), "pip", "install", "--reinstall", "pkg", "-i"]
    with pytest.raises(CitasksError, match=r"`post-install` replaced or removed pkg-1\.0"):
        project.prepare(f"post-install = [{[*command, index.url()]}]")


@pytest.mark.parametrize("second", ["false", "pytest", "./check.sh"])
def test_a_program_is_not_taken_for_an_argument_of_post_install(project, index, second):
    index.add("pip", "24.0")
    project.write({"check.sh": "#!/bin/sh\nexit 1\n"})
    (project.root / "check.sh").chmod(0o755)
    with pytest.raises(CitasksError, match="may be one command or several"):
        project.prepare(f'post-install = ["true", "{second}"]')
    project.prepare(f'post-install = [["true", "{second}"]]')
    project.prepare('post-install = ["true", "an-argument"]')


def test_post_install_runs_in_the_environment_once(project, index):
    index.add("pip", "24.0")
    project.write({"after.py": "import sys; print(sys.prefix, file=open('../ran', 'a'))"})
    for _ in range(2):
        environment = project.prepare('post-install = ["python after.py"]')
    assert (project.root.parent / "ran").read_text().split() == [environment.variables["VIRTUAL_ENV"]]


def test_a_module_that_must_import_and_does_not_fails_the_proof(project):
    with pytest.raises(CitasksError, match="import poptorch fails: ModuleNotFoundError"):
        project.prepare('imports = ["poptorch"]')


def test_constraints_limit_a_package_without_asking_for_it(project):
    project.write({"r.txt": "-c sub/c.txt\nnumpy\n", "sub/c.txt": "numpy<2\nwheel<1\n"})
    assert versions(project, 'requirements = "r.txt"\npin = ["pytest<9"]') == {"numpy": "1.22.0"}


def test_markers_are_those_of_the_cells_python(project):
    lines = ["numpy<1.20; python_version<'3.9'", "numpy>2; python_version>='3.9'"]
    assert versions(project, f"install = {lines}", python=OLD) == {"numpy": "1.17.0"}


def test_extras_and_groups_come_from_pyproject_when_there_is_no_wheel(project):
    tables = """
        [project]
        name = "thing"
        optional-dependencies = { fast = ["numpy<2"], all = ["thing[fast]"], unused = ["setuptools"] }
        [dependency-groups]
        build = ["wheel"]
        dev = [{ include-group = "build" }]
    """
    assert versions(project, 'extras = ["all"]\ngroups = ["dev"]', rest=tables) == {
        "numpy": "1.22.0",
        "wheel": "0.40",
    }


def test_oldest_takes_real_lower_bounds_and_spares_tools_and_strict_lines(project, index):
    for name in ("excluded", "exclusive", "kept", "unbounded", "pytest"):
        for version in ("1.0", "1.3", "2.0"):
            index.add(name, version)
    lines = "numpy>=1.10\nexcluded>=1.0,!=1.0\nexclusive>1.0\nkept>=1.0  # strict\nunbounded\npytest>=1.0\n"
    project.write({"r.txt": lines})
    assert versions(project, 'requirements = "r.txt"\nresolve = "oldest"') == {
        "numpy": "1.17.0",
        "excluded": "1.3",
        "exclusive": "1.3",
        "kept": "2.0",
        "unbounded": "2.0",
        "pytest": "8.0",
    }


def test_as_of_dates_the_dependencies_and_the_build_but_not_torch(project, index):
    index.add_torch("2.3.0", date="2024-04-24")
    index.add("numpy", "2.2.0", date="2022-07-14")
    for version, date in [("1.0", "2022-07-13"), ("2.0", "2022-07-14")]:
        source = BACKEND if version == "1.0" else "raise SystemExit('too new')"
        index.add("builder", version, date=date, files={"builder/__init__.py": source})
    project.with_package("Requires-Dist: numpy\n")
    project.header = '[build-system]\nrequires = ["builder"]\nbuild-backend = "builder"\n'
    assert versions(project, "as-of = 2022-07-13", python=OLD, torch="2.3.0") == {
        "numpy": "2.1.0",
        "pkg": "1.0",
        "torch": "2.3.0",
    }


def test_as_of_names_the_package_that_has_nothing_that_old(project, index):
    index.add("codecov", "2.1.13", date="2023-04-17")
    with pytest.raises(CitasksError, match=r"(?s)^codecov has no release .* as-of = 2022-07-13.*`drop`"):
        project.prepare('install = ["codecov"]\nas-of = 2022-07-13')


def test_a_mirror_in_pip_conf_is_used_and_a_missing_folder_there_is_passed_over(project, index, monkeypatch):
    index.add("private", "1.0", at="extra")
    wheel(project.root / "links", "linked", "1.0")
    settings = f"index-url = {index.url()}\nextra-index-url =\n  {index.url('extra')}\n  file:///no/such\n"
    project.write(
        {"pip.conf": f"[global]\n{settings}[install]\nfind_links = {project.root}/links /no/such\n"}
    )
    monkeypatch.delenv("PIP_INDEX_URL")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(project.root / "pip.conf"))
    assert set(versions(project, 'install = ["numpy", "private", "linked"]')) == {
        "numpy",
        "private",
        "linked",
    }


def test_credentials_work_and_reach_no_argument_log_or_file(project, index, monkeypatch, tmp_path, capsys):
    index.login = "ci:s3cr3t-t0ken"
    private = f"http://ci:${{TOKEN}}@{index.host}/private"
    index.add("internal", "1.0", at="private/simple")
    direct = index.add("direct", "1.0", at="private/files")
    index.add_torch("1.11.0+cpu", at="private/cpu")
    project.write(
        {"r.txt": f"--extra-index-url {private}/simple\ninternal\n{private}/files/direct/{direct.name}\n"}
    )
    monkeypatch.setenv("TOKEN", "s3cr3t-t0ken")
    started = []
    monkeypatch.setattr(subprocess, "Popen", recording(subprocess.Popen, started))
    settings = f'requirements = "r.txt"\ntorch-index = "http://{index.login}@{index.host}/private/cpu"'
    cell = project.cell(settings, python=OLD, torch="1.11", cuda="cpu")
    with prepare_environment(cell) as environment:
        assert {"internal", "direct", "torch"} <= set(environment.record.packages)
    assert "s3cr3t" not in str([started, capsys.readouterr(), describe_environment(cell)])
    assert files_with(b"s3cr3t", tmp_path / "cache") == []


def test_an_index_that_is_down_or_refuses_is_not_taken_for_a_conflict(project, index, monkeypatch):
    index.login = "ci:right"
    project.with_package()
    with pytest.raises(CitasksError, match=r"(?s)numpy was not found.*their logins"):
        project.prepare(f'install = ["-i {index.url("private")}", "numpy"]')
    index.close()
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    project.header = '[build-system]\nrequires = ["wheel"]\n'
    with pytest.raises(CitasksError, match=r"(?s)Failed to fetch.*Check the network"):
        project.prepare()


def files_with(content, folder):
    stored = (file for file in folder.rglob("*") if file.is_file() and not file.is_symlink())
    return [file for file in stored if content in file.read_bytes()]


def recording(function, calls):
    return lambda arguments, **options: calls.append(arguments) or function(arguments, **options)


def test_hashes_are_checked(project, index):
    right = hashlib.sha256(index.add("locked", "1.0").read_bytes()).hexdigest()
    project.write({"r.txt": f"locked==1.0 \\\n  --hash=sha256:{right}\n"})
    assert versions(project, 'requirements = "r.txt"') == {"locked": "1.0"}
    project.write({"r.txt": f"locked==1.0 --hash=sha256:{'0' * 64}\n"})
    with pytest.raises(CitasksError, match="Hash mismatch"):
        project.prepare('requirements = "r.txt"')


def test_the_hash_in_a_wheels_url_is_checked(project, index):
    file = index.add("locked", "1.0")
    line = f"install = 'locked @ {index.url(f'simple/locked/{file.name}')}#sha256=%s'"
    assert versions(project, line % hashlib.sha256(file.read_bytes()).hexdigest()) == {"locked": "1.0"}
    with pytest.raises(CitasksError, match="Hash mismatch"):
        project.prepare(line % ("0" * 64))


def test_a_git_branch_is_followed_and_its_commit_recorded(project, tmp_path):
    need("git")
    project.write({"lib/pyproject.toml": BUILD_SYSTEM, "lib/backend.py": BACKEND})
    git = ["git", "-C", "lib", "-c", "user.name=t", "-c", "user.email=t@example.com"]
    project.run(*git, "init", "-q").expect(0)
    for value in "12":
        project.write({"lib/pkg/__init__.py": f"VALUE = {value}"})
        project.run(*git, "add", ".").expect(0)
        project.run(*git, "commit", "-qm", value).expect(0)
        environment = project.prepare(f'install = ["-e git+file://{project.root}/lib#egg=pkg"]')
        assert environment.record.commits == {"pkg": project.run(*git, "rev-parse", "HEAD").stdout.strip()}
        assert evaluate(environment, "pkg", "pkg.VALUE") == value


def test_a_private_repository_follows_the_commit_in_a_variable(project, index, monkeypatch, tmp_path):
    need("git")
    index.login = "ci:s3cr3t-t0ken"
    monkeypatch.setenv("TOKEN", "s3cr3t-t0ken")
    folder = index.folder / "private/lib"
    git = ["git", "-C", folder, "-c", "user.name=t", "-c", "user.email=t@example.com"]
    project.write({folder / "pyproject.toml": BUILD_SYSTEM, folder / "backend.py": BACKEND})
    for value in "12":
        project.write({folder / "pkg/__init__.py": f"VALUE = {value}"})
        for command in (["init"], ["add", "."], ["commit", "-m", value], ["update-server-info"]):
            project.run(*git, *command).expect(0)
        monkeypatch.setenv("COMMIT", project.run(*git, "rev-parse", "HEAD").stdout.strip())
        line = f"pkg @ git+http://ci:${{TOKEN}}@{index.host}/private/lib/.git@${{COMMIT}}"
        assert evaluate(project.prepare(f'install = ["{line}"]'), "pkg", "pkg.VALUE") == value
    for folder in ("cache/environments", "uv"):  # the saved lock alone must lead back to the repository
        shutil.rmtree(tmp_path / folder)
    assert evaluate(project.prepare(f'install = ["{line}"]'), "pkg", "pkg.VALUE") == "2"
    assert files_with(b"s3cr3t", tmp_path / "cache") == []


def test_a_package_in_a_subfolder_of_a_repository_is_installed(project):
    need("git")
    files = {"pyproject.toml": BUILD_SYSTEM, "backend.py": BACKEND, "pkg/__init__.py": "VALUE = 1"}
    project.write({f"lib/python/{name}": text for name, text in files.items()})
    for command in (["init"], ["add", "."], ["commit", "-m", "all"]):
        project.run(
            "git", "-C", "lib", "-c", "user.name=t", "-c", "user.email=t@example.com", *command
        ).expect(0)
    environment = project.prepare(f'install = ["pkg @ git+file://{project.root}/lib#subdirectory=python"]')
    assert evaluate(environment, "pkg", "pkg.VALUE") == "1"


def test_an_unset_variable_in_a_url_is_named(project, index):
    with pytest.raises(UsageError, match="needs the variable NO_TOKEN"):
        project.prepare(f'install = ["--extra-index-url http://${{NO_TOKEN}}@{index.host}/a", "numpy"]')


def test_a_requirement_that_builds_against_torch_is_built_for_each_torch(project, index):
    backend = f"import torch\nopen('pkg/__init__.py', 'w').write('WITH = %r' % torch.__version__)\n{BACKEND}"
    project.write({"ext/pyproject.toml": BUILD_SYSTEM, "ext/backend.py": backend, "ext/pkg/__init__.py": ""})
    (index.folder / "simple/pkg").mkdir()
    shutil.make_archive(str(index.folder / "simple/pkg/pkg-1.0"), "gztar", project.root, "ext")
    index.dates["pkg-1.0.tar.gz"] = "2020-01-01"
    with pytest.raises(CitasksError, match="set build-isolation = false"):
        project.prepare('install = ["pkg"]', python=OLD, torch="1.11")
    for torch in ("1.11.0", "1.12.1"):
        environment = project.prepare('install = ["pkg"]\nbuild-isolation = false', python=OLD, torch=torch)
        assert evaluate(environment, "pkg", "pkg.WITH") == torch


@pytest.mark.parametrize("in_place", [False, True])
def test_an_edit_in_a_required_local_folder_arrives(project, tmp_path, in_place):
    project.write({"my lib/pyproject.toml": BUILD_SYSTEM, "my lib/backend.py": BACKEND})
    venv.create(tmp_path / "image", symlinks=True)
    image = tmp_path / "image/bin/python" if in_place else None
    for value in "12":
        project.write({"my lib/pkg/__init__.py": f"VALUE = {value}"})
        assert (
            evaluate(project.prepare('install = ["./my lib"]', in_place=image), "pkg", "pkg.VALUE") == value
        )


def test_a_wheel_that_is_rebuilt_in_a_linked_folder_arrives(project):
    for value in "12":
        wheel(project.root / "links", "lib", "1.0", files={"lib/__init__.py": f"VALUE = {value}"})
        assert evaluate(project.prepare('install = ["-f links", "lib"]'), "lib", "lib.VALUE") == value


def test_the_archive_of_a_branch_is_followed(project, index):
    project.write({"lib/pyproject.toml": BUILD_SYSTEM, "lib/backend.py": BACKEND})
    for value in "12":
        project.write({"lib/pkg/__init__.py": f"VALUE = {value}"})
        shutil.make_archive(str(index.folder / "lib/archive/master"), "zip", project.root, "lib")
        environment = project.prepare(f'install = ["{index.url("lib/archive/master.zip")}"]')
        assert evaluate(environment, "pkg", "pkg.VALUE") == value


@pytest.mark.parametrize(
    ("path", "moving"),
    [
        ("archive/refs/heads/main.zip", True),
        ("-/archive/main/lib-main.tar.gz", True),
        ("zipball/master", True),
        ("archive/v1.2.0.tar.gz", False),
        ("archive/refs/tags/stable.zip", False),
        ("archive/0a1b2c3d.zip", False),
        ("archive/lib-1.0-py3-none-any.whl", False),
    ],
)
def test_only_a_branch_counts_as_moving(path, moving):
    assert parse(f"https://example.com/lib/{path}", "").is_moving == moving


def test_an_unreadable_line_is_refused_before_anything_is_installed(project, index):
    project.write({"r.txt": "numpy\ntorch torchvision\n"})
    with pytest.raises(UsageError, match=r"r\.txt:2: cannot read 'torch torchvision'"):
        project.prepare('requirements = "r.txt"')
    assert index.requests == []


def test_a_check_gets_what_it_requires_on_the_drivers_python(project):
    with check_environment(
        load(project.root, required=False), Check("lint", ("lint",), requires=("numpy<2",))
    ) as environment:
        assert environment.record.packages == {"numpy": "1.22.0"}
        assert environment.record.python == sys.version.split()[0]


def test_a_check_may_name_its_python(project):
    checks = f'[tool.citasks.checks.old]\ncommand = "echo {{python}}"\npython = "{OLD}"\n'
    project.cell(rest=checks + '[tool.citasks.checks.usual]\ncommand = "true"', python=OLD)
    found = load(project.root).checks
    assert found["old"].command == ("echo", OLD)
    with (
        check_environment(load(project.root, required=False), found["old"]) as old,
        check_environment(load(project.root, required=False), found["usual"]) as usual,
    ):
        assert evaluate(old, "sys", "sys.version").startswith(f"{OLD}.")
        assert evaluate(usual, "sys", "sys.version") == sys.version
    for wrong, message in [
        ("3.10", "Put versions in quotes"),
        ('"python3"', "old.python: 'python3' is not valid"),
    ]:
        with pytest.raises(UsageError, match=message):
            project.cell(rest=checks.replace(f'"{OLD}"', wrong))


def test_an_existing_environment_is_recorded_as_it_is(project):
    python = project.prepare(python=OLD, torch="1.11").python
    found = existing_environment(project.cell('install = ["numpy"]\nenv = { A = "1" }'), python)
    assert (found.record.torch, found.record.build, found.variables["A"]) == ("1.11.0", "cu102", "1")
    assert "numpy" not in found.record.packages


def test_the_plan_needs_no_network_and_no_interpreter(project, index, tmp_path):
    project.write({"r.txt": f"torchvision>=0.9.*\nhorovod\n-r {index.url('remote.txt')}\n"})
    cell = project.cell('requirements = "r.txt"\ndrop = ["horovod"]', python=OLD, torch="1.11", cuda="11.3")
    lines = describe_environment(replace(cell, axes={**cell.axes, "python": "3.99"}))
    assert lines[0].startswith("python: missing")
    assert "torch index: https://download.pytorch.org/whl/cu113" in lines
    assert [line for line in lines if line.startswith("  ")] == [
        "  torch==1.11.0",
        "  setuptools",
        "  torchvision==0.12.0",
    ]
    assert index.requests == []
    assert not (tmp_path / "cache").exists()
