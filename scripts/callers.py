"""The three kinds of caller that the tests and the benchmark play, and what each needs."""

import ctypes
import os
import pwd
import subprocess
from pathlib import Path

from checkout import CACHE

KINDS = ("single", "range", "root")
ADDED_UIDS = {"single": 61001, "range": 61002}
ADDED_RANGE = "61002:700000000:65536\n"
CLONE_NEWNS = 0x20000


def playable_callers(scratch: Path) -> dict[str, int]:
    """The uid for each kind that this host allows.

    Root plays all three: it adds two users, in a mount namespace that only this process sees.
    """
    if os.getuid() != 0:
        owners = {line.split(":")[0] for line in Path("/etc/subuid").read_text().splitlines()}
        has_range = owners & {str(os.getuid()), pwd.getpwuid(os.getuid()).pw_name}
        return dict.fromkeys(["single", "range"] if has_range else ["single"], os.getuid())

    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNS) != 0:
        raise OSError(ctypes.get_errno(), "cannot make a mount namespace")
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    users = "".join(f"hutch-{k}:x:{uid}:{uid}::/:/bin/sh\n" for k, uid in ADDED_UIDS.items())
    for name, lines in {"passwd": users, "subuid": ADDED_RANGE, "subgid": ADDED_RANGE}.items():
        (scratch / name).write_text(Path("/etc", name).read_text() + lines)
        subprocess.run(["mount", "--bind", scratch / name, f"/etc/{name}"], check=True)
    return ADDED_UIDS | {"root": 0}


def install_build(build: Path, scratch: Path) -> Path:
    """Installs a build where every caller can reach it, and returns its program."""
    command = ["cmake", "--install", str(build), "--prefix", str(scratch / "prefix")]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return scratch / "prefix/bin/hutch"


def cached_store(kind: str, uid: int) -> Path:
    """A caller's store, which lasts between runs so that Debian is bootstrapped only once."""
    store = CACHE / kind
    store.mkdir(parents=True, exist_ok=True)
    os.chown(store, uid, -1)
    return store
