"""Copies the Python that runs this into $PREFIX, with its loader and libraries. Runs in the
installer. The copy works from any path, in an image with any C library.
"""

import compileall
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

_LEFT_OUT = (
    *("site-packages", "dist-packages", "sitecustomize.*", "EXTERNALLY-MANAGED", "config-*"),
    *("test", "idlelib", "tkinter", "turtledemo", "_tkinter*", "*.opt-[12].pyc"),
)
# A manylinux wheel may count on these, and must not get the image's, which need its own libc.
_FOR_WHEELS = (
    *("libstdc++.so.6", "libgcc_s.so.1", "libz.so.1", "libm.so.6", "libmvec.so.1", "libdl.so.2"),
    *("libpthread.so.0", "librt.so.1", "libutil.so.1", "libresolv.so.2", "libanl.so.1"),
)
# Unlike LD_LIBRARY_PATH, the loader's flag does not reach the programs that Python starts. A
# virtual environment's python is a link to this, and Python finds that environment by argv[0].
_WRAPPER = """#!/bin/sh
if [ -L "$0" ]; then top=$(readlink -f "$0"); else top=$0; fi
top=${top%/*}/..
exec "$top/libraries/ld.so" --library-path "$top/libraries" --argv0 "$0" "$top/libexec/python" "$@"
"""


def _copy_libraries(programs: list[Path], folder: Path) -> None:
    listing = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    found = dict(re.findall(r"^\s+([^/\s]+) => (/.*) \(0x", listing, re.MULTILINE))
    loader = re.search(r"^\s+(/\S*/ld-\S+)", listing, re.MULTILINE)
    if not loader:
        sys.exit(f"{programs[0]} is linked statically; run hutch's package on another Python")
    beside_libc = Path(found.get("libc.so.6") or str(loader[1])).parent
    extra = {name: beside_libc / name for name in _FOR_WHEELS if (beside_libc / name).exists()}
    folder.mkdir()
    for name, path in (extra | found | {"ld.so": loader[1]}).items():
        shutil.copy(path, folder / name)


def main() -> None:
    prefix = Path(os.environ["PREFIX"])
    library = Path(sysconfig.get_path("stdlib"))
    copy = prefix / library.parent.name / library.name
    shutil.copytree(library, copy, ignore=shutil.ignore_patterns(*_LEFT_OUT))
    compileall.compile_dir(copy, quiet=2)
    _copy_libraries([Path(sys.executable), *library.glob("lib-dynload/*.so")], prefix / "libraries")
    (prefix / "libexec").mkdir()
    shutil.copy(sys.executable, prefix / "libexec/python")

    wrapper = prefix / "bin/python3"
    wrapper.parent.mkdir()
    wrapper.write_text(_WRAPPER)
    wrapper.chmod(0o755)
    if subprocess.run([wrapper, "-I", "-c", "import ssl, ctypes"]).returncode != 0:
        sys.exit("the copy of Python does not run; it needs glibc 2.33 or later, or musl")
    libc = "glibc-2.28" if platform.libc_ver()[0] == "glibc" else "musl"
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    (prefix / "python.json").write_text(json.dumps({"version": version, "libc": libc}))


if __name__ == "__main__":
    main()
