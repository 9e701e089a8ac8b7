"""The operator's policy: turns what a caller asks into the options that hutch gets, or refuses.

Whatever could reach the host is parsed here and written anew, so that hutch cannot read it in
another way than the gateway did.
"""

import fnmatch
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

from hutch.errors import InvalidArgumentError, PermissionDeniedError
from hutch.gateway.shapes import Options
from hutch.gateway.units import LIMITS
from hutch.results import Json

# No registry can have this name, and no name of the operator's begins with it by chance.
SNAPSHOTS = "gateway.invalid/"
_PRIVATE_NETWORKS = "gateway-"
_MODES = {"ro": {"ro"}, "overlay": {"ro", "overlay"}, "rw": {"ro", "overlay", "rw"}}
_VOLUME = re.compile(r"(/[^:\0]*):(/[^:\0]*)(?::(ro|rw|overlay))?")
_HOST_NAME = re.compile(r"(\*\.)?([a-z0-9-]+\.)+[a-z][a-z0-9-]*(:[0-9]+)?")
_PORT_RULE = re.compile(r"(?:(?:([0-9.]+|\[[0-9a-f:]+\]):)?([0-9]*):)?([0-9]+)(?:/tcp)?")
# These mean nothing outside the sandbox, and hutch checks them.
_HARMLESS = {"name", "hostname", "workdir", "user", "entrypoint", "tmpfs", "shm_size"}


def _refusal(what: str, flag: str) -> PermissionDeniedError:
    return PermissionDeniedError(
        f"this gateway does not allow {what}; its operator can, with {flag}"
    )


def is_within(path: str, folder: str) -> bool:
    return os.path.commonpath([path, folder]) == folder


@dataclass(frozen=True)
class Volume:
    """A path of the host that callers may mount: as the operator wrote it, and as it really is."""

    given: str
    real: str
    mode: str

    @staticmethod
    def parse(text: str) -> "Volume":
        path, _, mode = text.partition(":")
        real = os.path.realpath(path)
        if (mode or "ro") not in _MODES or ":" in real:
            raise InvalidArgumentError(
                f"write '{text}' as PATH, or PATH:MODE with ro, overlay or rw"
            )
        if not os.path.exists(real):
            raise InvalidArgumentError(f"there is no {path}; create it first, or correct the path")
        return Volume(os.path.abspath(path), real, mode or "ro")


