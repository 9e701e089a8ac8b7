"""Makes an image fit for OpenHands, as cached layers. Runs on the host; each script runs inside."""

from __future__ import annotations

import contextlib
import hashlib
import json
import logging
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from hutch import images
from hutch._program import Program
from hutch.errors import ExistsError, HutchError, ToolError
from hutch.results import Json
from hutch.sandbox import Sandbox

# What upstream's images have as $OH_INTERPRETER_PATH, and their users' scripts spell out.
INTERPRETER = "/openhands/poetry/openhands-ai-5O4_aCHf-py3.12/bin/python"
_SECONDS_TO_BUILD = 3600
_QUOTED_CHARACTERS = 2000
_USUAL_UID = 1000
_IDS = 65536
_WARNING = "hutch: "

# $WANTED is PROGRAM:PACKAGE words. A foreign image may do without them, as a warning says.
_PROGRAMS = r"""
missing=
for pair in $WANTED; do
    command -v "${pair%%:*}" >/dev/null || missing="$missing ${pair#*:}"
done
add() {
    if command -v apt-get; then
        apt-get install -y --no-install-recommends "$@" ||
            { apt-get update && apt-get install -y --no-install-recommends "$@"; } &&
            apt-get clean
    elif command -v apk; then apk add --no-cache "$@"
    elif command -v dnf; then dnf install -y --setopt=strict=0 "$@"
    else false
    fi
}
if [ -n "$missing" ] && ! DEBIAN_FRONTEND=noninteractive add $missing; then
    [ -z "$STRICT" ] && command -v bash || { echo "cannot install$missing"; exit 1; }
    echo "hutch: cannot install$missing, so the agent goes without"
fi
if python=$(command -v python3); then
    mkdir -p /usr/local/bin "${INTERPRETER%/*}"
    command -v python || ln -s "$python" /usr/local/bin/python
    # A link would lead a virtual environment's Python out of it.
    if [ ! -e "$INTERPRETER" ] && [ ! -e "${python%/bin/*}/pyvenv.cfg" ]; then
        ln -s "$python" "$INTERPRETER"
    fi
fi
"""
_NEEDED = "bash:bash git:git sudo:sudo rg:ripgrep python3:python3 curl:curl ps:procps"
_EXPECTED = (
    "node:nodejs npm:npm gcc:gcc g++:g++ make:make python3-config:python3-dev "
    "jq:jq zip:zip unzip:unzip wget:wget file:file patch:patch ssh:openssh-client"
)

_EXTRA = r"""
OH_INTERPRETER_PATH=$INTERPRETER
[ -e "$INTERPRETER" ] || OH_INTERPRETER_PATH=$(command -v python3 ||:)
export OH_INTERPRETER_PATH PIP_BREAK_SYSTEM_PACKAGES=1
exec bash -c "$EXTRA"
"""

# Its line comes first in passwd, so that an id which it shares shows under its name.
_ACCOUNT = r"""
others() { [ ! -e "$1" ] || sed '/^openhands:/d' "$1"; }
printf '%s\n' "openhands:x:$ID:$ID::/home/openhands:/bin/bash" "$(others /etc/passwd)" >/etc/passwd
printf '%s\n' "$(others /etc/group)" "openhands:x:$ID:" >/etc/group
[ ! -e /etc/shadow ] || printf '%s\n' "$(others /etc/shadow)" 'openhands:*:::::::' >/etc/shadow
mkdir -p /etc/sudoers.d /home/openhands "$WORKSPACE"
echo 'openhands ALL=(ALL:ALL) NOPASSWD: ALL' >/etc/sudoers.d/openhands
chmod 440 /etc/sudoers.d/openhands
echo 'PATH=$PATH:~/.local/bin' >>/home/openhands/.bashrc
# Python looks for this folder only as it starts, and %pip fills it later.
site=$(HOME=/home/openhands python3 -m site --user-site) && mkdir -p "$site"
chown -R "$ID:$ID" /home/openhands
[ "$ID" = 0 ] || chown -R "$ID:$ID" "$WORKSPACE"
"""


@dataclass(frozen=True)
class Machine:
    """What sandboxes get here: their `level`, and the store's mode of `ids`."""

    level: str
    ids: str | None

    def openhands_uid(self, has_volumes: bool, host_uid: int = 0) -> int:
        """The id of the user `openhands`, such that its files in a volume are the caller's.

        Id 0 is the caller. Only when the caller is root can `host_uid` name another owner.
        """
        if self.ids == "single" or (self.ids == "range" and has_volumes):
            return 0
        if has_volumes:
            return host_uid if host_uid < _IDS else 0
        return _USUAL_UID


