"""A mini-swe-agent environment. Run as a program, it is that agent's SWE-bench batch run, with
each task in a sandbox on its own image."""

from __future__ import annotations

import functools
import os
import weakref
from typing import Any

from minisweagent.exceptions import Submitted
from minisweagent.utils.serialize import recursive_merge
from pydantic import BaseModel

from hutch.adapters._output import MAX_OUTPUT, marked, merged
from hutch.errors import HutchError, StoppedError, TooLargeError
from hutch.results import Json
from hutch.sandbox import Sandbox

__all__ = ["HutchEnvironment", "HutchEnvironmentConfig"]

_CLASS_PATH = "hutch.adapters.mini.HutchEnvironment"
_SUBMIT = "COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
# The agent saves its configuration in each trajectory, and people publish those.
_SECRETS = {"sandbox": {"api_key"}}


class HutchEnvironmentConfig(BaseModel, extra="forbid"):
    """The keys of the Docker environment that are not Docker's own, and `sandbox`."""

    image: str | None = None
    cwd: str = ""
    env: dict[str, str] = {}
    forward_env: list[str] = []
    timeout: float = 30
    interpreter: list[str] = ["bash", "-lc"]
    sandbox: dict[str, Any] = {}
    """The arguments of `hutch.Sandbox`."""


def _failure(output: str, error: Exception) -> Json:
    return {
        "output": output,
        "returncode": -1,
        "exception_info": str(error),
        "extra": {"exception_type": type(error).__name__, "exception": str(error)},
    }


def _raise_if_submitted(output: str, is_whole: bool) -> None:
    first_line, _, submission = output.lstrip().partition("\n")
    if first_line.strip() != _SUBMIT:
        return
    if not is_whole:
        raise TooLargeError(f"nothing was submitted: the most is {MAX_OUTPUT >> 20} MiB")
    extra = {"exit_status": "Submitted", "submission": submission}
    raise Submitted({"role": "exit", "content": submission, "extra": extra})


class HutchEnvironment:
    """One sandbox, until cleanup() or until this is dropped. Each action is a new process."""

    def __init__(self, **config: Any) -> None:
        self.config = HutchEnvironmentConfig(**config)
        own = {"image": self.config.image, "workdir": self.config.cwd}
        options: Json = self.config.sandbox | {key: value for key, value in own.items() if value}
        self.sandbox = Sandbox(**options)
        # The batch run never calls cleanup().
        self._close = weakref.finalize(self, self.sandbox.close)

    def cleanup(self) -> None:
        self._close()

    def execute(self, action: Json, cwd: str = "", *, timeout: float | None = None) -> Json:
        """A lost sandbox is an error, since the agent would spend all its steps on nothing."""
        try:
            return self._execute(action.get("command", ""), cwd, timeout or self.config.timeout)
        except StoppedError:
            raise
        except HutchError as error:
            return _failure("", error)

    def _execute(self, command: str, cwd: str, timeout: float) -> Json:
        passed = {name: os.environ[name] for name in self.config.forward_env if name in os.environ}
        result = self.sandbox.exec(
            merged([*self.config.interpreter, command]),
            cwd=cwd or None,
            env=passed | self.config.env,
            timeout=timeout,
            max_output=MAX_OUTPUT,
        )
        output = marked(result.stdout, result.stdout_cut_at) + result.stderr
        if result.state == "timed_out":
            return _failure(output, TimeoutError(f"the command timed out after {timeout:g} s"))
        if result.exit_code == 0:
            _raise_if_submitted(output, is_whole=not result.dropped_bytes)
        remark = "a process was killed, as the sandbox ran out of memory" if result.oom else ""
        return {"output": output, "returncode": result.exit_code, "exception_info": remark}

    @functools.cached_property
    def _uname(self) -> Json:
        """The sandbox's, not this machine's: the prompts choose commands by it."""
        words = self.sandbox.exec(["uname", "-snrvm"]).check().stdout.split()
        system, node, release, *version, machine = words
        named = {"system": system, "node": node, "release": release, "machine": machine}
        return named | {"version": " ".join(version), "processor": ""}

    def get_template_vars(self, **extra: Any) -> Json:
        return recursive_merge(self.config.model_dump(exclude=_SECRETS), self._uname, extra)

    def serialize(self) -> Json:
        config = self.config.model_dump(mode="json", exclude=_SECRETS)
        kind = f"{type(self).__module__}.{type(self).__name__}"
        return {"info": {"config": {"environment": config, "environment_type": kind}}}


def _run_batch() -> None:
    """The stock run tells a task's image only to the environments that it ships."""
    from minisweagent.run.benchmarks import swebench

    stock = swebench.get_sb_environment

    def environment_of(config: Json, instance: Json) -> Any:
        settings = dict(config.get("environment", {}))
        settings["image"] = swebench.get_swebench_docker_image_name(instance)
        if settings.get("environment_class", "docker") == "docker":
            settings["environment_class"] = _CLASS_PATH
        return stock(config | {"environment": settings}, instance)

    swebench.get_sb_environment = environment_of
    swebench.app()


if __name__ == "__main__":
    _run_batch()
