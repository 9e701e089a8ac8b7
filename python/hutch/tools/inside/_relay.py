"""Carries one request from stdin to a worker, and its reply to stdout. Runs inside, as the user.

Usage: _relay.py PLACE WORKER ask|stop TIMEOUT

It starts for every request, so it imports little. A worker greets when it is ready to read, and
nothing is sent before that: UNDELIVERED and BUSY mean that the request did not run.
"""

import _socket
import os
import sys

UNDELIVERED, BUSY, LOST = 3, 4, 5
SECONDS_LATE = 15

# In a worker's folder.
REQUESTS = "requests"  # the worker's socket
CONTROL = "control"  # the keeper's socket; a connection ends the worker
ALIVE = "alive"  # locked by the keeper
USED = "used"  # there has been a worker, which nobody asked to stop
ENDED = "ended"  # how the last one ended


def enter_folder(place: str, worker: str) -> None:
    """Names stay relative from here on, as a socket's address holds only 107 bytes."""
    # Where there is one id, users differ only in name.
    user = f"{os.geteuid()}-{os.environ.get('USER', '').replace('/', '')}"
    folder = f"{place or os.environ['TMPDIR']}/.hutch-{worker}-{user}"
    os.makedirs(folder, 0o700, exist_ok=True)
    os.chdir(folder)
    if os.stat(".").st_uid != os.geteuid() or os.path.islink(folder):
        sys.exit(f"{folder} is another user's; remove it")


def connect(name: str) -> _socket.socket | None:
    connection = _socket.socket(_socket.AF_UNIX)
    try:
        connection.connect(name)
    except (FileNotFoundError, ConnectionError):
        return None
    return connection


def how_it_ended() -> str:
    """Waits until the keeper has gone, which closes its connections last."""
    if keeper := connect(CONTROL):
        import contextlib  # slow, and few requests come here

        with contextlib.suppress(ConnectionError):
            keeper.recv(1)
    try:
        with open(ENDED, encoding="utf-8", errors="replace") as file:
            return file.read(8192)
    except FileNotFoundError:
        return "it was killed"


def _say(text: str) -> None:
    sys.stdout.buffer.write(text.encode())


def _read_reply(worker: _socket.socket) -> bool:
    """A reply is one line. Returns whether it came whole."""
    parts = []
    while part := worker.recv(1 << 20):
        parts.append(part)
        if part.endswith(b"\n"):
            sys.stdout.buffer.writelines(parts)
            return True
    return False


def _ask(timeout: float) -> int:
    message = sys.stdin.buffer.read()
    worker = connect(REQUESTS)
    if not worker:
        return UNDELIVERED
    try:
        worker.settimeout(timeout + SECONDS_LATE if timeout else None)
        if not worker.recv(1):
            return UNDELIVERED
    except ConnectionError:
        return UNDELIVERED
    except TimeoutError:
        return BUSY
    try:
        worker.sendall(message + b"\n")
        if _read_reply(worker):
            return 0
    except ConnectionError:
        pass
    except TimeoutError:
        _say(f"it was {SECONDS_LATE} seconds past the timeout, so ")
    _say(how_it_ended())
    return LOST


def _stop() -> int:
    how_it_ended()
    if os.path.exists(USED):
        os.unlink(USED)
    return 0


if __name__ == "__main__":
    place, name, verb, seconds = sys.argv[1:]
    enter_folder(place, name)
    sys.exit(_stop() if verb == "stop" else _ask(float(seconds)))
