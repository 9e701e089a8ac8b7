"""Ordinary programs, and the main job: install, compile and run, command by command."""

import pytest

APT_INSTALL = "apt-get update -qq && apt-get install -qqy --no-install-recommends"


def test_a_client_installs_a_compiler_and_runs_what_it_builds(hutch):
    box = hutch.start("--net", "host")
    box.out(f"{APT_INSTALL} gcc libc6-dev", until_done=True)
    source = '#include <stdio.h>\nint main(void) { printf("%d\\n", 6 * 7); }\n'
    box.call("file.write", path="/src/answer.c", content=source)
    box.out("cd /src")
    box.out("gcc -o answer answer.c")
    assert box.out("./answer") == "42\n"


def test_apt_installs_a_package_that_adds_a_user_and_changes_owners(each_hutch):
    box = each_hutch.start("--net", "host")
    output = box.out(f"{APT_INSTALL} uuid-runtime", until_done=True)
    assert "\nW:" not in output
    owner = "root" if each_hutch.kind == "single" else "uuidd"
    assert box.out("id -un uuidd; stat -c %U /var/lib/libuuid") == f"uuidd\n{owner}\n"
    assert len(box.out("uuidgen")) == 37


def test_dpkg_installs_a_package_built_inside(each_hutch):
    box = each_hutch.start()
    control = "Package: p\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: d\n"
    box.call("file.write", path="/p/DEBIAN/control", content=control)
    box.call("file.write", path="/p/usr/share/doc/p/note", content="installed")
    assert box.out("dpkg -b /p /p.deb && dpkg -i /p.deb && cat /usr/share/doc/p/note").endswith(
        "installed"
    )


# The machine's own copies, through the image `host`, spare each run a large download.
@pytest.mark.parametrize(
    ("command", "output"),
    [
        ("node -p 6*7", "42"),
        ("strace true", "+++ exited with 0 +++"),
        ("gdb -batch -ex run /bin/true", "exited normally"),
        ("ping -c1 127.0.0.1", "1 received"),
        ("python3 -c 'import multiprocessing as m; print(m.Pool(2).map(abs, [-4]))'", "[4]"),
    ],
)
def test_a_program_works_under_the_default_policy(each_hutch, command, output):
    assert output in each_hutch.start("--image", "host").out(command, until_done=True)


def test_an_ordinary_user_can_ping(each_hutch):
    each_hutch("run", "--image", "host", "-u", "nobody", "ping", "-c1", "127.0.0.1")


def test_node_is_seen_waiting(hutch):
    box = hutch.start("--image", "host")
    assert box.run("node", timeout=30)["state"] == "waiting_input"
    assert "42" in box.call("shell.input", text="6 * 7\n", timeout=30)["output"]
