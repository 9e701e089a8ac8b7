"""`hutch mcp`: one sandbox's shell, files and Python for an MCP client, on stdin and stdout.

The person who starts it chooses the sandbox's options. No tool can change them or reach the host.
"""

import argparse
import functools
import io
import itertools
import posixpath
from collections.abc import Awaitable, Callable
from typing import Annotated, Any

from mcp.server.mcpserver import Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import Field

from hutch.adapters._output import marked
from hutch.aio import AsyncSandbox
from hutch.errors import BusyError, HutchError
from hutch.options import Options
from hutch.results import ShellResult
from hutch.sandbox import Sandbox

__all__ = ["main"]

# What one answer may take of a model's context.
_MAX_TEXT = 30_000
_MAX_ENTRIES = 500
_MAX_IMAGE = 5 << 20
_MAX_FILE = 64 << 20
_IMAGE_FORMATS = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".gif": "gif", ".webp": "webp"}
_SHELL = "mcp"
_SHORT_FLAGS = {
    "volume": "-v",
    "env": "-e",
    "workdir": "-w",
    "user": "-u",
    "memory": "-m",
    "publish": "-p",
}

_Seconds = Annotated[float, Field(ge=0, le=86_400, description="seconds")]
_Count = Annotated[int, Field(ge=1)]


def _shortened(text: str) -> str:
    half = _MAX_TEXT // 2
    return text if len(text) <= _MAX_TEXT else marked(text[:half] + text[-half:], half)


def _report(result: ShellResult) -> str:
    status = {
        "done": f"exit code {result.exit_code}, in {result.cwd}",
        "running": "still running: use shell_input to wait, or shell_interrupt",
        "waiting_input": "waiting for input: use shell_input, or shell_interrupt",
        "timed_out": "killed",
    }[result.state]
    status += "; a process was killed for lack of memory" if result.oom else ""
    status += "; bash ended, and the next command gets a new one" if result.shell_restarted else ""
    output = marked(result.output, result.output_cut_at).removesuffix("\n")
    return f"{output}\n[{status}]" if output else f"[{status}]"


def _listed(lines: list[str], is_truncated: bool) -> str:
    more = ["[there is more: narrow the request]"] if is_truncated else []
    return _shortened("\n".join(lines + more)) or "[nothing]"


class _Tools:
    """A model reads these docstrings."""

    def __init__(self, box: AsyncSandbox) -> None:
        self._box = box

    async def shell(self, command: str, timeout: _Seconds = 50) -> str:
        """Runs a command in a bash that keeps its directory and variables. Returns when it ends or
        waits for input. After the timeout it goes on running. Start servers with `&`."""
        try:
            result = await self._box.run(
                command,
                interactive=True,
                shell=_SHELL,
                timeout=timeout,
                on_timeout="keep",
                max_output=_MAX_TEXT,
            )
        except BusyError:
            raise ToolError(
                "the last command is still running: use shell_input to wait, or shell_interrupt"
            ) from None
        return _report(result)

    async def shell_input(self, text: str = "", timeout: _Seconds = 50) -> str:
        """Types text into the running command; end it with a newline for Enter. With no text, only
        waits. Returns the new output."""
        act = functools.partial(self._box.send_input, text) if text else self._box.wait
        return _report(await act(shell=_SHELL, timeout=timeout, max_output=_MAX_TEXT))

    async def shell_interrupt(self) -> str:
        """Presses Ctrl-C, and kills the command if it is still there after two seconds."""
        result = await self._box.interrupt(
            shell=_SHELL, timeout=2, on_timeout="kill", until_done=True, max_output=_MAX_TEXT
        )
        return _report(result)

    async def read_file(self, path: str, first_line: _Count = 1, lines: _Count = 2000) -> Any:
        """Reads lines of a text file, or shows a PNG, JPEG, GIF or WebP image."""
        if kind := _IMAGE_FORMATS.get(posixpath.splitext(path)[1].lower()):
            data = await self._box.read_bytes(path, max_size=_MAX_IMAGE, shell=_SHELL)
            return Image(data=data, format=kind)
        data = await self._box.read_bytes(path, max_size=_MAX_FILE, shell=_SHELL)
        count = data.count(b"\n") + (not data.endswith(b"\n"))
        if first_line > count:
            raise ToolError(f"{path} ends at line {count}")
        text, last = "", first_line - 1
        for line in itertools.islice(io.BytesIO(data), last, min(count, last + lines)):
            if text and len(text) + len(line) > _MAX_TEXT:
                break
            text, last = text + line.decode(errors="replace"), last + 1
        more = f"[lines {first_line} to {last} of {count}]" if data and last < count else ""
        return _shortened(text) + more

    async def write_file(self, path: str, content: str) -> str:
        """Makes or replaces a file, and makes its folders."""
        await self._box.write(path, content, shell=_SHELL)
        return f"wrote {path}"

    async def edit_file(self, path: str, old: str, new: str, replace_all: bool = False) -> str:
        """Replaces the exact text `old`, which must occur once unless `replace_all` is set."""
        count = await self._box.edit(path, old, new, all=replace_all, shell=_SHELL)
        return f"replaced {count} in {path}"

    async def list_files(self, path: str = ".", depth: _Count = 1) -> str:
        """Lists a folder. The names of folders end with a slash."""
        found = await self._box.list_files(path, depth=depth, limit=_MAX_ENTRIES, shell=_SHELL)
        names = [entry.path + "/" * (entry.type == "directory") for entry in found.entries]
        return _listed(names, found.truncated)

    async def search_files(self, pattern: str, path: str = ".", glob: str | None = None) -> str:
        """Finds the lines that match an extended regular expression, in a file or a tree."""
        found = await self._box.search(pattern, path, glob=glob, limit=_MAX_ENTRIES, shell=_SHELL)
        return _listed([f"{m.path}:{m.line}:{m.text}" for m in found.matches], found.truncated)

    async def run_python(self, code: str, timeout: _Seconds = 50) -> Any:
        """Runs a cell in an IPython kernel that keeps its variables. Returns what it printed, its
        value and its plots. The timeout interrupts it."""
        cell = await self._box.run_python(code, timeout=timeout)
        failure = f"[interrupted after {timeout:g} s]" if cell.timed_out else cell.error
        if failure:
            raise ToolError(_shortened(f"{cell.text}\n{failure}".strip()))
        return [_shortened(cell.text), *(Image(data=png, format="png") for png in cell.images)]


