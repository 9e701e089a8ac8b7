"""The names and types of a sandbox's options. hutch itself checks them: see docs/options.md."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Literal, TypedDict

Path = str | PathLike[str]


class Options(TypedDict, total=False):
    """The flags of `hutch start`, with "_" for "-". None is the same as leaving one out."""

    pull: Literal["missing", "never", "always"] | None
    volume: str | Sequence[str] | None
    tmpfs: str | Sequence[str] | None
    device: str | Sequence[str] | None
    gpus: str | int | None
    read_only: bool | None
    tools: bool | None
    shm_size: str | int | None
    workdir: Path | None
    env: Mapping[str, str | None] | Sequence[str] | None
    env_file: Path | Sequence[Path] | None
    user: str | int | None
    name: str | None
    hostname: str | None
    entrypoint: str | None
    memory: str | int | None
    cpus: float | str | None
    pids: int | str | None
    disk: str | int | None
    timeout: float | str | None
    ulimit: str | Sequence[str] | None
    cgroup_parent: Path | None
    net: str | None
    allow_host: str | Sequence[str] | None
    add_host: str | Sequence[str] | None
    publish: str | int | Sequence[str | int] | None
    policy: Path | None
    level: Literal["full", "confined"] | None
