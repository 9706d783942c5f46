"""A cell installs the versions of the project's own lock, except what the cell decides."""

import datetime
import hashlib
import subprocess

import pytest
from uv import find_uv_bin

from citasks.core.base.errors import CitasksError, UsageError
from tests.core.environment.conftest import OLD, evaluate
from tests.core.environment.packages import BACKEND, BUILD_SYSTEM
from tests.core.environment.test_wheels import GIT
from tests.workspace import PYTHON

KINDS = ("uv.lock", "pylock.toml", "poetry.lock", "compiled")


def uv(project, index, *arguments):
    variables = {**project.env, "UV_DEFAULT_INDEX": index.url()}
    subprocess.run([find_uv_bin(), "-q", *arguments], cwd=project.root, env=variables, check=True)


def declare(project, *dependencies, rest=""):
    project.header = (
        f'{BUILD_SYSTEM}[project]\nname = "pkg"\nversion = "1.0"\nrequires-python = ">=3.8"\n'
        f"dependencies = {list(dependencies)}\n{rest}\n"
    )
    metadata = "".join(f"Requires-Dist: {each}\n" for each in dependencies)
    project.write({"backend.py": BACKEND, "pkg/__init__.py": "", "METADATA": metadata})
    project.cell()


def lock_as(kind, project, index):
    """Write the lock with real uv, or for Poetry in its format. Returns the key that names it."""
    uv(project, index, "lock")
    if kind != "uv.lock":
        uv(project, index, "export", "--no-emit-project", "-o", kind if "lock.toml" in kind else "compiled")
        (project.root / "uv.lock").unlink()
    if kind == "poetry.lock":
        pins = [
            line.split()[0].split("==")
            for line in (project.root / "compiled").read_text().splitlines()
            if "==" in line
        ]
        entries = []
        for name, version in pins:
            (file,) = (index.folder / "simple" / name).glob(f"*-{version}-*")
            listed = (
                f'{{ file = "{file.name}", hash = "sha256:{hashlib.sha256(file.read_bytes()).hexdigest()}" }}'
            )
            entries.append(f'[[package]]\nname = "{name}"\nversion = "{version}"\nfiles = [{listed}]\n')
        project.write({kind: "".join(entries) + '[metadata]\nlock-version = "2.1"\n'})
    return 'requirements = ["compiled"]\n' if kind == "compiled" else f'lock = "{kind}"\n'


@pytest.fixture
def family(index):
    """Two releases of torch, whose runtime and whose bounds on sympy differ."""
    index.add_torch("2.3.0", "triton==2", "nvidia-cudnn-cu11", "sympy==1.1", "jinja2")
    index.add_torch("2.4.1", "triton==3", "nvidia-cudnn-cu12", "sympy>=1.2", "jinja2")
    for name, versions in {
        "triton": "2 3",
        "nvidia-cudnn-cu11": "8",
        "nvidia-cudnn-cu12": "9",
        "sympy": "1.1 1.2",
    }.items():
        for version in versions.split():
            index.add(name, version)
    index.add("jinja2", "1")
    index.add("fast", "1", "helper>=2")
    index.add("fast", "0.9", "helper")
    index.add("helper", "1")
    index.add("helper", "2")


def publish_newer(index):
    for name in ("jinja2", "helper", "sympy", "fast"):
        index.add(name, "7")


@pytest.mark.parametrize("kind", KINDS)
def test_only_what_the_cell_decides_or_forces_leaves_the_lock(project, index, family, kind, capsys):
    declare(project, "torch", "fast")
    key = lock_as(kind, project, index)
    publish_newer(index)
    same = {"pkg": "1.0", "jinja2": "1", "fast": "1", "helper": "2"}
    locked = {"torch": "2.4.1", "triton": "3", "nvidia-cudnn-cu12": "9", "sympy": "1.2"}
    assert project.prepare(key).record.packages == same | locked
    assert "Moved" not in capsys.readouterr().out
    older = {"torch": "2.3.0", "triton": "2", "nvidia-cudnn-cu11": "8", "sympy": "1.1"}
    for _ in range(2):  # also when the resolution is reused
        assert project.prepare(key, python=OLD, torch="2.3").record.packages == same | older
        assert "cell: sympy 1.2 -> 1.1, torch 2.4.1 -> 2.3.0, triton 3 -> 2\n" in capsys.readouterr().out
    pinned = project.prepare(f'{key}pin = ["helper<2", "fast<7"]\ndrop = ["jinja2"]').record.packages
    assert pinned == {"pkg": "1.0", "fast": "0.9", "helper": "1", **locked}


