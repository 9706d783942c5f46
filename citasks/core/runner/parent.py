"""Asks a process that has collected the suite to fork a worker. See guest/branching.py."""

import json
import os
import shutil
import socket
import threading
from collections.abc import Mapping
from contextlib import ExitStack, suppress

from citasks.core.base import host
from citasks.core.runner.events import Events
from citasks.core.runner.pytest_process import PytestProcess
from citasks.core.runner.scratch import process_folder
from citasks.core.runner.supervised import SupervisedProcess
from citasks.core.runner.supervisor_process import Supervisor


class Parent:
    def __init__(self, pytest: PytestProcess, variables: Mapping[str, str]) -> None:
        self._pytest, self._variables = pytest, variables
        self._lock = threading.Lock()

    def fork(self, stack: ExitStack, variables: Mapping[str, str]) -> PytestProcess | None:
        """Return a fork that lasts as long as `stack`, or None if the parent has ended."""
        job, parents_channel = self._pytest.job, self._pytest.channel
        folder = process_folder(job.folder)
        shutil.copy(self._pytest.events.folder / "orders.json", folder)  # for the ranks that a test starts
        (folder / "output").touch()
        # Only what differs is written down, as the rest may hold secrets.
        own = {name: value for name, value in variables.items() if self._variables.get(name) != value}
        (folder / "variables.json").write_text(json.dumps({**own, "CITASKS_RUNNER": str(folder)}))
        (channel, their_channel), (lifeline, their_lifeline), (verdict, their_verdict) = pairs = [
            host.open_channel() for _ in range(3)
        ]
        for ours, _ in pairs:
            stack.enter_context(ours)
        with self._lock:
            with their_channel, their_lifeline, their_verdict, suppress(OSError):
                if parents_channel:
                    with socket.socket(fileno=os.dup(parents_channel.fileno())) as sender:
                        socket.send_fds(
                            sender, [os.fsencode(folder)], [theirs.fileno() for _, theirs in pairs]
                        )
            supervisor = verdict.readline()
        if not supervisor:
            return None
        supervised = SupervisedProcess(Supervisor(int(supervisor), lifeline, verdict), folder)
        stack.callback(supervised.stop)
        return PytestProcess(job, supervised, Events(folder), channel)
