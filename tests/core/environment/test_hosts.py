"""What the host brings: interpreters, a vendor's SDK, conda and GPUs."""

import io
import os
import sys
import tarfile
from urllib.parse import quote

import pytest

from citasks.core.base.errors import CitasksError
from citasks.core.config.settings import Sdk
from citasks.core.environment.indexes import configured
from citasks.core.environment.interpreters import find
from citasks.core.environment.sdk import sdk_variables
from tests.core.environment.conftest import OLD, evaluate
from tests.core.environment.packages import wheel
from tests.workspace import need, need_python, need_root

POPLAR = """
if [ -n "${POPLAR_SDK_ENABLED:-}" ]; then echo "ERROR: A Poplar SDK has already been enabled."; else
  export POPLAR_SDK_ENABLED="$(dirname "${BASH_SOURCE[0]}")"
  export PATH="$POPLAR_SDK_ENABLED/bin:$PATH" BANNER=$'two\\nlines'
fi
"""
POPART = 'export PYTHONPATH="$(dirname "${BASH_SOURCE[0]}")/python:$PYTHONPATH"\n'
SDK = """
imports = ["poptorch", "popart"]
install = ["torch>=1.12", "torchvision"]
[tool.citasks.sdk]
archive = "sdks/poplar_sdk-*.tar.gz"
wheels = ["poptorch-*.whl"]
source = ["poplar-ubuntu*/enable.sh", "popart-ubuntu*/enable.sh"]
"""


