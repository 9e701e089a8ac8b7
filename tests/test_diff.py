"""hutch diff and the protocol's diff, with the real `git apply` as the judge of patches."""

import os
import pty
import stat
from pathlib import Path

import pytest
from harness import RpcError

RANDOM_EDITS = Path(__file__).with_name("random_edits.py").read_text()


def changes(hutch, box, *path):
    return hutch("diff", box.name, *path).stdout.splitlines()


def start_on(hutch, files):
    source = hutch.folder(files)
    return source, hutch.start("-v", f"{source}:/work:overlay", "-w", "/work")


def apply_patch(hutch, patch, folder, *flags, status=0):
    hutch.host("git", "apply", *flags, input=patch, text=False, cwd=folder, status=status)


def tracked(top):
    """All that git knows of a tree."""
    found = {}
    for path in top.rglob("*"):
        if path.is_symlink():
            found[path.relative_to(top)] = os.readlink(path)
        elif path.is_file():
            found[path.relative_to(top)] = (path.stat().st_mode & stat.S_IXUSR, path.read_bytes())
    return found


def assert_patch_reproduces(hutch, box, source):
    """Applies the patch to a copy of the source, and returns it."""
    patch = hutch("diff", box.name, "/work", "--patch", text=False).stdout
    patch.decode("utf-8")
    scratch = hutch.folder()
    hutch("cp", f"{box.name}:/work", scratch / "wanted")
    hutch.host("cp", "-a", source, scratch / "patched")
    apply_patch(hutch, patch, scratch / "patched")
    assert tracked(scratch / "patched") == tracked(scratch / "wanted")
    return patch


def test_changes_to_the_image_are_listed_running_and_stopped(each_hutch):
    box = each_hutch.start()
    box.out(
        "echo x >>/etc/passwd; rm /etc/issue; rm -r /usr/share/doc/bash; chmod 700 /srv;"
        "mkdir -p /opt/new; echo x >/opt/new/a; chown 33 /opt/new; chmod 0 /opt/new/a /opt/new;"
        "touch /etc/group; cp /etc/profile /x; cat /x >/etc/profile; rm /x"
    )
    expected = [
        "D /etc/issue",
        "C /etc/passwd",
        "A /opt/new",
        "A /opt/new/a",
        "C /srv",
        "D /usr/share/doc/bash",
    ]
    assert changes(each_hutch, box) == expected
    reply = box.call("diff")
    assert [f"{c['change'][0].upper()} {c['path']}" for c in reply["changes"]] == expected
    assert reply["changes"][2] == {"path": "/opt/new", "change": "added", "type": "directory"}
    each_hutch("stop", box.name)
    assert each_hutch.json("diff", box.name) == reply


@pytest.mark.parametrize("image", ["debian", "host"])
def test_what_hutch_made_itself_is_no_change(hutch, image):
    folder = hutch.folder({"file": "x"})
    box = hutch.start(
        *("--image", image, "-w", "/start/here", "--tmpfs", "/var/run/scratch"),
        *("-v", f"{folder}:/a/b/c", "-v", f"{folder}/file:/a/file"),
        *("-v", f"{folder}:/work:overlay", "-v", f"{folder}:/work/in/side:ro"),
        *("--device", "/dev/null:/devices/null"),
    )
    assert changes(hutch, box) == []
    assert hutch("diff", box.name, "--patch").stderr == ""
    box.out("touch /a/b/mine /a/b/c/theirs /work/in/mine")
    assert changes(hutch, box) == ["A /a/b/mine", "A /work/in/mine"]
    assert ":overlay" in hutch("diff", box.name, "/a/b/c", status=125).stderr


def test_a_paused_sandbox_can_be_compared(hutch, box):
    box.out("touch /new")
    hutch("pause", box.name)
    assert changes(hutch, box) == ["A /new"]
    assert box.call("diff")["changes"] == [{"path": "/new", "change": "added", "type": "file"}]


def test_a_remade_folder_is_compared_with_what_it_hides(hutch):
    _, box = start_on(hutch, {"d/same": "1", "d/gone": "2", "d/sub/other": "3", "d/sub/gone": "4"})
    box.out("rm -r d; mkdir -p d/sub; printf 1 >d/same; printf 9 >d/sub/other")
    assert changes(hutch, box) == ["D /work/d/gone", "D /work/d/sub/gone", "C /work/d/sub/other"]


