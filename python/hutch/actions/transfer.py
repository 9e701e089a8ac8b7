"""Lists a folder, and copies files in and out as OpenHands does: by zip. Runs on the host."""

from __future__ import annotations

import contextlib
import os
import posixpath
import stat
import tempfile
import zipfile
from collections.abc import Iterator
from typing import IO

from hutch.errors import (
    HutchError,
    InvalidArgumentError,
    NotDirectoryError,
    NotFoundError,
    PermissionDeniedError,
    TooLargeError,
)
from hutch.results import FileInfo
from hutch.sandbox import Sandbox

_MAX_ENTRIES = 50_000
_MAX_UNZIPPED = 8 << 30
_MAX_ZIPPED_FILES = 1_000_000
_MAX_LINKED = 256 << 20  # many links can lead to one large file


def _is_folder(box: Sandbox, folder: str, entry: FileInfo) -> bool:
    if entry.type == "symlink":
        with contextlib.suppress(HutchError):
            entry = box.stat(posixpath.join(folder, entry.path), follow=True)
    return entry.type == "directory"


def list_files(box: Sandbox, folder: str) -> list[str]:
    """One level: folders, with a "/", and then files. What cannot be listed is empty."""
    try:
        entries = box.list_files(folder, limit=_MAX_ENTRIES).entries
    except (NotFoundError, NotDirectoryError, PermissionDeniedError):
        return []
    names = [entry.path + "/" * _is_folder(box, folder, entry) for entry in entries]
    return sorted(names, key=lambda name: (not name.endswith("/"), name.lower()))


def upload(box: Sandbox, sources: list[str], folder: str) -> None:
    """Copies into a folder, which is made if need be: as the agent, or else as root."""
    for user in (None, "root") if box.level == "full" else (None,):
        made = box.exec(["sh", "-c", 'mkdir -p -- "$0" && test -w "$0"', folder], user=user)
        if made.exit_code == 0:
            break
    else:
        raise PermissionDeniedError(f"cannot write to the folder {folder}. {made.stderr}".strip())
    for source in sources:
        box.upload(source, folder, user=user)


def upload_zip(box: Sandbox, archive: str | IO[bytes], folder: str) -> None:
    """Unpacks an archive into a folder. zipfile makes no link, and no path that leads out."""
    with tempfile.TemporaryDirectory(prefix="hutch-upload-") as unpacked:
        try:
            with zipfile.ZipFile(archive) as content:
                sizes = [member.file_size for member in content.infolist()]
                if sum(sizes) > _MAX_UNZIPPED or len(sizes) > _MAX_ZIPPED_FILES:
                    raise TooLargeError("a zip may hold 8 GiB and a million files; split it")
                content.extractall(unpacked)
        except (zipfile.BadZipFile, NotImplementedError, RuntimeError) as failure:
            raise InvalidArgumentError(f"cannot unpack the zip: {failure}") from None
        upload(box, [entry.path for entry in os.scandir(unpacked)], folder)


def _walk(top: str) -> Iterator[tuple[str, bool]]:
    """The files and links of a copy from a sandbox, whatever modes it gave them."""
    folders = [top]
    while folders:
        folder = folders.pop()
        os.chmod(folder, 0o700)
        for entry in list(os.scandir(folder)):
            if entry.is_dir(follow_symlinks=False):
                folders.append(entry.path)
            else:
                yield entry.path, entry.is_symlink()


def download_zip(box: Sandbox, folder: str, archive: IO[bytes]) -> None:
    """Zips a folder's content. A link gives the file that it leads to inside, never on the host."""
    is_folder = box.stat(folder, follow=True).type == "directory"
    with (
        tempfile.TemporaryDirectory(prefix="hutch-download-") as private,
        zipfile.ZipFile(archive, "w", strict_timestamps=False) as content,
    ):
        if not is_folder:
            return
        copy, left_for_links = os.path.join(private, "copy"), _MAX_LINKED
        box.download(f"{folder}/.", copy)
        for path, is_link in _walk(copy):
            name = os.fsencode(os.path.relpath(path, copy)).decode(errors="replace")
            if is_link:
                with contextlib.suppress(HutchError):
                    data = box.read_bytes(f"{folder}/{name}", max_size=left_for_links)
                    left_for_links -= len(data)
                    content.writestr(name, data)
            else:
                os.chmod(path, stat.S_IMODE(os.lstat(path).st_mode) | stat.S_IRUSR)
                content.write(path, name)
