"""hutch cp. Streams that no honest worker sends are in tests/unit/exec/copy.c."""

import os
import stat

import pytest

TREE = r"""
mkdir -p tree/sub/empty tree/sealed && cd tree
printf 'text\r\n' >plain; head -c 3000000 /dev/urandom >sub/big; : >nothing; echo x >sealed/in
printf odd >"$(printf 'a b\n\377:')"; echo '#!/bin/sh' >run
ln -s plain link; ln -s /nowhere dangling
chmod 751 run; chmod 400 plain; chmod 555 sealed; chmod 1777 sub/empty
find . -exec touch -h -d @1234567890.123456789 {} +
"""


def snapshot(top):
    """All that a copy must keep."""
    found = {}
    for path in [top, *top.rglob("*")]:
        status = path.lstat()
        content = None
        if path.is_symlink():
            content = os.readlink(path)
        elif path.is_file():
            content = path.read_bytes()
        found[path.relative_to(top)] = (status.st_mode, status.st_mtime_ns, content)
    return found


def names(top):
    return sorted(str(path.relative_to(top)) for path in top.rglob("*"))


def test_a_tree_survives_the_way_in_and_out_twice(each_hutch):
    hutch, folder = each_hutch, each_hutch.folder()
    hutch.host("sh", "-ec", TREE + "mkdir ../back", cwd=folder)
    box = hutch.start()
    for _ in range(2):
        hutch("cp", folder / "tree", f"{box.name}:/srv")
        hutch("cp", f"{box.name}:/srv/tree", folder / "back")
        assert snapshot(folder / "back/tree") == snapshot(folder / "tree")
    assert box.out("stat -c %u:%g /srv/tree/run").strip() == "0:0"
    assert (folder / "back/tree/run").stat().st_uid == hutch.uid


@pytest.mark.parametrize("direction", ["in", "out"])
def test_targets_follow_dockers_rules(hutch, direction):
    work = hutch.folder({"file": "new", "dir/a": "a"})
    box = hutch.start("-v", f"{work}:/work")
    inside = f"{box.name}:/work"
    source, target = (work, inside) if direction == "in" else (inside, work)
    cases = [
        ("file", "absent", ["absent"]),
        ("file", "old", []),
        ("file", "folder", ["folder/file"]),
        ("file", "folder/", ["folder/file"]),
        ("dir", "absent", ["absent", "absent/a"]),
        ("dir/.", "absent/", ["absent", "absent/a"]),
        ("dir", "folder", ["folder/dir", "folder/dir/a"]),
        ("dir/", "folder", ["folder/dir", "folder/dir/a"]),
        ("dir/.", "folder", ["folder/a"]),
        ("file", "absent/", "no such folder"),
        ("file", "absent/file", "No such file"),
        ("dir", "old", "Not a directory"),
        ("missing", "absent", "missing: No such file"),
    ]
    for number, (name, destination, outcome) in enumerate(cases):
        hutch.host("sh", "-c", f"mkdir -p {number}/folder; echo old >{number}/old", cwd=work)
        fails = isinstance(outcome, str)
        words = f"{source}/{name}", f"{target}/{number}/{destination}"
        result = hutch("cp", *words, status=125 if fails else 0)
        assert not fails or outcome in result.stderr
        assert names(work / str(number)) == sorted(["folder", "old", *([] if fails else outcome)])
        replaced = (name, destination) == ("file", "old")
        assert (work / f"{number}/old").read_text() == ("new" if replaced else "old\n")


def test_a_source_link_is_copied_unless_asked_to_follow(hutch, box):
    folder = hutch.folder()
    box.out("echo inside >/real; ln -s /real /link")
    hutch("cp", f"{box.name}:/link", folder / "a")
    hutch("cp", "-L", f"{box.name}:/link", folder / "b")
    assert os.readlink(folder / "a") == "/real"
    assert (folder / "b").read_text() == "inside\n"


def test_copying_in_respects_the_images_links_and_mounted_files(hutch, box):
    folder = hutch.folder({"root/bin/tool": "tool", "hosts": "10.0.0.1 db\n"})
    hutch("cp", f"{folder}/root/.", f"{box.name}:/")
    hutch("cp", folder / "hosts", f"{box.name}:/etc")
    assert box.out("readlink /bin; cat /etc/hosts /usr/bin/tool").split() == [
        *("usr/bin", "10.0.0.1", "db", "tool")
    ]


