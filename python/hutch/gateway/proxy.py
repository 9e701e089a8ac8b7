"""HTTP and WebSockets to a server inside a sandbox.

That server is hostile, and its pages share an address with the operator's. So it is sent no key,
only harmless headers of its replies pass, and a browser is told to give its pages no origin.
"""

import asyncio
import contextlib
import re
import socket
from collections.abc import Iterable
from urllib.parse import unquote, urljoin

import httpx
from starlette.convertors import IntegerConvertor, register_url_convertor
from starlette.websockets import WebSocket, WebSocketDisconnect
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import WebSocketException
from websockets.typing import Subprotocol

from hutch.errors import HutchError, InvalidArgumentError, TooLargeError
from hutch.gateway.call import Call
from hutch.gateway.guard import Access, Route, key_in
from hutch.gateway.methods import SANDBOX

_Headers = list[tuple[bytes, bytes]]
_MAX_PORTS = 32
# Cookies belong to every service of the gateway's host name.
_NOT_SENT = frozenset(
    b"host connection keep-alive upgrade te trailer transfer-encoding expect cookie origin referer "
    b"proxy-authorization proxy-connection".split()
)
_PASSED_BACK = frozenset(
    b"content-type content-length content-encoding content-language content-range accept-ranges "
    b"content-disposition etag last-modified location allow vary retry-after "
    b"access-control-allow-headers access-control-allow-methods".split()
)
_ADDED = [
    (b"content-security-policy", b"sandbox allow-scripts allow-forms allow-modals allow-popups"),
    # A page with no origin is foreign even to its own server. Its link is what admits it.
    (b"access-control-allow-origin", b"*"),
    (b"referrer-policy", b"no-referrer"),
    (b"cache-control", b"private, no-cache"),
    (b"x-accel-buffering", b"no"),
]
# It follows no redirect, keeps no cookie and reads no proxy variable. It keeps no connection, since
# a port of the host can pass to another sandbox.
_transport = httpx.AsyncHTTPTransport(
    verify=False, trust_env=False, limits=httpx.Limits(max_keepalive_connections=0)
)


def _unreachable(call: Call) -> HutchError:
    return HutchError(f"no server answers on port {call.path['port']} inside", "unreachable")


async def _host_port(call: Call) -> int:
    if not 0 < call.path["port"] < 1 << 16:
        raise InvalidArgumentError("a port is a number from 1 to 65535")
    rule = f"127.0.0.1:0:{call.path['port']}"
    async with call.member.opening_port:
        ports = (await call.member.channel.call("port"))["ports"]
        if not any(port["rule"] == rule and port["open"] for port in ports):
            # Each takes one of the host's, of which all sandboxes share some 28,000.
            if sum(port["open"] for port in ports) >= _MAX_PORTS:
                raise TooLargeError(
                    f"the sandbox has {_MAX_PORTS} open ports; unpublish() closes one"
                )
            ports = (await call.member.channel.call("port", {"add": [rule]}))["ports"]
    return int(next(port["host_port"] for port in ports if port["rule"] == rule))


def _split_path(call: Call) -> tuple[bytes, bytes]:
    """The gateway's part, and the server's with its query, both as they were sent."""
    depth = 6 if "token" not in call.path else 5
    *own, rest = call.scope["raw_path"].split(b"/", depth)
    query = call.scope["query_string"]
    return b"/".join(own), b"/" + rest + (b"?" + query if query else b"")


def _request_headers(call: Call) -> _Headers:
    return [
        (name, value)
        for name, value in call.scope["headers"]
        if name not in _NOT_SENT and not call.gate.is_key(key_in(value))
    ]


def _location(call: Call, value: bytes) -> bytes | None:
    """A client that follows a redirect sends its key along, so that may not leave the port."""
    prefix, target = _split_path(call)
    if not any(call.gate.is_key(key_in(sent)) for _, sent in call.scope["headers"]):
        return prefix + value if value.startswith(b"/") else value
    origin = f"http://localhost:{call.path['port']}"
    try:
        url = urljoin(origin + target.decode("latin-1"), value.decode("latin-1"))
    except ValueError:
        return None
    path = re.split("[?#]", url)[0]
    if not url.startswith(f"{origin}/") or ".." in re.split(r"[/\\]", unquote(path)):
        return None
    return prefix + url.removeprefix(origin).encode("latin-1")


