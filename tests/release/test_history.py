"""What a release learned of an isolated suite serves a history that is kept elsewhere."""

from tests.release.conftest import TODAY, releases_since

SLOW = "import time\ntime.sleep(0.06)\nopen('imports', 'a').write('.')"
TESTS = "import pytest\n@pytest.mark.parametrize('case', range(4))\ndef test_use(case): import slow"


@releases_since("b3cca7c")
def test_a_history_that_lists_preloads_opens(release, project, tmp_path):
    project.configure("""
        [tool.citasks.suites.s]
        pytest = "tests"
        isolate = true
        env = { PYTHONPATH = "{project}/site-packages", PYTEST_DISABLE_PLUGIN_AUTOLOAD = "1" }
    """)
    project.write({"site-packages/slow.py": SLOW, "tests/test_it.py": TESTS})
    project.env["CITASKS_HISTORY"] = str(tmp_path / "history")
    project.use(release).citasks("run-suite", "s").expect(0)
    assert (project.root / "imports").read_text() == ".."  # by the first test, and by the server
    ran = project.use(TODAY).citasks("run-suite", "s").expect(0)
    assert "passes over" not in ran.stderr
