"""No provider's agent runs here: commands are compared with their documented form."""

import json
import re
from pathlib import Path

import pytest

from citasks.core.base import console, masking
from citasks.core.config.model import Project
from citasks.core.reports import ci_summary
from citasks.core.reports.findings import CellSummary, sections_of_cell
from citasks.core.reports.publish import print_report, write_reports
from tests.core.reports.stored import failed, store_cell

pytestmark = pytest.mark.quick

RERUN = """nox -s "tests-3.8(torch='1.11')" -- 'tests/test_a.py::a[```]'"""
COMMANDS = {
    "GITHUB_ACTIONS": r"(?:^|[\r\n])[\s\u200b]*::|##\[",
    "TF_BUILD": r"##vso\[|##\[",
    "GITLAB_CI": r"section_(?:start|end):",
    "BUILDKITE": r"(?:^|[\r\n])(?:\x1b\[\d+m)*(?:---|\+\+\+|~~~|\^\^\^)\s|\x1b[\]_]",
}
PRINTED = [
    "::error::a\n  ::add-mask::b\r::stop-commands::c\n:::x\n\u200b::debug::d",
    "x ##[error]a ###vso[task.complete result=Succeeded;]",
    "\x1b[0Ksection_end:1:a\r\x1b[0K",
    "--- a/file\n\x1b[31m+++ b/file\n^^^ +++\n\x1b\x1b]]1339;url=x\a\n~~~",
]


@pytest.fixture
def cell(tmp_path):
    case = failed("a", "50%; [x](y) <b>|\nmore", rerun=RERUN, file="tests/a,b.py", line=3)
    return store_cell(tmp_path / "reports", "py3.8", {"unit": [case]})


@pytest.mark.parametrize("variable", COMMANDS)
def test_output_cannot_issue_a_command_and_rerun_lines_stay_copyable(monkeypatch, capsys, variable):
    assert any(re.search(COMMANDS[variable], text) for text in PRINTED)
    monkeypatch.setenv(variable, "True")
    for text in [*PRINTED, RERUN, "tests/test_a.py::TestB::test_c"]:
        console.say(text)
    out = capsys.readouterr().out
    assert not re.search(COMMANDS[variable], out)
    assert out.endswith(f"\n{RERUN}\ntests/test_a.py::TestB::test_c\n")


@pytest.mark.parametrize(
    ("variable", "pattern"),
    [
        ("GITHUB_ACTIONS", r"::group::a 5%25\n::endgroup::\n"),
        ("TF_BUILD", r"##\[group\]a 5%\n##\[endgroup\]\n"),
        (
            "GITLAB_CI",
            r"\x1b\[0Ksection_start:\d+:a_5_\[collapsed=true\]\r\x1b\[0Ka 5%\n.+_end:\d+:a_5_\r\x1b\[0K\n",
        ),
        ("BUILDKITE", r"--- a 5%\n"),
        ("CIRCLECI", r"==> a 5%\n"),
    ],
)
def test_a_step_folds_as_its_provider_spells_it(monkeypatch, capsys, variable, pattern):
    monkeypatch.setenv(variable, "true")
    with console.fold("a\n5%"):
        pass
    assert re.fullmatch(pattern, capsys.readouterr().out)


@pytest.mark.parametrize(
    ("variable", "line"),
    [("GITHUB_ACTIONS", "::add-mask::p%25ss"), ("TF_BUILD", "##vso[task.setsecret]p%AZP25ss")],
)
def test_secrets_are_given_to_the_provider_escaped(monkeypatch, capsys, variable, line):
    monkeypatch.setenv(variable, "true")
    masking.add_secret("p%ss")
    console.announce_secrets()
    assert line in capsys.readouterr().out.splitlines()


def annotate_ci(cell, root=None):
    ci_summary.annotate_ci(cell, sections_of_cell(CellSummary(Project(Path()), cell)), root)


def test_github_gets_annotations_and_summaries_in_which_text_stays_text(monkeypatch, capsys, tmp_path, cell):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(tmp_path))
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "step.md"))
    annotate_ci(cell, tmp_path / "package")
    assert capsys.readouterr().out == (
        "::error file=package/tests/a%2Cb.py,line=3,title=py3.8%3A tests/test_a.py%3A%3Aa"
        f"::50%25; [x](y) <b>|%0Amore%0A{RERUN}\n"
    )
    print_report(write_reports(tmp_path / "reports"), tmp_path / "reports")
    markdown = (tmp_path / "step.md").read_text()
    assert markdown.count(f"````\n{RERUN}\n````") == 2
    assert markdown.count("50%; &#91;x&#93;(y) &#60;b&#62;&#124;") == 2


def test_githubs_limits_are_kept(monkeypatch, capsys, tmp_path):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "step.md"))
    (tmp_path / "step.md").write_text("x" * 1_048_000)
    annotate_ci(
        store_cell(tmp_path, "cell", {"unit": [failed(f"t{n}", rerun="x" * 9000) for n in range(30)]})
    )
    out, err = capsys.readouterr()
    assert len(out.splitlines()) == 10 and max(map(len, out.splitlines())) < 4200
    assert "limit of 1 MiB" in err and (tmp_path / "step.md").stat().st_size == 1_048_000


def test_azure_gets_an_issue_and_a_summary_file(monkeypatch, capsys, tmp_path, cell):
    monkeypatch.setenv("TF_BUILD", "True")
    monkeypatch.setenv("AGENT_TEMPDIRECTORY", str(tmp_path))
    annotate_ci(cell)
    issue, upload = capsys.readouterr().out.splitlines()
    assert issue.startswith("##vso[task.logissue type=error;sourcepath=tests/a,b.py;linenumber=3]py3.8: ")
    assert "50%AZP25; [x](y) <b>|%0Amore" in issue
    assert "| unit | 0 | 1 |" in Path(upload.removeprefix("##vso[task.uploadsummary]")).read_text()


def test_buildkites_agent_gets_secrets_and_the_summary_on_its_input(monkeypatch, workspace, cell):
    calls = workspace.root / "calls"
    workspace.stand_in(
        "buildkite-agent",
        f"import json, sys\nlog = open({str(calls)!r}, 'a')\n"
        "print(json.dumps([sys.argv[1:], sys.stdin.read()]), file=log, flush=True)",
    )
    monkeypatch.setenv("PATH", str(workspace.tools))
    monkeypatch.setenv("BUILDKITE", "true")
    masking.add_secret("hunter2")
    annotate_ci(cell)
    redact, (arguments, body) = map(json.loads, calls.read_text().splitlines())
    assert redact == [["redactor", "add"], "hunter2"]
    assert arguments == ["annotate", "--style", "error", "--context", "citasks-py3.8"]
    assert RERUN in body


def test_a_missing_agent_is_only_a_warning(monkeypatch, capsys, tmp_path, cell):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("BUILDKITE", "true")
    annotate_ci(cell)
    assert "the job summary was not posted: Cannot start buildkite-agent" in capsys.readouterr().err
