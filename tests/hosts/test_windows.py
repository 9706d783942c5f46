"""What only Windows has. Each test's body runs in Windows' Python."""

import inspect
import textwrap

from tests.hosts.hosts import REPOSITORY, Project


def on_windows(body):
    def test(windows, tmp_path):
        project = Project(windows, tmp_path)
        source = textwrap.dedent("".join(inspect.getsourcelines(body)[0][2:]))
        project.write({"body.py": f"import sys\nsys.path[:0] = sys.argv[1:]\n{source}"})
        output = project.python("body.py", REPOSITORY)
        assert not [line for line in output.splitlines() if not line.startswith("wine: Unhandled")]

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
    assert files.path_of("file://server/share/a") == Path(r"\\server\share\a")
    assert host.omit_variables({"HTTP_PROXY": "a", "B": "b"}, ["http_proxy"]) == {"B": "b"}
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


@on_windows
def test_python3_is_the_python_on_the_path_and_its_log_can_be_written_and_emptied():
    import os
    import sys
    from pathlib import Path

    from citasks.core.runner.supervised import supervise

    script = """if True:
        import os, time
        os.ftruncate(1, 0)  # this takes the right to write, without which Git's bash prints nothing
        os.write(1, b"first")
        while not os.path.exists("taken"):
            time.sleep(0.01)
        os.write(1, b"second")
    """
    variables = {**os.environ, "PATH": str(Path(sys.executable).parent)}
    with supervise(["python3", "-c", script], Path.cwd(), Path.cwd(), variables) as supervised:
        while not (supervised.ending or Path("output").stat().st_size):
            supervised.wait()
        assert supervised.take_output() == "first"
        Path("taken").touch()
        while not supervised.ending:
            supervised.wait()
    assert supervised.take_output() == "second"


@on_windows
def test_a_thread_stops_the_run_and_lets_it_clean_up():
    import threading
    import time

    from citasks.core.base import host, process

    try:
        with process.interruptible():
            threading.Thread(target=host.stop_self).start()
            for _ in range(600):
                time.sleep(0.1)
    except KeyboardInterrupt:
        pass
    else:
        raise AssertionError


@on_windows
def test_a_rank_that_crashes_is_a_failure():
    import sys
    from pathlib import Path

    from citasks.core.base import process
    from citasks.core.runner.events import Events

    script = """if True:
        import faulthandler
        faulthandler.enable(open("stack.1", "w"))
        faulthandler._raise_exception(0xC0000005)
    """
    Path("rank.1").touch()
    process.run([sys.executable, "-c", script], timeout=60, check=False)
    assert "access violation" in Events(Path.cwd()).take_rank_failures()[0]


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
