"""The sandbox provider "hutch" for Inspect, which loads this through an entry point."""

from __future__ import annotations

import contextlib
import hashlib
import shlex
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any, Literal, overload

import yaml
from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxConnection,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    sandboxenv,
)
from pydantic import BaseModel, Field

from hutch import images
from hutch.adapters._output import MAX_OUTPUT, marked
from hutch.aio import AsyncSandbox, in_thread
from hutch.errors import (
    HutchError,
    InvalidArgumentError,
    PausedError,
    StoppedError,
    TooLargeError,
)
from hutch.results import Json

__all__ = ["HutchConfig", "HutchSandboxEnvironment"]

_Config = SandboxEnvironmentConfigType | None
_CANNOT_RUN = 126


class HutchConfig(BaseModel, extra="allow", frozen=True):
    """The arguments of `hutch.Sandbox`. All but `api_key` are saved in the eval's log."""

    api_key: str | None = Field(default=None, exclude=True, repr=False)

    def __hash__(self) -> int:
        """Inspect keeps configurations in sets, and an option may be a list."""
        return hash(getattr(self, "image", None))


def _is_dockerfile(config: _Config) -> bool:
    return isinstance(config, str) and "dockerfile" in Path(config).name.lower().split(".")


def _image_of(dockerfile: str) -> str:
    return f"inspect-{hashlib.sha256(bytes(Path(dockerfile).resolve())).hexdigest()[:16]}"


def _options_of(config: _Config) -> Json:
    if config is None:
        return {}
    if isinstance(config, HutchConfig):
        return dict(config)
    if not isinstance(config, str):
        raise InvalidArgumentError(f"hutch takes a HutchConfig, not a {type(config).__name__}")
    if _is_dockerfile(config):
        return {"image": _image_of(config)}
    try:
        options = yaml.safe_load(Path(config).read_bytes()) or {}
    except yaml.YAMLError as error:
        raise InvalidArgumentError(f"{config} is not YAML: {error}") from None
    if not isinstance(options, dict) or "services" in options:
        raise InvalidArgumentError(
            f"{config} must hold hutch's options, such as `image: python:3.12`; "
            "hutch reads no Compose files"
        )
    return options


@sandboxenv(name="hutch")
class HutchSandboxEnvironment(SandboxEnvironment):
    """A sandbox for each sample."""

    def __init__(self, sandbox: AsyncSandbox, *, is_local: bool = True) -> None:
        super().__init__()
        self.sandbox = sandbox
        self._is_local = is_local

    @classmethod
    def config_files(cls) -> list[str]:
        return ["hutch.yaml", "Dockerfile"]

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> BaseModel:
        return HutchConfig(**config)

    @classmethod
    async def task_init(cls, task_name: str, config: _Config) -> None:
        if isinstance(config, str) and _is_dockerfile(config):
            folder = Path(config).parent
            await in_thread(lambda: images.build(folder, _image_of(config), file=config))
        _options_of(config)

    @classmethod
    async def sample_init(
        cls, task_name: str, config: _Config, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        options = _options_of(config)
        return {"default": cls(await AsyncSandbox(**options), is_local=not options.get("url"))}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: _Config,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for environment in environments.values():
            await environment.as_type(HutchSandboxEnvironment).sandbox.close()

    async def _require_separate_users(self) -> None:
        users = (await self.sandbox.call("inspect"))["enforced"]["users"]
        if users.get("ids") == "single":
            raise SandboxUserUnsupportedError(users["gap"])

    @contextlib.asynccontextmanager
    async def _acting_as(self, user: str | None) -> AsyncIterator[None]:
        """Inspect wants a user's rights enforced, or else refused. Gives its errors for hutch's;
        those of files are Python's own already."""
        try:
            if user and user not in ("root", "0"):
                await self._require_separate_users()
            yield
        except (StoppedError, PausedError) as error:
            raise SandboxUnavailableError(str(error)) from error
        except HutchError as error:
            if user and error.kind in ("unknown_user", "unsupported"):
                raise SandboxUserUnsupportedError(str(error)) from error
            raise

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        limit = min(SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE, MAX_OUTPUT)
        async with self._acting_as(user):
            result = await self.sandbox.exec(
                cmd,
                stdin=input,
                cwd=cwd,
                env=env,
                user=user or None,
                timeout=timeout,
                max_output=limit,
            )
        stdout = marked(result.stdout, result.stdout_cut_at)
        stderr = marked(result.stderr, result.stderr_cut_at)
        if result.state == "timed_out":
            message = f"the command timed out after {timeout} seconds"
            raise SandboxTimeoutError(message, stdout + stderr or None, reason="command")
        if result.dropped_bytes:
            raise OutputLimitExceededError(f"{limit} bytes", stdout + stderr)
        if result.exit_code == _CANNOT_RUN and _is_refusal(cmd[0], stderr):
            raise PermissionError(stderr.strip())
        return ExecResult(result.exit_code == 0, result.exit_code, stdout, stderr)

    async def write_file(
        self, file: str, contents: str | bytes, *, user: str | None = None
    ) -> None:
        async with self._acting_as(user):
            await self.sandbox.write(file, contents, user=user or None)

    @overload
    async def read_file(
        self, file: str, text: Literal[True] = True, *, user: str | None = None
    ) -> str: ...

    @overload
    async def read_file(
        self, file: str, text: Literal[False], *, user: str | None = None
    ) -> bytes: ...

    async def read_file(
        self, file: str, text: bool = True, *, user: str | None = None
    ) -> str | bytes:
        limits = SandboxEnvironmentLimits
        try:
            async with self._acting_as(user):
                data = await self.sandbox.read_bytes(
                    file, max_size=limits.MAX_READ_FILE_SIZE, user=user or None
                )
        except TooLargeError:
            raise OutputLimitExceededError(limits.MAX_READ_FILE_SIZE_STR, None) from None
        return data.decode() if text else data

    async def connection(self, *, user: str | None = None) -> SandboxConnection:
        if not self._is_local:
            raise NotImplementedError("a terminal cannot be attached through a gateway")
        name, flags = self.sandbox.name, [f"--user={user}"] if user else []
        command = shlex.join(["hutch", "exec", *flags, name, "--", "bash", "-l"])
        return SandboxConnection(type="hutch", command=command, container=name)


def _is_refusal(program: str, stderr: str) -> bool:
    """Whether the program was never run, as opposed to one that itself ended with 126."""
    return stderr.startswith("hutch: ") and program in stderr and "Permission denied" in stderr
