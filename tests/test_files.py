"""The protocol's file.* methods."""

import base64
import os
import stat

import pytest
from harness import RpcError

MIB = 1024 * 1024


def b64(data):
    return base64.b64encode(data).decode()


def refusal(box, method, **params):
    with pytest.raises(RpcError) as caught:
        box.call(method, **params)
    return caught.value


def paths(entries):
    return [entry["path"] for entry in entries]


@pytest.fixture
def work(hutch):
    """A folder of the host's, which is the working directory of `box`."""
    return hutch.folder()


@pytest.fixture
def box(hutch, work):
    return hutch.start("-v", f"{work}:/work", "-w", "/work")


def test_write_makes_parents_and_read_gives_it_back(each_hutch):
    box = each_hutch.start()
    assert box.call("file.write", path="/new/deep/é.txt", content="héllo\r\n") == {"size": 8}
    assert box.call("file.read", path="/new/deep/é.txt") == {
        "content": "héllo\r\n",
        "size": 8,
        "length": 8,
        "truncated": False,
    }
    assert box.out("stat -c %a:%u /new /new/deep/*").split() == ["755:0", "644:0"]


def test_relative_paths_start_in_the_working_directory_or_the_shells(box, work):
    box.call("file.write", path="a", content="top")
    box.out("mkdir sub && cd sub")
    box.call("file.write", path="a", content="below", shell="main")
    assert [(work / name).read_text() for name in ("a", "sub/a")] == ["top", "below"]


def test_base64_carries_every_byte_and_text_admits_a_loss(box, work):
    data = bytes(range(256))
    box.call("file.write", path="bin", content=b64(data), encoding="base64")
    assert (work / "bin").read_bytes() == data
    assert box.call("file.read", path="bin", encoding="base64")["content"] == b64(data)
    reply = box.call("file.read", path="bin")
    assert (reply["content"], reply["lossy"]) == (data.decode(errors="replace"), True)


def test_read_stops_at_its_cap_before_a_split_character(box, work):
    (work / "big").write_bytes(b"x" * (16 * MIB - 1) + "€ and more".encode())
    first = box.call("file.read", path="big")
    assert (first["length"], first["truncated"]) == (16 * MIB - 1, True)
    assert first["size"] == (work / "big").stat().st_size
    assert "lossy" not in first
    rest = box.call("file.read", path="big", offset=first["length"])
    assert (rest["content"], rest["truncated"]) == ("€ and more", False)


def test_read_takes_a_range(box):
    box.call("file.write", path="a", content="0123456789")
    reply = box.call("file.read", path="a", offset=2, length=3)
    assert reply == {"content": "234", "size": 10, "length": 3, "truncated": True}
    reply = box.call("file.read", path="a", offset=99)
    assert reply == {"content": "", "size": 10, "length": 0, "truncated": False}
    reply = box.call("file.read", path="/proc/version")
    assert reply["content"].startswith("Linux")
    assert reply["size"] == len(reply["content"])


def test_what_is_not_a_regular_file_is_refused_at_once(box):
    box.out("mkfifo fifo; mkdir folder; ln -s loop loop; touch file")
    box.out("python3 -c 'import socket; socket.socket(socket.AF_UNIX).bind(\"socket\")'")
    kinds = {
        "fifo": "not_regular",
        "socket": "not_regular",
        "/dev/zero": "not_regular",
        "folder": "is_directory",
        "loop": "bad_link",
        "file/x": "not_directory",
        "": "invalid_params",
        "x" * 300: "too_large",
        "x/" * 3000: "too_large",
    }
    for path, kind in kinds.items():
        assert refusal(box, "file.read", path=path).kind == kind
        assert refusal(box, "file.write", path=path, content="x").kind == kind
        assert refusal(box, "file.edit", path=path, old="x", new="y").kind == kind
    assert refusal(box, "file.read", path="missing").kind == "not_found"
    assert refusal(box, "file.write", path="new/", content="").kind == "is_directory"


def test_magic_links_are_not_followed(box):
    box.out("echo x >a; cat /proc/self/cwd/a /proc/self/root/work/a")
    for path in ("/proc/self/cwd/a", "/proc/self/root/work/a", "/proc/self/exe", "/dev/stdout"):
        assert refusal(box, "file.read", path=path).kind == "bad_link"
        assert refusal(box, "file.write", path=path, content="y").kind == "bad_link"
    assert refusal(box, "file.list", path="/proc/self/root").kind == "bad_link"
    assert refusal(box, "file.remove", path="/proc/self/cwd/a").kind == "bad_link"


