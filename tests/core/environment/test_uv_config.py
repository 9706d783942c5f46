"""uv's settings are found and followed as real uv finds and follows them."""

import datetime
import subprocess

import pytest
from uv import find_uv_bin

from citasks.core.base import files
from citasks.core.base.errors import CitasksError, UsageError
from citasks.core.config.load import load
from citasks.core.config.suites import Check
from citasks.core.environment import cutoffs
from citasks.core.environment.prepare import check_environment, prepare_environment
from citasks.parts.bundle.write import write_bundle
from tests.core.environment.conftest import OLD, evaluate
from tests.core.environment.packages import BACKEND, nightly
from tests.core.environment.test_local_packages import BUILT_WITH, library
from tests.core.environment.test_locks import declare, lock_as

PROJECT = '[project]\nname = "app"\nversion = "1"\ndependencies = ["inner"]\n'
CELL = '[tool.citasks]\nrequirements = ["pyproject.toml"]\n[tool.citasks.suites.a]\ncommand = ["true"]\n'
WORKSPACE = '[tool.uv.workspace]\nmembers = ["app"]\n'
ONE, TWO = 'index = [{ url = "HOST/one" }]\n', 'index = [{ url = "HOST/two" }]\n'
INNER = 'install = ["inner"]\n'
CUTOFF = 'exclude-newer = "2021-06-01"\n'


@pytest.fixture(autouse=True)
def inner(index, monkeypatch, tmp_path):
    """Two private releases, and public namesakes of three years."""
    index.add("inner", "1", at="one")
    index.add("inner", "2", at="two")
    for year in ("2020", "2021", "2022"):
        index.add("inner", year, date=f"{year}-01-01")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "user"))


def version(project, settings=INNER, **axes):
    return project.prepare(settings, **axes).record.packages["inner"]


