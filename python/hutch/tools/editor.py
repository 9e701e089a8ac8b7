"""The tool `editor`: OpenHands' file editor. This side runs on the host."""

from types import NoneType

from hutch.errors import InvalidArgumentError
from hutch.results import Json
from hutch.tools._kit import Kit, Start
from hutch.tools._upstream import documents_part, sheets_part, skills_part

MEMBERS = {
    "command": str,
    "path": str,
    "view_range": list,
    "file_text": str,
    "old_str": str,
    "new_str": str,
    "insert_line": int,
}
ON_DEMAND = {"documents": documents_part, "sheets": sheets_part}


def prepare(kit: Kit, request: Json) -> Start:
    return Start([kit.install(skills_part(kit.own_python))])


def call(kit: Kit, request: Json) -> Json:
    if request.get("stop"):
        return kit.ask(request)
    if "command" not in request or "path" not in request:
        raise InvalidArgumentError("the tool editor needs a command and a path")
    text = (str, NoneType)
    return kit.pick(kit.ask(request), output=str, error=text, old_content=text, new_content=text)
