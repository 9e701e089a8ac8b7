"""The kernel's main program, and what the worker calls in it. Runs inside, on the image's Python,
which may be as old as 3.8.

Arguments: the connection file, and the folder that has ipykernel unless the image does.
"""

from __future__ import annotations

import contextlib
import importlib.util
import os
import shlex
import site
import sys
from typing import Any

from . import _upstream

_FLAGS = (
    # Python's and its children's output share one pipe, so they keep their order.
    "--IPKernelApp.outstream_class=None",
    "--IPKernelApp.log_level=ERROR",
    "--HistoryManager.enabled=False",
)


def _print_display(message: Any) -> Any:
    if message["msg_type"] == "display_data" and "text/plain" in message["content"]["data"]:
        print(message["content"]["data"]["text/plain"])
    return message


def _equip_pip(shell: Any, part: str) -> None:
    os.environ.setdefault("PIP_BREAK_SYSTEM_PACKAGES", "1")
    # Python leaves it out if it is missing at the start, and pip may be about to make it.
    if site.ENABLE_USER_SITE and site.getusersitepackages() not in sys.path:
        sys.path.append(site.getusersitepackages())
    if part and not importlib.util.find_spec("pip"):
        command = shlex.join([sys.executable, f"{part}/spare/pip/__pip-runner__.py"])
        # hutch's own Python lies in the cache too, which is read-only.
        if os.path.realpath(sys.prefix).startswith(os.path.dirname(part) + "/"):
            command = f"PIP_USER=1 {command}"
        shell.register_magic_function(lambda line: shell.system(f"{command} {line}"), "line", "pip")


def _forget_listings(*_: object) -> None:
    """A cell may have installed something."""
    importlib.invalidate_caches()


def main(connection_file: str, part: str) -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="replace", write_through=True)  # type: ignore[union-attr]
    # IPython's profile would otherwise be a change to the sandbox's files.
    has_profile = "IPYTHONDIR" in os.environ
    os.environ.setdefault("IPYTHONDIR", os.getcwd())
    with _upstream.first_on_path(part) if part else contextlib.nullcontext():
        app = importlib.import_module("ipykernel.kernelapp").IPKernelApp.instance()
        app.initialize(["-f", connection_file, *_FLAGS])
        _equip_pip(app.shell, part)
    if not has_profile:
        del os.environ["IPYTHONDIR"]
    # Leaves it in os.environ, for matplotlib here, but keeps it from Pythons that lack the backend.
    if "matplotlib_inline" in os.environ.get("MPLBACKEND", ""):
        os.unsetenv("MPLBACKEND")
    app.shell.display_pub.register_hook(_print_display)
    app.shell.events.register("pre_run_cell", _forget_listings)
    app.start()


def has(module: str) -> bool:
    importlib.invalidate_caches()
    return importlib.util.find_spec(module) is not None


def add_path(path: str) -> None:
    sys.path.append(path)


def add_plots(path: str) -> None:
    """matplotlib gets the image's numpy, whose arrays it will be given, and its own helpers."""
    with contextlib.suppress(ImportError):
        importlib.import_module("numpy")
    # The cell will meet any error itself.
    with contextlib.suppress(ImportError), _upstream.first_on_path(path):
        importlib.import_module("matplotlib")


def add_skills(path: str) -> None:
    shell = importlib.import_module("IPython").get_ipython()
    shell.push(_upstream.import_skills(path), interactive=False)


def set_up(cwd: str | None, env: dict[str, str]) -> None:
    if cwd:
        os.chdir(cwd)
    os.environ.update(env)
