"""What every request passes before its handler: the key, the rate and the size of its body."""

import asyncio
import collections
import contextlib
import enum
import errno
import hashlib
import hmac
import time
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_json
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from hutch.errors import HutchError, PermissionDeniedError, StoppedError
from hutch.gateway.call import Call
from hutch.gateway.fleet import Fleet, log
from hutch.gateway.member import Member, digest, unknown
from hutch.results import Json

# OpenHands sends the gateway's key and a sandbox's together, to every route.
_KEY_HEADERS = (b"authorization", b"x-api-key", b"x-session-api-key")
STATUSES = {
    400: ("invalid_params", "parse_error", "invalid_request", "bad_pattern"),
    401: ("unauthorized",),
    403: ("permission_denied", "read_only"),
    404: ("not_found", "unknown_sandbox", "unknown_shell", "unknown_user", "unknown_method"),
    409: ("exists", "port_in_use", "busy", "idle", "closed", "paused", "stopped"),
    413: ("too_large",),
    429: ("rate_limited", "too_many"),
    502: ("unreachable",),
    503: ("host_full", "asleep"),
}
OTHER_STATUS = 422
EDITOR_LINK = -1
_STATUS_OF = {kind: status for status, kinds in STATUSES.items() for kind in kinds}
_EXHAUSTED = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOSPC, errno.EDQUOT, errno.EAGAIN)


class Access(enum.Enum):
    ANYONE = "no key; these tell nothing"
    GATEWAY = "the gateway's key"
    SANDBOX = "the gateway's key, or that of the sandbox in the path"
    LINK = "the token in the path, which opens one port of one sandbox"


def json_response(document: object, status: int = 200) -> Response:
    return Response(to_json(document), status, media_type="application/json")


def error_document(error: HutchError) -> Json:
    return {"error": {"kind": error.kind, "message": str(error)}}


def link_token(member: Member, port: int) -> str:
    return hmac.new(member.key.encode(), b"port %d" % port, hashlib.sha256).hexdigest()[:32]


def key_in(value: bytes) -> str:
    text = value.decode("latin-1")
    return text[len("bearer ") :].strip() if text[:7].lower() == "bearer " else text


# Returns a response, or JSON, or None if it has answered itself.
Handler = Callable[[Call], Awaitable[Any]]


@dataclass(frozen=True)
class Route:
    """A line of the route table. `{name}` in a path is a sandbox."""

    verb: str
    """An HTTP method, "ANY" for all of them, or "WEBSOCKET"."""
    path: str
    access: Access
    handler: Handler
    summary: str = ""
    """Routes with none are not hutch's own API, and are left out of its spec."""
    body: type[BaseModel] | None = None
    reply: Any = None
    upload: bool | None = False
    """Whether its body is one. None if that depends on its media type."""


class Gate:
    def __init__(self, fleet: Fleet, key: str, count: Callable[[Route, int, float], None]) -> None:
        self.fleet, self.bounds, self._count = fleet, fleet.bounds, count
        self._own_key = digest(key)
        self.held: collections.Counter[tuple[str | None, bool]] = collections.Counter()
        self._next_turns: dict[str, float] = {}

    def is_key(self, text: str) -> bool:
        return digest(text) == self._own_key or digest(text) in self.fleet.by_key

    def _identify(self, call: Call, access: Access) -> str:
        """Returns whose rate the request counts towards."""
        name = call.path.get("name")
        member = self.fleet.members.get(name or "")
        if access is Access.LINK:
            # OpenHands' link to the editor names no port, and has its token in the query.
            port = call.path.get("port", EDITOR_LINK)
            token = call.path.get("token") or call.request.query_params.get("tkn", "")
            if member and digest(link_token(member, port)) == digest(token):
                return f"link {name}"
            raise HutchError("this link is wrong, or its sandbox is gone", "unauthorized")
        keys = [digest(key_in(call.headers[h])) for h in _KEY_HEADERS if h in call.headers]
        if self._own_key in keys:
            call.has_gateways_key = True
            return "gateway"
        if not member or not any(self.fleet.by_key.get(key) is member for key in keys):
            raise HutchError(
                "that needs another key; give it as api_key or HUTCH_API_KEY, or send it as "
                "`Authorization: Bearer KEY`",
                "unauthorized",
            )
        if access is Access.GATEWAY:
            raise PermissionDeniedError("that needs the gateway's key, and this is a sandbox's")
        return f"sandbox {name}"

    def _take_turn(self, who: str, now: float) -> None:
        """Each request uses up a share of a second, and a key may be a second ahead."""
        if not self.bounds.rate:
            return
        turn = max(self._next_turns.get(who, 0), now)
        if turn >= now + 1:
            raise HutchError(
                f"a key makes at most {self.bounds.rate:g} requests a second here", "rate_limited"
            )
        if len(self._next_turns) > 2 * len(self.fleet.members) + 100:
            self._next_turns = {key: at for key, at in self._next_turns.items() if at > now}
        self._next_turns[who] = turn + 1 / self.bounds.rate

    async def _answer(self, route: Route, call: Call, now: float) -> Any:
        if route.access is not Access.ANYONE:
            self._take_turn(self._identify(call, route.access), now)
        is_raw = call.headers.get(b"content-type") == b"application/octet-stream"
        call.is_upload = is_raw if route.upload is None else route.upload
        call.check_size(call.declared_size)
        if call.is_upload and call.declared_size:
            self.fleet.room.check_disk(call.declared_size)
        if "name" not in call.path:
            return await route.handler(call)
        member = self.fleet.members.get(call.path["name"])
        if not member:
            raise unknown(call.path["name"])
        call.member = member
        member.users += 1
        try:
            return await route.handler(call)
        finally:
            member.users -= 1
            member.note_use()

    async def serve(self, route: Route, scope: Scope, receive: Receive, send: Send) -> None:
        began = time.monotonic()
        call = Call(self, scope, receive, send)
        try:
            with _as_hutch_errors():
                reply = await self._answer(route, call, began)
            if reply is not None:
                response = reply if isinstance(reply, Response) else json_response(reply)
                await response(scope, receive, call.send)
        except HutchError as error:
            await _refuse(call, error)
        except ClientDisconnect:
            pass
        except asyncio.CancelledError:
            await _refuse(call, StoppedError("the gateway was stopped before it could answer"))
        finally:
            if call.received:
                self.held[call.account] -= call.received
                if not self.held[call.account]:
                    del self.held[call.account]
            self._count(route, call.status, time.monotonic() - began)


@contextlib.contextmanager
def _as_hutch_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if isinstance(error, HutchError) or error.errno not in _EXHAUSTED:
            raise
        log.warning("the host is full: %s", error)
        raise HutchError(f"the gateway is full: {error.strerror}", "host_full") from None


async def _refuse(call: Call, error: HutchError) -> None:
    if call.scope["type"] == "websocket":
        call.status = 403
        await call.send({"type": "websocket.close"})
    elif not call.status:
        response = json_response(error_document(error), _STATUS_OF.get(error.kind, OTHER_STATUS))
        if response.status_code == 401:
            response.headers["WWW-Authenticate"] = "Bearer"
        if response.status_code in (429, 503):
            response.headers["Retry-After"] = "1"
        await response(call.scope, call.receive, call.send)
