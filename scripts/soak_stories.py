"""Short uses of hutch in which any one step may be harmed, each with what must be true afterwards:
what was stored is still there, a change is whole or absent, and it is whole if hutch said so."""

import random
from collections.abc import Callable

from soak_family import Outcome, expect
from soak_rig import ASK_PROXY, IMAGE, Caller, level_options, tarball

# Longer than a pipe holds, so that they pass in pieces.
OLD, NEW = (random.Random(seed).randbytes(150_000) for seed in (1, 2))
BOX = "box"
Story = Callable[["Play"], None]
STORIES: dict[str, Story] = {}


def story(function: Story) -> Story:
    STORIES[function.__name__] = function
    return function


class Play:
    def __init__(self, caller: Caller) -> None:
        self.caller, self.tracer = caller, caller.rig.family

    def act(self, step: str, *words: object, given: bytes = b"") -> Outcome:
        """A step that may be harmed. Until one is, each must succeed."""
        self.tracer.current_step = step
        outcome = self.caller.hutch(*words, given=given, traced_as=step)
        self.tracer.current_step = ""
        expect(outcome.status == 0 or self.tracer.has_struck, f"{step}, unharmed: {outcome}")
        # A killed process says nothing, and one that a kill of its command ends need not.
        is_silent = outcome.status in (0, -9, 137)
        expect(is_silent or outcome.errors, f"{step} failed and gave no reason: {outcome}")
        return outcome

    def start_box(self, level: str = "full") -> None:
        """The box has a shell, and OLD in the file `data` of its directory."""
        self.caller.must("start", "--name", BOX, *level_options(level), traced_as=BOX)
        self.caller.must("cp", self.caller.file("old", OLD), f"{BOX}:data")
        self.caller.must("sh", BOX, "x=1")

    def read(self, box: str, *argv: str) -> bytes:
        """Whatever happened to it, a sandbox answers, or does after `stop` and `resume`."""
        outcome = self.caller.hutch("exec", box, "--", *argv)
        if outcome.status == 0:
            return outcome.output
        self.caller.must("stop", box)
        self.caller.must("resume", box)
        return self.caller.must("exec", box, "--", *argv)

    def expect_data(self, box: str, *allowed: bytes) -> None:
        found = self.read(box, "cat", "data")
        name = {OLD: "old", NEW: "new"}.get(found, f"{len(found)} other bytes of")
        expect(found in allowed, f"{box} holds the {name} data")

    def names(self, *listing: str) -> set[str]:
        return {item["name"] for item in self.caller.json(*listing, "ls")}

    def image_data(self, image: str) -> bytes:
        return self.caller.must("run", "--image", image, "--", "cat", "/data")

    def tidy(self) -> None:
        if boxes := self.names():
            self.caller.must("rm", "-f", *boxes)
        if images := self.names("image") - {IMAGE, "host"}:
            self.caller.must("image", "rm", *images)
        if any(self.caller.store.glob("cache/*")):
            self.caller.must("image", "prune")


def either(outcome: Outcome, before: bytes, after: bytes) -> tuple[bytes, ...]:
    return (after,) if outcome.status == 0 else (before, after)


def run_with(play: Play, *options: str) -> None:
    command = ["bash", "--norc", "-c", f"{ASK_PROXY}; sleep 1000 & cat"]
    outcome = play.act("run", "run", *options, "--", *command, given=NEW)
    expect(outcome.status != 0 or outcome.output == NEW, f"lost output: {outcome}")


@story
def run(play: Play) -> None:
    limits = ["--memory=64m", "--pids=64", "--disk=1g"]
    run_with(play, *level_options("full"), *limits, "--allow-host=example.invalid", "-p", "80")


@story
def run_confined(play: Play) -> None:
    run_with(play, *level_options("confined"), "--memory=64m")


@story
def start(play: Play) -> None:
    # A private network takes /dev/net/tun, which may be root's alone.
    network = "private:soak" if play.caller.uid == 0 else "none"
    options = ["--name", BOX, "--image", IMAGE, "--net", network]
    outcome = play.act("start", "start", *options, "--", "sleep", "1000")
    if BOX in play.names():
        expect(play.read(BOX, "sh", "-c", "echo up") == b"up\n", "the sandbox does not answer")
    else:
        expect(outcome.status != 0, "the sandbox that was started is not listed")


