"""An error of a cell's set-up is said once, whole and with its next step, and no message claims too much."""

import pytest

from citasks.core.base.errors import CitasksError
from tests.core.environment.packages import wheel

SUITE = 'suites.a.command = "true"'


def test_an_index_that_cannot_be_reached_is_named_once(project, index):
    index.statuses["/cpu/torch/"] = 503
    project.cell(f'torch-index = "{index.url("cpu")}"\n{SUITE}', torch="2.4", cuda="cpu")
    said = project.nox().expect(1).text
    assert said.count("HTTP 503") == said.count("name a mirror in `torch-index`") == 1


def test_a_failed_proof_is_said_once_in_the_summary_and_whole_in_the_annotation(project, tmp_path):
    project.cell(f'imports = ["absent_widget"]\n{SUITE}')
    on_github = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(tmp_path / "summary.md")}
    lines = project.nox(env=on_github).expect(1).text.splitlines()
    said = [line for line in lines if "absent_widget" in line]
    assert [line.startswith("::error") for line in said] == [True, False]
    assert "No module named" in (tmp_path / "summary.md").read_text()


def test_an_error_that_stops_two_suites_is_said_once(project):
    suites = (f'suites.{name} = {{ command = "true", requirements = ["absent"] }}\n' for name in "ab")
    project.cell("".join(suites))
    said = project.nox().expect(1).text
    assert said.count("uv could not resolve") == 1 and "This is the error of a, b." in said


def test_a_torch_index_is_not_said_to_lack_a_build_that_lies_elsewhere_in_it(project, index, tmp_path):
    wheel(tmp_path / "flat", "torch", "2.4.0+cpu")
    index.add_torch("2.4.0+cpu", at="whl/cpu")
    for place in (tmp_path / "flat", index.url("whl")):
        with pytest.raises(CitasksError, match=r"(?s)/torch/ is missing.*a subfolder for each package"):
            project.prepare(f'torch-index = "{place}"', torch="2.4", cuda="cpu")
    with pytest.raises(CitasksError, match="as it is missing or empty"):
        project.prepare(f'torch-index = "{tmp_path / "absent"}"', torch="2.4", cuda="cpu")
    with pytest.raises(CitasksError, match="has no cu121 build of torch; it has cpu"):
        project.prepare(f'torch-index = "{index.url("whl/cpu")}"', torch="2.4", cuda="12.1")


def test_a_drop_is_not_called_idle_if_a_bare_url_or_a_suite_asks_for_it(project, index, tmp_path, capsys):
    folder = tmp_path / "other"
    folder.mkdir()
    (folder / "pyproject.toml").write_text('[project]\nname = "sidekick"\nversion = "1"\n')
    commit = "git init -q && git add -A && git -c user.name=a -c user.email=a@b commit -qm all"
    project.run("sh", "-c", f"cd {folder} && {commit}").expect(0)
    environment = project.prepare(f'install = ["git+{folder.as_uri()}"]\ndrop = ["sidekick"]')
    assert "sidekick" not in environment.record.packages
    project.prepare(f'drop = ["numpy"]\n{SUITE}\nsuites.a.requirements = ["torchvision"]')
    assert "changes nothing" not in capsys.readouterr().err
