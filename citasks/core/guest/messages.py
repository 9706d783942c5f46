"""The messages between citasks, a fork server and its children: a line of JSON each."""

import json
import os
from typing import Any, Dict, Iterator

Message = Dict[str, Any]

# Taken now, because a test announces an import while its mocks are in force.
_dumps, _write = json.dumps, os.write


def send(channel: int, message: Message) -> None:
    data = _dumps(message).encode() + b"\n"
    while data:
        data = data[_write(channel, data) :]


def receive(channel: int) -> Iterator[Message]:
    with open(channel, "rb", closefd=False) as lines:
        for line in lines:
            yield json.loads(line.decode())
