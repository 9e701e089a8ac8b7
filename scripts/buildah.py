"""buildah as a judge and a peer: with storage of its own, and no cgroup or network made."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from bench_images import COVERED, run, unshare_mounts


class Buildah:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.command = ["buildah", f"--root={folder}/root", f"--runroot={folder}/run"]
        self.command += ["--storage-driver=overlay", "--cgroup-manager=cgroupfs"]
        self.builder = [*self.command, "build", "--quiet", "--pull-never", "--format=docker"]
        self.builder += ["--isolation=chroot", "--network=host"]
        self.environment = os.environ | {"TMPDIR": str(folder)}

    def __call__(self, *arguments: object) -> str:
        command = [*self.command, *map(str, arguments)]
        return subprocess.check_output(command, env=self.environment, text=True).strip()

    def layers(self) -> set[Path]:
        return set(self.folder.glob("root/overlay/*/diff"))

    def build(self, *arguments: object) -> None:
        subprocess.run([*self.builder, *map(str, arguments)], env=self.environment, check=True)


@contextlib.contextmanager
def private_buildah(parent: Path) -> Iterator[Buildah]:
    """Moves this process to a mount namespace of its own, for good."""
    if os.getuid() != 0 or not shutil.which("buildah"):
        sys.exit("this needs root, and the package buildah")
    unshare_mounts()
    for path in filter(os.path.isdir, COVERED):
        run("mount", "-t", "tmpfs", "none", path)
    folder = Path(tempfile.mkdtemp(prefix="buildah-", dir=parent))
    # So that one unmount takes along all that buildah mounts there.
    run("mount", "--bind", folder, folder)
    try:
        yield Buildah(folder)
    finally:
        run("umount", "--lazy", folder)
        run("rm", "-rf", "--one-file-system", folder)
