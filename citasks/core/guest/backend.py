"""Calls a build backend, as PEP 517 describes. Usage: backend.py ORDER_AS_JSON ANSWER_FILE

If the order names a hook under "ask", its further requirements go to the answer file. Unless there are any,
a wheel is then built into the folder under "into".
"""

import atexit
import contextlib
import functools
import gc
import importlib
import json
import os
import sys


def main(order_as_json: str, answer: str) -> None:
    order = json.loads(order_as_json)
    # Searching setuptools' many objects for garbage, above all at exit, slows a small build.
    gc.set_threshold(50_000)
    atexit.register(getattr(gc, "freeze", gc.disable))
    del sys.argv[1:]
    os.dup2(2, 1)  # one stream keeps the order of a compiler's commands and its errors
    sys.path[:1] = map(os.path.abspath, order["path"])
    module, _, attributes = order["backend"].partition(":")
    backend = functools.reduce(getattr, filter(None, attributes.split(".")), importlib.import_module(module))
    if order["ask"] and hasattr(backend, order["ask"]):
        # Each hook is due a process of its own. On Linux, a fork spares importing the backend twice.
        if not order["into"]:
            is_asking = True
        elif sys.platform == "linux":
            if module == "setuptools.build_meta" and not os.path.exists("setup.py"):
                _import_commands_of_setuptools()
            sys.stdout.flush()
            child = os.fork()
            is_asking = not child
            if child and os.waitpid(child, 0)[1]:
                sys.exit(1)
        else:
            import subprocess

            is_asking = False
            if subprocess.call([sys.executable, __file__, json.dumps(dict(order, into=None)), answer]):
                sys.exit(1)
        if is_asking:
            requirements = getattr(backend, order["ask"])(order["settings"])
            with open(answer, "w") as file:
                json.dump(list(requirements), file)
            return
        with open(answer) as file:
            if json.load(file):
                return
    if order["into"]:
        backend.build_wheel(order["into"], order["settings"])


def _import_commands_of_setuptools() -> None:
    """Import once what each hook would. A setup.py may want to prepare for these imports, so it gets none."""
    for name in ("egg_info", "bdist_wheel", "develop", "editable_wheel", "build_ext"):
        with contextlib.suppress(ImportError):  # each release has other commands
            importlib.import_module("setuptools.command." + name)


if __name__ == "__main__":
    main(*sys.argv[1:])
