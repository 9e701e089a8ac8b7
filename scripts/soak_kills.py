"""Harms one step of a story at one system call: kills the process, or has the disk refuse it."""

import errno
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from soak_family import expect
from soak_rig import Caller, Rig, Tally
from soak_stories import STORIES, Play
from soak_tracer import KILL, Call, unlike_first

# A kill before one of these is the same as a kill before the next call.
UNEVENTFUL = re.compile("brk|get.*|m(un)?map|mprotect|.*stat.*|pread64|rt_sig.*|readlink.*")
OF_THE_DISK = re.compile(
    "copy_file_range|fallocate|f?(data)?sync(fs)?|ftruncate|getdents64|(sym|un)?link(at)?|mkdir(at)?"
    "|mknodat|openat2?|read|p?writev?(64)?|rename(at2?)?|sendfile|splice|[fl]?setxattr"
)
ELSEWHERE = re.compile(
    r"^(pipe|socket|anon_inode):|^(self|N|dev|fd|pts)/|memfd:(?!input|output)|\.so\b"
)
TRIES_FOR_A_KILL = 3  # a moment that depends on timing may not come again


@dataclass
class Moment:
    caller: Caller
    story: str
    call: Call | None

    def __str__(self) -> str:
        return f"{self.story}, {self.call or 'unharmed'}"

    def play(self, tally: Tally, code: int) -> None:
        tracer = self.caller.rig.family
        tracer.aim(self.call, code)
        with self.caller.round(tally, self):
            play = Play(self.caller)
            STORIES[self.story](play)
            play.tidy()
            expect(not tracer.crashes, f"a crash: {tracer.crashes}")


def survey(rig: Rig, tally: Tally) -> Iterator[tuple[Call, Moment]]:
    for caller, story in itertools.product(rig.callers, tally.stories or STORIES):
        if not tally.has_time():
            return
        Moment(caller, story, None).play(tally, KILL)
        for call in rig.family.calls:
            moment = Moment(caller, story, call)
            if tally.only.search(f"{caller.kind}, {moment}"):
                yield call, moment


def harm(rig: Rig, tally: Tally, plan: Iterable[tuple[str, Moment]], code: int) -> None:
    for what, moment in plan:
        if not tally.has_time():
            return
        moment.play(tally, code)
        tally.done[what if rig.family.has_struck else "calls that did not recur"] += 1
    tally.is_whole = tally.has_time()


def soak_kills(rig: Rig, tally: Tally) -> None:
    """The programs take turns. Each is killed at each of its moments before any comes again; a
    program's forks, which may have very few, at each at most once."""
    by_program = defaultdict(list)
    for call, moment in survey(rig, tally):
        if not UNEVENTFUL.fullmatch(call.name):
            by_program[call.program].append((call, moment))

    def kills_of(program: str) -> Iterator[tuple[str, Moment]]:
        moments = unlike_first(by_program[program], tally.random)
        what = f"kills of {program}, which has {len(moments):,} moments"
        tries = iter(moments) if program.endswith("child") else itertools.cycle(moments)
        for moment in itertools.islice(tries, TRIES_FOR_A_KILL * tally.count):
            if tally.done[what] < tally.count:
                yield what, moment

    turns = itertools.zip_longest(*map(kills_of, by_program))
    harm(rig, tally, filter(None, itertools.chain.from_iterable(turns)), KILL)


def is_of_the_disk(call: Call) -> bool:
    return bool(OF_THE_DISK.fullmatch(call.name)) and not ELSEWHERE.search(call.subject)


def soak_disk_errors(rig: Rig, tally: Tally) -> None:
    found = [row for row in survey(rig, tally) if is_of_the_disk(row[0])]
    moments = unlike_first(found, tally.random)
    what = f"calls failed with EIO, of {len(moments):,}"
    harm(rig, tally, ((what, moment) for moment in moments[: tally.count]), errno.EIO)
