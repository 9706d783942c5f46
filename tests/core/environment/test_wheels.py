"""The installed wheel is always that of today's sources."""

import os

import pytest

from citasks.core.base.errors import CitasksError, UsageError
from tests.core.environment.conftest import OLD, evaluate
from tests.core.environment.packages import BACKEND, wheel
from tests.workspace import need

GIT = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com"]
MODULES = "sorted(each for each in __import__('os').listdir(pkg.__path__[0]) if each[0] != '_')"


def commit(project):
    need("git")
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "all"]):
        project.run(*GIT, *command).expect(0)


@pytest.fixture(params=["in git", "without git"])
def packaged(project, request):
    project.with_package()
    project.write(
        {
            "pkg/old.py": "",
            "tests/old.py": "# a namesake",
            "tests/test_a.py": "",
            "legacy/README": "",
            ".gitignore": "generated.py\n",
        }
    )
    project.cell()
    if request.param == "in git":
        commit(project)
    return project


def test_an_edited_added_or_deleted_file_reaches_the_wheel(packaged):
    packaged.prepare()
    source = packaged.root / "pkg/__init__.py"
    before = source.stat()
    source.write_text("VALUE = 2\n")
    os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))  # same size, same time
    assert evaluate(packaged.prepare(), "pkg", "pkg.VALUE") == "2"
    packaged.write({"pkg/new.py": "", "pkg/generated.py": ""})
    (packaged.root / "pkg/old.py").unlink()
    assert evaluate(packaged.prepare(), "pkg", MODULES) == "['generated.py', 'new.py']"


def test_ignored_sources_reach_the_wheel_of_a_package_in_any_subfolder(project):
    project.with_package()
    backend = f"import os\nos.chdir('python')\n{BACKEND}"
    project.write({"backend.py": backend, "python/pkg/__init__.py": "", ".gitignore": "generated.py\n"})
    project.cell()
    commit(project)
    project.write({"python/pkg/generated.py": ""})
    assert evaluate(project.prepare(), "pkg", MODULES) == "['generated.py']"


def test_reports_and_data_are_no_sources(packaged, capsys):
    rest = """
        [tool.citasks.data.legacy]
        url = "legacy.zip"
        into = "legacy"
        [tool.citasks.suites.train]
        command = ["true"]
        artifacts = ["logs"]
    """
    packaged.prepare(rest=rest)
    written = [
        "test-reports/junit.xml",
        "legacy/1.0/a.ckpt",
        "logs/a.txt",
        "pkg/__pycache__/a.pyc",
        ".coverage",
    ]
    packaged.write({**dict.fromkeys(written, ""), "../imagenet/1.jpg": ""})
    (packaged.root / "data").symlink_to(packaged.root.parent / "imagenet")
    capsys.readouterr()
    packaged.prepare(rest=rest)
    assert capsys.readouterr().out.startswith("reusing")


def test_an_artifact_glob_takes_nothing_out_of_the_package(packaged):
    packaged.write({"pkg/config.json": ""})
    suite = '[tool.citasks.suites.train]\ncommand = ["true"]\nartifacts = ["**/*.json"]'
    assert evaluate(packaged.prepare(rest=suite), "pkg", MODULES) == "['config.json', 'old.py']"


def test_edited_tests_reach_a_wheel_that_holds_them_in_any_folder(project):
    project.with_package()
    project.write({"backend.py": f"import shutil\nshutil.copy('tests/shared.py', 'pkg')\n{BACKEND}"})
    for value in "12":
        project.write({"tests/shared.py": f"VALUE = {value}"})
        assert evaluate(project.prepare(), "pkg.shared", "pkg.shared.VALUE") == value


def test_a_package_that_the_wheel_lacks_is_refused_also_in_a_reused_environment(project):
    wheel(project.root / "dist", "ort", "1.0", files={"ort-1.0.data/platlib/ns/_C.abi3.so": ""})
    for package in ("ort", "ns._C"):
        project.prepare(f'wheel = "dist/*.whl"\npackage = "{package}"')
    with pytest.raises(UsageError, match=r"package = 'onnx', and ort-1.0-\S+ holds ns, ort\."):
        project.prepare('wheel = "dist/*.whl"\npackage = "onnx"')
    project.write({"ort/__init__.py": ""})
    with pytest.raises(UsageError, match='Set package = "ort"'):
        project.prepare('wheel = "dist/*.whl"')