def write_at(play: Play, level: str) -> None:
    play.start_box(level)
    before = play.read(BOX, "ls", "-A")
    outcome = play.act("cp", "cp", play.caller.file("new", NEW), f"{BOX}:data")
    play.expect_data(BOX, *either(outcome, OLD, NEW))
    after = play.read(BOX, "ls", "-A")
    # A file cannot be linked over another, so it has a name of its own until the next call.
    extra = [name for name in after.split() if name not in before.split()]
    is_excused = play.tracer.target and play.tracer.target.name.startswith("rename")
    expect(not extra or is_excused, f"left in the sandbox: {extra}")


@story
def write(play: Play) -> None:
    write_at(play, "full")


@story
def write_confined(play: Play) -> None:
    write_at(play, "confined")


@story
def commands(play: Play) -> None:
    play.start_box()
    copy = play.caller.file("copy", b"")
    steps = {
        "exec": (("exec", BOX, "--", "cat"), NEW, NEW),
        "sh": (("sh", BOX, "wc -c <data"), b"", b"%d\n" % len(OLD)),
        "diff": (("diff", BOX), b"", b"A /data\n"),
    }
    for step, (words, given, wanted) in steps.items():
        outcome = play.act(step, *words, given=given)
        expect(outcome.status != 0 or outcome.output == wanted, f"{step}: {outcome}")
    outcome = play.act("cp", "cp", f"{BOX}:data", copy)
    expect(copy.read_bytes() in either(outcome, b"", OLD), "the copy is not whole")
    play.expect_data(BOX, OLD)


@story
def snapshot(play: Play) -> None:
    play.start_box()
    play.caller.must("snapshot", BOX, "saved")
    play.caller.must("cp", play.caller.file("new", NEW), f"{BOX}:data")
    outcome = play.act("snapshot", "snapshot", BOX, "saved")
    expect(play.image_data("saved") in either(outcome, OLD, NEW), "the snapshot is not whole")
    play.expect_data(BOX, NEW)


@story
def restore(play: Play) -> None:
    play.start_box()
    play.caller.must("snapshot", BOX, "saved")
    play.caller.must("cp", play.caller.file("new", NEW), f"{BOX}:data")
    outcome = play.act("restore", "restore", BOX, "saved")
    play.expect_data(BOX, *either(outcome, NEW, OLD))


@story
def fork(play: Play) -> None:
    play.start_box()
    outcome = play.act("fork", "fork", BOX, "--name", "child")
    play.expect_data(BOX, OLD)
    if outcome.status == 0 or "child" in play.names():
        play.expect_data("child", OLD)


def stop_at(play: Play, level: str) -> None:
    play.start_box(level)
    play.act("pause", "pause", BOX)
    play.act("stop", "stop", BOX)
    play.act("resume", "resume", BOX)
    play.expect_data(BOX, OLD)
    outcome = play.act("rm", "rm", "-f", BOX)
    if BOX in play.names():
        expect(outcome.status != 0, "the sandbox that was removed is still listed")
        play.expect_data(BOX, OLD)


@story
def stop(play: Play) -> None:
    stop_at(play, "full")


@story
def stop_confined(play: Play) -> None:
    stop_at(play, "confined")


@story
def images(play: Play) -> None:
    """These images hold no program, so their one file is read from the store."""

    def data_of(name: str) -> bytes:
        [image] = [row for row in play.caller.json("image", "ls") if row["name"] == name]
        return b"".join(
            path.read_bytes()
            for layer in image["layers"]
            for path in play.caller.store.glob(f"layers/{layer}/data")
        )

    old, new = (
        play.caller.file(f"{n}.tar", tarball({"data": d})) for n, d in enumerate((OLD, NEW))
    )
    play.caller.must("image", "import", old, "thing")
    outcome = play.act("import", "image", "import", new, "thing")
    expect(data_of("thing") in either(outcome, OLD, NEW), "the image is not whole")
    if play.tracer.has_struck:
        return
    exported = play.caller.file("exported.tar", b"")
    if play.act("export", "image", "export", "thing", exported).status == 0:
        play.act("import-again", "image", "import", exported, "other")
    play.act("image-rm", "image", "rm", "thing")
    for name in play.names("image") & {"thing", "other"}:
        expect(data_of(name) == NEW, f"the image {name} is not whole")


@story
def build(play: Play) -> None:
    """A second build takes from the cache whatever the harmed one left there."""
    play.caller.file("context/new", NEW)
    text = f"FROM {IMAGE}\nCOPY new /\nRUN cat /new >/data\n"
    words = (
        "image",
        "build",
        "-t",
        "built",
        play.caller.file("context/Dockerfile", text.encode()).parent,
    )
    if play.act("build", *words).status != 0:
        play.caller.must(*words)
    expect(play.image_data("built") == NEW, "the image is not whole")
