"""Snapshots, forks and restores."""

import json
import os
import signal
import socket
import uuid
from pathlib import Path

import pytest
from container_kit import container  # noqa: F401
from harness import Client, RpcError, wait_until

# Every kind of change that a writable layer can hold.
CHANGES = """
    mkdir -p /new/deep; echo text >/new/deep/file; ln /new/deep/file /new/hard; ln -s deep /new/link
    mkfifo /new/fifo; truncate -s 1G /new/sparse; touch -d @1000 /new/old; chown 33:33 /new/old
    cp /bin/true /new/setuid; chmod 4751 /new/setuid; mkdir -m 0 /new/closed
    python3 -c 'import os; os.setxattr("/new/old", "user.note", b"kept")'
    rm /etc/debian_version; rm -r /etc/default; mkdir /etc/default; touch /etc/default/only
    echo more >>/etc/motd
"""
LISTING = """
    find /new /etc/default /etc/motd -printf '%p %y %m %U:%G %n %l\\n' | sort; ls /etc | md5sum
    cat /new/hard /etc/motd; stat -c '%Y %s' /new/old /new/sparse; du -m /new/sparse
    python3 -c 'import os; print(os.getxattr("/new/old", "user.note"))'
"""
STATE = """
    cd /tmp; plain='a b'; export exported=$'1\\n2'; declare -A map=([k]=v); list=(x 'y z')
    declare -ri fixed=3; bytes=$'\\xff'; IFS=:; shopt -s extglob; set -o pipefail; umask 027
    alias hi='echo hello'; EPOCHS=10; declare -A later; declare -i sum; shopt -s nocasematch; uid=5
    greet() { case $1 in +(a)) echo "hi $1";; esac; }; export -f greet
"""
SHOW_STATE = """
    pwd; declare -p plain exported map list fixed bytes IFS; hi; greet aa
    bash -O extglob -c 'greet a'
    later[a]=1; sum=1+1; declare -p EPOCHS uid later sum
    shopt extglob expand_aliases; set -o | grep pipefail; umask
"""


@pytest.fixture
def snapshot():
    """Takes a snapshot under a new name, and removes it after the test."""
    taken = []

    def take(hutch, box):
        taken.append((hutch, f"snap-{uuid.uuid4().hex[:10]}"))
        hutch("snapshot", box.name, taken[-1][1])
        return taken[-1][1]

    yield take
    for hutch, _ in taken:
        hutch.clean_up()
    for hutch, name in reversed(taken):
        hutch("image", "rm", name)


def fork(hutch, box, *options):
    names = hutch("fork", box.name, *options).stdout.split()
    hutch.names.extend(names)
    return [hutch.attach(name) for name in names]


def layers(hutch, box):
    return json.loads((hutch.home / "sandboxes" / box.name / "sandbox.json").read_text())["layers"]


def test_a_snapshot_and_a_fork_hold_every_kind_of_change(each_hutch, snapshot):
    box = each_hutch.start()
    box.out(CHANGES)
    expected = box.out(LISTING)
    image = snapshot(each_hutch, box)
    [child] = fork(each_hutch, box)
    box.out("echo later >/new/deep/file")
    assert each_hutch.start("--image", image).out(LISTING) == expected
    assert child.out(LISTING) == expected
    assert child.info["parent"] == box.name


def test_a_snapshot_is_of_one_moment(each_hutch, snapshot):
    box = each_hutch.start()
    # With the many files between them, a copy that let the writer run would see a later z than a.
    box.out("mkdir -p /d/m; cd /d; touch a z m/{1..500}")
    box.out("(while :; do echo >>a; echo >>z; done) & until [[ -s z ]]; do :; done")
    copy = each_hutch.start("--image", snapshot(each_hutch, box))
    first, last = map(int, copy.out("stat -c %s /d/a /d/z").split())
    assert first - last in (0, 1)
    wait_until(lambda: int(box.out("stat -c %s z")) > first)


def test_a_child_has_the_state_of_each_shell_but_no_process(hutch, box):
    box.out(STATE)
    box.out("other=1; sleep 600 &", shell="second")
    box.run("(exit 7)")
    [child] = fork(hutch, box)
    assert box.out("echo $?") == "7\n"
    assert child.out(SHOW_STATE, encoding="base64") == box.out(SHOW_STATE, encoding="base64")
    assert child.out("echo $other $HOSTNAME", shell="second") == f"1 {child.name}\n"
    assert child.run("pgrep sleep")["exit_code"] == 1


def test_state_passes_through_a_child_whose_shell_never_ran(hutch, box):
    box.out("twice() { echo $(($1 * 2)); }")
    [grandchild] = fork(hutch, *fork(hutch, box))
    assert grandchild.out("twice 21") == "42\n"


