"""The `edit` action and the editor's view of a file, on the tool `editor`. Runs on the host."""

from __future__ import annotations

import difflib

from hutch.actions.files import BINARY, is_binary, resolve
from hutch.actions.wire import error, observation
from hutch.results import Json
from hutch.sandbox import Sandbox

SOURCE = "oh_aci"
_DIFFED_LINES = 20_000


def _said(reply: Json) -> str:
    return f"ERROR:\n{reply['error']}" if reply["error"] else str(reply["output"])


def _diff(old: str, new: str, path: str) -> str:
    """With no context, which OpenHands' parser cannot read."""
    before, after = old.split("\n"), new.split("\n")
    if max(len(before), len(after)) > _DIFFED_LINES:
        return ""  # difflib can take quadratic time, and the sandbox chose the text
    lines = difflib.unified_diff(before, after, path, path, n=0)
    return "\n".join(line.rstrip() for line in lines)


def view(box: Sandbox, args: Json, workspace: str, timeout: float) -> Json:
    path = args["path"]
    if is_binary(box, resolve(path, workspace)):
        return error(BINARY)
    request = {"command": "view", "path": path, "view_range": args.get("view_range")}
    reply = box.tool("editor", cwd=workspace, timeout=timeout or None, **request)
    return observation("read", _said(reply), path=path, impl_source=SOURCE)


def edit(box: Sandbox, args: Json, workspace: str, timeout: float) -> Json:
    names = ("command", "path", "file_text", "old_str", "new_str", "insert_line")
    request = {name: args.get(name) for name in names}
    line = request["insert_line"]
    if isinstance(line, str) and not line.strip().removeprefix("-").isdecimal():
        reply: Json = {"error": f"Invalid insert_line value: '{line}'. Expected an integer."}
    else:
        request["insert_line"] = int(line) if isinstance(line, str) else line
        reply = box.tool("editor", cwd=workspace, timeout=timeout or None, **request)
    return observation(
        "edit",
        _said(reply),
        path=args["path"],
        old_content=args.get("old_str"),
        new_content=args.get("new_str"),
        impl_source=SOURCE,
        diff=_diff(reply.get("old_content") or "", reply.get("new_content") or "", args["path"]),
    )
