"""A Linux sandbox for coding agents and CI: no Docker, no daemon, no root.

with hutch.Sandbox(memory="1g") as box:
    box.run("cd /tmp && x=41")
    print(box.run("echo $PWD $((x + 1))").output)
"""

from typing import TYPE_CHECKING

from hutch import images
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
    from hutch.aio import AsyncSandbox, AsyncStream
else:

    def __getattr__(name):
        """asyncio takes longer to import than all the rest, so it waits until it is wanted."""
        if name not in ("AsyncSandbox", "AsyncStream"):
            raise AttributeError(f"module 'hutch' has no attribute {name!r}")
        from hutch import aio

        return getattr(aio, name)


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
