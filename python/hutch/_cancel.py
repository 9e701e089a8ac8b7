"""Lets an event loop end a call that blocks one of its worker threads."""

import threading
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

_Result = TypeVar("_Result")


class Cancellation:
    """One call's. The loop's thread cancels; the worker says how its current wait can be ended."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._end_wait: Callable[[], None] | None = None
        self.is_cancelled = False

    def cancel(self) -> None:
        with self._lock:
            self.is_cancelled = True
            if self._end_wait:
                self._end_wait()

    def set_wait(self, end_wait: Callable[[], None] | None) -> None:
        with self._lock:
            self._end_wait = end_wait
            if end_wait and self.is_cancelled:
                end_wait()


current: ContextVar[Cancellation | None] = ContextVar("hutch_cancellation", default=None)


def cancellable(wait: Callable[[], _Result], end_wait: Callable[[], None]) -> _Result:
    """Calls `wait`. If the call is cancelled, `end_wait` is called, which must not block."""
    cancellation = current.get()
    if cancellation is None:
        return wait()
    cancellation.set_wait(end_wait)
    try:
        return wait()
    finally:
        cancellation.set_wait(None)