@pytest.mark.parametrize("kind", KINDS[:3])
@pytest.mark.parametrize("now", ["helper>=7", "jinja2"])
def test_a_stale_lock_is_an_error(project, index, family, kind, now):
    declare(project, "helper")
    key = lock_as(kind, project, index)
    publish_newer(index)
    declare(project, now)
    with pytest.raises(CitasksError, match=rf"{kind} is stale: .*{now[:6]}"):
        project.prepare(key)


def test_a_uv_lock_is_stale_also_where_its_versions_would_still_do(project, index, family):
    groups = '[dependency-groups]\ntest = ["jinja2{}"]'
    declare(project, "helper>=1", rest=groups.format(""))
    key = lock_as("uv.lock", project, index)
    for dependencies, bound in ((["helper>=2"], ""), ([], ""), (["helper>=1"], "<5")):
        declare(project, *dependencies, rest=groups.format(bound))
        with pytest.raises(CitasksError, match=r"(?s)now asks for something else.*Run `uv lock`"):
            project.prepare(key)


@pytest.mark.parametrize("kind", ["poetry.lock", "compiled"])
def test_a_locked_version_that_is_gone_or_altered_is_not_replaced(project, index, family, kind):
    declare(project, "fast")
    key = lock_as(kind, project, index)
    publish_newer(index)
    index.add("helper", "2", files={"helper/other.py": ""}).rename(altered := index.folder / "altered")
    with pytest.raises(CitasksError, match="cannot be installed as they are"):
        project.prepare(key)
    altered.rename(index.folder / "simple/helper/helper-2-py3-none-any.whl")
    with pytest.raises(CitasksError, match=f"No file of helper 2 for this host has a hash of {kind}"):
        project.prepare(key, refresh=True)


def test_the_cells_python_and_extras_choose_among_a_locks_versions(project, index, family):
    rest = """
        [project.optional-dependencies]
        old = ["sympy<1.2"]
        new = ["sympy>=1.2"]
        [tool.uv]
        conflicts = [[{ extra = "old" }, { extra = "new" }]]
    """
    declare(project, "helper<2; python_version < '3.9'", "helper>=2; python_version >= '3.9'", rest=rest)
    key = lock_as("uv.lock", project, index)
    publish_newer(index)
    extras = "".join(
        f"Provides-Extra: {name}\nRequires-Dist: sympy; extra == '{name}'\n" for name in ("old", "new")
    )
    project.write({"METADATA": f"Requires-Dist: helper\n{extras}"})
    for python, extra, helper, sympy in ((OLD, "new", "1", "1.2"), (PYTHON, "old", "2", "1.1")):
        packages = project.prepare(f'{key}extras = ["{extra}"]', python=python).record.packages
        assert packages == {"pkg": "1.0", "helper": helper, "sympy": sympy}
    with pytest.raises(UsageError, match=r"is for Python >=3.8, and this cell has 3\.7"):
        project.prepare(key, python="3.7")


def test_a_branch_stays_at_the_locked_commit(project, index, tmp_path):
    library, source = tmp_path / "library", '[tool.uv.sources]\nlib = {{ git = "{}", branch = "{}" }}'

    def commit(value):
        backend = BACKEND.replace("pkg", "lib")
        project.write({"../library/pyproject.toml": BUILD_SYSTEM, "../library/backend.py": backend})
        project.write({"../library/lib/__init__.py": f"VALUE = {value}"})
        for command in (["init", "-qb", "main"], ["add", "."], ["commit", "-qm", "all"]):
            project.run(*GIT, "-C", library, *command).expect(0)

    commit(1)
    declare(project, "lib", rest=source.format(library.as_uri(), "main"))
    key = lock_as("uv.lock", project, index)
    commit(2)
    assert evaluate(project.prepare(key), "lib", "lib.VALUE") == "1"
    assert evaluate(project.prepare("lock = false"), "lib", "lib.VALUE") == "2"
    declare(project, "lib", rest=source.format(library.as_uri(), "next"))
    with pytest.raises(CitasksError, match="stale: it has lib at main, not at next"):
        project.prepare(key)


