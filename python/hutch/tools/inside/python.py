"""The worker of the tool `python`: chooses an interpreter, and runs cells on its kernel."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

from . import _python_facts, _upstream
from ._kernel import Kernel
from ._worker import Call, Json, Refusal, Spent, trusting_environment

_SECONDS_TO_STOP = 5
_INTERRUPTS = 2  # IPython swallows one that comes during its own callbacks
_MAX_IMAGES = 24 << 20
_MAX_PIECE = 1 << 20
# `!command` runs on a terminal, which adds the carriage returns.
_ESCAPES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\r(?=\n)")
_USES_PLOTS = re.compile(r"(\b(import|from) [\w., ]{0,200}|%)\bmatplotlib\b")
_USES_READERS = re.compile(r"\bparse_(pdf|docx|latex|pptx)\b")
_IGNORED = "The cell ignored the interrupt, so the kernel was killed. Its state is lost."


def _describe(interpreter: str) -> Json | None:
    source = Path(_python_facts.__file__).read_text()
    try:
        output = subprocess.run([interpreter, "-c", source], capture_output=True, timeout=60).stdout
        return dict(json.loads(output.splitlines()[-1]))
    except (OSError, subprocess.TimeoutExpired, ValueError, IndexError):
        return None


def _choose_python(request: Json) -> Json:
    """The image's if it will do, so that the image's packages import."""
    least = 10 if request.get("skills") else 8
    asked = request.get("interpreter")
    for name in [asked] if asked else ["python3", "python"]:
        facts = _describe(path) if (path := shutil.which(name)) else None
        if facts and facts["minor"] >= least and facts["takes_wheels"]:
            return facts
    if asked:
        raise Refusal(f"{asked} is missing, or is not CPython 3.{least} or later")
    return _python_facts.facts() | {"has_kernel": False}


def _parts_for_skills(code: str) -> list[str]:
    suffixes = set(re.findall(r"\.\w+", code)) if "file_editor" in code else set()
    parts = [part for suffix in suffixes for part in _upstream.parts_to_view(suffix)]
    return [*parts, "documents"] if _USES_READERS.search(code) else parts


def _shorten(text: str) -> str:
    half = _MAX_PIECE // 2
    if len(text) <= _MAX_PIECE:
        return text
    return f"{text[:half]}\n[{len(text) - _MAX_PIECE} characters cut]\n{text[-half:]}"


@dataclass
class _Cell:
    """What the kernel has said of one cell."""

    value: str = ""
    error: str | None = None
    images: list[str] = field(default_factory=list)
    image_bytes: int = 0
    reply: Json | None = None
    has_begun: bool = False
    is_idle: bool = False
    timed_out: bool = False
    asks_exit: bool = False

    def take(self, kind: str, content: Json) -> None:
        data = content.get("data", {})
        if kind == "execute_input":
            self.has_begun = True
        elif kind == "status":
            self.is_idle = content["execution_state"] == "idle"
        elif kind == "execute_reply":
            self.reply = content
            payload = content.get("payload", [])
            self.asks_exit = any(item["source"] == "ask_exit" for item in payload)
            pages = (item.get("data", {}) for item in payload)
            self.value += "".join(page.get("text/plain", "") for page in pages)
        elif kind == "error":
            self.error = _shorten("\n".join(content["traceback"]))
        elif kind == "execute_result":
            self.value = _shorten(self.value + str(data.get("text/plain", "")))
        if kind in ("execute_result", "display_data") and "image/png" in data:
            self.image_bytes += len(image := str(data["image/png"]).replace("\n", ""))
            self.images += [image] if self.image_bytes <= _MAX_IMAGES else []


class Worker:
    def __init__(self, settings: Json) -> None:
        self._cwd = os.getcwd()
        os.chdir(settings["folder"])
        self._python: Json = {}
        self._kernel: Kernel | None = None
        self._added: set[str] = set()

    def _start_kernel(self, request: Json, call: Call) -> Kernel:
        self._python = _choose_python(request)
        part = "" if self._python["has_kernel"] else call.need("kernel", self._python)
        is_own = self._python["executable"] == sys.executable
        env = trusting_environment() if is_own else dict(os.environ)
        if is_own:
            env.pop("PYTHONHOME", None)
        self._kernel = Kernel(self._python["executable"], part, env)
        self._kernel.wait_until_ready(call)
        self._in_kernel(self._kernel, call, "set_up", self._cwd, {})
        self._kernel.output.take()
        return self._kernel

    def _in_kernel(self, kernel: Kernel, call: Call, function: str, *arguments: object) -> str:
        """Calls a function of _in_kernel.py, and returns the repr of its result."""
        module = f"__import__('sys').modules['{__package__}._in_kernel']"
        expressions = {"it": f"{module}.{function}(*{arguments!r})"}
        sent = kernel.execute("", silent=True, user_expressions=expressions)
        while (message := kernel.receive(sent))[0] != "execute_reply":
            pass
        call.restart_clock()
        result = message[1].get("user_expressions", {}).get("it", message[1])
        if result["status"] != "ok":
            raise Refusal(f"the cell did not run: {result.get('ename')}: {result.get('evalue')}")
        return str(result["data"]["text/plain"])

    def _add(self, kernel: Kernel, call: Call, part: str, function: str = "add_path") -> None:
        if part not in self._added:
            self._in_kernel(kernel, call, function, call.need(part, self._python))
            self._added.add(part)

    def _equip(self, kernel: Kernel, request: Json, call: Call) -> None:
        code = request["code"]
        if request.get("skills"):
            if self._python["minor"] < 10:
                raise Refusal("AgentSkills need Python 3.10; stop this kernel first", "unsupported")
            self._add(kernel, call, "skills", "add_skills")
        for part in _parts_for_skills(code) if "skills" in self._added else []:
            self._add(kernel, call, part)
        if (
            _USES_PLOTS.search(code)
            and self._in_kernel(kernel, call, "has", "matplotlib") != "True"
        ):
            self._add(kernel, call, "plots", "add_plots")
        if "cwd" in request or "env" in request:
            self._in_kernel(kernel, call, "set_up", request.get("cwd"), request.get("env", {}))

    @staticmethod
    def _run(kernel: Kernel, request: Json, call: Call) -> _Cell:
        cell, sent = _Cell(), kernel.execute(request["code"])
        deadline = time.monotonic() + request.get("timeout", float("inf"))
        interrupts = 0
        while not (cell.is_idle and (cell.reply or cell.timed_out)):
            cell.take(*kernel.receive(sent))
            is_due = time.monotonic() > deadline or (not interrupts and call.is_abandoned())
            # Until the cell has begun, the kernel would ignore the signal.
            if not is_due or not cell.has_begun or cell.reply or cell.is_idle:
                continue
            if interrupts == _INTERRUPTS:
                kernel.signal(signal.SIGKILL)
                cell.error, call.is_last = _IGNORED, True
                break
            kernel.signal(signal.SIGINT)
            cell.timed_out, interrupts = True, interrupts + 1
            deadline = time.monotonic() + _SECONDS_TO_STOP / _INTERRUPTS
        return cell

    def handle(self, request: Json, call: Call) -> Json:
        if self._kernel and self._kernel.process.poll() is not None:
            raise Spent
        kernel = self._kernel or self._start_kernel(request, call)
        self._equip(kernel, request, call)
        cell = self._run(kernel, request, call)
        call.is_last |= cell.asks_exit
        text = kernel.output.take() + cell.value
        if cell.image_bytes > _MAX_IMAGES:
            text += "\n[Images past 24 MiB were left out.]"
        if os.path.exists(link := f"/proc/{kernel.process.pid}/cwd") and not call.is_last:
            self._cwd = os.readlink(link)
        return {
            "text": _ESCAPES.sub("", text),
            "images": cell.images,
            "error": cell.error and _ESCAPES.sub("", cell.error),
            "timed_out": cell.timed_out,
            "cwd": self._cwd,
            "interpreter": self._python["executable"],
        }
