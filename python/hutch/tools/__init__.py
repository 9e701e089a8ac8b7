"""Tools that run inside a sandbox: see docs/tools.md. Only `Sandbox.tool` is public.

The modules here run on the host, and only install and relay. Those in inside/ do the work.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from hutch.results import Json
from hutch.tools._kit import Kit
from hutch.tools._request import check_request, find_tool

if TYPE_CHECKING:
    from hutch.sandbox import Sandbox


def call(box: Sandbox, name: str, request: Json) -> Json:
    """Asks a tool of a local sandbox."""
    tool = find_tool(name)
    request = check_request(name, tool.MEMBERS, request)
    kit = Kit(box, name, tool)
    reply: Json = tool.call(kit, request) if hasattr(tool, "call") else kit.ask(request)
    return reply
