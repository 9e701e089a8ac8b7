"""Builds tarballs, sound and hostile, for the image tests."""

import functools
import io
import re
import subprocess
import tarfile
from pathlib import Path


def entry(name, content=b"", **fields):
    info = tarfile.TarInfo(name)
    info.size = len(content)
    for key, value in fields.items():
        setattr(info, key, value)
    return info, content


def folder(name, **fields):
    return entry(name, type=tarfile.DIRTYPE, **{"mode": 0o755} | fields)


def symlink(name, target):
    return entry(name, type=tarfile.SYMTYPE, linkname=str(target))


def hard_link(name, target):
    return entry(name, type=tarfile.LNKTYPE, linkname=str(target))


def xattrs(pairs):
    return {"pax_headers": {f"SCHILY.xattr.{name}": value for name, value in pairs.items()}}


def pack(*entries, format=tarfile.PAX_FORMAT, compression=""):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode=f"w:{compression}", format=format) as tar:
        for info, content in entries:
            tar.addfile(info, io.BytesIO(content))
    return out.getvalue()


def compress(data, program):
    return subprocess.run([program, "-1c"], input=data, capture_output=True, check=True).stdout


@functools.cache
def shell_entries():
    """This machine's /bin/sh and its libraries: the least root that runs a command."""
    libraries = subprocess.run(["ldd", "/bin/sh"], capture_output=True, text=True, check=True)
    paths = ["/bin/sh", *re.findall(r"(/\S+) \(", libraries.stdout)]
    return [entry(path[1:], Path(path).read_bytes(), mode=0o755) for path in paths]
