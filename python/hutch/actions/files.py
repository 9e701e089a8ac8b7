"""The `read` and `write` actions, on the sandbox's file methods. Runs on the host."""

from __future__ import annotations

import base64
import codecs
import io
import posixpath

from hutch.actions.wire import error, observation
from hutch.errors import HutchError, IsDirectoryError, NotFoundError, TooLargeError
from hutch.results import Json
from hutch.sandbox import Sandbox

BINARY = "ERROR_BINARY_FILE"
_MAX_SIZE = 64 << 20
_SAMPLE = 1024
_MEDIA_TYPES = {
    ".png": "image/png",
    ".jpg": "image/jpeg",
    ".jpeg": "image/jpeg",
    ".bmp": "image/bmp",
    ".gif": "image/gif",
    ".pdf": "application/pdf",
    ".mp4": "video/mp4",
    ".webm": "video/webm",
    ".ogg": "audio/ogg",
}


def resolve(path: str, cwd: str) -> str:
    """Keeps "..", whose meaning depends on the links inside."""
    parts = [part for part in posixpath.join(cwd, path).split("/") if part not in ("", ".")]
    return "/" + "/".join(parts)


def _looks_binary(sample: bytes) -> bool:
    if sample.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return False
    controls = sum(byte < 32 and byte not in b"\b\t\n\f\r\x1b" for byte in sample)
    return b"\0" in sample or controls * 16 > len(sample)


def is_binary(box: Sandbox, path: str) -> bool:
    """False too if it cannot be read: whoever reads it next says why."""
    try:
        reply = box.call("file.read", path=path, length=_SAMPLE, encoding="base64")
    except HutchError:
        return False
    return _looks_binary(base64.b64decode(reply["content"]))


def _lines(data: bytes, newline: str | None) -> list[str]:
    return io.StringIO(data.decode(), newline=newline).readlines()


def _too_large(path: str) -> Json:
    return error(f"File is too large: {path} is over 64 MiB. Use a command on a part of it.")


def read(box: Sandbox, args: Json, cwd: str) -> Json:
    path = resolve(args["path"], cwd)
    media_type = _MEDIA_TYPES.get(posixpath.splitext(path)[1].lower())
    # Upstream gives a picture as a data URL only by a relative path. Its web UI relies on that.
    if not (media_type and not posixpath.isabs(args["path"])) and is_binary(box, path):
        return error(BINARY)
    try:
        data = box.read_bytes(path, max_size=_MAX_SIZE)
        if media_type:
            url = f"data:{media_type};base64,{base64.b64encode(data).decode()}"
            return observation("read", url, path=path)
        lines = _lines(data, newline=None)
    except NotFoundError:
        return error(f"File not found: {path}. Your current working directory is {cwd}.")
    except IsDirectoryError:
        return error(f"Path is a directory: {path}. You can only read files")
    except UnicodeDecodeError:
        return error(f"File could not be decoded as utf-8: {path}.")
    except TooLargeError:
        return _too_large(path)
    start, end = max(args.get("start", 0), 0), args.get("end", -1)
    chosen = lines[start:] if end == -1 else lines[start : max(end, start + 1)]
    return observation("read", "".join(chosen), path=path)


def write(box: Sandbox, args: Json, cwd: str) -> Json:
    """The content takes the place of the lines [start:end], and always gains a newline."""
    path = resolve(args["path"], cwd)
    start, end = args.get("start", 0), args.get("end", -1)
    lines: list[str] = []
    mode = None
    try:
        if (start, end) == (0, -1):
            box.stat(path, follow=True)
        else:
            lines = _lines(box.read_bytes(path, max_size=_MAX_SIZE), newline="")
    except NotFoundError:
        mode = 0o664
    except IsDirectoryError:
        pass
    except UnicodeDecodeError:
        return error(f"File could not be decoded as utf-8: {path}")
    except TooLargeError:
        return _too_large(path)
    before, after = "".join(lines[:start]), "" if end == -1 else "".join(lines[end:])
    if before and not before.endswith(("\n", "\r")):
        before += "\n"
    try:
        box.write(path, f"{before}{args['content']}\n{after}", mode=mode)
    except IsDirectoryError:
        return error(f"Path is a directory: {path}. You can only write to files")
    return observation("write", "", path=path)
