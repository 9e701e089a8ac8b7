"""What the operator watches: Prometheus metrics, and the page with its data."""

import asyncio
import base64
import hashlib
import re
from collections.abc import Iterator
from importlib import resources

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.exposition import generate_latest
from prometheus_client.registry import Collector
from starlette.responses import HTMLResponse, Response

from hutch.errors import HutchError
from hutch.gateway.call import Call
from hutch.gateway.fleet import Fleet
from hutch.gateway.guard import Access, Route
from hutch.gateway.member import Member
from hutch.results import Json

_SECONDS_TO_ANSWER = 3
_ASKED_AT_ONCE = 16
_EVENTS_SHOWN = 20
_CHARACTERS_SHOWN = 400
_BUCKETS = (0.001, 0.01, 0.1, 1, 10, 60, 600)
_PER_SANDBOX = (
    (GaugeMetricFamily, "memory_bytes", "memory", "Memory in use"),
    (CounterMetricFamily, "cpu_seconds", "cpu_seconds", "Processor time used"),
    (GaugeMetricFamily, "processes", "pids", "Processes and threads"),
    (CounterMetricFamily, "oom_kills", "oom_kills", "Processes killed for memory"),
)


def _shortened(event: Json) -> Json:
    return {k: v[:_CHARACTERS_SHOWN] if isinstance(v, str) else v for k, v in event.items()}


async def _survey(fleet: Fleet, with_events: bool) -> list[Json]:
    """Looking does not count as use, so it keeps no idle sandbox alive."""
    turns = asyncio.Semaphore(_ASKED_AT_ONCE)

    async def ask(member: Member, facts: Json) -> None:
        facts["stats"] = await member.channel.call("stats")
        if with_events:
            reply = await member.channel.call("logs", {"tail": _EVENTS_SHOWN})
            facts["events"] = [_shortened(event) for event in reply["events"]]

    async def look(facts: Json) -> Json:
        async with turns:
            member = fleet.members.get(facts["name"])
            try:
                if member and facts["state"] != "stopped":
                    await asyncio.wait_for(ask(member, facts), _SECONDS_TO_ANSWER)
            except (HutchError, asyncio.TimeoutError):
                pass  # It is listed without figures.
        return facts

    return await asyncio.gather(*map(look, await fleet.listing()))


class _Sandboxes(Collector):
    def __init__(self, sandboxes: list[Json], most: int) -> None:
        self._sandboxes, self._most = sandboxes, most

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("hutch_sandboxes_max", "The most allowed, or 0", self._most)
        counts = GaugeMetricFamily("hutch_sandboxes", "Sandboxes by state", labels=["state"])
        for state in ("running", "paused", "stopped"):
            counts.add_metric([state], sum(each["state"] == state for each in self._sandboxes))
        yield counts
        for kind, name, field, meaning in _PER_SANDBOX:
            family = kind(f"hutch_sandbox_{name}", meaning, labels=["sandbox"])
            for each in self._sandboxes:
                if field in each.get("stats", ()):
                    family.add_metric([each["name"]], each["stats"][field])
            yield family


class Metrics:
    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        self._requests = Counter(
            "hutch_requests", "Requests answered", ["route", "status"], registry=self._registry
        )
        self._seconds = Histogram(
            "hutch_request_seconds",
            "Their time",
            ["route"],
            registry=self._registry,
            buckets=_BUCKETS,
        )

    def count(self, route: Route, status: int, seconds: float) -> None:
        label = f"{route.verb} {route.path}"
        self._requests.labels(label, status).inc()
        self._seconds.labels(label).observe(seconds)

    async def show(self, call: Call) -> Response:
        sandboxes = _Sandboxes(await _survey(call.fleet, False), call.fleet.bounds.sandboxes)
        text = generate_latest(self._registry) + generate_latest(sandboxes)
        return Response(text, media_type="text/plain; version=0.0.4")


async def _activity(call: Call) -> Json:
    return {"sandboxes": await _survey(call.fleet, True)}


async def _health(call: Call) -> Json:
    return {}


async def _page(call: Call) -> Response:
    page = resources.files(__package__).joinpath("page.html").read_text()
    rules = ["default-src 'none'", "connect-src 'self'", "form-action 'none'"]
    rules += ["frame-ancestors 'none'", "base-uri 'none'", "require-trusted-types-for 'script'"]
    for tag, text in re.findall(r"<(script|style)>(.*?)</\1>", page, re.DOTALL):
        checksum = base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
        rules.append(f"{tag}-src 'sha256-{checksum}'")
    headers = {
        "Content-Security-Policy": "; ".join(rules),
        "Cross-Origin-Opener-Policy": "same-origin",
    }
    return HTMLResponse(page, headers=headers)


def routes(metrics: Metrics) -> list[Route]:
    return [
        Route("GET", "/health", Access.ANYONE, _health, "Say that the gateway answers"),
        Route("GET", "/", Access.ANYONE, _page),
        Route("GET", "/metrics", Access.GATEWAY, metrics.show),
        Route("GET", "/v1/activity", Access.GATEWAY, _activity, "List `stats` and last `events`"),
    ]
