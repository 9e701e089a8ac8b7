"""Output that is read while its command runs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic, TypeVar

from hutch._backend import Exchange
from hutch.errors import HutchError
from hutch.results import Json

Item = TypeVar("Item")
Result = TypeVar("Result")


class Stream(Generic[Item, Result]):
    """An iterator. The first step starts the command, and `result` is there after the last.

    Closing it before that, as leaving a `with` does, kills the command.
    """

    def __init__(
        self,
        exchange: Exchange,
        to_item: Callable[[Json], Item],
        to_result: Callable[[Json], Result],
    ) -> None:
        self._exchange, self._to_item, self._to_result = exchange, to_item, to_result
        self._result: Json | None = None

    def __iter__(self) -> Stream[Item, Result]:
        return self

    def __next__(self) -> Item:
        try:
            return self._to_item(next(self._exchange))
        except StopIteration as end:
            if end.value is not None:
                self._result = end.value
            raise StopIteration from None

    @property
    def result(self) -> Result:
        if self._result is None:
            raise HutchError("the stream has no result yet; read it to its end first")
        return self._to_result(self._result)

    def close(self) -> None:
        self._exchange.close()

    def __enter__(self) -> Stream[Item, Result]:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()
