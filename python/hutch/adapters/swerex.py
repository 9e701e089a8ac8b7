"""A SWE-ReX deployment. It runs in the caller's process; no server is put in the sandbox."""

from __future__ import annotations

import asyncio
import contextlib
import io
import logging
import os
import posixpath
from typing import Any

from swerex.deployment.abstract import AbstractDeployment
from swerex.deployment.hooks.abstract import CombinedDeploymentHook, DeploymentHook
from swerex.exceptions import (
    CommandTimeoutError,
    DeploymentNotStartedError,
    DeploymentStartupError,
    NonZeroExitCodeError,
    SessionDoesNotExistError,
    SessionExistsError,
)
from swerex.runtime import abstract as rex

from hutch.adapters._output import MAX_OUTPUT, marked, merged
from hutch.adapters._swerex_session import Session, failure_message
from hutch.aio import AsyncSandbox
from hutch.errors import HutchError

__all__ = ["HutchDeployment", "HutchRuntime"]


class HutchRuntime(rex.AbstractRuntime):
    """SWE-ReX's sessions, commands and files, in a sandbox that has started."""

    def __init__(self, sandbox: AsyncSandbox, *, logger: logging.Logger | None = None) -> None:
        self.sandbox = sandbox
        self.logger = logger or logging.getLogger("hutch")
        self._sessions: dict[str, Session] = {}

    def _session(self, name: str) -> Session:
        if name not in self._sessions:
            raise SessionDoesNotExistError(f"there is no session {name!r}; create it first")
        return self._sessions[name]

    async def is_alive(self, *, timeout: float | None = None) -> rex.IsAliveResponse:
        try:
            state = (await asyncio.wait_for(self.sandbox.call("inspect"), timeout))["state"]
        except asyncio.TimeoutError:
            return rex.IsAliveResponse(is_alive=False, message=f"no answer in {timeout} s")
        except HutchError as error:
            return rex.IsAliveResponse(is_alive=False, message=str(error))
        if state != "running":
            return rex.IsAliveResponse(is_alive=False, message=f"the sandbox is {state}")
        return rex.IsAliveResponse(is_alive=True)

    async def create_session(self, request: rex.CreateSessionRequest) -> rex.CreateSessionResponse:
        if request.session in self._sessions:
            raise SessionExistsError(f"the session {request.session!r} exists already")
        session = self._sessions[request.session] = Session(self.sandbox)
        try:
            return rex.CreateBashSessionResponse(output=await session.start(request))
        except BaseException:
            await self._sessions.pop(request.session).close()
            raise

    async def run_in_session(self, action: rex.Action) -> rex.Observation:
        session = self._session(action.session)
        if isinstance(action, rex.BashInterruptAction):
            return await session.interrupt(action)
        if action.is_interactive_command or action.is_interactive_quit:
            return await session.converse(action)
        return await session.run(action)

    async def close_session(self, request: rex.CloseSessionRequest) -> rex.CloseSessionResponse:
        session = self._session(request.session)
        del self._sessions[request.session]
        await session.close()
        return rex.CloseBashSessionResponse()

    async def execute(self, command: rex.Command) -> rex.CommandResponse:
        argv = [command.command] if isinstance(command.command, str) else command.command
        if command.shell:
            argv = ["/bin/sh", "-c", *argv]
        result = await self.sandbox.exec(
            merged(argv) if command.merge_output_streams else argv,
            env=command.env,
            cwd=command.cwd,
            timeout=command.timeout,
            max_output=MAX_OUTPUT,
        )
        if result.state == "timed_out":
            raise CommandTimeoutError(f"{command.command!r} was killed after {command.timeout} s")
        stdout = marked(result.stdout, result.stdout_cut_at)
        stderr = marked(result.stderr, result.stderr_cut_at)
        if command.check and result.exit_code != 0:
            raise NonZeroExitCodeError(failure_message(command, result.exit_code, stdout + stderr))
        return rex.CommandResponse(stdout=stdout, stderr=stderr, exit_code=result.exit_code)

    async def read_file(self, request: rex.ReadFileRequest) -> rex.ReadFileResponse:
        data = io.BytesIO(await self.sandbox.read_bytes(request.path))
        # As Path.read_text() does, which is what SWE-ReX promises: CRLF becomes LF.
        text = io.TextIOWrapper(data, request.encoding or "utf-8", request.errors)
        return rex.ReadFileResponse(content=text.read())

    async def write_file(self, request: rex.WriteFileRequest) -> rex.WriteFileResponse:
        await self.sandbox.write(request.path, request.content)
        return rex.WriteFileResponse()

    async def upload(self, request: rex.UploadRequest) -> rex.UploadResponse:
        source, target = os.path.realpath(request.source_path), request.target_path
        (await self.sandbox.exec(["mkdir", "-p", "--", posixpath.dirname(target) or "."])).check()
        await self.sandbox.upload(f"{source}/." if os.path.isdir(source) else source, target)
        return rex.UploadResponse()

    async def close(self) -> rex.CloseResponse:
        """Closes the sessions. The sandbox is the deployment's to end."""
        while self._sessions:
            await self._sessions.popitem()[1].close()
        return rex.CloseResponse()


class HutchDeployment(AbstractDeployment):
    """One sandbox, from start() to stop(). `options` are those of `hutch.Sandbox`."""

    _runtime: HutchRuntime | None = None

    def __init__(
        self, image: str | None = None, *, logger: logging.Logger | None = None, **options: Any
    ) -> None:
        self.logger = logger or logging.getLogger("hutch")
        self._image, self._options = image, options
        self._hooks = CombinedDeploymentHook()

    def add_hook(self, hook: DeploymentHook) -> None:
        self._hooks.add_hook(hook)

    @property
    def runtime(self) -> HutchRuntime:
        if self._runtime is None:
            raise DeploymentNotStartedError
        return self._runtime

    async def is_alive(self, *, timeout: float | None = None) -> rex.IsAliveResponse:
        return await self.runtime.is_alive(timeout=timeout)

    async def start(self) -> None:
        if self._runtime is not None:
            return
        self._hooks.on_custom_step("Starting the sandbox")
        try:
            sandbox = await AsyncSandbox(self._image, **self._options)
        except HutchError as error:
            raise DeploymentStartupError(str(error)) from error
        self._runtime = HutchRuntime(sandbox, logger=self.logger)

    async def stop(self) -> None:
        if self._runtime is not None:
            runtime, self._runtime = self._runtime, None
            await runtime.sandbox.close()

    def __del__(self) -> None:
        """The base class needs an event loop for this, and after asyncio.run() there is none."""
        if self._runtime is not None:
            # At the interpreter's exit this can fail, and the sandbox ends with its owner anyway.
            with contextlib.suppress(Exception):
                self._runtime.sandbox.blocking.close()
