"""`AsyncSandbox`: each call of a `Sandbox` waits in a thread, and can be cancelled."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import functools
import os
from collections.abc import Callable, Coroutine, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec

from hutch import _cancel
from hutch.errors import HutchError
from hutch.options import Options
from hutch.sandbox import Sandbox
from hutch.stream import Item, Result, Stream

if TYPE_CHECKING:
    from typing_extensions import Unpack

_Params = ParamSpec("_Params")
# asyncio's own pool has a few threads, and a long command would make all others wait. These are
# made as they are needed, and then reused.
_MAX_THREADS = 1 << 16


@functools.cache
def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_MAX_THREADS, thread_name_prefix="hutch")


os.register_at_fork(after_in_child=_threads.cache_clear)


async def in_thread(
    call: Callable[[], Result], undo: Callable[[Result], object] | None = None
) -> Result:
    """Awaits blocking code that uses `Sandbox`.

    Cancelling ends the request that it waits for, and returns once the code has. If that came to a
    result all the same, `undo` gets it.
    """
    cancellation = _cancel.Cancellation()
    context = contextvars.copy_context()
    context.run(_cancel.current.set, cancellation)
    loop = asyncio.get_running_loop()
    future = loop.run_in_executor(_threads(), context.run, call)
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        cancellation.cancel()
        with contextlib.suppress(Exception):
            result = await future
            if undo:
                await loop.run_in_executor(_threads(), undo, result)
        raise


def _awaited(
    method: Callable[Concatenate[Sandbox, _Params], Result],
) -> Callable[Concatenate[AsyncSandbox, _Params], Coroutine[Any, Any, Result]]:
    @functools.wraps(method)
    async def call(self: AsyncSandbox, /, *args: _Params.args, **kwargs: _Params.kwargs) -> Result:
        return await in_thread(functools.partial(method, self.blocking, *args, **kwargs))

    return call


def _streamed(
    method: Callable[Concatenate[Sandbox, _Params], Stream[Item, Result]],
) -> Callable[Concatenate[AsyncSandbox, _Params], AsyncStream[Item, Result]]:
    @functools.wraps(method)
    def call(
        self: AsyncSandbox, /, *args: _Params.args, **kwargs: _Params.kwargs
    ) -> AsyncStream[Item, Result]:
        return AsyncStream(method(self.blocking, *args, **kwargs))

    return call


class AsyncStream(Generic[Item, Result]):
    """A `Stream` for `async for` and `async with`."""

    def __init__(self, stream: Stream[Item, Result]) -> None:
        self._stream = stream

    def __aiter__(self) -> AsyncStream[Item, Result]:
        return self

    def _step(self) -> Item:
        for item in self._stream:
            return item
        raise StopAsyncIteration

    async def __anext__(self) -> Item:
        return await in_thread(self._step, undo=lambda _: self._stream.close())

    @property
    def result(self) -> Result:
        return self._stream.result

    async def close(self) -> None:
        await in_thread(self._stream.close)

    async def __aenter__(self) -> AsyncStream[Item, Result]:
        return self

    async def __aexit__(self, *failure: object) -> None:
        await self.close()


def _close_all(boxes: list[Sandbox]) -> None:
    for box in boxes:
        box.close()


class AsyncSandbox:
    """A `Sandbox` for asyncio, which starts when it is awaited or entered.

    Cancelling run() or exec() kills the command.
    """

    _box: Sandbox | None = None

    def __init__(
        self,
        image: str | None = None,
        *,
        command: Sequence[str] = (),
        service: bool = False,
        stay: bool = False,
        url: str | None = None,
        api_key: str | None = None,
        **options: Unpack[Options],
    ) -> None:
        self._start = lambda: Sandbox(
            image, command=command, service=service, stay=stay, url=url, api_key=api_key, **options
        )

    @staticmethod
    def wrap(box: Sandbox) -> AsyncSandbox:
        """The same sandbox, for asyncio."""
        wrapper = AsyncSandbox()
        wrapper._box = box
        return wrapper

    @staticmethod
    async def attach(
        name: str, *, url: str | None = None, api_key: str | None = None
    ) -> AsyncSandbox:
        """A sandbox that exists, in any state. close() leaves it as it is."""
        box = await in_thread(lambda: Sandbox.attach(name, url=url, api_key=api_key))
        return AsyncSandbox.wrap(box)

    @property
    def blocking(self) -> Sandbox:
        """The same sandbox, for code that is not async."""
        if self._box is None:
            raise HutchError("the sandbox has not started; use `async with`, or await it")
        return self._box

    @property
    def name(self) -> str:
        return self.blocking.name

    @property
    def level(self) -> str:
        return self.blocking.level

    @property
    def notices(self) -> list[str]:
        return self.blocking.notices

    def __await__(self) -> Generator[Any, None, AsyncSandbox]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> AsyncSandbox:
        if self._box is None:
            self._box = await in_thread(self._start, undo=Sandbox.close)
        return self

    async def __aexit__(self, *failure: object) -> None:
        await self.close()

    async def fork(
        self, name: str | None = None, *, share_volumes: bool = False, stay: bool = False
    ) -> AsyncSandbox:
        """A copy with the same files and shell state, but none of the processes."""
        return (await self.fork_many(1, name, share_volumes=share_volumes, stay=stay))[0]

    async def fork_many(
        self,
        count: int,
        name: str | None = None,
        *,
        share_volumes: bool = False,
        stay: bool = False,
    ) -> list[AsyncSandbox]:
        """Several copies of one moment, which share the cost of copying."""

        def fork() -> list[Sandbox]:
            # The children would be made all the same, and nobody would know them.
            _cancel.current.set(None)
            return self.blocking.fork_many(count, name, share_volumes=share_volumes, stay=stay)

        return [AsyncSandbox.wrap(child) for child in await in_thread(fork, undo=_close_all)]

    call = _awaited(Sandbox.call)
    close = _awaited(Sandbox.close)
    remove = _awaited(Sandbox.remove)
    pause = _awaited(Sandbox.pause)
    stop = _awaited(Sandbox.stop)
    resume = _awaited(Sandbox.resume)
    inspect = _awaited(Sandbox.inspect)
    stats = _awaited(Sandbox.stats)
    events = _awaited(Sandbox.events)
    ports = _awaited(Sandbox.ports)
    publish = _awaited(Sandbox.publish)
    unpublish = _awaited(Sandbox.unpublish)
    snapshot = _awaited(Sandbox.snapshot)
    restore = _awaited(Sandbox.restore)
    tool = _awaited(Sandbox.tool)
    run_python = _awaited(Sandbox.run_python)
    run = _awaited(Sandbox.run)
    send_input = _awaited(Sandbox.send_input)
    wait = _awaited(Sandbox.wait)
    interrupt = _awaited(Sandbox.interrupt)
    resize = _awaited(Sandbox.resize)
    shells = _awaited(Sandbox.shells)
    close_shell = _awaited(Sandbox.close_shell)
    exec = _awaited(Sandbox.exec)
    exec_bytes = _awaited(Sandbox.exec_bytes)
    spawn = _awaited(Sandbox.spawn)
    read = _awaited(Sandbox.read)
    read_bytes = _awaited(Sandbox.read_bytes)
    write = _awaited(Sandbox.write)
    edit = _awaited(Sandbox.edit)
    stat = _awaited(Sandbox.stat)
    list_files = _awaited(Sandbox.list_files)
    remove_file = _awaited(Sandbox.remove_file)
    search = _awaited(Sandbox.search)
    upload = _awaited(Sandbox.upload)
    download = _awaited(Sandbox.download)
    diff = _awaited(Sandbox.diff)
    patch = _awaited(Sandbox.patch)
    stream = _streamed(Sandbox.stream)
    exec_stream = _streamed(Sandbox.exec_stream)
    follow_events = _streamed(Sandbox.follow_events)