def test_no_worker_writes_to_proc(each_hutch):
    box = each_hutch.start()
    box.out("ln -s /proc/self/mem /tmp/link; printf sh >/proc/self/comm")
    refusals = [
        refusal(box, "file.write", path="/proc/self/mem", content="x", offset=4096),
        refusal(box, "file.write", path="/tmp/link", content="x", offset=4096),
        refusal(box, "file.write", path="/proc/self/comm", content="x"),
        refusal(box, "file.edit", path="/proc/self/comm", old="hutch", new="x"),
    ]
    assert {(r.kind, "a file of /proc" in str(r)) for r in refusals} == {
        ("permission_denied", True)
    }
    source = each_hutch.folder({"comm": "x"}) / "comm"
    copied = each_hutch("cp", source, f"{box.name}:/proc/self/", status=125)
    assert "a file of /proc" in copied.stderr


def test_a_tilde_is_refused_unless_it_is_clearly_a_name(box, work):
    for path in ("~", "~/notes"):
        refused = refusal(box, "file.write", path=path, content="x")
        assert (refused.kind, f"./{path}" in str(refused)) == ("invalid_params", True)
    assert os.listdir(work) == []
    for path in ("./~/notes", "~lock"):
        box.call("file.write", path=path, content="x")
        assert (work / path).read_text() == "x"


def test_write_replaces_in_one_step_and_keeps_mode_and_attributes(box, work):
    box.call("file.write", path="a", content="old", mode="4750")
    os.setxattr(work / "a", "user.note", b"kept")
    with (work / "a").open() as reader:
        box.call("file.write", path="a", content="new text")
        assert reader.read() == "old"
    assert (work / "a").read_text() == "new text"
    assert stat.S_IMODE((work / "a").stat().st_mode) == 0o4750
    assert os.getxattr(work / "a", "user.note") == b"kept"
    assert os.listdir(work) == ["a"]
    assert refusal(box, "file.write", path="a", content="", mode="rwx").kind == "invalid_params"


def test_a_policy_without_setuid_files_binds_the_file_methods(hutch):
    for policy, expected in (("default", 0o4755), ("ci", 0o755)):
        work = hutch.folder(dict.fromkeys(["written", "edited", "source"], "old"))
        for path in work.iterdir():
            path.chmod(0o4755)
        box = hutch.start("--policy", policy, "-v", f"{work}:/work", "-w", "/work")
        box.call("file.write", path="written", content="new")
        box.call("file.edit", path="edited", old="old", new="new")
        hutch("cp", work / "source", f"{box.name}:copied")
        for name in ("written", "edited", "copied"):
            assert stat.S_IMODE((work / name).stat().st_mode) == expected
    assert refusal(box, "file.write", path="a", content="", mode="2755").kind == "permission_denied"


def test_write_keeps_the_owner_and_has_only_the_users_rights(caller):
    box = caller("range").start()
    box.out("cd /tmp; touch mine open shut; chown 33:34 mine; chmod 666 open")
    box.out("chmod 600 shut")
    box.call("file.write", path="/tmp/mine", content="by root")
    box.call("file.write", path="/tmp/open", content="by another", user="33")
    assert box.out("stat -c %u:%g:%s mine open").split() == ["33:34:7", "0:0:10"]
    for path in ("/tmp/shut", "/etc/new"):
        error = refusal(box, "file.write", path=path, content="x", user="33")
        assert error.kind == "permission_denied"
    assert refusal(box, "file.read", path="/tmp/shut", user="33").kind == "permission_denied"
    assert box.call("file.read", path="/tmp/shut")["content"] == ""


def test_write_goes_through_links(box, work):
    box.out("mkdir d; echo old >d/real; ln -s real d/one; ln -s d/one two; ln -s d/new dangling")
    box.call("file.write", path="two", content="through two")
    box.call("file.write", path="dangling", content="made")
    assert [(work / "d" / name).read_text() for name in ("real", "new")] == ["through two", "made"]
    assert all((work / name).is_symlink() for name in ("two", "d/one", "dangling"))


def test_write_and_edit_work_on_a_mounted_file(each_hutch):
    box = each_hutch.start()
    box.call("file.write", path="/etc/hosts", content="10.0.0.1 db\n")
    box.call("file.edit", path="/etc/hosts", old="db", new="database")
    assert box.out("cat /etc/hosts").splitlines() == ["10.0.0.1 database"]


