"""A Linux sandbox for coding agents and CI: no Docker, no daemon, no root.

with hutch.Sandbox(memory="1g") as box:
    box.run("cd /tmp && x=41")
    print(box.run("echo $PWD $((x + 1))").output)
"""

import importlib
from typing import TYPE_CHECKING

from hutch.errors import (
    BusyError,
    CommandError,
    EditError,
    ExistsError,
    HutchError,
    InvalidArgumentError,
    IsDirectoryError,
    NotDirectoryError,
    NotFoundError,
    PausedError,
    PermissionDeniedError,
    StoppedError,
    TooLargeError,
    ToolError,
    UnsupportedError,
)
from hutch.results import (
    CellResult,
    Change,
    Chunk,
    ExecResult,
    FileInfo,
    Listing,
    Match,
    Port,
    SearchResult,
    ShellResult,
    Stats,
)
from hutch.sandbox import Sandbox, list_sandboxes
from hutch.stream import Stream

if TYPE_CHECKING:
    from hutch import images
    from hutch.aio import AsyncSandbox, AsyncStream
else:

    def __getattr__(name):
        """These take longer to import than all the rest, so they wait until they are wanted."""
        if name == "images":
            return importlib.import_module("hutch.images")
        if name in ("AsyncSandbox", "AsyncStream"):
            return getattr(importlib.import_module("hutch.aio"), name)
        raise AttributeError(f"module 'hutch' has no attribute {name!r}")


__all__ = [
    "AsyncSandbox",
    "AsyncStream",
    "BusyError",
    "CellResult",
    "Change",
    "Chunk",
    "CommandError",
    "EditError",
    "ExecResult",
    "ExistsError",
    "FileInfo",
    "HutchError",
    "InvalidArgumentError",
    "IsDirectoryError",
    "Listing",
    "Match",
    "NotDirectoryError",
    "NotFoundError",
    "PausedError",
    "PermissionDeniedError",
    "Port",
    "Sandbox",
    "SearchResult",
    "ShellResult",
    "Stats",
    "StoppedError",
    "Stream",
    "TooLargeError",
    "ToolError",
    "UnsupportedError",
    "images",
    "list_sandboxes",
]
