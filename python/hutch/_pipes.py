"""Hands bytes to another process through a pipe."""

import contextlib
import os
import threading

_PIPE_HOLDS = 4096


def _write_and_close(pipe: int, data: bytes) -> None:
    with contextlib.suppress(BrokenPipeError), open(pipe, "wb") as file:
        file.write(data)


def pipe_from(data: bytes) -> int:
    """A sandbox can make a pipe block for good, so nobody waits for the thread that fills it."""
    readable, writable = os.pipe()
    if len(data) <= _PIPE_HOLDS:
        _write_and_close(writable, data)
    else:
        threading.Thread(target=_write_and_close, args=(writable, data), daemon=True).start()
    return readable
