"""Whether the gateway's machine, or its container, has room for more."""

import contextlib
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from hutch.errors import HutchError

# A container's limit, its use, and the part of that which is spare file cache: on v2, then v1.
_CGROUP_FILES = (
    ("memory.max", "memory.current", "memory.stat", "inactive_file"),
    (
        "memory/memory.limit_in_bytes",
        "memory/memory.usage_in_bytes",
        "memory/memory.stat",
        "total_inactive_file",
    ),
)


def _field(text: str, name: str) -> int:
    words = text.split()
    return int(words[words.index(name) + 1])


def free_memory(cgroups: Path = Path("/sys/fs/cgroup")) -> int:
    free = _field(Path("/proc/meminfo").read_text(), "MemAvailable:") << 10
    for *names, cache in _CGROUP_FILES:
        # With no limit, the files are missing or say "max".
        with contextlib.suppress(OSError, ValueError):
            most, used, statistics = ((cgroups / name).read_text() for name in names)
            free = min(free, int(most) - int(used) + _field(statistics, cache))
    return free


@dataclass(frozen=True)
class Room:
    store: str
    spare_memory: int
    spare_disk: int
    _reserved: list[int] = field(default_factory=list)

    def check_disk(self, wanted: int = 0) -> None:
        if shutil.disk_usage(self.store).free - wanted - sum(self._reserved) < self.spare_disk:
            raise HutchError(
                "the gateway's disk is full; remove sandboxes or snapshots", "host_full"
            )

    @contextlib.contextmanager
    def reserving(self, size: int) -> Iterator[None]:
        """For what is written with no further check. Any thread may use it."""
        self._reserved.append(size)
        try:
            self.check_disk()
            yield
        finally:
            self._reserved.remove(size)

    def check(self) -> None:
        self.check_disk()
        if free_memory() < self.spare_memory:
            raise HutchError("the gateway's memory is full; try again later", "host_full")