def survey(level: Any = None) -> Machine:
    """Starts the cheapest sandbox that there is, and asks it."""
    with Sandbox("host", level=level) as box:
        return Machine(box.level, box.call("inspect")["enforced"]["users"].get("ids"))


def default_network() -> Json:
    """The options that reach every public address: `nat`, or without its device, the proxy."""
    try:
        os.close(os.open("/dev/net/tun", os.O_RDWR))
    except OSError:
        return {"allow_host": ["0.0.0.0/0", "::/0"]}
    return {"net": "nat"}


def _stored() -> dict[str, Json]:
    return {item["name"]: item for item in images.list_images()}


def _is_made_of(image: str, base: str) -> bool:
    """The times tell of a new base that differs only in its settings."""
    stored = _stored()
    if image not in stored or base not in stored:
        return False
    below = stored[base]["layers"]
    is_newer: bool = stored[image]["created"] >= stored[base]["created"]
    return is_newer and stored[image]["layers"][: len(below)] == below


class _Builder:
    def __init__(self, network: Json, rebuild: bool, on_build: Callable[[], None]) -> None:
        self._network, self._rebuild, self._on_build = network, rebuild, on_build

    def obtain(self, image: str, pull: Any) -> str:
        """Pulls or bootstraps it if need be. Returns its name as the store spells it."""
        if pull != "always" and image in _stored():
            return image
        self._on_build()
        with Sandbox(image, pull=pull) as box:
            return str(box.call("inspect")["image"])

    def add(self, base: str, what: str, script: str, **env: str) -> str:
        """The image that `script` makes of `base`. It replaces the one made of an older `base`."""
        key = hashlib.sha256(json.dumps([base, script, env]).encode()).hexdigest()[:16]
        image = f"hutch-openhands:{key}"
        if not self._rebuild and _is_made_of(image, base):
            return image
        self._on_build()
        with self._take_turn(base, key) as box:
            if self._rebuild or not _is_made_of(image, base):
                self._run(box, what, script, env)
                box.snapshot(image)
        return image

    def _take_turn(self, base: str, key: str) -> Sandbox:
        """The sandbox's name is the lock, which ends with its owner."""
        name = f"hutch-openhands-{key}"
        while True:
            try:
                return Sandbox(base, name=name, user="root", pull="never", **self._network)
            except ExistsError:
                # One that was killed with its container is only stopped. `rm` refuses a live one.
                with contextlib.suppress(HutchError):
                    Program().run("rm", "--", name)
                time.sleep(0.25)

    @staticmethod
    def _run(box: Sandbox, what: str, script: str, env: dict[str, str]) -> None:
        result = box.exec(
            ["sh", "-ec", f"exec 2>&1\n{script}"],
            env={**env, "INTERPRETER": INTERPRETER},
            timeout=_SECONDS_TO_BUILD,
        )
        if result.exit_code != 0:
            tail = (result.stdout + result.stderr)[-_QUOTED_CHARACTERS:].strip()
            raise ToolError(f"cannot {what} (status {result.exit_code}):\n{tail}")
        for line in result.stdout.splitlines()[-20:]:
            if line.startswith(_WARNING):
                logging.getLogger("hutch").warning("%s", line)


def prepare_image(
    image: str | None,
    *,
    openhands_uid: int | None,
    workspace: str = "/workspace",
    extra_deps: str | None = None,
    rebuild: bool = False,
    pull: str | None = None,
    network: Json | None = None,
    on_build: Callable[[], None] = lambda: None,
) -> str:
    """The name of a stored image: `image` with git, rg and sudo, `extra_deps`, and the user.

    No image means hutch's `debian` with node, a compiler and the other tools that agents expect.
    No `openhands_uid` means no such user. `network` holds the options with which to install.
    `on_build` is called before any step that is not cached. It needs the level `full`.
    """
    builder = _Builder(default_network() if network is None else network, rebuild, on_build)
    made = builder.obtain(image or "debian", pull)
    what = f"add OpenHands' programs to the image {made}"
    strict = "yes" if made == "debian" else ""
    made = builder.add(made, what, _PROGRAMS, WANTED=_NEEDED, STRICT=strict)
    if image is None:
        made = builder.add(made, what, _PROGRAMS, WANTED=_EXPECTED, STRICT=strict)
    if extra_deps:
        made = builder.add(made, "install the extra dependencies", _EXTRA, EXTRA=extra_deps)
    if openhands_uid is not None:
        account = {"ID": str(openhands_uid), "WORKSPACE": workspace}
        made = builder.add(made, "add the user openhands", _ACCOUNT, **account)
    return made