def test_write_at_an_offset_changes_only_that_part(box, work):
    box.call("file.write", path="a", content="0123456789")
    assert box.call("file.write", path="a", content="ab", offset=0) == {"size": 10}
    assert box.call("file.write", path="a", content="yz", offset=9) == {"size": 11}
    box.call("file.write", path="b", content="x", offset=2)
    assert [(work / name).read_bytes() for name in "ab"] == [b"ab2345678yz", b"\0\0x"]


def test_a_full_disk_leaves_the_old_file_and_nothing_else(hutch):
    box = hutch.start("--tmpfs", "/small:size=1m")
    box.call("file.write", path="/small/a", content="old")
    for params in ({"path": "/small/a"}, {"path": "/small/a", "offset": 0}, {"path": "/small/b/c"}):
        assert refusal(box, "file.write", content="x" * 2 * MIB, **params).kind == "no_space"
    assert box.out("ls -A /small; cat /small/a").split() == ["a", "old"]


def write_through_pipe(box, data, **params):
    reader, writer = os.pipe()
    request = box.send("file.write", pipes=[reader], **params)
    os.close(reader)
    with open(writer, "wb") as pipe:
        pipe.write(data)
    return box.result(request)


def test_pipes_carry_more_than_the_cap(box, work):
    data = os.urandom(MIB) * 20
    assert write_through_pipe(box, data, path="big", length=len(data)) == {"size": len(data)}
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    request = box.send("file.read", pipes=[writer], path="big", offset=1)
    os.close(writer)
    with open(reader, "rb") as pipe:
        assert pipe.read() == data[1:]
    assert box.result(request) == {}


def test_a_stream_of_the_wrong_length_changes_nothing(box, work):
    box.call("file.write", path="a", content="old")
    for params in ({"path": "a"}, {"path": "a", "offset": 1}, {"path": "new/b"}):
        for length, kind in ((9, "cut_off"), (2, "invalid_params")):
            with pytest.raises(RpcError) as caught:
                write_through_pipe(box, b"part", length=length, **params)
            assert caught.value.kind == kind
    assert os.listdir(work) == ["a"]
    assert (work / "a").read_text() == "old"


def test_killing_the_sandbox_during_a_write_leaves_nothing(hutch, box, work):
    box.call("file.write", path="a", content="old")
    reader, writer = os.pipe()
    box.send("file.write", pipes=[reader], path="a", length=8 * MIB)
    os.close(reader)
    with open(writer, "wb", buffering=0) as pipe:
        pipe.write(b"x" * 4 * MIB)
        hutch("rm", "-f", box.name)
    assert os.listdir(work) == ["a"]
    assert (work / "a").read_text() == "old"


def test_edit_needs_one_match_and_says_where_the_others_are(box, work):
    box.call("file.write", path="a", content="x = 1\ny = 2\nx = 1\naaa\n")
    error = refusal(box, "file.edit", path="a", old="x = 1", new="x = 3")
    assert error.kind == "ambiguous"
    assert "2 times" in str(error)
    assert "lines 1, 3" in str(error)
    assert refusal(box, "file.edit", path="a", old="aa", new="b").kind == "ambiguous"
    assert refusal(box, "file.edit", path="a", old="z", new="").kind == "no_match"
    assert refusal(box, "file.edit", path="a", old="", new="z").kind == "invalid_params"
    reply = box.call("file.edit", path="a", old="y = 2\n", new="")
    assert reply == {"replacements": 1, "line": 2, "size": 16}
    assert box.call("file.edit", path="a", old="1", new="11", all=True)["replacements"] == 2
    assert (work / "a").read_text() == "x = 11\nx = 11\naaa\n"


def test_edit_keeps_line_ends_and_bytes_that_are_not_text(box, work):
    cases = [
        (b"\xef\xbb\xbfa\r\nb\r\n\xff\0", "a\nb", "c\nd", b"\xef\xbb\xbfc\r\nd\r\n\xff\0"),
        (b"a\r\nb\r\n", "a", "c\nd", b"c\r\nd\r\nb\r\n"),
        (b"a\r\nb\r\n", "a\r\n", "c\n", b"c\nb\r\n"),
        (b"a\nb\r\nc\r\n", "b\nc", "d\ne", b"a\nd\r\ne\r\n"),
        (b"a\nb\r\n", "a\n", "c\nd\n", b"c\nd\nb\r\n"),
    ]
    for before, old, new, after in cases:
        box.call("file.write", path="a", content=b64(before), encoding="base64")
        box.call("file.edit", path="a", old=old, new=new)
        assert (work / "a").read_bytes() == after
    box.call("file.edit", path="a", old=b64(b"\r"), new=b64(b"\xfe\0"), encoding="base64")
    assert (work / "a").read_bytes() == b"c\nd\nb\xfe\0\n"


