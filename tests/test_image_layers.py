"""Images in layers: unpacking with umoci as the judge, archives, tags and export.

HUTCH_TEST_STACKS says how many random stacks each kind of caller judges.
"""

import gzip
import json
import os
import re
import stat
import subprocess
import tarfile
from pathlib import Path

import pytest
from harness import wait_until
from image_kit import (
    INDEX,
    NET_RAW,
    Image,
    RandomLayers,
    digest,
    judge,
    opaque,
    tree_in_sandbox,
    whiteout,
)
from tarballs import compress, entry, folder, hard_link, pack, shell_entries, symlink, xattrs
from test_images import NOISE, each_images, images, layer_of, load, names, refused

__all__ = ["each_images", "images"]
STACKS = int(os.environ.get("HUTCH_TEST_STACKS", "2"))
needs_root = pytest.mark.skipif(os.getuid() != 0, reason="umoci sets owners only for root")


def archive(files, **fields):
    return pack(*(entry(name, content, **fields) for name, content in files.items()))


def add(hutch, image, name="test"):
    return hutch("image", "import", hutch.folder(image.files()), name).stderr


def shell(hutch, script, image="test"):
    return hutch("run", "--image", image, "--", "/bin/sh", "-c", script).stdout


def skopeo(*words):
    command = ["skopeo", "--insecure-policy", *map(str, words)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout


@needs_root
@pytest.mark.parametrize("seed", range(STACKS))
def test_random_stacks_unpack_as_for_umoci(each_images, seed):
    judge(each_images, RandomLayers(f"{each_images.kind} {seed}").image())


@needs_root
def test_the_hard_cases_unpack_as_for_umoci(each_images):
    attributes = xattrs({"security.capability": NET_RAW, "user.note": "hi"})
    base = pack(
        *(entry(f"{top}/s/old") for top in ["c", "late", "filed", "twice"]),
        folder("sticky", mode=0o1777, uid=7, **xattrs({"user.kept": "1"})),
        folder("usr/lib"),
        symlink("lib", "usr/lib"),
        entry("data/target", b"content", uid=7),
        entry("data/moved", b"other"),
        entry("ping", b"x", mode=0o4755, **attributes),
    )
    changes = pack(
        *(whiteout("c"), entry("c/new")),
        *(entry("late/s/new"), opaque("late")),
        *(entry("filed"), folder("filed")),
        *(whiteout("twice/s/old"), whiteout("twice")),
        entry("y/z/g"),
        entry("sticky/a"),
        entry("lib/through"),
        hard_link("linked", "data/target"),
        *(hard_link("kept", "data/moved"), whiteout("data/moved")),
        *(folder("fresh"), whiteout("fresh/never"), whiteout("absent/never")),
    )
    tree = judge(each_images, Image(base, changes, pack(), changes[:0]))
    assert [name for name in tree if name.startswith("c/")] == ["c/new"]
    assert tree["sticky"][0] == "drwxrwxrwt"
    assert digest(b"content") in tree["linked"]
    assert set(tree["ping"][3]) == {"security.capability", "user.note"}


@needs_root
def test_an_opaque_root_hides_all_below(images):
    tree = judge(images, Image(pack(entry("a/old"), entry("b")), pack(opaque(""), entry("a/new"))))
    assert set(tree) == {"a", "a/new"}


def test_owners_past_the_map_get_one_notice_for_all_layers(each_images):
    layers = [pack(entry(name, uid=900000001)) for name in "ab"]
    assert add(each_images, Image(*layers)).count("became root") == 1


def test_an_image_of_127_layers_runs(each_images):
    steps = [pack(entry(f"n/{i}", b"x"), whiteout(f"n/{i - 2}")) for i in range(126)]
    add(each_images, Image(pack(*shell_entries()), *steps))
    assert shell(each_images, "echo /n/*") == "/n/124 /n/125\n"


def test_too_many_layers_are_refused(images):
    assert "the most is 250" in refused(images, archive(Image(*[pack()] * 251).files()))


def test_layers_are_stored_once_however_they_were_packed(images):
    base, top = pack(*shell_entries()), pack(entry("top", b"1\n"))
    add(images, Image(base), "base")
    add(images, Image(base, top, top, compress=lambda data: compress(data, "zstd")))
    add(images, Image(base, top, top, compress=bytes), "plain")
    assert len(os.listdir(images.home / "layers")) == 3
    images("image", "rm", "base", "plain")
    assert shell(images, "read v </top; echo $v") == "1\n"


def test_gzip_in_many_members_and_a_tar_without_its_end_are_layers_too(images):
    def in_pieces(data):
        return b"".join(gzip.compress(data[i : i + 999]) for i in range(0, len(data), 999))

    add(images, Image(pack(entry("a", NOISE))[: 512 + len(NOISE)], compress=in_pieces))
    assert (layer_of(images, "test") / "a").read_bytes() == NOISE


def test_a_hostile_layer_changes_nothing_outside_or_below(each_images):
    outside = each_images.folder({"victim": "safe"})
    outside.chmod(0o777)
    base = pack(symlink("out", outside), symlink("up", "../" * 20), entry("file", b"old"))
    add(each_images, Image(base), "base")
    below = layer_of(each_images, "base")
    before = [path.lstat().st_ctime_ns for path in [below, below / "file", outside / "victim"]]
    attack = pack(
        *(whiteout("out/victim"), opaque("out"), opaque(f"up{outside}")),
        *(entry("out/victim", b"evil"), entry(f"up{outside}/new")),
        *(hard_link("second", "file"), entry("up/file", b"new")),
    )
    add(each_images, Image(base, attack))
    for complaint, last in [
        ("not in the archive", hard_link("link", "out/victim")),
        ("names no file", entry(".wh...")),
        ("as a folder", entry("file/inside")),
    ]:
        layout = each_images.folder(Image(base, pack(last)).files())
        assert complaint in each_images("image", "import", layout, "bad", status=125).stderr
    assert before == [p.lstat().st_ctime_ns for p in [below, below / "file", outside / "victim"]]
    assert os.listdir(outside) == ["victim"]


@needs_root
def test_the_unpacker_holds_nothing_but_its_layer(each_images):
    def children(pid):
        return Path(f"/proc/{pid}/task/{pid}/children").read_text().split()

    data = pack(entry("first"), entry("second", NOISE * 3))
    options = {"stdin": subprocess.PIPE, "env": {"SECRET": "hunter2"}}
    with each_images.popen("image", "import", "-", "test", **options) as process:
        process.stdin.write(data[:600_000])
        process.stdin.flush()
        wait_until(lambda: list(each_images.home.glob("work/*/*/second")))
        [unpacker] = [Path("/proc", pid) for pid in children(process.pid)]
        assert os.listdir(unpacker / "root") == []
        assert b"hunter2" in Path(f"/proc/{process.pid}/environ").read_bytes()
        assert b"hunter2" not in (unpacker / "environ").read_bytes()
        status = dict(re.findall(r"(\w+):\s+(\S+)", (unpacker / "status").read_text()))
        assert (status["Seccomp"], status["CapPrm"]) == ("2", "000000008000001b")
        folders = [fd for fd in (unpacker / "fd").iterdir() if stat.S_ISDIR(fd.stat().st_mode)]
        assert {tuple(sorted(os.listdir(f"{fd}/../.."))) for fd in folders} == {("first", "second")}
        process.communicate(data[600_000:])
    assert process.returncode == 0


def test_a_forged_layout_is_refused(images):
    def changed(image, descriptor, content):
        image.blobs[descriptor["digest"]] = content
        return archive(image.files())

    layer, other = pack(entry("a")), pack(entry("b"))
    image = Image(layer)
    assert "forged" in refused(images, changed(image, image.layers[0], layer))
    image = Image(layer)
    assert "forged" in refused(images, changed(image, image.config, b"{}"))
    lying = Image(layer, rootfs={"diff_ids": [digest(other)]})
    assert "forged" in refused(images, archive(lying.files()))
    climbing = Image(layer)
    climbing.layers[0]["digest"] = "sha256:../../../etc/passwd"
    assert "no SHA-256 digest" in refused(images, archive(climbing.seal().files()))
    assert "is not a list" in refused(images, archive(Image(layer, config={"Env": 1}).files()))
    assert "not for Linux" in refused(images, archive(Image(layer, os="windows").files()))


def test_entries_of_unknown_types_in_an_index_are_passed_over(images):
    image = Image(pack(entry("a")))
    stranger = image.add("application/vnd.example+xml", b"<notes/>")
    top = image.add(INDEX, {"schemaVersion": 2, "manifests": [stranger, image.top]})
    index = json.dumps({"schemaVersion": 2, "manifests": [stranger, top]})
    images("image", "import", images.folder(image.files() | {"index.json": index}), "test")
    assert os.listdir(layer_of(images, "test")) == ["a"]


def test_documents_that_other_tools_would_read_otherwise_are_refused(images):
    layer = pack(entry("a"))
    odd = Image(layer, rootfs={"type": "other", "diff_ids": [digest(layer)]})
    assert "'other'" in refused(images, archive(odd.files()))
    both = Image(layer)
    manifest = json.loads(both.blobs[both.top["digest"]])
    both.top = both.add(INDEX, manifest | {"manifests": [both.top]})
    assert "both an index and a manifest" in refused(images, archive(both.files()))


def test_a_saved_archive_reads_no_file_outside(images):
    layer = pack(entry("a"))
    outside = images.folder({"layer.tar": layer}) / "layer.tar"
    config = entry("config.json", json.dumps({"rootfs": {"diff_ids": [digest(layer)]}}).encode())

    def saved(path, *more):
        manifest = json.dumps([{"Config": "config.json", "Layers": [str(path)]}]).encode()
        return pack(config, entry("manifest.json", manifest), *more)

    for data in [
        saved(outside),
        saved(f"{'../' * 20}{outside}"),
        saved("l", symlink("l", outside)),
    ]:
        assert "cannot read its file" in refused(images, data)
    assert "cannot read its file" in refused(images, saved("l", entry("l", type=tarfile.FIFOTYPE)))
    load(images, saved("l", symlink("l", "/real"), entry("real", layer)))


def test_limits_count_all_layers_together(images):
    layers = [pack(entry(name, bytes(2 << 20))) for name in "abc"]
    data = archive(Image(*layers).files())
    assert "--max-size" in refused(images, data, "--max-size", "5m")
    load(images, data, "test", "--max-size", "7m")


def test_the_size_limit_counts_what_is_not_content_in_all_layers(images):
    layers = [pack(entry(name)) + bytes(2 << 20) for name in "abc"]
    data = archive(Image(*layers).files())
    assert "--max-size" in refused(images, data, "--max-size", "5m")
    load(images, data, "test", "--max-size", "7m")


def test_skopeo_and_hutch_read_each_others_archives(each_images):
    config = {"Env": ["A=b"], "Cmd": ["/bin/sh"], "User": "7", "Labels": {"k": "v"}}
    odd = ["caf\u00e9", os.fsdecode(b"latin\xe9"), "n" * 255]
    layers = pack(*shell_entries(), entry("gone")), pack(whiteout("gone"), *map(entry, odd))
    image = Image(*layers, config=config)
    load(each_images, archive(image.files(), uid=1000, mode=0o600), "example.org/a:1")
    files = each_images.folder()
    each_images("image", "export", "example.org/a:1", files / "ours")
    for number, kind in enumerate(["oci-archive", "docker-archive"]):
        read = json.loads(skopeo("inspect", "--config", f"{kind}:{files}/ours"))
        assert read["config"] == config
        skopeo("copy", "-q", f"{kind}:{files}/ours", f"{kind}:{files}/{number}:b:1")
        data = gzip.compress((files / str(number)).read_bytes(), 1)
        each_images("image", "import", "-", kind, input=data, text=False)
        script = "for f in /gone /caf* /latin* /nn*; do [ -e $f ] && echo y; done"
        ran = each_images("run", "--image", kind, "-u", "0", "--", "/bin/sh", "-c", script)
        assert ran.stdout == "y\n" * 3


def test_of_several_saved_images_the_name_chooses(images):
    files, listed = {}, []
    for name in ["one", "two"]:
        image = Image(pack(entry(name)))
        paths = [f"blobs/sha256/{part['digest'][7:]}" for part in [image.config, *image.layers]]
        listed.append({"Config": paths[0], "Layers": paths[1:], "RepoTags": [f"{name}:latest"]})
        files |= image.files()
    data = archive(files | {"manifest.json": json.dumps(listed).encode()})
    assert "one:latest two:latest" in refused(images, data)
    load(images, data, "two")
    assert os.listdir(layer_of(images, "two")) == ["two"]


@needs_root
def test_a_store_on_an_overlay_takes_whiteouts(images):
    parts = images.folder({"lower/a": "", "upper/a": "", "work/a": "", "merged/a": ""})
    options = f"lowerdir={parts}/lower,upperdir={parts}/upper,workdir={parts}/work"
    subprocess.run(["mount", "-t", "overlay", "-o", options, "none", parts / "merged"], check=True)
    try:
        images.home = parts / "merged/store"
        images.env["HUTCH_HOME"] = str(images.home)
        add(images, Image(pack(entry("d/a"), entry("d/b")), pack(whiteout("d/a"))))
        assert set(tree_in_sandbox(images, "test")) == {"d", "d/b"}
    finally:
        subprocess.run(["umount", "--lazy", parts / "merged"], check=True)


def test_a_failed_export_leaves_the_old_file(images):
    load(images, pack(entry(".wh.a")))
    files = images.folder({"out.tar": "old"})
    assert "deletion" in images("image", "export", "test", files / "out.tar", status=125).stderr
    assert "this machine" in images("image", "export", "host", files / "new", status=125).stderr
    assert [(path.name, path.read_text()) for path in files.iterdir()] == [("out.tar", "old")]


def test_a_tag_is_a_second_name_and_dockers_spellings_are_one(images):
    add(images, Image(pack(*shell_entries())), "docker.io/library/first:latest")
    images("image", "tag", "first", "index.docker.io/me/second:1")
    assert names(images) == ["first", "me/second:1", "host"]
    box = images.start("--image", "docker.io/me/second:1")
    images("image", "rm", "first:latest")
    assert box.name in images("image", "rm", "me/second:1", status=125).stderr
    assert "no image" in images("image", "tag", "first", "third", status=125).stderr
    assert "built in" in images("image", "tag", "me/second:1", "host", status=125).stderr
