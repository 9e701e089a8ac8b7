"""Finds a tool by name, and checks a request against its members. Runs on the host."""

import importlib
import json
import os
from collections.abc import Mapping
from types import ModuleType

from hutch._program import to_json
from hutch.errors import InvalidArgumentError, NotFoundError
from hutch.results import Json

Members = Mapping[str, type | tuple[type, ...]]

_COMMON: Members = {"user": str, "cwd": str, "env": dict, "timeout": (int, float), "stop": bool}
_MAX_SECONDS = 365 * 24 * 3600


def tool_names() -> list[str]:
    files = os.listdir(os.path.dirname(__file__))
    return sorted(name[:-3] for name in files if name.endswith(".py") and name[0] != "_")


def find_tool(name: str) -> ModuleType:
    if name not in tool_names():
        raise NotFoundError(f"there is no tool {name!r}; there are {', '.join(tool_names())}")
    return importlib.import_module(f"hutch.tools.{name}")


def check_members(what: str, members: Members, given: Json) -> None:
    for name, value in given.items():
        if name not in members:
            raise InvalidArgumentError(f"{what} takes no {name!r}, but {', '.join(members)}")
        wanted = members[name]
        types = wanted if isinstance(wanted, tuple) else (wanted,)
        if not isinstance(value, types) or (isinstance(value, bool) and bool not in types):
            names = " or ".join(one.__name__ for one in types)
            raise InvalidArgumentError(f"{name} must be {names}, not {type(value).__name__}")


def check_variables(variables: Json) -> None:
    for name, value in variables.items():
        if not isinstance(value, str) or not name or "=" in name or "\0" in name + value:
            raise InvalidArgumentError(f"env has a bad variable, {name!r}; give names and text")


def check_request(tool: str, members: Members, request: Json) -> Json:
    """Returns it as plain JSON, without its nulls."""
    plain = {key: value for key, value in json.loads(to_json(request)).items() if value is not None}
    check_members(f"the tool {tool}", {**members, **_COMMON}, plain)
    check_variables(plain.get("env", {}))
    if not 0 < plain.get("timeout", 1) <= _MAX_SECONDS:
        raise InvalidArgumentError("timeout must be above 0 and within a year; or leave it out")
    return plain
