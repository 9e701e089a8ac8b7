"""Reads OpenHands' configuration into the options of a sandbox. Runs on the host."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from hutch._program import Program, to_json
from hutch.actions import Machine, default_network, prepare_image, survey
from hutch.errors import HutchError, InvalidArgumentError, NotFoundError, UnsupportedError
from hutch.openhands._docker_options import (
    as_list,
    own_platform,
    parse_run_arguments,
    parse_volumes,
)
from hutch.openhands._ports import parse_range
from hutch.results import Json

if TYPE_CHECKING:
    from openhands.core.config import OpenHandsConfig

_NETWORK_OPTIONS = ("net", "allow_host", "add_host")
_NOT_OPTIONS = ("name", "command", "service", "stay", "url", "api_key")


def _own_options(config: OpenHandsConfig) -> Json:
    """[extended.hutch], and over it the variables, which are all that a container may have."""
    table = config.extended.model_dump().get("hutch", {})
    try:
        variable = json.loads(os.environ.get("HUTCH_OPENHANDS_OPTIONS") or "{}")
    except ValueError:
        variable = None
    if not isinstance(table, dict):
        raise InvalidArgumentError("extended.hutch must be a table: write [extended.hutch]")
    if not isinstance(variable, dict):
        raise InvalidArgumentError(
            'HUTCH_OPENHANDS_OPTIONS must be a JSON object, such as {"net": "host"}'
        )
    options = {key.replace("-", "_"): value for key, value in (table | variable).items()}
    if ports := os.environ.get("HUTCH_OPENHANDS_PORTS"):
        options["port_range"] = ports
    for name in _NOT_OPTIONS:
        if name in options:
            raise InvalidArgumentError(f"[extended.hutch] cannot set {name}; remove it")
    return options


def _check_options(options: Json) -> None:
    """A start would find a mistake too, but only after the minutes that the image can take."""
    # A policy's relative paths would start at its folder, and a volume may be yet to make.
    left_out = ("policy", "volume", "env_file")
    policy = {key: v for key, v in options.items() if key not in left_out and v is not None}
    try:
        Program().run("policy", "show", "/dev/stdin", stdin=to_json(policy))
    except HutchError as error:
        raise InvalidArgumentError(str(error).replace("/dev/stdin", "[extended.hutch]")) from None


def port_range(config: OpenHandsConfig) -> range:
    return parse_range(_own_options(config).get("port_range"))


def _gpus(config: OpenHandsConfig) -> str | None:
    chosen = (config.sandbox.cuda_visible_devices or "").replace(" ", "")
    if not config.sandbox.enable_gpu:
        return None
    return f"device={chosen}" if chosen else "all"


class Settings:
    """For a new sandbox. `warn` hears of each setting that has no effect."""

    def __init__(self, config: OpenHandsConfig, warn: Callable[[str], None]) -> None:
        self._config, self._warn = config, warn
        self._named_volumes = os.path.abspath(
            os.path.expanduser(f"{config.file_store_path}/volumes")
        )
        own = _own_options(config)
        self.port_range = parse_range(own.pop("port_range", None))
        _check_options(own)
        self._check_the_rest()
        self.options = self._translate()
        for name, value in own.items():
            if name in ("volume", "env", "add_host", "tmpfs", "device", "ulimit"):
                value = as_list(self.options.get(name, [])) + as_list(value)
            self.options[name] = value
        policy = self.options.get("policy")
        self._policy = Program().json("policy", "show", "--json", "--", policy) if policy else {}
        self.machine: Machine = survey(self._get("level"))
        self._choose_network()
        if self.machine.level == "confined":
            self._confine()

    def _get(self, name: str) -> object:
        return self.options.get(name) or self._policy.get(name)

    @property
    def can_publish(self) -> bool:
        return self.machine.level == "full" and self._get("net") != "host"

    def _check_the_rest(self) -> None:
        sandbox = self._config.sandbox
        own = own_platform()
        if sandbox.platform and not f"{sandbox.platform.lower()}/".startswith(f"{own}/"):
            raise UnsupportedError(
                f"sandbox.platform is {sandbox.platform}, but hutch emulates nothing and this "
                f"machine is {own}; remove the setting"
            )
        if sandbox.browsergym_eval_env:
            raise UnsupportedError(
                "hutch's browser has no BrowserGym benchmarks; remove sandbox.browsergym_eval_env"
            )
        idle = sandbox.runtime_startup_env_vars.get("NO_CHANGE_TIMEOUT_SECONDS", "10")
        if not idle.strip().isdecimal():
            raise InvalidArgumentError(f"NO_CHANGE_TIMEOUT_SECONDS is {idle!r}; give whole seconds")
        if sandbox.runtime_extra_build_args:
            self._warn("sandbox.runtime_extra_build_args is ignored: there is no docker build")
        if sandbox.additional_networks:
            self._warn(
                "sandbox.additional_networks is ignored; to reach a private address, "
                "set allow_host under [extended.hutch]"
            )

    def _volumes(self) -> list[tuple[str, str, str]]:
        config = self._config
        if config.sandbox.volumes:
            return parse_volumes(config.sandbox.volumes, self._named_volumes)
        if config.workspace_mount_path:
            source = os.path.abspath(os.path.expanduser(config.workspace_mount_path))
            return [(source, config.workspace_mount_path_in_sandbox, "rw")]
        return []

    def _translate(self) -> Json:
        config, sandbox = self._config, self._config.sandbox
        options, unknown = parse_run_arguments(sandbox.docker_runtime_kwargs or {})
        if unknown:
            self._warn(f"sandbox.docker_runtime_kwargs: hutch ignores {', '.join(unknown)}")
        env = {"PYTHONUNBUFFERED": "1", "PIP_BREAK_SYSTEM_PACKAGES": "1"}
        if config.debug:
            env["DEBUG"] = "true"
        options["env"] = as_list(env | sandbox.runtime_startup_env_vars)
        options["volume"] = [":".join(volume) for volume in self._volumes()]
        options["workdir"] = config.workspace_mount_path_in_sandbox
        options["gpus"] = _gpus(config)
        if sandbox.use_host_network:
            options["net"] = "host"
        return options

    def _choose_network(self) -> None:
        if self._get("net") or self._get("allow_host"):
            return
        if self.machine.level == "confined":
            raise UnsupportedError(
                "a confined sandbox has no network of its own, so choose one under "
                '[extended.hutch] or in HUTCH_OPENHANDS_OPTIONS: net = "host" (all that this '
                'machine reaches), allow_host = ["HOST", ...], or net = "none". '
                "`hutch doctor` shows the way to the full level"
            )
        self.options |= default_network()
        if "net" not in self.options:
            self._warn(
                "/dev/net/tun cannot be opened, so only programs that heed http_proxy reach the "
                "network; give a container --device /dev/net/tun"
            )

    def _confine(self) -> None:
        """With no mount namespace, a folder has one path: the workspace is where its source is."""
        workspace = self._config.workspace_mount_path_in_sandbox
        if self.options["workdir"] == workspace:
            self.options["workdir"] = None
        for source, target, mode in self._volumes():
            if os.path.normpath(target) == os.path.normpath(workspace):
                real = os.path.realpath(source)
                index = self.options["volume"].index(f"{source}:{target}:{mode}")
                self.options["volume"][index] = f"{real}:{real}:{mode}"
                self.options["workdir"] = self.options["workdir"] or real

    def _image(self) -> str | None:
        """None if the user chose none. OpenHands' default stands for that."""
        sandbox = self._config.sandbox
        default = type(sandbox).model_fields["base_container_image"].default
        base = None if sandbox.base_container_image == default else sandbox.base_container_image
        # A policy that names no image shows the default.
        of_policy = None if self._policy.get("image") == "debian" else self._policy.get("image")
        chosen = self.options.get("image") or sandbox.runtime_container_image or base or of_policy
        return str(chosen) if chosen else None

    @property
    def has_layers(self) -> bool:
        return self.machine.level == "full" and self._image() != "host"

    @property
    def extra_deps(self) -> str | None:
        sandbox = self._config.sandbox
        return None if sandbox.runtime_container_image else sandbox.runtime_extra_deps

    def describe(self) -> dict[str, object]:
        default = "debian, with the tools that agents expect" if self.has_layers else "host"
        rules = as_list(self._get("allow_host") or [])
        return {
            "level": self.machine.level,
            "image": self._image() or default,
            "network": ", ".join([str(self._get("net") or "proxy"), *rules]),
            "volumes": ", ".join(as_list(self._get("volume") or [])) or "none",
            "ports": f"{self.port_range[0]}-{self.port_range[-1]}",
        }

    def _make_source(self, source: str, mode: str) -> None:
        """Docker makes any. But a path that is far from there is most often another machine's."""
        parent = os.path.dirname(source)
        if parent == self._named_volumes:
            os.makedirs(source, exist_ok=True)
        elif mode == "rw" and os.access(parent, os.W_OK):
            os.makedirs(source, exist_ok=True)
            self._warn(f"the volume {source} was missing, so it starts empty")
        else:
            raise NotFoundError(
                f"the volume {source} does not exist. If OpenHands runs in a container, mount the "
                "folder there, and name the path that it has in that container"
            )

    def prepare(self, on_build: Callable[[], None]) -> Json:
        """Makes the image and any missing source of a volume. Returns the sandbox's options."""
        for source, _, mode in self._volumes():
            if not os.path.lexists(source):
                self._make_source(source, mode)
        if not self.has_layers:
            return self.options | {"image": self._image()}
        config, uid = self._config, None
        user = self._get("user") or ("openhands" if config.run_as_openhands else "root")
        if user == "openhands":
            uid = self.machine.openhands_uid(bool(self._get("volume")), config.sandbox.user_id)
        image = prepare_image(
            self._image(),
            openhands_uid=uid,
            workspace=self.options["workdir"],
            extra_deps=self.extra_deps,
            rebuild=config.sandbox.force_rebuild_runtime,
            pull=self.options.get("pull"),
            network=self._network_to_install(),
            on_build=on_build,
        )
        return self.options | {"image": image, "pull": "never", "user": user}

    def _network_to_install(self) -> Json:
        """The agent has no part in it, so it reaches public addresses, and the user's mirrors."""
        given = {name: as_list(self._get(name)) for name in _NETWORK_OPTIONS if self._get(name)}
        if given.get("net") == ["host"]:
            return {"net": "host"}
        network = default_network() | {"add_host": given.get("add_host")}
        if "allow_host" in given:
            network["allow_host"] = ["0.0.0.0/0", "::/0", *given["allow_host"]]
        return network
