"""`hutch serve`: reads the operator's flags and key, and starts the gateway."""

import argparse
import fcntl
import ipaddress
import logging
import os
import re
import secrets
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn, TypeVar

from hutch._program import Program
from hutch.errors import BusyError, HutchError, InvalidArgumentError
from hutch.gateway import server, units
from hutch.gateway.app import make_app
from hutch.gateway.fleet import Bounds, Fleet, log
from hutch.gateway.member import write_private
from hutch.gateway.policy import Policy, Volume, is_within
from hutch.gateway.room import Room

_Value = TypeVar("_Value")
_KEY_VARIABLE = "HUTCH_API_KEY"
_FALLBACK_LIMITS = {
    "memory": "4g",
    "cpus": "none",
    "pids": "4096",
    "disk": "20g",
    "timeout": "none",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InvalidArgumentError(f"{message}; see `hutch serve --help`")


def _checked(parse: Callable[[str], _Value]) -> Callable[[str], _Value]:
    def convert(text: str) -> _Value:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return convert


def _parser() -> _Parser:
    parser = _Parser("hutch serve", description="Serve sandboxes over HTTP.", allow_abbrev=False)
    add = parser.add_argument
    add(
        "--listen",
        default="127.0.0.1:8790",
        metavar="ADDRESS",
        help="PORT, ADDRESS:PORT or unix:PATH (default: %(default)s)",
    )
    add("--key-file", metavar="FILE", help=f"the key (default: ${_KEY_VARIABLE}, or one it makes)")
    add("--tls-cert", metavar="FILE", help="serve HTTPS, with this certificate")
    add("--tls-key", metavar="FILE", help="its private key")

    add = parser.add_argument_group(
        "what every sandbox gets; of a limit, callers may ask less"
    ).add_argument
    add("--policy", default="default", metavar="NAME|FILE", help="the policy that it starts from")
    add("--level", choices=("full", "confined"), help="(default: the policy's, or full)")
    for name, fallback in _FALLBACK_LIMITS.items():
        kind = _checked(units.LIMITS[name])
        add(f"--{name}", type=kind, help=f"(default: the policy's, or {fallback})")

    add = parser.add_argument_group("what callers may ask for; each can be repeated").add_argument
    address = _checked(lambda text: str(ipaddress.ip_address(text.strip("[]"))))
    for flag, value, convert, meaning in (
        ("--image", "PATTERN", str, "these images, with * for any text (default: debian)"),
        ("--volume", "PATH[:MODE]", _checked(Volume.parse), "this path: ro, overlay or rw"),
        ("--allow-host", "RULE", str, "this rule of an allow-list"),
        ("--publish", "ADDRESS", address, "free ports on this address, which need no key"),
    ):
        add(flag, action="append", default=[], type=convert, metavar=value, help=meaning)
    add(
        "--net",
        action="append",
        default=[],
        choices=("nat", "private", "host"),
        help="this network",
    )

    add = parser.add_argument_group("bounds; `none` lifts one").add_argument
    for flag, value, parse, default, meaning in (
        ("--max-sandboxes", "N", units.number, "100", "in any state"),
        ("--max-snapshots", "N", units.number, "100", "in all"),
        ("--lease", "TIME", units.seconds, "60s", "remove a sandbox whose owner is silent so long"),
        ("--idle", "TIME", units.seconds, "1h", "stop one that is not used so long"),
        ("--keep", "TIME", units.seconds, "1d", "remove one that is not used so long"),
        ("--spare-memory", "SIZE", units.size, "256m", "start nothing with less free"),
        ("--spare-disk", "SIZE", units.size, "512m", "start or take nothing with less free"),
        ("--max-body", "SIZE", units.size, "16m", "of JSON, or of a WebSocket's message"),
        ("--max-upload", "SIZE", units.size, "1g", "of a file, a tree or a command's input"),
        ("--rate", "N", units.number, "5000", "requests a second, for each key"),
    ):
        meaning += " (default: %(default)s)"
        add(flag, type=_checked(parse), default=default, metavar=value, help=meaning)
    return parser


def _policy(flags: argparse.Namespace, program: Program) -> Policy:
    is_file = "/" in flags.policy or flags.policy.endswith(".json")
    name = os.path.abspath(flags.policy) if is_file else flags.policy
    base = program.json("policy", "show", "--json", "--", name)
    # That is what it shows for a policy that names none.
    if base.get("image") == "debian":
        del base["image"]
    limits = {
        limit: units.LIMITS[limit](base.get(limit, fallback)) if given is None else given
        for limit, fallback in _FALLBACK_LIMITS.items()
        for given in [getattr(flags, limit)]
    }
    level = flags.level or base.get("level", "full")
    grants = (flags.image, flags.volume, flags.net, flags.allow_host, flags.publish)
    return Policy(name, base, level, limits, *grants)


def _open_store(program: Program) -> Path:
    """Has hutch make it, and takes it for this gateway until the process ends."""
    program.run("ls")
    data = os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")
    store = Path(os.environ.get("HUTCH_HOME") or f"{data}/hutch").resolve()
    (store / "gateway").mkdir(0o700, exist_ok=True)
    try:
        fcntl.flock(os.open(store / "gateway", os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise BusyError(f"another gateway serves {store}; give this one a HUTCH_HOME") from None
    # Uploads wait here, where the free space is watched and no sandbox sees them.
    tempfile.tempdir = str(store / "gateway/tmp")
    shutil.rmtree(tempfile.tempdir, ignore_errors=True)
    os.makedirs(tempfile.tempdir, exist_ok=True)
    return store


def _key(given: str | None, file: str | None, store: Path) -> str:
    if given is None and file is None:
        path = store / "gateway/key"
        if not path.exists():
            write_private(path, secrets.token_urlsafe(32) + "\n")
        log.info("the key is in %s", path)
        file = str(path)
    try:
        key = (Path(file).read_text("utf-8-sig") if file else given or "").strip()
    except (OSError, ValueError) as error:
        raise HutchError(f"cannot read the key: {error}") from None
    if not re.fullmatch(r"[!-~]{16,512}", key):
        raise InvalidArgumentError(
            f"the key in {file or _KEY_VARIABLE} must be one word of 16 to 512 ASCII characters; "
            "make one with: openssl rand -hex 24"
        )
    return key


def main(arguments: list[str]) -> int:
    flags = _parser().parse_args(arguments)
    logging.basicConfig(format="hutch: %(message)s")
    log.setLevel(logging.INFO)
    # The notices of a start are for its caller.
    logging.getLogger("hutch").setLevel(logging.ERROR)
    # No process that the gateway starts has it.
    given_key = os.environ.pop(_KEY_VARIABLE, None)

    program = Program()
    policy = _policy(flags, program)
    store = _open_store(program)
    policy.check([path for path in (flags.key_file, flags.tls_key) if path])
    if any(is_within(volume.real, str(store)) for volume in policy.volumes):
        raise InvalidArgumentError(f"no --volume can be in the store, {store}")
    key = _key(given_key, flags.key_file, store)
    counts = (int(flags.max_sandboxes), int(flags.max_snapshots))
    sizes = (flags.max_body or sys.maxsize, flags.max_upload or sys.maxsize)
    bounds = Bounds(*counts, *sizes, flags.rate, flags.lease, flags.idle, flags.keep)
    fleet = Fleet(store, policy, bounds, Room(str(store), flags.spare_memory, flags.spare_disk))

    listener, url = server.listen(flags.listen, bool(flags.tls_cert))
    print(url, flush=True)
    server.serve(make_app(fleet, key), listener, bounds.body, flags.tls_cert, flags.tls_key)
    return 0
