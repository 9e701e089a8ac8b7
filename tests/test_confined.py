"""The confined level as its users meet it. What it keeps out is in the escape suite."""

import json
import os
import signal
import textwrap
from pathlib import Path

import pytest
from harness import RpcError, wait_until

CASES = json.loads((Path(__file__).parent / "data/shell-cases.json").read_text())
CONFINED = ("--level", "confined")


@pytest.fixture(params=("single", "root"))
def anyone(request, caller):
    return caller(request.param, debian=False)


@pytest.fixture
def user(caller):
    return caller("single", debian=False)


@pytest.fixture
def box(user):
    return user.start(*CONFINED)


def python(box, source):
    reply = box.call("exec", argv=["/usr/bin/python3", "-c", textwrap.dedent(source)])
    assert reply["exit_code"] == 0, reply
    return reply["stdout"]


def in_place(folder, mode="rw"):
    return "-v", f"{folder}:{folder}:{mode}"


def test_shell_cases(anyone):
    box = anyone.start(*CONFINED)
    for name, steps in CASES.items():
        for step in steps:
            reply = box.run(step["run"], shell=name)
            assert (reply["state"], reply["exit_code"]) == ("done", step["exit_code"]), name
            assert reply["output"] == step.get("output", reply["output"]), name


def test_inspect_names_the_level_and_its_gaps(box):
    assert (box.info["level"], box.info["image"]) == ("confined", "host")
    enforced = box.info["enforced"]
    assert enforced["files"]["by"].startswith("Landlock")
    assert "command lines" in enforced["processes"]["gap"]
    assert enforced["capabilities"]["granted"] == []


def test_run_passes_streams_and_status(anyone):
    done = anyone(
        "run", *CONFINED, "--", "sh", "-c", "cat; echo e >&2; exit 3", input="i", status=3
    )
    assert (done.stdout, done.stderr) == ("i", "e\n")


def test_commands_start_in_a_home_that_lasts_until_rm(user):
    box = user.start(*CONFINED)
    home = box.out('echo kept >file; printf %s "$HOME"')
    assert box.run("true")["cwd"] == home
    user("stop", box.name)
    user("resume", box.name)
    assert user("exec", box.name, "--", "cat", "file").stdout == "kept\n"
    user("exec", box.name, "--", "sh", "-c", "mkdir -p a/b; chmod 0 a/b a .")
    user("rm", "-f", box.name)
    assert not Path(home).exists()


def test_shell_waits_for_input_and_takes_an_interrupt(box):
    assert box.run('x=1; read -r v; echo "[$v]"')["state"] == "waiting_input"
    assert box.call("shell.input", text="typed\n")["output"] == "typed\n[typed]\n"
    assert box.run("sleep 600", timeout=0.05)["state"] == "running"
    assert box.call("shell.interrupt")["exit_code"] == 130
    assert box.out("echo $x") == "1\n"


def test_a_killing_timeout_spares_earlier_jobs(box):
    box.out("sleep 600 &")
    reply = box.run(
        "sh -c 'trap \"\" INT TERM; sleep 777'; echo no", timeout=0.2, on_timeout="kill"
    )
    assert (reply["state"], "no" in reply["output"]) == ("timed_out", False)
    assert box.out("jobs -r | wc -l") == "1\n"


def test_commands_can_signal_each_other(box):
    for name in ("TERM", "KILL"):
        pid = box.out("sleep 600 & echo $!").split()[-1]
        assert box.call("exec", argv=["sh", "-c", f"kill -{name} {pid}"])["exit_code"] == 0
        assert box.run(f"wait {pid}")["exit_code"] == 128 + getattr(signal, f"SIG{name}")


def test_modes_owners_and_times_change_inside(anyone):
    volume = anyone.folder()
    box = anyone.start(*CONFINED, *in_place(volume), "-w", volume)
    box.out("echo abc >f; ln -s f l; chmod 751 l; touch -d @1000 f; touch -hd @2000 l")
    box.out("chown $(id -u) f; chown -h $(id -u) l; cp -a f g; tar c f l | tar x -C $TMPDIR")
    assert box.out("stat -c '%a %Y' f l g $TMPDIR/f") == "751 1000\n777 2000\n751 1000\n751 1000\n"
    python(box, "import os; os.truncate('f', 1); os.fchmod(os.open('f', os.O_RDONLY), 0o600)")
    assert ((volume / "f").read_text(), (volume / "f").stat().st_mode & 0o777) == ("a", 0o600)
    box.out("touch /dev/null")


def test_access_tells_where_a_command_can_write(anyone):
    box = anyone.start(*CONFINED)
    assert box.out("for p in ~ /dev/null /usr /tmp; do test -w $p; echo $?; done") == "0\n0\n1\n1\n"


def test_root_can_use_a_volume_of_another_user(caller):
    theirs = caller("single", debian=False).folder({"file": "a"})
    (theirs / "file").chmod(0o600)
    box = caller("root", debian=False).start(*CONFINED, *in_place(theirs))
    assert box.out(f"cd {theirs}; echo b >>file; chown 300000 file; cat file") == "ab\n"
    assert (theirs / "file").stat().st_uid == 300000