def test_a_variable_that_the_build_reads_causes_a_rebuild(project, monkeypatch):
    project.with_package()
    project.write(
        {
            "setup.py": "import os\nopen('pkg/ops.py', 'w').write('OPS = ' + os.environ['BUILD_OPS'])",
            "backend.py": f"exec(open('setup.py').read())\n{BACKEND}",
        }
    )
    for value in "01":
        monkeypatch.setenv("BUILD_OPS", value)
        assert evaluate(project.prepare(), "pkg.ops", "pkg.ops.OPS") == value


def test_setuptools_builds_beside_a_vendored_folder_and_leaves_nothing(project, monkeypatch):
    monkeypatch.delenv("PIP_INDEX_URL")
    monkeypatch.delenv("UV_CACHE_DIR")
    (project.root / "citasks").unlink()
    project.write({"pkg/__init__.py": "", "citasks/errors.py": "", "build/lib/pkg/stale.py": ""})
    project.header = '[project]\nname = "pkg"\nversion = "1"\n'
    cell_files = {*project.root.rglob("*"), project.root / "pyproject.toml"}
    assert evaluate(project.prepare(), "pkg", MODULES) == "[]"
    assert set(project.root.rglob("*")) == cell_files


def test_a_build_that_asks_git_sees_the_tags_and_a_clean_tree(project):
    project.with_package()
    describe = "import os\nos.system('git describe --tags --dirty > pkg/tag.txt')"
    project.write({"setup.py": describe, "backend.py": f"exec(open('setup.py').read())\n{BACKEND}"})
    project.cell()
    commit(project)
    for tag in ("v1", "v2"):
        project.run(*GIT, "commit", "--allow-empty", "-qm", tag).expect(0)
        project.run(*GIT, "tag", tag).expect(0)
        assert evaluate(project.prepare(), "pkg", "open(pkg.__path__[0] + '/tag.txt').read()") == tag


def test_a_build_that_imports_torch_gets_the_cells_torch_and_requirements(project):
    project.with_package("Requires-Dist: torchvision\n")
    script = "import numpy, torch\nopen('pkg/built.py', 'w').write('WITH = %r' % torch.__version__)"
    project.write({"setup.py": script, "backend.py": f"exec(open('setup.py').read())\n{BACKEND}"})
    for torch, vision in [("1.11.0", "0.12.0"), ("1.12.1", "0.13.1")]:
        environment = project.prepare('install = ["numpy"]', python=OLD, torch=torch)
        assert evaluate(environment, "pkg.built", "pkg.built.WITH") == torch
        assert environment.record.packages["torchvision"] == vision


def test_a_build_follows_a_torch_that_only_the_requirements_name(project, monkeypatch):
    project.with_package()
    script = "import torch\nopen('pkg/built.py', 'w').write('WITH = %r' % torch.__version__)"
    project.write({"backend.py": f"{script}\n{BACKEND}"})
    for torch in ("1.11.0", "1.12.1"):
        monkeypatch.setenv("TORCH", torch)
        environment = project.prepare('install = ["torch==${TORCH}"]\nbuild-isolation = false')
        assert evaluate(environment, "pkg.built", "pkg.built.WITH") == torch


def test_a_failed_build_shows_its_output_and_a_next_step_that_fits(project):
    project.with_package()
    project.write({"backend.py": "open('../README.md')", "../README.md": ""})
    with pytest.raises(CitasksError, match=r"(?s)could not build the wheel.*README.*a copy of the project"):
        project.prepare()


