"""The configurations in a release's manual define the sessions that they defined."""

import json
import re

from tests.release.conftest import blocks, with_keys_of

SESSIONS = """
import json, pathlib, nox
from citasks.sessions import register

loaded = {}
for root in pathlib.Path("examples").iterdir():
    nox.registry.reset()
    try:
        register(root)
    except SystemExit:
        continue
    loaded[root.name] = {
        name: {"python": each.python, "default": each.default, "tags": dict.fromkeys(each.tags)}
        for name, each in nox.registry.get().items()
    }
print(json.dumps(loaded))
"""
CELL = """
[tool.citasks]
matrix = { python = "3.11", torch = "2.9", cuda = "13.0" }
checks.ruff.command = "ruff check"
"""
# Each documented key is tried in each of these tables, beside the keys that the table needs.
# The release tells where it belongs, by accepting it.
PLACES = [
    ("[tool.citasks]", {}),
    ("[tool.citasks]", {"backend": "'conda'", "package": "'thing'"}),
    ("[[tool.citasks.matrix]]", {"python": "'3.8'", "torch": "'1.11'"}),
    ("[[tool.citasks.matrix]]", {}),
    ("[tool.citasks.suites.it]", {"pytest": "'tests'", "isolate": "true"}),
    ("[tool.citasks.suites.it]", {"pytest": "'tests'", "isolate": "true", "devices": "1"}),
    ("[tool.citasks.suites.it]", {"command": "'true'"}),
    ("[tool.citasks.suites.it]\npytest = 'tests'\n[tool.citasks.suites.it.select]", {}),
    (
        "[tool.citasks.suites.it]\ncommand = 'true'\n[tool.citasks.suites.it.curve]",
        {"actual": "'a.csv'", "baseline": "'b.csv'"},
    ),
    ("[tool.citasks.checks.it]", {"command": "'true'"}),
    ("[tool.citasks.data.it]", {"url": "'https://example.com/a.zip'", "into": "'a'"}),
    ("[tool.citasks.mounts.it]", {"source": "'//server/share'", "target": "'a'", "user": "'ci'"}),
    ("[tool.citasks.mounts.it]", {"source": "'s3://bucket'", "target": "'a'"}),
    ("[tool.citasks.mounts.it]", {"source": "'folder'", "target": "'a'"}),
    ("[tool.citasks.sdk]", {"archive": "'sdk.tar.gz'"}),
    (f"{CELL}[tool.citasks.profiles.it]", {}),
    (f"{CELL}[[tool.citasks.known-failures]]", {"test": "'a.py'", "reason": "'slow'", "until": "2027-03-01"}),
    ("[tool.citasks.hardware]", {}),
    ("[tool.citasks.container]", {"image": "'ci'", "gpus": "'all'"}),
    ("[tool.citasks.container]", {"image": "'ci'", "dockerfile": "'Dockerfile'"}),
    ("[tool.citasks.slurm]", {"gpus": "1"}),
]
# What the examples of keys refer to.
NAMED = """
[tool.citasks.suites.standard]
pytest = "tests"
[tool.citasks.data.legacy]
url = "legacy.zip"
into = "legacy"
[tool.citasks.mounts.mnist]
source = "//server/mnist"
target = "mnist"
"""


def sessions(project, release, examples):
    """The sessions of each example that loads: under the release, and under today's code."""
    project.write({f"examples/{name}/pyproject.toml": text for name, text in examples.items()})
    return map(json.loads, project.answers(release, "-c", SESSIONS))


def documented_keys(release):
    """Pairs of a key and a value, from every table that has a column of examples."""
    for page in sorted(release.glob("docs/*.md")):
        for head, rows in re.findall(
            r"^(\| key .*example.*)\n.*\n((?:\|.*\n)+)", page.read_text(), re.M | re.I
        ):
            column = head.lower().split("|").index(" example ")
            for cells in (row.split("|") for row in rows.splitlines()):
                values = re.findall(r"`([^`]+)`", cells[column].replace("`sha256sum`", f"`'{'0' * 64}'`"))
                yield from ((cells[1].strip(" `"), value) for value in values)


def test_every_example_gives_the_same_sessions_tags_and_defaults(release, project):
    examples = {
        f"{page.name}-{number}": text
        for page in [release / "README.md", *release.glob("docs/*.md")]
        for number, text in enumerate(blocks(page, "toml"))
    }
    examples["example"] = (release / "example/pyproject.toml").read_text()
    then, now = sessions(project, release, examples)
    assert len(then) == len(examples) > 30
    assert with_keys_of(then, now) == then


def test_every_key_takes_its_documented_values_wherever_it_did(release, project):
    pairs = list(documented_keys(release))
    examples = {}
    for number, (key, value) in enumerate(pairs):
        for place, (table, needed) in enumerate(PLACES):
            lines = [f"{name} = {text}" for name, text in {**needed, key: value}.items()]
            examples[f"{key} {number} {place}"] = "\n".join([table, *lines, NAMED])
    then, now = sessions(project, release, examples)
    assert len(pairs) > 100
    assert {key for key, _ in pairs} - {name.split()[0] for name in then} == set()
    assert [examples[name] for name in then if name not in now] == []
    assert with_keys_of(then, now) == then
