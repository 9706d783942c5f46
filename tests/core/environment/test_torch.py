"""The cell's torch is the one that runs."""

import shutil
import sys
from pathlib import Path

import pytest

from citasks.core.base.errors import CitasksError
from citasks.core.environment.interpreters import find
from citasks.core.environment.prepare import prepare_environment, suite_environment
from citasks.core.plan import describe_environment
from tests.core.environment.conftest import OLD, evaluate
from tests.core.environment.packages import nightly, torch_files, wheel
from tests.workspace import need_python


def family(environment):
    return {name: each for name, each in environment.record.packages.items() if name.startswith("torch")}


@pytest.fixture
def builds(index):
    """PyTorch's indexes, which also carry a stale numpy and a newer copy of another package."""
    for build, facts in {"cpu": {}, "cu113": {"cuda": "11.3"}, "rocm5.2": {"hip": "5.2.21151"}}.items():
        index.add_torch(f"1.11.0+{build}", at=f"whl/{build}", **facts)
        index.add("torchvision", f"0.12.0+{build}", "torch==1.11.0", "numpy", at=f"whl/{build}")
        index.add("numpy", "1.17.1", at=f"whl/{build}")
        index.add("pytest", "99.0", at=f"whl/{build}")
    return f'torch-index = "{index.url("whl/{build}")}"\n'


def test_no_index_leaves_the_named_torch_index_on(project, builds, index, monkeypatch):
    for name, version in (("setuptools", "69.1"), ("extra", "1.0")):
        wheel(project.root / "wheels", name, version)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(project.root / "wheels"))
    packages = project.prepare(
        builds + 'install = "extra"', python=OLD, torch="1.11", cuda="cpu"
    ).record.packages
    assert (packages["torch"], packages["extra"]) == ("1.11.0+cpu", "1.0")
    assert not [path for path in index.requests if path.startswith("/simple")]


def test_an_unpinned_torchvision_does_not_lift_torch(project):
    environment = project.prepare('install = ["torchvision"]', python=OLD, torch="1.11")
    assert family(environment) == {"torch": "1.11.0", "torchvision": "0.12.0"}
    assert evaluate(environment, "torch", "torch.__version__") == "1.11.0"


def test_a_suites_torchvision_neither_lifts_torch_nor_enters_the_cells_environment(project):
    project.write({"model.txt": "torchvision\n"})
    suite = '[tool.citasks.suites.model]\ncommand = ["true"]\nrequirements = ["model.txt"]'
    cell = project.cell(rest=suite, python=OLD, torch="1.11")
    with prepare_environment(cell) as base, suite_environment(cell, cell.suites[0], base) as own:
        assert family(own) == {"torch": "1.11.0", "torchvision": "0.12.0"}
    with prepare_environment(cell) as again:
        assert family(again) == {"torch": "1.11.0"}


def test_a_package_that_needs_another_torch_is_an_error(project, index):
    index.add("modern", "1.0", "torch>=2")
    with pytest.raises(CitasksError, match=r"(?s)modern.*torch>=2"):
        project.prepare('install = ["modern"]', python=OLD, torch="1.11")


def test_a_post_install_that_swaps_torch_fails_the_proof(project, index, monkeypatch):
    monkeypatch.setenv("UV_PYTHON", "/the/callers/python")
    index.add("pip", "24.0")
    swap = [
        shutil.which("uv", path=project.env["PATH"]),
        "pip",
        "install",
        "--index-url",
        index.url(),
        "torch==1.12.0",
    ]
    with pytest.raises(CitasksError, match=r"(?s)uv pip install.*torch==1\.11\.0"):
        project.prepare(f"post-install = [{swap}]", python=OLD, torch="1.11")
    unconstrained = ["env", "-u", "UV_CONSTRAINT", *swap]
    with pytest.raises(CitasksError, match=r"torch is 1\.12\.0, not 1\.11"):
        project.prepare(f"post-install = [{unconstrained}]", python=OLD, torch="1.11")


def test_a_post_install_that_brings_torchvision_gets_one_that_fits_and_an_old_numpy(project, index):
    index.add("pip", "24.0")
    command = [
        shutil.which("uv", path=project.env["PATH"]),
        "pip",
        "install",
        "-i",
        index.url(),
        "torchvision",
    ]
    packages = project.prepare(f"post-install = [{command}]", python=OLD, torch="1.11").record.packages
    assert (packages["torch"], packages["torchvision"], packages["numpy"]) == ("1.11.0", "0.12.0", "1.22.0")


def test_a_torch_on_pythonpath_fails_the_proof(project):
    project.write({f"other/{name}": text for name, text in torch_files("1.12.1").items()})
    with pytest.raises(CitasksError, match=r"import torch gives 1\.12\.1 from .*other/torch"):
        project.prepare('env = { PYTHONPATH = "{project}/other" }', python=OLD, torch="1.11")