@dataclass(frozen=True)
class Policy:
    name: str
    """Of the policy that every sandbox starts from."""
    base: Json
    """All that it sets."""
    level: str
    limits: dict[str, float]
    images: Sequence[str] = ()
    volumes: Sequence[Volume] = ()
    networks: Sequence[str] = ()
    hosts: Sequence[str] = ()
    publish_addresses: Sequence[str] = ()

    def check(self, secrets: Sequence[str]) -> None:
        """Refuses volumes through which a sandbox could get more than they name."""
        parts = (text.split(":") for text in self.base.get("volume", ()))
        own = [Volume(source, os.path.realpath(source), mode) for source, *_, mode in parts]
        files = [self.name, os.path.realpath(self.name)] if os.path.isabs(self.name) else []
        for volume in [*self.volumes, *own]:
            for secret in secrets:
                if is_within(os.path.realpath(secret), volume.real):
                    raise InvalidArgumentError(f"the volume {volume.given} holds {secret}; move it")
            # A sandbox could put a link in the place of what is inside, before another's start.
            # How the policy's own volumes nest is left to it, as with a read-only .git.
            others = [*self.volumes, *own] if volume in self.volumes else self.volumes
            inner = [other.real for other in others if other.real != volume.real]
            for path in [*inner, *files] if volume.mode == "rw" else []:
                if is_within(path, volume.real):
                    raise InvalidArgumentError(
                        f"{path} is inside the writable volume {volume.given}, where a sandbox "
                        "could replace it; move it, or allow only one of the two"
                    )

    def options(self, asked: Options, own_image: str | None) -> Json:
        """`own_image` is one that the gateway made, in place of the one that was asked for."""
        if asked.level not in (None, self.level):
            raise _refusal(f"the level {asked.level}", "--level")
        if asked.read_only is False and self.base.get("read_only"):
            raise _refusal("a writable root", "another --policy")
        if asked.tools and not self.base.get("tools", True):
            raise _refusal("tools", "another --policy")
        options = {"tools": self.base.get("tools", True)}
        options |= asked.model_dump(include=_HARMLESS | {"read_only", "tools"}, exclude_none=True)
        options |= {"policy": self.name, "level": self.level}
        options |= {"image": own_image, "pull": "never"} if own_image else self._image(asked)
        options |= self._limits(asked) | self._network(asked)
        lists = {
            # A name with no value would pass the gateway's own variable on.
            "env": asked.env,
            "volume": [self._volume(text) for text in asked.volume or ()],
            "ulimit": [self._ulimit(text) for text in asked.ulimit or ()],
            "publish": [self.port_rule(str(rule)) for rule in asked.publish or ()],
        }
        return options | {name: items for name, items in lists.items() if items}

    # ---- Images ----

    @property
    def default_image(self) -> str:
        named = (pattern for pattern in self.images if "*" not in pattern)
        fallback = "host" if self.level == "confined" else "debian"
        return str(self.base.get("image") or next(named, fallback))

    @property
    def has_one_image(self) -> bool:
        return set(self.images) <= {self.default_image}

    def check_image(self, image: str) -> bool:
        """Returns whether it may be pulled: not if the caller could choose the registry."""
        patterns = [*self.images, *([self.base["image"]] if "image" in self.base else [])]
        if image in (patterns or [self.default_image]):
            return True
        # `host` shows the machine's own files, so no pattern stands for it.
        matching = [p for p in patterns if image != "host" and fnmatch.fnmatchcase(image, p)]
        if not matching:
            raise _refusal(f"the image '{image}'", f"--image {image}")
        return any("/" in re.split(r"[*?[]", pattern)[0] for pattern in matching)

    def _image(self, asked: Options) -> Json:
        image = asked.image or self.default_image
        may_pull = self.check_image(image) and "never" not in (asked.pull, self.base.get("pull"))
        return {"image": image, "pull": "missing" if may_pull else "never"}

    # ---- Limits ----

    def _limits(self, asked: Options) -> Json:
        limits = {}
        for name, parse in LIMITS.items():
            most, given = self.limits[name], getattr(asked, name)
            try:
                value = most if given is None else parse(given)
            except InvalidArgumentError as error:
                raise InvalidArgumentError(f"{name}: {error}") from None
            # As it will be written, since 0 lifts a limit.
            text = f"{value:.3f}".rstrip("0").rstrip(".")
            if most and not 0 < float(text) <= round(most, 3):
                raise _refusal(f"{name} {given}, but at most {most:.15g}", f"--{name}")
            if text != "0" or name in self.base:
                limits[name] = text
        return limits

    def _ulimit(self, text: str) -> str:
        name = text.partition("=")[0].lower()
        if any(own.startswith(f"{name}=") for own in self.base.get("ulimit", ())):
            raise _refusal(f"another ulimit {name}", "another --policy")
        return text

    # ---- The host's files ----

    def _volume(self, text: str) -> str:
        """Only a granted path itself: one below it could be a link by the time hutch looks."""
        parts = _VOLUME.fullmatch(text)
        if not parts:
            raise InvalidArgumentError(
                f"volume: write '{text[:200]}' as /SRC:/DST[:MODE], where SRC is on the gateway's "
                "machine; upload() copies your own files in"
            )
        source, target, mode = os.path.normpath(parts[1]), parts[2], parts[3] or "rw"
        for volume in self.volumes:
            if source in (volume.given, volume.real) and mode in _MODES[volume.mode]:
                return f"{volume.real}:{target}:{mode}"
        raise _refusal(f"the volume {source} as {mode}", f"--volume {source}:{mode}")

    # ---- The network ----

    def _network(self, asked: Options) -> Json:
        rules = [self._host_rule(rule.lower()) for rule in asked.allow_host or ()]
        options: Json = {"allow_host": rules} if rules else {}
        if asked.net is None:
            return options
        kind, _, name = asked.net.partition(":")
        kind = kind.lower()
        if kind not in ("none", "nat", "host", "private") or bool(name) != (kind == "private"):
            raise InvalidArgumentError("net: write none, nat, host or private:NAME")
        # With no rule, a private network's members reach all that nat does.
        needs_nat = kind == "private" and not rules and not self.base.get("allow_host")
        for needed in [kind, "nat"] if needs_nat else [kind]:
            if needed not in ("none", self.base.get("net"), *self.networks):
                raise _refusal(f"the network {needed}", f"--net {needed}")
        return options | {"net": f"private:{_PRIVATE_NETWORKS}{name}" if name else kind}

    def _host_rule(self, rule: str) -> str:
        granted = [own.lower() for own in (*self.hosts, *self.base.get("allow_host", ()))]
        # A rule of addresses can open a guarded one. So can a name, but only through add_host.
        takes_names = "0.0.0.0/0" in granted and not self.base.get("add_host")
        if rule in granted or (takes_names and _HOST_NAME.fullmatch(rule)):
            return rule
        raise _refusal(f"the host {rule[:200]}", "--allow-host")

    def widest_network(self) -> Options:
        """For a client that cannot ask for one."""
        if self.level == "full" and "nat" in self.networks:
            return Options(net="nat")
        return Options(allow_host=list(self.hosts))

    def port_rule(self, text: str) -> str:
        parts = _PORT_RULE.fullmatch(text)
        if not parts:
            raise InvalidArgumentError(f"write the port '{text[:80]}' as PORT or ADDRESS:0:PORT")
        address = parts[1] or "127.0.0.1"
        if address.strip("[]") not in self.publish_addresses:
            raise _refusal(
                f"a port on {address}, which would need no key (the method `link` gives a URL)",
                f"--publish {address.strip('[]')}",
            )
        # A caller who chose the number could stand in for one of the host's own services.
        if parts[2] not in (None, "", "0"):
            raise PermissionDeniedError("a gateway picks the host's port itself; ask for port 0")
        return f"{address}:0:{parts[3]}"
