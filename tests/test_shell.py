"""The stateful shell, through the protocol."""

import base64
import json
import random
import time
from pathlib import Path

import pytest
from harness import RpcError, wait_until

CASES = json.loads((Path(__file__).parent / "data/shell-cases.json").read_text())


def commands(box):
    """The command line of every process in the sandbox."""
    return box.call("exec", argv=["ps", "-eo", "args="])["stdout"].splitlines()


@pytest.mark.parametrize("name", CASES)
def test_case(each_hutch, name):
    box = each_hutch.start()
    for step in CASES[name]:
        reply = box.run(step["run"])
        assert (reply["state"], reply["exit_code"]) == ("done", step["exit_code"]), reply
        assert reply["output"] == step.get("output", reply["output"])


def test_a_reply_holds_state_status_output_and_directory(box):
    expected = {"state": "done", "exit_code": 0, "output": "hi\n", "cwd": "/tmp"}
    assert box.run("cd /tmp; echo hi") == expected


def test_named_shells_have_their_own_state_and_run_side_by_side(box):
    box.out("x=1; mkfifo /tmp/meet", shell="a")
    reader = box.send("shell.run", command="cat /tmp/meet; echo $x", shell="a")
    assert box.out("echo ${x-unset} >/tmp/meet", shell="b") == ""
    assert box.result(reader)["output"] == "unset\n1\n"
    assert [s["name"] for s in box.call("shell.list")["shells"]] == ["a", "b"]


def test_a_busy_shell_refuses_a_second_command(box):
    reply = box.run("until [ -e /go ]; do sleep 0.02; done; echo first", timeout=0.05)
    assert (reply["state"], reply["exit_code"], reply["expired"]) == ("running", None, "timeout")
    with pytest.raises(RpcError) as refusal:
        box.run("echo second")
    assert refusal.value.kind == "busy"
    box.call("file.write", path="/go", content="")
    assert box.call("shell.wait")["output"] == "first\n"


def test_no_pager_is_started(box):
    box.out("printf '#!/bin/sh\\necho paged\\n' >/usr/bin/pager; chmod +x /usr/bin/pager")
    command = "cd /tmp; seq 900 >a; : >b; git diff --no-index b a"
    reply = box.run(command)
    assert reply["exit_code"] == 1
    assert reply["output"].endswith("".join(f"+{n}\n" for n in range(1, 901)))
    assert "paged" in box.run(f"unset PAGER GIT_PAGER; {command}")["output"]


def test_startup_files_are_read(box):
    box.call("file.write", path="/etc/profile.d/tool.sh", content="export FROM_PROFILE=1\n")
    bashrc = "[[ $- == *i* ]] || return\necho noise\nread x\nexport FROM_RC=2\ngo() { echo 3; }\n"
    box.call("file.write", path="/root/.bashrc", content=bashrc)
    assert box.out("echo $FROM_PROFILE $FROM_RC; go") == "1 2\n3\n"


@pytest.mark.parametrize("line", ["exit 1", "exec sh", "set -e; false", "kill -9 $$"])
def test_a_startup_file_that_ends_the_shell_is_skipped(box, line):
    box.call("file.write", path="/root/.bashrc", content=line + "\n")
    output = box.out("echo ok")
    assert "start-up files" in output
    assert output.endswith("ok\n")


def test_late_output_comes_with_a_later_reply(box):
    assert box.out("mkfifo /tmp/go; (read </tmp/go; echo late) & echo now") == "now\n"
    assert box.out("echo >/tmp/go; wait").startswith("late\n")


@pytest.mark.parametrize(
    "stubborn",
    [
        "sh -c 'trap \"\" INT TERM; sleep 777'",
        "setsid -f sleep 777; sleep 777 & sleep 777",
        "(sleep 777 &); while :; do :; done",
        "sudo sleep 777",
        "x=$(sleep 777)",
        "sleep 777 | sleep 777\n:",
        "read -r line",
    ],
)
def test_a_killing_timeout_ends_the_command_and_spares_earlier_jobs(each_hutch, stubborn):
    box = each_hutch.start()
    box.out("kept=yes; sleep 555 & (sleep 0.2; sleep 556 &) & setsid -f sleep 557")
    reply = box.run(
        f"echo part; {stubborn}; echo no", timeout=1, on_timeout="kill", until_done=True
    )
    assert (reply["state"], reply["exit_code"]) == ("timed_out", 124)
    assert "part\n" in reply["output"]
    assert "no\n" not in reply["output"]
    assert "shell_restarted" not in reply
    left = commands(box)
    assert not [c for c in left if "777" in c]
    wait_until(lambda: {"sleep 555", "sleep 556", "sleep 557"} <= set(commands(box)))
    assert box.out("echo $kept").endswith("yes\n")


