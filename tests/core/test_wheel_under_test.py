"""The package comes from the wheel, in a flat layout where pytest puts the checkout first."""

import os
import sys
import xml.etree.ElementTree as ET

import pytest

from tests.workspace import PYTHON, REPOSITORY

PROJECT = """
[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"
[project]
name = "flat"
version = "1"
[tool.setuptools]
packages = ["flat"]
[tool.citasks]
package = "flat"
"""
FILES = {
    "conftest.py": "",
    "flat/__init__.py": "",
    "flat/core.py": '''
        def where():
            """
            >>> "site-packages" in where()
            True
            """
            return __file__
    ''',
    "flat/forgotten/__init__.py": "",
    "flat/tests/__init__.py": "",
    "flat/tests/conftest.py": "import pytest\n@pytest.fixture\ndef inner(): return 1",
    "flat/tests/test_inner.py": """
        from ..core import where
        def test_inner(inner): assert "site-packages" in where()
    """,
    "tests/__init__.py": "",
    "tests/test_it.py": """
        import os, subprocess, sys, pytest
        import flat.core

        def test_here():
            assert "site-packages" in flat.core.where()

        @pytest.mark.parametrize("variables", [None, {**os.environ, "PYTHONPATH": "."}, {}])
        def test_child(variables):
            script = "import flat.core; print(flat.core.where())"
            assert b"site-packages" in subprocess.check_output([sys.executable, "-c", script], env=variables)

        def test_what_the_wheel_lacks_is_missing():
            with pytest.raises(ImportError):
                import flat.forgotten
    """,
}


def test_tests_children_doctests_and_coverage_all_get_the_wheel(workspace):
    arguments = '"flat/core.py", "flat/tests", "tests", "--doctest-modules"'
    workspace.configure(f"""{PROJECT}
suites.together = {{ pytest = [{arguments}], coverage = true }}
suites.isolated = {{ pytest = [{arguments}], isolate = true }}
suites.importlib = {{ pytest = ["flat/core.py", "tests", "--doctest-modules", "--import-mode=importlib"] }}
    """)
    workspace.write(FILES)
    workspace.nox().expect(0)
    assert [outcome for _, outcome in workspace.outcomes()] == ["passed"] * 20
    report = ET.parse(workspace.root / f"test-reports/py{PYTHON}/together/coverage/coverage.xml")
    assert report.find(".//class[@filename='flat/core.py']").get("line-rate") == "1"


@pytest.mark.parametrize("isolate", ["false", "true"])
def test_a_conftest_that_loads_the_checkout_by_force_fails_the_suite(workspace, isolate):
    conftest = """
        import importlib.util, sys
        spec = importlib.util.spec_from_file_location("flat", "flat/__init__.py")
        sys.modules["flat"] = importlib.util.module_from_spec(spec)
    """
    workspace.configure(f"{PROJECT}suites.unit = {{ pytest = 'tests', isolate = {isolate} }}")
    workspace.write({**FILES, "conftest.py": conftest, "tests/test_it.py": "def test_it(): import flat"})
    assert "flat was imported from the checkout" in workspace.nox().expect(1).stdout
    assert workspace.outcomes() == [("test_it", "passed"), ("wheel", "error")]


SEVERAL = PROJECT.replace('["flat"]', '["flat", "flat_ops", "acme.core"]\npy-modules = ["single"]')
OTHERS = {
    "flat_ops/__init__.py": FILES["flat/core.py"],
    "flat_ops/forgotten/__init__.py": "",
    "acme/core/__init__.py": "",
    "single.py": FILES["flat/core.py"],
    "check.py": """
        import importlib.util
        import acme.core, flat, flat_ops, single
        for module in (acme.core, flat, flat_ops, single):
            assert "site-packages" in module.__file__, module
        assert importlib.util.find_spec("flat_ops.forgotten") is None
        print("all from the wheel")
    """,
}


def test_every_package_and_module_of_the_wheel_is_guarded_in_suites_steps_and_sessions(workspace):
    arguments = '"tests", "single.py", "flat_ops/__init__.py", "--doctest-modules"'
    workspace.configure(f"{SEVERAL}suites.unit = {{ pytest = [{arguments}], coverage = true }}")
    noxfile = """
        import sys, nox
        from pathlib import Path
        sys.path.insert(0, str(Path(__file__).parent))
        from citasks.sessions import open_cell, register

        def step(stage):
            stage.run("python", "check.py")

        register(Path(__file__).parent, before=[step])

        @nox.session(python=False, default=False)
        def own(session):
            with open_cell(Path(__file__).parent, "py%d.%d" % sys.version_info[:2]) as stage:
                step(stage)
    """
    tests = "def test_it(): import check"
    workspace.write({**FILES, **OTHERS, "tests/test_it.py": tests, "noxfile.py": noxfile})
    workspace.nox().expect(0)
    names = ["flat_ops.where", "single.where", "step", "test_it"]
    assert workspace.outcomes() == [(name, "passed") for name in names]
    assert "all from the wheel" in workspace.nox("-s", "own").expect(0).stdout


def test_tests_that_are_packed_along_keep_their_data_files(workspace):
    project = PROJECT.replace('["flat"]', '["flat", "unit_tests"]')
    workspace.configure(f"{project}suites.unit.pytest = 'unit_tests'")
    packed = {
        "unit_tests/__init__.py": "",
        "unit_tests/golden.txt": "",
        "unit_tests/helpers.py": "open(__file__.replace('helpers.py', 'golden.txt')).close()",
        "unit_tests/test_it.py": "def test_it(): import unit_tests.helpers",
    }
    workspace.write({**FILES, **packed})
    workspace.nox().expect(0)
    assert workspace.outcomes() == [("test_it", "passed")]


