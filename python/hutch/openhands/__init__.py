"""hutch for OpenHands: `NativeRuntime` for openhands-ai, and `HutchWorkspace` for the SDK.

The two need environments of their own, so each is loaded only when it is asked for.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hutch.openhands.runtime import NativeRuntime
    from hutch.openhands.workspace import HutchWorkspace
else:

    def __getattr__(name):
        modules = {"NativeRuntime": "runtime", "HutchWorkspace": "workspace"}
        if name not in modules:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{modules[name]}"), name)


__all__ = ["HutchWorkspace", "NativeRuntime"]
