"""What the tools that serve web pages share. Runs on the host."""

import re

from hutch.errors import InvalidArgumentError, UnsupportedError
from hutch.results import Json
from hutch.tools._kit import Kit

_TOKEN = re.compile(r"[A-Za-z0-9_-]{16,256}")


def check_request(request: Json) -> None:
    if not 0 <= request.get("port", 0) <= 65535:
        raise InvalidArgumentError("port must be from 1 to 65535, or 0 for a free one")
    if "token" in request and not _TOKEN.fullmatch(request["token"]):
        raise InvalidArgumentError("token must have 16 to 256 letters, digits, _ and -")


def shares_hosts_network(kit: Kit) -> bool:
    is_shared: bool = kit.box.call("inspect")["options"].get("net") == "host"
    if kit.box.level == "confined" and not is_shared:
        raise UnsupportedError(f"at the confined level, the tool {kit.name} needs --net host")
    return is_shared


def ask_server(kit: Kit, request: Json, **more: type) -> Json:
    """The reply, whose `port` and `token` are fit for a URL, and are any that were asked for."""
    reply = kit.pick(kit.ask(request), port=int, token=str, **more)
    if not (0 < reply["port"] <= 65535 and _TOKEN.fullmatch(reply["token"])):
        raise kit.malformed()
    if any(request.get(name) and request[name] != reply[name] for name in ("port", "token")):
        raise kit.malformed()
    return reply