HOLES = {
    "flat/fit.py": """
        import importlib, importlib.resources, pickle, pkgutil, subprocess, sys

        NAMES = {"backend": "flat_backend", "assets": "flat_assets"}

        def statement():
            import flat_ops.kernels

        def by_name():
            importlib.import_module("flat_ops.kernels")

        def load(name):
            return {"settings": importlib.import_module(name)}

        def from_table():
            load(NAMES["backend"])

        def computed():
            load("flat_" + "ops.kernels".lower())

        def computed_by_builtin():
            __import__("flat_" + "ops.kernels".lower(), globals(), locals(), [], 0)

        def data(package):
            return pkgutil.get_data(package, "kernels.py")

        def copy(thing):
            return pickle.loads(pickle.dumps(thing))

        def resource():
            importlib.resources.files(NAMES["assets"])

        def child():
            subprocess.run([sys.executable, "-m", "flat_backend"])
    """,
    "flat/test_time_pool.py": "",
    "flat/test_time_aug/__init__.py": "",
    "flat_ops/kernels.py": "",
    "flat_backend.py": "",
    "flat_assets/words.txt": "",
    "examples/demo.py": "",
    "examples/unlisted.py": "",
    "helper.py": "class Thing: pass",
    "tests/settings.py": "",
    "setup.py": """
        from setuptools import setup
        from setuptools.command.build_py import build_py

        class WithoutTests(build_py):
            def find_package_modules(self, *arguments):
                modules = super().find_package_modules(*arguments)
                return [module for module in modules if not module[1].startswith("test_")]

        setup(cmdclass={"build_py": WithoutTests})
    """,
    "tests/test_it.py": """
        import subprocess, sys, pytest
        import flat.fit, flat_ops.kernels, helper

        WAYS = ["statement", "by_name", "from_table", "from_table", "resource", "child"]
        WAYS += ["computed", "computed_by_builtin"]

        @pytest.mark.parametrize("way", WAYS)
        def test_the_wheel_lacks_a_package(way):
            with pytest.raises(ModuleNotFoundError, match="only the checkout has it"):
                getattr(flat.fit, way)()

        @pytest.mark.parametrize("name", ["flat.test_time_pool", "flat.test_time_aug"])
        def test_a_name_makes_no_test(name):
            with pytest.raises(ModuleNotFoundError):
                __import__(name)

        @pytest.mark.parametrize("name", ["examples", "examples.demo", "tests.settings", "conftest"])
        def test_the_wheel_loads_test_code_and_listed_helpers(name):
            assert flat.fit.load(name)

        def test_a_folders_name_makes_no_helper():
            with pytest.raises(ModuleNotFoundError, match="CITASKS_HELPERS"):
                flat.fit.load("examples.unlisted")

        def test_the_wheel_gets_no_data_of_a_package_that_it_lacks():
            assert flat.fit.data("flat_ops") is None

        def test_the_wheel_pickles_a_tests_object():
            assert isinstance(flat.fit.copy(helper.Thing()), helper.Thing)

        def test_a_child_without_variables():
            script = "import os; assert 'CITASKS' not in str(os.environ); import flat.forgotten"
            child = subprocess.run([sys.executable, "-c", script], env={}, capture_output=True)
            assert b"No module named 'flat.forgotten'" in child.stderr
            open("python", "w").write(sys.executable)
    """,
    "flat/test_beside.py": """
        import subprocess, sys, pytest

        def test_a_neighbour_without_tests_is_missing():
            with pytest.raises(ModuleNotFoundError, match="flat.test_time_pool"):
                import flat.test_time_pool

        def test_a_child_imports_this_module():
            subprocess.run([sys.executable, "-c", "import flat.test_beside"], check=True)
    """,
}


def test_the_checkout_fills_no_hole_in_the_wheel(workspace):
    workspace.configure(f"""{PROJECT}
env.CITASKS_HELPERS = "examples.demo"
suites.apart = {{ pytest = ["tests"] }}
suites.beside = {{ pytest = ["flat/test_beside.py", "flat/test_time_pool.py"], isolate = true }}
suites.command = {{ command = ["python", "-m", "pytest", "flat/test_beside.py"] }}
    """)
    workspace.write({**FILES, **HOLES})
    workspace.nox().expect(0)
    assert [outcome for _, outcome in workspace.outcomes()] == ["passed"] * 21
    outside_a_run = workspace.run((workspace.root / "python").read_text(), "-c", "import flat.forgotten")
    assert outside_a_run.expect(0).stderr == ""


def test_an_entry_point_that_only_the_checkout_has_is_refused(workspace):
    project = PROJECT.replace("[tool.setuptools]", 'scripts.flat = "flat_cli:main"\n[tool.setuptools]')
    workspace.configure(f"{project}suites.unit.pytest = 'tests'")
    workspace.write({**FILES, "flat_cli.py": "def main(): pass"})
    ran = workspace.nox().expect(1)
    assert "names flat_cli, which only the checkout has" in ran.stdout + ran.stderr


def test_two_copies_of_the_startup_folder_do_not_run_each_other(workspace):
    copies = [str(root / "citasks/core/guest/startup") for root in (workspace.root, REPOSITORY)]
    ran = workspace.run(sys.executable, "-c", "pass", env={"PYTHONPATH": os.pathsep.join(copies)})
    assert ran.expect(0).stderr == ""
