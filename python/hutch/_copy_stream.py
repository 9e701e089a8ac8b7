"""This machine's end of a copy to or from a gateway, where there may be no `hutch cp` to run.

docs/files.md has the format and the rules. A stream that is read is hostile. It holds no paths:
each entry is one name, made in a folder that is already open, and no link is ever followed.
"""

import contextlib
import errno
import os
import secrets
import stat
import struct
from collections.abc import Iterator
from typing import IO, NamedTuple

from hutch._program import log_notice
from hutch.errors import HutchError, TooLargeError, error_of

_MAGIC = b"hutchcp1"
_HEADER = struct.Struct("<IIIIqQII")
_MAX_DEPTH = 256
_MAX_NAME = 255
_MAX_LINK = 4095
_CHUNK = 1 << 20
_BILLION = 10**9
_KEPT_BITS = 0o1777
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_KINDS = {
    errno.ENOENT: "not_found",
    errno.EACCES: "permission_denied",
    errno.EPERM: "permission_denied",
    errno.EROFS: "read_only",
    errno.EISDIR: "is_directory",
    errno.ENOTDIR: "not_directory",
    errno.ELOOP: "bad_link",
    errno.ENOSPC: "no_space",
}


def name_of(source: str) -> str:
    """What the copy is called in a folder. "." merges it there."""
    name = source.rstrip("/").rpartition("/")[2]
    return "." if name in ("", "..") else name


