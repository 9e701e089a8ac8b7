"""Reading, writing, listing and copying."""

import os
import shutil
import zipfile

import pytest
from openhands.events.action import FileReadAction, FileWriteAction
from runtime_kit import out


def read(runtime, path, **arguments):
    return runtime.run_action(FileReadAction(path, **arguments)).content


def test_paths_start_in_the_shells_directory_and_lines_can_be_replaced(runtime):
    out(runtime, "cd /tmp")
    assert runtime.run_action(FileWriteAction("new/a", "1\n2\n3")).path == "/tmp/new/a"
    assert out(runtime, "stat -c '%a %U' new/a; chmod 700 new/a") == "664 openhands"
    runtime.run_action(FileWriteAction("new/a", "two", start=1, end=2))
    assert read(runtime, "new/a") == "1\ntwo\n3\n"
    assert read(runtime, "/tmp/new/a", start=1, end=2) == "two\n"
    assert out(runtime, "stat -c %a new/a") == "700"


def test_what_cannot_be_read_is_named(runtime):
    out(runtime, r"printf 'caf\351' >latin; printf '\211PNG\0' >a.png; mkfifo fifo; mkdir folder")
    out(runtime, "seq 999 >huge; truncate -s 70M huge")
    assert read(runtime, "none") == (
        "File not found: /workspace/none. Your current working directory is /workspace."
    )
    assert read(runtime, "latin") == "File could not be decoded as utf-8: /workspace/latin."
    assert read(runtime, "folder").startswith("Path is a directory: /workspace/folder.")
    assert read(runtime, "/bin/ls") == read(runtime, "/workspace/a.png") == "ERROR_BINARY_FILE"
    assert read(runtime, "a.png") == "data:image/png;base64,iVBORwA="
    assert read(runtime, "huge").startswith("File is too large: /workspace/huge")
    assert "/workspace/fifo" in read(runtime, "fifo")
    assert "You can only write to files" in runtime.write(FileWriteAction("folder", "x")).content


def test_a_listing_has_folders_first(runtime):
    out(runtime, "mkdir z; touch a B z/c; ln -s z link")
    assert runtime.list_files() == ["link/", "z/", "a", "B"]
    assert runtime.list_files("z") == ["c"]
    assert runtime.list_files("/none") == runtime.list_files("a") == []


def test_copies_go_into_a_folder_that_is_made(runtime, tmp_path):
    tree = tmp_path / "tree"
    (tree / "sub").mkdir(parents=True)
    (tree / "sub" / "a").write_text("a")
    runtime.copy_to(str(tree), "/workspace/one", recursive=True)
    runtime.copy_to(f"{tree}/", "/workspace/two", recursive=True)
    runtime.copy_to(shutil.make_archive(tmp_path / "z", "zip", tree), "/workspace/three")
    runtime.copy_to(str(tree / "sub" / "a"), "/opt/roots")
    assert out(runtime, "find . /opt/roots -type f -printf '%p %u\\n' | sort").split("\n") == [
        "./one/tree/sub/a openhands",
        "./three/sub/a openhands",
        "./two/sub/a openhands",
        "/opt/roots/a root",
    ]
    with pytest.raises(FileNotFoundError):
        runtime.copy_to(str(tmp_path / "none"), "/workspace")


def test_a_copy_leaves_the_mode_of_the_workspace(workspace, connect, tmp_path):
    (tmp_path / "private").mkdir(0o700)
    (tmp_path / "private" / "a").touch()
    workspace.chmod(0o755)
    connect().copy_to(f"{tmp_path}/private/", "/workspace", recursive=True)
    assert (os.listdir(workspace), workspace.stat().st_mode & 0o777) == (["a"], 0o755)


def test_a_link_in_a_download_leads_inside_the_sandbox(runtime, tmp_path):
    secret = tmp_path / "secret"
    secret.write_text("the host's")
    out(runtime, f"mkdir d; echo in >/tmp/own; echo a >d/a; ln -s /tmp/own {secret} {tmp_path} .")
    archive = runtime.copy_from("/workspace")
    with zipfile.ZipFile(archive) as content:
        assert {n: content.read(n) for n in content.namelist()} == {"d/a": b"a\n", "own": b"in\n"}
    archive.unlink()
