"""The route table, and the application that serves it. No route gets past the gate."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator

from starlette import routing
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from hutch.errors import HutchError
from hutch.gateway import action_server, api, methods, monitor, openapi, proxy, runtime_api
from hutch.gateway.call import Call
from hutch.gateway.fleet import Fleet
from hutch.gateway.guard import Access, Gate, Route, error_document, json_response
from hutch.results import Json


def route_table(metrics: monitor.Metrics) -> list[Route]:
    spec = functools.cache(lambda: openapi.spec(table))

    async def show_spec(call: Call) -> Json:
        return spec()

    table: list[Route] = [
        *monitor.routes(metrics),
        *methods.ROUTES,
        *api.ROUTES,
        *proxy.ROUTES,
        Route("GET", "/openapi.json", Access.GATEWAY, show_spec),
        *runtime_api.routes(),
        # Last, since their paths begin with any name.
        *action_server.ROUTES,
    ]
    return table


class _Guarded:
    """The routes of one path. They are one to Starlette, so that its 405 names every method."""

    def __init__(self, gate: Gate, routes: list[Route]) -> None:
        self._gate = gate
        self.routes = {route.verb: route for route in routes}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        verb = scope.get("method", "WEBSOCKET")
        route = self.routes.get(verb) or self.routes.get("ANY") or self.routes["GET"]
        await self._gate.serve(route, scope, receive, send)


def _mount(gate: Gate, table: list[Route]) -> list[routing.BaseRoute]:
    mounted: list[routing.BaseRoute] = []
    for path in dict.fromkeys(route.path for route in table):
        guarded = _Guarded(gate, [route for route in table if route.path == path])
        verbs = None if "ANY" in guarded.routes else list(guarded.routes)
        mounted.append(routing.Route(path, guarded, methods=verbs))
        if "WEBSOCKET" in guarded.routes:
            mounted.append(routing.WebSocketRoute(path, guarded))
    return mounted


async def _no_route(request: Request, failure: Exception) -> Response:
    assert isinstance(failure, HTTPException)
    what = f"{request.method} {request.scope['path'][:200]}"
    error = HutchError(f"a gateway has no route {what}; see /openapi.json", "unknown_method")
    response = json_response(error_document(error), failure.status_code)
    response.headers.update({**(failure.headers or {}), "Connection": "close"})
    return response


def make_app(fleet: Fleet, key: str) -> Starlette:
    @contextlib.asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        sweeper = asyncio.create_task(fleet.sweep_forever())
        yield
        sweeper.cancel()

    metrics = monitor.Metrics()
    routes = _mount(Gate(fleet, key, metrics.count), route_table(metrics))
    app = Starlette(routes=routes, lifespan=lifespan, exception_handlers={HTTPException: _no_route})
    app.router.redirect_slashes = False
    return app
