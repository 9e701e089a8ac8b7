"""`hutch openhands install` and `check`. Runs in the Python environment that has OpenHands."""

from __future__ import annotations

import argparse
import importlib.util
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from hutch.errors import HutchError

if TYPE_CHECKING:
    from openhands.core.config import OpenHandsConfig

_SHIM = {
    "__init__.py": "",
    "native_runtime.py": (
        '"""OpenHands finds the runtime `native` by this file\'s path."""\n\n'
        "from hutch.openhands import NativeRuntime\n\n"
        '__all__ = ["NativeRuntime"]\n'
    ),
}
_SHIM_FOLDER = Path("runtime", "impl", "native")
_CLASS = "hutch.openhands.NativeRuntime"


def _find_openhands() -> Path:
    """The package's folder. The current SDK shares its name, and has no runtimes."""
    spec = importlib.util.find_spec("openhands")
    for folder in map(Path, (spec and spec.submodule_search_locations) or []):
        if (folder / "runtime" / "base.py").exists():
            return folder
    raise HutchError(
        f"{sys.executable} has no openhands-ai; install hutch in OpenHands' own environment, "
        "and for a source checkout run this in its top folder"
    )


def _find_shim_folder() -> Path:
    """OpenHands searches the first `third_party` that is a regular package, or else all."""
    spec = importlib.util.find_spec("third_party")
    if spec and spec.origin:
        return Path(spec.origin).parent / _SHIM_FOLDER
    return _find_openhands().parent / "third_party" / _SHIM_FOLDER


def install(_: argparse.Namespace) -> int:
    _find_openhands()
    folder = _find_shim_folder()
    try:
        for name, text in _SHIM.items():
            if not (folder / name).is_file() or (folder / name).read_text() != text:
                folder.mkdir(parents=True, exist_ok=True)
                (folder / name).write_text(text)
    except OSError as failure:
        raise HutchError(
            f"cannot write {folder}: {failure.strerror}; run this as its owner, "
            f'or do without it: runtime = "{_CLASS}"'
        ) from None
    print(f'The runtime "native" is registered in {folder}')
    return 0


def _origin(config_file: str, name: str) -> str:
    if os.environ.get("RUNTIME"):
        return "the variable RUNTIME"
    if name != "docker":
        return f"[core] in {config_file}"
    return f"OpenHands' default; neither RUNTIME nor {config_file} names another"


def _describe_sandbox(config: OpenHandsConfig) -> None:
    from hutch.openhands._settings import Settings

    settings = Settings(config, warn=lambda message: print(f"warning: {message}"))
    for name, value in settings.describe().items():
        print(f"{name}: {value}")


def check(arguments: argparse.Namespace) -> int:
    """Asks OpenHands itself, in the order in which it starts."""
    os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    print(f"OpenHands: {_find_openhands()}")
    import openhands
    from openhands.core.config import load_openhands_config
    from openhands.runtime import get_runtime_cls

    print(f"version: {getattr(openhands, '__version__', 'unknown')}")
    config = load_openhands_config(config_file=arguments.config)
    print(f'runtime: "{config.runtime}", from {_origin(arguments.config, config.runtime)}')
    try:
        chosen = get_runtime_cls(config.runtime)
    except ValueError:
        chosen = None
    # This import registers the name, so it comes after OpenHands has answered.
    from hutch.openhands import NativeRuntime

    print(f"loads: {f'{chosen.__module__}.{chosen.__name__}' if chosen else 'nothing'}")
    if not chosen and config.runtime == "native":
        print(f"OpenHands did not find {_find_shim_folder()}; run: hutch openhands install")
        return 1
    if not chosen or not issubclass(chosen, NativeRuntime):
        print(
            f'For hutch, set RUNTIME=native, or runtime = "native" in [core] of {arguments.config}'
        )
        return 1
    if (_find_openhands() / "cli" / "main.py").exists():
        print("note: this version's terminal interface also needs --override-cli-mode true")
    _describe_sandbox(config)
    return 0


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="hutch openhands", description="hutch for OpenHands")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    installing = commands.add_parser("install", help='register the runtime "native"')
    installing.set_defaults(run=install)
    checking = commands.add_parser("check", help="say which runtime will load, and why")
    checking.add_argument("--config", default="config.toml", help="OpenHands' configuration")
    checking.set_defaults(run=check)
    parsed = parser.parse_args(arguments)
    # As `python -m openhands...` would find it. Any other folder's code is not to be run.
    if Path("openhands/runtime/base.py").exists():
        sys.path.insert(0, os.getcwd())
    return int(parsed.run(parsed))
