"""`hutch tools`: fills the cache ahead of time, lists it, or clears it. Runs on the host."""

import argparse
import logging
import os
from pathlib import Path

from hutch.errors import InvalidArgumentError
from hutch.sandbox import Sandbox
from hutch.tools._kit import Kit, open_cache
from hutch.tools._parts import Python
from hutch.tools._request import find_tool, tool_names


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="hutch tools", description="The cache of tools.")
    commands = parser.add_subparsers(dest="command", required=True)
    install = commands.add_parser("install", help="install tools now, and not on first use")
    install.add_argument("names", nargs="*", metavar="TOOL", help="by default, all of them")
    install.add_argument(
        "--python",
        action="append",
        default=[],
        metavar="VERSION[:musl]",
        help="also for an image that has this Python, as in 3.12; repeatable",
    )
    install.add_argument("--level", choices=["full", "confined"], help="the installer's isolation")
    commands.add_parser("ls", help="list the parts in the cache")
    commands.add_parser("clear", help="empty the cache; workers that are running may then fail")
    return parser


def _python(text: str) -> Python:
    python = Python(*text.split(":", 1))
    if not python.is_known:
        raise InvalidArgumentError(f"--python takes a version from 3.8, or 3.12:musl; not {text!r}")
    return python


def _install(box: Sandbox, names: list[str], pythons: list[Python]) -> None:
    for name, tool in [(name, find_tool(name)) for name in names or tool_names()]:
        kit = Kit(box, name, tool)
        open_cache(box).install_workers()
        tool.prepare(kit, {})
        for python in [kit.own_python, *(pythons if name == "python" else [])]:
            for part in getattr(tool, "ON_DEMAND", {}).values():
                kit.install(part(python))


def _mebibytes(folder: Path) -> float:
    paths = (os.path.join(top, name) for top, _, names in os.walk(folder) for name in names)
    return sum(os.lstat(path).st_size for path in paths) / (1 << 20)


def main(arguments: list[str]) -> int:
    given = _parser().parse_args(arguments)
    logging.basicConfig(format="hutch: %(message)s", level=logging.INFO)
    pythons = [_python(text) for text in getattr(given, "python", [])]
    # hutch itself knows where the cache is, and which level this machine allows.
    with Sandbox("host", level=getattr(given, "level", None)) as box:
        if given.command == "install":
            _install(box, given.names, pythons)
        elif given.command == "clear":
            open_cache(box).clear()
        else:
            for part in open_cache(box).parts():
                print(f"{_mebibytes(part):6.0f} MiB  {part}")
    return 0
