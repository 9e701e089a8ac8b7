"""What the host does with files and text that a sandbox chose. Stand-ins play the sandbox."""

import difflib
import io
import os
import random
import stat
import tempfile
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest

import hutch
from hutch import _copy_stream
from hutch.actions import editor, transfer


def sending(download):
    return SimpleNamespace(
        stat=lambda *_, **__: SimpleNamespace(type="directory"), download=download
    )


def test_a_download_that_fails_leaves_no_closed_folder_to_tempfile(monkeypatch):
    """Before Python 3.12.1, its clean-up would chmod what a link in that folder leads to."""

    def download(source, copy):
        os.makedirs(f"{copy}/closed")
        os.symlink("nowhere", f"{copy}/closed/link")
        os.chmod(f"{copy}/closed", 0o500)
        raise hutch.HutchError("cut off")

    modes, clean_up = [], tempfile.TemporaryDirectory.cleanup

    def look_first(folder):
        modes.append(stat.S_IMODE(os.stat(f"{folder.name}/copy/closed").st_mode))
        clean_up(folder)

    monkeypatch.setattr(tempfile.TemporaryDirectory, "cleanup", look_first)
    with pytest.raises(hutch.HutchError, match="cut off"):
        transfer.download_zip(sending(download), "/", io.BytesIO())
    assert modes == [0o700]


def test_a_tree_with_paths_too_long_to_open_is_refused_and_removed():
    name, copies = "n" * 250, []

    def download(source, copy):
        os.mkdir(copy)
        folder = os.open(copy, os.O_RDONLY)
        for _ in range(20):
            os.mkdir(name, dir_fd=folder)
            folder, outer = os.open(name, os.O_RDONLY, dir_fd=folder), folder
            os.close(outer)
        os.close(folder)
        copies.append(copy)

    with pytest.raises(hutch.TooLargeError, match="too long"):
        transfer.download_zip(sending(download), "/", io.BytesIO())
    assert not os.path.exists(copies[0])


@pytest.mark.parametrize(
    "names", [["a", "a/b"], ["a/b", "a"], ["n" * 300], ["a/" * 300 + "b"], ["damaged"]]
)
def test_a_zip_that_cannot_be_unpacked_is_the_callers_fault(names):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as content:
        for name in names:
            content.writestr(name, "text")
    if names == ["damaged"]:
        archive.getbuffer()[30 + len("damaged")] = 0xFF
    with pytest.raises(hutch.InvalidArgumentError, match="cannot unpack the zip"):
        transfer.upload_zip(None, archive, "/")


def test_an_upload_follows_no_link_that_is_swapped_in(tmp_path):
    """As a sandbox could do, if the folder is also one of its volumes."""
    for name in ("secrets", "shared/folder"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "secrets/file").write_text("secret")
    (tmp_path / "shared/folder/file").write_text("public")

    class Swapping(io.BytesIO):
        def write(self, data):
            if data == b"folder":
                (tmp_path / "shared/folder").rename(tmp_path / "aside")
                (tmp_path / "shared/folder").symlink_to(tmp_path / "secrets")
            return super().write(data)

    _copy_stream.pack(str(tmp_path / "shared"), stream := Swapping())
    assert (tmp_path / "shared/folder").is_symlink() and b"public" in stream.getvalue()


def test_a_name_in_a_copys_error_cannot_drive_the_terminal(tmp_path):
    name = "\x1b[2J"
    (tmp_path / "from" / name).mkdir(parents=True)
    _copy_stream.pack(str(tmp_path / "from"), stream := io.BytesIO())
    for number, make in enumerate([Path.touch, lambda path: path.symlink_to("nowhere")]):
        (target := tmp_path / str(number)).mkdir()
        make(target / name)
        with pytest.raises(hutch.HutchError) as raised:
            _copy_stream.unpack(iter([stream.getvalue()]), str(target), ".")
        assert "[2J" in str(raised.value) and str(raised.value).isprintable()


def test_an_edits_diff_is_difflibs():
    choose = random.Random(1)
    for _ in range(200):
        old = [f"line {number}" for number in range(choose.randrange(1, 12))]
        start, end = sorted(choose.choices(range(len(old) + 1), k=2))
        middle = choose.sample([*old[start:end], "a", "b"], choose.randrange(3))
        new = [*old[:start], *middle, *old[end:]] or [""]
        expected = "\n".join(
            line.rstrip() for line in difflib.unified_diff(old, new, "f", "f", n=0)
        )
        if sorted(set(middle) & set(old)) == [line for line in middle if line in old]:
            assert editor._diff("\n".join(old), "\n".join(new), "f") == expected


def test_no_text_makes_an_edits_diff_slow(monkeypatch):
    """difflib would take many minutes over the first pair, so it is not asked."""
    old = [str(number % 100) for number in range(19_000)]
    new = [line for number in range(9_500) for line in (str(number % 100), "-")]
    with monkeypatch.context() as patch:
        patch.setattr(difflib, "unified_diff", lambda *_, **__: pytest.fail("it was asked"))
        assert editor._diff("\n".join(old), "\n".join(new), "f") == ""
    long = "\n".join(old * 2)
    assert editor._diff(f"{long}\na", f"{long}\nb", "f").endswith("@@ -38001 +38001 @@\n-a\n+b")
