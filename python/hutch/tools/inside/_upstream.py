"""Imports OpenHands' editor and AgentSkills without their heavy dependencies. Runs inside.

Upstream imports all of them at the top, and uses most only for a rare kind of file. Each gets a
stand-in for the time of the import, which brings the real thing when it is first used.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any

_SKILLS = "openhands.runtime.plugins.agent_skills"
_FOR_EDITOR = ("openhands_aci.linter", "openhands_aci.editor.md_converter")
_FOR_SKILLS = ("docx", "PyPDF2", "pptx", "pylatexenc", "pylatexenc.latex2text", "openai")
# What the converter of documents wants for spreadsheets, sound and YouTube.
_FOR_CONVERTER = (
    *("pandas", "speech_recognition"),
    *("youtube_transcript_api", "youtube_transcript_api.formatters"),
)
_PARTS = {".pdf": ["documents"], ".docx": ["documents"], ".pptx": ["documents"]}
_PARTS[".xlsx"] = ["documents", "sheets"]


def parts_to_view(suffix: str) -> list[str]:
    """Those that the editor needs for such a file."""
    return _PARTS.get(suffix.lower(), [])


class _Later:
    """An object that is made when it is first used."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self._make = functools.lru_cache(None)(make)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._make(), name)

    def __call__(self, *args: Any, **named: Any) -> Any:
        return self._make()(*args, **named)


class _StandIn(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        real = _Later(lambda: getattr(_import_now(self.__name__), name))
        # Every editor makes a linter and a converter at once, so those wait too.
        return functools.partial(_Later, real) if self.__name__ in _FOR_EDITOR else real


@contextlib.contextmanager
def _deferred(names: Sequence[str]) -> Iterator[None]:
    missing = [name for name in names if name not in sys.modules]
    sys.modules.update({name: _StandIn(name) for name in missing})
    try:
        yield
    finally:
        for name in missing:
            del sys.modules[name]


def _import_now(name: str) -> ModuleType:
    with _deferred(_FOR_CONVERTER if name in _FOR_EDITOR else []):
        return importlib.import_module(name)


@contextlib.contextmanager
def _logging_unchanged() -> Iterator[None]:
    """The editor's import calls basicConfig(level=DEBUG), which yields to any handler."""
    handler = logging.NullHandler()
    logging.root.addHandler(handler)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)


@contextlib.contextmanager
def first_on_path(path: str) -> Iterator[None]:
    """A part starts on its own versions. Afterwards it is last, and the image's packages win."""
    sys.path.insert(0, path)
    try:
        yield
    finally:
        sys.path.remove(path)
        sys.path.append(path)


def import_editor() -> ModuleType:
    with _logging_unchanged(), _deferred(_FOR_EDITOR):
        return importlib.import_module("openhands_aci.editor")


def import_skills(path: str) -> dict[str, Any]:
    """The skills, by name."""
    with first_on_path(path), _logging_unchanged(), _deferred((*_FOR_EDITOR, *_FOR_SKILLS)):
        skills = importlib.import_module(f"{_SKILLS}.agentskills")
    return {name: getattr(skills, name) for name in skills.__all__}