def _with_messages(tool: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
    """The SDK hides the text of any other exception from the model."""

    @functools.wraps(tool)
    async def call(**arguments: Any) -> Any:
        try:
            return await tool(**arguments)
        except HutchError as error:
            raise ToolError(str(error)) from error

    return call


def _server(box: Sandbox) -> MCPServer[Any]:
    start = box.run(":", shell=_SHELL).cwd
    server: MCPServer[Any] = MCPServer(
        "hutch",
        instructions=f"These tools act in one Linux sandbox. Its shell starts in {start}, and a "
        "relative path starts in the shell's directory.",
        log_level="WARNING",
    )
    tools = _Tools(AsyncSandbox.wrap(box))
    for name in (name for name in vars(_Tools) if not name.startswith("_")):
        only_reads = name in ("read_file", "list_files", "search_files")
        server.add_tool(
            _with_messages(getattr(tools, name)),
            annotations=ToolAnnotations(read_only_hint=only_reads),
            structured_output=False,
        )
    return server


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="hutch mcp",
        usage="hutch mcp [options]",
        description="Gives an MCP client a sandboxed shell, files and Python, on stdin and stdout. "
        "The sandbox is removed when the client leaves.",
        epilog="Any option of `hutch start` works too: hutch mcp -v .:/work -w /work --net nat",
        allow_abbrev=False,
        argument_default=argparse.SUPPRESS,
    )
    parser.add_argument("--attach", metavar="NAME", help="use a sandbox that exists, and leave it")
    parser.add_argument("--url", help="use that gateway, with the key in $HUTCH_API_KEY")
    for name, kind in {"image": str, **Options.__annotations__}.items():
        flags = filter(None, [f"--{name.replace('_', '-')}", _SHORT_FLAGS.get(name)])
        is_list, is_switch = "Sequence" in str(kind), "bool" in str(kind)
        action = "append" if is_list else "store_true" if is_switch else "store"
        parser.add_argument(*flags, action=action, help=argparse.SUPPRESS)
    return parser


def _open(options: dict[str, Any]) -> Sandbox:
    if "attach" not in options:
        return Sandbox(**options)
    if others := sorted(options.keys() - {"attach", "url"}):
        flag = others[0].replace("_", "-")
        raise HutchError(f"--{flag} is for a new sandbox; leave it out, or leave out --attach")
    return Sandbox.attach(options["attach"], url=options.get("url"))


def main(arguments: list[str]) -> int:
    with _open(vars(_parser().parse_args(arguments))) as box:
        _server(box).run("stdio")
    return 0
