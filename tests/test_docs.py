"""The manual stays in step with the code."""

import json
import re
import shlex
import sys

import pytest
import tomli
from invoke.parser import Parser

from citasks.config import json_schema
from citasks.core.config import load
from citasks.tasks import namespace
from docs import generate
from tests.workspace import REPOSITORY

pytestmark = pytest.mark.quick

MOST_WORDS = 25_000
DOCS = REPOSITORY / "docs"
MANUAL = [REPOSITORY / "README.md", *sorted(DOCS.glob("*.md"))]
PAGES = [*MANUAL, REPOSITORY / "CHANGELOG.md"]
EXAMPLES = [
    pytest.param(text, id=f"{page.name}-{number}")
    for page in PAGES
    for number, text in enumerate(re.findall(r"```toml\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
]

# In a key's meaning, code that begins as a TOML value does is an example of that key.
VALUE = r"""`(true|false|["\[{\d][^`]*)`"""
CELL = """
[matrix]
python = "3.11"
torch = "2.9"
cuda = "13.0"
"""
SUITE = "[suites.it]\npytest = 'tests'\nisolate = true\ndevices = 1"
# For each section of the reference, or a key that needs others: a configuration that ends in its table.
PLACES = {
    "matrix": "[matrix]\ntorch = '2.13'",
    "matrix.exclude": "[matrix]\nos = ['linux', 'macos']\npython = ['3.12', '3.13']",
    "requirements": "",
    "environment": "",
    "other": "",
    "suites": SUITE,
    "suites.commands": "[suites.it]",
    "checks": "[checks.it]\ncommand = 'a'",
    "profiles": f"{CELL}[checks.it]\ncommand = 'a'\n[profiles.it]",
    "pipeline": "[pipeline]",
    "data": "[data.it]\nurl = 'https://a/b'\ninto = 'a'",
    "mounts": "[mounts.it]\nsource = '//a/b'\ntarget = 'a'",
    "hardware": "[hardware]",
    "container": "[container]\ndockerfile = 'a'",
    "slurm": "[slurm]\ngpus = 1",
    "curve": f"{SUITE}\n[suites.it.curve]\nactual = 'a'\nbaseline = 'b'",
    "known-failures": "[[known-failures]]\ntest = 'a'\nreason = 'b'\nuntil = 2027-01-01",
}
HELP = """
import json, sys
sys.path.insert(0, sys.argv[1])
from citasks.tasks import namespace

tasks, texts = namespace("."), {}
for task in tasks.to_contexts():
    texts[task.name] = tasks[task.name].__doc__
    texts |= {f"{task.name} {flag}": option.help for flag, option in task.flags.items()}
print(json.dumps(texts))
"""


def list_rules(schema, path=""):
    """Each key at any depth of a JSON schema, with its rule."""
    if isinstance(schema, list):
        schema = dict(enumerate(schema))
    if isinstance(schema, dict):
        for name, inner in schema.items():
            if path.endswith(("/properties", "/definitions")):
                yield f"{path}/{name}", inner
            yield from list_rules(inner, f"{path}/{name}")


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_reference_and_the_schema_are_current():
    outdated = [
        path.name for path, text in generate.render_files().items() if path.read_text("utf-8") != text
    ]
    assert outdated == [], "Run: python -m docs.generate"


def test_every_key_has_a_meaning():
    whole = json.loads(json_schema.render())
    rules = dict(list_rules(whole))
    unexplained = [path for path, rule in rules.items() if not (rule.get("description") or "$ref" in rule)]
    assert len(rules) > 150
    assert unexplained == [
        "/properties/tool",
        "/properties/tool/properties/citasks",
        "/definitions/matrix-block",
    ]


def test_every_task_and_option_has_help(workspace):
    # invoke hands out an option's help only once in a process.
    texts = json.loads(workspace.run(sys.executable, "-c", HELP, str(REPOSITORY)).expect(0).stdout)
    assert "plan --cell" in texts
    assert [name for name, text in texts.items() if not text] == []


def test_every_example_of_a_key_loads(tmp_path):
    examples = [
        (section, key, value)
        for section, keys in generate.list_sections().items()
        for key, rule in keys.items()
        for value in re.findall(VALUE, rule["description"])
    ]
    assert len(examples) > 40
    for section, key, value in examples:
        place = PLACES.get(f"{section}.{key}", PLACES[section])
        others = [line for line in place.splitlines() if not line.startswith(f"{key} = ")]
        table = tomli.loads("\n".join([*others, f"{key} = {value}"]))
        assert load.parse(tmp_path, table).cells, key


def test_every_example_of_a_task_parses():
    for name, (_, arguments) in generate.TASKS.items():
        parser = Parser(namespace(REPOSITORY).to_contexts())
        assert [task.name for task in parser.parse_argv([name, *shlex.split(arguments)])] == [name]


@pytest.mark.parametrize("text", EXAMPLES)
def test_every_toml_example_loads(tmp_path, text):
    assert load.parse(tmp_path, tomli.loads(text)["tool"]["citasks"]).cells


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)]*)\)", page.read_text("utf-8")):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            broken.append(link)
    assert not broken, " ".join(dict.fromkeys(broken))


def test_the_manual_is_short():
    assert sum(len(page.read_text("utf-8").split()) for page in MANUAL) <= MOST_WORDS


def test_the_readme_lists_every_page():
    readme, *others = PAGES
    assert [
        page.name for page in others if f"]({page.relative_to(REPOSITORY)}" not in readme.read_text("utf-8")
    ] == []
