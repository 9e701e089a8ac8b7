"""A person at a terminal, played by tmux."""

import shlex

import pytest
from harness import RpcError, wait_until


def refusal(box):
    with pytest.raises(RpcError) as busy:
        box.run("true")
    return str(busy.value)


class Screen:
    def __init__(self, hutch):
        self.hutch = hutch
        self.socket = hutch.folder() / "tmux"
        self.tmux("new-session", "-d", "-x", "100", "-y", "30", "PS1='outside> ' exec sh")

    def tmux(self, *words):
        return self.hutch.host("tmux", "-f", "/dev/null", "-S", self.socket, *words).stdout

    def text(self):
        return self.tmux("capture-pane", "-p")

    def expect(self, text):
        try:
            wait_until(lambda: text in self.text() + self.text().rstrip() + "\0")
        except AssertionError:
            pytest.fail(f"no {text!r} on the screen:\n{self.text()}")

    def expect_prompt(self, ending="#"):
        self.expect(ending + "\0")

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def type(self, line):
        self.press("-l", line)
        self.press("Enter")

    def run_hutch(self, *words):
        self.type(shlex.join([str(self.hutch.program), *words]))


@pytest.fixture
def screen(hutch):
    screen = Screen(hutch)
    yield screen
    screen.tmux("kill-server")


@pytest.fixture(params=["run", "exec", "sh"])
def prompt(request, hutch, screen):
    """A screen at a prompt in a sandbox, reached in each of the three ways."""
    options = ["--image", "host", "-e", "PS1=inside# "]
    if request.param == "run":
        screen.run_hutch("run", *options)
    else:
        name = hutch.start(*options).name
        screen.run_hutch(request.param, name, *(["bash"] if request.param == "exec" else []))
    screen.expect_prompt()
    return screen


def test_an_editor_works(prompt):
    prompt.type("vi /tmp/note")
    prompt.expect("~\n~\n")
    prompt.press("i", "written", "Escape")
    prompt.type(":wq")
    prompt.expect_prompt()
    prompt.type("tr a-z A-Z </tmp/note")
    prompt.expect("\nWRITTEN\n")


def test_top_draws_and_quits(prompt):
    prompt.type("top")
    prompt.expect("hutch-init")
    prompt.press("q")
    prompt.expect_prompt()


def test_ctrl_c_ends_the_command_and_not_the_shell(prompt):
    prompt.type("sh -c 'echo $((6 * 7)); exec sleep 777'")
    prompt.expect("\n42\n")
    prompt.press("C-c")
    prompt.expect_prompt()
    prompt.type("echo status $?")
    prompt.expect("status 130")


def test_a_resize_reaches_the_running_program(prompt):
    prompt.type("sh -c 'trap \"stty size; exit\" WINCH; stty size; while sleep 0.05; do :; done'")
    prompt.expect("\n30 100\n")
    prompt.tmux("resize-window", "-x", "120", "-y", "40")
    prompt.expect("\n40 120\n")


def test_leaving_gives_the_terminal_back(prompt):
    prompt.press("C-d")
    prompt.expect_prompt("outside>")
    prompt.type("stty -a | grep -ow -- '-*icanon'")
    prompt.expect("\nicanon\n")


def test_a_person_and_a_program_share_one_shell(screen, box):
    box.out("cd /tmp; from_program=1")
    screen.run_hutch("sh", box.name)
    screen.expect_prompt("/tmp#")
    screen.type("for i in $from_program 2; do")
    screen.expect_prompt(">")
    screen.type("from_person=$i; echo $TERM/$i; done")
    screen.expect("/1\n")
    assert "dumb" not in screen.text()
    screen.expect_prompt()
    screen.press("half a line")
    screen.expect("# half a line")
    screen.press("C-c")
    screen.expect("^C")
    assert "person" in refusal(box)
    screen.expect_prompt()
    screen.type("exit")
    screen.expect_prompt("outside>")
    assert box.out("echo $from_person $TERM $PAGER; stty size") == "2 dumb cat\n50 500\n"


def test_a_person_can_answer_a_command_that_a_program_started(screen, box):
    assert box.run('read -r v; echo "[$v]"')["state"] == "waiting_input"
    screen.run_hutch("sh", box.name)
    wait_until(lambda: "person" in refusal(box))
    screen.type("answer")
    screen.expect("[answer]\n")


def test_only_the_first_interactive_run_without_network_names_the_flag(hutch):
    store = hutch.with_empty_store()
    run = [str(hutch.program), "run", "--image", "host"]

    def on_terminal(*words):
        return store.host("script", "-qec", shlex.join([*run, *words, "true"]), "/dev/null").stdout

    assert store.host(*run, "true").stderr == ""
    assert "hutch" not in on_terminal("--net", "none")
    assert "--net nat" in on_terminal()
    assert "hutch" not in on_terminal()


def test_keys_that_a_command_never_read_are_not_run_later(screen, box):
    box.out("mkfifo /tmp/go")
    screen.run_hutch("sh", box.name, "echo $((6 * 7)); cat /tmp/go")
    screen.expect("\n42\n")
    screen.type("touch /tmp/typed")
    screen.expect("42\ntouch /tmp/typed")
    box.call("exec", argv=["sh", "-c", ": >/tmp/go"])
    screen.expect_prompt("outside>")
    screen.run_hutch("sh", box.name)
    screen.expect_prompt()
    screen.type("ls /tmp")
    screen.expect("\ngo\n")


def test_a_terminal_that_vanishes_leaves_nothing_for_the_next_client(screen, box):
    screen.run_hutch("sh", box.name)
    screen.expect_prompt()
    screen.tmux("new-window", ";", "kill-window", "-a")
    wait_until(lambda: box.call("shell.list")["shells"][0]["state"] == "idle")
    assert box.out("echo clean") == "clean\n"