def test_a_busy_shell_passes_on_its_directory_and_exports_and_says_so(hutch, box):
    box.out("cd /tmp; export kept=1; lost=1")
    box.run("read -r line; echo got $line")
    result = box.call("fork", name=hutch.new_name())
    assert "the shell 'main' was busy" in result["notes"][0]
    child = Client(result["children"][0]["socket"])
    assert child.out("echo $PWD $kept ${lost-unset}") == "/tmp 1 unset\n"
    child.close()
    assert box.call("shell.input", text="it\n")["output"].endswith("got it\n")


def test_children_share_one_layer_and_see_none_of_each_others_writes(each_hutch):
    volume, layered = each_hutch.folder({"file": "host"}), each_hutch.folder({"file": "host"})
    box = each_hutch.start("-v", f"{volume}:/rw", "-v", f"{layered}:/layered:overlay")
    box.out("echo -n parent | tee /file /layered/file")
    children = fork(each_hutch, box, "--count", "3", "--name", f"{box.name}-try")
    assert [child.name for child in children] == [f"{box.name}-try-{n}" for n in (1, 2, 3)]
    paths = "/file /layered/file /rw/file"
    for child in children:
        assert layers(each_hutch, child) == layers(each_hutch, children[0])
        assert child.out(f"cat {paths}; echo -n x | tee {paths} >/dev/null") == "parentparenthost"
    assert box.out(f"cat {paths}") == "parentparenthost"

    [sharer] = fork(each_hutch, box, "--share-volumes")
    sharer.out("echo -n shared >/rw/file")
    assert (volume / "file").read_text() == "shared"


def test_a_forks_layer_goes_with_its_last_child(hutch, box):
    first, second = fork(hutch, box, "-n", "2")
    layer = hutch.home / "layers" / layers(hutch, first)[-1]
    hutch("rm", "-f", box.name, first.name)
    assert second.out("echo ok") == "ok\n"
    hutch("rm", "-f", second.name)
    assert not layer.exists()


def test_a_child_gets_a_free_port_for_each_of_its_parents(hutch):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    box = hutch.start("-p", f"{port}:80")
    [child] = fork(hutch, box)
    assert len(child.info["ports"]) == 1
    assert child.info["ports"] != box.info["ports"]


def test_a_sandbox_on_the_image_host_can_be_forked_but_not_snapshotted(each_hutch):
    box = each_hutch.start("--image", "host")
    box.out("echo kept >/root/file; rm /etc/group")
    for child in fork(each_hutch, box, "-n", "2"):
        assert child.out("cat /root/file; test ! -e /etc/group") == "kept\n"
    assert "hutch fork" in each_hutch("snapshot", box.name, "image", status=125).stderr


def test_restore_brings_back_files_and_shells_on_the_same_connection(each_hutch, snapshot):
    volume = each_hutch.folder()
    box = each_hutch.start(
        "-v", f"{volume}:/volume", "--memory", "256m", "--", "touch", "/volume/ran"
    )
    wait_until((volume / "ran").exists)
    box.out("cd /tmp; echo then >file; word=then")
    image = snapshot(each_hutch, box)
    limit = box.out("ulimit -Sn")
    box.out("echo now | tee file added /volume/file; rm /bin/ls /volume/ran; word=now; cd /")
    running = box.send("shell.run", command="sleep 600")

    assert box.call("restore", image=image) == {"image": image, "state": "running"}
    with pytest.raises(RpcError) as ending:
        box.result(running)
    assert ending.value.kind == "stopped"
    assert box.out("ls; cat file /volume/file; echo $word") == "file\nthen\nnow\nthen\n"
    assert box.out("ulimit -Sn") == limit
    assert box.call("inspect")["image"] == image
    wait_until((volume / "ran").exists)


def test_stopped_and_paused_sandboxes_stay_so(hutch, box, snapshot):
    box.out("echo first >/file")
    hutch("pause", box.name)
    first = snapshot(hutch, box)
    assert hutch.json("inspect", box.name)["state"] == "paused"
    hutch("resume", box.name)
    box.out("echo second >/file")
    hutch("stop", box.name)
    second = snapshot(hutch, box)
    assert hutch.json("restore", box.name, first)["state"] == "stopped"
    assert fork(hutch, box)[0].out("cat /file") == "first\n"
    hutch("resume", box.name)
    hutch("restore", box.name, second)
    assert hutch("exec", box.name, "--", "cat", "/file").stdout == "second\n"


def test_a_restore_that_was_cut_short_is_finished_by_the_next_start(hutch, box):
    box.out("touch /added")
    hutch("stop", box.name)
    path = hutch.home / "sandboxes" / box.name / "sandbox.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"restoring": True}))
    assert "hutch resume" in hutch("fork", box.name, status=125).stderr
    hutch("resume", box.name)
    hutch("exec", box.name, "--", "test", "-e", "/added", status=1)


