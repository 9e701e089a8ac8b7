"""The tool `mcp`: a stdio MCP server inside the sandbox. This side runs on the host."""

import hashlib
import json

from hutch.errors import InvalidArgumentError
from hutch.results import Json
from hutch.tools._kit import Kit, Start
from hutch.tools._parts import UV, WHEELS_ONLY, Part, Python, pip_part
from hutch.tools._request import check_members, check_variables

MEMBERS = {"server": dict, "action": str, "tool": str, "arguments": dict}


def _fetch_part(python: Python) -> Part:
    """Every OpenHands conversation asks for this server, so it is not left to each one's uvx."""
    return pip_part("mcp-fetch", [WHEELS_ONLY, "mcp-server-fetch", "mcp<2"], python)


ON_DEMAND = {"fetch": _fetch_part}


def prepare(kit: Kit, request: Json) -> Start:
    return Start(settings={"uv": f"{kit.install(UV)}/bin"})


def _check_server(given: Json) -> Json:
    server: Json = {"name": "", "command": "", "args": [], "env": {}}
    server |= {name: value for name, value in given.items() if value is not None}
    check_members("a server", {"name": str, "command": str, "args": list, "env": dict}, server)
    check_variables(server["env"])
    words = [server["command"], *server["args"]]
    if not words[0] or not all(isinstance(word, str) and "\0" not in word for word in words):
        raise InvalidArgumentError("server needs a command, and its args must be text")
    return server


def call(kit: Kit, request: Json) -> Json:
    server = _check_server(request.get("server", {}))
    request = request | {"server": server}
    instance = "-" + hashlib.sha256(json.dumps(server, sort_keys=True).encode()).hexdigest()[:12]
    if request.get("stop"):
        return kit.ask(request, instance)
    if request.get("action") == "call" and "tool" in request:
        return kit.pick(kit.ask(request, instance), result=dict)
    if request.get("action") != "list":
        raise InvalidArgumentError('the tool mcp needs the action "list", or "call" and a tool')
    reply = kit.pick(kit.ask(request, instance), tools=list)
    for tool in reply["tools"]:
        if not isinstance(tool, dict) or not isinstance(tool.get("name"), str):
            raise kit.malformed()
    return reply
