"""Starts a worker, outlives it, and records how it ended. Runs inside, as the user.

The order comes on stdin. The first process ends once the worker is ready, with "restarted" on
stdout if one before it was lost; or else fails with the reason.
"""

import contextlib
import fcntl
import json
import os
import select
import signal
import socket
import sys
import threading
import time
import traceback
from pathlib import Path
from typing import NoReturn

from . import _relay, _worker
from ._worker import Json, Output


def _listen(name: str) -> socket.socket:
    Path(name).unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(name)
    listener.listen(socket.SOMAXCONN)
    return listener


def _claim() -> int | None:
    """The lock, or None if somebody else has started a worker meanwhile."""
    lock = os.open(_relay.ALIVE, os.O_WRONLY | os.O_CREAT, 0o600)
    while True:
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return lock
        if _relay.connect(_relay.REQUESTS):
            return None
        time.sleep(0.02)


def _end_with_keeper(lifeline: int) -> None:
    os.read(lifeline, 1)
    os.killpg(0, signal.SIGKILL)


def _be_worker(order: Json, ready: int, output: int, lifeline: int) -> NoReturn:
    try:
        os.setsid()
        os.dup2(output, 1)
        os.dup2(output, 2)
        threading.Thread(target=_end_with_keeper, args=(lifeline,), daemon=True).start()
        _worker.serve(order, _listen(_relay.REQUESTS), ready)
    except BaseException as error:
        # The error holds the connection open. Once that closes, the relay has this process killed.
        is_plain = isinstance(error, _worker.Crash)
        print(error if is_plain else traceback.format_exc(), file=sys.stderr, flush=True)
        os._exit(1)
    finally:
        os._exit(1)


def _kill_session(session: int) -> None:
    for pid in (int(name) for name in os.listdir("/proc") if name.isdigit()):
        with contextlib.suppress(OSError):
            if pid == session or os.getsid(pid) == session:
                os.kill(pid, signal.SIGKILL)


def _watch(worker: int, control: socket.socket, output: Output) -> str:
    """Returns once the worker and all that it started have ended, by themselves or on request."""
    ended, tell = os.pipe()

    def wait() -> None:
        # It stays unreaped, so that its pid can name no other process's session.
        os.waitid(os.P_PID, worker, os.WEXITED | os.WNOWAIT)
        os.close(tell)

    threading.Thread(target=wait, daemon=True).start()
    select.select([ended, control.fileno()], [], [])
    _kill_session(worker)
    status = os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])
    said = output.take().strip()
    return said if status == 1 and said else f"{_worker.describe_end(status)}\n{said}"


def _be_keeper(order: Json, ready: int) -> NoReturn:
    try:
        os.setsid()
        null = os.open(os.devnull, os.O_RDWR)
        for stream in (0, 1, 2):
            os.dup2(null, stream)
        control = _listen(_relay.CONTROL)
        (output, workers_output), (lifeline, held) = os.pipe(), os.pipe()
        if (worker := os.fork()) == 0:
            control.close()
            os.close(held)
            _be_worker(order, ready, workers_output, lifeline)
        Path(_relay.ENDED).write_text(_watch(worker, control, Output(output, 3000)))
    except BaseException:
        os.write(ready, traceback.format_exc()[-2000:].encode())
    finally:
        os._exit(0)


def main() -> None:
    order = json.load(sys.stdin) | {"cwd": os.getcwd()}
    _relay.enter_folder(order["place"], order["worker"])
    if _claim() is None:
        return
    was_used = os.path.exists(_relay.USED)
    Path(_relay.ENDED).unlink(missing_ok=True)
    readable, ready = os.pipe()
    if os.fork() == 0:
        _be_keeper(order, ready)
    os.close(ready)
    if (said := os.read(readable, 4096)) != _worker.READY:
        sys.exit(said.decode(errors="replace") or _relay.how_it_ended())
    Path(_relay.USED).touch()
    print("restarted" if was_used else "", end="")