def test_a_pylock_among_the_requirements_is_installed_from_its_own_urls(project, index):
    index.add("hidden", "1", "wheel", at="elsewhere")
    project.write({"in.txt": "hidden\n"})
    uv(project, index, "pip", "compile", "in.txt", "--index", index.url("elsewhere"), "-o", "pylock.toml")
    index.add("wheel", "0.41")
    index.add("hidden", "1", files={"hidden/namesake.py": ""})
    for key in ('requirements = ["pylock.toml"]', 'lock = "pylock.toml"'):
        environment = project.prepare(key)
        assert environment.record.packages == {"hidden": "1", "wheel": "0.40"}
        assert not list(environment.python.parent.parent.rglob("namesake.py"))


def test_a_suite_or_a_check_that_adds_packages_keeps_the_cells_whole_pylock(project, index):
    index.add("locked", "1")
    index.add("added", "1")
    project.write({"in.txt": "locked\n"})
    uv(project, index, "pip", "compile", "in.txt", "-o", "pylock.toml")
    project.cell("""
        lock = "pylock.toml"
        suites.s = { requirements = ["added"], command = "python -c 'import locked, added'" }
        checks.c = { requires = ["added"], command = "python -c 'import locked, added'", cell = "tests" }
    """)
    project.nox("-s", "tests", "checks").expect(0)
    assert project.outcomes() == [("c", "passed"), ("s", "passed")]


def test_an_image_gets_the_locked_versions_too(project, index, family, tmp_path):
    declare(project, "fast")
    key = lock_as("uv.lock", project, index)
    publish_newer(index)
    uv(project, index, "venv", "--no-project", "../image")
    uv(project, index, "pip", "install", "--python", "../image", "helper")
    packages = project.prepare(key, in_place=tmp_path / "image/bin/python").record.packages
    assert packages == {"pkg": "1.0", "fast": "1", "helper": "2"}


def test_a_lock_that_is_not_named_gets_one_line_and_a_block_may_switch_it_off(project, index, family, capsys):
    declare(project, "helper")
    key = lock_as("uv.lock", project, index)
    publish_newer(index)
    assert project.prepare().record.packages["helper"] == "7"
    assert (
        capsys.readouterr().err
        == 'uv.lock is not used: set lock = "uv.lock" to install its versions, or lock = false.\n'
    )
    assert project.prepare(f"{key}matrix = [{{ lock = false }}]").record.packages["helper"] == "7"
    assert not capsys.readouterr().err
    project.cell(key)
    assert "lock: uv.lock" in project.invoke("plan").expect(0).stdout


@pytest.mark.parametrize(
    ("key", "content", "message"),
    [
        ("lock = true", "", "expected a file's path or false"),
        ('lock = "absent.lock"', "", "There is no lock"),
        ('lock = "uv.lock"', "[project]", "is no uv.lock, pylock.toml or poetry.lock"),
        ('lock = "uv.lock"', "version = 2", "has format 2"),
        ('lock = "uv.lock"\nresolve = "oldest"', "", "Set lock = false"),
        ('requirements = ["uv.lock"]', "", 'Write lock = "uv.lock" instead'),
    ],
)
def test_a_lock_that_cannot_be_obeyed_is_refused(project, key, content, message):
    project.write({"uv.lock": content})
    with pytest.raises(UsageError, match=message):
        project.prepare(key)


def test_as_of_takes_a_span(project, index):
    for version, days in (("1", 4), ("2", 1)):
        index.add("fresh", version, date=str(datetime.date.today() - datetime.timedelta(days)))
    assert project.prepare('install = ["fresh"]\nas-of = "2 days"').record.packages == {"fresh": "1"}
    with pytest.raises(UsageError, match='or a span such as "2 days"'):
        project.cell('as-of = "2 sleeps"')


def test_a_suite_adds_extras_and_groups_at_the_locked_versions(project, index, family):
    declare(project, rest='optional-dependencies.x = ["helper"]\n[dependency-groups]\ng = ["jinja2"]')
    key = lock_as("uv.lock", project, index)
    publish_newer(index)
    project.write({"METADATA": "Provides-Extra: x\nRequires-Dist: helper; extra == 'x'\n"})
    suites = """
        suites.plain.command = ["sh", "-c", "! python -c 'import helper'"]
        suites.more = { extras = ["x"], groups = ["g"], command = ["python", "more.py"] }
    """
    project.write(
        {"more.py": "import helper, jinja2\nassert helper.__version__ + jinja2.__version__ == '21'"}
    )
    project.cell(key + suites)
    project.nox().expect(0)
    assert project.outcomes() == [("more", "passed"), ("plain", "passed")]


