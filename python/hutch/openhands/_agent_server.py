"""Installs the SDK's agent server in the cache of tools, and starts it in a sandbox.

Runs on the host, and imports nothing of OpenHands.
"""

from __future__ import annotations

import base64
import hashlib
import secrets
import shlex
import sys
from collections.abc import Mapping, Sequence

from hutch.errors import UnsupportedError
from hutch.sandbox import Sandbox
from hutch.tools._kit import Kit
from hutch.tools._parts import WHEELS_ONLY, pip_part

_PACKAGES = ("openhands-agent-server", "openhands-sdk", "openhands-tools")
_OLDEST_PYTHON = (3, 12)
_LITELLM_DOWNLOADS = (
    "MODEL_COST_MAP",
    "ANTHROPIC_BETA_HEADERS",
    "AUTOROUTER_PRESETS",
    "BLOG_POSTS",
    "POLICY_TEMPLATES",
)
# Without these, the server's libraries download tables and browser extensions, and report on use.
QUIET = {
    **{f"LITELLM_LOCAL_{name}": "True" for name in _LITELLM_DOWNLOADS},
    "ANONYMIZED_TELEMETRY": "false",
    "BROWSER_USE_DISABLE_EXTENSIONS": "true",
    "BROWSER_USE_VERSION_CHECK": "false",
}

# PYTHONPATH would reach the agent's own commands. The server's records stay out of the workspace.
_LAUNCHER = """
import os, runpy, site, sys
site.addsitedir(sys.argv.pop(1))
if chromium := sys.argv.pop(1):
    os.environ["PATH"] += ":" + chromium
for name, file in (
    ("OH_CONVERSATIONS_PATH", "conversations"),
    ("OH_BASH_EVENTS_DIR", "bash_events"),
    ("OPENHANDS_AGENT_SERVER_CONFIG_PATH", "config.json"),
):
    os.environ.setdefault(name, os.path.expanduser("~/.openhands/server/" + file))
runpy.run_module("openhands.agent_server", run_name="__main__", alter_sys=True)
"""
# One import compiles the small share of the packages that every start needs, so `exit` skips the
# compiling of the rest.
_FIRST_IMPORT = f"""
HOME=$TMPDIR {shlex.join(f"{name}={value}" for name, value in QUIET.items())} "$PYTHON" -I -c '
import site, sys
site.addsitedir(sys.argv[1])
import openhands.agent_server.api, openhands.tools.browser_use.impl' "$PREFIX"
exit
"""


def new_secret() -> str:
    """The server gives Fernet its hash in plain base64, and cryptography 51 refuses "+" and "/"."""
    while True:
        secret = secrets.token_urlsafe(32)
        if base64.b64encode(hashlib.sha256(secret.encode()).digest()).rstrip(b"=").isalnum():
            return secret


def _install(kit: Kit, version: str) -> str:
    python = kit.own_python
    if tuple(map(int, python.version.split("."))) < _OLDEST_PYTHON:
        raise UnsupportedError(
            f"the agent server needs Python 3.12, and the image `debian` has {python.version}; run "
            "`hutch image bootstrap --suite trixie` and `hutch tools clear`, or give a server_image"
        )
    forms = [WHEELS_ONLY, "--no-binary=func-timeout"]  # pure Python, with no wheel
    requirements = [*forms, *(f"{package}=={version}" for package in _PACKAGES)]
    return kit.install(pip_part("agent-server", requirements, python, then=_FIRST_IMPORT))


def _install_chromium(kit: Kit) -> str:
    from hutch.tools.browser import CHROMIUM

    return kit.install(CHROMIUM)


def start(
    box: Sandbox,
    version: str,
    arguments: Sequence[str],
    *,
    browser: bool,
    env: Mapping[str, str],
    cwd: str,
) -> None:
    """Returns once the process runs. Its output and its exit go to the sandbox's events."""
    kit = Kit(box, "agent-server", sys.modules[__name__])
    folders = [_install(kit, version), _install_chromium(kit) if browser else ""]
    box.spawn([kit.interpreter, "-Iu", "-c", _LAUNCHER, *folders, *arguments], env=env, cwd=cwd)
