import json
import re
import shutil
import subprocess

import pytest
from ruamel.yaml import YAML

from tests.workspace import BIN, REPOSITORY, need

PIPELINES = REPOSITORY / "citasks/parts/pipelines/templates"
SCHEMAS = {
    "azure": ["--builtin-schema=vendor.azure-pipelines", "--regex-variant=nonunicode"],
    "gitlab": ["--builtin-schema=vendor.gitlab-ci"],
    "buildkite": ["--builtin-schema=vendor.buildkite"],
    "circleci": ["--builtin-schema=vendor.circle-ci"],
}
CELLS = """
    [[tool.citasks.matrix]]
    python = ["3.8", "3.10"]
    torch = "1.11"
    cuda = "11.3"
    [[tool.citasks.matrix]]
    python = "3.11"
    default = true
    [tool.citasks.checks.lint]
    command = "true"
    [tool.citasks.profiles.pr]
    cells = ["*"]
    checks = true
    shards = 2
    runs-on = { "py3.8-*" = "gpu" }
"""


def pipeline(provider):
    return YAML(typ="safe").load(PIPELINES / f"{provider}.yml")


def matrix(workspace, provider, *options):
    return json.loads(workspace.invoke("matrix", "--provider", provider, *options).expect(0).stdout)


def passes(*command):
    ran = subprocess.run(command, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr


@pytest.mark.parametrize("provider", SCHEMAS)
def test_a_pipeline_file_and_the_matrix_in_it_fit_the_providers_schema(workspace, tmp_path, provider):
    workspace.configure(CELLS)
    filled = pipeline(provider)
    if provider == "azure":
        filled["jobs"][1]["strategy"]["matrix"] = matrix(workspace, provider, "--profile=pr")
    elif provider != "circleci":
        filled = matrix(workspace, provider, "--profile=pr")
    (tmp_path / "filled.json").write_text(json.dumps(filled))
    files = [PIPELINES / f"{provider}.yml", tmp_path / "filled.json"]
    passes(BIN / "check-jsonschema", *SCHEMAS[provider], *files)


def test_githubs_file_passes_actionlint_and_reads_only_keys_that_the_matrix_has(workspace, tmp_path):
    need("actionlint")
    workspace.configure(CELLS)
    workspace.invoke("pipeline").expect(0)
    text = (workspace.root / ".github/workflows/citasks.yml").read_text()
    filled = re.sub(r"\$\{\{ fromJSON.*", json.dumps(matrix(workspace, "github", "--profile=pr")), text)
    (tmp_path / "filled.yml").write_text(filled)
    passes("actionlint", tmp_path / "filled.yml", REPOSITORY / ".github/workflows/tests.yml")


def test_the_matrix_is_every_cell_times_every_shard(workspace):
    workspace.configure(CELLS)
    jobs = matrix(workspace, "json", "--shards", "2")
    assert [(job["cell"], job["shard"]) for job in jobs] == [
        (cell, shard)
        for cell in ("py3.8-torch1.11-cuda11.3", "py3.10-torch1.11-cuda11.3", "py3.11")
        for shard in ("1/2", "2/2")
    ]
    assert jobs[3] == {
        "job": "py3.10-torch1.11-cuda11.3-2of2",
        "cell": "py3.10-torch1.11-cuda11.3",
        "id": "tests-3.10(torch='1.11', cuda='11.3')",
        "shard": "2/2",
        "python": "3.10",
        "torch": "1.11",
        "cuda": "11.3",
        "variant": "",
    }


def test_cells_can_be_chosen(workspace):
    workspace.configure(CELLS)
    ran = workspace.invoke("matrix", "--provider=jenkins", "--cell=tests-3.11", "--cell=py3.11").expect(0)
    assert ran.stdout == "py3.11 py3.11 1/1\n"


def test_azures_legs_have_short_distinct_names(workspace):
    workspace.configure(f"[[tool.citasks.matrix]]\nvariant = ['{'v' * 100}a', '{'v' * 100}b', 'short']")
    legs = matrix(workspace, "azure")
    assert len(legs) == 3
    assert all(re.fullmatch(r"[A-Za-z]\w{0,99}", name) for name in legs)


def test_buildkite_gets_a_command_that_survives_the_upload(workspace):
    workspace.configure(CELLS)
    step = matrix(workspace, "buildkite", "--queue=gpu", "--command=run $MATRIX_CELL")["steps"][2]
    assert (step["command"], step["agents"]) == ("run $$MATRIX_CELL", {"queue": "gpu"})
    assert step["env"]["MATRIX_CELL"] == "py3.11"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--provider=githb"], "Did you mean 'github'"),
        (["--provider=github", "--shards=86"], "holds 256"),
        (["--provider=gitlab", "--shards=67"], "holds 200"),
        (["--provider=azure", "--shards=85"], "holds 253"),
        (["--provider=json", "--shards=0"], "1 or more"),
        (["--provider=json", "--shards=99999999999"], "Ask for fewer"),
        (["--provider=json", "--cell=py3.12"], "no cell"),
        (["--provider=github", "--queue=gpu"], "no effect"),
    ],
)
def test_a_matrix_that_cannot_work_prints_nothing(workspace, options, message):
    workspace.configure(CELLS)
    ran = workspace.invoke("matrix", *options).expect(2)
    assert message in ran.stderr
    assert not ran.stdout


def test_on_azure_a_retried_job_leaves_nothing_of_its_first_attempt(workspace, tmp_path):
    def step(job, title):
        steps = next(each["steps"] for each in pipeline("azure")["jobs"] if each["job"] == job)
        script = next(each["bash"] for each in steps if each.get("displayName") == title)
        workspace.run("bash", "-c", script).expect(0)

    (tmp_path / "jobs").mkdir()
    workspace.env |= {
        "MATRIX_JOB": "cell",
        "BUILD_ARTIFACTSTAGINGDIRECTORY": str(tmp_path / "jobs"),
        "SYSTEM_ARTIFACTSDIRECTORY": str(tmp_path),
    }
    for suite in ("setup", "unit"):
        workspace.write({f"test-reports/cell/{suite}/junit.xml": ""})
        step("tests", "Pack the reports")
        shutil.rmtree(workspace.root / "test-reports")
    step("report", "Unpack the reports")
    assert [path.name for path in workspace.root.glob("test-reports/cell/*")] == ["unit"]
