"""Many starts, and many commands in a few long-lived sandboxes. Each has a status and bytes of its
own to give back, and nothing may grow."""

import base64
import contextlib
import os
import random
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from soak_family import Fault, descendants, expect, patience, read_proc, threads_of
from soak_rig import Caller, Connection, Rig, Tally, level_options

STARTS_IN_A_ROUND, STARTS_AT_ONCE = 50, 3
SHELLS = 4
# The event log keeps up to 8 MiB, and malloc does not give back all at once.
MOST_GROWTH = {"bytes on disk": 9 << 20, "bytes of memory": 4 << 20}


def random_size(chance: random.Random) -> int:
    """Mostly small, and now and then past a pipe's or a terminal's buffer."""
    return chance.randrange(chance.choices([2, 100, 5_000, 200_000], [10, 80, 9, 1])[0])


def start_together(caller: Caller, tally: Tally, count: int) -> None:
    """They sweep the store beside each other."""
    family, chance = caller.rig.family, tally.random
    waited = {}
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            [level] = chance.choices(["full", "confined"], [4, 1])
            [limits] = chance.choices([[], ["--memory=64m", "--pids=64"]], [9, 1])
            given, status = chance.randbytes(random_size(chance)), chance.randrange(124)
            ending = chance.choice(["", "", "echo x >file;", "sleep 1000 &"])
            argv = [str(caller.rig.program), "run", *level_options(level), *limits, "--"]
            argv += ["sh", "-c", f"cat; echo {status} >&2; {ending} exit {status}"]
            files = [stack.enter_context(open(os.memfd_create("io"), "w+b", 0)) for _ in range(3)]
            os.pwrite(files[0].fileno(), given, 0)
            pid = family.spawn(caller.uid, argv, caller.env, [file.fileno() for file in files])
            waited[pid] = (argv, given, status, files)
            tally.done[f"starts, {level}"] += 1
        while waited:
            with patience():
                pid, ended = family.step()
            if pid in waited:
                argv, given, status, files = waited.pop(pid)
                output, errors = (
                    Path(f"/dev/fd/{file.fileno()}").read_bytes() for file in files[1:]
                )
                errors = re.sub(rb"hutch: not a hard limit.*\n", b"", errors)
                got = (os.waitstatus_to_exitcode(ended), errors, output == given)
                expect(got == (status, b"%d\n" % status, True), f"{argv[1:]} gave {got}")
                tally.done["bytes passed through"] += len(given)


def soak_starts(rig: Rig, tally: Tally) -> None:
    for number, first in enumerate(range(0, tally.count, STARTS_IN_A_ROUND)):
        if not tally.has_time():
            return
        caller = rig.callers[number % len(rig.callers)]
        left = min(STARTS_IN_A_ROUND, tally.count - first)
        with caller.round(tally, f"round {number}"):
            while left:
                count = min(left, tally.random.randint(1, STARTS_AT_ONCE))
                start_together(caller, tally, count)
                left -= count
    tally.is_whole = True


def encode(data: bytes) -> str:
    return base64.b64encode(data).decode()


Request = tuple[str, dict[str, Any], dict[str, Any]]  # a method, its params, what its result holds


