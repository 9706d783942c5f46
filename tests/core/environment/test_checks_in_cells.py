from citasks.core.config.load import load
from citasks.parts.bundle.write import write_bundle
from tests.core.environment.offline import cut_off
from tests.workspace import PYTHON

CHECK = """
    import os, sys, numpy, pkg, torch
    assert "site-packages" in pkg.__file__
    assert (torch.__version__, os.environ["KIND"], sys.argv[1]) == ("2.4.0", "b", "2.4-b")
"""
KEYS = f"""
    matrix = [{{ python = "{PYTHON}", torch = "2.4", variant = ["a", "b"] }}]
    env.KIND = "{{variant}}"
    suites.lacks.command = ["python", "-c", "import importlib.util as u; assert not u.find_spec('pytest')"]
    install = ["numpy"]
    checks.types = {{ cell = "b", requires = ["pytest"], command = "python check.py {{torch}}-{{variant}}" }}
    checks.tool = {{ cell = "b", requires = ["pytest"], command = "python -c 'import pytest'" }}
    checks.plain.command = ["python", "-c", "import importlib.util as u; assert not u.find_spec('torch')"]
"""


def test_a_check_has_its_cells_packages_and_adds_none_to_the_cell(packaged):
    packaged.write({"check.py": CHECK})
    packaged.cell(KEYS)
    assert "-b, pytest" in packaged.nox("--install-only").expect(0).stdout
    assert "installing into" not in packaged.nox("-s", "checks").expect(0).text
    assert "installing into" not in packaged.nox("-t", "b").expect(0).text
    assert packaged.outcomes() == [(name, "passed") for name in ("lacks", "plain", "tool", "types")]
    packaged.nox("-s", "checks", "--", "--replay-report", "test-reports").expect(0)


def test_a_bundle_has_the_cell_of_a_check(packaged, tmp_path, monkeypatch):
    monkeypatch.setattr("citasks.parts.bundle.write._add_launcher", lambda *_: None)  # it needs a real index
    packaged.write({"check.py": CHECK})
    other_cell = packaged.cell(KEYS)
    write_bundle(load(packaged.root), [other_cell], tmp_path / "bundle")
    empty = {"CITASKS_CACHE": f"{tmp_path}/empty", "UV_CACHE_DIR": f"{tmp_path}/empty/uv"}
    cut_off(packaged, "-s", "checks", CITASKS_BUNDLE=f"{tmp_path}/bundle", **empty).expect(0)
    assert [outcome for _, outcome in packaged.outcomes()] == ["passed"] * 3


def test_a_check_in_a_cell_of_another_system_is_not_installed_and_does_not_pass(project):
    project.cell("""
        matrix = [{ variant = "a" }, { os = "windows" }]
        suites.a.command = "true"
        checks.types = { cell = "windows", command = "true" }
    """)
    assert "The check types is left out" in project.nox("--install-only").expect(0).stdout
    assert "is for windows" in project.nox("-s", "checks").expect(1).text
