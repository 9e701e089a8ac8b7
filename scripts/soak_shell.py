"""Random scripts, sent to the stateful shell a piece at a time, must print and return what plain
bash does for the whole. The grammar leaves out what docs/shell.md says differs from a script."""

import base64
import random
import re

from soak_family import expect
from soak_rig import Connection, Rig, Tally, level_options

# A <name> is replaced with one of its alternatives; the first leads to no more of its own kind.
GRAMMAR = {
    "var": ["a", "b", "status", "line", "i", "REPLY", "TMOUT_", "PS1", "PS2", "_x"],
    "number": ["0", "1", "2", "7", "42", "255"],
    "plain": ["hi", "-n", "-e", "a=b", "é☃", "%s", "a,b", "~x", "!", "!!", "^a^b", "x#y", "@", "/"],
    "word": [
        "<plain>", "<plain>", "$?", "$#", '"$@"', "$<var>", '"${<var>:-none}"', "${#<var>}",
        "'it'\\''s !$ \"so\"'", "$'\\t\\x01\\x03\\x04\\x1a\\x7f'", "$'\\xff\\xc3'",
        "$'a\\r\\nb\\r'",
        "'\t\x03\x04\x1b[A\r'", "'two\nlines'", "a\\\nb", "{1..3}", "{x,y}z", "''", "\\#", "f*",
        "$((<number> * <number> - 1))", '"${list[@]}"', "${<var>//h/j}", '"$(<simple>)"',
        "`echo <plain>`", '"${PWD##*/}"', "$(( n += <number> ))",
    ],
    "words": ["<word>", "<word> <words>"],
    "simple": [
        "echo <words>", "echo <words>", "echo <plain>", "echo", "printf '[%s]' <words>", "true",
        "false", ":", "(exit <number>)", "[[ <word> == h* ]]", "(( <number> ))",
        "seq <number>", "seq 4000", "printf 'a\\0b' | tr -d '\\0'", "cat <<<<word>", "f <words>",
        "ls -N | cat", "sh -c 'echo \"$a\" \"$b\"; exit <number>'", "cat", "read <var>",
        "umask", "pwd",
    ],
    "state": [
        "<var>=<word>", "<var>+=<word>", "export <var>", "export <var>=<plain>", "unset <var>",
        "list+=(<words>)", "set -- <words>", "shift", "IFS=:", "IFS=", "unset IFS", "umask 027",
        "mkdir -p 'd d'; cd 'd d'", "mkdir -p $'n\\nl'; cd $'n\\nl'", "cd \"$TOP\"", "set -f",
        "set +f", "set -a", "set +a", "set -o pipefail", "shopt -s nullglob", "shopt -s xpg_echo",
        "shopt -s extglob", "shopt -s nocasematch", "echo <words> >|f<number>", "set -C",
        "f() { local a=in; <simple>; return <number>; }", "g() { <list>; }", "export -f f",
        "exec 3>>log; echo <word> >&3", "exec 3>&-", "exec 9</dev/null", "readonly r<number>",
        "read -r <var> <<<<word>", "eval '<var>=<plain>'", "declare -A map=([k]=<plain>)",
        "echo() { builtin echo wrapped \"$@\"; }", "unset -f echo", "true() { return 3; }",
        "printf() { builtin echo no printf; }", "pwd() { builtin echo nowhere; }", "hash -r",
        "trap 'builtin echo usr1' USR1", "OPTIND=1; getopts x: <var> -x <plain>", "LC_ALL=C",
        "let 'n = <number>'", "pushd . >/dev/null", "set -o posix", "set +o posix", "set -E -T",
    ],
    "command": [
        "echo <words> >&2",  # in a pipeline it would race with the rest
        "<simple>", "<simple>", "<simple>", "<state>", "<state>", "<state>", "! <simple>",
        "{ <list>; }", "( <list> )", "<simple> | wc -c", "<simple> | sort | cat",
        "if <list>; then <list>; else <list>; fi", "for i in <words>; do <list>; done",
        "for i in 1 2 3\ndo\n<simple> || break\ncontinue\ndone", "<simple> >/dev/null",
        "case <word> in h*) <list>;; *) <simple>;; esac", "<simple>; echo ${PIPESTATUS[@]}",
        "while read -r line; do echo \"<$line>\"; done < <(<simple>)", "echo ${PIPESTATUS[@]}",
        "{ cat <<END\n$a $(echo <plain>) !x\n\ttab\nEND\n}", "{ cat <<-'END'\n\t$a \\\n\tEND\n}",
    ],
    "list": [
        "<command>", "<command>", "<command>; <list>", "<command> && <list>", "<command> || <list>",
    ],
    "piece": [
        "<list>", "<list>", "<list>\n<piece>", "# it's a remark\n<list> # too\n", "  <list>;\n\n",
    ],
}  # fmt: skip
DEEPEST = 7
PIECES, SCRIPTS_IN_A_ROUND = 12, 10
PRELUDE = 'rm -rf top; mkdir top; cd top; TOP=$PWD; PS1=1 PS2=2; f() { echo "f:$*"; }'
# No script can print this.
SEPARATOR = "\x1e"


