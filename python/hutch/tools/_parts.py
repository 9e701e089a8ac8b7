"""Recipes for the folders of the cache, and those that every tool needs. Runs on the host."""

from __future__ import annotations

import hashlib
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

# Among requirements. The installer has no compiler, but can pick an older release.
WHEELS_ONLY = "--only-binary=:all:"

_MACHINE = os.uname().machine
_PLATFORMS = {
    "glibc-2.28": f"{_MACHINE}-manylinux_2_28",
    "glibc-2.17": f"{_MACHINE}-manylinux_2_17",
    "musl": f"{_MACHINE}-unknown-linux-musl",
}


@dataclass(frozen=True)
class Python:
    """What decides which wheels a Python takes."""

    version: str
    libc: str = "glibc-2.28"

    @property
    def is_known(self) -> bool:
        """A sandbox reports these, and they end up in a script and in the cache's keys."""
        return bool(re.fullmatch(r"3\.([89]|1[0-9])", self.version)) and self.libc in _PLATFORMS


@dataclass(frozen=True)
class Part:
    """`sh -e` runs the script to fill $PREFIX. Each of `needs` is a variable with a part's path."""

    name: str
    script: str
    needs: Mapping[str, Part] = field(default_factory=dict)
    fixed_path: bool = False

    def key(self, root: str) -> str:
        """Its name in a cache that sandboxes see at `root`."""
        facts = [self.script, _MACHINE, root if self.fixed_path else ""]
        facts += [need.key(root) for need in self.needs.values()]
        return f"{self.name}-{hashlib.sha256(repr(facts).encode()).hexdigest()[:12]}"


_COPY_PYTHON = Path(__file__).with_name("_copy_python.py").read_text()
OWN_PYTHON = Part("python", f"\"$SYSTEM_PYTHON\" -I - <<'END'\n{_COPY_PYTHON}END")

# The build for musl is static, so it runs in any image.
UV = Part(
    "uv",
    f"""
    $SYSTEM_PIP install --quiet --no-cache-dir --only-binary :all: --no-deps --target uv \\
        --platform musllinux_1_1_{_MACHINE} --platform musllinux_1_2_{_MACHINE} 'uv>=0.8,<1'
    mv uv/bin "$PREFIX/bin"
    """,
)


def pip_part(
    name: str,
    requirements: Sequence[str],
    python: Python,
    *,
    without: Sequence[str] = (),
    then: str = "",
) -> Part:
    """Packages for `python`, but not the dependencies in `without`. `then` is more script."""
    overrides = [f"{package}; sys_platform == 'never'" for package in without]
    # The cache is read-only inside, so what is not compiled here is compiled at every start.
    script = f"""
    UV=$UV_PART/bin/uv PYTHON=$PYTHON_PART/bin/python3
    printf '%s\\n' {shlex.join(["#", *overrides])} >"$TMPDIR/without"
    "$UV" pip install --quiet --python "$PYTHON" --target "$PREFIX" --overrides "$TMPDIR/without" \\
        --python-version {python.version} --python-platform {_PLATFORMS[python.libc]} \\
        {shlex.join(requirements)}
    {then}
    for compiler in "$PYTHON" python{python.version}; do
        "$compiler" -V 2>&1 | grep -q '^Python {python.version}[.]' || continue
        # Some packages hold files that are not meant to compile.
        find "$PREFIX" -name tests -prune -o -name '*.py' -print0 |
            xargs -0 -n 200 -P "$(nproc)" "$compiler" -I -m compileall -qq || true
        break
    done
    """
    return Part(name, script, {"PYTHON_PART": OWN_PYTHON, "UV_PART": UV})
