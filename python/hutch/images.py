"""The images of this machine's store: `hutch image`, as functions."""

import os
from collections.abc import Mapping

from hutch._program import Program
from hutch.options import Path
from hutch.results import Json


def _run(command: str, *words: Path, flags: Json | None = None) -> None:
    given = [
        f"--{name.replace('_', '-')}={str(item).lower() if isinstance(item, bool) else item}"
        for name, value in (flags or {}).items()
        for item in (value if isinstance(value, list | tuple) else [value])
        if item is not None
    ]
    Program().run("image", command, *given, "--", *(os.fspath(word) for word in words))


def list_images() -> list[Json]:
    """The `name`, `size`, `layers` and `source` of each."""
    return list(Program().json("image", "ls", "--json"))


def pull(image: str) -> None:
    """Fetches an image from its registry."""
    _run("pull", image)


def build(
    folder: Path,
    image: str,
    *,
    file: Path | None = None,
    build_args: Mapping[str, str] | None = None,
    **flags: object,
) -> None:
    """Builds a Dockerfile. `flags` are the others of `hutch image build`, such as `net`."""
    arguments = [f"{name}={value}" for name, value in (build_args or {}).items()]
    own = {"tag": image, "file": file, "build_arg": arguments, "quiet": True}
    _run("build", folder, flags=own | flags)


def load(archive: Path, image: str) -> None:
    """Imports a root tarball, or an archive of Docker's or OCI's."""
    _run("import", archive, image)


def save(image: str, archive: Path) -> None:
    """Exports an image."""
    _run("export", image, archive)


def tag(image: str, new_name: str) -> None:
    """Gives an image another name."""
    _run("tag", image, new_name)


def remove(image: str) -> None:
    """Removes an image that no sandbox uses."""
    _run("rm", image)
