"""Runs a part's script in a short-lived sandbox of its own. This file runs on the host.

That sandbox has the caller's network, and can write to one folder of the cache. Its image is never
the user's, whose programs could otherwise plant something for every other sandbox.
"""

from __future__ import annotations

import glob
import importlib.util
import os
import re
import sys
import sysconfig

from hutch._local import LocalHost
from hutch._program import Program
from hutch.errors import ToolError
from hutch.results import Json
from hutch.sandbox import Sandbox
from hutch.tools._settings import Settings, callers_settings

_SECONDS = 1800
_QUOTED_CHARACTERS = 2000
# Files of other ids could be neither removed by the caller, nor read by every user inside.
_FRAME = """
umask 022
export TMPDIR="${TMPDIR:-/tmp}"
cd "$TMPDIR"
sh -ec "$1"
find "$PREFIX" ! -user "$(id -u)" -exec chown -h "$(id -u):$(id -g)" {} +
chmod -R u+w,a+rX,go-w,ug-s "$PREFIX"
"""


def _callers_python(settings: Settings) -> Json:
    """The image `host` may have no Python, but there is the one that runs this."""
    program = os.path.realpath(getattr(sys, "_base_executable", sys.executable))
    settings.share(sys.base_prefix)
    spec = importlib.util.find_spec("pip")
    wheels = glob.glob(f"{sysconfig.get_path('stdlib')}/ensurepip/_bundled/pip-*.whl")
    if spec and spec.origin:
        # The runner finds pip by listing the folder above it.
        packages = settings.share(os.path.dirname(os.path.dirname(spec.origin)))
        pip = f"{program} {packages}/pip/__pip-runner__.py"
        if os.path.exists(pip.split()[-1]):
            return {"SYSTEM_PYTHON": program, "SYSTEM_PIP": pip}
    wheels += glob.glob("/usr/share/python-wheels/pip-*.whl")
    pip = f"{program} {wheels[0]}/pip" if wheels else f"{program} -m pip"
    return {"SYSTEM_PYTHON": program, "SYSTEM_PIP": pip}


def _start(program: Program, options: Json) -> Sandbox:
    backend = LocalHost(program).start(options, (), service=False, stay=False, notices=[])
    return Sandbox._around(backend, stay=False)


def run_script(program: Program, level: str, script: str, folder: str, paths: Json) -> None:
    """`folder` is on the host what paths["PREFIX"] is inside."""
    settings = callers_settings()
    debians = {"SYSTEM_PYTHON": "/usr/bin/python3", "SYSTEM_PIP": "/usr/bin/python3 -m pip"}
    python = _callers_python(settings) if level == "confined" else debians
    if level == "confined":
        # Chromium comes from this machine's Debian mirror.
        settings.share("/etc/apt")
    volumes = [f"{path}:{path}:ro" for path in sorted(settings.files)]
    options = {
        "level": level,
        "net": "host",
        "volume": [*volumes, f"{folder}:{paths['PREFIX']}:rw"],
    }
    quiet = {"PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_ROOT_USER_ACTION": "ignore"}
    env = settings.env | python | paths | quiet | {"UV_NO_CONFIG": "1", "UV_LINK_MODE": "copy"}
    with _start(program, options) as installer:
        argv = ["sh", "-ec", f"exec 2>&1{_FRAME}", "sh", script]
        result = installer.exec(argv, env=env, timeout=_SECONDS)
    if result.exit_code != 0:
        # The message may reach an agent or a gateway's client.
        said = re.sub(r"://[^/\s]*@", "://****@", result.stdout)[-_QUOTED_CHARACTERS:].strip()
        late = f"it took over {_SECONDS} seconds\n" if result.state == "timed_out" else ""
        raise ToolError(late + (said or f"its script ended with status {result.exit_code}"))