SOCKET_NAMES = [
    "os.environ['TMPDIR'] + '/s'",
    "'relative'",
    "'\\0abstract'",
    "'/proc/self/fd/%d/s' % os.open('.', os.O_PATH)",
]


@pytest.mark.parametrize("name", SOCKET_NAMES)
@pytest.mark.parametrize("kind", ["SOCK_STREAM", "SOCK_SEQPACKET"])
def test_unix_sockets_work_within_the_sandbox(box, name, kind):
    source = f"""
        import os, socket
        server, client = (socket.socket(socket.AF_UNIX, socket.{kind}) for _ in range(2))
        server.bind({name})
        server.listen()
        client.setblocking(False)
        client.connect({name})
        client.send(b"hi")
        socket.socket(socket.AF_UNIX, socket.{kind}).connect(server.getsockname())
        received = server.accept()[0].recv(9)
        print(received, os.get_blocking(client.fileno()), client.get_inheritable())
    """
    assert python(box, source) == "b'hi' False False\n"


def test_a_socket_that_is_a_volume_can_be_reached(user):
    folder = user.folder()
    serve = (
        "import socket as s; l = s.socket(s.AF_UNIX); l.bind('s'); l.listen(); print(flush=True)"
    )
    serve += "; l.accept()[0].send(b'hi')"
    with user.spawn(["/usr/bin/python3", "-c", serve], cwd=folder, stdout=-1) as server:
        server.stdout.readline()
        box = user.start(*CONFINED, *in_place(folder / "s"))
        ask = f"import socket as s; c = s.socket(s.AF_UNIX); c.connect('{folder}/s')"
        ask += "; print(c.recv(9))"
        assert python(box, ask) == "b'hi'\n"


def test_multiprocessing_has_a_private_dev_shm(user):
    # The path of the tests' store leaves no room for the forkserver's socket.
    short = user.folder()
    box = user.start(*CONFINED, *in_place(short), "-e", f"TMPDIR={short}")
    name = f"hutch-test-{os.getpid()}"
    source = f"""
        import multiprocessing, os
        from multiprocessing.shared_memory import SharedMemory
        for method in ("fork", "spawn", "forkserver"):
            with multiprocessing.get_context(method).Pool(1) as pool:
                print(pool.map(abs, [-1]))
        memory = SharedMemory("{name}", create=True, size=1)
        memory.buf[0] = 7
        other = SharedMemory("{name}")
        print(other.buf[0], os.path.exists("/dev/shm/{name}"))
        memory.unlink()
    """
    assert python(box, source) == "[1]\n[1]\n[1]\n7 False\n"


def test_programs_can_make_terminals(box):
    assert box.out("script -qec 'test -t 0 && echo inner' /dev/null").strip() == "inner"
    tmux = "tmux -S $TMPDIR/tmux"
    box.out(f"{tmux} new -d 'echo shown; sleep 600'")
    wait_until(lambda: "shown" in box.out(f"{tmux} capture-pane -p"))


def test_host_network_reaches_loopback(user):
    source = """
        import socket
        server = socket.create_server(("127.0.0.1", 0))
        socket.create_connection(server.getsockname()).send(b"hi")
        print(server.accept()[0].recv(9))
    """
    assert python(user.start(*CONFINED, "--net", "host"), source) == "b'hi'\n"


def test_gcc_git_and_a_debugger_work(anyone):
    box = anyone.start(*CONFINED)
    box.call("file.write", path="a.c", content='int puts(); int main() { puts("built"); }')
    assert box.out("gcc -w -o a a.c && ./a") == "built\n"
    box.out("git init -q r; cd r; cp ../a .; git add a")
    box.out("git -c user.name=n -c user.email=e commit -qm m; git clone -q . ../s; git gc -q")
    assert box.out("../s/a; strace -o /dev/null ../s/a") == "built\nbuilt\n"


def test_pip_and_npm_install_into_the_home(anyone):
    files = {
        "wheel/tool.py": "def main(): print('from pip')",
        "wheel/tool-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: tool\nVersion: 1\n",
        "wheel/tool-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n",
        "wheel/tool-1.dist-info/RECORD": "",
        "wheel/tool-1.dist-info/entry_points.txt": "[console_scripts]\npip-tool = tool:main\n",
        "npm/package.json": '{"name": "npm-tool", "version": "1.0.0", "bin": "tool.js"}',
        "npm/tool.js": "#!/usr/bin/env node\nconsole.log('from npm')",
    }
    source = anyone.folder(files)
    box = anyone.start(*CONFINED, *in_place(source, "ro"))
    box.out(f"(cd {source}/wheel; /usr/bin/python3 -m zipfile -c ~/tool-1-py3-none-any.whl *)")
    box.out("/usr/bin/python3 -m pip install --no-index *.whl", until_done=True)
    box.out(f"npm pack {source}/npm && npm install --global --offline *.tgz", until_done=True)
    assert box.out("pip-tool; npm-tool") == "from pip\nfrom npm\n"


