"""The manual stays in step with the code."""

import re
import shlex
from collections.abc import Callable
from dataclasses import MISSING, dataclass, field

import pytest
import tomli
from invoke.parser import Parser

from citasks.core.config import load, points, schema
from citasks.core.config.model import Project
from citasks.core.config.profiles import Profile
from citasks.core.config.settings import Sdk, Settings
from citasks.core.config.suites import Check, Select, Suite
from citasks.core.part import part_keys
from citasks.parts.containers.keys import Container
from citasks.parts.curves.keys import Curve
from citasks.parts.data.keys import Data
from citasks.parts.devices.keys import Hardware
from citasks.parts.known_failures.keys import KnownFailure
from citasks.parts.mounts.keys import Mount
from citasks.parts.pipelines.keys import Pipeline
from citasks.parts.slurm.keys import Slurm
from citasks.parts.system_packages.keys import SystemPackages
from citasks.tasks import namespace
from tests.workspace import REPOSITORY

pytestmark = pytest.mark.quick

DOCS = REPOSITORY / "docs"
PAGES = [REPOSITORY / "README.md", REPOSITORY / "CHANGELOG.md", *sorted(DOCS.glob("*.md"))]
EXAMPLES = [
    pytest.param(text, id=f"{page.name}-{number}")
    for page in PAGES
    for number, text in enumerate(re.findall(r"```toml\n(.*?)```", page.read_text(), re.DOTALL))
]


def defaults(*kinds):
    """Each key's default, which is MISSING for a required key."""
    return {
        key: entry.default if entry.default_factory is MISSING else entry.default_factory()
        for kind in kinds
        for key, entry in schema.keys(kind).items()
    }


@dataclass
class Table:
    """A table of the configuration, and what is needed to try one of its keys."""

    sections: list[str]  # its headings in configuration.md
    defaults: dict
    place: Callable[[dict], dict]  # puts its keys where they belong in [tool.citasks]
    beside: str = ""  # the keys that an example needs beside it
    instead: dict[str, str] = field(default_factory=dict)  # the same, for keys that need others


def in_suite(keys):
    return {"suites": {"standard": {"pytest": "tests"}, "it": keys}}


# What the examples of keys refer to.
NAMED = """
matrix = { python = "3.11", torch = "2.9", cuda = "13.0" }
suites.standard.pytest = "tests"
checks.ruff.command = "ruff check"
data.legacy = { url = "legacy.zip", into = "legacy" }
mounts.mnist = { source = "//server/mnist", target = "mnist" }
"""
TABLES = {
    "matrix": Table(
        ["The matrix"],
        dict.fromkeys(points.KEYS),
        lambda keys: {"matrix": keys},
        "torch = '2.13'",
        {"exclude": "os = ['linux', 'macos']\npython = ['3.12', '3.13']"},
    ),
    "project": Table(
        ["Requirement keys", "Environment keys", "Other keys"],
        defaults(Settings, *part_keys("settings"))
        | {"format": load.FORMAT, "secrets": (), "durations": Project.durations},
        dict,
    ),
    "pipeline": Table(["Pipeline keys"], defaults(Pipeline), lambda keys: {"pipeline": keys}),
    "sdk": Table(["SDK keys"], defaults(Sdk), lambda keys: {"sdk": keys}, "archive = 'a'"),
    "system-packages": Table(
        ["System package keys"], defaults(SystemPackages), lambda keys: {"system-packages": keys}
    ),
    "suites": Table(
        ["Suite keys"],
        defaults(Suite, *part_keys("suite")),
        in_suite,
        "pytest = []\nisolate = true\ndevices = 1",
        {"command": "", "commands": ""},
    ),
    "select": Table(["Select keys"], defaults(Select), lambda keys: in_suite({"pytest": [], "select": keys})),
    "checks": Table(["Check keys"], defaults(Check), lambda keys: {"checks": {"it": keys}}, "command = 'a'"),
    "curve": Table(
        ["Curve keys"],
        defaults(Curve),
        lambda keys: in_suite({"command": "a", "curve": keys}),
        "actual = 'a'\nbaseline = 'b'",
    ),
    "profiles": Table(
        ["Profile keys"], defaults(Profile, *part_keys("profile")), lambda keys: {"profiles": {"it": keys}}
    ),
    "known-failures": Table(
        ["Known-failure keys"],
        defaults(KnownFailure),
        lambda keys: {"known-failures": [keys]},
        "test = 'a'\nreason = 'b'\nuntil = 2027-01-01",
    ),
    "data": Table(
        ["Data keys"],
        defaults(Data),
        lambda keys: {"data": {"it": keys}},
        "url = 'https://a/b'\ninto = 'a'",
        {"hub": "", "git": "into = 'a'", "revision": "hub = 'a/b'", "files": "hub = 'a/b'"},
    ),
    "mounts": Table(
        ["Mount keys"],
        defaults(Mount),
        lambda keys: {"mounts": {"it": keys}},
        "source = '//a/b'\ntarget = 'a'\nuser = 'a'",
        {"kind": "source = 'a'\ntarget = 'b'", "endpoint": "source = 's3://a'\ntarget = 'b'"},
    ),
    "hardware": Table(["Hardware keys"], defaults(Hardware), lambda keys: {"hardware": keys}),
    "container": Table(
        ["Container keys"], defaults(Container), lambda keys: {"container": keys}, "dockerfile = 'a'"
    ),
    "slurm": Table(["Slurm keys"], defaults(Slurm), lambda keys: {"slurm": keys}, "gpus = 1"),
}


