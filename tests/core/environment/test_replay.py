"""A report holds each environment's lock, from which another machine gets the same packages."""

import json
import shutil
import sys
import zipfile

import pytest
from packaging.pylock import Pylock
from uv import find_uv_bin

from citasks.core.base.files import read_toml
from citasks.core.base.results import CellResult
from citasks.core.environment.saved_lock import replayed_runs
from citasks.core.reports import store
from tests.core.environment.packages import nightly
from tests.core.environment.test_wheels import GIT, commit
from tests.workspace import PYTHON

CELL = f"py{PYTHON}-torch_nightly"
SUITES = """
suites.a.command = ["python", "-c", "import wheel; assert wheel.__version__ != '0.40'"]
suites.b.requirements = ["numpy"]
suites.b.command = ["python", "-c", "import numpy; print('numpy', numpy.__version__)"]
"""


def packages(folder):
    (file,) = folder.glob("*/environment.json")
    return json.loads(file.read_text())["packages"]


def text_of(file):
    if file.suffix != ".zip":
        return file.read_text()
    with zipfile.ZipFile(file) as archive:
        return "".join(archive.read(name).decode() for name in archive.namelist())


def elsewhere(tmp_path):
    return {"CITASKS_CACHE": str(tmp_path / "other"), "UV_CACHE_DIR": str(tmp_path / "other/uv")}


def test_a_red_nightly_is_replayed_after_the_index_has_moved_on(project, index, tmp_path):
    index.login = "ci:hunter2hunter2"
    old = index.add_torch(f"{nightly('2.5.0', 3)}+cpu", at="private/nightly")
    private = index.url("private/nightly").replace("//", f"//{index.login}@")
    project.with_package("Requires-Dist: wheel\n")
    project.cell(f'torch-index = "{private}"{SUITES}', torch="nightly")
    commit(project)
    hint = f"python3 -m citasks nox -s {CELL} -- --replay-report DIR"
    assert hint in project.nox(env={"CI": "true"}).expect(1).stdout
    saved = (project.root / "test-reports").rename(tmp_path / "downloaded")
    for name in ("pylock.toml", "pylock.b.toml"):
        assert "hunter2" not in (saved / CELL / name).read_text()
        lock = Pylock.from_dict(read_toml(saved / CELL / name))
        assert all("sha256" in wheel.hashes for each in lock.packages for wheel in each.wheels)
    index.unlisted.add(old.name)
    index.add_torch(f"{nightly('2.6.0')}+cpu", at="private/nightly")
    index.add("wheel", "0.41")
    index.add("numpy", "3")
    project.run(*GIT, "commit", "--allow-empty", "-qm", "later").expect(0)
    ran = project.nox("--", "--replay-report", saved, env={**elsewhere(tmp_path), "CI": ""}).expect(1)
    assert packages(project.root / "test-reports") == packages(saved)
    assert "numpy 2.1.0" in ran.stdout and hint not in ran.stdout
    assert ran.stderr.count("unlike the replayed run") == ran.stderr.count("the commit was") == 2
    project.nox("--", "--replay-report", "test-reports").expect(1)
    assert packages(project.root / "test-reports") == packages(saved)
    project.nox(env=elsewhere(tmp_path)).expect(0)


@pytest.mark.parametrize("flags", [[], ["--no-venv"]], ids=["own", "image"])
def test_other_tools_install_the_lock_and_an_altered_file_is_refused(project, index, tmp_path, flags):
    def new_image():
        project.run(sys.executable, "-m", "venv", "--clear", "--without-pip", "../image").expect(0)

    new_image()
    project.env["PATH"] = f"{tmp_path / 'image/bin'}:{project.env['PATH']}"
    project.cell('install = ["wheel"]\nsuites.a.command = "true"')
    project.nox(*flags).expect(0)
    saved = shutil.copytree(project.root / "test-reports", tmp_path / "saved")
    index.add("wheel", "0.41")
    new_image()
    ran = project.run(find_uv_bin(), "pip", "sync", "--python", "../image", saved / f"py{PYTHON}/pylock.toml")
    assert "+ wheel==0.40" in ran.expect(0).stderr
    new_image()
    project.nox(*flags, "--", "--replay-report", saved).expect(0)
    assert packages(project.root / "test-reports") == {"wheel": "0.40"}
    new_image()
    index.add("wheel", "0.40", files={"wheel/other.py": ""})
    assert (
        "not the one that was locked"
        in project.nox(*flags, "--", "--replay-report", saved, env=elsewhere(tmp_path)).expect(1).stderr
    )


