"""The commands that `hutch` hands over to Python. Each module has `main(arguments) -> int`."""

import importlib
import sys

from hutch.errors import HutchError

_MODULES = {
    "serve": "hutch.gateway.cli",
    "mcp": "hutch.adapters.mcp",
    "tools": "hutch.tools._cli",
    "openhands": "hutch.openhands.cli",
}
_EXIT_HUTCH_ERROR = 125


def _run(name: str, arguments: list[str]) -> int:
    if name not in _MODULES:
        raise HutchError(f"this program only serves `hutch {'|'.join(_MODULES)}`; run hutch itself")
    try:
        module = importlib.import_module(_MODULES[name])
    except ModuleNotFoundError as error:
        fix = f"in hutch's checkout, run: pip install '.[{name}]'"
        if name == "tools":
            fix = "that is part of Python, so install hutch on another Python"
        raise HutchError(f"`hutch {name}` needs {error.name}; {fix}") from None
    return int(module.main(arguments))


def main() -> int:
    name, *arguments = sys.argv[1:] or [""]
    try:
        return _run(name, arguments)
    except HutchError as error:
        print(f"hutch: {error}", file=sys.stderr)
        return _EXIT_HUTCH_ERROR


if __name__ == "__main__":
    sys.exit(main())
