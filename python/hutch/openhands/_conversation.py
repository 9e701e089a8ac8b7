"""The sandbox of one conversation: made, found again by its id, stopped and removed.

Runs on the host. All that must be found again is in the sandbox's record, out of the agent's reach.
"""

from __future__ import annotations

import contextlib
import hashlib
import re
import secrets
from collections.abc import Callable
from typing import TYPE_CHECKING

from hutch._program import Program
from hutch.errors import HutchError, NotFoundError, StoppedError, ToolError
from hutch.openhands import _ports
from hutch.openhands._settings import Settings
from hutch.results import Json
from hutch.sandbox import Sandbox, list_sandboxes

if TYPE_CHECKING:
    from openhands.core.config import OpenHandsConfig

_PREFIX = "openhands-"
_PLAIN_ID = re.compile(r"[A-Za-z0-9_-]{1,53}")
_APP_PORTS = ("APP_PORT_1", "APP_PORT_2")
_EDITOR_PORT, _EDITOR_TOKEN = "VSCODE_PORT", "VSCODE_CONNECTION_TOKEN"
_TRIES = 5


def sandbox_name(sid: str) -> str:
    """No two ids share one: only a hashed name has a dot."""
    if _PLAIN_ID.fullmatch(sid):
        return _PREFIX + sid
    digest = hashlib.sha256(sid.encode(errors="surrogatepass")).hexdigest()
    return f"{_PREFIX}{re.sub('[^A-Za-z0-9_-]', '_', sid)[:30]}.{digest[:20]}"


def _rule(address: str, host_port: int, port: int) -> str:
    return f"[{address}]:{host_port}:{port}" if ":" in address else f"{address}:{host_port}:{port}"


def find(sid: str) -> Sandbox | None:
    try:
        return Sandbox.attach(sandbox_name(sid))
    except NotFoundError:
        return None


def _start(sid: str, settings: Settings, options: Json, sandbox: Json) -> Sandbox:
    name, address = sandbox_name(sid), sandbox["address"]
    ports = {key: _ports.choose(name, address, settings.port_range) for key in _APP_PORTS}
    env = {"OPENHANDS_SESSION_ID": sid}
    if sandbox["has_editor"]:
        ports[_EDITOR_PORT] = sandbox["editor_port"] or _ports.choose(
            name, address, settings.port_range
        )
        env[_EDITOR_TOKEN] = secrets.token_hex(24)
    publish = options.get("publish") or []
    publish = list(publish) if isinstance(publish, list) else [publish]
    if settings.can_publish:
        publish += [_rule(address, port, port) for port in ports.values()]
    added = [f"{key}={value}" for key, value in {**env, **ports}.items()]
    own = {"name": name, "env": options["env"] + added, "publish": publish}
    return Sandbox(stay=True, **options | own)


def create(
    sid: str,
    config: OpenHandsConfig,
    has_editor: bool,
    warn: Callable[[str], None],
    on_build: Callable[[], None],
) -> Sandbox:
    settings = Settings(config, warn)
    options = settings.prepare(on_build)
    sandbox = {
        "address": config.sandbox.runtime_binding_address,
        "has_editor": has_editor,
        "editor_port": config.sandbox.vscode_port,
    }
    for tries_left in reversed(range(_TRIES)):
        try:
            box = _start(sid, settings, options, sandbox)
            break
        except HutchError as failure:
            _ports.release(sandbox_name(sid))
            # Another program can take a port between the choice and the start.
            if failure.kind != "port_in_use" or not tries_left:
                raise
    if settings.extra_deps and not settings.has_layers:
        _install_in_place(sid, box, settings.extra_deps)
    return box


def _install_in_place(sid: str, box: Sandbox, extra_deps: str) -> None:
    """With no layer to cache them in."""
    result = box.exec(["bash", "-c", extra_deps], env={"OH_INTERPRETER_PATH": "python3"})
    if result.exit_code != 0:
        remove(sid)
        tail = (result.stdout + result.stderr)[-2000:].strip()
        raise ToolError(f"cannot install the extra dependencies ({result.exit_code}):\n{tail}")


def wake(box: Sandbox, port_range: range) -> None:
    """Resumes it if need be. Where a port was taken meanwhile, only the host's end moves."""
    facts = box.inspect()
    if facts["state"] == "stopped":
        for port in facts.get("ports", []):
            address = port["host_address"]
            if port["host_port"] and not _ports.is_free(address, port["host_port"]):
                rule = _rule(address, _ports.choose(box.name, address, port_range), port["port"])
                Program().run("port", "--remove", port["rule"], "--", box.name)
                Program().run("port", "--add", rule, "--", box.name)
    if facts["state"] != "running":
        try:
            box.resume()
        except HutchError:
            # The web server's other object for this conversation may have been quicker.
            if box.inspect()["state"] != "running":
                raise


def stop(box: Sandbox) -> None:
    with contextlib.suppress(NotFoundError, StoppedError):
        box.stop()
    _ports.release(box.name)


def stop_all() -> None:
    for facts in list_sandboxes():
        if facts["name"].startswith(_PREFIX):
            with contextlib.suppress(NotFoundError):
                stop(Sandbox.attach(facts["name"]))


def remove(sid: str) -> None:
    if box := find(sid):
        box.remove()
    _ports.release(sandbox_name(sid))


class Layout:
    """Where things are in a running sandbox. A port is a pair: the host's, and the one inside."""

    def __init__(self, box: Sandbox) -> None:
        facts = box.call("inspect")
        self.options: Json = facts["options"]
        env = dict(item.split("=", 1) for item in self.options.get("env", []))
        published = {port["port"]: port["host_port"] for port in facts.get("ports", [])}
        ports = {
            key: (published.get(int(env[key]), int(env[key])), int(env[key]))
            for key in (*_APP_PORTS, _EDITOR_PORT)
            if key in env
        }
        _ports.promise(box.name, (outside for outside, _ in ports.values()))
        self.shares_network = self.options.get("net") == "host"
        self.is_reachable = self.shares_network or bool(published)
        self.app_ports = [ports[key] for key in _APP_PORTS if key in ports and self.is_reachable]
        self.editor_port = ports.get(_EDITOR_PORT) if self.is_reachable else None
        self.editor_token = env.get(_EDITOR_TOKEN)
        self.idle_timeout = float(env.get("NO_CHANGE_TIMEOUT_SECONDS", 10))
        self.workspace: str = self.options.get("workdir") or _make_workspace(box)


def _make_workspace(box: Sandbox) -> str:
    """A confined sandbox with no volume for it has one in its home."""
    script = 'mkdir -p "$HOME/workspace" && printf %s "$HOME/workspace"'
    return box.exec(["sh", "-c", script]).check().stdout
