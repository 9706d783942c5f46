"""Finds a free TCP port for torch.distributed's rendezvous, which no other citasks worker takes."""

import random
import socket

from citasks.core.base.errors import CitasksError

PORTS = range(15000, 29000)  # below torch's default, and below those that the kernel gives to connections


class Port:
    def __init__(self) -> None:
        self._claim: socket.socket | None = None  # the UDP port of the same number

    def find_free(self) -> str:
        """Return the same port as before, unless the last test has left it in TIME_WAIT."""
        if self._claim:
            claimed = self._claim.getsockname()[1]
            if _is_free(claimed):
                return str(claimed)
        self.release()
        for number in random.SystemRandom().sample(PORTS, 500):
            if _is_free(number):
                self._claim = _bind_socket(socket.SOCK_DGRAM, number)
            if self._claim:
                return str(number)
        raise CitasksError(
            f"Found no free port from {PORTS.start} to {PORTS.stop}.", "Close what holds them."
        )

    def release(self) -> None:
        if self._claim:
            self._claim.close()
            self._claim = None


def _is_free(number: int) -> bool:
    probe = _bind_socket(socket.SOCK_STREAM, number)
    if probe:
        probe.close()
    return probe is not None


def _bind_socket(kind: socket.SocketKind, number: int) -> socket.socket | None:
    bound = socket.socket(socket.AF_INET, kind)
    try:
        bound.bind(("127.0.0.1", number))
    except OSError:
        bound.close()
        return None
    return bound
