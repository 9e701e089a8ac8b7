"""All that a caller may send to hutch's own API. What has no field here never reaches hutch."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,62}$")]
IMAGE = r"^[A-Za-z0-9][A-Za-z0-9_.:/@-]{0,199}$"
Image = Annotated[str, Field(pattern=IMAGE)]
LEASE = r"^[A-Za-z0-9_-]{1,64}$"
Lease = Annotated[
    str,
    Field(
        pattern=LEASE,
        description="Any id. The sandbox is removed when this lease ends or is not renewed.",
    ),
]
Seconds = Annotated[float, Field(ge=0, le=1e9)]
Count = Annotated[int, Field(ge=0, le=1 << 53)]
PortNumber = Annotated[int, Field(ge=1, le=65535)]
Encoding = Literal["utf-8", "base64"]
# A tool has a half that runs in the gateway, so each must be judged before it is listed.
TOOLS = ("browser", "editor", "mcp", "python", "viewer", "vscode")


class Shape(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class Options(Shape):
    """The flags of `hutch start` that a caller may give, within the operator's policy."""

    image: Image | None = None
    pull: Literal["missing", "never"] | None = None
    name: Name | None = None
    hostname: str | None = None
    workdir: str | None = None
    user: str | int | None = None
    entrypoint: str | None = None
    env: dict[str, str] | None = None
    read_only: bool | None = None
    tools: bool | None = None
    volume: list[str] | None = None
    tmpfs: list[str] | None = None
    shm_size: str | int | None = None
    ulimit: list[str] | None = None
    memory: str | float | None = None
    cpus: str | float | None = None
    pids: str | int | None = None
    disk: str | float | None = None
    timeout: str | float | None = None
    net: str | None = None
    allow_host: list[str] | None = None
    publish: list[str | int] | None = None
    level: Literal["full", "confined"] | None = None


class Start(Shape):
    options: Options = Options()
    command: list[str] = []
    service: bool = False
    lease: Lease | None = None


class Fork(Shape):
    count: Annotated[int, Field(ge=1, le=1000)] = 1
    name: Name | None = None
    share_volumes: bool | None = None
    lease: Lease | None = None


class OfImage(Shape):
    image: Image


class Ports(Shape):
    add: list[str] | None = None
    remove: list[str] | None = None


class Link(Shape):
    port: PortNumber


class Nothing(Shape):
    pass


# ---- The methods that act only inside the sandbox ----


class OfShell(Shape):
    shell: str | None = None


class Streamed(OfShell):
    timeout: Seconds | None = None
    max_output: Count | None = None
    encoding: Encoding | None = None
    stream: bool | None = None
    on_slow_client: Literal["drop", "wait"] | None = None


class ShellWait(Streamed):
    idle_timeout: Seconds | None = None
    on_timeout: Literal["keep", "kill"] | None = None
    until_done: bool | None = None


class ShellRun(ShellWait):
    command: str
    stdin: Literal["terminal", "null"] | None = None
    echo: bool | None = None


class ShellInput(ShellWait):
    text: str
    literal: bool | None = None


class ShellResize(OfShell):
    rows: Count
    columns: Count


class Exec(Streamed):
    argv: list[str]
    stdin: str | None = None
    env: dict[str, str] | None = None
    cwd: str | None = None
    user: str | None = None
    background: bool | None = None


class Access(OfShell):
    user: str | None = None


class FileRead(Access):
    path: str
    offset: Count | None = None
    length: Count | None = None
    encoding: Encoding | None = None


class FileWrite(Access):
    path: str
    content: str | None = None
    offset: Count | None = None
    mode: str | None = None
    encoding: Encoding | None = None


class FileEdit(Access):
    path: str
    old: str
    new: str
    all: bool | None = None
    encoding: Encoding | None = None


class FileList(Access):
    path: str | None = None
    depth: Count | None = None
    limit: Count | None = None


class FileStat(Access):
    path: str
    follow: bool | None = None


class FileRemove(Access):
    path: str
    recursive: bool | None = None


class FileSearch(Access):
    pattern: str
    path: str | None = None
    glob: str | None = None
    fixed: bool | None = None
    ignore_case: bool | None = None
    limit: Count | None = None
    timeout: Seconds | None = None


class FileUnpack(Access):
    path: str
    name: str


class Diff(Shape):
    path: str | None = None
    patch: bool | None = None


class Logs(Shape):
    tail: Count | None = None
    stream: bool | None = None
    follow: bool | None = None


class Stop(Shape):
    timeout: Annotated[float, Field(ge=0, le=600)] | None = None