LAYOUTS = {
    "uv.toml": ({"app/uv.toml": ONE}, {}, "1"),
    "before [tool.uv]": ({"app/uv.toml": ONE, "app/pyproject.toml": f"[tool.uv]\n{TWO}"}, {}, "1"),
    "in place of [tool.uv]": ({"app/uv.toml": "", "app/pyproject.toml": f"[tool.uv]\n{TWO}"}, {}, "2022"),
    "limits stay": (
        {"app/uv.toml": "", "app/pyproject.toml": '[tool.uv]\nconstraint-dependencies = ["inner<2021"]\n'},
        {},
        "2020",
    ),
    "sources stay": (
        {
            "app/uv.toml": ONE,
            "app/pyproject.toml": """
                [tool.uv]
                sources.inner.index = "ours"
                index = [{ name = "ours", url = "HOST/two", explicit = true }]
            """,
        },
        {},
        "2",
    ),
    "a parent's": ({"uv.toml": ONE}, {}, "1"),
    "the nearest": ({"uv.toml": ONE, "app/pyproject.toml": "[tool.uv]\n"}, {}, "2022"),
    "the workspace's": ({"pyproject.toml": WORKSPACE, "uv.toml": ONE, "app/uv.toml": TWO}, {}, "1"),
    "a relative path": ({"uv.toml": 'index = [{ url = "../index/one/inner", format = "flat" }]'}, {}, "1"),
    "extra-index-url": ({"app/uv.toml": 'extra-index-url = ["HOST/one"]'}, {}, "1"),
    "no-index": ({"uv.toml": 'no-index = true\nfind-links = ["../index/two/inner"]'}, {}, "2"),
    "the user's": ({"../user/uv/uv.toml": TWO}, {}, "2"),
    "before the user's": ({"../user/uv/uv.toml": TWO, "app/uv.toml": ONE}, {}, "1"),
    "with the user's": ({"../user/uv/uv.toml": CUTOFF, "app/uv.toml": "native-tls = false"}, {}, "2021"),
    "UV_NO_CONFIG": ({"app/uv.toml": ONE}, {"UV_NO_CONFIG": "1"}, "2022"),
    "UV_CONFIG_FILE": ({"app/uv.toml": ONE, "app/ci.toml": TWO}, {"UV_CONFIG_FILE": "ci.toml"}, "2"),
    "UV_INDEX": ({"app/uv.toml": ONE}, {"UV_INDEX": "ours=HOST/two"}, "2"),
    "variables alone": ({}, {"UV_INDEX": "HOST/one"}, "1"),
    "before pip's": ({"app/uv.toml": ONE}, {"UV_DEFAULT_INDEX": "", "PIP_EXTRA_INDEX_URL": "HOST/two"}, "1"),
    "UV_DEFAULT_INDEX": ({"app/uv.toml": 'index-url = "HOST/one"'}, {}, "2022"),
    "index-url": ({"app/uv.toml": 'index-url = "HOST/one"'}, {"UV_DEFAULT_INDEX": ""}, "1"),
    "a date for one package": (
        {"app/pyproject.toml": f'[tool.uv]\n{CUTOFF}exclude-newer-package.inner = "2020-06-01"\n'},
        {},
        "2020",
    ),
    "an index without dates": (
        {
            "app/uv.toml": """
                exclude-newer = "2019-01-01"
                index = [{ url = "HOST/one", exclude-newer = false }]
            """
        },
        {},
        "1",
    ),
    "a source without dates": (
        {
            "app/pyproject.toml": """
                [tool.uv]
                exclude-newer = "2019-01-01"
                sources.inner.index = "ours"
                index = [{ name = "ours", url = "HOST/two", explicit = true, exclude-newer = false }]
            """
        },
        {},
        "2",
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_cell_gets_what_uv_locks(project, index, monkeypatch, layout):
    written, variables, expected = LAYOUTS[layout]
    project.write({"app/pyproject.toml": ""})
    project.write({name: text.replace("HOST/", index.url("")) for name, text in written.items()})
    app = project.root / "app"
    (app / "pyproject.toml").write_text(PROJECT + (app / "pyproject.toml").read_text() + CELL)
    monkeypatch.chdir(app)
    for name, value in {"UV_DEFAULT_INDEX": index.url(), **variables}.items():
        if value:
            monkeypatch.setenv(name, value.replace("HOST/", index.url("")))

    with prepare_environment(load(app).cells[0]) as environment:
        assert environment.record.packages == {"inner": expected}
    export = [find_uv_bin(), "export", "--quiet", "--no-hashes"]
    assert f"inner=={expected}" in subprocess.check_output(export, text=True).splitlines()


@pytest.mark.parametrize("setting", ['index-url = "URL"', 'index = [{ url = "URL", default = true }]'])
def test_no_index_of_pip_comes_before_uvs_default(project, index, monkeypatch, capsys, setting):
    project.write({"uv.toml": setting.replace("URL", index.url("one"))})
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", index.url())
    assert version(project) == "1"
    assert "pip's extra-index-url is passed over" in capsys.readouterr().err


@pytest.mark.parametrize(("settings", "expected"), [("", "2"), (ONE, "1")])
def test_a_requirement_files_index_is_between_uvs(project, index, monkeypatch, settings, expected):
    monkeypatch.setenv("UV_DEFAULT_INDEX", index.url())
    project.write({"uv.toml": settings.replace("HOST/", index.url(""))})
    project.write({"requirements.txt": f"--extra-index-url {index.url('two')}\ninner"})
    assert version(project, 'requirements = ["requirements.txt"]') == expected


def test_a_changed_setting_is_resolved_anew(project):
    for year in ("2020", "2021"):
        project.write({"uv.toml": f'exclude-newer = "{year}-06-01"'})
        assert version(project) == year


def test_uv_reads_the_keys_that_citasks_does_not_know(project):
    project.write({"uv.toml": 'dependency-metadata = [{ name = "inner", requires-dist = ["wheel"] }]'})
    assert project.prepare(INNER).record.packages == {"inner": "2022", "wheel": "0.40"}


def test_the_table_for_uv_pip_is_followed_where_it_chooses_packages(project, index, capsys):
    table = f'[tool.uv.pip]\nextra-index-url = ["{index.url("one")}"]\ntarget = "elsewhere"\n'
    assert version(project, rest=table) == "1"
    assert "in pyproject.toml are not followed: pip.target." in capsys.readouterr().err


def test_a_package_may_be_kept_from_wheels(project):
    project.write({"uv.toml": 'no-binary-package = ["inner"]'})
    with pytest.raises(CitasksError, match="no source distribution"):
        version(project)


def test_each_key_that_is_passed_over_is_named(project, capsys):
    table = """
        [tool.uv]
        required-version = "==0.1"
        of-a-later-uv = true
        default-groups = []
        sources.other = { git = "https://example.com/other", lfs = true }
    """
    assert version(project, rest=table) == "2022"
    keys = "required-version, default-groups, of-a-later-uv, sources.other.lfs"
    assert f"in pyproject.toml are not followed: {keys}." in capsys.readouterr().err


def test_keys_that_a_uv_toml_hides_are_named(project, capsys):
    project.write({"uv.toml": ""})
    assert version(project, rest=f"[tool.uv]\n{CUTOFF}") == "2022"
    assert "in pyproject.toml are not followed: exclude-newer." in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("index = 1", r"uv\.toml: index is of the wrong form"),
        ("[[index]", r"uv\.toml is not valid TOML"),
        ('exclude-newer = "soon"', r"(?s)refuses a setting in \S+project/uv\.toml.*soon"),
        ('sources.inner.index = "ours"', "`sources` field is not allowed"),
    ],
)
def test_a_faulty_uv_toml_is_an_error(project, text, message):
    project.write({"uv.toml": text})
    with pytest.raises(UsageError, match=message):
        version(project)


