"""What a suite needs is there before the step that reads it."""

import pytest

OWN_REQUIREMENTS = """
[tool.citasks.suites.unit]
command = ["python", "-c", "import iniconfig"]
requirements = ["out/share/needs.txt"]
"""


@pytest.mark.parametrize("options", [[], ["--install-only"]])
@pytest.mark.parametrize(
    "table",
    [
        'mounts = ["share"]\n[tool.citasks.mounts.share]\nsource = "{share}"\ntarget = "out/share"',
        '[tool.citasks.data.share]\nurl = "{share}/needs.txt"\ninto = "out/share"',
    ],
    ids=["mount", "data"],
)
def test_a_suites_requirements_may_come_from_a_part(workspace, tmp_path, table, options):
    share = tmp_path / "share"
    share.mkdir()
    (share / "needs.txt").write_text("iniconfig")
    workspace.configure(OWN_REQUIREMENTS + table.format(share=share))
    assert "installing into" in workspace.nox(*options).expect(0).stdout


def test_a_suite_that_lacks_a_secret_is_still_installed(workspace):
    workspace.configure('[tool.citasks.suites.unit]\ncommand = "true"\nsecrets = ["ABSENT_TOKEN"]')
    ran = workspace.nox("--install-only", "--", "--resume-report", "earlier").expect(0)
    assert "installing into" in ran.stdout


def test_a_failed_environment_is_bisected_also_with_arguments_for_pytest(workspace):
    workspace.configure("""
        [tool.citasks]
        post-install = [["false"]]
        suites.unit.command = "true"
        profiles.nightly.bisect-minutes = 1
    """)
    ran = workspace.nox("--", "-v", env={"CITASKS_PROFILE": "nightly"}).expect(1)
    assert "==> bisect" in ran.stdout
