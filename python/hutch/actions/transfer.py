"""Lists a folder, and copies files in and out as OpenHands does: by zip. Runs on the host."""

from __future__ import annotations

import contextlib
import errno
import os
import posixpath
import stat
import tempfile
import zipfile
import zlib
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
_MAX_DEPTH = 256  # as in any copy
_BAD_NAMES = (errno.EEXIST, errno.EISDIR, errno.ENOTDIR, errno.ENAMETOOLONG)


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


def _unzip(archive: str | IO[bytes], folder: str) -> None:
    """zipfile makes no link, and no path that leads out."""
    with zipfile.ZipFile(archive) as content:
        members = content.infolist()
        size = sum(member.file_size for member in members)
        if size > _MAX_UNZIPPED or len(members) > _MAX_ZIPPED_FILES:
            raise TooLargeError("a zip may hold 8 GiB and a million files; split it")
        if any(member.filename.count("/") > _MAX_DEPTH for member in members):
            raise zipfile.BadZipFile(f"its folders nest over {_MAX_DEPTH} deep")
        try:
            content.extractall(folder)
        except OSError as failure:
            if failure.errno not in _BAD_NAMES:
                raise
            raise zipfile.BadZipFile("a name is too long, or is both a file and a folder") from None


def upload_zip(box: Sandbox, archive: str | IO[bytes], folder: str) -> None:
    """Unpacks an archive into a folder."""
    with tempfile.TemporaryDirectory(prefix="hutch-upload-") as unpacked:
        try:
            _unzip(archive, unpacked)
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as failure:
            raise InvalidArgumentError(f"cannot unpack the zip: {failure}") from None
        upload(box, [entry.path for entry in os.scandir(unpacked)], folder)


def _open_folders(name: str, parent: int | None = None) -> None:
    """Undoes the modes that a sandbox chose. By descriptor, since a path may be too long."""
    os.chmod(name, 0o700, dir_fd=parent)
    folder = os.open(name, os.O_RDONLY | os.O_DIRECTORY, dir_fd=parent)
    try:
        for entry in list(os.scandir(folder)):
            if entry.is_dir(follow_symlinks=False):
                _open_folders(entry.name, folder)
    finally:
        os.close(folder)


def _walk(top: str) -> Iterator[os.DirEntry[str]]:
    """The files and links."""
    for entry in list(os.scandir(top)):
        if entry.is_dir(follow_symlinks=False):
            yield from _walk(entry.path)
        else:
            yield entry


def _zip_copy(box: Sandbox, folder: str, copy: str, content: zipfile.ZipFile) -> None:
    left_for_links = _MAX_LINKED
    for entry in _walk(copy):
        name = os.fsencode(os.path.relpath(entry.path, copy)).decode(errors="replace")
        if entry.is_symlink():
            with contextlib.suppress(HutchError):
                data = box.read_bytes(f"{folder}/{name}", max_size=left_for_links)
                left_for_links -= len(data)
                content.writestr(name, data)
        else:
            os.chmod(entry.path, stat.S_IMODE(entry.stat().st_mode) | stat.S_IRUSR)
            content.write(entry.path, name)


def download_zip(box: Sandbox, folder: str, archive: IO[bytes]) -> None:
    """Zips a folder's content. A link gives the file that it leads to inside, never on the host."""
    is_folder = box.stat(folder, follow=True).type == "directory"
    with (
        tempfile.TemporaryDirectory(prefix="hutch-download-") as private,
        zipfile.ZipFile(archive, "w", strict_timestamps=False) as content,
    ):
        if not is_folder:
            return
        copy = os.path.join(private, "copy")
        try:
            box.download(f"{folder}/.", copy)
        finally:
            # To remove a link from a closed folder, an older tempfile would chmod its target.
            _open_folders(private)
        try:
            _zip_copy(box, folder, copy, content)
        except OSError as failure:
            if failure.errno != errno.ENAMETOOLONG:
                raise
            raise TooLargeError(f"a path below {folder} is too long to zip; shorten it") from None
