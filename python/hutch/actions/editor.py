"""The `edit` action and the editor's view of a file, on the tool `editor`. Runs on the host."""

from __future__ import annotations

import difflib
import re

from hutch.actions.files import BINARY, is_binary, resolve
from hutch.actions.wire import error, observation
from hutch.results import Json
from hutch.sandbox import Sandbox

SOURCE = "oh_aci"
# difflib can take cubic time, and the sandbox chose the text.
_MAX_COMPARED_PAIRS = 1_000_000
_LINE_NUMBER = re.compile(r"(?<= [-+])\d+")


def _said(reply: Json) -> str:
    return f"ERROR:\n{reply['error']}" if reply["error"] else str(reply["output"])


def _shared_lines(one: list[str], other: list[str]) -> int:
    """How many both begin with."""
    unlike = (at for at, pair in enumerate(zip(one, other, strict=False)) if pair[0] != pair[1])
    return next(unlike, min(len(one), len(other)))


def _diff(old: str, new: str, path: str) -> str:
    """With no context, which OpenHands' parser cannot read."""
    before, after = old.split("\n"), new.split("\n")
    start = _shared_lines(before, after)
    end = _shared_lines(before[start:][::-1], after[start:][::-1])
    before, after = before[start : len(before) - end], after[start : len(after) - end]
    if len(before) * len(after) > _MAX_COMPARED_PAIRS:
        return ""
    lines = []
    for line in difflib.unified_diff(before, after, path, path, n=0):
        if line.startswith("@@"):
            line = _LINE_NUMBER.sub(lambda number: str(int(number[0]) + start), line)
        lines.append(line.rstrip())
    return "\n".join(lines)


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
