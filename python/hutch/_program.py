"""Finds and runs the `hutch` program."""

import json
import os
import subprocess
import threading
from collections import deque
from collections.abc import Iterable, Mapping
from typing import Any

from hutch._pipes import pipe_from
from hutch.errors import HutchError, InvalidArgumentError, error_of

_QUOTED_LINES = 40


def find_program() -> str:
    """$HUTCH_PROGRAM; else the one that was installed with this package; else the one on PATH."""
    if chosen := os.environ.get("HUTCH_PROGRAM"):
        return chosen
    packages = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    # PREFIX/lib/pythonX.Y/site-packages, or the folder of `pip install --target`.
    is_in_prefix = packages.endswith(("site-packages", "dist-packages"))
    prefix = os.path.normpath(f"{packages}/../../..") if is_in_prefix else packages
    beside = os.path.join(prefix, "bin", "hutch")
    return beside if os.access(beside, os.X_OK) else "hutch"


def to_json(value: object) -> bytes:
    """Takes paths and any mapping too."""

    def convert(item: Any) -> object:
        if isinstance(item, Mapping):
            return dict(item)
        if isinstance(item, os.PathLike):
            return os.fspath(item)
        raise TypeError(f"it takes no {type(item).__name__}; use text, a number or a list")

    try:
        return json.dumps(value, default=convert, ensure_ascii=False, allow_nan=False).encode()
    except (TypeError, ValueError) as error:
        raise InvalidArgumentError(f"cannot send that to hutch: {error}") from None


def log_notice(notice: str) -> None:
    import logging  # few calls have anything to say, and it is slow to import

    is_routine = " is published at " in notice
    logging.getLogger("hutch").log(logging.INFO if is_routine else logging.WARNING, "%s", notice)


def _listen(lines: Iterable[str], said: deque[str], notices: list[str] | None) -> None:
    for line in lines:
        said.append(line.rstrip())
        if line.startswith("hutch: "):
            log_notice(said[-1])
            if notices is not None:
                notices.append(said[-1].removeprefix("hutch: "))


def _failure(status: int, said: deque[str]) -> HutchError:
    try:
        report = json.loads(said[-1])
        return error_of(report["kind"], report["message"])
    except (IndexError, KeyError, TypeError, ValueError):
        # A helper program, or the loader, has spoken.
        return HutchError("\n".join(said).removeprefix("hutch: ") or f"hutch gave {status}")


class Program:
    """The program and the store as they were when this was made."""

    def __init__(self) -> None:
        self.path = find_program()
        self.env = dict(os.environ)
        if home := self.env.get("HUTCH_HOME"):
            self.env["HUTCH_HOME"] = os.path.abspath(home)

    def run(self, *words: str, stdin: bytes = b"", notices: list[str] | None = None) -> str:
        """Returns its output. What it says on the way goes to `notices` and the log, at once."""
        if any("\0" in word for word in words):
            raise InvalidArgumentError("a name, path or argument cannot hold a NUL")
        said: deque[str] = deque(maxlen=_QUOTED_LINES)
        with self._spawn(words, stdin) as process:
            listener = threading.Thread(target=_listen, args=(process.stderr, said, notices))
            listener.start()
            output = process.stdout.read() if process.stdout else ""
            listener.join()
        if process.returncode != 0:
            raise _failure(process.returncode, said)
        return output

    def json(self, *words: str) -> Any:
        return json.loads(self.run(*words))

    def _spawn(self, words: tuple[str, ...], stdin: bytes) -> "subprocess.Popen[str]":
        given = pipe_from(stdin)
        try:
            return subprocess.Popen(
                [self.path, "--json-errors", *words],
                stdin=given,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=self.env,
                encoding="utf-8",
                errors="replace",
            )
        except OSError as error:
            raise HutchError(
                f"cannot run {self.path}: {error.strerror}; install the package with pip, or "
                "set HUTCH_PROGRAM to the path of hutch"
            ) from None
        finally:
            os.close(given)
