"""OpenHands' Remote Runtime API: what `runtime = "remote"` calls to start and end its sandboxes."""

import asyncio
import contextlib
import functools
import hashlib
import itertools
import math
import weakref

from pydantic import BaseModel

from hutch.errors import InvalidArgumentError, StoppedError, UnsupportedError
from hutch.gateway import shapes
from hutch.gateway.api import link_url
from hutch.gateway.call import Call
from hutch.gateway.guard import Access, Route
from hutch.gateway.member import Member, unknown
from hutch.gateway.runtime_images import RuntimeImages
from hutch.results import Json
from hutch.sandbox import Sandbox

_SERVER = "openhands.runtime.action_execution_server"
_WORK_PORTS = (12000, 12001)
_VARIABLES = {"PYTHONUNBUFFERED": "1", "PIP_BREAK_SYSTEM_PACKAGES": "1"}
_WORKSPACE = "/workspace"
_starting: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()


class _Start(BaseModel):
    """The rest, such as `resource_factor`, is the operator's to decide."""

    image: shapes.Image
    command: list[str] | str
    session_id: str
    environment: dict[str, str] = {}


class _OfRuntime(BaseModel):
    runtime_id: str | None


def _name_of(session_id: str) -> str:
    return "openhands-" + hashlib.sha256(session_id.encode()).hexdigest()[:24]


def _find(call: Call, name: str) -> Member:
    member = call.fleet.members.get(name)
    if not member or not member.session or not member.exists():
        raise unknown(name)
    return member


def _session(asked: _Start) -> Json:
    """The command is not run: it says how OpenHands' own server would behave."""
    words = asked.command
    if isinstance(words, str) or _SERVER not in words:
        raise UnsupportedError(f"a gateway stands in only for {_SERVER}")
    following = dict(itertools.pairwise(words))
    if "--browsergym-eval-env" in words:
        raise UnsupportedError("hutch's browser has no BrowserGym benchmarks")
    user = following.get("--username", "root")
    if user not in ("root", "openhands"):
        raise InvalidArgumentError("the --username is root or openhands")
    patience = asked.environment.get("NO_CHANGE_TIMEOUT_SECONDS", "10")
    if not patience.isascii() or not patience.isdecimal() or not 0 < float(patience) < math.inf:
        raise InvalidArgumentError("NO_CHANGE_TIMEOUT_SECONDS is a whole number above 0")
    return {
        "id": asked.session_id,
        "user": user,
        "workspace": following.get("--working-dir", _WORKSPACE),
        "browser": "--no-enable-browser" not in words,
        "editor": "vscode" in words,
        "idle_timeout": float(patience),
        "mcp": [],
    }


async def _describe(call: Call, member: Member) -> Json:
    assert member.session
    is_running = await member.channel.state() == "running"
    return {
        "runtime_id": member.name,
        "session_id": member.session["id"],
        "url": f"{call.request.base_url}{member.name}",
        "session_api_key": member.key,
        "work_hosts": {link_url(call, member, port): port for port in _WORK_PORTS},
        "status": "running" if is_running else "paused",
        "pod_status": "ready" if is_running else "not found",
    }


def _own_workspace(session: Json, box: Sandbox) -> None:
    box.exec(["chown", f"{session['user']}:", session["workspace"]], user="root", timeout=60)


async def _start_new(images: RuntimeImages, call: Call, asked: _Start, name: str) -> Member:
    fleet, session = call.fleet, _session(asked)
    image = await images.prepared(fleet, asked.image, has_user=session["user"] != "root")
    ports = {f"APP_PORT_{number}": str(port) for number, port in enumerate(_WORK_PORTS, 1)}
    env = _VARIABLES | ports | {"OPENHANDS_SESSION_ID": asked.session_id} | asked.environment
    own = {"name": name, "user": session["user"], "workdir": session["workspace"], "env": env}
    options = fleet.policy.widest_network().model_copy(update=own)
    member, _ = await fleet.start(shapes.Start(options=options), session, image)
    if session["workspace"] != _WORKSPACE and "volume" not in fleet.policy.base:
        await member.use(functools.partial(_own_workspace, session))
    return member


async def _start(images: RuntimeImages, call: Call) -> Json:
    """A caller who gave up on a slow start, and asks again, gets that sandbox."""
    asked = await call.read(_Start)
    name = _name_of(asked.session_id)
    async with _starting.setdefault(name, asyncio.Lock()):
        member = call.fleet.members.get(name)
        if member and member.session and member.exists():
            await call.fleet.resume(member)
        else:
            member = await _start_new(images, call, asked, name)
    return await _describe(call, member)


async def _by_session(call: Call) -> Json:
    return await _describe(call, _find(call, _name_of(call.path["session"])))


async def _by_id(call: Call) -> Json:
    return await _describe(call, _find(call, call.path["name"]))


async def _list(call: Call) -> Json:
    members = [member for member in call.fleet.members.values() if member.session]
    return {"runtimes": [await _describe(call, member) for member in members if member.exists()]}


async def _named(call: Call) -> Member:
    member = _find(call, (await call.read(_OfRuntime)).runtime_id or "")
    member.note_use()
    return member


async def _pause(call: Call) -> Json:
    """As on OpenHands' own service, it frees the memory and keeps the files."""
    with contextlib.suppress(StoppedError):
        await (await _named(call)).channel.call("stop")
    return {}


async def _resume(call: Call) -> Json:
    await call.fleet.resume(await _named(call))
    return {}


async def _stop(call: Call) -> Json:
    """OpenHands also asks this after a failed start, whose error another would hide."""
    member = call.fleet.members.get((await call.read(_OfRuntime)).runtime_id or "")
    if member and member.session:
        await call.fleet.remove(member)
    return {}


def routes() -> list[Route]:
    images = RuntimeImages()
    return [
        *images.routes(),
        Route("POST", "/start", Access.GATEWAY, functools.partial(_start, images)),
        Route("GET", "/sessions/{session:path}", Access.GATEWAY, _by_session),
        Route("GET", "/runtime/{name}", Access.GATEWAY, _by_id),
        Route("GET", "/list", Access.GATEWAY, _list),
        Route("POST", "/pause", Access.GATEWAY, _pause),
        Route("POST", "/resume", Access.GATEWAY, _resume),
        Route("POST", "/stop", Access.GATEWAY, _stop),
    ]