def test_whiteouts_of_both_kinds_and_opaque_folders_count_in_lower_layers(hutch):
    upper = hutch.folder(dict.fromkeys(("d/hidden", "d/shown", "d/empty", "opaque/a"), "x"))
    middle = hutch.folder({"d/hidden": "", "d/empty": "", "opaque/b": ""})
    bottom = hutch.folder(dict.fromkeys(("d/hidden", "d/shown", "d/empty", "opaque/a"), "x"))
    os.setxattr(middle / "d", "user.overlay.opaque", b"x")
    os.setxattr(middle / "d/hidden", "user.overlay.whiteout", b"")
    os.setxattr(middle / "opaque", "user.overlay.opaque", b"y")
    os.mknod(upper / "never-there", stat.S_IFCHR, 0)
    os.mknod(upper / "opaque/b", stat.S_IFCHR, 0)
    helper = hutch.program.parent.parent / "libexec/hutch/hutch-diff"
    result = hutch.host(helper, "--mount=/", *(f"--layer={x}" for x in (upper, middle, bottom)))
    assert result.stdout.splitlines() == ["C /d/empty", "A /d/hidden", "A /opaque/a", "D /opaque/b"]


def test_a_path_narrows_the_list(hutch):
    _, box = start_on(hutch, {"a/x": "1", "ab/x": "1", "gone/sub/x": "1", "same": "1"})
    box.out("echo 2 | tee a/x ab/x /usr/bin/new; rm -r gone")
    assert changes(hutch, box, "/work//a/") == ["C /work/a/x"]
    assert changes(hutch, box, "/work/gone/sub") == ["D /work/gone/sub"]
    assert changes(hutch, box, "/work/same") == []
    assert changes(hutch, box, "/bin") == ["A /usr/bin/new"]
    assert "+++ b/x\n" in box.call("diff", path="/work/a/x", patch=True)["patch"]
    assert "+++ b/work/a/x\n" in box.call("diff", patch=True)["patch"]
    for path, kind in (("/work/typo", "not_found"), ("work", "invalid_params")):
        with pytest.raises(RpcError) as caught:
            box.call("diff", path=path)
        assert caught.value.kind == kind


def test_a_patch_carries_each_kind_of_change(each_hutch):
    files = dict.fromkeys(("text", "mode", "gone", "to-link", "to-folder"), "one\ntwo\n")
    files |= {"dos": "a\r\nb\r\n", "open": "no end", "binary": b"\0\1", "latin": b"caf\xe9\n"}
    files |= {"empty": "", "fill": "", "dir/sub/a": "a", "dir/b": "b", "to-file/a": "a"}
    source, box = start_on(each_hutch, files)
    box.out(
        r"""sed -i s/two/2/ text; chmod +x mode; rm -r gone empty dir to-*; echo x >fill
        printf 'a\r\nc\r\n' >dos; printf 'still none' >open; printf '\0\2' >binary; echo >>latin
        ln -s text to-link; mkdir to-folder; echo x >to-folder/a; echo x >to-file; : >blank
        echo x >"$(printf 'odd "\\\n\t\377 name')"; echo x >'a b'; echo x >./-dash"""
    )
    patch = assert_patch_reproduces(each_hutch, box, source)
    assert b"@@ -1,2 +1,2 @@\n one\n-two\n+2\n" in patch
    assert box.call("diff", path="/work", patch=True) == {"patch": patch.decode(), "notes": []}
    assert each_hutch.json("diff", box.name, "/work", "--patch")["patch"] == patch.decode()


@pytest.mark.parametrize("seed", range(int(os.environ.get("HUTCH_TEST_SEEDS", "6"))))
def test_random_edits_are_reproduced_by_git_apply(hutch, seed):
    source = hutch.folder()
    hutch.host("python3", "-c", RANDOM_EDITS, f"source {seed}", 150, cwd=source)
    hutch.host("find", source, "-mindepth", "1", "-type", "d", "-empty", "-delete")
    box = hutch.start("-v", f"{source}:/work:overlay", "-w", "/work")
    for round in range(3):
        argv = ["python3", "-c", RANDOM_EDITS, f"{seed} {round}", "40"]
        reply = box.call("exec", argv=argv)
        assert reply["exit_code"] == 0, reply
        assert_patch_reproduces(hutch, box, source)


def test_a_large_file_streams_but_is_too_much_for_a_reply(hutch):
    source, box = start_on(hutch, {"a": "a"})
    box.out("head -c 17000000 /dev/urandom >big")
    assert_patch_reproduces(hutch, box, source)
    with pytest.raises(RpcError) as caught:
        box.call("diff", patch=True)
    assert caught.value.kind == "too_large"


def test_what_a_patch_cannot_carry_is_named_and_the_rest_applies(hutch):
    source, box = start_on(hutch, {".git/config": "old", "secret": "s", "emptied/a": "a"})
    box.out(
        "echo x | tee .git/config .git/hook kept; mkdir .GIT 'git~1' new; touch .GIT/a git~1/a;"
        "touch '.git. ' 'a\\.git'; ln -s kept .gitmodules; mkfifo fifo; chmod 600 secret;"
        "rm emptied/a; truncate -s 1T sparse"
    )
    result = hutch("diff", box.name, "/work", "--patch", text=False)
    named = [line.split(": ")[2] for line in result.stderr.decode().splitlines()]
    assert sorted(name.removeprefix("/work/") for name in named) == [
        *(".GIT", ".git", ".git. ", ".gitmodules", "a\\.git", "emptied", "fifo", "git~1", "new"),
        *("secret", "sparse"),
    ]
    hutch("stop", box.name)
    apply_patch(hutch, result.stdout, source)
    assert sorted(map(str, tracked(source))) == [".git/config", "kept", "secret"]
    assert (source / ".git/config").read_text() == "old"