def key_rows(table):
    """The key, default, example and meaning in each row of that table's sections of configuration.md."""
    parts = re.split(r"^#+ (.*)\n", (DOCS / "configuration.md").read_text(), flags=re.MULTILINE)
    sections = dict(zip(parts[1::2], parts[2::2], strict=True))
    for heading in TABLES[table].sections:
        body = sections[heading].partition("| key | default | example | meaning |\n")[2].partition("\n\n")[0]
        for line in body.splitlines()[1:]:
            key, *others = (cell.strip() for cell in line.split("|")[1:-1])
            yield key.strip("`"), *others


def value_of(text):
    return tomli.loads(f"value = {text}")["value"]


def rows(page):
    """The table rows of that page, by the code in their first cell."""
    lines = (DOCS / page).read_text().splitlines()
    return {match[1]: line for line in lines if (match := re.match(r"\| \[?`([\w-]+)`", line))}


@pytest.mark.parametrize("text", EXAMPLES)
def test_every_toml_example_loads(tmp_path, text):
    assert load.parse(tmp_path, tomli.loads(text)["tool"]["citasks"]).cells


@pytest.mark.parametrize("table", TABLES)
def test_every_key_has_one_row_in_its_tables_section(table):
    assert sorted(key for key, *_ in key_rows(table)) == sorted(TABLES[table].defaults)


@pytest.mark.parametrize("table", TABLES)
def test_every_key_has_its_default_and_a_meaning(table):
    for key, written, _, meaning in key_rows(table):
        default = TABLES[table].defaults[key]
        assert written and meaning, key
        assert (written == "required") == (default is MISSING), key
        if isinstance(default, int | float) or (default and isinstance(default, str)):
            assert value_of(written.strip("`")) == default, key


@pytest.mark.parametrize("table", TABLES)
def test_every_key_has_examples_that_load(tmp_path, table):
    for key, _, examples, _ in key_rows(table):
        values = re.findall(r"`([^`]+)`", examples)
        assert values, key
        for value in values:
            beside = TABLES[table].instead.get(key, TABLES[table].beside)
            configuration = tomli.loads(NAMED) | TABLES[table].place(
                tomli.loads(beside) | {key: value_of(value)}
            )
            assert load.parse(tmp_path, configuration).cells, key


def test_every_table_is_in_the_index():
    index = (DOCS / "configuration.md").read_text().partition("\n## ")[0]
    tables = {"suites", "checks", "profiles", *defaults(*part_keys("project"))}
    assert [table for table in tables if table not in TABLES or f"[tool.citasks.{table}" not in index] == []


def test_every_task_is_listed_with_its_options_and_an_example_that_parses():
    tasks, listed = namespace(REPOSITORY), rows("commands.md")
    assert set(tasks.task_names) == set(listed) - {"nox", "--refresh", "--editable"}
    for name in tasks.task_names:
        _, _, example, options, _ = listed[name].split("|")
        flags = {
            f"--{argument.name.strip('_').replace('_', '-')}" for argument in tasks[name].get_arguments()
        }
        assert set(re.findall(r"--[\w-]+", options)) == flags
        assert Parser(tasks.to_contexts()).parse_argv(shlex.split(example.strip(" `")))[0].name == name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    readme, *others = PAGES
    assert [
        page.name for page in others if f"]({page.relative_to(REPOSITORY)}" not in readme.read_text()
    ] == []


def test_troubleshooting_quotes_messages_that_exist():
    source = "".join(path.read_text() for path in (REPOSITORY / "citasks").rglob("*.py"))
    messages = re.findall(r"^\| `([^`]+)` \|", (DOCS / "troubleshooting.md").read_text(), re.MULTILINE)
    assert len(messages) > 10
    assert [message for message in messages if message not in source] == []