def _reply_headers(call: Call, headers: Iterable[tuple[bytes, bytes]]) -> _Headers:
    passed = list(_ADDED)
    for name, value in ((name.lower(), value) for name, value in headers):
        kept = _location(call, value) if name == b"location" else value
        if name in _PASSED_BACK and kept is not None:
            passed.append((name, kept))
    return passed


async def _http(call: Call) -> None:
    request = httpx.Request(
        call.scope["method"],
        f"http://127.0.0.1:{await _host_port(call)}",
        headers=[(b"host", b"localhost:%d" % call.path["port"]), *_request_headers(call)],
        content=call.request.stream() if call.has_unread_body else None,
        extensions={"target": _split_path(call)[1]},
    )
    try:
        with call.while_connected():
            reply = await _transport.handle_async_request(request)
    except httpx.HTTPError:
        raise _unreachable(call) from None
    async with contextlib.aclosing(reply):
        if not 200 <= reply.status_code < 600:
            raise _unreachable(call)
        headers = _reply_headers(call, reply.headers.raw)
        await call.send(
            {"type": "http.response.start", "status": reply.status_code, "headers": headers}
        )
        # If the server breaks off, so does this reply.
        with contextlib.suppress(httpx.HTTPError):
            with call.while_connected():
                async for chunk in reply.aiter_raw():
                    await call.write(chunk)
            await call.write(b"", is_last=True)


async def _dial(call: Call) -> ClientConnection:
    headers = [
        (name.decode("latin-1"), value.decode("latin-1"))
        for name, value in _request_headers(call)
        if not name.startswith(b"sec-websocket-")
    ]
    port = await _host_port(call)
    # On a socket that it is given, the library follows no redirect to the gateway's neighbours.
    own = socket.socket()
    own.setblocking(False)
    try:
        await asyncio.get_running_loop().sock_connect(own, ("127.0.0.1", port))
        return await connect(
            f"ws://localhost:{call.path['port']}{_split_path(call)[1].decode('latin-1')}",
            sock=own,
            additional_headers=headers,
            subprotocols=[Subprotocol(name) for name in call.scope["subprotocols"]] or None,
            user_agent_header=None,
            compression=None,
            ping_interval=None,
            max_size=call.fleet.bounds.body,
            max_queue=1,
        )
    except (OSError, ValueError, WebSocketException, asyncio.TimeoutError):
        own.close()
        raise _unreachable(call) from None


async def _websocket(call: Call) -> None:
    outside = WebSocket(call.scope, call.receive, call.send)

    async def inwards(inside: ClientConnection) -> None:
        while (message := await outside.receive())["type"] == "websocket.receive":
            text = message.get("text")
            await inside.send(message["bytes"] if text is None else text)

    async def outwards(inside: ClientConnection) -> None:
        with contextlib.suppress(WebSocketException):
            async for data in inside:
                await (
                    outside.send_text(data) if isinstance(data, str) else outside.send_bytes(data)
                )
        # These two stand for an end with no code, and cannot be sent.
        code = {1005: 1000, 1006: 1011}.get(inside.close_code or 1006, inside.close_code or 1011)
        await outside.close(code)

    async with await _dial(call) as inside:
        with contextlib.suppress(WebSocketDisconnect):
            await outside.accept(inside.subprotocol)
            call.status = 101
            directions = [asyncio.create_task(way(inside)) for way in (inwards, outwards)]
            try:
                await asyncio.wait(directions, return_when=asyncio.FIRST_COMPLETED)
            finally:
                for direction in directions:
                    direction.cancel()
                await asyncio.gather(*directions, return_exceptions=True)


class _PortConvertor(IntegerConvertor):
    regex = "[0-9]{1,5}"


register_url_convertor("port", _PortConvertor())
_PATHS = {
    f"{SANDBOX}/ports/{{port:port}}/{{rest:path}}": Access.SANDBOX,
    "/links/{name}/{port:port}/{token}/{rest:path}": Access.LINK,
}
ROUTES = [
    Route(verb, path, access, handler, upload=True)
    for path, access in _PATHS.items()
    for verb, handler in (("ANY", _http), ("WEBSOCKET", _websocket))
]
