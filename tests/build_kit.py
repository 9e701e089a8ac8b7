"""Builds on a small image, "base", in a store of the test's own.

A test file lists this in `pytest_plugins`. PYTEST_DONT_REWRITE
"""

import json
import os
import tarfile
from pathlib import Path

import pytest
from callers import KINDS
from tarballs import entry, folder, pack

APPLETS = (
    "sh cat chmod chown cut echo env find grep id ln ls mkdir mv printf pwd readlink rm sleep sort "
    "stat test touch tr wget"
)
PASSWD = "root:x:0:0::/root:/bin/sh\napp:x:1000:1001::/home/app:/bin/sh\n"
GROUP = "root:x:0:\napp:x:1001:\nstaff:x:50:\n"


def tarball(entries, compression=""):
    """Each entry is a name, its content (None for a folder), and fields of its header."""
    made = [
        folder(name, **fields) if content is None else entry(name, content, **fields)
        for name, content, fields in entries
    ]
    return pack(*made, compression=compression)


def link(name, target):
    return name, b"", {"type": tarfile.SYMTYPE, "linkname": target}


def base_tarball():
    return tarball(
        [
            ("usr/bin/busybox", Path("/bin/busybox").read_bytes(), {"mode": 0o755}),
            *(link(f"usr/bin/{name}", "busybox") for name in APPLETS.split()),
            link("bin", "usr/bin"),
            ("tmp", None, {"mode": 0o1777}),
            ("etc/passwd", PASSWD.encode(), {}),
            ("etc/group", GROUP.encode(), {}),
        ]
    )


class Builder:
    """One caller, and one context that lasts from build to build."""

    def __init__(self, hutch):
        self.hutch = hutch
        self.context = hutch.folder()
        hutch("image", "import", hutch.folder({"base.tar": base_tarball()}) / "base.tar", "base")

    def write(self, files):
        for name, content in files.items():
            path = self.context / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        for path in self.context.rglob("*"):
            os.lchown(path, self.hutch.uid, -1)

    def arguments(self, dockerfile, *options, net="none"):
        """A Dockerfile of None is left as it is."""
        self.write({} if dockerfile is None else {"Dockerfile": dockerfile})
        network = ["--net", net] if net else []
        return ["image", "build", "-t", "made", *network, *options, self.context]

    def __call__(self, dockerfile, *options, net="none", **keywords):
        """Returns what the build printed."""
        return self.hutch(*self.arguments(dockerfile, *options, net=net), **keywords).stderr

    def error(self, dockerfile, *options, **keywords):
        return self(dockerfile, *options, status=125, **keywords).splitlines()[-1]

    def sh(self, script):
        command = ["run", "--image", "made", "--entrypoint", "sh", "-u", "0", "--", "-c", script]
        return self.hutch(*command).stdout

    def files(self, folder):
        return self.sh(f"cd {folder} && find . -mindepth 1 | cut -c3- | sort").splitlines()

    def record(self):
        return json.loads((self.hutch.home / "images/made.json").read_text())

    def owner(self, uid, gid):
        return "0:0" if self.hutch.kind == "single" else f"{uid}:{gid}"


@pytest.fixture
def build(caller):
    return Builder(caller("single", debian=False).with_empty_store())


@pytest.fixture(params=KINDS)
def each_build(request, caller):
    return Builder(caller(request.param, debian=False).with_empty_store())
