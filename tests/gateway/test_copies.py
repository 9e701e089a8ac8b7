"""The client's end of a copy: it does as `hutch cp` does, and trusts no stream."""

import os
import stat
import struct

import pytest

import hutch
from hutch._copy_stream import unpack

END = bytes(40)
MAKE = """mkdir -p /t/sub /t/closed && cd /t && echo a >a && echo b >sub/$'\\xff\\n' && chmod 4755 a
ln -s /etc link && mkfifo fifo && echo c >closed/c && chmod 555 closed
find . -exec touch -hd @1000000000.5 {} +"""


def entry(mode, name=b"", content=b"", link=b"", size=None):
    size = len(content) if size is None else size
    return (
        struct.pack("<IIIIqQII", mode, 0, 0, 0, 0, size, len(name), len(link))
        + name
        + link
        + content
    )


def folder(name, *children):
    return entry(stat.S_IFDIR | 0o755, name) + b"".join(children) + END


def file(name, **how):
    return entry(stat.S_IFREG | 0o644, name, b"planted", **how)


def link(name, target):
    return entry(stat.S_IFLNK | 0o777, name, link=os.fsencode(target))


def tree(top):
    def describe(path):
        status = path.lstat()
        is_new = status.st_mtime > 1.5e9
        content = path.readlink() if path.is_symlink() else path.is_dir() or path.read_bytes()
        return status.st_mode, is_new or status.st_mtime_ns, content

    return {str(path.relative_to(top)): describe(path) for path in top.rglob("*")}


def test_a_download_is_what_hutch_cp_makes(sandbox, local):
    sandbox.run(MAKE).check()
    for source in ("/t", "/t/.", "/t/a", "/t/link", "/missing"):
        for target in ("new", "new/", "folder", "file", "to-folder", "to-folder/", "no/parent"):
            ours, theirs = (local.folder({"folder/old": "", "file": ""}) for _ in range(2))
            for top in (ours, theirs):
                (top / "to-folder").symlink_to("folder")
            copy = local("cp", f"{sandbox.name}:{source}", f"{theirs}/{target}", status=None)
            try:
                sandbox.download(source, f"{ours}/{target}")
                assert copy.returncode == 0, (source, target, copy.stderr)
            except hutch.HutchError as error:
                assert copy.returncode != 0, (source, target, error)
            assert tree(ours) == tree(theirs), (source, target)


def test_an_upload_keeps_modes_times_links_and_names(sandbox, tmp_path):
    sandbox.run(MAKE).check()
    sandbox.download("/t", tmp_path / "first")
    os.mkfifo(tmp_path / "first/fifo")
    sandbox.upload(f"{tmp_path}/first/.", "/tmp", user="nobody")
    os.unlink(tmp_path / "first/fifo")
    assert sandbox.stat("/tmp/a").uid == 65534
    sandbox.download("/tmp", tmp_path / "second")
    assert tree(tmp_path / "first") == tree(tmp_path / "second")
    with pytest.raises(hutch.NotFoundError, match="missing"):
        sandbox.upload(tmp_path / "missing", "/tmp")


def test_a_hostile_stream_writes_nothing_outside(tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "file").write_text("mine")
    before = tree(outside)
    deep = b""
    for _ in range(300):
        deep = folder(b"d", deep)
    for number, (children, kind) in enumerate(
        [
            (file(b"../outside/file"), "bad_stream"),
            (file(os.fsencode(outside / "file")), "bad_stream"),
            (folder(b"..", folder(b"outside", file(b"file"))), "bad_stream"),
            (file(b"a\0b"), "bad_stream"),
            (file(b"n" * 256), "bad_stream"),
            (link(b"way", outside) + folder(b"way", file(b"file")), "bad_link"),
            (file(b"short", size=1 << 62), "cut_off"),
            (deep, "too_large"),
            (link(b"way", outside / "file") + file(b"way"), None),
            (file(b"hard"), None),
        ]
    ):
        target = tmp_path / str(number)
        target.mkdir()
        os.link(outside / "file", target / "hard")
        try:
            unpack(iter([b"hutchcp1", folder(b"", children)]), str(target), ".")
            assert kind is None and b"planted" in [path.read_bytes() for path in target.iterdir()]
        except hutch.HutchError as error:
            assert error.kind == kind, children[:80]
        assert tree(outside) == before and not list(target.glob(".hutch-*"))