def test_a_killing_timeout_replaces_a_shell_that_will_not_stop(box):
    box.out("cd /tmp; export KEPT=1")
    box.out("trap '' INT")
    reply = box.run("while :; do :; done", timeout=0.1, on_timeout="kill")
    assert (reply["state"], reply["shell_restarted"]) == ("timed_out", True)
    assert box.out("echo $PWD $KEPT") == "/tmp 1\n"


def test_the_idle_timeout_counts_from_the_last_output(box):
    chatty = "for i in 1 2 3 4 5 6; do echo $i; sleep 0.2; done; sleep 777"
    reply = box.run(chatty, idle_timeout=1)
    assert (reply["state"], reply["expired"]) == ("running", "idle_timeout")
    assert reply["output"].split() == list("123456")
    assert box.call("shell.wait", idle_timeout=0.1, on_timeout="kill")["state"] == "timed_out"
    assert "sleep 777" not in commands(box)


@pytest.mark.parametrize(
    "command", ["while :; do :; done", "sleep 777\necho no", "cat", "sudo sleep 777"]
)
def test_an_interrupt_gives_130_and_keeps_variables(box, command):
    box.out("v=kept")
    assert box.run(command, timeout=0.3)["exit_code"] is None
    reply = box.call("shell.interrupt")
    assert (reply["state"], reply["exit_code"]) == ("done", 130)
    assert "no" not in reply["output"]
    assert box.out("echo $? $v") == "130 kept\n"


def test_an_interrupt_is_never_lost_however_soon_it_follows(box):
    delays = random.Random(1)
    for _ in range(30):
        running = box.send("shell.run", command="sleep 777")
        time.sleep(delays.choice([0, 0.001, 0.02]))
        box.call("shell.interrupt", timeout=20)
        assert box.result(running)["exit_code"] == 130


READERS = {
    "read": 'read -r v; echo "[$v]"',
    "read with a time limit": 'read -t 100 -r v; echo "[$v]"',
    "pipeline": "head -n 1 | sed 's/.*/[&]/'",
    "password": "python3 -c 'import getpass; print(f\"[{getpass.getpass()}]\")'",
    **{
        kind: f"python3 -c 'import selectors as s; w = s.{kind}Selector(); w.register(0, 1); "
        'w.select(); print(f"[{input()}]")\''
        for kind in ("Select", "Poll", "Epoll")
    },
    "thread": "python3 -c 'import threading as t; "
    't.Thread(target=lambda: print(f"[{input()}]")).start()\'',
    "sudo": "sudo sh -c 'read v; echo \"[$v]\"'",
    "another user": "su -s /bin/sh nobody -c 'read v </dev/stdin; echo \"[$v]\"'",
    "script": "script -qec 'read v; echo \"[$v]\"' /dev/null",
}


@pytest.mark.parametrize("reader", READERS)
def test_a_reader_is_seen_waiting_and_gets_its_input(box, reader):
    reply = box.run(READERS[reader], timeout=20)
    assert (reply["state"], reply["exit_code"]) == ("waiting_input", None), reply
    reply = box.call("shell.input", text="secret\n", until_done=True)
    assert reply["exit_code"] == 0
    assert "[secret]" in reply["output"]


def test_a_reader_of_another_user_is_seen_waiting(each_hutch):
    box = each_hutch.start("-u", "nobody")
    assert box.run("head -n 1", timeout=20)["state"] == "waiting_input"


def test_a_repl_waits_again_after_each_input(box):
    reply = box.run("python3 -q")
    assert reply["state"] == "waiting_input"
    assert reply["output"].endswith(">>> ")
    reply = box.call("shell.input", text="import time; time.sleep(0.3); 6 * 7\n")
    assert reply["state"] == "waiting_input"
    assert "42\n" in reply["output"]
    assert box.call("shell.input", text="\x04")["exit_code"] == 0


