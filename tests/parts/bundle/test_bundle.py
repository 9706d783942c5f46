"""A bundle serves a host that has no network and an empty cache."""

import shutil
import sys
import tarfile

import pytest

from citasks.core.base.errors import CitasksError
from citasks.core.config.load import load
from citasks.parts.bundle.write import write_bundle
from tests.core.environment.offline import cut_off, everything
from tests.core.environment.packages import BACKEND, BUILD_SYSTEM, nightly, wheel
from tests.parts.data.hub_server import MODEL, Hub
from tests.parts.data.test_git import commit
from tests.parts.data.test_hub import LOAD
from tests.workspace import PYTHON


def test_a_bundle_runs_an_edited_checkout_on_a_bare_host(packaged, index, tmp_path):
    """citasks' own dependencies come from the real default index, and the rest from the one on loopback."""
    index.login = "ci:hunter2hunter2"
    index.add_torch(f"{nightly('2.5.0')}+cpu", at="private/nightly")
    index.add("late", "1")
    source = {
        "pyproject.toml": BUILD_SYSTEM,
        "backend.py": BACKEND.replace("pkg", "raw"),
        "raw/__init__.py": "",
    }
    packaged.write({f"../raw-1.0/{name}": text for name, text in source.items()})
    with tarfile.open(index.folder / "raw-1.0.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "raw-1.0", "raw-1.0")
    asks = "\ndef get_requires_for_build_wheel(config_settings=None):\n    return ['late']\n"
    packaged.write(
        {
            "backend.py": BACKEND.replace("    name =", "    import late\n    name =") + asks,
            "../index/weights.bin": "1234",
            "uv.toml": 'exclude-newer = "2025-06-01"',  # older than citasks' own dependencies
            "r.txt": f"--index-url {index.url()}\nraw @ {index.url('raw-1.0.tar.gz')}\n",
        }
    )
    private = index.url("private/nightly").replace("//", f"//{index.login}@")
    keys = f'{everything(index)}\nrequirements = ["r.txt"]\nimports = ["raw"]\ntorch-index = "{private}"'
    packaged.cell(keys, python=PYTHON, torch="nightly")
    del packaged.env["PIP_INDEX_URL"], packaged.env["UV_CACHE_DIR"]
    assert (
        f"must itself have: Python {PYTHON}."
        in packaged.invoke("bundle", "--output", "../made").expect(0).stdout
    )
    bundle = (tmp_path / "made").rename(tmp_path / "carried")
    assert not [file for file in bundle.rglob("*.*") if file.is_file() and b"hunter2" in file.read_bytes()]
    shutil.rmtree(packaged.root / "d")
    packaged.root = packaged.root.rename(tmp_path / "there")
    packaged.write({"pkg/__init__.py": "VALUE = 2"})
    packaged.run(sys.executable, "-m", "venv", "--without-pip", "../bare").expect(0)

    def on_the_host(cache):
        variables = {"CITASKS_CACHE": f"{tmp_path}/{cache}", "UV_CACHE_DIR": f"{tmp_path}/{cache}/uv"}
        program = (tmp_path / "bare/bin/python", "-m", "citasks", "nox", "-s", "tests", "checks")
        return cut_off(packaged, program=program, CITASKS_BUNDLE=str(bundle), **variables)

    assert "value 2" in on_the_host("empty").expect(0).stdout
    assert [outcome for _, outcome in packaged.outcomes()] == ["passed"] * 3
    packaged.write({"METADATA": "Requires-Dist: wheel\nRequires-Dist: six\n"})
    assert "made for another checkout: the requirements differ: +six" in on_the_host("empty").expect(1).stderr
    packaged.write({"METADATA": "Requires-Dist: wheel\n"})
    shutil.rmtree(tmp_path / "empty/environments")
    shutil.rmtree(tmp_path / "empty/uv")
    shutil.copy(index.add("wheel", "0.40", files={"wheel/other.py": ""}), bundle / "wheels")
    assert "not the one that was locked" in on_the_host("empty").expect(1).stderr


def test_a_bundle_is_neither_written_over_other_files_nor_assumed(project):
    project.cell('suites.a.command = "true"')
    assert "something other than a bundle" in project.invoke("bundle", "--output", ".").expect(2).stderr
    assert "has no bundle.json" in project.nox(env={"CITASKS_BUNDLE": "."}).expect(1).stderr


@pytest.mark.parametrize("key", ['resolve = "oldest"', "as-of = 2021-01-01"])
def test_a_bundle_is_refused_by_a_cell_that_now_chooses_other_versions(project, tmp_path, monkeypatch, key):
    monkeypatch.setattr("citasks.parts.bundle.write._add_launcher", lambda *_: None)  # it needs a real index
    asked = 'install = ["numpy>=1.17"]\n'
    cell = project.cell(asked)
    write_bundle(load(project.root), [cell], tmp_path / "bundle")
    monkeypatch.setenv("CITASKS_BUNDLE", str(tmp_path / "bundle"))
    assert project.prepare(asked).record.packages == {"numpy": "2.1.0"}
    with pytest.raises(CitasksError, match=f"made for another checkout: .*{key.split()[0]}"):
        project.prepare(asked + key)


@pytest.mark.parametrize("asked", ['"./vendor/dep-1-py3-none-any.whl"', '"--find-links vendor", "dep"'])
def test_a_bundle_does_not_stand_in_for_a_wheel_of_the_checkout(project, tmp_path, monkeypatch, asked):
    monkeypatch.setattr("citasks.parts.bundle.write._add_launcher", lambda *_: None)  # it needs a real index
    settings = f"install = [{asked}]"
    vendored = wheel(project.root / "vendor", "dep", "1")
    cell = project.cell(settings)
    write_bundle(load(project.root), [cell], tmp_path / "bundle")
    monkeypatch.setenv("CITASKS_BUNDLE", str(tmp_path / "bundle"))
    assert project.prepare(settings).record.packages == {"dep": "1"}
    wheel(project.root / "vendor", "dep", "1", files={"dep/new.py": ""})
    for change in (vendored.touch, vendored.unlink):
        change()
        with pytest.raises(CitasksError, match="the files differ: -vendor/dep-1-py3"):
            project.prepare(settings)


def test_a_bundle_brings_models_and_repositories(workspace, tmp_path):
    head = commit(tmp_path / "upstream", {"requirements.txt": "iniconfig"})
    workspace.write({"load.py": LOAD})
    workspace.env |= {"HF_HUB_CACHE": str(tmp_path / "hf")}
    with Hub() as hub:
        hub.push("good")
        workspace.configure(f"""
            [tool.citasks]
            env.HF_ENDPOINT = "{hub.url}"
            data.tiny.hub = "{MODEL}"
            data.plugin = {{ git = "../upstream", into = "downstream" }}
            suites.load.command = "python load.py {{data.tiny}}"
            suites.load.requirements = ["{{data.plugin}}/requirements.txt"]
        """)
        workspace.invoke("bundle", "--output", "../bundle").expect(0)
        hub.shutdown()
    for name in ("upstream", "hf", "cache", "project/downstream"):
        shutil.rmtree(tmp_path / name)
    workspace.env["CITASKS_BUNDLE"] = str(tmp_path / "bundle")
    ran = workspace.nox().expect(0).text
    assert "loaded good" in ran and head in ran

    shutil.rmtree(tmp_path / "hf")
    next((tmp_path / "bundle").rglob("weights.bin")).write_text("torn")
    assert "weights.bin is missing or damaged" in workspace.invoke("fetch-data").expect(1).text
