"""One request that has been let in: its body, within bounds, and its reply."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator
from typing import TYPE_CHECKING, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json
from starlette.datastructures import FormData
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import Message, Receive, Scope, Send

from hutch._json_size import has_more_values
from hutch.errors import HutchError, InvalidArgumentError, TooLargeError
from hutch.gateway.member import Member
from hutch.results import Json

if TYPE_CHECKING:
    from hutch.gateway.guard import Gate

_Model = TypeVar("_Model", bound=BaseModel)
_MAX_VALUES = 20_000
# How many of the largest size one sandbox takes at once, by whether they are uploads.
_BODIES_AT_ONCE = {False: 8, True: 2}


def parse(model: type[_Model], text: bytes) -> _Model:
    if has_more_values(text, _MAX_VALUES):
        raise TooLargeError(f"a body holds at most {_MAX_VALUES} values")
    try:
        document = from_json(text.removeprefix(b"\xef\xbb\xbf") or b"{}", allow_inf_nan=False)
    except ValueError as error:
        raise HutchError(f"the body is not JSON: {error}", "parse_error") from None
    try:
        return model.model_validate(document)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        where = ".".join(str(part)[:60] for part in first["loc"]) or "the body"
        if first["type"] != "extra_forbidden":
            raise InvalidArgumentError(f"{where}: {first['msg'].lower()}") from None
        outer, *rest = first["loc"]
        inner = model.model_fields[str(outer)].annotation if rest else model
        known = ", ".join(getattr(inner, "model_fields", ())) or "nothing"
        raise InvalidArgumentError(f"a gateway does not take {where}; it takes {known}") from None


class Call:
    member: Member
    """The sandbox in the path, if there is one."""

    def __init__(self, gate: "Gate", scope: Scope, receive: Receive, send: Send) -> None:
        self.gate, self.fleet, self.scope = gate, gate.fleet, scope
        self.path: Json = scope["path_params"]
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self._receive, self._send = receive, send
        self.status = 0
        self.has_gateways_key = False
        self.is_upload = False
        self.received = 0
        self.has_unread_body = b"transfer-encoding" in self.headers or self.declared_size > 0

    @property
    def declared_size(self) -> int:
        return int(self.headers.get(b"content-length", 0))

    @property
    def request(self) -> Request:
        return Request(self.scope, self.receive)

    @property
    def account(self) -> tuple[str | None, bool]:
        return self.path.get("name"), self.is_upload

    def check_size(self, size: int) -> int:
        """Returns the most that it could be."""
        most = self.fleet.bounds.upload if self.is_upload else self.fleet.bounds.body
        if size > most:
            what, flag = ("an upload", "upload") if self.is_upload else ("a body", "body")
            raise TooLargeError(f"{what} is at most {most} bytes here; --max-{flag} sets that")
        return most

    async def receive(self) -> Message:
        message = await self._receive()
        if message["type"] == "http.request":
            size = len(message["body"])
            self.has_unread_body = message.get("more_body", False)
            self.received += size
            self.gate.held[self.account] += size
            most = self.check_size(self.received)
            if self.is_upload:
                self.fleet.room.check_disk()
            if self.gate.held[self.account] > most * _BODIES_AT_ONCE[self.is_upload]:
                raise HutchError("too much is being sent at once; try again", "rate_limited")
        return message

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.status = message["status"]
            if self.has_unread_body:
                message["headers"] = [*message["headers"], (b"connection", b"close")]
        await self._send(message)

    async def begin(self, media_type: bytes) -> None:
        """Starts a reply that comes in pieces."""
        headers = [(b"content-type", media_type), (b"x-accel-buffering", b"no")]
        await self.send({"type": "http.response.start", "status": 200, "headers": headers})

    async def write(self, data: bytes, is_last: bool = False) -> None:
        await self.send({"type": "http.response.body", "body": data, "more_body": not is_last})

    async def body(self) -> bytes:
        parts = []
        while (message := await self.receive())["type"] == "http.request":
            parts.append(message["body"])
            if not self.has_unread_body:
                return b"".join(parts)
        raise ClientDisconnect

    async def read(self, model: type[_Model]) -> _Model:
        return parse(model, await self.body())

    @contextlib.contextmanager
    def while_connected(self) -> Iterator[None]:
        """Cancels what it holds if the caller leaves."""
        task, caller = asyncio.current_task(), self.scope["caller"]
        assert task
        if self.has_left():
            raise ClientDisconnect
        caller.waiting.add(task)
        try:
            yield
        except asyncio.CancelledError:
            if self.has_left():
                raise ClientDisconnect from None
            raise
        finally:
            caller.waiting.discard(task)

    def has_left(self) -> bool:
        return bool(self.scope["caller"].has_left)


@contextlib.asynccontextmanager
async def form_of(call: Call) -> AsyncIterator[FormData]:
    try:
        form = await call.request.form(max_files=1, max_fields=16)
    except (HTTPException, ValueError):
        raise InvalidArgumentError("the body must be a multipart form, with one file") from None
    try:
        yield form
    finally:
        await form.close()
