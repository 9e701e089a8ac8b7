"""Stop, resume, remove, and what is left after a process of hutch's is killed."""

import contextlib
import fcntl
import os
import random
import signal
import subprocess
import time
import uuid
from pathlib import Path

import pytest
from harness import RpcError, wait_until


def host_pids(text):
    """The live processes of this machine whose command line holds the text."""
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            if text.encode() in path.read_bytes():
                found.append(int(path.parent.name))
    return found


def long_sleep():
    """An argument for sleep that no other process has."""
    return f"777.{uuid.uuid4().int % 10**12}"


def test_stop_keeps_files_and_ends_processes_and_resume_wakes_it(each_hutch):
    marker = long_sleep()
    box = each_hutch.start("--", "sh", "-c", "echo started >>/starts")
    box.out(f"echo kept >/tmp/file; x=1; setsid -f sleep {marker}")
    each_hutch("stop", box.name)
    assert not host_pids(marker)
    assert each_hutch.json("inspect", box.name)["state"] == "stopped"
    assert "hutch resume" in each_hutch("exec", box.name, "true", status=125).stderr

    each_hutch("resume", box.name)
    box = each_hutch.attach(box.name)
    assert box.out("cat /tmp/file; echo ${x-unset}") == "kept\nunset\n"
    wait_until(lambda: box.out("cat /starts") == "started\nstarted\n")


def test_stop_lets_processes_clean_up_and_answers_open_requests(hutch, box):
    script = "trap 'sleep 0.2; echo tidy >/tidy; exit' TERM; (echo ready; exec sleep 777) & wait"
    running = box.send("shell.run", command=f'sh -c "{script}"', stream=True)
    assert box.read()["params"]["output"] == "ready\n"
    assert box.call("stop", timeout=20) == {"state": "stopped"}
    with pytest.raises(RpcError) as stopped:
        box.result(running)
    assert stopped.value.kind == "stopped"
    hutch("resume", box.name)
    assert hutch("exec", box.name, "cat", "/tidy").stdout == "tidy\n"


def test_rm_needs_force_while_it_runs_and_leaves_nothing(each_hutch):
    box = each_hutch.start()
    box.out("mkdir -p /a/b; touch /a/b/c; chown -R 33:33 /a; chmod 0 /a/b /a")
    assert "rm -f" in each_hutch("rm", box.name, status=125).stderr
    each_hutch("rm", "-f", box.name)
    assert not (each_hutch.home / "sandboxes" / box.name).exists()


def test_run_leaves_no_process_and_no_folder(each_hutch):
    name, marker = each_hutch.new_name(), long_sleep()
    each_hutch("run", "--name", name, "sh", "-c", f"setsid -f sleep {marker}; install -do 33 /a/b")
    assert not host_pids(marker)
    assert not (each_hutch.home / "sandboxes" / name).exists()


def test_a_name_is_taken_once_even_in_a_race(hutch):
    name = hutch.new_name()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    racers = [hutch.popen("start", "--name", name, **quiet) for _ in range(8)]
    assert sorted(racer.wait(60) for racer in racers) == [0] + [125] * 7
    hutch("stop", name)
    racers = [hutch.popen("resume", name) for _ in range(8)]
    assert [racer.wait(60) for racer in racers] == [0] * 8
    assert hutch.attach(name).out("echo hi") == "hi\n"


def test_many_runs_at_once_do_not_sweep_each_other_away(hutch):
    runs = [hutch.popen("run", "--", "touch", "/file") for _ in range(40)]
    assert [run.wait(120) for run in runs] == [0] * 40


def test_a_start_that_fails_leaves_no_sandbox(hutch):
    name = hutch.new_name()
    assert "not found" in hutch("start", "--name", name, "missing", status=125).stderr
    assert not (hutch.home / "sandboxes" / name).exists()


def test_a_resume_that_fails_keeps_the_files(hutch):
    source = hutch.folder({"volume/a": ""}) / "volume"
    box = hutch.start("-v", f"{source}:/v")
    box.out("echo kept >/file")
    hutch("stop", box.name)
    source.rename(source.with_name("away"))
    assert str(source) in hutch("resume", box.name, status=125).stderr
    source.with_name("away").rename(source)
    hutch("resume", box.name)
    assert hutch("exec", box.name, "cat", "/file").stdout == "kept\n"


def test_a_running_command_can_be_visited_and_removed(hutch):
    name = hutch.new_name()
    with hutch.popen("run", "--name", name, "sleep", "777", stderr=subprocess.PIPE) as run:
        wait_until(lambda: hutch("exec", name, "pgrep", "sleep", status=None).returncode == 0)
        hutch("rm", "-f", name)
        assert run.wait(20) == 137


