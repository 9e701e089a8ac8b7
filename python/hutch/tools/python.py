"""The tool `python`: cells on an IPython kernel. This side runs on the host."""

import base64
from types import NoneType

from hutch.errors import InvalidArgumentError
from hutch.results import Json
from hutch.tools._kit import Kit, Start
from hutch.tools._parts import WHEELS_ONLY, Part, Python, pip_part
from hutch.tools._upstream import documents_part, sheets_part, skills_part

MEMBERS = {"code": str, "skills": bool, "interpreter": str}

_PNG = b"\x89PNG\r\n\x1a\n"
_RESTARTED = "[The kernel had ended. This is a new one, and the state of the old is lost.]\n"


def _kernel_part(python: Python) -> Part:
    """Without the debugger and the completer. pip is put aside for a Python with none."""
    unused = ["debugpy", "jedi"]
    aside = 'mkdir "$PREFIX/spare"; mv "$PREFIX"/pip* "$PREFIX/spare"'
    return pip_part(
        "kernel", [WHEELS_ONLY, "ipykernel>=6.29,<7", "pip"], python, without=unused, then=aside
    )


def _plots_part(python: Python) -> Part:
    """A later matplotlib refuses the numpy of many an image."""
    return pip_part("plots", [WHEELS_ONLY, "matplotlib>=3.7,<3.11"], python)


ON_DEMAND = {
    "kernel": _kernel_part,
    "plots": _plots_part,
    "skills": skills_part,
    "documents": documents_part,
    "sheets": sheets_part,
}


def prepare(kit: Kit, request: Json) -> Start:
    return Start([kit.install(pip_part("zmq", [WHEELS_ONLY, "pyzmq>=26,<28"], kit.own_python))])


def _is_png(text: object) -> bool:
    try:
        return isinstance(text, str) and base64.b64decode(text, validate=True).startswith(_PNG)
    except ValueError:
        return False


def call(kit: Kit, request: Json) -> Json:
    if request.get("stop"):
        return kit.ask(request)
    if "code" not in request:
        raise InvalidArgumentError("the tool python needs code")
    reply = kit.pick(
        kit.ask(request),
        text=str,
        images=list,
        error=(str, NoneType),
        timed_out=bool,
        cwd=str,
        interpreter=str,
    )
    reply["images"] = [image for image in reply["images"] if _is_png(image)]
    if reply.get("restarted"):
        reply["text"] = _RESTARTED + reply["text"]
    return reply