def test_file_methods_and_cp_have_a_command_s_reach(user):
    outside = user.folder({"file": "text"})
    box = user.start(*CONFINED)
    user("cp", outside, f"{box.name}:in")
    box.call("file.write", path="in/new", content="more")
    user("cp", f"{box.name}:in", outside / "back")
    assert sorted(path.read_text() for path in (outside / "back").iterdir()) == ["more", "text"]
    for method, params in (("file.read", {}), ("file.write", {"content": "x"})):
        with pytest.raises(RpcError) as refusal:
            box.call(method, path=str(outside / "file"), **params)
        assert refusal.value.kind == "permission_denied"


def test_limits_count_and_touch_only_the_sandbox(anyone):
    with anyone.spawn(["sleep", "600"]) as bystander:
        box = anyone.start(*CONFINED, "--memory", "64m", "--pids", "20", "--disk", "16m")
        box.out("kept=yes")
        assert box.call("stats")["pids"] <= 3
        hog = box.run("""perl -e '$x = "a"; $x x= 150 << 20; sleep 600'""")
        assert (hog["exit_code"], hog.get("oom")) == (137, True)
        writer = """perl -e 'open F, ">f"; syswrite F, "a" x (1 << 20) for 1..40; sleep 600'"""
        assert box.run(writer)["exit_code"] == 137
        box.out("rm f; perl -e 'for (1..40) { last if (fork // 1) == 0 } sleep 600' &")
        wait_until(lambda: '"pids"' in anyone("logs", "--json", box.name).stdout)
        wait_until(lambda: box.call("stats")["pids"] <= 20)
        box.call("pause")
        assert Path(f"/proc/{bystander.pid}/stat").read_text().split()[2] == "S"
        box.call("resume")
        assert box.out("echo $kept").endswith("yes\n")
        anyone("rm", "-f", box.name)
        assert bystander.poll() is None
        bystander.kill()


def test_the_least_pids_limit_leaves_room_for_one_command(anyone):
    box = anyone.start(*CONFINED, "--pids", "2")
    assert box.call("stats")["pids"] == 1
    assert box.call("exec", argv=["echo", "one"])["stdout"] == "one\n"
    if box.info["enforced"]["pids"]["by"].startswith("cgroup"):
        assert "fork" in box.call("exec", argv=["sh", "-c", "/bin/true; :"])["stderr"]


# Not dumpable, as ssh-agent is not. The parent ends once the child is so.
SHY_DAEMON = """
import ctypes, os, time
reader, writer = os.pipe()
if os.fork() == 0:
    os.setsid()
    ctypes.CDLL(None).prctl(4, 0)
    print(os.getpid(), flush=True)
    os.closerange(0, 9)
    time.sleep(30)
    os.mkdir("outlived")
else:
    os.close(writer)
    os.read(reader, 1)
"""


def test_a_daemon_that_proc_hides_ends_with_the_sandbox(user, caller):
    folder = user.folder()
    hide = 'mount -t proc -o hidepid=invisible,gid=1 proc /proc; exec "$@"'
    private = ["unshare", "--mount", "--propagation", "private", "sh", "-ec", hide, "sh"]
    as_user = ["setpriv", f"--reuid={user.uid}", f"--regid={user.uid}", "--clear-groups"]
    run = [user.program, "run", *CONFINED, *in_place(folder), "-w", folder, "--"]
    daemon = ["/usr/bin/python3", "-ISc", SHY_DAEMON]
    done = caller("root", debian=False).host(*private, *as_user, *run, *daemon, env=user.env)
    assert not (folder / "outlived").exists()
    assert not Path(f"/proc/{int(done.stdout)}").exists()


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (["--image", "debian"], "use the image debian"),
        (["-v", "/usr:/elsewhere"], "(-v /usr:/usr)"),
        (["-v", "/usr:/usr:overlay"], "overlay"),
        (["-v", "/usr:/usr", "-v", "/usr/lib:/usr/lib:ro"], "read-only inside"),
        (["--tmpfs", "/cache"], "--tmpfs"),
        (["--shm-size", "1g"], "--shm-size"),
        (["--device", "/dev/null"], "--device"),
        (["--hostname", "other"], "--hostname"),
        (["-u", "nobody"], "--user"),
        (["--net", "nat"], "--allow-host"),
    ],
)
def test_what_needs_namespaces_is_refused(user, options, reason):
    message = user("run", *CONFINED, *options, "--", "true", status=125).stderr
    assert reason in message
    assert "use --level full" in message


def test_other_refusals_name_the_way_on(user, box):
    def refusal(*args):
        return user(*args, status=125).stderr

    assert "cannot lower" in refusal("run", *CONFINED, "--policy", "ci", "--", "true")
    assert "-v /var:/var" in refusal("run", *CONFINED, "-w", "/var", "--", "true")
    assert "name no user" in refusal("exec", "-u", "nobody", box.name, "--", "true")
    assert "git diff" in refusal("diff", box.name)
