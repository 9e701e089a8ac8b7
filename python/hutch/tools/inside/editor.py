"""The worker of the tool `editor`: hands requests to openhands-aci's OHEditor."""

import os
import sys

from . import _upstream
from ._worker import Call, Json

_ARGUMENTS = ("command", "path", "view_range", "file_text", "old_str", "new_str", "insert_line")


def _is_special(path: str) -> bool:
    """The editor would wait on a pipe for good, or read a device without end."""
    return os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))


def _failure(message: str) -> Json:
    return {"output": "", "error": message, "old_content": None, "new_content": None}


class Worker:
    def __init__(self, settings: Json) -> None:
        self._upstream = _upstream.import_editor()
        self._editor = self._upstream.OHEditor(workspace_root=os.getcwd())
        self._added: set[str] = set()

    def handle(self, request: Json, call: Call) -> Json:
        path = request["path"]
        if _is_special(path):
            return _failure(f"{path} is neither a regular file nor a directory.")
        if request["command"] == "view" and os.path.isfile(path):
            for part in set(_upstream.parts_to_view(os.path.splitext(path)[1])) - self._added:
                sys.path.append(call.need(part))
                self._added.add(part)
        try:
            result = self._editor(**{name: request[name] for name in _ARGUMENTS if name in request})
        except self._upstream.ToolError as error:
            return _failure(error.message)
        except Exception as error:  # such as a file that the user may not read; keep the history
            return _failure(f"{type(error).__name__}: {error}")
        if result.error:
            return _failure(result.error)
        contents = {"old_content": result.old_content, "new_content": result.new_content}
        return {"output": result.output or "", "error": None, **contents}
