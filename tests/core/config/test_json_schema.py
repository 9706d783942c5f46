"""The JSON schema for editors agrees with the reader of the configuration."""

import json
import sys

import pytest
import tomli
from jsonschema import Draft7Validator

from citasks.core.base.errors import UsageError
from citasks.core.config.load import parse
from tests.test_docs import EXAMPLES
from tests.workspace import REPOSITORY

pytestmark = pytest.mark.quick

SCHEMA = (REPOSITORY / "citasks/resources/schema.json").read_text()
EXAMPLE_PROJECT = (REPOSITORY / "example/pyproject.toml").read_text()


def errors(toml):
    as_editors_see_it = json.loads(json.dumps(tomli.loads(toml), default=str))
    return [error.message for error in Draft7Validator(json.loads(SCHEMA)).iter_errors(as_editors_see_it)]


def test_the_module_prints_the_valid_schema(workspace):
    Draft7Validator.check_schema(json.loads(SCHEMA))
    printed = workspace.run(sys.executable, "-m", "citasks.config.json_schema").expect(0).stdout
    assert printed == SCHEMA, "Run: python -m docs.generate"


@pytest.mark.parametrize("text", [*EXAMPLES, pytest.param(EXAMPLE_PROJECT, id="example")])
def test_every_example_is_valid(text):
    assert errors(text) == []


@pytest.mark.parametrize(
    "line",
    [
        'pakage = "thing"',
        "requirements = [1]",
        'resolve = "latest"',
        "lock = true",
        'as-of = "yesterday"',
        "format = 2",
        "env.A = true",
        "matrix = [{ python = 3.10 }]",
        'matrix = [{ torch = "nighty" }]',
        'matrix = [{ pyton = "3.10" }]',
        'matrix = [{ extras = { a = "b" } }]',
        'suites.a = { pytest = "tests", isolated = true }',
        'suites.a = { pytest = "tests", isolate = "yes" }',
        'suites.a = { pytest = "tests", timeout = 0 }',
        'suites.a = { pytest = "tests", select.markers = "gpu" }',
        "suites.a.command = []",
        'checks.a.requires = "ruff"',
        'data.a.url = "a.pt"',
        'container = { image = "a", engine = "lxc" }',
        "slurm.gpus = -1",
    ],
)
def test_a_typo_or_a_wrong_type_is_refused_by_both(tmp_path, line):
    assert errors(f"[tool.citasks]\n{line}")
    with pytest.raises(UsageError):
        parse(tmp_path, tomli.loads(line))
