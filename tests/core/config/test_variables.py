import pytest

from citasks.core.base import masking
from citasks.core.base.errors import UsageError
from citasks.core.config import variables
from citasks.core.config.load import parse
from citasks.core.environment import indexes, requested, sdk
from citasks.core.environment.uv_request import ResolveInput
from citasks.parts.containers.container import show_jobs
from citasks.parts.containers.image import for_cell, images_of
from citasks.parts.containers.keys import ContainerKeys
from citasks.parts.data.fetch import fetch
from citasks.parts.data.keys import data_of
from citasks.parts.mounts import lifetime, mounting
from citasks.parts.mounts.keys import MountKeys, mounts_of
from citasks.parts.pipelines.jobs import RemoteJob
from citasks.parts.slurm.keys import SlurmKeys

pytestmark = pytest.mark.quick


@pytest.fixture(autouse=True)
def some_variables(isolated, monkeypatch):
    monkeypatch.delenv("UNSET", raising=False)
    for name, value in {"SET": "a b", "EMPTY": "", "MACRO": "$(image)", "lower": "low"}.items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize(
    ("written", "expanded"),
    [
        ("${SET}/${SET:-other}", "a b/a b"),
        ("${UNSET:-x:1}${EMPTY:-y}${MACRO:-z}${UNSET:-}", "x:1yz"),
        ("${UNSET} ${EMPTY} ${MACRO}", "${UNSET} ${EMPTY} ${MACRO}"),
        ("$SET ${lower} {SET} ${oc.env:SET}", "$SET ${lower} {SET} ${oc.env:SET}"),
    ],
)
def test_the_syntax(written, expanded):
    assert variables.expand(written) == expanded


def test_keys_are_expanded_and_what_goes_to_programs_is_not(tmp_path):
    container = {
        "image": "${UNSET:-ci:{build}}",
        "dockerfile": "Dockerfile",
        "build-args": {"WHO": "${SET}"},
        "volumes": ["${SET}:/in:ro", "${UNSET:-}"],
        "python": "${UNSET:-}",
        "env": {"A": "${SET}"},
    }
    table = {"container": container, "suites": {"s": {"command": ["echo", "${SET}"]}}, "wheel": "${EMPTY:-}"}
    project = parse(tmp_path, {**table, "matrix": {"torch": "latest", "cuda": "cpu"}})
    (cell,) = project.cells
    found = for_cell(ContainerKeys.of(project).container, cell)
    assert (found.image, found.build_args, found.volumes) == ("ci:cpu", {"WHO": "a b"}, ("a b:/in:ro",))
    assert (found.python, cell.settings.wheel) == ("python3", None)
    assert (found.env, cell.suites[0].command) == ({"A": "${SET}"}, ("echo", "${SET}"))


def run_container(project, cell):
    show_jobs(project, ContainerKeys.of(project).container, [RemoteJob(cell)])


def install(project, cell):
    lines = requested.read(cell, "3.11.0").lines
    ResolveInput(lines).variables()
    indexes.configured(cell.root, lines, {}).variables()


@pytest.mark.parametrize(
    ("table", "use", "where"),
    [
        ({"container": {"image": "${UNSET}"}}, run_container, "container.image"),
        ({"container": {"image": "ci", "volumes": "a:${UNSET}"}}, run_container, "container.volumes"),
        (
            {"container": {"dockerfile": "${UNSET}", "gpus": "${UNSET}"}},
            lambda project, cell: images_of(ContainerKeys.of(project).container, cell.root, [cell]),
            "container.dockerfile",
        ),
        (
            {"slurm": {"time": "${UNSET}"}},
            lambda project, cell: SlurmKeys.of(project).slurm.required("slurm"),
            "slurm.time",
        ),
        (
            {"data": {"d": {"url": "${UNSET}", "into": "d", "token-env": "SAS"}}},
            lambda project, cell: fetch(data_of(cell)["d"], cell.root),
            "data.d.url",
        ),
        (
            {"mounts": {"m": {"source": "${UNSET}", "target": "m", "kind": "smb", "port": 445}}},
            lambda project, cell: lifetime.mounted(mounts_of(cell)["m"], cell.root).__enter__(),
            "mounts.m.source",
        ),
        (
            {"sdk": {"archive": "${UNSET}/*.tar"}},
            lambda project, cell: sdk.sdk_variables(cell.root, cell.settings.sdk, {}),
            "sdk.archive",
        ),
        ({"install": "numpy==${UNSET}"}, install, "install"),
        ({"install": "-r ${UNSET}/r.txt"}, install, "install"),
        ({"install": "${UNSET}/lib"}, install, "${UNSET}/lib"),
        ({"install": "-i ${UNSET}"}, install, "${UNSET}"),
    ],
)
def test_an_unset_variable_loads_and_is_one_error_where_it_is_needed(tmp_path, table, use, where):
    project = parse(tmp_path, table)
    with pytest.raises(UsageError) as refusal:
        use(project, project.cells[0])
    assert refusal.value.cause == f"{where} needs the variable UNSET, which is unset or empty."


def test_links_with_an_unset_variable_are_passed_over_aloud(tmp_path, capsys):
    lines = requested.read(parse(tmp_path, {"install": "-f ${UNSET}/wheels"}).cells[0], "3.11.0").lines
    assert indexes.configured(tmp_path, lines, {"PIP_CONFIG_FILE": "/dev/null"}).links == ()
    assert "passed over, as UNSET is unset" in capsys.readouterr().err


def test_a_value_is_checked_like_a_written_one_also_if_it_is_set_later(tmp_path, monkeypatch):
    table = {"container": {"image": "${UNSET}"}}
    early = ContainerKeys.of(parse(tmp_path, table)).container
    monkeypatch.setenv("UNSET", "--privileged")
    for use in (lambda: parse(tmp_path, table), lambda: early.required("container")):
        with pytest.raises(UsageError, match="image: '--privileged' is not valid"):
            use()


def test_secrets_are_masked_and_other_values_are_not(monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "hunter22")
    monkeypatch.setenv("INDEX", "https://ci:sesame99@host/whl")
    assert masking.mask(variables.expand("${MY_TOKEN} ${INDEX} ${SET}")) == "*** https://ci:***@host/whl a b"


def test_in_a_container_a_mount_needs_only_its_targets_variables(tmp_path, monkeypatch):
    (tmp_path / "a b").mkdir()
    monkeypatch.setenv("CITASKS_MOUNTED", "m")
    project = parse(tmp_path, {"mounts": {"m": {"source": "${UNSET}", "target": "${SET}", "kind": "smb"}}})
    assert mounting.mount(MountKeys.of(project).mounts["m"], tmp_path) == tmp_path / "a b"


@pytest.mark.parametrize("image", ["ci:${TAG:?unset}", "ci:${TAG-latest}"])
def test_a_shells_other_forms_are_refused_where_the_value_is_needed(tmp_path, image):
    container = ContainerKeys.of(parse(tmp_path, {"container": {"image": image}})).container
    with pytest.raises(UsageError, match="cannot expand"):
        container.required("container")
