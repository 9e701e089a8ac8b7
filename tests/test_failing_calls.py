"""A call that fails is not taken for one that found nothing. The soak found each of these."""

import pytest
from tarballs import entry, pack, shell_entries


@pytest.fixture
def fresh(caller):
    return caller("single", debian=False).with_empty_store()


def failing(hutch, calls, path, *words, **options):
    """Runs hutch, in which each of those calls on that path gives EIO."""
    strace = ["strace", "-fqq", "-o", "/dev/null", "-P", path, f"--inject={calls}:error=EIO"]
    env = {"ASAN_OPTIONS": "detect_leaks=0"}  # which takes ptrace for itself
    return hutch.host(*strace, hutch.program, *words, env=env, status=125, **options).stderr


def test_images_that_cannot_be_listed_keep_their_layers(fresh):
    for name in ("kept", "removed"):
        fresh("image", "import", "-", name, input=pack(entry(name)), text=False)
    assert "cannot list" in failing(fresh, "getdents64", fresh.home / "images", "image", "prune")
    assert len(list(fresh.home.glob("layers/*/*"))) == 2


@pytest.mark.parametrize("stream", ["stdin", "stdout"])
def test_bytes_that_a_disk_loses_are_an_error(fresh, stream):
    path = fresh.folder({"file": "text"}) / "file"
    call, mode = ("read", "rb") if stream == "stdin" else ("write", "wb")
    with path.open(mode) as file:
        words = ["run", "--image=host", "sh", "-c", "cat; echo more"]
        errors = failing(fresh, f"{call},splice,sendfile", path, *words, **{stream: file})
    assert f"cannot {call} the command's" in errors


def test_a_passwd_that_cannot_be_read_does_not_give_group_0(fresh):
    users = entry("etc/passwd", b"app:x:7:8::/:/bin/sh\n", mode=0o644)
    fresh("image", "import", "-", "users", input=pack(*shell_entries(), users), text=False)
    words = [
        "run",
        "--image=users",
        "--user=7",
        "sh",
        "-c",
        "read map </proc/self/gid_map; echo $map",
    ]
    assert fresh(*words).stdout.split()[0] == "8"
    assert "cannot read the sandbox's" in failing(fresh, "openat2", "/etc/passwd", *words)


def test_no_sandbox_starts_unless_hutchs_own_files_can_be_found_to_guard_them(fresh):
    prefix = fresh.program.parents[1]
    words = ["run", "--image=host", "-v", f"{prefix}:/prefix", "true"]
    fresh(*words)
    assert "to protect it" in failing(fresh, "/readlink", prefix / "share/hutch", *words)


def test_a_fork_does_not_share_a_volume_that_it_could_not_look_at(fresh):
    volume = fresh.folder()
    parent, child = fresh.start("--image=host", "-v", f"{volume}:/work").name, fresh.new_name()
    # Without -f, since strace would stay with the child's supervisor.
    strace = ["strace", "-o", "/dev/null", "-P", volume, "--inject=/stat:error=EIO"]
    env = {"ASAN_OPTIONS": "detect_leaks=0"}
    fresh.host(*strace, fresh.program, "fork", parent, "--name", child, env=env)
    for name in (parent, child):
        fresh("exec", name, "touch", f"/work/{name}")
    assert [path.name for path in volume.iterdir()] == [parent]
