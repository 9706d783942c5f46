"""After `init`, a project's own tools say what they said before."""

import json
import re
import sys
import tarfile

import pytest
from ruamel.yaml import YAML

from citasks.parts.adopt.edits import Edits
from citasks.parts.adopt.exclusions import keep_out_of_tools
from citasks.parts.adopt.survey import read_metadata
from tests.parts.adopt.conftest import Stranger
from tests.workspace import BIN, need

PROJECT = '[project]\nname = "thing"\nversion = "1"\n'
STRICT = {
    "pyproject.toml": f"""{PROJECT}
[tool.ruff]
line-length = 50
target-version = "py37"
preview = true
lint.select = ["ALL"]
format.quote-style = "single"
[tool.black]
line-length = 50
[tool.isort]
force_single_line = true
[tool.mypy]
strict = true
disallow_any_explicit = true
[tool.coverage.run]
source = ["."]
branch = true
""",
    ".flake8": "[flake8]\nmax-line-length = 50\n",
    ".pre-commit-config.yaml": """\
        repos:
          - repo: local
            hooks:
              - { id: licence, name: licence, language: pygrep, entry: Copyright, args: [--negate],
                  exclude: '^([.]flake8|[.]gitignore|pyproject.toml)$' }
        """,
    ".gitignore": ".coverage\n",
    "thing/__init__.py": 'import sys, os\n\n\ndef f(a):\n    return  "a"\n',
    "tests/test_it.py": "def test_it():\n    import thing\n",
}
TOOLS = [
    "ruff check -q --output-format concise",
    "ruff check -q --output-format concise --config pyproject.toml",
    "ruff check -q --output-format concise --target-version py310 $(git ls-files '*.py' '*.pyi')",
    "ruff format -q --diff --config pyproject.toml $(git ls-files '*.py' '*.pyi')",
    "flake8 -j1 | sort",
    # The others' marks are the same in each file, and these two take seconds for the whole folder.
    "black --check -W1 --extend-exclude '^/citasks/[b-z]\\w+/' . 2>&1 | grep -E '^(would|error)' | sort",
    "isort --check -q . 2>&1 | sort",
    "mypy --no-site-packages --no-error-summary . | sort",
    "codespell",
    "pre-commit run --all-files",
    "python -m pytest -q --doctest-modules --cov=. | grep TOTAL | tr -s ' '",
]


def stage(project):
    project.run("sh", "-c", "git init -q && git add -A").expect(0)


def test_strict_linters_and_coverage_say_what_they_said_before(stranger, tmp_path):
    def verdicts():
        stage(stranger)
        env = {"PRE_COMMIT_HOME": str(tmp_path / "hooks"), "BLACK_CACHE_DIR": str(tmp_path / "black")}
        ran = {tool: stranger.run("sh", "-c", tool, env=env) for tool in TOOLS}
        return {tool: (each.code, each.text) for tool, each in ran.items()}

    stranger.write(STRICT)
    before = verdicts()
    assert [tool for tool, (_, text) in before.items() if not re.search("thing|TOTAL", text)] == ["codespell"]
    assert "To do" not in stranger.init().expect(0).stdout
    assert verdicts() == before
    marked = stranger.run(
        "git", "check-attr", "linguist-vendored", "citasks/core/config/load.py", "noxfile.py"
    )
    assert [line.split()[-1] for line in marked.stdout.splitlines()] == ["set", "unspecified"]


def test_prettier_passes_over_the_folder(stranger):
    need("prettier")
    stranger.init().expect(0)
    stranger.run("prettier", "--check", "--use-tabs", "--print-width=50", ".").expect(0)


def test_a_vendored_copy_vendors_the_same_files_again(stranger, tmp_path):
    stranger.init().expect(0)
    second = Stranger(tmp_path / "second", stranger.tools)
    second.run(sys.executable, stranger.root / "citasks", "init").expect(0)
    first, again = (
        json.loads((each.root / "citasks/vendored.json").read_text()) for each in (stranger, second)
    )
    assert first == again
    (second.root / "citasks/vendored.json").unlink()
    second.init("--upgrade").expect(0)


def built_by(backend, *packages):
    return f'{PROJECT}[build-system]\nrequires = {json.dumps(packages)}\nbuild-backend = "{backend}"\n'