def test_a_stopped_sandbox_can_be_copied_to_and_from(hutch, box):
    folder = hutch.folder({"a": "there and back"})
    hutch("stop", box.name)
    hutch("cp", folder / "a", f"{box.name}:/a")
    hutch("cp", f"{box.name}:/a", folder / "b")
    assert (folder / "b").read_text() == "there and back"
    assert hutch.json("inspect", box.name)["state"] == "stopped"


def test_what_comes_out_has_no_privilege(each_hutch):
    folder, box = each_hutch.folder(), each_hutch.start()
    box.out("mkdir /out; cd /out; cp /bin/true suid; cp suid caps; chmod 6755 suid; mkfifo fifo")
    box.out(
        "python3 -c \"import os, struct; os.setxattr('caps', 'security.capability', "
        "struct.pack('<5I', 0x2000001, 1 << 7, 0, 0, 0))\""
    )
    assert box.call("file.stat", path="/out/suid")["mode"] == "6755"
    result = each_hutch("cp", f"{box.name}:/out/.", folder)
    assert names(folder) == ["caps", "suid"]
    assert "fifo" in result.stderr
    assert stat.S_IMODE((folder / "suid").stat().st_mode) == 0o755
    assert "security.capability" not in os.listxattr(folder / "caps")
    assert "device" in each_hutch("cp", f"{box.name}:/dev/zero", folder, status=125).stderr


def test_links_from_one_copy_do_not_steer_the_next(hutch, box):
    outside, folder = hutch.folder({"file": "mine"}), hutch.folder()
    box.out(f"mkdir /out; cd /out; ln -s {outside} dir; ln -s {outside}/file file")
    hutch("cp", f"{box.name}:/out/.", folder)
    box.out("rm dir file; mkdir dir; echo theirs | tee file dir/file")
    for source, target in (("/out/.", ""), ("/out/dir", "dir"), ("/out/file", "file")):
        result = hutch("cp", f"{box.name}:{source}", folder / target, status=125)
        assert "symbolic link" in result.stderr
    hutch("cp", f"{box.name}:/out/file", folder)
    assert not (folder / "file").is_symlink()
    assert (names(outside), (outside / "file").read_text()) == (["file"], "mine")

    # A trailing slash is the user's own word that the link is to be followed.
    hutch("cp", f"{box.name}:/out/file", f"{folder}/dir/")
    assert (outside / "file").read_text() == "theirs\n"


def test_a_full_disk_inside_keeps_the_old_file(hutch):
    folder = hutch.folder({"a": b"x" * 5_000_000})
    box = hutch.start("--tmpfs", "/small:size=1m")
    box.out("echo old >/small/a")
    for target in ("a", "b"):
        result = hutch("cp", folder / "a", f"{box.name}:/small/{target}", status=125)
        assert "No space left" in result.stderr
    assert box.out("ls -A /small; cat /small/a").split() == ["a", "old"]


def test_the_user_flag_sets_the_owner_and_the_rights(caller):
    hutch = caller("range")
    folder, box = hutch.folder({"a": "a"}), hutch.start()
    hutch("cp", "-u", "33:33", folder / "a", f"{box.name}:/tmp")
    assert box.out("stat -c %u:%g /tmp/a").strip() == "33:33"
    box.out("touch /shut; chmod 600 /shut")
    hutch("cp", f"{box.name}:/shut", folder)
    result = hutch("cp", "-u", "33", f"{box.name}:/shut", folder, status=125)
    assert "Permission denied" in result.stderr


def test_mistaken_words_name_the_fix(hutch, box):
    for words, advice in [
        (("a", "./b:c"), "NAME:PATH"),
        (("a:/x", "b:/y"), "through the host"),
        ((f"{box.name}:/etc", "-"), "tar"),
        (("a", f"{box.name}:"), "no path"),
        ((f"{box.name}x:/etc", "a"), box.name),
    ]:
        assert advice in hutch("cp", *words, status=125).stderr