def test_other_clients_wait_for_a_hold_which_ends_with_its_connection(hutch, box):
    box.out("true")
    holder = Client(box.info["socket"])
    holder.call("hold")
    request = box.send("shell.run", command="echo later")
    assert holder.call("shell.list")["shells"][0]["state"] == "idle"
    holder.close()
    assert box.result(request)["output"] == "later\n"


def test_a_copy_is_dropped_if_the_sandbox_woke_meanwhile(box):
    box.call("hold")
    box.call("resume")
    with pytest.raises(RpcError, match="not held"):
        box.call("release")


def test_a_killed_snapshot_leaves_the_sandbox_running_and_no_image(hutch, box):
    box.out("mkdir /many; touch /many/{1..5000}")
    with hutch.popen("snapshot", box.name, "never-made") as process:
        wait_until(
            lambda: list((hutch.home / "work").glob("*/copies/upper")) or process.poll() == 0
        )
        process.send_signal(signal.SIGKILL)
    assert box.out("echo ok") == "ok\n"
    # It may have won the race, and then its image is whole.
    if "never-made" in hutch("image", "ls").stdout:
        listing = hutch("run", "--image", "never-made", "--", "ls", "/many").stdout
        assert len(listing.split()) == 5000
        hutch("image", "rm", "never-made")
    wait_until(lambda: hutch("ls") and not os.listdir(hutch.home / "work"))


def test_snapshot_over_the_protocol_says_what_it_left_out(hutch):
    box = hutch.start("-v", f"{hutch.folder()}:/volume", "--tmpfs", "/cache")
    box.out("head -c 100000 /dev/zero >/file")
    name = f"snap-{uuid.uuid4().hex[:10]}"
    result = box.call("snapshot", image=name)
    hutch("image", "rm", name)
    assert (result["image"], result["bytes"]) == (name, 100000)
    assert ["--tmpfs" in result["notes"][0], "/volume" in result["notes"][1]] == [True, True]


@pytest.mark.parametrize(
    ("method", "params", "kind"),
    [
        ("restore", {"image": "missing"}, "not_found"),
        ("fork", {"count": 0}, "invalid_params"),
        ("fork", {"count": 1001}, "invalid_params"),
        ("fork", {"name": "../x"}, None),
        ("snapshot", {"image": "--help"}, None),
        ("snapshot", {"image": "host"}, None),
    ],
)
def test_a_bad_request_changes_nothing(box, method, params, kind):
    box.out("kept=yes")
    with pytest.raises(RpcError) as refusal:
        box.call(method, **params)
    assert kind in (None, refusal.value.kind)
    assert box.out("echo $kept") == "yes\n"


def test_a_fork_starts_all_children_or_none(hutch, box):
    taken = hutch.new_name()
    hutch.names += [f"{taken}-1", f"{taken}-2"]
    hutch("start", "--name", f"{taken}-2")
    assert "exists" in hutch("fork", box.name, "--name", taken, "-n", "2", status=125).stderr
    assert not Path(hutch.home, "sandboxes", f"{taken}-1").exists()


def test_a_confined_sandbox_has_no_layers_to_copy(hutch):
    box = hutch.start("--level", "confined")
    for args in (["snapshot", box.name, "x"], ["fork", box.name], ["restore", box.name, "debian"]):
        assert "--level full" in hutch(*args, status=125).stderr


def test_a_store_of_flat_copies_can_fork(container):  # noqa: F811
    inside = container(profile="hutch", unmask=("/proc", "/sys"))
    box = inside.start("--image", "host", "--level", "full")
    box.out("echo kept >/root/file; rm /etc/group")
    for child in fork(inside, box, "-n", "2"):
        assert child.out("cat /root/file; test ! -e /etc/group") == "kept\n"


def test_a_restore_to_an_image_that_cannot_start_loses_nothing(hutch, box):
    images = hutch.home / "images"
    path = images / f"bad-{uuid.uuid4().hex[:10]}.json"
    record = json.loads((images / "debian.json").read_text())
    path.write_text(json.dumps(record | {"config": {"User": "a:b:c"}}))
    path.chmod(0o644)
    box.out("echo kept >/file")
    refusal = hutch("restore", box.name, path.stem, status=125).stderr
    path.unlink()
    assert "this one is unchanged" in refusal
    assert box.out("cat /file") == "kept\n"


def test_each_of_two_restores_in_a_row_is_answered(hutch):
    box = hutch.start("--", "sleep", "600")
    line = '{"jsonrpc":"2.0","id":%d,"method":"restore","params":{"image":"debian"}}\n'
    box.socket.sendall((line % 1 + line % 2).encode())
    assert sorted(box.read()["id"] for _ in range(2)) == [1, 2]
