"""The last release's tasks keep their options, and its examples do what they did."""

import json
import re
import shlex
import sys
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from tests.parts.devices.conftest import Host, uuid
from tests.release.conftest import with_keys_of
from tests.workspace import BIN

OPTIONS = """
import json
from pathlib import Path
from citasks.tasks import namespace

print(json.dumps({
    task.name: {
        "positional": [each.name for each in task.positional_args],
        "flags": {
            flag: {"takes a value": each.takes_value, "repeatable": each.kind is list}
            for flag, each in task.flags.items()
        },
    }
    for task in namespace(root=Path.cwd(), own={}).to_contexts()
}))
"""
CONFIGURATION = """
    [tool.citasks]
    matrix = [{ python = "3.8", torch = "1.11" }, { python = "3.10", torch = "1.12", cuda = ["cpu", "11.3"] }]
    suites.special.pytest = "tests"
    data.legacy = { url = "weights.txt", into = "legacy" }
    mounts.mnist = { source = "share", target = "mnist" }
    container = { image = "127.0.0.1:PORT/ci", dockerfile = "docker/Dockerfile" }
"""
FILES = {
    "tests/test_it.py": "def test_ddp(): pass\ndef test_other(): assert False",
    "requirements.txt": "horovod\nsix>=1.15\ntorch>=1.8\ntorchvision",
    "train.py": "print('trained')",
    "weights.txt": "1",
    "share/digits.txt": "1",
    "docker/Dockerfile": "FROM scratch",
    "jobs/a/b.xml": "<testsuite name='job'><testcase classname='a' name='test_a'/></testsuite>",
    "old.csv": "step,loss\n1,2.0",
    "new.csv": "step,loss\n1,2.04",
    "registry/v2/ci/tags/list": '{"tags": []}',
}
# For each task, a sign that its example had its effect: a file, and a text in it. "-" is the output.
EFFECTS = {
    "init": (".github/workflows/citasks.yml", "citasks"),
    "plan": ("-", "tests-3.8(torch='1.11')"),
    "exec": ("-", "trained"),
    "run-suite": ("test-reports/junit.xml", "test_ddp"),
    "adjust-requirements": ("-", "torch==1.11"),
    "prune-cache": ("-", "GB"),
    "fetch-data": ("legacy/weights.txt", "1"),
    "mount-data": ("-", "mnist"),
    "unmount-data": ("-", "mnist"),
    "devices": ("-", uuid(1)),
    "reset-gpus": ("-", uuid(1)),
    "reset-ipus": ("-", "gc-reset -d 1"),
    "merge-reports": ("test-reports/junit.xml", "test_a"),
    "compare-curve": ("test-reports/junit.xml", "loss"),
    "matrix": ("-", "py3.8-torch1.11-2of2"),
    "build-image": ("-", "/ci:citasks-"),
    "prune-images": ("-", "0 of 0 tags"),
    "run-container": ("-", "py3.8-torch1.11"),
    "submit-slurm": ("-", "4/4"),
}
NEED_A_RUN = ("bisect", "bundle")  # test_stored_runs.py has these
NEED_A_SERVICE = ("build-image", "run-container", "submit-slurm")


@pytest.fixture
def examples(last_release):
    manual = (last_release / "docs/commands.md").read_text().partition("## Tasks")[2]
    found = map(shlex.split, re.findall(r"^\| \[?`.*? \| `(.*?)` \|", manual, re.MULTILINE))
    return {words[0]: words for words in found}


@pytest.fixture
def project(project):
    """It has what the examples name. Only stand-ins are on its PATH, and its registry is on loopback."""
    handler = partial(SimpleHTTPRequestHandler, directory=project.root / "registry")
    with HTTPServer(("127.0.0.1", 0), handler) as registry:
        threading.Thread(target=registry.serve_forever, args=[0.01]).start()
        project.configure(CONFIGURATION.replace("PORT", str(registry.server_port)))
        project.write(FILES)
        (project.root / ".venv").symlink_to(sys.prefix)
        project.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        Host(project).nvidia({}, {}).ipus(2).has("sudo")
        yield project
        registry.shutdown()


def test_every_task_keeps_its_options_and_their_kinds(last_release, project, examples):
    then, now = map(json.loads, project.answers(last_release, "-c", OPTIONS))
    assert set(then) == set(examples) == {*EFFECTS, *NEED_A_RUN}
    assert with_keys_of(then, now) == then


@pytest.mark.parametrize("task", EFFECTS)
def test_the_example_of_a_task_runs(project, examples, task):
    if task == "exec":  # it makes an environment, so it gets a cell without torch
        project.configure("[tool.citasks]\nsuites.special.command = 'true'")
    ran = project.citasks(*examples[task], *["--dry-run"] * (task in NEED_A_SERVICE)).expect(0)
    file, text = EFFECTS[task]
    assert text in (ran.text if file == "-" else (project.root / file).read_text())


def test_devices_are_listed_with_the_same_fields(last_release, project, examples):
    then, now = map(json.loads, project.answers(last_release, "-m", "citasks", *examples["devices"]))
    assert len(then["devices"]) == 4
    assert with_keys_of(then, now) == then


def test_requirements_are_adjusted_alike(last_release, project, examples):
    then, now = project.answers(last_release, "-m", "citasks", *examples["adjust-requirements"], "--oldest")
    assert "six==1.15" in then
    assert now == then


def test_an_image_keeps_the_tag_under_which_it_is_cached(last_release, project):
    answers = project.answers(last_release, "-m", "citasks", "build-image", "--dry-run")
    then, now = (text.splitlines()[-1] for text in answers)
    assert "/ci:citasks-" in then
    assert now == then


@pytest.mark.parametrize(
    "options",
    [
        "--provider github --shards 2",
        "--provider azure --shards 2",
        "--provider gitlab --shards 2",
        "--provider buildkite --shards 2 --queue gpu --command 'make test'",
        "--provider jenkins --shards 2",
        "--cell tests-3.8 --cell py3.10-torch1.12-cpu",
    ],
)
def test_each_provider_gets_the_same_matrix(last_release, project, options):
    then, now = project.answers(last_release, "-m", "citasks", "matrix", *shlex.split(options))
    assert "py3.10-torch1.12-cpu" in then
    assert now == then


def test_failed_work_exits_with_1_and_wrong_usage_with_2(project):
    project.run(BIN / "invoke", "compare-curve", "--actual", "new.csv", "--baseline", "old.csv").expect(1)
    project.citasks("plan", "--cell", "nowhere").expect(2)
    project.citasks("plan", "--no-such-option").expect(2)