def test_a_login_stays_out_of_the_log_the_report_and_the_cache(project, index, tmp_path):
    index.login = "ci:hunter2hunter2"
    index.add("inner", "3", at="private")
    project.write({"uv.toml": f'index = [{{ url = "http://{index.login}@{index.host}/private" }}]'})
    project.cell(INNER + 'suites.a.command = ["cat", "uv.toml"]')
    output = project.nox().expect(0).text
    (lock,) = project.root.glob("test-reports/*/pylock.toml")
    assert files.read_toml(lock)["packages"][0]["version"] == "3"
    assert "hunter2" not in output
    stored = [*project.root.glob("test-reports/**/*"), *tmp_path.glob("cache/**/*.json")]
    assert not [file for file in stored if file.is_file() and b"hunter2" in file.read_bytes()]


def test_a_check_follows_the_indexes_and_not_the_limits(project, index):
    project.write({"uv.toml": f'index = [{{ url = "{index.url("one")}" }}]'})
    project.cell(rest='[tool.uv]\nconstraint-dependencies = ["inner>1"]')
    with check_environment(
        load(project.root, required=False), Check("lint", ("true",), requires=("inner",))
    ) as environment:
        assert environment.record.packages == {"inner": "1"}


def test_a_builds_requirements_follow_a_changed_cutoff(project):
    declare(project)
    project.header = project.header.replace("requires = []", 'requires = ["inner"]')
    project.write({"backend.py": BUILT_WITH.format("pkg").replace("torch", "inner") + BACKEND})
    for year in ("2020", "2021"):
        project.write({"uv.toml": f'exclude-newer = "{year}-06-01"'})
        assert evaluate(project.prepare(), "pkg.built", "pkg.built.WITH") == year


@pytest.mark.parametrize(
    ("settings", "as_of", "expected"),
    [
        (CUTOFF, "2022-06-01", "2021"),
        (CUTOFF, "2020-06-01", "2020"),
        ("exclude-newer-package.inner = false", "2020-06-01", "2020"),
    ],
)
def test_the_earlier_of_as_of_and_the_cutoff_holds(project, settings, as_of, expected):
    project.write({"uv.toml": settings})
    assert version(project, f"{INNER}as-of = {as_of}") == expected


@pytest.mark.parametrize("span", ["7 days", "1 week", "P7D", "PT168H", "6d 24h"])
def test_a_span_counts_back_from_now(span):
    age = datetime.datetime.now(datetime.timezone.utc) - cutoffs.instant(span)
    assert round(age / datetime.timedelta(hours=1)) == 168


def test_the_cells_torch_and_its_runtime_are_exempt_from_the_cutoff(project, index):
    index.add_torch("2.5.0", "nvidia-cudnn-cu12==9", "inner", cuda="12.4", date="2024-10-01")
    index.add("nvidia-cudnn-cu12", "9", date="2024-09-01")
    project.write({"uv.toml": f'{CUTOFF}exclude-newer-package.inner = "2020-06-01"'})
    packages = project.prepare(torch="latest").record.packages
    assert packages == {"torch": "2.5.0", "nvidia-cudnn-cu12": "9", "inner": "2020"}


