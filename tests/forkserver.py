"""Starts nox, invoke and `init` as forks of a process that has imported them, which halves their time.

Each command is still a process of its own, with its own variables, folder, streams and exit code.
"""

import atexit
import gc
import importlib
import os
import runpy
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle, send_handle
from pathlib import Path

REPOSITORY = Path(__file__).parent.parent
NOT_PRELOADED = {"guest", "guest_rules", "stub", "conftest", "__init__", "__main__"}
LIBRARIES = ["coverage", "invoke.main", "nox.__main__", "psutil", "requests", "tomli", "uv"]


def _interpreter_settings(env):
    """The variables that Python reads as it starts, and that a fork therefore cannot change."""
    return {name: value for name, value in env.items() if name.startswith(("PYTHON", "LC_", "LANG", "TZ"))}


class ForkServer:
    """The tests' end of the server. It runs one command at a time."""

    def __init__(self, env):
        self._settings = _interpreter_settings(env)
        self._lock = threading.Lock()
        self._connection, theirs = Pipe()
        # citasks looks for a noxfile beside itself, and must find the project's, not this repository's.
        self._home = Path(tempfile.mkdtemp(prefix="forkserver"))
        (self._home / "citasks").symlink_to(REPOSITORY / "citasks")
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, __file__, self._home, str(theirs.fileno())],
                env=self._settings,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,  # so that Python sets up its streams as it does for a command
                pass_fds=[theirs.fileno()],
            )
        atexit.register(self._stop)

    def can_run(self, env):
        return _interpreter_settings(env) == self._settings and not self._lock.locked()

    def run(self, arguments, cwd, env, timeout):
        """Run a Python script as `subprocess.run` would, capturing its output."""
        with self._lock, ThreadPoolExecutor() as threads:
            self._connection.send((arguments, cwd, env))
            streams = [threads.submit(_read_to_end, self._open_stream()) for _ in ("stdout", "stderr")]
            pid = self._connection.recv()
            has_ended = False
            try:
                has_ended = self._connection.poll(timeout)
            finally:
                if not has_ended:
                    os.kill(pid, signal.SIGKILL)
                code = self._connection.recv()
            stdout, stderr = (stream.result() for stream in streams)
        if not has_ended:
            raise subprocess.TimeoutExpired(arguments, timeout, stdout, stderr)
        return subprocess.CompletedProcess(arguments, code, stdout, stderr)

    def _open_stream(self):
        reading, writing = os.pipe()
        send_handle(self._connection, writing, self.process.pid)
        os.close(writing)
        return reading

    def _stop(self):
        self._connection.close()
        self.process.communicate()
        shutil.rmtree(self._home)


def _read_to_end(descriptor):
    with os.fdopen(descriptor, encoding="utf-8", errors="replace") as stream:
        return stream.read()


def _import_everything():
    for name in LIBRARIES:
        importlib.import_module(name)
    for file in sorted(REPOSITORY.glob("citasks/**/*.py")):
        parts = file.relative_to(REPOSITORY).with_suffix("").parts
        is_for_windows = parts[-1] in ("windows", "job_object", "supervisor_job")
        if not is_for_windows and NOT_PRELOADED.isdisjoint(parts):
            importlib.import_module(".".join(parts))
    gc.freeze()


def _serve(connection):
    """Fork for each request. This returns only in a fork, which has become that command's process."""
    while True:
        try:
            arguments, cwd, env = connection.recv()
        except (EOFError, KeyboardInterrupt):
            sys.exit()
        streams = [recv_handle(connection), recv_handle(connection)]
        pid = os.fork()
        for number, stream in enumerate(streams, start=1):
            if pid == 0:
                os.dup2(stream, number)
            os.close(stream)
        if pid == 0:
            connection.close()
            os.chdir(cwd)
            os.environ.clear()
            os.environ.update(env)
            sys.argv = arguments
            sys.path[0] = str(Path(arguments[0]).parent)
            return
        connection.send(pid)
        connection.send(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


def _run_script():
    """Run the command, and end as Python would, but without taking all the inherited modules apart."""
    code = 0
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    except SystemExit as error:
        if not isinstance(error.code, int | None):
            raise
        code = error.code or 0
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)


if __name__ == "__main__":
    sys.path[0] = sys.argv[1]
    _import_everything()
    _serve(Connection(int(sys.argv[2])))
    _run_script()