@pytest.mark.parametrize("victim", ["supervisor", "init", "paused supervisor"])
def test_after_a_kill_nothing_runs_and_the_files_are_whole(each_hutch, victim):
    marker = long_sleep()
    box = each_hutch.start("--pids", "100")
    digest = box.out(f"setsid -f sleep {marker}; seq 300000 >/data; md5sum /data")
    cgroups = Path(box.info["socket"]).with_name("cgroups")
    folders = cgroups.read_text().split() if cgroups.exists() else []
    supervisor = box.info["supervisor_pid"]
    if victim == "paused supervisor":
        box.call("pause")
    os.kill(box.init_pid() if victim == "init" else supervisor, signal.SIGKILL)
    assert box.lines.read() == b""

    assert each_hutch.json("inspect", box.name)["state"] == "stopped"
    wait_until(lambda: not host_pids(marker))
    assert not [folder for folder in folders if os.path.exists(folder)]
    assert box.name not in Path("/proc/self/mountinfo").read_text()
    each_hutch("resume", box.name)
    assert each_hutch.attach(box.name).out("md5sum /data") == digest


def test_a_run_killed_at_any_moment_is_cleared_by_the_next_command(each_hutch):
    moments = random.Random(4)
    marker = long_sleep()
    names = [each_hutch.new_name() for _ in range(30)]
    for name in names:
        words = ["run", "--name", name, "--pids", "50", "sleep", marker]
        with each_hutch.popen(*words, stderr=subprocess.DEVNULL) as run:
            time.sleep(moments.uniform(0, 0.012))
            run.kill()
    wait_until(lambda: not host_pids(marker))
    each_hutch("ls")
    assert not set(names) & set(os.listdir(each_hutch.home / "sandboxes"))


def test_among_many_sandboxes_a_command_sweeps_its_own_and_some_others(hutch):
    def left():
        return {name for name in os.listdir(own.home / "sandboxes") if name.startswith("dead")}

    own = hutch.with_empty_store()
    box = own.start("--image", "host")
    os.kill(box.info["supervisor_pid"], signal.SIGKILL)
    folder = os.open(own.home / "sandboxes" / box.name, os.O_RDONLY)
    fcntl.flock(folder, fcntl.LOCK_SH)
    os.close(folder)
    for number in range(200):
        (own.home / f"sandboxes/dead-{number}").mkdir()
        os.chown(own.home / f"sandboxes/dead-{number}", own.uid, -1)

    assert own.json("inspect", box.name)["stop_reason"] == "supervisor_died"
    assert 168 <= len(left()) <= 169
    own("ls")
    assert not left()


def test_the_folders_of_finished_runs_do_not_pile_up(hutch):
    own = hutch.with_empty_store()
    own("ls")
    (own.home / "spent").rmdir()  # as in a store that an earlier release made
    for _ in range(15):
        own("run", "--image", "host", "true")
        assert len(os.listdir(own.home / "spent")) <= 9
    own("ls")
    assert not os.listdir(own.home / "spent")


def test_a_resume_that_no_sweep_came_before_keeps_the_files(hutch, box):
    box.out("echo kept >/file")
    os.kill(box.info["supervisor_pid"], signal.SIGKILL)
    folder = os.open(hutch.home / "sandboxes" / box.name, os.O_RDONLY)
    fcntl.flock(folder, fcntl.LOCK_SH)
    with hutch.popen("resume", box.name) as resume:
        time.sleep(0.3)
        os.close(folder)
        assert resume.wait(60) == 0
    assert hutch("exec", box.name, "cat", "/file").stdout == "kept\n"


def test_copies_from_a_stopped_sandbox_and_a_resume_do_not_break_each_other(hutch, box):
    box.out("head -c 20M /dev/zero >/big")
    hutch("stop", box.name)
    folder = hutch.folder()
    racers = [hutch.popen("cp", f"{box.name}:/big", folder / str(n)) for n in range(3)]
    racers.append(hutch.popen("resume", box.name))
    assert [racer.wait(60) for racer in racers] == [0] * 4
    assert hutch.json("inspect", box.name)["state"] == "running"


def test_a_runs_empty_record_is_swept_and_a_damaged_one_is_kept(hutch):
    store = hutch.with_empty_store()
    store("ls")
    files = {
        "lost/sandbox.json": "",
        "lost/upper/a": "",
        "hurt/sandbox.json": "{",
        "hurt/upper/a": "",
    }
    for folder in hutch.folder(files).iterdir():
        folder.rename(store.home / "sandboxes" / folder.name)
    assert "damaged" in store("ls").stderr
    assert os.listdir(store.home / "sandboxes") == ["hurt"]