def test_no_setting_keeps_a_cell_from_its_torch_index(project, index):
    today = nightly("2.6.0") + "+cpu"
    index.add_torch(today, "inner", at="cpu", date="2025-01-01")
    index.add_torch("9.0", at="one")
    settings = f"""
        {CUTOFF}
        index = [{{ url = "{index.url("one")}" }}]
        torch-backend = "cu118"
        prerelease = "disallow"
    """
    project.write({"uv.toml": settings})
    environment = project.prepare(f'torch-index = "{index.url("cpu")}"', torch="nightly", cuda="cpu")
    assert environment.record.packages == {"torch": today, "inner": "1"}


def test_a_bundle_stands_in_for_the_indexes_and_their_dates(project, index, monkeypatch, tmp_path):
    monkeypatch.setattr("citasks.parts.bundle.write._add_launcher", lambda *_: None)  # it needs a real index
    declare(project, "inner")
    settings = f"""
        {CUTOFF}
        index = [{{ url = "{index.url("one")}" }}]
        extra-build-dependencies.pkg = ["wheel"]
    """
    project.write({"uv.toml": settings, "backend.py": f"import wheel\n{BACKEND}"})
    write_bundle(load(project.root), [project.cell()], tmp_path / "bundle")
    index.requests.clear()
    for name in ("CITASKS_CACHE", "UV_CACHE_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "bare" / name))
    monkeypatch.setenv("CITASKS_BUNDLE", str(tmp_path / "bundle"))
    assert (version(project, ""), index.requests) == ("1", [])


@pytest.mark.parametrize("locked", [False, True])
@pytest.mark.parametrize("setting", ["no-sources = true", 'no-sources-package = ["inner"]'])
def test_without_sources_the_release_is_taken(project, index, setting, locked):
    library(project, "libs/inner", "inner")
    declare(project, "inner", rest='[tool.uv.sources]\ninner = { path = "libs/inner" }')
    project.write({"uv.toml": setting})
    assert version(project, lock_as("uv.lock", project, index) if locked else "") == "2022"


@pytest.mark.parametrize(
    ("sources", "setting", "reason"),
    [
        ('inner = { path = "libs/inner" }', "no-sources = true", "something else of inner"),
        ("", CUTOFF, "inner 2022 of 2022-01-01, which exclude-newer rules out"),
    ],
)
def test_a_new_setting_makes_a_lock_stale(project, index, sources, setting, reason):
    library(project, "libs/inner", "inner")
    declare(project, "inner", rest=f"[tool.uv.sources]\n{sources}")
    key = lock_as("uv.lock", project, index)
    project.write({"uv.toml": setting})
    with pytest.raises(CitasksError, match=f"stale: .*{reason}"):
        version(project, key)


def test_a_lock_with_an_exempt_package_is_fresh(project, index):
    declare(project, "inner", rest=f"[tool.uv]\n{CUTOFF}exclude-newer-package.inner = false")
    assert version(project, lock_as("uv.lock", project, index)) == "2022"


def test_a_lock_for_other_platforms_is_refused(project, index):
    declare(project, "inner", rest="[tool.uv]\nenvironments = [\"sys_platform == 'win32'\"]")
    with pytest.raises(UsageError, match="for other Pythons or platforms: sys_platform == 'win32'"):
        version(project, lock_as("uv.lock", project, index))


def test_a_group_for_another_python_is_refused(project):
    tables = """
        [dependency-groups]
        test = [{ include-group = "new" }]
        new = ["inner"]
        [tool.uv.dependency-groups]
        new = { requires-python = ">=3.9" }
    """
    assert version(project, 'groups = ["test"]', rest=tables) == "2022"
    with pytest.raises(UsageError, match=r"The group new is for Python >=3\.9"):
        version(project, 'groups = ["test"]', rest=tables, python=OLD)


def test_pre_lets_a_cell_install_a_prerelease(project, index):
    index.add("inner", "2023rc1")
    assert version(project, 'install = ["inner", "--pre"]') == "2023rc1"