def shell_request(chance: random.Random, lane: int, earlier: int) -> Request:
    """The shell counts its commands, so one that it lost or ran twice shows in the next."""
    text, status = chance.randbytes(random_size(chance) // 2).hex(), chance.randrange(256)
    command, output, status = chance.choices(
        [
            (f"echo $n:{text}; let ++n; return {status}", f"{earlier}:{text}\n", status),
            (f"printf %s {text} >&2; let ++n", text, 0),
            (f"let ++n; cat <<<'{text}'; (exit {status})", f"{text}\n", status),
        ],
        [16, 3, 1],
    )[0]
    wanted = {"state": "done", "exit_code": status, "output": output}
    return "shell.run", {"shell": f"lane-{lane}", "command": command}, wanted


def exec_request(chance: random.Random) -> Request:
    data, status = encode(chance.randbytes(random_size(chance))), chance.randrange(256)
    params = {"argv": ["sh", "-c", f"cat; exit {status}"], "stdin": data, "encoding": "base64"}
    return "exec", params, {"state": "done", "exit_code": status, "stdout": data, "stderr": ""}


def check_together(connection: Connection, requests: list[Request], tally: Tally) -> None:
    with patience():
        for number, (method, params, _) in enumerate(requests):
            connection.send(number, method, params)
        for _ in requests:
            reply = connection.receive()
            method, params, wanted = requests[reply["id"]]
            got = {key: reply["result"].get(key) for key in wanted}
            expect(got == wanted, f"{method} {str(params)[:200]} gave {str(reply)[:400]}")
            tally.done[f"requests: {method}"] += 1


def footprint(caller: Caller, supervisor: int) -> dict[str, int]:
    pids = [supervisor, *descendants(supervisor)]
    own = [pid for pid in pids if read_proc(pid, "comm").startswith("hutch")]
    memory = (re.findall(r"RssAnon:\s*(\d+)", read_proc(pid, "status")) for pid in own)
    files = [path.lstat() for path in (caller.store / "sandboxes").rglob("*")]
    return {
        "threads": sum(len(threads_of(pid)) for pid in pids),
        "descriptors": sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in pids),
        "mounts": sum(read_proc(pid, "mountinfo").count("\n") for pid in pids),
        "cgroups": sum(len(list(os.walk(top))) for top in caller.rig.cgroups),
        "bytes on disk": sum(file.st_blocks * 512 for file in files),
        "bytes of memory": sum(int(kib) * 1024 for found in memory for kib in found),
    }


def settled(
    measure: Callable[[], dict[str, int]], is_right: Callable[[dict[str, int]], bool]
) -> dict[str, int]:
    """A reply can come before its thread and descriptors are gone."""
    sizes: dict[str, int] = {}
    try:
        with patience():
            while True:
                with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                    if is_right(sizes := measure()):
                        return sizes
                time.sleep(0.01)
    except Fault as fault:
        raise Fault(f"it grew to {sizes}") from fault


def work_sandbox(caller: Caller, level: str, tally: Tally, count: int) -> None:
    chance = tally.random
    with caller.started(*level_options(level)) as (described, connection):
        for lane in range(SHELLS):
            connection.call("shell.run", shell=f"lane-{lane}", command="n=0")

        def measure() -> dict[str, int]:
            return footprint(caller, described["supervisor_pid"])

        before = settled(measure, lambda _: True)
        for batch in range(-(-count // SHELLS)):
            if not tally.has_time():
                break
            requests = [shell_request(chance, lane, batch) for lane in range(SHELLS)]
            if batch % 10 == 0:
                data = encode(chance.randbytes(random_size(chance)))
                place = {"path": "file", "encoding": "base64"}
                requests += [exec_request(chance), ("file.write", place | {"content": data}, {})]
            elif batch % 10 == 1:
                requests.append(("file.read", place, {"content": data}))
            check_together(connection, requests, tally)
            if batch % 1000 == 0:  # clients come and go
                Connection(described["socket"]).close()

        limits = {what: size + MOST_GROWTH.get(what, 0) for what, size in before.items()}
        after = settled(measure, lambda sizes: all(sizes[w] <= limits[w] for w in sizes))
        for what in after:
            key = f"{what} gained, at most, by a sandbox"
            tally.done[key] = max(tally.done[key], after[what] - before[what])


def soak_commands(rig: Rig, tally: Tally) -> None:
    places = [(caller, level) for caller in rig.callers for level in ("full", "confined")]
    for caller, level in places:
        with caller.round(tally, level):
            work_sandbox(caller, level, tally, -(-tally.count // len(places)))
    tally.is_whole = tally.has_time()
