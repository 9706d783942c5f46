"""A data table's `hub`, with the real huggingface_hub."""

import json
import os
import shutil
from dataclasses import replace

import pytest
import requests

from citasks.core.base.errors import CitasksError
from citasks.core.config.load import parse
from citasks.parts.data import hub as fetching
from citasks.parts.data.hub_access import HubAccess
from citasks.parts.data.keys import data_of
from tests.parts.data.hub_server import MODEL, Hub

REAL_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TOKEN = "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"
# It finds a file as an offline huggingface_hub does, and fails on the weights "bad".
LOAD = """
    import os, pathlib, sys
    assert os.environ["HF_HUB_OFFLINE"] == "1"
    model = pathlib.Path(os.environ["HF_HUB_CACHE"], "models--acme--tiny")
    weights = (model / "snapshots" / (model / "refs/main").read_text() / "weights.bin").read_text()
    assert weights == pathlib.Path(sys.argv[1], "weights.bin").read_text()
    print("loaded", weights)
    sys.exit(weights == "bad")
"""


@pytest.fixture(autouse=True)
def own_home(isolated, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
    for name in ("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def hub():
    with Hub() as server:
        yield server
        server.shutdown()


def describe(root, hub, **keys):
    root.mkdir(exist_ok=True)
    table = {"env": {"HF_ENDPOINT": hub.url}, "data": {"m": {"hub": MODEL, "retries": 1, **keys}}}
    cell = parse(root, table).cells[0]
    return data_of(cell)["m"], HubAccess.of(cell)


def test_a_real_model_loads_by_its_name_with_the_hub_offline(workspace, tmp_path):
    endpoint = os.environ.get("HF_ENDPOINT", "https://huggingface.co")
    try:
        answer = requests.get(f"{endpoint}/api/models/{REAL_MODEL}/revision/main", timeout=60)
        answer.raise_for_status()
    except requests.RequestException as error:
        pytest.skip(f"the Hub cannot be reached: {error}")
    commit = answer.json()["sha"]
    workspace.write(
        {
            "load.py": f"""
        import huggingface_hub.constants
        assert huggingface_hub.constants.HF_HUB_OFFLINE
        print(open(huggingface_hub.hf_hub_download("{REAL_MODEL}", "config.json")).read())
    """
        }
    )
    workspace.configure(f"""
        [tool.citasks]
        install = ["huggingface_hub"]
        data.mini = {{ hub = "{REAL_MODEL}", revision = "{commit}", files = ["config.json", "vocab.*"] }}
        suites.load.command = "python load.py"
    """)
    assert '"hidden_size": 384' in workspace.nox().expect(0).text
    model = tmp_path / "hf/hub" / f"models--{REAL_MODEL.replace('/', '--')}"
    assert sorted(path.name for path in (model / "snapshots" / commit).iterdir()) == [
        "config.json",
        "vocab.txt",
    ]
    assert not (model / "refs/main").exists()


def test_a_models_commit_is_recorded_compared_and_replayed(workspace, hub, tmp_path):
    workspace.write({"load.py": LOAD})
    workspace.configure(f"""
        [tool.citasks]
        env.HF_ENDPOINT = "{hub.url}"
        data.tiny = {{ hub = "{MODEL}", files = ["*.json", "*.bin"] }}
        suites.load = {{ command = "python load.py {{data.tiny}}", env.HF_HOME = "../of-suite" }}
    """)
    workspace.env |= {"HF_TOKEN": TOKEN, "HF_HUB_OFFLINE": "1"}
    assert f"data tiny: *.json, *.bin of {MODEL}" in workspace.invoke("plan").expect(0).text
    good = hub.push("good")
    hub.refusals = 1
    ran = workspace.nox().expect(0).text
    assert "429" in ran and "loaded good" in ran and TOKEN not in ran
    assert hub.requests[0].headers["Authorization"] == f"Bearer {TOKEN}"
    shutil.copytree(workspace.root / "test-reports", tmp_path / "green")

    bad = hub.push("bad")
    assert f"data.tiny: {good[:12]} -> {bad[:12]}" in workspace.nox().expect(1).text
    assert "loaded good" in workspace.nox("--", "--replay-report", tmp_path / "green").expect(0).text
    model = tmp_path / "of-suite/hub/models--acme--tiny"
    assert (model / "refs/main").read_text() == bad
    (record,) = workspace.root.glob("test-reports/*/cell.json")
    assert json.loads(record.read_text())["extra"]["data"] == {"commits": {"load": {"tiny": good}}}

    shutil.rmtree(model)
    hub.refusals = 1000
    workspace.configure(
        (workspace.root / "pyproject.toml").read_text().replace("files", "retries = 0, files")
    )
    assert f"Cannot fetch {MODEL} from the Hub" in workspace.nox().expect(1).text
    assert [outcome for _, outcome in workspace.outcomes()] == ["error"]
    hub.refusals = 0
    assert f"at {bad}, in {model}" in workspace.invoke("fetch-data").expect(0).text


def test_only_a_whole_snapshot_counts(hub, tmp_path, monkeypatch, capfd):
    commit = hub.push("weights", "v1")
    data, access = describe(tmp_path / "project", hub, revision="v1", retries=0)
    hub.cuts_transfers = True
    with pytest.raises(CitasksError, match="Cannot fetch acme/tiny at v1"):
        fetching.fetch_model(data, access)
    with monkeypatch.context() as offline, pytest.raises(CitasksError, match="no intact copy"):
        offline.setenv("CITASKS_OFFLINE", "1")
        fetching.fetch_model(data, access)

    hub.cuts_transfers = False
    weights = fetching.fetch_model(data, access).folder / "weights.bin"
    weights.write_text("cut")
    fetching.fetch_model(data, access)
    assert weights.read_text() == "weights"

    hub.requests.clear()
    assert fetching.fetch_model(replace(data, revision=commit), access).commit == commit
    assert not hub.requests
    hub.refusals = 1000
    assert fetching.fetch_model(data, access).commit == commit
    assert "Using the cached copy" in "".join(capfd.readouterr())


def test_a_wrong_pattern_or_revision_is_not_tried_again(hub, tmp_path):
    hub.push("weights")
    with pytest.raises(CitasksError, match=r"data\.m\.files: 'weight\.bin' matches no file"):
        fetching.fetch_model(*describe(tmp_path / "project", hub, files=["*.json", "weight.bin"]))
    with pytest.raises(CitasksError, match="Cannot fetch acme/tiny at v9"):
        fetching.fetch_model(*describe(tmp_path / "project", hub, revision="v9"))
    assert len(hub.requests) == 2