@pytest.fixture(params=["torch==1.11.0", "torch @ {url}"])
def poplar(project, index, tmp_path, request):
    by_url = index.add_torch("1.11.0+cpu", at="files").name
    torch = request.param.format(url=index.url(f"files/torch/{quote(by_url)}"))
    members = {
        "poplar-ubuntu_20_04+77/enable.sh": POPLAR.encode(),
        "popart-ubuntu_20_04+78/enable.sh": POPART.encode(),
        "popart-ubuntu_20_04+78/python/popart.py": b"",
    }
    for name in ("poptorch", "poptorch_geometric"):
        path = wheel(tmp_path, name, "3.0.0+ubuntu", [torch])
        members[path.name] = path.read_bytes()
    (project.root / "sdks").mkdir()
    with tarfile.open(project.root / "sdks/poplar_sdk-3.0.tar.gz", "w:gz") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(f"poplar_sdk-3.0+1403/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def test_an_sdk_decides_torch_and_its_scripts_set_the_variables(project, poplar, monkeypatch, capsys):
    monkeypatch.setenv("POPLAR_SDK_ENABLED", "/an/earlier/sdk")
    monkeypatch.delenv("PYTHONPATH", raising=False)
    for _ in range(2):
        environment = project.prepare(SDK, python=OLD, torch="installed")
    packages, variables = environment.record.packages, environment.variables
    assert (packages["torch"][:6], packages["torchvision"], packages["numpy"]) == (
        "1.11.0",
        "0.12.0",
        "1.22.0",
    )
    assert "poptorch-geometric" not in packages
    assert variables["PATH"].split(":")[:2] == [
        str(environment.python.parent),
        variables["POPLAR_SDK_ENABLED"] + "/bin",
    ]
    assert variables["BANNER"] == "two\nlines"
    output = capsys.readouterr().out
    assert (output.count("unpacking"), output.count("reusing")) == (1, 1)


@pytest.mark.parametrize("script", ["false", "exit 0", "echo 'ERROR: already enabled'", "if then"])
def test_a_script_that_fails_in_any_way_is_an_error_that_shows_no_variable(tmp_path, script):
    (tmp_path / "enable.sh").write_text(script)
    with pytest.raises(CitasksError, match=r"Sourcing .*enable\.sh failed") as failure:
        sdk_variables(tmp_path, Sdk(".", source=("enable.sh",)), {**os.environ, "TOKEN": "hunter2"})
    assert "hunter2" not in str(failure.value)


def test_a_script_changes_only_what_it_sets(tmp_path):
    (tmp_path / "enable.sh").write_text("set -eu; cd /; export A=$#; unset B")
    before = {"PATH": os.defpath, "B": "1", "PWD": "/here"}
    after = sdk_variables(tmp_path, Sdk(".", source=("enable.sh",)), before)
    assert after == {"PATH": os.defpath, "A": "0", "PWD": "/here"}


def test_a_user_with_no_home_or_with_that_of_another_is_told_what_is_missing(tmp_path, monkeypatch):
    need_root("becoming a user who has no home")
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("HOME", str(tmp_path))
    mirror = {"PIP_INDEX_URL": "http://mirror"}
    configured(tmp_path, [], mirror)  # imports what that user may not read
    os.seteuid(54321)
    try:
        with pytest.raises(CitasksError, match=r"Python 3\.99 is not on PATH"):
            find("3.99")
        monkeypatch.delenv("HOME")
        monkeypatch.setattr(os, "getuid", os.geteuid)
        with pytest.raises(CitasksError, match=r"Python 3\.99 is not on PATH"):
            find("3.99")
        assert configured(tmp_path, [], mirror).default == "http://mirror"
    finally:
        os.seteuid(0)


@pytest.mark.parametrize(
    ("variable", "folder"),
    [
        ("PYENV_ROOT", "versions/3.8.1"),
        ("UV_PYTHON_INSTALL_DIR", "cpython-3.8.1"),
        ("MAMBA_ROOT_PREFIX", "envs/a"),
    ],
)
def test_an_interpreter_is_found_behind_a_failing_shim(tmp_path, monkeypatch, variable, folder):
    need_python(OLD)
    real = find(OLD).path
    for name in ("PYENV_ROOT", "UV_PYTHON_INSTALL_DIR", "MAMBA_ROOT_PREFIX", "CONDA_EXE", "XDG_DATA_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    (tmp_path / "python3.8").write_text("#!/bin/sh\nexit 127\n")
    (tmp_path / "python3.8").chmod(0o755)
    with pytest.raises(CitasksError, match=r"Python 3\.8 is not on PATH"):
        find(OLD)
    (tmp_path / "home" / folder / "bin").mkdir(parents=True)
    (tmp_path / "home" / folder / "bin/python3.8").symlink_to(real)
    monkeypatch.setenv(variable, str(tmp_path / "home"))
    assert find(OLD).path == real


def test_an_interpreter_must_be_the_version_that_its_name_says(tmp_path, monkeypatch):
    (tmp_path / "python3.99").symlink_to(sys.executable)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    with pytest.raises(CitasksError, match=r"uv python install 3\.99"):
        find("3.99")


def test_conda_without_a_program_says_what_to_install(project, monkeypatch):
    monkeypatch.setenv("PATH", str(project.tools))
    for name in ("MAMBA_EXE", "CONDA_EXE"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(CitasksError, match="needs one of micromamba, mamba, conda"):
        project.prepare('backend = "conda"')


def test_conda_supplies_the_python_its_packages_and_their_activation(project):
    need("micromamba")
    environment = project.prepare(
        'backend = "conda"\nconda-packages = ["six", "libxml2"]', python=OLD, torch="1.11"
    )
    prefix = environment.variables["CONDA_PREFIX"]
    assert evaluate(environment, "sys, torch", "sys.base_prefix") == prefix
    assert evaluate(environment, "six", "six.__file__").startswith(prefix)
    assert prefix in environment.variables["XML_CATALOG_FILES"]


class TestGpus:
    @pytest.fixture
    def prepare(self, project, index, monkeypatch):
        index.add_torch("1.11.0+cu113", cuda="11.3", at="cu113")
        monkeypatch.setenv("PATH", str(project.tools), prepend=":")
        monkeypatch.delenv("CUDA_HOME", raising=False)

        def on_host(driver="535.104.05", architecture="8.6", nvcc="11.3"):
            facts = {
                "index": "0",
                "uuid": "GPU-1",
                "name": "A10",
                "driver_version": driver,
                "compute_cap": architecture,
            }
            project.stand_in(
                "nvidia-smi",
                f"""
                import sys
                asked = next((each for each in sys.argv if each.startswith("--query-gpu=")), "")
                if asked:
                    print(", ".join({facts}.get(name, "[N/A]") for name in asked[12:].split(",")))
                """,
            )
            project.stand_in("nvcc", f"print('Cuda compilation tools, release {nvcc}, V{nvcc}.1')")
            return project.prepare(
                f'torch-index = "{index.url("cu113")}"', python=OLD, torch="1.11", cuda="11.3"
            )

        return on_host

    def test_a_reused_environment_is_checked_against_each_host(self, prepare, capsys):
        record = prepare().record
        assert (record.devices, record.driver, record.nvcc) == (("A10",), "535.104.05", "11.3")
        assert capsys.readouterr().err == ""
        with pytest.raises(CitasksError, match=r"needs driver 450\.80\.02 or newer, not 440\.33"):
            prepare(driver="440.33")
        with pytest.raises(CitasksError, match=r"code for sm_70 sm_80, and the A10 is 9\.0"):
            prepare(architecture="9.0")

    def test_an_old_driver_passes_if_torch_runs_on_it_all_the_same(self, prepare, monkeypatch):
        monkeypatch.setenv("GPU_WORKS", "1")
        assert prepare(driver="440.33").record.driver == "440.33"

    def test_another_nvcc_is_a_warning(self, prepare, capsys):
        prepare(nvcc="12.1")
        assert "nvcc is 12.1 and torch is built with CUDA 11.3" in capsys.readouterr().err