def test_a_replay_names_what_differs_and_what_the_report_lacks(project, tmp_path):
    project.cell('imports = ["absent"]\nsuites.a.command = "true"')
    project.nox().expect(1)
    saved = shutil.copytree(project.root / "test-reports", tmp_path / "saved")
    lock = saved / f"py{PYTHON}/pylock.toml"
    assert Pylock.from_dict(read_toml(lock)).packages == []
    lock.write_text(lock.read_text().replace('host = "', 'host = "gpu-').replace('Python = "', 'Python = "0'))
    project.cell('install = ["wheel"]\nsuites.a.command = "true"')
    said = project.nox("--", "--replay-report", saved).expect(0).stderr
    assert all(
        each in said for each in ("the host was gpu-", "the Python was 03.", "requirements differ: +wheel")
    )
    lock.unlink()
    assert "has no pylock.toml" in project.nox("--", "--replay-report", saved).expect(1).stderr
    assert f"has no report of py{PYTHON}" in project.nox("--", "--replay-report", "absent").expect(2).stderr


def test_only_the_cell_that_needs_torch_index_needs_its_variable_and_no_file_holds_it(
    project, index, tmp_path
):
    token = "0123456789abcdef"
    index.add_torch("2.4.0+cpu", at=f"t/{token}")
    settings = f'torch-index = "{index.url("t/${MIRROR_TOKEN}")}"\nsuites.a.command = "true"'
    project.cell(settings, torch="latest", cuda="cpu", rest="[[tool.citasks.matrix]]")
    assert "torch-index needs the variable MIRROR_TOKEN" in project.nox().expect(1).stderr
    assert sorted(outcome for _, outcome in project.outcomes()).count("passed") == 1
    ran = project.nox("-t", "cpu", env={"MIRROR_TOKEN": token}).expect(0)
    kept = [*project.root.glob("test-reports/*/*.*"), *tmp_path.glob("cache/resolutions/*/*")]
    texts = "".join(map(text_of, kept)) + ran.text
    assert "/t/${MIRROR_TOKEN}/torch/" in texts
    assert token not in texts


def test_a_token_in_the_path_of_an_index_stays_out_of_the_report_and_the_cache(project, index, tmp_path):
    index.add("inner", "1", at="t/0123456789abcdef")
    project.env["ENTITLEMENT"] = "0123456789abcdef"
    line = f"--extra-index-url {index.url('t/${ENTITLEMENT}')}"
    project.cell(f'install = ["{line}", "inner"]\nsuites.a.command = "true"')
    project.nox().expect(0)
    kept = [*project.root.glob("test-reports/*/*.*"), *tmp_path.glob("cache/resolutions/*/*")]
    assert not [file for file in kept if "0123456789abcdef" in text_of(file)]
    index.unlisted.add("inner-1-py3-none-any.whl")
    project.nox("--", "--replay-report", "test-reports", env=elsewhere(tmp_path)).expect(0)


def test_a_lock_has_no_mask_and_no_secret_of_pips_index(project, index, tmp_path):
    token = "0123456789abcdef"
    index.add("postgres", "0.15.2", at=f"t/{token}")
    project.env |= {"PIP_EXTRA_INDEX_URL": index.url(f"t/{token}"), "MIRROR_TOKEN": token}
    project.env |= {"TOKENIZERS_VERSION": "0.15.2", "PGPASSWORD": "postgres"}
    project.cell('install = ["postgres==${TOKENIZERS_VERSION}"]\nsuites.a.command = "true"')
    project.nox().expect(0)
    lock = next(project.root.glob("test-reports/*/pylock.toml")).read_text()
    assert "/t/${MIRROR_TOKEN}/postgres/postgres-0.15.2-py3-none-any.whl" in lock
    assert "***" not in lock
    assert token not in lock
    index.unlisted.add("postgres-0.15.2-py3-none-any.whl")
    project.nox("--", "--replay-report", "test-reports", env=elsewhere(tmp_path)).expect(0)


def test_a_later_rerun_of_one_test_is_not_what_is_replayed(tmp_path):
    for name, started, narrowed in (("py", "1", False), ("py.a.narrowed", "2", True)):
        (tmp_path / name).mkdir()
        store.save_cell(tmp_path / name, CellResult("tests", "py", started=started, narrowed=narrowed))
    assert [folder.name for folder in replayed_runs(tmp_path, "py", None)] == ["py.a.narrowed", "py"]
