"""Imports libraries in a fork of the fork server, which takes the server's place if it is still fit to fork.

An import that spoils forking, crashes or hangs therefore costs only that fork, and never a test's result.
"""

import contextlib
import importlib.util
import json
import os
import signal
import socket
import sys
import warnings
from typing import Any, Dict, List, Optional

from . import fork_safety, imports, seeds, shutdown
from .messages import receive, send

Library = Dict[str, Any]  # the fields of `Library` in runner/preloads.py

SECONDS = 15  # that an import may take, on top of ten times what it took in a test


class Candidate:
    """The server's handle on such a fork."""

    def __init__(self, pid: int, connection: socket.socket, first: str) -> None:
        self.pid = pid
        self.first = first  # the library that it has begun with
        self._connection = connection

    def finish(self, libraries: List[Library]) -> List[str]:
        """Have it import more libraries. Returns the one that has made it unfit, and why, or else nothing."""
        name = self.first
        seconds = SECONDS + 10 * sum(library["seconds"] for library in libraries)
        with contextlib.suppress(OSError):  # its messages say more
            send(self._connection.fileno(), {"libraries": libraries})
        self._connection.settimeout(seconds)
        with contextlib.suppress(OSError), self._connection, self._connection.makefile("rb") as lines:
            for message in map(json.loads, lines):
                if "obstacle" in message:
                    return [name, message["obstacle"]] if message["obstacle"] else []
                name = message["importing"]
        return [name, "importing it hung or crashed"]

    def dismiss(self) -> None:
        self._connection.close()
        with contextlib.suppress(ChildProcessError):  # the server reaps whatever ends during a test
            if not os.waitpid(self.pid, os.WNOHANG)[0]:
                os.kill(self.pid, signal.SIGKILL)
                os.waitpid(self.pid, 0)


def stand_as_candidate(connection: int, first: Library) -> None:
    """Import `first` at once, and then what the server asks for. This returns only if it is still fit."""
    _import_or_resign(connection, first)
    for library in next(receive(connection))["libraries"]:
        _import_or_resign(connection, library)
    send(connection, {"obstacle": ""})
    os.close(connection)


def _import_or_resign(connection: int, library: Library) -> None:
    send(connection, {"importing": library["name"]})
    obstacle = _import_library(library)
    if obstacle:
        shutdown.abandon()
        send(connection, {"obstacle": obstacle})
        shutdown.kill_self()


def _import_library(library: Library) -> str:
    """Import it under the variables that its importer had. Returns why this process is now unfit, if so."""
    state, given_seeds = fork_safety.native_state(), seeds.current()
    kept = {name: os.environ.get(name) for name in library["variables"]}
    imports.forget()
    _set_variables(library["variables"])
    try:
        with warnings.catch_warnings():  # the test that imported it has shown them
            warnings.simplefilter("ignore")
            spec = None if library["name"] in sys.modules else importlib.util.find_spec(library["name"])
            if spec and spec.origin != library["origin"]:
                return "the tests find another module of that name"
            importlib.import_module(library["name"])
    except BaseException as error:
        return "importing it ends with {}: {}".format(type(error).__name__, str(error).partition("\n")[0])
    _set_variables(kept)
    if imports.own_modules:
        return "it imports {}, which is the project's own".format(imports.own_modules[-1])
    if seeds.current() != given_seeds:
        return "it sets a seed, which would hold for all tests"
    # An import that adds no descriptor and no thread has started no driver and no pool.
    return fork_safety.obstacle() or (fork_safety.trial() if fork_safety.native_state() - state else "")


def _set_variables(variables: Dict[str, Optional[str]]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
