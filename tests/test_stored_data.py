"""What the store holds stays whole: through removals that fail, races, damage and odd trees."""

import contextlib
import fcntl
import json
import os
import subprocess
from pathlib import Path

import pytest
from harness import wait_until
from image_kit import Image
from tarballs import entry, pack, shell_entries
from test_image_layers import add, needs_root, shell
from test_images import images, layer_of, load, names

__all__ = ["images"]
pytest_plugins = ["build_kit"]


@contextlib.contextmanager
def mounted(target, *options):
    subprocess.run(["mount", *options, "none", target], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", target], check=True)


def baked(hutch):
    """Makes the store the lower layer of an overlay, as if it came with a container's image."""
    parts = hutch.folder({"upper/.keep": "", "work/.keep": ""})
    top = hutch.home.parent
    options = f"lowerdir={top},upperdir={parts}/upper,workdir={parts}/work,redirect_dir=off"
    return mounted(top, "-t", "overlay", "-o", options)


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


@needs_root
@pytest.mark.parametrize("form", ["layer", "root"])
def test_a_layer_that_is_half_removed_in_a_baked_store_is_not_used_again(images, form):
    paths = [f"{top}/{name}" for top in "abcdefgh" for name in "xy"]
    data = pack(*map(entry, paths))

    def store(status=0):
        source = images.folder(Image(data).files() if form == "layer" else {"root.tar": data})
        source /= "" if form == "layer" else "root.tar"
        return images("image", "import", source, "test", status=status).stderr

    store()
    layer = layer_of(images, "test")
    with baked(images):
        with mounted(layer / os.listdir(layer)[-1], "-t", "tmpfs"):
            assert "mounted" in images("image", "rm", "test", status=125).stderr
            assert "half removed" in store(status=125)
        store()
        assert files_in(layer) == paths
        assert os.listdir(layer.parent) == [layer.name]


@needs_root
def test_deep_layers_and_cache_mounts_of_a_baked_store_can_be_removed(build):
    hutch = build.hutch
    build("FROM base\nRUN --mount=type=cache,target=/c touch /c/file\n")
    load(hutch, pack(entry("d/" * 40 + "file")))
    layer = layer_of(hutch, "test")
    with baked(hutch):
        hutch("image", "rm", "test")
        hutch("image", "prune")
        assert not layer.exists()
        assert os.listdir(hutch.home / "cache") == []


@needs_root
def test_a_flat_copy_that_was_cut_short_is_no_part_of_a_snapshot(images):
    load(images, pack(*shell_entries(), entry("note", b"whole\n")))
    with baked(images):
        name = images.start("--image", "test").name
        images("stop", name)
        folder = images.home / "sandboxes" / name
        (folder / "upper.work/flat").unlink()
        (folder / "upper/note").write_text("who")
        images("snapshot", name, "copy")
        assert shell(images, "read line </note; echo $line", "copy") == "whole\n"
        images("rm", name)


def test_prune_spares_an_image_that_has_taken_a_pulled_ones_name_meanwhile(images):
    add(images, Image(pack(entry("a", b"text"))))
    images("image", "prune")
    path = images.home / "images/test.json"
    own = path.read_text()
    path.write_text(json.dumps(json.loads(own) | {"pulled": True}))
    lock = os.open(path.parent, os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_SH)
    with images.popen("image", "prune", "--max-size", "0", stdout=subprocess.DEVNULL) as prune:
        waiting = ["->", "FLOCK", "ADVISORY", "WRITE", str(prune.pid)]
        locks = Path("/proc/locks")
        wait_until(lambda: waiting in (row.split()[1:6] for row in locks.read_text().split("\n")))
        path.write_text(own)
        os.close(lock)
    assert (prune.returncode, names(images)) == (0, ["test", "host"])


def test_another_images_damaged_record_fails_no_snapshot_or_restore(build):
    hutch = build.hutch
    box = hutch.start("--image", "base")
    (hutch.home / "images/other.json").write_text("{")
    hutch("snapshot", box.name, "copy")
    assert hutch.json("restore", box.name, "copy")["state"] == "running"
    (hutch.home / "images/other.json").unlink()


def test_a_config_that_would_make_a_record_unreadable_is_refused(images):
    layers = [pack(entry(f"{number}")) for number in range(20)]
    layout = images.folder(Image(*layers, config={"Cmd": [""] * 199_965}).files())
    assert "values" in images("image", "import", layout, "test", status=125).stderr


def test_an_image_that_exposes_every_port_can_be_stored_run_and_copied(images):
    ports = {f"{port}/udp": {} for port in range(1, 65536)}
    add(images, Image(pack(*shell_entries()), config={"ExposedPorts": ports}))
    images("snapshot", images.start("--image", "test").name, "copy")
    assert shell(images, "echo ran", "copy") == "ran\n"


def test_a_failed_fork_leaves_no_layer(build):
    hutch = build.hutch
    source = hutch.folder()
    box = hutch.start("--image", "base", "-v", f"{source}:/work")
    source.rmdir()
    hutch("fork", box.name, status=125)
    assert len(os.listdir(hutch.home / "layers")) == 1


def test_a_snapshot_measures_a_tree_of_any_depth(build):
    hutch = build.hutch
    name = hutch.start("--image", "base").name
    hutch("stop", name)
    script = """import os
for depth in range(120):
    for name in "abc":
        with open(f"{name}{depth}", "w") as file:
            file.write("1")
    os.mkdir("d" * 100)
    os.chdir("d" * 100)
"""
    hutch.host("/usr/bin/python3", "-c", script, cwd=hutch.home / "sandboxes" / name / "upper")
    assert hutch.json("snapshot", name, "deep")["bytes"] == 360
    hutch("rm", name)
    hutch("image", "rm", "deep")


def test_a_snapshot_keeps_attributes_that_overlayfs_escaped_and_fails_for_a_full_disk(build):
    hutch = build.hutch
    name = hutch.start("--image", "base").name
    hutch("stop", name)
    upper = hutch.home / "sandboxes" / name / "upper"
    hutch.host("touch", upper / "file")
    for key in ["user.overlay.origin", "user.overlay.overlay.own"]:
        os.setxattr(upper / "file", key, b"1")
    full = ["strace", "-f", "-e", "trace=fsetxattr", "-e", "inject=fsetxattr:error=ENOSPC"]
    options = {"env": {"ASAN_OPTIONS": "detect_leaks=0"}, "status": 125}
    refusal = hutch.host(*full, hutch.program, "snapshot", name, "made", **options).stderr
    assert "cannot copy /file: No space" in refusal
    hutch("snapshot", name, "made")
    layer = hutch.home / "layers" / build.record()["layers"][-1]
    assert os.listxattr(layer / "file") == ["user.overlay.overlay.own"]


def test_an_export_over_a_private_file_stays_private(images):
    load(images, pack(entry("a")))
    archive = images.folder({"out.tar": "old"}) / "out.tar"
    archive.chmod(0o600)
    images("image", "export", "test", archive, umask=0o022)
    assert (archive.stat().st_mode & 0o777, archive.stat().st_size > 3) == (0o600, True)