def test_a_minor_version_means_its_newest_patch_that_resolves(project, index):
    assert family(project.prepare(python=OLD, torch="1.12")) == {"torch": "1.12.1"}
    shutil.rmtree(index.folder / "simple/torchvision")
    index.add("torchvision", "0.13.0", "torch==1.12.0")
    environment = project.prepare('install = ["torchvision"]', python=OLD, torch="1.12")
    assert family(environment) == {"torch": "1.12.0", "torchvision": "0.13.0"}


def test_a_release_that_the_table_lacks_gets_its_companions_from_the_resolver(project, index):
    for torch, vision in [("2.90.0", "0.90.0"), ("2.90.1", "0.90.1"), ("2.91.0", "0.91.0")]:
        index.add_torch(torch)
        index.add("torchvision", vision, f"torch=={torch}")
    environment = project.prepare('install = ["torchvision"]', torch="2.90")
    assert family(environment) == {"torch": "2.90.1", "torchvision": "0.90.1"}


def test_latest_is_not_held_back_by_a_companion_that_lags(project, index):
    index.add("torchvision", "0.2.2", "torch")
    assert family(project.prepare(torch="latest")) == {"torch": "2.4.0"}
    index.add_torch("2.91.0")
    with pytest.raises(CitasksError, match="torchvision"):
        project.prepare('install = ["torchvision"]', torch="latest")


def test_old_torch_gets_the_numpy_and_setuptools_that_it_needs(project):
    old = project.prepare('install = ["numpy"]', python=OLD, torch="1.11").record.packages
    new = project.prepare('install = ["numpy"]', python=OLD, torch="2.4").record.packages
    assert (old["numpy"], old["setuptools"]) == ("1.22.0", "69.0")
    assert new == {"numpy": "2.1.0", "torch": "2.4.0"}


def test_a_broken_numpy_bridge_fails_the_proof(project):
    with pytest.raises(CitasksError, match=r"cannot hand a tensor to numpy 2\.1\.0"):
        project.prepare('install = ["numpy"]\npin = ["numpy>=2"]', python=OLD, torch="1.11")


def test_a_torch_outside_the_projects_bounds_is_installed_with_a_warning(project, capsys):
    project.with_package("Requires-Dist: torch (>=1.8.*, <=1.11.0)\n")
    assert family(project.prepare(python=OLD, torch="1.12")) == {"torch": "1.12.1"}
    assert "torch 1.12.1 is outside the project's own bounds" in capsys.readouterr().err


@pytest.mark.parametrize(("cuda", "build"), [("11.3", "cu113"), ("cpu", "cpu"), ("rocm5.2", "rocm5.2")])
def test_cuda_picks_the_build_of_the_whole_family_and_of_nothing_else(project, index, builds, cuda, build):
    index.add("timm", "1.0", "torchvision")
    environment = project.prepare(
        builds + 'install = ["timm", "pytest"]', python=OLD, torch="1.11", cuda=cuda
    )
    packages = environment.record.packages
    assert family(environment) == {"torch": f"1.11.0+{build}", "torchvision": f"0.12.0+{build}"}
    assert (environment.record.build, packages["numpy"], packages["pytest"]) == (build, "1.22.0", "8.0")


def test_a_cpu_build_in_a_reused_environment_does_not_satisfy_a_cuda_cell(project, index, builds):
    cell = {"python": OLD, "torch": "1.11", "cuda": "11.3"}
    python = project.prepare(builds, **cell).python
    cpu = next(index.folder.glob("whl/cpu/torch/*.whl"))
    project.run("uv", "pip", "install", "--python", python, cpu).expect(0)
    assert evaluate(project.prepare(builds, **cell), "torch", "torch.version.cuda") == "11.3"


def test_a_mirror_that_serves_another_build_under_the_same_version_fails_the_proof(project, index):
    with pytest.raises(CitasksError, match="is a cu102 build, not cu113"):
        project.prepare(f'torch-index = "{index.url()}"', python=OLD, torch="1.11", cuda="11.3")


def test_an_unlabelled_rocm_build_is_known_by_its_hip_version(project, index):
    index.add_torch("1.11.0", hip="5.1.20531", at="rocm")
    settings, cell = f'torch-index = "{index.url("rocm")}"', {"python": OLD, "torch": "1.11"}
    assert project.prepare(settings, **cell, cuda="rocm5.1.1").record.build == "rocm5.1"
    with pytest.raises(CitasksError, match=r"is a rocm5\.1 build, not rocm5\.2"):
        project.prepare(settings, **cell, cuda="rocm5.2")


def test_a_build_that_lacks_the_version_says_what_it_has(project, builds):
    with pytest.raises(CitasksError, match=r"no torch 1\.12 of this build; it has 1\.11\.0"):
        project.prepare(builds, python=OLD, torch="1.12", cuda="11.3")
    with pytest.raises(CitasksError, match="has no cu999 build of torch"):
        project.prepare(builds, python=OLD, torch="1.11", cuda="99.9")


