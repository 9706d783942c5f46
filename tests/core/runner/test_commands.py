import json
import os
import subprocess
import xml.etree.ElementTree as ET

import pytest

from tests.workspace import finish, wait_until


def command(suite, script, keys=""):
    return suite.define(
        "", keys, {"run.py": script}, base='command = ["python", "{project}/run.py", "a b; $X"]'
    )


def test_a_command_is_one_case_with_its_arguments_folder_and_variables(suite):
    script = "import os, sys; print(sys.argv[1:], os.path.basename(os.getcwd()), os.environ['A'], os.environ.get('B'))"  # noqa: E501
    command(suite, script, 'cwd = "tests"\nenv = { A = 1 }\nunset = "B"').run(env={"B": "set"}).expect(0)
    assert suite.outcomes() == {"s": "passed"}
    assert "['a b; $X'] tests 1 None" in suite.text("s")


@pytest.mark.parametrize(
    ("script", "outcome", "words"),
    [
        ("raise SystemExit(4)", "failure", "exited with code 4"),
        ("import os; os.abort()", "error", "SIGABRT"),
        ("import time; time.sleep(100)", "error", "timed out"),
    ],
)
def test_a_command_fails_by_exit_code_signal_or_timeout(suite, script, outcome, words):
    command(suite, script, "timeout = 2").run().expect(1)
    assert suite.outcomes() == {"s": outcome}
    assert words in suite.text("s")


def test_a_missing_program_is_named(suite):
    suite.define("", base='command = "no-such-program --flag"').run().expect(1)
    assert "cannot start no-such-program" in suite.text("s")


STEP = """
    import os, sys, time
    first_try = not os.path.exists("tried")
    if sys.argv[1] == "flaky":
        open("tried", "w")
        sys.exit(first_try)
    if sys.argv[1] == "hang":
        open("hanging", "w")
        time.sleep(100)
    if sys.argv[1] == "signal":
        os.kill(os.getpid(), 6)
    sys.exit(int(sys.argv[1]))
"""


def commands(suite, entries, keys=""):
    return suite.define("", keys, {"step.py": STEP}, base=f"commands = [{entries}]")


def test_each_of_the_commands_is_a_test_with_its_own_exit_code(suite):
    entries = """
        "python step.py 1", ["python", "{project}/step.py", "0"], "python step.py 0", "python step.py 0",
        "python step.py flaky", "python step.py 9",
        { command = "python step.py 2", exit-code = 2 },
        { command = "python step.py 00", exit-code = 2 },
        { command = "python step.py signal", exit-code = 6 },
        { command = "no-such-program", exit-code = 127 },
    """
    known = '{ test = "command::s[python step.py 9]", reason = "later", until = 2999-01-01 }'
    keys = f"retries = 1\ncoverage = true\n[tool.citasks]\nknown-failures = [{known}]"
    commands(suite, entries, keys).run().expect(1)
    assert suite.outcomes() == {
        "s[python step.py 1]": "failure",
        "s[python <project>/step.py 0]": "passed",
        "s[python step.py 0]": "passed",
        "s[python step.py 0 (2)]": "passed",
        "s[python step.py flaky]": "passed",
        "s[python step.py 9]": "skipped",
        "s[python step.py 2]": "passed",
        "s[python step.py 00]": "failure",
        "s[python step.py signal]": "error",
        "s[no-such-program]": "error",
    }
    assert "exited with code 0, and was to exit with code 2" in suite.text("s[python step.py 00]")
    report = ET.parse(suite.root / "test-reports/suite-s/s/coverage/coverage.xml")
    missed = report.findall(".//class[@filename='step.py']//line[@hits='0']")
    assert [line.get("number") for line in missed] == ["8", "9", "11"]
    plan = suite.workspace.invoke("plan").expect(0).stdout
    assert "python step.py 9; python step.py 2 (to exit with code 2);" in plan


@pytest.mark.parametrize(
    ("first", "keys", "arguments", "outcomes"),
    [
        ("1", "", ["--", "-x"], ["failure", "skipped"]),
        ("hang", "timeout = 1", [], ["error", "error"]),
        ("hang", "test-timeout = 2", [], ["error", "passed"]),
    ],
)
def test_commands_after_a_stop_are_reported_as_not_run(suite, first, keys, arguments, outcomes):
    commands(suite, f'"python step.py {first}", "true"', keys).run(*arguments).expect(1)
    assert list(suite.outcomes().values()) == outcomes
    assert ("not run" in suite.text("s[true]")) == (outcomes[1] != "passed")


def test_commands_stay_in_one_shard_have_pip_and_are_resumed_together(workspace):
    workspace.configure("""
        [tool.citasks.suites.s]
        commands = ["sh -c 'echo first >> ../ran'", "python -m pip --version", "test -f ../mended"]
    """)
    first_shard = ("--", "--shard", "1/2", "--resume-report", "test-reports")
    workspace.nox("--", "--shard", "2/2").expect(0)
    workspace.nox(*first_shard).expect(1)
    (workspace.root / "../mended").touch()
    assert "may need the files of an earlier one" in workspace.nox(*first_shard).expect(0).stdout
    assert "Kept from the run" in workspace.nox(*first_shard).expect(0).stdout
    assert (workspace.root / "../ran").read_text().split() == ["first", "first"]
    workspace.invoke("merge-reports", "--expect-all").expect(0)
    assert [outcome for _, outcome in workspace.outcomes()] == ["passed"] * 3


