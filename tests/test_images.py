"""Importing, listing and removing images."""

import gzip
import lzma
import os
import random
import stat
import subprocess
import tarfile
import time
import zlib
from pathlib import Path

import pytest
from harness import wait_until
from tarballs import compress, entry, folder, hard_link, pack, shell_entries, symlink, xattrs

NOISE = random.Random(1).randbytes(300_000)


@pytest.fixture
def images(caller):
    return caller("single", debian=False).with_empty_store()


@pytest.fixture(params=["single", "range", "root"])
def each_images(request, caller):
    return caller(request.param, debian=False).with_empty_store()


def names(hutch):
    return [image["name"] for image in hutch.json("image", "ls")]


def layer_of(hutch, name):
    [image] = [image for image in hutch.json("image", "ls") if image["name"] == name]
    [layer] = image["layers"]
    return hutch.home / "layers" / layer


def load(hutch, data, name="test", *options, status=0):
    """Imports from a file, and returns the messages."""
    source = hutch.folder({"root.tar": data}) / "root.tar"
    return hutch("image", "import", *options, source, name, status=status).stderr


def unpacked(hutch, *entries, **options):
    load(hutch, pack(*entries, **options))
    return layer_of(hutch, "test")


def refused(hutch, data, *options):
    """Returns the message of an import that must fail and leave nothing."""
    message = load(hutch, data, "test", *options, status=125)
    assert [*hutch.home.glob("layers/*"), *hutch.home.glob("work/*")] == []
    assert names(hutch) == ["host"]
    return message


def test_an_imported_image_runs_and_is_removed(each_images):
    data = pack(*shell_entries(), entry("home/u/note", b"hello\n", uid=1000, gid=1000, mode=0o600))
    load(each_images, data, "example.org/a/b:1")
    assert names(each_images) == ["example.org/a/b:1", "host"]
    script = "read line </home/u/note; echo $line"
    ran = each_images("run", "--image", "example.org/a/b:1", "--", "/bin/sh", "-c", script)
    assert ran.stdout == "hello\n"
    assert "root.tar" in each_images("image", "ls").stdout
    each_images("image", "rm", "example.org/a/b:1")
    assert [*each_images.home.glob("layers/*"), *each_images.home.glob("work/*")] == []


@pytest.mark.parametrize("compressor", ["gzip", "bzip2", "xz", "zstd"])
def test_compressed_tarballs_are_read_from_a_pipe(images, compressor):
    data = compress(pack(entry("noise", NOISE)), compressor)
    images("image", "import", "-", "test", input=data, text=False)
    assert (layer_of(images, "test") / "noise").read_bytes() == NOISE


def test_modes_links_and_times_are_kept(each_images):
    root = unpacked(
        each_images,
        folder("./", mode=0o500, uid=7),
        folder("./locked", mode=0o555, mtime=1000),
        entry("./locked/su", b"x", mode=0o6755, mtime=2000),
        folder("tmp", mode=0o1777),
        hard_link("locked/again", "./locked/su"),
        hard_link("locked/su", "locked/su"),
        symlink("dangling", "/nowhere"),
        entry("pipe", type=tarfile.FIFOTYPE),
        entry("no/parents/here", b"y"),
        entry("tmp/later"),
    )
    mode = {name: stat.filemode((root / name).lstat().st_mode) for name in os.listdir(root)}
    assert mode == {
        "locked": "dr-xr-xr-x",
        "tmp": "drwxrwxrwt",
        "dangling": "lrwxrwxrwx",
        "pipe": "prw-r--r--",
        "no": "drwxr-xr-x",
    }
    program = (root / "locked/su").stat()
    assert (stat.S_IMODE(program.st_mode), program.st_nlink, program.st_mtime) == (0o6755, 2, 2000)
    assert (root / "locked").stat().st_mtime == 1000
    assert stat.S_IMODE(root.stat().st_mode) == 0o755
    assert (root / "no/parents/here").read_bytes() == b"y"