@pytest.mark.parametrize(
    "command",
    [
        "sleep 5",
        "sudo sleep 5",
        "sleep 5 | cat",
        "script -qc 'sleep 5' /dev/null",
        "cat | yes >/dev/null",
    ],
)
def test_work_is_not_taken_for_waiting(box, command):
    assert box.run(command, timeout=0.5)["state"] == "running"


def test_null_stdin_gives_the_end_of_input(box):
    assert box.run("read -r v", stdin="null")["exit_code"] == 1


def test_unread_input_does_not_reach_the_next_command(box):
    box.run("read -r v")
    assert box.call("shell.input", text="one\ntwo\n")["exit_code"] == 0
    assert box.run("read -r v")["state"] == "waiting_input"


def test_input_to_an_idle_shell_is_an_error_and_is_not_run(box):
    box.out(":")
    with pytest.raises(RpcError) as refusal:
        box.call("shell.input", text="touch /tmp/typed\n")
    assert refusal.value.kind == "idle"
    assert box.run("test -e /tmp/typed")["exit_code"] == 1


def test_bytes_become_valid_text_or_exact_base64(box):
    command = r"printf 'a\376\0b\r\n'"
    assert box.out(command) == "a\ufffd\0b\r\n"
    assert base64.b64decode(box.out(command, encoding="base64")) == b"a\xfe\0b\r\n"


def test_a_character_split_between_replies_stays_whole(box):
    assert box.run(r"printf 'a\342\202'; read; printf '\254'", echo=False)["output"] == "a"
    assert box.call("shell.input", text="\n")["output"] == "\u20ac"


def test_long_output_keeps_head_and_tail(box):
    reply = box.run("seq 3000000; (exit 6)", max_output=1000)
    whole = "".join(f"{n}\n" for n in range(1, 3000001))
    assert reply["exit_code"] == 6
    assert reply["output"] == whole[:500] + whole[-500:]
    assert reply["dropped_bytes"] == len(whole) - 1000


def test_a_long_heredoc_arrives_byte_for_byte(box):
    pick = random.Random(2)
    alphabet = "ab \t'\"\\$`!#&;()\u20ac\x01\x03\x04\x1b\x7f\r"
    text = "".join("".join(pick.choices(alphabet, k=80)) + "\n" for _ in range(5000))
    box.out(f"cat >/tmp/long <<'END'\n{text}END")
    assert box.call("file.read", path="/tmp/long")["content"] == text


def test_streamed_output_carries_the_request_id(box):
    request = box.send("shell.run", command="echo one; read; seq 200000", stream=True, echo=False)
    assert box.result(request)["state"] == "waiting_input"
    assert box.notifications == [
        {"jsonrpc": "2.0", "method": "output", "params": {"output": "one\n", "id": request}}
    ]
    reply = box.call("shell.input", text="\n", stream=True, max_output=10)
    streamed = "".join(n["params"]["output"] for n in box.notifications[1:]) + reply["output"]
    assert streamed.split() == [str(n) for n in range(1, 200001)]


@pytest.mark.parametrize(
    ("ending", "status"),
    [("exit 3", 3), ("set -e; false", 1), ("exec true", 0), ("kill -9 $$", 137)],
)
def test_a_shell_that_ends_is_replaced_with_its_directory_and_exports(box, ending, status):
    box.out("mkdir \"/tmp/it's\"; cd /tmp/it*; export A=$'x\\n\"y'; unset HOSTNAME; sleep 555 &")
    reply = box.run(ending)
    assert (reply["exit_code"], reply["shell_restarted"], reply["output"]) == (status, True, "")
    assert box.out('echo $? "$PWD" "$A"; printenv HOSTNAME; :') == f"{status} /tmp/it's x\n\"y\n"
    assert "sleep 555" in commands(box)


def test_changes_made_just_before_exit_are_kept(box):
    box.run("cd /usr; export LAST=1; exit")
    assert box.out("echo $PWD $LAST") == "/usr 1\n"


