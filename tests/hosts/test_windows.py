"""What only Windows has. Each test's body runs in Windows' Python."""

import inspect
import textwrap

from tests.hosts.hosts import REPOSITORY, Project


def on_windows(body):
    def test(windows, tmp_path):
        project = Project(windows, tmp_path)
        source = textwrap.dedent("".join(inspect.getsourcelines(body)[0][2:]))
        project.write({"body.py": f"import sys\nsys.path[:0] = sys.argv[1:]\n{source}"})
        assert project.python("body.py", REPOSITORY) == ""

    return test


@on_windows
def test_an_open_file_is_replaced_once_it_is_closed():
    import threading
    from pathlib import Path

    from citasks.core.base import files

    Path("report").write_text("old")
    threading.Timer(0.3, Path("report").open().close).start()  # noqa: SIM115
    files.write_text(Path("report"), "new\n")
    assert Path("report").read_bytes() == b"new\n"


@on_windows
def test_locks_are_shared_or_exclusive_and_leave_the_file_readable():
    from pathlib import Path

    from citasks.core.base import files, host

    path = Path("lock")
    with files.locked(path, shared=True), files.locked(path, shared=True, wait=False), path.open() as other:
        assert not host.try_lock(other.fileno())
    with files.locked(path):
        assert files.is_locked(path) and path.read_text() == ""
    assert not files.is_locked(path)


@on_windows
def test_paths_names_and_commands_are_spelled_for_windows():
    from pathlib import Path

    from citasks.core.base import files, host

    assert host.relative_path(r"C:\a\b\c.py", r"C:\a") == "b/c.py"
    assert host.relative_path(r"D:\b\c.py", r"C:\a") == "D:/b/c.py"
    assert files.path_of("file:///C:/a%20b") == Path(r"C:\a b")
    assert all(map(host.is_forbidden, ["aux.py", "NUL", "a:b", "a.", "a\\b", "what?"]))
    assert not any(map(host.is_forbidden, ["auxiliary.py", ".a", "a b"]))
    words = ["python", "--shard", "1/2", r"C:\a", "a b", "t.py::t[1]", "it's $5", "-k"]
    assert host.spell_command(words) == r"""python --shard 1/2 C:\a "a b" "t.py::t[1]" 'it''s $5' -k"""


@on_windows
def test_a_batch_file_is_found_and_gets_no_argument_that_cmd_would_run():
    import os
    from pathlib import Path

    from citasks.core.base import process

    Path("tool.cmd").write_text("@echo got %*")
    variables = {"PATH": str(Path.cwd()) + os.pathsep + os.environ["PATH"]}
    assert process.run(["tool", "a"], env=variables, timeout=60).stdout == "got a\n"
    try:
        process.run(["tool", "a&echo.>ran"], env=variables, timeout=60)
    except process.MissingProgram as error:
        assert "cmd.exe would act on" in str(error)
    else:
        raise AssertionError


def test_a_project_that_lies_too_deep_is_refused(windows, tmp_path):
    project = Project(windows, tmp_path)
    script = """
        import sys, winreg
        sys.path[:0] = sys.argv[1:]
        from pathlib import Path
        from citasks.core.base import host
        winreg.QueryValueEx = lambda key, name: (0, 0)  # long paths are off
        host.check_path_room(Path("C:/" + "a" * 100), 130)
        try:
            host.check_path_room(Path("C:/" + "a" * 130), 130)
        except Exception as error:
            print(error)
    """
    project.write({"body.py": script})
    assert "would pass Windows' limit of 259 characters" in project.python("body.py", REPOSITORY)
