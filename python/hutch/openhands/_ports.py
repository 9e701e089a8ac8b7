"""Chooses the host's ports for a conversation's dev servers and editor. Runs on the host."""

from __future__ import annotations

import errno
import random
import re
import socket
import threading
from collections.abc import Iterable

from hutch.errors import BusyError, InvalidArgumentError

_DEFAULT_RANGE = range(50000, 60000)
_LAST_PORT = 65535
# Where nothing is published, a port is not bound until the agent starts a server on it.
_promised: dict[int, str] = {}
_lock = threading.Lock()


def parse_range(text: object) -> range:
    if text is None:
        return _DEFAULT_RANGE
    bounds = re.fullmatch(r"\s*(\d{1,5})\s*-\s*(\d{1,5})\s*", str(text))
    if not bounds or not 0 < int(bounds[1]) <= int(bounds[2]) <= _LAST_PORT:
        raise InvalidArgumentError(
            f"port_range (HUTCH_OPENHANDS_PORTS) is {text!r}; write it as 41000-41029"
        )
    return range(int(bounds[1]), int(bounds[2]) + 1)


def is_free(address: str, port: int) -> bool:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    with socket.socket(family) as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((address, port))
        except OSError as failure:
            if failure.errno not in (errno.EADDRINUSE, errno.EACCES):
                raise InvalidArgumentError(
                    f"cannot listen on sandbox.runtime_binding_address, {address}: {failure}"
                ) from None
            return False
    return True


def promise(owner: str, ports: Iterable[int]) -> None:
    with _lock:
        _promised.update(dict.fromkeys(ports, owner))


def choose(owner: str, address: str, ports: range) -> int:
    """A free port, which is the owner's until it is released."""
    with _lock:
        for port in random.sample(ports, len(ports)):
            if port not in _promised and is_free(address, port):
                _promised[port] = owner
                return port
    raise BusyError(
        f"no port from {ports[0]} to {ports[-1]} is free, and a conversation takes three; "
        "stop one, or widen port_range under [extended.hutch] (HUTCH_OPENHANDS_PORTS)"
    )


def release(owner: str) -> None:
    with _lock:
        for port in [port for port, holder in _promised.items() if holder == owner]:
            del _promised[port]