@pytest.mark.parametrize(
    "files",
    [
        {
            "pyproject.toml": built_by("setuptools.build_meta", "setuptools", "setuptools-scm")
            + "[tool.setuptools_scm]"
        },
        {"pyproject.toml": PROJECT, "MANIFEST.in": "global-include *.txt *.py"},
        {"pyproject.toml": built_by("hatchling.build", "hatchling")},
    ],
    ids=["setuptools-scm", "MANIFEST.in", "hatchling"],
)
def test_the_sdist_holds_what_it_held_before(stranger, tmp_path, files):
    def members():
        stage(stranger)
        stranger.run(BIN / "uv", "build", "-q", "--sdist", "-p", sys.executable, "-o", tmp_path).expect(0)
        with tarfile.open(tmp_path / "thing-1.tar.gz") as sdist:
            return sorted(sdist.getnames())

    stranger.write({**files, "thing/__init__.py": "", ".gitignore": "*.egg-info\n"})
    before = members()
    assert "To do" not in stranger.init().expect(0).stdout
    assert members() == before


def exclude(root):
    edits = Edits(root, created=["noxfile.py"])
    keep_out_of_tools(edits, read_metadata(root))
    return "".join(edits.left_to_do)


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "theirs",
    [
        "exclude: ^docs/|x$",
        "exclude: '^docs/'  # it's generated",
        'exclude: "(?x) ^docs/"',
        "exclude: |\n  (?x)^(\n    docs/.*|\n\n    x\n  )$  # generated\n",
        "exclude: >-\n    (?x)\n    ^docs/",
    ],
)
def test_the_exclude_of_pre_commit_is_extended_once_also_from_a_subfolder(stranger, theirs, ending):
    text = f"{theirs}\nrepos: []\n".replace("\n", ending)
    stranger.write({".git/HEAD": "", "part/a.py": "", ".pre-commit-config.yaml": text.encode()})
    assert exclude(stranger.root / "part") == exclude(stranger.root / "part") == ""
    after = (stranger.root / ".pre-commit-config.yaml").read_bytes().decode()
    assert after.count("citasks/") == 1 and after.count("\n") == after.count(ending)
    excluded = ["docs/a", "part/citasks/a.py", "part/citasks.py", "part/noxfile.py"]
    pattern = YAML().load(after)["exclude"]
    assert [name for name in [*excluded, "part/a.py", "noxfile.py"] if re.search(pattern, name)] == excluded


@pytest.mark.parametrize(
    ("name", "text", "request_"),
    [
        (".pre-commit-config.yaml", "exclude: &ours ^docs/\nrepos: []\n", "^(citasks/|"),
        (".pre-commit-config.yaml", "exclude: ^docs/|\n  ^data/\nrepos: []\n", "^(citasks/|"),
        (
            ".pre-commit-config.yaml",
            "exclude: citasks/\nrepos:\n- hooks:\n  - id: pyproject-fmt\n",
            "run pyproject-fmt",
        ),
        ("pyproject.toml", built_by("mesonpy"), "/citasks export-ignore"),
        (".coveragerc", "[report]\ninclude_namespace_packages = True", "omit = citasks/*"),
    ],
)
def test_what_cannot_be_edited_safely_is_left_to_the_user(stranger, name, text, request_):
    stranger.write({name: text})
    assert request_ in exclude(stranger.root)
    assert (stranger.root / name).read_text() == text


OURS = '"/citasks/", "/citasks.py", "/noxfile.py"'
HATCH, DOCS = built_by("hatchling.build"), '\nexclude = ["docs"]'
REPLACE = f'replace `exclude` with this line:\n\n    exclude = ["docs", {OURS}]'


@pytest.mark.parametrize(
    ("files", "request_"),
    [
        (
            {"pyproject.toml": f"{HATCH}[tool.hatch.build.targets.sdist]{DOCS}"},
            f"In pyproject.toml, under [tool.hatch.build.targets.sdist], {REPLACE}",
        ),
        (  # the sdist's own `exclude` takes the place of this one, so it must repeat it
            {"pyproject.toml": f"{HATCH}[tool.hatch.build]{DOCS}"},
            "At the end of pyproject.toml, add these lines:\n\n"
            f'    [tool.hatch.build.targets.sdist]\n    exclude = ["docs", {OURS}]',
        ),
        (
            {"pyproject.toml": HATCH, "hatch.toml": f"[build.targets.sdist]{DOCS}"},
            f"In hatch.toml, under [build.targets.sdist], {REPLACE}",
        ),
        (
            {
                "pyproject.toml": built_by("scikit_build_core.build")
                + "[tool.scikit-build]\nsdist.cmake = true"
            },
            f"In pyproject.toml, under [tool.scikit-build], add this line:\n\n    sdist.exclude = [{OURS}]",
        ),
    ],
)
def test_the_to_do_about_the_sdist_names_the_file_and_the_whole_line(stranger, files, request_):
    stranger.write(files)
    assert request_ in exclude(stranger.root)
    assert {name: (stranger.root / name).read_text() for name in files} == files