@pytest.mark.parametrize("now", ["", '{{ url = "{}/helper-2-py3-none-any.whl" }}', '{{ path = "pkg" }}'])
def test_a_lock_is_stale_when_a_source_changes(project, index, family, now):
    source = '[tool.uv.sources]\nhelper = {{ url = "{}/helper-1-py3-none-any.whl" }}'
    declare(project, "helper", rest=source.format(index.url("simple/helper")))
    key = lock_as("uv.lock", project, index)
    assert project.prepare(key).record.packages["helper"] == "1"
    declare(
        project,
        "helper",
        rest=now and f"[tool.uv.sources]\nhelper = {now.format(index.url('simple/helper'))}",
    )
    with pytest.raises(CitasksError, match="is stale"):
        project.prepare(key)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.txt": "helper==1  # via fast", "b.txt": "helper==2  # via fast"}, "helper==1"),
        (
            {"a.txt": "torch==2.4.1\n-c c.txt", "b.txt": "", "c.txt": "jinja2==1.5  # via torch"},
            r"jinja2==1\.5",
        ),
    ],
    ids=["contradicted", "gone, and needed only by torch"],
)
def test_a_compiled_pin_that_cannot_be_had_is_an_error(project, family, files, message):
    project.write(files)
    with pytest.raises(CitasksError, match=f"(?s)cannot be installed as they are.*{message}"):
        project.prepare('requirements = ["a.txt", "b.txt"]', torch="2.4")


def test_a_runtime_package_that_the_user_asked_for_stays_in_a_compiled_file(project, family):
    lines = "nvidia-cudnn-cu12==9\n  # via torch\ntriton==3 \\\n  --hash=md5:0\n  # via\n  #   -r r.in\n"
    project.write({"r.txt": lines})
    assert list(project.prepare('requirements = "r.txt"', torch="2.4.0").record.packages) == [
        "torch",
        "triton",
    ]


def test_the_default_groups_of_pdms_lock_hold_beside_the_cells(project, index):
    def entry(name, version, group):
        file = index.add(name, version)
        index.add(name, "9")
        return f"""
            [[packages]]
            name = "{name}"
            version = "{version}"
            marker = '"{group}" in dependency_groups'
            [[packages.wheels]]
            url = "{index.url()}/{name}/{file.name}"
            hashes.sha256 = "{hashlib.sha256(file.read_bytes()).hexdigest()}"
        """

    head = """
            lock-version = "1.0"
            dependency-groups = ["default", "test"]
            default-groups = ["default"]
            created-by = "pdm"
    """
    project.write({"pylock.toml": head + entry("helper", "1", "default") + entry("tester", "2", "test")})
    declare(project, "helper", rest='[dependency-groups]\ntest = ["tester"]')
    packages = project.prepare('lock = "pylock.toml"\ngroups = ["test"]').record.packages
    assert packages == {"pkg": "1.0", "helper": "1", "tester": "2"}


def test_a_poetry_project_that_is_no_package_gets_its_dependencies_and_groups(project, index, family):
    declare(project, "helper", "jinja2", "sympy")
    key = lock_as("poetry.lock", project, index)
    publish_newer(index)
    project.header = ""
    tables = """
        [tool.poetry]
        package-mode = false
        dependencies = { python = "^3.8", helper = "*" }
        group.test.dependencies.jinja2 = ">=1"
        [tool.uv]
        dev-dependencies = ["sympy"]
    """
    packages = project.prepare(f'{key}groups = ["test", "dev"]{tables}').record.packages
    assert packages == {"helper": "2", "jinja2": "1", "sympy": "1.2"}


def test_another_index_strategy_is_resolved_anew(project, index):
    index.add("numpy", "1.0", at="own")
    for strategy, expected in (("unsafe-best-match", "2.1.0"), ("first-index", "1.0")):
        uv_table = f'[tool.uv]\nindex-strategy = "{strategy}"\nindex = [{{ url = "{index.url("own")}" }}]\n'
        assert project.prepare('install = ["numpy"]', rest=uv_table).record.packages == {"numpy": expected}
