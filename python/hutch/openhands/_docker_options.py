"""Translates the settings that OpenHands has in Docker's terms: volumes and run arguments."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from typing import Any

from hutch.errors import InvalidArgumentError
from hutch.results import Json

_VOLUME_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]*")
_MODES = {"rw", "ro", "overlay", "z", "Z", "cached", "delegated", "consistent"}
_DEFAULT_CPU_PERIOD = 100_000
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


def own_platform() -> str:
    return f"linux/{_ARCHITECTURES.get(os.uname().machine)}"


def as_list(value: object) -> list[str]:
    if isinstance(value, dict):
        return [name if item is None else f"{name}={item}" for name, item in value.items()]
    if isinstance(value, list | tuple):
        return [str(item) for item in value]
    return [] if value is None else [str(value)]


def _source(text: str, named_volumes: str) -> str:
    """As under Docker, a bare name is a volume that outlives its sandboxes."""
    if _VOLUME_NAME.fullmatch(text):
        return os.path.join(named_volumes, text)
    return os.path.abspath(os.path.expanduser(text))


def parse_volumes(text: str, named_volumes: str) -> list[tuple[str, str, str]]:
    """The source, target and mode of each. A comma parts volumes, and also modes: `ro,overlay`."""
    items: list[str] = []
    for item in filter(None, map(str.strip, text.split(","))):
        if item in _MODES and items and items[-1].count(":") > 1:
            items[-1] += f",{item}"
        else:
            items.append(item)
    volumes = []
    for item in items:
        parts = item.split(":")
        if parts[0] == "volume" and parts[1:] and not parts[1].startswith("/"):
            del parts[0]
        modes = set(parts[2].split(",")) if len(parts) == 3 else set()
        if len(parts) not in (2, 3) or not all(parts) or not modes <= _MODES:
            raise InvalidArgumentError(
                f"cannot read {item!r} in sandbox.volumes; write HOST:SANDBOX[:rw|ro|overlay]"
            )
        mode = next((mode for mode in ("overlay", "ro") if mode in modes), "rw")
        volumes.append((_source(parts[0], named_volumes), parts[1], mode))
    return volumes


def _cpus(count: float) -> float | None:
    """Docker takes a quota above what the machine has, and hutch does not."""
    return min(count, len(os.sched_getaffinity(0))) if count > 0 else None


def _pairs(value: Any) -> list[str]:
    if isinstance(value, dict):
        return [f"{key}:{item}" if item else key for key, item in value.items()]
    return list(value)


def _ulimit(limit: Json) -> str:
    limit = {key.lower(): value for key, value in limit.items()}
    return f"{limit['name']}={limit['soft']}:{limit.get('hard', limit['soft'])}"


def _network(mode: str) -> str | None:
    if mode not in ("none", "host", "bridge", "default"):
        raise ValueError("it can be none, host or bridge")
    return mode if mode in ("none", "host") else None


_RUN_ARGUMENTS: dict[str, tuple[str, Callable[[Any], object]]] = {
    "mem_limit": ("memory", str),
    "nano_cpus": ("cpus", lambda nanos: _cpus(int(nanos) / 1e9)),
    "pids_limit": ("pids", lambda count: max(int(count), 0)),
    "shm_size": ("shm_size", str),
    "ulimits": ("ulimit", lambda limits: [_ulimit(limit) for limit in limits]),
    "extra_hosts": ("add_host", _pairs),
    "tmpfs": ("tmpfs", _pairs),
    "devices": ("device", list),
    "read_only": ("read_only", bool),
    "hostname": ("hostname", str),
    "network_mode": ("net", _network),
    "network_disabled": ("net", lambda is_disabled: "none" if is_disabled else None),
}


def parse_run_arguments(arguments: Json) -> tuple[Json, list[str]]:
    """The options for `docker_runtime_kwargs`, and the names of those that have none."""
    options: Json = {}
    unknown = []
    for name, value in arguments.items():
        try:
            if name == "cpu_quota":
                period = int(arguments.get("cpu_period") or _DEFAULT_CPU_PERIOD)
                options["cpus"] = _cpus(int(value) / period)
            elif name in _RUN_ARGUMENTS:
                option, convert = _RUN_ARGUMENTS[name]
                if value is not None and (converted := convert(value)) is not None:
                    options[option] = converted
            elif name != "cpu_period":
                unknown.append(name)
        except (AttributeError, KeyError, TypeError, ValueError) as failure:
            raise InvalidArgumentError(
                f"cannot use {name} = {value!r} in sandbox.docker_runtime_kwargs: {failure}"
            ) from None
    return options, unknown
