"""The cache of tools: a folder that sandboxes see read-only. Runs on the host.

A part lies in KEY.RANDOM, where it was made, and exists from the moment that the link KEY leads
there. So no sandbox sees half of one, and the path that its script saw stays true.
"""

from __future__ import annotations

import contextlib
import fcntl
import functools
import hashlib
import json
import logging
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from hutch._program import Program
from hutch.errors import HutchError, ToolError
from hutch.tools._installer import run_script
from hutch.tools._parts import Part, Python

INSIDE_PACKAGE = "hutch_tools"
_PART = re.compile(r"(?P<key>[\w-]+-[0-9a-f]{12})(\.\w{8})?")


@functools.cache
def _inside_files() -> tuple[str, dict[str, bytes]]:
    paths = sorted(Path(__file__).with_name("inside").glob("*.py"))
    files = {path.name: path.read_bytes() for path in paths}
    return f"workers-{hashlib.sha256(repr(files).encode()).hexdigest()[:12]}", files


@dataclass(frozen=True)
class Cache:
    """`source` is its path on the host, and `target` in a sandbox of that `level`."""

    program: Program
    level: str
    source: Path
    target: str

    def install(self, part: Part) -> str:
        """Makes the part if it is missing, and returns its path inside."""
        key = part.key(self.target)
        if found := self._find(key):
            return found
        paths = {variable: self.install(need) for variable, need in part.needs.items()}

        def fill(folder: Path) -> None:
            logging.getLogger("hutch").info("installing %s in %s", part.name, self.source)
            prefix = {"PREFIX": f"{self.target}/{folder.name}"}
            run_script(self.program, self.level, part.script, str(folder), paths | prefix)

        return self._make(part.name, key, fill)

    def install_workers(self) -> str:
        """Returns the folder that holds the modules of inside/, as INSIDE_PACKAGE."""
        key, files = _inside_files()

        def fill(folder: Path) -> None:
            package = folder / INSIDE_PACKAGE
            package.mkdir()
            package.chmod(0o755)
            for name, content in files.items():
                (package / name).write_bytes(content)
                (package / name).chmod(0o644)

        return self._find(key) or self._make("the workers", key, fill)

    def describe_python(self, part: Part) -> Python:
        folder = self.source / os.path.basename(self.install(part))
        return Python(**json.loads((folder / "python.json").read_text()))

    def parts(self) -> list[Path]:
        return sorted(path for path in self.source.iterdir() if path.is_symlink())

    def clear(self) -> None:
        """Removes only what an install made. The folder itself is mounted in running sandboxes."""
        names = (_PART.fullmatch(path.name) for path in self.source.iterdir())
        for key in {name["key"] for name in names if name}:
            with self._locked(key):
                self._remove(key)

    def _find(self, key: str) -> str | None:
        link = self.source / key
        return f"{self.target}/{os.readlink(link)}" if os.path.exists(link) else None

    @contextlib.contextmanager
    def _locked(self, key: str) -> Iterator[None]:
        locks = self.source.with_name("locks")  # out of every sandbox's sight
        locks.mkdir(mode=0o700, exist_ok=True)
        lock = os.open(locks / key, os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
        finally:
            # A child of fork() may share the descriptor.
            fcntl.flock(lock, fcntl.LOCK_UN)
            os.close(lock)

    def _remove(self, key: str) -> None:
        (self.source / key).unlink(missing_ok=True)
        for folder in self.source.glob(f"{key}.*"):
            shutil.rmtree(folder, ignore_errors=True)

    def _make(self, name: str, key: str, fill: Callable[[Path], None]) -> str:
        try:
            with self._locked(key):
                return self._find(key) or self._make_alone(key, fill)
        except (HutchError, OSError) as error:
            raise ToolError(
                f"cannot install {name} in {self.source}: {error}\nAn install needs that folder "
                "writable and this machine's package index; or fill it beforehand with "
                "`hutch tools install`"
            ) from None

    def _make_alone(self, key: str, fill: Callable[[Path], None]) -> str:
        self._remove(key)
        folder = Path(tempfile.mkdtemp(prefix=f"{key}.", dir=self.source))
        try:
            folder.chmod(0o755)
            fill(folder)
            # After a power cut, the link must not lead to empty files.
            subprocess.run(["sync", "-f", folder], check=False)
            (self.source / key).symlink_to(folder.name)
        except BaseException:
            self._remove(key)
            raise
        return f"{self.target}/{folder.name}"
