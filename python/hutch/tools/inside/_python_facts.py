"""Describes the Python that runs it, which may be the image's. Runs inside."""

from __future__ import annotations

import importlib.util
import json
import os
import sys
import sysconfig


def _libc() -> str:
    try:
        minor = int((os.confstr("CS_GNU_LIBC_VERSION") or "").split(".")[1])
    except (ValueError, OSError, IndexError):
        return "musl"
    return "glibc-2.28" if minor >= 28 else "glibc-2.17"


def facts() -> dict[str, object]:
    has_usual_abi = sys.implementation.name == "cpython" and sys.maxsize > 1 << 32
    return {
        "version": f"{sys.version_info.major}.{sys.version_info.minor}",
        "minor": sys.version_info.minor,
        "libc": _libc(),
        "takes_wheels": has_usual_abi and not sysconfig.get_config_var("Py_GIL_DISABLED"),
        "has_kernel": importlib.util.find_spec("ipykernel") is not None,
        "executable": sys.executable,
    }


if __name__ == "__main__":
    print(json.dumps(facts()))