def test_a_killed_run_of_commands_is_recovered(suite):
    child = commands(suite, '"python step.py 0", "python step.py hang", "true"').start()
    wait_until((suite.root / "hanging").exists)
    child.kill()
    finish(child)
    wait_until(lambda: not suite.processes())
    suite.workspace.invoke("merge-reports").expect(1)
    assert suite.outcomes()["s[python step.py 0]"] == "passed"
    assert "during the test" in suite.text("s[python step.py hang]")
    assert "not run" in suite.text("s[true]")


def test_artifacts_are_kept_after_a_failure(suite):
    script = """
        import os
        os.makedirs("logs/deep"), open("logs/deep/a.txt", "w").write("kept")
        os.symlink("deep/a.txt", "logs/latest"), os.symlink("gone", "logs/broken")
        1 / 0
    """
    command(suite, script, 'artifacts = ["logs", "logs/**"]').run().expect(1)
    kept = suite.root / "test-reports/suite-s/s/artifacts/logs"
    assert [(kept / name).read_text() for name in ("deep/a.txt", "latest")] == ["kept", "kept"]
    assert suite.outcomes() == {"s": "failure"}


def test_every_artifact_gets_a_name_of_its_own_that_can_be_uploaded(suite, tmp_path):
    odd = [f"a{each}b.log" for each in '_":<>|*?\r\n\\\udcff']
    names = [*odd, "a_b-2.log", "d_", "d:/in", "d?/in", "é" * 127 + ":", "é" * 127 + "?"]
    sources = [*(suite.root / "logs" / name for name in names), tmp_path / "x/same", tmp_path / "y/same"]
    for number, source in enumerate(sources):
        source.parent.mkdir(parents=True, exist_ok=True)
        source.write_text(str(number))
    command(suite, "", f'artifacts = ["logs", "logs/**", "{tmp_path}/[xy]/same"]').run().expect(0)
    folder = suite.root / "test-reports/suite-s/s"
    kept = {str(path.relative_to(folder / "artifacts")): path for path in folder.glob("artifacts/**/*")}
    assert not [name for name in kept if set(name) & set('":<>|*?\r\n\\\udcff')]
    renamed = json.loads((folder / "renamed-artifacts.json").read_text())
    contents = {renamed.get(name, name): path.read_text() for name, path in kept.items() if path.is_file()}
    originals = [*(f"logs/{name}" for name in names), "same", str(sources[-1])]
    assert contents == {name: str(number) for number, name in enumerate(originals)}
    assert not {"logs/a_b.log", "logs/a_b-2.log", "logs/d_"} & set(renamed)


def test_clean_deletes_what_it_matches_but_follows_no_link(suite, tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/precious").touch()
    suite.workspace.write({"out/old.txt": "", "a.tmp": "", "test-reports/other/b.tmp": ""})
    (suite.root / "link").symlink_to(tmp_path / "outside")
    command(suite, "", 'clean = ["out", "**/*.tmp", "link", "absent"]').run().expect(0)
    assert [name for name in ("out", "a.tmp", "link") if (suite.root / name).exists()] == []
    assert (tmp_path / "outside/precious").exists()
    assert (suite.root / "test-reports/other/b.tmp").exists()


@pytest.mark.parametrize("pattern", ["../outside", "link/precious", ".", "tracked"])
def test_clean_refuses_what_is_outside_the_project_or_tracked(suite, tmp_path, pattern):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/precious").touch()
    (suite.root / "link").symlink_to(tmp_path / "outside")
    suite.workspace.write({"tracked/file": "", "innocent": ""})
    suite.workspace.run("sh", "-c", "git init -q && git add tracked").expect(0)
    command(suite, "", f'clean = ["innocent", "{pattern}"]').run().expect(1)
    assert "`clean`" in suite.text("setup")
    assert all(map(lambda name: (suite.root / name).exists(), ["innocent", "tracked/file", "link/precious"]))  # noqa: C417


LIBRARY = "def one():\n    return 1\ndef two():\n    return 2\ndef three():\n    return 3\ndef never():\n    return 4\n"  # noqa: E501
MEASURED = """
    import multiprocessing, subprocess, sys, lib
    def test_here(): lib.one()
    def test_subprocess(): subprocess.run([sys.executable, "-c", "import lib; lib.two()"], check=True)
    def test_fork():
        child = multiprocessing.get_context("fork").Process(target=lib.three)
        child.start(), child.join()
"""


def test_coverage_is_combined_over_all_processes(suite, mode):
    suite.define(MEASURED, mode + "coverage = true", {"lib.py": LIBRARY}).run().expect(0)
    report = ET.parse(suite.root / "test-reports/suite-s/s/coverage/coverage.xml")
    missed = report.findall(".//class[@filename='lib.py']//line[@hits='0']")
    assert [line.get("number") for line in missed] == ["8"]


def test_coverage_below_the_projects_fail_under_fails(suite):
    files = {"lib.py": LIBRARY, ".coveragerc": "[report]\nfail_under = 100"}
    suite.define(MEASURED, "coverage = true", files).run().expect(1)
    assert suite.outcomes()["coverage"] == "failure"


def test_a_terminal_shows_progress_before_its_line_ends(suite):
    script = "import os, time\nprint('epoch 1', end='')\nwhile not os.path.exists('seen'): time.sleep(0.01)"
    screen, terminal = os.openpty()
    variables = {**suite.workspace.env, "CI": "", "TERM": "xterm"}
    command(suite, script, "timeout = 20")
    with subprocess.Popen(suite.command, cwd=suite.root, env=variables, stdout=terminal) as child:
        shown = b""
        while b"epoch 1" not in shown:
            shown += os.read(screen, 4096)
        (suite.root / "seen").touch()
    os.close(screen), os.close(terminal)
    assert child.returncode == 0