def test_a_requirement_file_cannot_bring_pytorchs_index_for_another_build(project, builds):
    project.write({"r.txt": "--extra-index-url https://download.pytorch.org/whl/cu118\ntorch==2.4.0+cu118\n"})
    cell = project.cell(builds + 'requirements = "r.txt"', python=OLD, torch="1.11", cuda="cpu")
    assert "download.pytorch.org" not in "\n".join(describe_environment(cell))
    with prepare_environment(cell) as environment:
        assert family(environment) == {"torch": "1.11.0+cpu"}


def test_nightly_follows_its_index_in_every_run(project, index):
    def publish(age, *, vision=True):
        version = nightly("2.5.0", age)
        index.add("pytorch-triton", f"3.0.0+git{age}", at="nightly")
        index.add_torch(f"{version}+cpu", f"pytorch-triton==3.0.0+git{age}", at="nightly")
        if vision:
            index.add("torchvision", f"{nightly('0.20.0', age)}+cpu", f"torch=={version}", at="nightly")
        return f"{version}+cpu"

    settings = f'torch-index = "{index.url("nightly")}"\ninstall = ["torchvision"]'
    first = publish(3)
    assert project.prepare(settings, torch="nightly").record.torch == first
    second = publish(2)
    publish(1, vision=False)
    assert project.prepare(settings, torch="nightly").record.torch == second


def test_a_stable_torch_is_no_nightly(project, index):
    with pytest.raises(CitasksError, match="no nightly"):
        project.prepare(f'torch-index = "{index.url()}"', torch="nightly")


def test_installed_takes_the_torch_of_the_python_on_path(project, image, monkeypatch):
    monkeypatch.setenv("PATH", str(image.parent), prepend=":")
    before = sorted(image.parent.parent.rglob("*.dist-info"))
    environment = project.prepare('install = ["torch>=1.12", "torchvision"]', python=OLD, torch="installed")
    assert family(environment) == {"torch": "1.11.0+vendor", "torchvision": "0.12.0"}
    assert evaluate(environment, "torch", "torch.__file__").startswith(str(image.parent.parent))
    assert sorted(image.parent.parent.rglob("*.dist-info")) == before


def test_installed_with_no_torch_anywhere_is_an_error(project):
    with pytest.raises(CitasksError, match=r"no Python 3\.7 on this host has torch"):
        project.prepare(python="3.7", torch="installed")


def test_in_place_keeps_a_torch_that_fits_and_removes_what_is_dropped(project, image, capsys):
    project.write({"image.txt": "leftover==1.0\n"})
    settings = 'install = ["torchvision"]\ndrop = ["horovod"]\nuninstall = ["image.txt"]'
    environment = project.prepare(settings, in_place=image, python=OLD, torch="1.11")
    assert environment.python == image
    assert family(environment) == {"torch": "1.11.0+vendor", "torchvision": "0.12.0"}
    assert not {"horovod", "leftover"} & set(environment.record.packages)
    project.prepare(settings, in_place=image, python=OLD, torch="1.11")
    assert "reusing" in capsys.readouterr().out


def test_in_place_replaces_a_torch_of_another_build(project, image, builds):
    environment = project.prepare(builds, in_place=image, python=OLD, torch="1.11", cuda="11.3")
    assert environment.record.torch == "1.11.0+cu113"


def test_in_place_takes_a_current_nightly_that_has_its_companions(project, index, image):
    settings = f'torch-index = "{index.url("nightly")}"\ninstall = ["torchvision"]'
    old, current = nightly("2.5.0", 60), nightly("2.5.0", 2)
    index.add_torch(old, at="nightly")
    with pytest.raises(CitasksError, match=f"the newest is {old}"):
        project.prepare(settings, in_place=image, python=OLD, torch="nightly")
    for version in (current, nightly("2.5.0")):
        index.add_torch(version, at="nightly")
    index.add("torchvision", nightly("0.20.0", 2), f"torch=={current}", at="nightly")
    assert project.prepare(settings, in_place=image, python=OLD, torch="nightly").record.torch == current


def test_in_place_leaves_the_old_torch_when_the_new_one_cannot_be_had(project, image):
    with pytest.raises(CitasksError, match="No solution"):
        project.prepare(in_place=image, python=OLD, torch="1.13")
    project.run(image, "-c", "import torch").expect(0)


def test_in_place_refuses_another_python_before_installing(project):
    with pytest.raises(CitasksError, match=f"needs Python {OLD}"):
        project.prepare(in_place=Path(sys.executable), python=OLD, torch="1.11")


@pytest.fixture
def image(project, tmp_path):
    """The Python of a prebuilt image, with a vendor's build of torch."""
    need_python(OLD)
    python = tmp_path / "image/bin/python"
    brought = [
        wheel(tmp_path, "torch", "1.11.0+vendor", files=torch_files("1.11.0+vendor")),
        wheel(tmp_path, "horovod", "1.0"),
        wheel(tmp_path, "leftover", "1.0"),
    ]
    project.run("uv", "venv", "--python", find(OLD).path, tmp_path / "image").expect(0)
    project.run("uv", "pip", "install", "--python", python, *brought).expect(0)
    return python