def test_edits_in_flight_together_all_land(box):
    padding = "." * MIB
    box.call("file.write", path="/a", content=padding + "".join(f"<{n}>" for n in range(12)))
    for request in [box.send("file.edit", path="/a", old=f"<{n}>", new="+") for n in range(12)]:
        box.result(request)
    assert box.call("file.read", path="/a", offset=MIB)["content"] == "+" * 12


def test_edit_refuses_a_file_or_result_past_its_cap(box):
    box.out("truncate -s 1T /huge; head -c 100000 /dev/zero | tr '\\0' x >/a")
    assert refusal(box, "file.edit", path="/huge", old="x", new="y").kind == "too_large"
    error = refusal(box, "file.edit", path="/a", old="x", new="y" * 100000, all=True)
    assert error.kind == "too_large"


def test_list_is_sorted_and_capped_and_follows_no_link(box):
    box.out("mkdir -p b/c/d; touch b/c/d/e .hidden Z; ln -s b link; mkfifo pipe")
    reply = box.call("file.list")
    assert [(entry["path"], entry["type"]) for entry in reply["entries"]] == [
        (".hidden", "file"),
        ("Z", "file"),
        ("b", "directory"),
        ("link", "symlink"),
        ("pipe", "fifo"),
    ]
    assert reply["truncated"] is False
    assert paths(box.call("file.list", depth=3)["entries"])[2:] == [
        *("b", "b/c", "b/c/d", "link", "pipe")
    ]
    reply = box.call("file.list", path="link", depth=9, limit=2)
    assert (paths(reply["entries"]), reply["truncated"]) == (["c", "c/d"], True)
    assert refusal(box, "file.list", path="pipe").kind == "not_directory"
    assert refusal(box, "file.list", limit=10**6).kind == "invalid_params"


def test_stat_describes_a_link_or_what_it_points_to(box):
    box.out("printf abc >a; chmod 640 a; touch -d @1000000000.5 a; ln -s a link")
    assert box.call("file.stat", path="link", follow=True) == {
        "type": "file",
        "size": 3,
        "mode": "0640",
        "uid": 0,
        "gid": 0,
        "mtime": 1000000000.5,
    }
    reply = box.call("file.stat", path="link")
    assert (reply["type"], reply["target"]) == ("symlink", "a")
    assert refusal(box, "file.stat", path="missing").kind == "not_found"


def test_remove_takes_a_tree_only_when_asked_and_follows_no_link(box, work):
    box.out("mkdir -p tree/sub keep empty; touch tree/sub/a keep/b; ln -s ../keep tree/link")
    box.out("ln -s keep link")
    assert refusal(box, "file.remove", path="tree").kind == "not_empty"
    assert box.call("file.remove", path="tree", recursive=True) == {"removed": 4}
    assert box.call("file.remove", path="link/", recursive=True) == {"removed": 1}
    assert box.call("file.remove", path="empty") == {"removed": 1}
    for path in ("/", ".", "keep/..", "keep/."):
        assert refusal(box, "file.remove", path=path, recursive=True).kind == "invalid_params"
    assert [str(path.relative_to(work)) for path in work.rglob("*")] == ["keep", "keep/b"]


def test_remove_stops_before_it_starts_if_there_is_a_mount(hutch):
    volume = hutch.folder({"precious": "x"})
    box = hutch.start("-v", f"{volume}:/top/z")
    box.out("touch /top/a")
    for path in ("/top", "/top/z", "/etc/hosts"):
        assert refusal(box, "file.remove", path=path, recursive=True).kind == "mount_point"
    box.out("test -e /top/a")
    box.call("file.remove", path="/top/z/precious")
    assert os.listdir(volume) == []


def test_search_and_remove_reach_any_depth(box):
    box.out(
        "python3 -c \"import os; os.chdir('/tmp')\nfor _ in range(3000): os.mkdir('d'); "
        "os.chdir('d')\nopen('f', 'w').write('needle')\""
    )
    reply = box.call("file.search", pattern="needle", path="/tmp")
    assert paths(reply["matches"]) == ["/tmp/" + "d/" * 3000 + "f"]
    assert box.call("file.remove", path="/tmp/d", recursive=True) == {"removed": 3001}


