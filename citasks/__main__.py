"""`python3 -m citasks nox ARGS` and `python3 -m citasks TASK ARGS`.

Any Python 3.6 can run this file, so that it can look for a newer one.
"""

import glob
import os
import re
import shutil
import sys

HERE = os.path.dirname(os.path.abspath(__file__))


def main() -> None:
    if sys.version_info < (3, 10):
        _use_newer_python()
    if not __package__:  # started by its path, which has put this folder on sys.path in place of its parent
        sys.path[0] = os.path.dirname(HERE)
    from citasks.launcher import launch

    launch(sys.argv[1:])


def installed() -> None:
    """Run the `citasks` script.

    A project's pinned or vendored copy takes over, as the configuration is for that one.
    """
    for own in ("citasks.py", "citasks/__main__.py"):
        if os.path.isfile(own) and sys.argv[1:2] != ["init"]:
            from citasks.core.base import host

            host.become([sys.executable, os.path.abspath(own), *sys.argv[1:]], os.environ)
    main()


def _use_newer_python() -> None:
    pyenv = os.environ.get("PYENV_ROOT") or os.path.expanduser("~/.pyenv")
    on_path = (shutil.which("python3.{}".format(minor)) for minor in range(10, 30))
    candidates = [python for python in on_path if python and not python.startswith(pyenv)]  # shims may fail
    candidates += sorted(glob.glob(os.path.join(glob.escape(pyenv), "versions", "3.*", "bin", "python3.*")))
    uv = os.environ.get("UV_PYTHON_INSTALL_DIR") or os.path.expanduser("~/.local/share/uv/python")
    candidates += sorted(glob.glob(os.path.join(glob.escape(uv), "cpython-3.*", "bin", "python3.*")))
    for python in candidates:
        if re.fullmatch(r"python3\.[1-9]\d", os.path.basename(python)):
            os.execv(python, [python, os.path.join(HERE, "__main__.py"), *sys.argv[1:]])
    sys.exit(
        "error: citasks needs Python 3.10 or newer to drive the cells, and found none.\n"
        "Put one on PATH, or run `python3 -m pip install uv && python3 -m uv python install 3.12`."
    )


if __name__ == "__main__":
    main()