@pytest.mark.parametrize("format", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
def test_names_keep_their_bytes(images, format):
    odd = ["caf\u00e9", "cafe\u0301", os.fsdecode(b"latin\xe9"), "new\nline", "n" * 255, "..a"]
    deep = "/".join(["d" * 100] * 30)
    links = [symlink("link", odd[1]), hard_link("hard", odd[2])]
    root = unpacked(images, *map(entry, odd), *links, entry(deep, b"deep"), format=format)
    assert set(os.listdir(root)) == {*odd, "link", "hard", "d" * 100}
    assert os.readlink(root / "link") == odd[1]
    assert (root / deep).read_bytes() == b"deep"


@pytest.mark.parametrize("format", ["gnu", "pax"])
def test_a_sparse_file_stays_sparse_and_counts_only_its_data(images, format):
    source = images.folder({"log": b"start"})
    with open(source / "log", "r+b") as log:
        log.seek(2**32)
        log.write(b"middle")
        log.truncate(2**33)
    tar = ["tar", "-C", source, "--sparse", f"--format={format}", "-c", "log"]
    load(images, subprocess.check_output(tar), "test", "--max-size", "1m")
    path = layer_of(images, "test") / "log"
    assert path.stat().st_size == 2**33
    assert path.stat().st_blocks < 1000
    with open(path, "rb") as log:
        assert os.pread(log.fileno(), 6, 2**32) == b"middle"


def test_owners_are_shifted_and_those_past_the_map_are_squashed(each_images):
    messages = load(
        each_images,
        pack(
            entry("root"),
            entry("last", uid=65535, gid=33),
            entry("past", uid=65536, mode=0o4755),
            entry("far", uid=900000001, gid=900000001),
        ),
    )
    assert messages.count("became root") == 1
    root = layer_of(each_images, "test")
    status = {path.name: path.stat() for path in root.iterdir()}
    assert status["past"].st_uid == status["far"].st_uid == status["root"].st_uid
    if each_images.kind == "single":
        assert status["last"].st_uid == each_images.uid
    else:
        assert status["last"].st_uid != status["root"].st_uid
        assert status["last"].st_gid != status["root"].st_gid
        assert not status["past"].st_mode & stat.S_ISUID


def test_what_overlayfs_would_obey_is_left_out(each_images):
    net_raw = "\x01\x00\x00\x02\x00\x20" + "\x00" * 14
    kept = {"user.note": "hi", "security.capability": net_raw}
    obeyed = {"user.overlay.opaque": "y", "user.overlay.redirect": "/x", "trusted.overlay.a": "y"}
    messages = load(
        each_images,
        pack(
            folder("etc", **xattrs(obeyed)),
            entry("ping", **xattrs(kept | obeyed)),
            entry("whiteout", type=tarfile.CHRTYPE),
            entry("dev/sda", type=tarfile.BLKTYPE, devmajor=8),
        ),
    )
    root = layer_of(each_images, "test")
    assert sorted(path.name for path in root.rglob("*")) == ["dev", "etc", "ping"]
    assert set(os.listxattr(root / "ping")) - {"security.selinux"} == set(kept)
    assert set(os.listxattr(root / "etc")) <= {"security.selinux"}
    assert "devices left out: 2" in messages
    assert "attributes left out" in messages


def test_a_hostile_tarball_changes_nothing_outside(each_images):
    outside = each_images.folder({"victim": "safe"})
    victim = outside / "victim"
    outside.chmod(0o777)
    victim.chmod(0o666)
    each_images.host("touch", victim, outside / "writable")
    before = victim.stat()
    up = "../" * 20

    for complaint, entries in [
        ("'..'", [entry(f"{up}{victim}", b"evil")]),
        ("'..'", [entry(f"a/{up}{outside}/new")]),
        ("'..'", [hard_link("link", f"{up}{victim}")]),
        ("not in the archive", [hard_link("link", victim)]),
        ("not in the archive", [symlink("out", outside), hard_link("link", "out/victim")]),
        ("as a folder", [symlink("loop", "loop"), entry("loop/new")]),
    ]:
        assert complaint in refused(each_images, pack(*entries))

    for target in [outside, f"{up}{outside}"]:
        root = unpacked(each_images, symlink("out", target), entry("out/victim", b"evil"))
        assert (root / victim.relative_to("/")).read_bytes() == b"evil"

    root = unpacked(
        each_images,
        entry(str(victim), b"absolute"),
        symlink("out", outside),
        entry("out/new", b"through a link"),
        symlink("replaced", victim),
        hard_link("second", "replaced"),
        entry("second", b"over a link", mode=0o600),
        folder("replaced", mode=0o700),
    )
    inside = root / outside.relative_to("/")
    assert (inside / "victim").read_bytes() == b"absolute"
    assert (inside / "new").read_bytes() == b"through a link"
    assert sorted(os.listdir(outside)) == ["victim", "writable"]
    assert victim.stat().st_ctime_ns == before.st_ctime_ns
    assert victim.read_text() == "safe"


def test_bombs_are_refused_until_the_limit_is_raised(images):
    zeros = gzip.compress(pack(entry("zeros", bytes(20 << 20))), 1)
    many = pack(*(entry(f"{i}/a/b") for i in range(50)))
    padded = gzip.compress(pack(entry("a")) + bytes(20 << 20), 1)
    assert "--max-size" in refused(images, zeros, "--max-size", "10m")
    assert "--max-size" in refused(images, padded, "--max-size", "10m")
    assert "--max-files" in refused(images, many, "--max-files", "149")
    load(images, zeros, "zeros", "--max-size", "21m")
    load(images, many, "many", "--max-files", "150")


def test_a_huge_file_is_refused_from_its_header(images):
    header = entry("huge", size=2**50)[0].tobuf(tarfile.GNU_FORMAT)
    assert "32 GiB" in refused(images, header)
    assert "disk" in refused(images, header, "--max-size", "2000T")


def test_overlong_names_and_headers_are_refused(images):
    assert "folders deep" in refused(images, pack(entry("a/" * 300 + "b")))
    assert "bytes long" in refused(images, pack(entry("a" * 5000)))
    assert "too long" in refused(images, pack(entry("a" * 256)))
    holes = b"3000000\n" + b"1\n0\n" * 3_000_000
    sparse = {"GNU.sparse.major": "1", "GNU.sparse.minor": "0", "GNU.sparse.realsize": "9"}
    assert "header is over" in refused(images, pack(entry("a", holes, pax_headers=sparse)))


@pytest.mark.parametrize("compressor", [None, "gzip", "bzip2", "xz", "zstd"])
def test_a_tarball_cut_short_is_refused(images, compressor):
    data = pack(entry("a", NOISE[:1024]), entry("b", NOISE))
    if compressor:
        data = compress(data, compressor)
    for length in [700, 1536, 200_000, len(data) - 2 if compressor else 1600]:
        assert "cut short" in refused(images, data[:length])


@pytest.mark.parametrize("compressor", ["gzip", "bzip2", "xz", "zstd"])
def test_a_flipped_bit_in_compressed_data_is_refused(images, compressor):
    data = bytearray(compress(pack(entry("noise", NOISE)), compressor))
    data[150_000] ^= 1
    assert "damaged" in refused(images, bytes(data))


def test_an_xz_dictionary_past_the_memory_limit_is_refused(images):
    def with_dictionary(code):
        data = bytearray(lzma.compress(pack(entry("a")), preset=0))
        data[16] = code  # in the first block's header, which ends in its checksum
        data[20:24] = zlib.crc32(data[12:20]).to_bytes(4, "little")
        return bytes(data)

    four_gib, half_a_gib = with_dictionary(40), with_dictionary(34)
    if b"__asan_report" in Path(images.program).read_bytes():  # it has no such limit
        load(images, four_gib)
    else:
        assert "smaller dictionary" in refused(images, four_gib)
    load(images, half_a_gib)


def test_other_files_are_named_for_what_they_are(images):
    assert "empty" in refused(images, b"")
    assert "no files" in refused(images, pack())
    assert "not a tarball" in refused(images, b"<html>404</html>\n")
    assert "not a tarball" in refused(images, gzip.compress(NOISE))
    assert "tar -C rootfs" in refused(images, pack(entry("rootfs/usr/bin/sh")))
    assert "lists no image" in refused(images, pack(entry("manifest.json", b"[]")))
    assert "is a folder" in images("image", "import", "/etc", "test", status=125).stderr
    assert "No such file" in images("image", "import", "/missing", "test", status=125).stderr


def test_mistakes_in_names_and_flags_name_the_fix(images):
    data = pack(entry("a"))
    load(images, data, "alpine")
    assert "built in" in load(images, data, "host", status=125)
    assert "built in" in images("image", "rm", "host", status=125).stderr
    assert "not a valid image name" in load(images, data, "../up", status=125)
    assert "--max-size" in load(images, data, "a", "--max-size", "lots", status=125)
    assert "--max-files" in load(images, data, "a", "--max-files", "1k", status=125)
    assert "did you mean alpine?" in images("image", "rm", "alpnie", status=125).stderr
    assert "did you mean alpine?" in images("run", "--image", "alpin", status=125).stderr


def test_a_failed_import_leaves_the_old_image(images):
    root = unpacked(images, entry("old"))
    load(images, pack(entry("new", NOISE))[:9000], status=125)
    assert layer_of(images, "test") == root
    assert os.listdir(root) == ["old"]


def test_a_sandbox_keeps_its_image(images):
    def version():
        return images("exec", name, "--", "/bin/sh", "-c", "read v </version; echo $v").stdout

    old = unpacked(images, *shell_entries(), entry("version", b"1\n"))
    name = images.start("--image", "test").name
    assert name in images("image", "rm", "test", status=125).stderr
    images("stop", name)
    assert name in images("image", "rm", "test", status=125).stderr

    new = unpacked(images, entry("version", b"2\n"))
    images("resume", name)
    assert version() == "1\n"
    images("rm", "-f", name)
    assert (old.exists(), new.exists()) == (False, True)


def test_a_killed_import_leaves_a_whole_image_or_none(each_images):
    def tarball(mark):
        return pack(*(entry(f"d{i % 9}/{mark}{i}", b"x", uid=i) for i in range(300)))

    sources = each_images.folder({mark: tarball(mark) for mark in "ab"})
    started = time.monotonic()
    each_images("image", "import", sources / "a", "test")
    span = time.monotonic() - started
    chance = random.Random(2)
    for mark in "ba" * 5:
        command = ("image", "import", sources / mark, "test")
        with each_images.popen(*command, stderr=subprocess.PIPE) as process:
            time.sleep(chance.uniform(0, min(span, 0.3)))
            process.kill()
            process.stderr.read()  # ends when the last process of the import does
        files = [path.name for path in layer_of(each_images, "test").glob("*/*")]
        assert len(files) == 300
        assert len({name[0] for name in files}) == 1
        assert os.listdir(each_images.home / "work") == []
        assert len(os.listdir(each_images.home / "layers")) == 1


def test_an_import_in_progress_is_unseen_and_unswept(each_images):
    data = pack(entry("first", uid=5), entry("second", NOISE * 3))
    with each_images.popen("image", "import", "-", "test", stdin=subprocess.PIPE) as process:
        process.stdin.write(data[:600_000])
        process.stdin.flush()
        wait_until(lambda: list(each_images.home.glob("work/*/*/second")))
        assert names(each_images) == ["host"]
        process.communicate(data[600_000:])
    assert process.returncode == 0
    assert (layer_of(each_images, "test") / "second").read_bytes() == NOISE * 3


def test_concurrent_imports_into_a_new_store_all_succeed(each_images):
    sources = each_images.folder({str(i): pack(entry(f"a/{i}", uid=i)) for i in range(8)})
    processes = [
        each_images.popen("image", "import", sources / str(i), "same" if i else "other")
        for i in range(8)
    ]
    assert [process.wait() for process in processes] == [0] * 8
    assert names(each_images) == ["other", "same", "host"]
    assert len(os.listdir(layer_of(each_images, "same") / "a")) == 1
    assert len(os.listdir(each_images.home / "layers")) == 2


def test_a_terminal_gets_a_live_line(images):
    source = images.folder({"t": pack(entry("a"))}) / "t"
    ours, theirs = os.openpty()
    assert images.popen("image", "import", source, "test", stderr=theirs).wait() == 0
    shown = os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    assert shown.startswith(b"\rhutch: importing")
    assert "\r" not in images("image", "import", source, "test", text=False).stderr.decode()
