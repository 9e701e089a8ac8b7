"""The `run_ipython` action, on the tool `python`. Runs on the host."""

from __future__ import annotations

import functools
from collections.abc import Mapping

from hutch.actions.image import INTERPRETER
from hutch.actions.wire import observation
from hutch.errors import HutchError
from hutch.results import Json
from hutch.sandbox import Sandbox


def _text(reply: Json, timeout: float) -> str:
    if reply["timed_out"]:
        return f"[Execution timed out ({float(timeout)} seconds).]"
    text = "\n".join(part.rstrip() for part in (reply["text"], reply["error"]) if part)
    return text if text or reply["images"] else "[Code executed successfully with no output]"


class Kernel:
    """Follows the shell into a new directory. Until then, a cell's own os.chdir holds."""

    def __init__(self, box: Sandbox) -> None:
        self._box = box
        self._followed: str | None = None

    @functools.cached_property
    def _interpreter(self) -> str | None:
        try:
            self._box.stat(INTERPRETER, follow=True)
        except HutchError:
            return None
        return INTERPRETER

    def run(self, args: Json, timeout: float, cwd: str, env: Mapping[str, str]) -> Json:
        # After a failure there may be a new kernel, which has followed nowhere.
        followed, self._followed = self._followed, None
        reply = self._box.tool(
            "python",
            code=args["code"],
            timeout=timeout or None,
            cwd=None if cwd == followed else cwd,
            env=dict(env),
            skills=True,
            interpreter=self._interpreter,
        )
        self._followed = None if reply["timed_out"] or reply.get("restarted") else cwd
        content = _text(reply, timeout)
        if args.get("include_extra", True):
            content += f"\n[Jupyter current working directory: {reply['cwd']}]"
            content += f"\n[Jupyter Python interpreter: {reply['interpreter']}]"
        urls = [f"data:image/png;base64,{image}" for image in reply["images"]]
        return observation("run_ipython", content, code=args["code"], image_urls=urls or None)
