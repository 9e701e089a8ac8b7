"""The sandboxes that this gateway made: their count, snapshots, leases and idle time."""

import asyncio
import contextlib
import functools
import json
import logging
import math
import re
import secrets
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from hutch import images
from hutch._local import LocalHost
from hutch._program import Program
from hutch.aio import in_thread
from hutch.errors import (
    HutchError,
    NotFoundError,
    PermissionDeniedError,
    StoppedError,
    TooLargeError,
)
from hutch.gateway import shapes
from hutch.gateway.member import RECORD, BoundBackend, Member, digest
from hutch.gateway.policy import SNAPSHOTS, Policy
from hutch.gateway.room import Room
from hutch.results import Json
from hutch.sandbox import Sandbox

_SWEEP_SECONDS = 5.0
_SECONDS_TO_START = 3600
log = logging.getLogger("hutch.gateway")


@dataclass(frozen=True)
class Bounds:
    """0 is no bound."""

    sandboxes: int
    snapshots: int
    body: int
    upload: int
    rate: float
    lease: float
    idle: float
    keep: float


class Fleet:
    def __init__(self, store: Path, policy: Policy, bounds: Bounds, room: Room) -> None:
        self.store, self.policy, self.bounds, self.room = store, policy, bounds, room
        self.members: dict[str, Member] = {}
        self.by_key: dict[bytes, Member] = {}
        self._program = Program()
        self._host = LocalHost(self._program)
        self._deadlines: dict[str, float] = {}
        self._promised = {"sandboxes": 0, "snapshots": 0}
        self._snapshots = self._stored_snapshots()
        self._pending = store / "gateway/pending"
        self._pending.mkdir(exist_ok=True)
        self._old_notes = list(self._pending.iterdir())
        for path in store.glob(f"sandboxes/*/{RECORD}"):
            try:
                self._enter(self._member(path.parent, json.loads(path.read_bytes())))
            except (OSError, ValueError, KeyError, TypeError) as error:
                log.warning("%s is not served, as its record is damaged: %s", path.parent, error)

    # ---- Members ----

    def _member(self, folder: Path, record: Json) -> Member:
        backend = BoundBackend(self._program, folder, record, self.policy, self.check_copy)
        return Member(folder, record, backend)

    def check_copy(self, size: int) -> None:
        """Of what the gateway itself holds on a caller's behalf, so far."""
        if size > self.bounds.upload:
            raise TooLargeError(
                f"a copy is at most {self.bounds.upload} bytes here; --max-upload sets that"
            )
        self.room.check_disk()

    def _enter(self, member: Member) -> Member:
        if stale := self.members.get(member.name):
            self._forget(stale)
        self.members[member.name] = self.by_key[digest(member.key)] = member
        if member.lease:
            self._deadlines[member.lease] = time.monotonic() + (self.bounds.lease or math.inf)
        return member

    def _forget(self, member: Member) -> None:
        member.channel.disconnect()
        if self.by_key.pop(digest(member.key), None):
            del self.members[member.name]

    def _forget_removed(self) -> None:
        for member in [member for member in self.members.values() if not member.exists()]:
            self._forget(member)

    def _adopt(self, name: str, lease: str | None, session: Json | None = None) -> Member:
        folder = self.store / "sandboxes" / name
        key = secrets.token_urlsafe(32)
        record = {"key": key, "lease": lease, "level": self.policy.level, "session": session}
        member = self._member(folder, record)
        member.save()
        return self._enter(member)

    async def _adopt_all(
        self, names: list[str], lease: str | None, session: Json | None = None
    ) -> list[Member]:
        try:
            return [self._adopt(name, lease, session) for name in names]
        except OSError:
            await in_thread(lambda: self._program.run("rm", "--force", "--", *names))
            raise

    @contextlib.contextmanager
    def _promise(self, what: str, present: int, count: int) -> Iterator[None]:
        """What is still being made counts too."""
        most = getattr(self.bounds, what)
        if most and present + self._promised[what] + count > most:
            raise HutchError(
                f"this gateway holds at most {most} {what}; remove some, or try again later",
                "too_many",
            )
        self.room.check()
        self._promised[what] += count
        try:
            yield
        finally:
            self._promised[what] -= count

    @contextlib.contextmanager
    def _naming(self, chosen: str | None) -> Iterator[str]:
        """Notes a new name, so that the next gateway finds what this one had no time to record.

        Not one that a caller chose: that could be the name of one of the operator's own.
        """
        if chosen:
            yield chosen
            return
        note = self._pending / f"box-{secrets.token_hex(6)}"
        note.touch()
        try:
            yield note.name
        except Exception:
            note.unlink()
            raise
        note.unlink()

    async def _remove_strays(self) -> None:
        for note in list(self._old_notes):
            folders = self.store.glob(f"sandboxes/{note.name}*")
            if names := [folder.name for folder in folders if folder.name not in self.members]:
                await in_thread(functools.partial(self._program.run, "rm", "--force", "--", *names))
            # Its start may still be pulling an image.
            if time.time() - note.stat().st_mtime > _SECONDS_TO_START:
                self._old_notes.remove(note)
                note.unlink()

    def place_for_one(self) -> contextlib.AbstractContextManager[None]:
        return self._promise("sandboxes", len(self.members), 1)

    async def start(
        self, asked: shapes.Start, session: Json | None = None, prepared: str | None = None
    ) -> tuple[Member, list[str]]:
        """Also returns hutch's notices. `prepared` is an image that the gateway has made."""
        own_image = prepared or self.snapshot_named(asked.options.image)
        options = self.policy.options(asked.options, own_image)
        notices: list[str] = []
        with self.place_for_one(), _without_hints(), self._naming(asked.options.name) as name:
            options["name"] = name
            backend = await in_thread(
                lambda: self._host.start(options, asked.command, asked.service, True, notices)
            )
            [member] = await self._adopt_all([backend.name], asked.lease, session)
        return member, notices

    async def fork(self, parent: Member, asked: shapes.Fork) -> tuple[list[Member], list[str]]:
        params = asked.model_dump(exclude={"lease"}, exclude_none=True)
        room = self._promise("sandboxes", len(self.members), asked.count)
        with room, self._naming(asked.name) as name:
            result = await parent.channel.call("fork", params | {"name": name})
            names = [child["name"] for child in result["children"]]
            return await self._adopt_all(names, asked.lease), result["notes"]

    async def resume(self, member: Member, by_own_key: bool = False) -> None:
        """A start renews the timeout, so a sandbox's own key starts it only within the first."""
        if by_own_key and 0 < self.policy.limits["timeout"] < time.time() - member.granted:
            try:
                await member.channel.call("resume")  # ends a pause, and starts nothing
            except StoppedError:
                raise PermissionDeniedError(
                    "the sandbox is past this gateway's --timeout; the gateway's key can resume it"
                ) from None
            return
        is_stopped = await member.channel.state() == "stopped"
        if is_stopped:
            self.room.check()
            member.executor = None
        await member.manage(Sandbox.resume)
        if is_stopped and not by_own_key:
            member.granted = time.time()
            member.save()

    async def remove(self, member: Member) -> None:
        if member.exists():
            await member.manage(Sandbox.remove)
        self._forget(member)

    async def listing(self) -> list[Json]:
        everything = await in_thread(self._host.sandboxes)
        self._forget_removed()
        return [facts for facts in everything if facts["name"] in self.members]

    # ---- Snapshots ----

    @staticmethod
    def _stored_snapshots() -> set[str]:
        return {each["name"] for each in images.list_images() if each["name"].startswith(SNAPSHOTS)}

    @staticmethod
    def _stored_name(image: str) -> str:
        return SNAPSHOTS + image.removeprefix(SNAPSHOTS).removesuffix(":latest")

    def snapshot_named(self, image: str | None) -> str | None:
        stored = self._stored_name(image or "")
        return stored if stored in self._snapshots else None

    async def snapshots(self) -> list[str]:
        self._snapshots = await in_thread(self._stored_snapshots)
        return sorted(self._snapshots)

    async def snapshot(self, member: Member, image: str) -> Json:
        stored = self._stored_name(image)
        if len(self._snapshots) >= self.bounds.snapshots > 0:
            await self.snapshots()
        with self._promise("snapshots", len(self._snapshots - {stored}), 1):
            result = await member.channel.call("snapshot", {"image": stored})
            self._snapshots.add(result["image"])
        return result

    async def remove_snapshot(self, image: str) -> None:
        stored = self.snapshot_named(image)
        if not stored:
            raise NotFoundError(f"this gateway has no snapshot '{image[:200]}'")
        with _without_hints():
            await in_thread(lambda: images.remove(stored))
        self._snapshots.discard(stored)

    async def restore(self, member: Member, image: str) -> Json:
        stored = self.snapshot_named(image)
        if not stored:
            self.policy.check_image(image)
        member.executor = None
        with _without_hints():
            return await member.channel.call("restore", {"image": stored or image})

    # ---- Time ----

    def renew(self, lease: str) -> None:
        if lease in self._deadlines:
            self._deadlines[lease] = time.monotonic() + (self.bounds.lease or math.inf)

    async def end_lease(self, lease: str) -> None:
        for member in [member for member in self.members.values() if member.lease == lease]:
            await self.remove(member)

    async def _expire(self, member: Member) -> None:
        now = time.monotonic()
        unused = 0 if member.users else now - member.last_used
        if member.lease and now > self._deadlines[member.lease]:
            log.info("removing %s: its lease ran out", member.name)
            await self.remove(member)
        elif 0 < self.bounds.keep < unused:
            log.info("removing %s: it has not been used for %.0f s", member.name, unused)
            await self.remove(member)
        elif 0 < self.bounds.idle < unused and not member.was_idle:
            log.info("stopping %s: it has not been used for %.0f s", member.name, unused)
            member.was_idle = True
            with contextlib.suppress(StoppedError):
                await member.channel.call("stop")

    async def sweep_forever(self) -> None:
        spans = (self.bounds.lease, self.bounds.idle, self.bounds.keep)
        # No owner could be heard until now.
        for lease in self._deadlines:
            self.renew(lease)
        while True:
            await asyncio.sleep(min([_SWEEP_SECONDS, *(span / 4 for span in spans if span)]))
            for member in list(self.members.values()):
                try:
                    await (self._expire if member.exists() else self.remove)(member)
                except Exception as error:
                    log.warning("cannot end %s: %s", member.name, error)
            try:
                await self._remove_strays()
            except Exception as error:
                log.warning("cannot remove what an earlier gateway left: %s", error)
            leases = {member.lease for member in self.members.values()}
            self._deadlines = {name: at for name, at in self._deadlines.items() if name in leases}


@contextlib.contextmanager
def _without_hints() -> Iterator[None]:
    """hutch's advice on a missing image names the store's other ones."""
    try:
        yield
    except NotFoundError as error:
        raise NotFoundError(re.sub(r"; did you mean .*", "", str(error))) from None