def test_a_file_in_place_of_a_folder_that_git_cannot_remove_is_left_out(hutch):
    source = hutch.folder({"stuck/a": "a"})
    hutch.host("sh", "-c", "mkdir stuck/empty empty; mkfifo fifo", cwd=source)
    box = hutch.start("-v", f"{source}:/work:overlay", "-w", "/work")
    box.out("rm -r *; mkdir fifo; echo x | tee stuck empty fifo/a")
    reply = box.call("diff", path="/work", patch=True)
    named = [note.split(": ")[1] for note in reply["notes"]]
    assert named == ["/work/fifo", "/work/stuck/empty", "/work/stuck"]
    hutch("stop", box.name)
    apply_patch(hutch, reply["patch"].encode(), source)
    assert tracked(source) == {Path("empty"): (0, b"x\n")}


def test_git_refuses_a_patch_that_failed_half_way(hutch):
    upper, lower = hutch.folder({"a": "a", "b": "b"}), hutch.folder()
    helper = hutch.program.parent.parent / "libexec/hutch/hutch-diff"
    argv = helper, "--patch", "--mount=/", f"--layer={upper}", f"--layer={lower}"
    apply_patch(hutch, hutch.host(*argv, text=False).stdout, lower, "--check")
    (upper / "b").chmod(0)
    patch = hutch.host(*argv, text=False, status=125).stdout
    assert b"+++ b/a" in patch
    apply_patch(hutch, patch, lower, status=128)
    assert os.listdir(lower) == []


def test_links_to_the_hosts_files_are_not_followed(hutch):
    secrets = hutch.folder({"key": "the host's secret"})
    _, box = start_on(hutch, {"dir/key": "public", "file": "public"})
    box.out(f"rm -r dir file; ln -s {secrets} dir; ln -s {secrets}/key file")
    for path in ("/", "/work/dir/", "/work/dir/key", "/work/file"):
        patch = hutch("diff", box.name, path, "--patch").stdout
        assert "-public" in patch
        assert "secret" not in patch


def test_the_holes_of_a_huge_file_are_not_read(hutch):
    source = hutch.folder({"same": "", "differs": ""})
    for path in source.iterdir():
        os.truncate(path, 1 << 40)
    box = hutch.start("-v", f"{source}:/work:overlay", "-w", "/work")
    box.out("touch same; echo x | dd of=differs bs=1M seek=1000000 conv=notrunc")
    assert hutch("diff", box.name, "/work", timeout=15).stdout == "C /work/differs\n"


def test_a_tree_of_any_depth_is_listed(hutch, box):
    box.out(
        "python3 -c \"import os; os.chdir('/tmp')\nfor _ in range(2500): os.mkdir('d'); "
        "os.chdir('d')\nopen('f', 'w').write('x')\"; touch /tmp/z"
    )
    assert changes(hutch, box)[-2:] == ["A /tmp/" + "d/" * 2500 + "f", "A /tmp/z"]
    result = hutch("diff", box.name, "--patch")
    assert "too long" in result.stderr
    assert result.stdout.startswith("diff --git a/tmp/z b/tmp/z\n")


def test_names_and_content_cannot_drive_a_terminal(hutch, box):
    box.out(r"printf '\033]0;title\a\n' >/$'\033[2J\n'")
    assert changes(hutch, box) == [r"A /\x1b[2J\x0a"]
    assert "\033]0" in hutch("diff", box.name, "--patch").stdout
    terminal, device = pty.openpty()
    hutch("diff", box.name, "--patch", stdout=device)
    os.close(device)
    with open(terminal, "rb", buffering=0) as screen:
        shown = screen.read(4096)
    assert rb"+\x1b]0;title\x07" in shown
    assert b"\033" not in shown


def test_a_source_that_was_swapped_for_a_link_is_not_read(hutch):
    secrets, outer = hutch.folder({"b/key": "secret"}), hutch.folder({"a/b/key": "public"})
    box = hutch.start("-v", f"{outer}:/outer", "-v", f"{outer}/a/b:/work:overlay")
    box.out("rm /work/key")
    assert "-public" in hutch("diff", box.name, "--patch").stdout
    box.out(f"mv /outer/a /outer/moved && ln -s {secrets} /outer/a")
    result = hutch("diff", box.name, "--patch", status=125)
    assert "symbolic link" in result.stderr
    assert "secret" not in result.stdout
