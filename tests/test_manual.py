"""The man page, the shells' completion and the .deb."""

import os
import pty
import re
import select
import subprocess

import pytest
from checkout import BUILD
from harness import SLOWNESS
from tarballs import entry, pack

SHELLS = {
    "bash": ("bash --norc -i", ". {share}/bash-completion/completions/hutch"),
    "zsh": (
        "zsh -f -i",
        "fpath=({share}/zsh/site-functions $fpath); autoload compinit; compinit -uD; bindkey -e",
    ),
}
# What is typed, and what Tab makes of its last word.
COMPLETIONS = {
    "sna": "snapshot",
    "--json-errors image imp": "import",
    "help pol": "policy",
    "run --read": "--read-only",
    "run --net na": "nat",
    "run --net=priv": "--net=private:",
    "run -it --level c": "confined",
    "run --policy nes": "nested",
    "run --image=example.org/a:": "--image=example.org/a:1",
    "start --image ho": "host",
    "run --env-file=set": "--env-file=settings",
    "run -iv set": "settings",
    "run --name set": "set",
    "run -- ls --read": "--read",
    "run ls --read": "--read",
    "exec -u 7 bu": "burrow",
    "exec burrow bu": "bu",
    "rm -f other bu": "burrow",
    "snapshot burrow ex": "example.org/a:1",
    "cp settings bu": "burrow:",
    "image build -t new fol": "folder",
}


def helps(hutch, *path):
    """Of each command that has none beneath it."""
    text = hutch("help", *path).stdout
    for name in re.findall(r"^  ([a-z]+)  ", text.partition("Examples:")[0], re.MULTILINE):
        inner = hutch("help", *path, name).stdout
        yield from helps(hutch, *path, name) if "\nCommands:" in inner else [inner]


def test_the_man_page_has_each_line_of_each_help(caller, program):
    page = program.parents[1] / "share/man/man1/hutch.1"
    command = ["groff", "-man", "-Tascii", "-P-cbou", "-ww", "-rLL=999n", page]
    shown = subprocess.run(command, capture_output=True, text=True, check=True)
    assert shown.stderr == ""
    words = " ".join(shown.stdout.split())
    lines = [line for text in helps(caller("single", debian=False)) for line in text.splitlines()]
    assert len(lines) > 300
    for line in set(lines) - {"Options:", "Examples:"}:
        assert " ".join(line.removeprefix("Usage:").split()) in words


def read_until(terminal, pattern):
    seen = b""
    while not (found := re.search(pattern, seen)):
        assert select.select([terminal], [], [], 120 * SLOWNESS)[0], seen
        seen += os.read(terminal, 4096)
    return found


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_commands_flags_values_and_names(caller, program, shell):
    hutch = caller("single", debian=False).with_empty_store()
    hutch("image", "import", "-", "example.org/a:1", input=pack(entry("a")), text=False)
    hutch.names.append("burrow")
    hutch("start", "--image", "host", "--name", "burrow")
    command, setup = SHELLS[shell]
    terminal, inner = pty.openpty()
    options = {"stdin": inner, "stdout": inner, "stderr": inner}
    options["cwd"] = hutch.folder({"settings": "", "folder/a": ""})
    env = {"PATH": f"{program.parent}:/usr/bin:/bin", "TERM": "dumb"}
    with hutch.spawn(["setsid", "--ctty", *command.split()], env, **options):
        setup = setup.format(share=program.parents[1] / "share")
        os.write(terminal, f"{setup}; PS1=$((6 * 7))ready\n".encode())
        read_until(terminal, b"42ready")
        for typed, wanted in COMPLETIONS.items():
            # Ctrl-A goes to the line's start, so that the line is printed and not run.
            os.write(terminal, f"hutch {typed}\t\x01echo $((6 * 7))is \n".encode())
            line = read_until(terminal, rb"(?s)42is (.*?)\r\n.*42ready")[1].decode()
            assert line.split()[-1].rstrip("/") == wanted, typed
        os.write(terminal, b"exit\n")
    os.close(terminal)
    os.close(inner)


def test_completion_makes_no_store(caller):
    hutch = caller("single", debian=False).with_empty_store()
    assert hutch("--complete", "rm", "").stdout == ""
    assert not hutch.home.exists()


def test_the_deb_has_debians_layout_and_runs_from_any_root(caller):
    hutch = caller("single", debian=False).with_empty_store()
    folder = hutch.folder()
    config = BUILD / "CPackConfig.cmake"
    subprocess.run(["cpack", "--config", config, "-B", folder], check=True, capture_output=True)
    [deb] = folder.glob("hutch_*.deb")
    assert "libcjson1" in subprocess.check_output(["dpkg-deb", "-f", deb, "Depends"], text=True)
    subprocess.run(["dpkg-deb", "-x", deb, folder / "root"], check=True)
    usr = folder / "root/usr"
    for path in ("man/man1/hutch.1.gz", "zsh/vendor-completions/_hutch", "doc/hutch/copyright"):
        assert (usr / "share" / path).is_file()
    assert hutch.host(usr / "bin/hutch", "run", "--image=host", "echo", "hi").stdout == "hi\n"