@contextlib.contextmanager
def _naming(act: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if isinstance(error, HutchError):
            raise
        kind = _KINDS.get(error.errno or 0, "failed")
        raise error_of(kind, f"cannot {act}: {error.strerror}") from None


@contextlib.contextmanager
def _opened(name: str, flags: int, folder: int | None = None) -> Iterator[int]:
    descriptor = os.open(name, flags, 0o600, dir_fd=folder)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _check_depth(depth: int) -> None:
    if depth > _MAX_DEPTH:
        raise TooLargeError(f"the copy's folders nest over {_MAX_DEPTH} deep")


# ---- Out of this machine ----


def _write_header(status: os.stat_result, name: bytes, link: bytes, stream: IO[bytes]) -> None:
    size = status.st_size if stat.S_ISREG(status.st_mode) else 0
    seconds, nanoseconds = divmod(status.st_mtime_ns, _BILLION)
    stream.write(
        _HEADER.pack(status.st_mode, 0, 0, nanoseconds, seconds, size, len(name), len(link))
    )
    stream.write(name + link)


def _changed(path: str) -> HutchError:
    return HutchError(f"{path!r} changed while it was copied; try again", "changed")


def _pack(folder: int | None, name: str, path: str, stream: IO[bytes], depth: int) -> None:
    """By descriptor, since a sandbox that has the tree as a volume could swap a link in."""
    sent_name = os.fsencode(name) if depth else b""
    with _naming(f"copy {path!r}"):
        status = os.lstat(name, dir_fd=folder)
        kind = stat.S_IFMT(status.st_mode)
        if kind == stat.S_IFLNK:
            _write_header(status, sent_name, os.fsencode(os.readlink(name, dir_fd=folder)), stream)
        elif kind in (stat.S_IFREG, stat.S_IFDIR):
            with _opened(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, folder) as own:
                if stat.S_IFMT((status := os.fstat(own)).st_mode) != kind:
                    raise _changed(path)
                _write_header(status, sent_name, b"", stream)
                if kind == stat.S_IFREG:
                    _pack_content(own, status.st_size, path, stream)
                else:
                    _pack_children(own, path, stream, depth + 1)
        elif depth == 0:
            raise HutchError(f"cannot copy {path!r}: it is not a regular file", "not_regular")
        else:
            log_notice(f"hutch: left out {path!r}: it is a FIFO, socket or device")


def _pack_content(file: int, left: int, path: str, stream: IO[bytes]) -> None:
    while data := os.read(file, min(left, _CHUNK)):
        left -= stream.write(data)
    if left:
        raise _changed(path)


def _pack_children(folder: int, path: str, stream: IO[bytes], depth: int) -> None:
    _check_depth(depth)
    for child in sorted(os.listdir(folder)):
        _pack(folder, child, os.path.join(path, child), stream, depth)
    stream.write(bytes(_HEADER.size))


def pack(source: str, stream: IO[bytes]) -> None:
    stream.write(_MAGIC)
    _pack(None, source, source, stream, 0)


# ---- Onto this machine ----


class _Entry(NamedTuple):
    mode: int
    mtime: int
    size: int
    name: str
    link: bytes


def _malformed() -> HutchError:
    return HutchError("the copy is not a valid stream", "bad_stream")


def _mode_at(folder: int, name: str) -> int:
    try:
        return os.lstat(name, dir_fd=folder).st_mode
    except FileNotFoundError:
        return 0


def _set_mode_and_time(descriptor: int, entry: _Entry) -> None:
    # A folder that is merged into may be another user's.
    with contextlib.suppress(PermissionError):
        os.fchmod(descriptor, entry.mode & _KEPT_BITS)
        os.utime(descriptor, ns=(entry.mtime, entry.mtime))


def _link_in_the_way(path: str) -> HutchError:
    return HutchError(
        f"will not copy through the symbolic link {path!r}; remove it, or name its target",
        "bad_link",
    )


class _Unpacker:
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._unread = memoryview(b"")

    def _pieces(self, size: int) -> Iterator[memoryview]:
        while size:
            if not self._unread:
                chunk = next(self._chunks, None)
                if chunk is None:
                    raise HutchError("the copy was cut off", "cut_off")
                self._unread = memoryview(chunk)
            piece, self._unread = self._unread[:size], self._unread[size:]
            size -= len(piece)
            yield piece

    def take(self, size: int) -> bytes:
        return b"".join(self._pieces(size))

    def entry(self) -> _Entry:
        mode, _, _, nanoseconds, seconds, size, *sizes = _HEADER.unpack(self.take(_HEADER.size))
        if sizes[0] > _MAX_NAME or sizes[1] > _MAX_LINK or nanoseconds >= _BILLION:
            raise _malformed()
        name, link = self.take(sizes[0]), self.take(sizes[1])
        if b"\0" in name + link:
            raise _malformed()
        return _Entry(mode, seconds * _BILLION + nanoseconds, size, os.fsdecode(name), link)

    def children(self, folder: int, path: str, depth: int) -> None:
        _check_depth(depth)
        while (entry := self.entry()).mode:
            if entry.name in ("", ".", "..") or "/" in entry.name:
                raise _malformed()
            self.place(entry, folder, os.path.join(path, entry.name), depth)

    def place(self, entry: _Entry, folder: int, path: str, depth: int) -> None:
        with _naming(f"write {path!r}"):
            if stat.S_ISDIR(entry.mode):
                self._place_folder(entry, folder, path, depth)
            elif stat.S_ISREG(entry.mode) or stat.S_ISLNK(entry.mode):
                self._replace(entry, folder)
            elif depth == 0:
                raise _malformed()
            else:
                log_notice(f"hutch: left out {path!r}: it is a FIFO, socket or device")

    def _place_folder(self, entry: _Entry, folder: int, path: str, depth: int) -> None:
        old = _mode_at(folder, entry.name)
        if stat.S_ISLNK(old):
            raise _link_in_the_way(path)
        if not old:
            os.mkdir(entry.name, 0o700, dir_fd=folder)
        with _opened(entry.name, _FOLDER, folder) as inner:
            # An earlier copy may have left it read-only.
            if old and not old & stat.S_IWUSR:
                os.fchmod(inner, stat.S_IMODE(old) | stat.S_IWUSR)
            self.children(inner, path, depth + 1)
            _set_mode_and_time(inner, entry)

    def _replace(self, entry: _Entry, folder: int) -> None:
        """The old file is never written to: it may have other names outside the target."""
        old = _mode_at(folder, entry.name)
        if old and not (stat.S_ISREG(old) or stat.S_ISLNK(old) or stat.S_ISDIR(old)):
            raise HutchError(f"will not replace {entry.name!r}: it is no file", "not_regular")
        draft = f".hutch-{secrets.token_hex(8)}"
        try:
            if stat.S_ISLNK(entry.mode):
                os.symlink(entry.link, draft, dir_fd=folder)
                os.utime(draft, ns=(entry.mtime,) * 2, dir_fd=folder, follow_symlinks=False)
            else:
                with _opened(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, folder) as descriptor:
                    with open(descriptor, "wb", closefd=False) as file:
                        file.writelines(self._pieces(entry.size))
                    _set_mode_and_time(descriptor, entry)
            os.rename(draft, entry.name, src_dir_fd=folder, dst_dir_fd=folder)
        except BaseException:
            with contextlib.suppress(OSError):
                os.unlink(draft, dir_fd=folder)
            raise


def unpack(chunks: Iterator[bytes], target: str, name: str) -> None:
    """`name` is what the copy is called if `target` is a folder."""
    unpacker = _Unpacker(chunks)
    if unpacker.take(len(_MAGIC)) != _MAGIC:
        raise _malformed()
    top = unpacker.entry()
    # A link at the target itself may be what an earlier copy planted. A final "/" follows it.
    is_folder = os.path.isdir(target) and not os.path.islink(target)
    if not is_folder:
        if target.endswith("/") and not stat.S_ISDIR(top.mode):
            raise error_of("not_directory", f"cannot copy a file to {target}: no such folder")
        if os.path.islink(target.rstrip("/")) and not stat.S_ISLNK(top.mode):
            raise _link_in_the_way(target)
        target, name = os.path.split(target.rstrip("/"))
    with _naming(f"copy to {target}"), _opened(target or ".", os.O_DIRECTORY) as folder:
        if name == "." and stat.S_ISDIR(top.mode):
            unpacker.children(folder, target, 1)
        else:
            unpacker.place(top._replace(name=name), folder, os.path.join(target, name), 0)
    # The sandbox has its say on how the copy went only after the last byte.
    if next(chunks, None) is not None:
        raise _malformed()
