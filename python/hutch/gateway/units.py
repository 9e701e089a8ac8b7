"""Sizes and times as hutch's options write them, for the gateway to compare with its bounds."""

import re
from collections.abc import Callable

from hutch.errors import InvalidArgumentError

_SIZES = {"": 1.0, "b": 1.0} | {
    letter + ending: 1024.0**power
    for power, letter in enumerate("kmgt", 1)
    for ending in ("", "b", "i", "ib")
}
_TIMES = {"": 1.0, "ms": 0.001, "s": 1.0, "m": 60.0, "min": 60.0, "h": 3600.0, "d": 86400.0}
_QUANTITY = re.compile(r"([0-9]{1,16}(?:\.[0-9]{0,20})?|\.[0-9]{1,20}) ?([a-z]{0,3})")


def _quantity(value: object, units: dict[str, float], example: str) -> float:
    text = str(value).strip().lower()
    if text == "none":
        return 0
    match = _QUANTITY.fullmatch(text)
    if not match or match[2] not in units:
        raise InvalidArgumentError(f"'{text[:40]}' is not {example}")
    return float(match[1]) * units[match[2]]


def size(value: object) -> int:
    return int(_quantity(value, _SIZES, "a size; write it like 512m, 2G or 1.5GiB"))


def seconds(value: object) -> float:
    return _quantity(value, _TIMES, "a length of time; write it like 90, 1.5s, 10m or 2h")


def number(value: object) -> float:
    return _quantity(value, {"": 1.0}, "a number")


# Each gives 0 for no limit.
LIMITS: dict[str, Callable[[object], float]] = {
    "memory": size,
    "cpus": number,
    "pids": number,
    "disk": size,
    "timeout": seconds,
}
