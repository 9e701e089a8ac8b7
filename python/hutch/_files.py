"""The methods of `Sandbox` for files. Paths are resolved inside, with the sandbox's rights."""

from __future__ import annotations

import binascii
import os
from typing import TYPE_CHECKING, TypedDict

from hutch._backend import finish
from hutch._handle import Handle, given
from hutch.errors import HutchError, TooLargeError
from hutch.options import Path
from hutch.results import Change, FileInfo, Listing, Match, SearchResult, from_json

if TYPE_CHECKING:
    from typing_extensions import Unpack

MAX_READ = 256 << 20


class Access(TypedDict, total=False):
    """As whom to act, and in which shell's directory a relative path starts."""

    user: str | None
    shell: str | None


class Files(Handle):
    def read_bytes(
        self, path: Path, *, max_size: int = MAX_READ, **access: Unpack[Access]
    ) -> bytes:
        """A file's content. One over `max_size` bytes is a TooLargeError."""
        parts: list[bytes] = []
        offset = 0
        while True:
            wanted = max_size + 1 - offset
            reply = self.call(
                "file.read", path=path, offset=offset, length=wanted, encoding="base64", **access
            )
            parts.append(binascii.a2b_base64(reply["content"]))
            offset += len(parts[-1])
            if max(offset, reply["size"]) > max_size:
                raise TooLargeError(
                    f"{os.fspath(path)} is over {max_size} bytes; raise max_size, or use download()"
                )
            if not reply["truncated"] or not parts[-1]:
                return b"".join(parts)

    def read(self, path: Path, *, max_size: int = MAX_READ, **access: Unpack[Access]) -> str:
        """A file of UTF-8 text, with its line ends as they are."""
        try:
            return self.read_bytes(path, max_size=max_size, **access).decode()
        except UnicodeDecodeError as error:
            raise HutchError(
                f"{os.fspath(path)} is not UTF-8 text (at byte {error.start}); use read_bytes()",
                "not_text",
            ) from None

    def write(
        self, path: Path, content: str | bytes, *, mode: int | None = None, **access: Unpack[Access]
    ) -> None:
        """Replaces a file in one step, and makes its parents."""
        data = content.encode() if isinstance(content, str) else content
        octal = None if mode is None else f"{mode:04o}"
        params = given(path=path, length=len(data), mode=octal, **access)
        finish(self._backend.exchange("file.write", params, data))

    def edit(
        self, path: Path, old: str, new: str, *, all: bool = False, **access: Unpack[Access]
    ) -> int:
        """Replaces `old`, which must match once unless `all` is set. Returns how many it did."""
        reply = self.call("file.edit", path=path, old=old, new=new, all=all, **access)
        return int(reply["replacements"])

    def stat(self, path: Path, *, follow: bool = False, **access: Unpack[Access]) -> FileInfo:
        """Describes a file; a link itself, unless `follow` is set."""
        reply = self.call("file.stat", path=path, follow=follow, **access)
        return from_json(FileInfo, reply | {"path": os.fspath(path)})

    def list_files(
        self,
        path: Path = ".",
        *,
        depth: int = 1,
        limit: int | None = None,
        **access: Unpack[Access],
    ) -> Listing:
        """A folder's content, down to `depth`."""
        reply = self.call("file.list", path=path, depth=depth, limit=limit, **access)
        entries = [from_json(FileInfo, entry) for entry in reply["entries"]]
        return from_json(Listing, reply | {"entries": entries})

    def remove_file(self, path: Path, *, recursive: bool = False, **access: Unpack[Access]) -> None:
        """Removes a file or an empty folder; if `recursive`, a whole tree."""
        self.call("file.remove", path=path, recursive=recursive, **access)

    def search(
        self,
        pattern: str,
        path: Path = ".",
        *,
        fixed: bool = False,
        ignore_case: bool = False,
        glob: str | None = None,
        limit: int | None = None,
        timeout: float | None = None,
        **access: Unpack[Access],
    ) -> SearchResult:
        """Finds the lines that match a regular expression, or `fixed` text, in a file or tree."""
        how = given(fixed=fixed, ignore_case=ignore_case, glob=glob, limit=limit, timeout=timeout)
        reply = self.call("file.search", pattern=pattern, path=path, **how, **access)
        matches = [from_json(Match, match) for match in reply["matches"]]
        return from_json(SearchResult, reply | {"matches": matches})

    def upload(self, source: Path, destination: Path, *, user: str | None = None) -> None:
        """Copies a file or folder in, by the rules of `hutch cp`."""
        self._backend.upload(os.fspath(source), os.fspath(destination), user)

    def download(self, source: Path, destination: Path) -> None:
        """Copies a file or folder out, by the rules of `hutch cp`."""
        self._backend.download(os.fspath(source), os.fspath(destination))

    def diff(self, path: Path | None = None) -> list[Change]:
        """What differs from the image, and from each overlay volume's source."""
        reply = self.call("diff", path=path)
        if reply["truncated"]:
            raise TooLargeError("the list of changes is over 16 MiB; give diff() a narrower path")
        return [from_json(Change, change) for change in reply["changes"]]

    def patch(self, path: Path) -> str:
        """The changes below `path`, for `git apply`. docs/files.md says what it leaves out."""
        return str(self.call("diff", path=path, patch=True)["patch"])