def test_search_gives_path_line_and_text_and_skips_what_is_not_source(box):
    box.out(r"mkdir -p src .git; printf '\357\273\277needle\r\nhay\r\na needle' >src/dos")
    box.out(r"printf 'needle\n\0' >binary; echo needle >.git/x; mkfifo fifo; ln -s src link")
    assert box.call("file.search", pattern="^(a )?needle$") == {
        "matches": [
            {"path": "src/dos", "line": 1, "text": "needle"},
            {"path": "src/dos", "line": 3, "text": "a needle"},
        ],
        "truncated": False,
        "timed_out": False,
        "skipped": 0,
    }
    reply = box.call("file.search", pattern="needle", path="/work/src/dos", limit=1)
    assert (paths(reply["matches"]), reply["truncated"]) == (["/work/src/dos"], True)
    assert box.call("file.search", pattern="^Linux", path="/proc/version")["matches"]
    reply = box.call("file.search", pattern=".", path="/", glob="{proc,sys}/**")
    assert reply["matches"] == []


def test_search_understands_the_usual_patterns_and_globs(box):
    box.call("file.write", path="a", content="f(x)\nid42\nidd\nA-b_c\nx]y\n")
    for params, lines in [
        ({"pattern": "f(x)", "fixed": True}, [1]),
        ({"pattern": r"f\(x\)"}, [1]),
        ({"pattern": r"\bid\d{2}\b"}, [2]),
        ({"pattern": r"^(?:id)\D"}, [3]),
        ({"pattern": r"^[\w\-]{5}$"}, [4]),
        ({"pattern": r"x[\]]y"}, [5]),
        ({"pattern": "^[[:upper:]]"}, [4]),
        ({"pattern": r"^id\d+?"}, [2]),
        ({"pattern": r"^id\d{1,2}?"}, [2]),
        ({"pattern": r"^idd}?$"}, [3]),
        ({"pattern": r"^idd\+?$"}, [3]),
        ({"pattern": "a-B"}, []),
        ({"pattern": "a-B", "ignore_case": True}, [4]),
    ]:
        assert [m["line"] for m in box.call("file.search", **params)["matches"]] == lines, params
    for pattern in ("f(", r"(a)\1", "a\nb", r"\p{L}", "[a"):
        assert refusal(box, "file.search", pattern=pattern).kind == "bad_pattern"

    box.out("mkdir -p src/sub; for f in a.c b.h src/c.c src/sub/d.c; do echo hit >$f; done")
    for glob, names in {
        "*.c": ["a.c", "src/c.c", "src/sub/d.c"],
        "[!cd].{c,h}": ["a.c", "b.h"],
        "src/*.c": ["src/c.c"],
        "src/**/?.c": ["src/c.c", "src/sub/d.c"],
    }.items():
        assert paths(box.call("file.search", pattern="hit", glob=glob)["matches"]) == names


def test_search_shows_the_part_of_a_long_line_that_matched(box, work):
    (work / "long").write_text("é" * 200000 + "xneedle" + "é" * 200000)
    (work / "too-long").write_text("x" * 5 * MIB + "needle")
    reply = box.call("file.search", pattern="needle")
    assert [m["text"].strip("é") for m in reply["matches"]] == ["xneedle"]
    assert len(reply["matches"][0]["text"].encode()) <= 1000
    assert reply["skipped"] == 1


def test_search_is_bounded_for_costly_patterns(box, work):
    (work / "1").write_text("ac\n")
    (work / "2").write_text("a" * MIB)
    reply = box.call("file.search", pattern="a+[bc]", timeout=0.5)
    assert (paths(reply["matches"]), reply["timed_out"], reply["truncated"]) == (["1"], True, True)
    error = refusal(box, "file.search", pattern="((a{250}){250}){100}", timeout=100)
    assert error.kind == "bad_pattern"
    assert "memory" in str(error)


def test_an_absolute_path_does_not_need_the_working_directory(box):
    box.out("echo here >/tmp/a; mkdir /tmp/gone; cd /tmp/gone; rmdir /tmp/gone")
    assert box.call("file.read", path="/tmp/a", shell="main")["content"] == "here\n"
    assert refusal(box, "file.read", path="../a", shell="main").kind == "not_found"