def test_extras_are_those_of_the_wheel_however_they_are_asked_for(project):
    project.with_package(
        "Provides-Extra: all\nProvides-Extra: fast_math\nProvides-Extra: docs\n"
        'Requires-Dist: pkg[fast-math]; extra == "all"\n'
        'Requires-Dist: numpy<2; extra == "fast_math"\n'
        'Requires-Dist: pytest; python_version < "3" and extra == "all"\n'
        'Requires-Dist: wheel; extra == "docs"\n'
    )
    assert project.prepare('extras = ["all"]').record.packages == {"numpy": "1.22.0", "pkg": "1.0"}
    for line in ("-e .[docs]", "PKG[docs]"):
        environment = project.prepare(f'install = ["{line}"]')
        assert environment.record.packages == {"pkg": "1.0", "wheel": "0.40"}
        assert "site-packages" in evaluate(environment, "pkg", "pkg.__file__")
    with pytest.raises(UsageError, match=r"no extra 'doc'\.\nDid you mean 'docs'"):
        project.prepare('extras = ["doc"]')


def test_a_package_that_needs_the_project_does_not_bring_a_released_copy(project, index):
    index.add("pkg", "9.0", "numpy")
    index.add("plugin", "1.0", "pkg>=2")
    project.with_package()
    assert project.prepare('install = ["plugin"]').record.packages == {"pkg": "1.0", "plugin": "1.0"}


def test_a_prebuilt_wheel_must_match_once_and_is_followed_when_rebuilt(project):
    settings = 'wheel = "dist/ort-*.whl"'
    with pytest.raises(CitasksError, match="nothing matches 'dist/ort-"):
        project.prepare(settings)
    for value in "12":
        wheel(project.root / "dist", "ort", "1.0", ["numpy<2"], {"ort/__init__.py": f"VALUE = {value}"})
        assert evaluate(project.prepare(settings), "ort, numpy", "ort.VALUE") == value
    wheel(project.root / "dist", "ort", "1.1")
    with pytest.raises(CitasksError, match="2 files match"):
        project.prepare(settings)


GLOBS = [
    'wheel = "{}/*.whl"',
    'sdk.archive = "{}"',
    'sdk = {{ archive = ".", wheels = ["{}/*.whl"] }}',
    'sdk = {{ archive = ".", source = ["{}/enable.sh"] }}',
]


@pytest.mark.parametrize("setting", GLOBS)
@pytest.mark.parametrize("spelling", ["$OUT", "$out", "${out}"])
def test_a_variable_in_a_glob_needs_braces_and_capitals(project, monkeypatch, setting, spelling):
    wheel(project.root / "dist", "ort", "1.0")
    monkeypatch.setenv("OUT", "dist")
    monkeypatch.setenv("out", "dist")
    with pytest.raises(UsageError) as raised:
        project.prepare(setting.format(spelling))
    assert f"{spelling} is not expanded" in raised.value.cause
    assert "Write ${OUT}" in raised.value.next_step


@pytest.mark.parametrize("setting", GLOBS)
def test_an_empty_variable_in_a_glob_is_named(project, monkeypatch, setting):
    monkeypatch.setenv("OUT", "")
    with pytest.raises(UsageError, match="needs the variable OUT, which is unset or empty"):
        project.prepare(setting.format("${OUT}"))


def test_a_variable_in_a_glob_is_expanded(project, monkeypatch):
    wheel(project.root / "dist", "ort", "1.0")
    monkeypatch.setenv("OUT", "dist")
    assert project.prepare('wheel = "${OUT}/*.whl"').record.packages == {"ort": "1.0"}


def test_a_build_that_asks_git_for_its_files_sees_those_that_are_only_staged(project):
    project.with_package()
    listing = "import os\nos.system('git ls-files pkg > files'); os.rename('files', 'pkg/files.txt')"
    project.write({"setup.py": listing, "backend.py": f"exec(open('setup.py').read())\n{BACKEND}"})
    project.cell()
    commit(project)
    project.write({"pkg/new.json": ""})
    for is_staged in ("False", "True"):
        listed = "'new.json' in open(pkg.__path__[0] + '/files.txt').read()"
        assert evaluate(project.prepare(), "pkg", listed) == is_staged
        project.run(*GIT, "add", "pkg").expect(0)


def test_an_unknown_extra_that_the_wheel_asks_of_itself_is_passed_over(project):
    project.with_package('Provides-Extra: test\nRequires-Dist: pkg[gone]; extra == "test"\n')
    assert project.prepare('extras = ["test"]').record.packages == {"pkg": "1.0"}