def expand(name: str, chance: random.Random, depth: int = 0) -> str:
    choice = chance.choice(GRAMMAR[name]) if depth < DEEPEST else GRAMMAR[name][0]
    return re.sub(r"<([a-z]+)>", lambda found: expand(found[1], chance, depth + 1), choice)


def without_places(output: bytes) -> bytes:
    """Bash's own complaints begin with where it was reading."""
    return re.sub(rb"(bash|script|environment|/proc/self/fd/\d+): (line \d+: )?", b"", output)


def plain_bash(connection: Connection, pieces: list[str]) -> list[tuple[bytes, int]]:
    """A function hands `$?` on to the next piece."""
    mark = f"mark() {{ builtin printf '{SEPARATOR}%d{SEPARATOR}' $1; return $1; }}"
    script = "\n".join(["exec 2>&1", mark, *(f"{piece}\nmark $?" for piece in pieces), ""])
    connection.call("file.write", path="script", content=script)
    reply = connection.call("exec", argv=["bash", "script"], encoding="base64", max_output=1 << 25)
    fields = base64.b64decode(reply["stdout"]).split(SEPARATOR.encode())
    return list(zip(map(without_places, fields[::2]), map(int, fields[1::2]), strict=False))


def compare(connection: Connection, pieces: list[str], tally: Tally) -> None:
    for number, (piece, wanted) in enumerate(
        zip(pieces, plain_bash(connection, pieces), strict=False)
    ):
        options = {"stdin": "null", "encoding": "base64", "max_output": 1 << 25}
        reply = connection.call("shell.run", command=piece, **options)
        got = (without_places(base64.b64decode(reply["output"])), reply["exit_code"])
        expect(
            got == wanted and not reply.get("shell_restarted"),
            f"{pieces[1 : number + 1]} gave {str(got)[-300:]}, and bash {str(wanted)[-300:]}",
        )
        tally.done["pieces of scripts"] += 1


def soak_shell(rig: Rig, tally: Tally) -> None:
    for first in range(0, tally.count, SCRIPTS_IN_A_ROUND):
        caller = tally.random.choice(rig.callers)
        level = tally.random.choice(["full", "confined"])
        with caller.round(tally, level), caller.started(*level_options(level)) as (_, connection):
            for number in range(first, min(tally.count, first + SCRIPTS_IN_A_ROUND)):
                if not tally.has_time():
                    break
                chance = random.Random(f"{tally.seed} {number}")
                pieces = [PRELUDE, *(expand("piece", chance) for _ in range(PIECES))]
                compare(connection, pieces, tally)
                connection.call("shell.close")
                tally.done["scripts"] += 1
        if not tally.has_time():
            return
    tally.is_whole = True
