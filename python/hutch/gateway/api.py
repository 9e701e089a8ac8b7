"""The routes that make, end or reach beyond a sandbox, and so are bound by the policy."""

import re

from pydantic import RootModel

from hutch.errors import InvalidArgumentError, NotFoundError
from hutch.gateway import shapes
from hutch.gateway.call import Call
from hutch.gateway.guard import Access, Route, link_token
from hutch.gateway.member import Member
from hutch.gateway.methods import SANDBOX
from hutch.results import Json

_ToolRequest = RootModel[Json]


async def _start(call: Call) -> Json:
    member, notices = await call.fleet.start(await call.read(shapes.Start))
    level = call.fleet.policy.level
    return {"name": member.name, "level": level, "api_key": member.key, "notices": notices}


async def _list(call: Call) -> Json:
    return {"sandboxes": await call.fleet.listing()}


async def _inspect(call: Call) -> Json:
    return await call.member.describe()


async def _remove(call: Call) -> Json:
    await call.fleet.remove(call.member)
    return {}


async def _resume(call: Call) -> Json:
    await call.read(shapes.Nothing)
    await call.fleet.resume(call.member, by_own_key=not call.has_gateways_key)
    return {"state": "running"}


async def _fork(call: Call) -> Json:
    children, notes = await call.fleet.fork(call.member, await call.read(shapes.Fork))
    return {"children": [{"name": c.name, "api_key": c.key} for c in children], "notes": notes}


async def _snapshot(call: Call) -> Json:
    return await call.fleet.snapshot(call.member, (await call.read(shapes.OfImage)).image)


async def _restore(call: Call) -> Json:
    return await call.fleet.restore(call.member, (await call.read(shapes.OfImage)).image)


async def _list_snapshots(call: Call) -> Json:
    return {"snapshots": await call.fleet.snapshots()}


async def _remove_snapshot(call: Call) -> Json:
    await call.fleet.remove_snapshot(call.path["image"])
    return {}


async def _port(call: Call) -> Json:
    params = (await call.read(shapes.Ports)).model_dump(exclude_none=True)
    if "add" in params:
        params["add"] = [call.fleet.policy.port_rule(rule) for rule in params["add"]]
    return await call.member.channel.call("port", params)


def link_url(call: Call, member: Member, port: int) -> str:
    return f"{call.request.base_url}links/{member.name}/{port}/{link_token(member, port)}/"


async def _link(call: Call) -> Json:
    return {"url": link_url(call, call.member, (await call.read(shapes.Link)).port)}


async def _tool(call: Call) -> Json:
    name = call.path["tool"]
    if name not in shapes.TOOLS:
        raise NotFoundError(f"there is no tool {name[:80]!r}; there are {', '.join(shapes.TOOLS)}")
    request = (await call.read(_ToolRequest)).root
    with call.while_connected():
        return await call.member.use(lambda box: box.tool(name, **request))


def _lease(call: Call) -> str:
    if not re.fullmatch(shapes.LEASE, call.path["lease"]):
        raise InvalidArgumentError("a lease's id is up to 64 letters, digits, '_' and '-'")
    return str(call.path["lease"])


async def _renew(call: Call) -> Json:
    call.fleet.renew(_lease(call))
    return {"seconds": call.fleet.bounds.lease}


async def _end_lease(call: Call) -> Json:
    await call.fleet.end_lease(_lease(call))
    return {}


_GATEWAY, _OWN = Access.GATEWAY, Access.SANDBOX
ROUTES = [
    Route("POST", "/v1/sandboxes", _GATEWAY, _start, "Start a sandbox", shapes.Start),
    Route("GET", "/v1/sandboxes", _GATEWAY, _list, "List the gateway's sandboxes"),
    Route("GET", SANDBOX, _OWN, _inspect, "Describe a sandbox, with its `api_key`"),
    Route("DELETE", SANDBOX, _OWN, _remove, "Kill a sandbox and delete its files"),
    Route("POST", f"{SANDBOX}/resume", _OWN, _resume, "Wake a sandbox", shapes.Nothing),
    Route("POST", f"{SANDBOX}/port", _OWN, _port, "List, add or remove ports", shapes.Ports),
    Route("POST", f"{SANDBOX}/link", _OWN, _link, "Give a URL for one port", shapes.Link),
    Route("POST", f"{SANDBOX}/tools/{{tool}}", _OWN, _tool, "Ask a tool inside", _ToolRequest),
    Route("POST", f"{SANDBOX}/fork", _GATEWAY, _fork, "Start copies", shapes.Fork),
    Route("POST", f"{SANDBOX}/snapshot", _GATEWAY, _snapshot, "Make an image", shapes.OfImage),
    Route("POST", f"{SANDBOX}/restore", _GATEWAY, _restore, "Go back to one", shapes.OfImage),
    Route("GET", "/v1/snapshots", _GATEWAY, _list_snapshots, "List the snapshots"),
    Route("DELETE", "/v1/snapshots/{image:path}", _GATEWAY, _remove_snapshot, "Remove a snapshot"),
    Route("PUT", "/v1/leases/{lease}", _GATEWAY, _renew, "Renew a lease for `seconds`"),
    Route("DELETE", "/v1/leases/{lease}", _GATEWAY, _end_lease, "Remove a lease's sandboxes"),
]
