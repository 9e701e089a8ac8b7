"""What a sandbox sees on disk: its root, volumes, tmpfs, devices, and the image `host`."""

import io
import os
import stat
import tarfile

import pytest


def sh(hutch, script, *options, **checks):
    return hutch("run", *options, "--", "sh", "-ec", script, **checks)


def busybox_image(hutch, links):
    """A store whose image "tiny" holds busybox and the given symbolic links."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.add(os.path.realpath("/bin/busybox"), "bin/sh")
        for name, target in links.items():
            link = tarfile.TarInfo(name)
            link.type, link.linkname = tarfile.SYMTYPE, str(target)
            tar.addfile(link)
    store = hutch.with_empty_store()
    store("image", "import", "-", "tiny", input=archive.getvalue(), text=False)
    return store


def test_writes_stay_in_one_sandbox(each_hutch):
    sh(each_hutch, "touch /mine /tmp/mine /dev/shm/mine; rm /usr/bin/ls")
    assert sh(each_hutch, "ls -A /tmp /dev/shm; test ! -e /mine").stdout == "/dev/shm:\n\n/tmp:\n"


def test_dev_holds_only_the_harmless_devices(each_hutch):
    expected = "fd full null ptmx pts random shm stderr stdin stdout tty urandom zero"
    assert sh(each_hutch, "ls /dev").stdout.split() == expected.split()


def test_hosts_hostname_and_loopback_work(each_hutch):
    script = (
        "import socket; s = socket.create_server((socket.gethostname(), 80)); "
        "socket.create_connection(('alpha', 80)); print(open('/etc/hostname').read(), end='')"
    )
    done = each_hutch("run", "--hostname", "alpha", "-u", "nobody", "python3", "-c", script)
    assert done.stdout == "alpha\n"


def test_a_removed_folder_of_the_image_comes_back_empty(each_hutch):
    assert sh(each_hutch, "rm -r /etc/ssl; mkdir /etc/ssl; ls -A /etc/ssl").stdout == ""


def test_a_folder_of_the_image_can_be_moved_with_mv(hutch):
    rename = 'python3 -c \'import os; os.rename("/etc/ssl", "/etc/moved")\''
    assert "cross-device" in sh(hutch, rename, status=1).stderr
    sh(hutch, f"mv /etc/ssl /etc/x; mv /etc/x /etc/ssl; {rename}; test -d /etc/moved/certs")


@pytest.mark.parametrize(
    ("mode", "status", "content"), [("rw", 0, "new\n"), ("ro", 2, "old"), ("overlay", 0, "old")]
)
def test_a_volume_is_written_as_its_mode_says(each_hutch, mode, status, content):
    source = each_hutch.folder({"odd, na\\me/file": "old"}) / "odd, na\\me"
    done = sh(
        each_hutch,
        "cat /a/b/file; echo new >/a/b/file",
        "-v",
        f"{source}:/a/b:{mode}",
        status=status,
    )
    assert (done.stdout, (source / "file").read_text()) == ("old", content)


def test_git_works_in_a_volume_and_new_files_are_the_callers(each_hutch):
    source = each_hutch.folder()
    each_hutch.host("git", "init", "-q", source)
    sh(each_hutch, "git status; touch new", "-v", f"{source}:/w", "-w", "/w")
    sh(each_hutch, "git status", "-v", f"{source}:/w", "-w", "/w", "-u", "nobody")
    assert (source / "new").stat().st_uid == each_hutch.uid


def test_a_single_file_and_nested_volumes_mount_in_any_order(hutch):
    source = hutch.folder({"outer/a": "1", "inner/b": "2", "hosts": "3"})
    options = [
        "-v",
        f"{source}/inner:/v/in",
        "-v",
        f"{source}/outer:/v",
        "-v",
        f"{source}/hosts:/etc/hosts:ro",
    ]
    assert sh(hutch, "cat /v/a /v/in/b /etc/hosts", *options).stdout == "123"


def test_a_read_only_volume_is_so_all_the_way_down(hutch):
    source = hutch.folder()
    mount = 'mount -t tmpfs -o nosuid,nodev,noexec,mode=777 none "$1"'
    script = f'{mount}; mkdir "$1/sub"; set -- "$1/sub" "$@"; {mount}; shift 2; exec "$@"'
    in_namespace = [
        "unshare",
        "--map-current-user",
        "--keep-caps",
        "--mount",
        "sh",
        "-ec",
        script,
        "-",
        source,
    ]
    for mode, status in [("rw", 0), ("ro", 1)]:
        run = [hutch.program, "run", "-v", f"{source}:/v:{mode}", "touch", "/v/sub/file"]
        done = hutch.host(*in_namespace, *run, status=status)
    assert "Read-only" in done.stderr


def test_the_store_is_covered_in_a_volume_that_contains_it(each_hutch):
    store = each_hutch.with_empty_store()
    for mode in ("rw", "overlay"):
        options = ["--image", "host", "-v", f"{store.home.parent}:/v:{mode}"]
        assert sh(store, "ls -A /v /v/store", *options).stdout == "/v:\nstore\n\n/v/store:\n"
    assert list(store.home.iterdir())
    refused = sh(store, "true", "--image", "host", "-v", f"{store.home}/sandboxes:/v", status=125)
    assert "store" in refused.stderr


def refusals(hutch, acts, *options, **more):
    """The acts that fail, of some that are tried in one sandbox."""
    script = "".join(f"{act} || echo '{act}'\n" for act in acts)
    return sh(hutch, script, "--image", "host", "-w", "/v", *options, **more).stdout.splitlines()


def test_the_way_to_the_store_cannot_be_moved(each_hutch):
    project = each_hutch.folder({"a/b/file": "", "other/b/file": ""})
    each_hutch.host("sh", "-ec", "ln -s a/b link; ln -s other/b link2", cwd=project)
    store = each_hutch.with_empty_store()
    store.env["HUTCH_HOME"] = "link/store"
    guarded = ["mv a/b/store a/b/old", "mv a/b a/c", "mv a old", "rm link", "ln -sfn other link"]
    free = ["mv other/b other/c", "mv other old2", "rm link2", "touch link/new", "mv a/b/file ."]
    assert refusals(store, guarded + free, "-v", ".:/v", cwd=project) == guarded
    assert (project / "a/b/new").stat().st_uid == each_hutch.uid
    # For a hutch with another store, they are folders like any other.
    assert refusals(each_hutch, guarded, "-v", f"{project}:/v") == []


def test_a_mount_on_the_way_to_the_store_stays_in_view(hutch):
    project = hutch.folder({"a/sub/hidden": ""})
    script = 'mount -t tmpfs none a/sub; touch a/sub/seen; exec "$@"'
    in_namespace = ["unshare", "--map-current-user", "--keep-caps", "--mount", "sh", "-ec", script]
    run = [hutch.program, "run", "--image", "host", "-v", ".:/v", "ls", "/v/a/sub"]
    done = hutch.host(*in_namespace, "-", *run, cwd=project, env={"HUTCH_HOME": "a/store"})
    assert done.stdout == "seen\n"


def test_hutchs_own_files_cannot_be_changed_through_a_volume(each_hutch):
    project = each_hutch.folder()
    each_hutch.host("cp", "-r", each_hutch.program.parent.parent, project / "venv")
    inner = each_hutch.with_empty_store()
    inner.program = project / "venv/bin/hutch"
    guarded = [
        "touch venv/bin/hutch",
        "rm venv/bin/hutch",
        "echo >>venv/libexec/hutch/hutch-diff",
        "touch venv/share/hutch/new",
        "mv venv/libexec/hutch venv/libexec/old",
        "mv venv/share venv/old",
        "mv venv old",
    ]
    free = ["touch venv/bin/python venv/share/new"]
    assert refusals(inner, guarded + free, "-v", f"{project}:/v") == guarded
    for source in ("bin/hutch", "libexec/hutch", "libexec/hutch/hutch-diff"):
        options = ["-v", f"{project}/venv/{source}:/own"]
        assert refusals(inner, ["touch /own"], *options) == ["touch /own"]
        assert refusals(each_hutch, ["touch /own"], *options) == []
    # For a hutch that is installed elsewhere, they are files like any other.
    assert refusals(each_hutch, guarded, "-v", f"{project}:/v") == []


@pytest.mark.parametrize("flags", ["noatime", "strictatime", "relatime,nodiratime"])
def test_a_sandbox_starts_however_proc_and_sys_record_times(caller, flags):
    hutch = caller("root", debian=False)
    remount = f"for m in /proc /sys; do mount -o remount,bind,{flags} $m; done"
    in_namespace = ["unshare", "--mount", "--propagation", "private", "sh", "-ec"]
    run = [hutch.program, "run", "--image", "host", "cat", "/proc/self/mounts"]
    mounts = hutch.host(*in_namespace, f'{remount}; exec "$@"', "-", *run).stdout.splitlines()
    options = {line.split()[1]: line.split()[3].split(",") for line in mounts}
    for path in ("/proc", "/sys"):
        assert {o for o in options[path] if "atime" in o} == set(flags.split(",")) - {"strictatime"}


def test_a_suggestion_names_every_near_choice_and_reads_well(hutch):
    assert "did you mean rw or ro?" in sh(hutch, "true", "-v", ".:/x:r0", status=125).stderr
    message = sh(hutch, "true", "--volme", ".:/x", status=125).stderr
    assert "did you mean --volume? " in message


def test_links_in_an_image_lead_no_mount_or_write_outside(each_hutch):
    outside = each_hutch.folder({"resolv.conf": "untouched"})
    volume = each_hutch.folder({"file": "in the volume"})
    links = {"etc/resolv.conf": outside / "resolv.conf", "etc/hosts": "/dangling", "proc": outside}
    store = busybox_image(
        each_hutch, links | {"data": "../../../../bin", "p": "/proc/sys", "top": "/"}
    )
    options = ["--image", "tiny", "-v", f"{volume}:/data/v"]
    done = sh(store, "cat /etc/resolv.conf /bin/v/file; test -e /proc/1", *options)
    assert done.stdout == "# This sandbox has no network.\nin the volume"
    assert [(p.name, p.read_text()) for p in outside.iterdir()] == [("resolv.conf", "untouched")]
    for target in ("/p", "/top"):
        refused = sh(store, "true", "--image", "tiny", "-v", f"{volume}:{target}", status=125)
        assert "leads to" in refused.stderr


def test_a_read_only_root_leaves_tmp_and_tmpfs_writable(each_hutch):
    script = "touch /tmp/a /scratch/a; ! touch /a /etc/hosts; df --output=size /scratch /dev/shm"
    done = sh(each_hutch, script, "--read-only", "--tmpfs", "/scratch:size=2m", "--shm-size", "3m")
    assert done.stdout.split()[1:] == ["2048", "3072"]
    assert done.stderr.count("Read-only") == 2


def test_a_device_is_usable_only_when_it_is_given_as_one(hutch):
    assert sh(hutch, "head -c 2 /dev/mine", "--device", "/dev/zero:/dev/mine").stdout == "\0\0"
    assert (
        "denied" in sh(hutch, "head -c 2 /dev/mine", "-v", "/dev/zero:/dev/mine", status=1).stderr
    )


def test_the_host_image_has_programs_and_no_homes_or_secrets(each_hutch):
    script = "python3 -c 'import ssl'; ls -A /home /root /run; touch /etc/x /var/x; ls /etc"
    done = sh(each_hutch, script, "--image", "host")
    assert done.stdout.startswith("/home:\n\n/root:\n\n/run:\n")
    assert not {"shadow", "ssh", "sudoers", "machine-id"} & set(done.stdout.split())
    assert not os.path.exists("/etc/x")
    assert "Read-only" in sh(each_hutch, "touch /usr/x", "--image", "host", status=1).stderr


def test_a_source_that_a_sandbox_swapped_for_a_link_is_refused_on_resume(each_hutch):
    secret = each_hutch.folder({"key": "secret"})
    outer = each_hutch.folder({"up/inner/key": "plain"})
    box = each_hutch.start("-v", f"{outer}:/outer", "-v", f"{outer}/up/inner:/inner:ro")
    box.out(f"mv /outer/up /outer/old; mkdir /outer/up; ln -s {secret} /outer/up/inner")
    assert (outer / "up/inner/key").read_text() == "secret"
    each_hutch("stop", box.name)
    assert "through a link" in each_hutch("resume", box.name, status=125).stderr


@pytest.mark.parametrize("mode", ["rw", "ro", "overlay"])
def test_a_link_that_its_own_volume_hides_leaves_no_store_uncovered(hutch, mode):
    store = busybox_image(hutch, {"x/y/any": ".", "plain": "/x", "hidden": "/x/y/.."})

    def listing(target, **checks):
        volume = f"{store.home.parent}:{target}:{mode}"
        return sh(store, "ls -A /x/store", "--image", "tiny", "-v", volume, **checks)

    assert listing("/plain").stdout == ""
    assert "leads elsewhere" in listing("/hidden", status=125).stderr


def test_a_link_that_its_own_volume_changes_leads_no_read_only_mount_astray(hutch):
    project = hutch.folder({"guarded/file": ""})
    (project / "link").symlink_to("/tmp")
    store = busybox_image(hutch, {"x/link": ".", "w": "/x/link"})
    options = ["--image", "tiny", "-v", f"{project}:/w", "-v", f"{project}/guarded:/w/guarded:ro"]
    assert "leads elsewhere" in sh(store, "rm /x/guarded/file", *options, status=125).stderr


def test_a_link_in_an_image_leads_none_of_hutchs_own_mounts_into_proc(hutch):
    store = busybox_image(hutch, {"etc/apt/apt.conf.d/80hutch-network": "/proc/1/stat"})
    options = ["--image", "tiny", "--allow-host", "allowed.test"]
    assert sh(store, "cat /proc/1/stat", *options).stdout.startswith("1 (hutch-init)")


def test_a_link_that_a_sandbox_left_leads_none_of_hutchs_own_mounts_into_proc(hutch):
    box = hutch.start("--image", "host")
    hutch("stop", box.name)
    # A command can do this where it may nest, or where its root is a flat copy.
    etc = hutch.home / "sandboxes" / box.name / "upper/etc"
    hutch.host("sh", "-ec", f"mkdir -p {etc}; ln -s /proc/1/stat {etc}/hosts")
    assert "leads to /, /proc" in hutch("resume", box.name, status=125).stderr


def test_a_folder_that_a_sandbox_closed_does_not_leave_hutch_unguarded_on_resume(hutch):
    project = hutch.folder()
    hutch.host("cp", "-r", hutch.program.parent.parent, project / "venv")
    inner = hutch.with_empty_store()
    inner.program = project / "venv/bin/hutch"
    box = inner.start("--image", "host", "-v", f"{project}:/v")
    box.out("chmod 0 /v/venv/share")
    inner("stop", box.name)
    refused = inner("resume", box.name, status=None)
    (project / "venv/share").chmod(0o755)
    assert (refused.returncode, "to protect it" in refused.stderr) == (125, True)
    inner("resume", box.name)


def test_a_store_behind_a_folder_that_only_init_cannot_pass_is_not_left_uncovered(caller):
    store = caller("root", debian=False).with_empty_store()
    volume = store.folder({"closed/file": ""})
    store.env["HUTCH_HOME"] = f"{volume}/closed/store"
    (volume / "closed").chmod(0o750)

    def listing(group, **checks):
        os.chown(volume / "closed", 100000, group)
        run = [store.program, "run", "--image", "host", "-u", "0:50", "-v", f"{volume}:/v:ro"]
        return store.host("setpriv", f"--groups={group}", *run, "ls", "/v/closed/store", **checks)

    assert "denied" in listing(100000, status=2).stderr
    assert "cannot hide the store" in listing(50, status=125).stderr


def test_the_store_is_covered_in_the_host_image(hutch):
    folder = hutch.folder({"beside": ""})
    script = f'mount --bind {folder} /usr/local; exec "$@"'
    in_namespace = ["unshare", "--map-current-user", "--keep-caps", "--mount", "sh", "-ec", script]
    run = [hutch.program, "run", "--image", "host", "find", "/usr/local", "-mindepth", "1"]
    done = hutch.host(*in_namespace, "-", *run, env={"HUTCH_HOME": "/usr/local/store"})
    assert sorted(done.stdout.split()) == ["/usr/local/beside", "/usr/local/store"]
    assert list((folder / "store").iterdir())


def test_a_link_that_a_later_volume_changes_leads_no_read_only_mount_astray(hutch):
    project = hutch.folder({"guarded/file": ""})
    cache = hutch.folder({"pip/file": ""})
    (project / "cache").symlink_to("/l")
    (cache / "pip/cache").symlink_to("/l")
    store = busybox_image(hutch, {"x/any": ".", "l/pip": "/x", "w": "/l/pip"})
    options = ["--image", "tiny", "-v", f"{project}:/w", "-v", f"{project}/guarded:/w/guarded:ro"]
    remove = "rm /x/guarded/file"
    assert "Read-only" in sh(store, remove, *options, status=1).stderr
    refused = sh(store, remove, *options, "-v", f"{cache}:/w/cache", status=125)
    assert "leads elsewhere" in refused.stderr


def test_volumes_within_volumes_follow_the_links_that_images_have(hutch):
    project = hutch.folder({"guarded/file": "text"})
    store = busybox_image(hutch, {"run/any": ".", "var/run": "../run"})
    options = ["--image", "tiny", "-v", f"{project}:/var/run/p:overlay", "--tmpfs", "/var/run/p/a"]
    options += ["-v", f"{project}/guarded:/var/run/p/b:ro"]
    assert sh(store, "cat /run/p/b/file", *options).stdout == "text"


@pytest.mark.parametrize("name", ["proc", "dev", "sys"])
def test_a_link_that_a_sandbox_left_for_a_system_folder_is_refused_on_resume(hutch, name):
    """A volume could turn it, and give the supervisor other processes to watch and to kill."""
    box = hutch.start("--image", "host", "--policy", "nested")
    # A namespace without the mount, from which the old root is still in reach.
    script = (
        "import ctypes, os; libc = ctypes.CDLL(None); old = os.open('/', os.O_PATH); "
        "assert libc.unshare(0x10020000) == 0; "  # CLONE_NEWUSER | CLONE_NEWNS
        "assert libc.mount(b'/usr', b'/mnt', None, 0x5000, None) == 0; "  # MS_BIND | MS_REC
        "assert libc.pivot_root(b'/mnt', b'/mnt') == 0 and libc.umount2(b'/', 2) == 0; "
        f"os.fchdir(old); os.rmdir('{name}'); os.symlink('mnt', '{name}')"
    )
    box.out(f'python3 -c "{script}"')
    hutch("stop", box.name)
    assert f"/{name} has become a link" in hutch("resume", box.name, status=125).stderr


def test_a_device_that_was_swapped_for_a_link_is_refused_on_resume(caller):
    hutch = caller("root", debian=False)
    node = hutch.folder() / "node"
    os.mknod(node, stat.S_IFCHR | 0o666, os.stat("/dev/null").st_rdev)
    box = hutch.start("--image", "host", "--device", f"{node}:/dev/given")
    hutch("stop", box.name)
    node.unlink()
    node.symlink_to("/dev/zero")
    assert "now leads through a link" in hutch("resume", box.name, status=125).stderr