@pytest.mark.parametrize(
    "sabotage",
    [
        "set -u; unset PWD",
        "set -a; IFS=0123456789",
        "alias builtin=false printf=false .=false; printf() { :; }; export() { :; }",
        "unalias -a; unset -f $(compgen -A function) 2>/dev/null; PATH=",
        "exec >/dev/null 2>&1 </dev/null",
        "exec 10>/dev/null 11>/dev/null 54>&- 56>&-",
        "stty raw -echo; python3 -c 'import os; os.set_blocking(0, False)'",
        "ulimit -n 20",
        "set -o posix; set -o noclobber; set -f",
        "set -o vi; set -o history -H",
        "trap 'echo junk' ERR; PS0=junk PS2=junk",
        "cd /tmp; mkdir gone; cd gone; rmdir ../gone",
        "break; continue; return",
        "TMOUT=1",
    ],
)
def test_no_setting_breaks_the_next_command(box, sabotage):
    box.run(sabotage, timeout=20)
    reply = box.run('echo "ok!"; (exit 5) && :', timeout=20)
    assert (reply["output"], reply["exit_code"]) == ("ok!\n", 5)


def test_strict_mode_tolerates_what_it_tolerates_at_a_prompt(box):
    box.out("set -e; kept=1")
    assert box.run("false && true")["exit_code"] == 1
    assert box.out("echo $kept") == "1\n"


def test_commands_see_only_the_standard_descriptors(box):
    assert box.out("ls /proc/self/fd").split() == ["0", "1", "2", "3"]


def test_the_terminal_is_dumb_and_wide_until_it_is_resized(box):
    assert box.out("echo $TERM; stty size") == "dumb\n50 500\n"
    box.call("shell.resize", rows=30, columns=100)
    assert box.out("stty size") == "30 100\n"


def test_closing_a_shell_ends_its_command_and_jobs(box):
    box.out("x=1; sleep 555 & nohup sleep 556 >/dev/null 2>&1 &")
    wait_until(lambda: "sleep 556" in commands(box))
    running = box.send("shell.run", command="sleep 777")
    box.call("shell.close")
    with pytest.raises(RpcError) as closed:
        box.result(running)
    assert closed.value.kind == "closed"
    wait_until(lambda: [c for c in commands(box) if c.startswith("sleep")] == ["sleep 556"])
    assert box.out("echo ${x-unset}") == "unset\n"


def test_a_command_outlives_its_connection(hutch, box):
    box.send("shell.run", command="sleep 0.3; echo survived; (exit 4)")
    box.close()
    reply = hutch.attach(box.name).call("shell.wait")
    assert (reply["output"], reply["exit_code"]) == ("survived\n", 4)


def test_without_bash_the_shell_says_so_and_exec_works(box):
    box.call("exec", argv=["rm", "/usr/bin/bash"])
    with pytest.raises(RpcError, match="install bash"):
        box.run("true")
    assert box.call("exec", argv=["echo", "hi"])["stdout"] == "hi\n"


def test_a_later_wait_does_not_put_off_a_killing_timeout(box):
    assert box.run("read", timeout=2, on_timeout="kill")["state"] == "waiting_input"
    reply = box.call("shell.wait", timeout=600, on_timeout="kill", until_done=True)
    assert reply["state"] == "timed_out"


def test_a_new_shell_has_what_the_startup_files_gained(box):
    box.run("export A=mine; declare -rx R=1; echo 'set -e; export A=rc B=rc' >>~/.bashrc; exit")
    assert box.out("echo $A $B $R") == "mine rc 1\n"


def test_the_place_of_a_cut_is_counted_in_characters(box):
    reply = box.run(r"printf '\342\202\254a\377bcdefghij'", max_output=10)
    assert (reply["output"], reply["output_cut_at"]) == ("\u20aca\ufffdfghij", 3)


def test_a_command_cannot_stall_the_supervisor_through_the_shells_descriptors(box):
    script = "import os, socket; a, b = socket.socketpair(); os.splice(a.fileno(), 1, 1)"
    assert "Invalid argument" in box.run(f"python3 -c '{script}' >&54", timeout=20)["output"]
    piped = box.run(f"python3 -c '{script}' | cat", timeout=0.5, on_timeout="kill")
    assert piped["state"] == "timed_out"
