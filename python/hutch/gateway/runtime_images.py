"""The images of OpenHands' Remote Runtime API.

OpenHands would have its server built into an image. Here the gateway does that server's work, so a
"build" reads only which image to start from, and adds the programs and the user that agents expect.
No step of the caller's Dockerfile runs.
"""

import asyncio
import base64
import contextlib
import functools
import io
import re
import tarfile
import time
import zlib
from typing import IO

from starlette.datastructures import UploadFile

from hutch.actions import default_network, prepare_image, survey
from hutch.aio import in_thread
from hutch.errors import (
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
    UnsupportedError,
)
from hutch.gateway import shapes
from hutch.gateway.call import Call, form_of
from hutch.gateway.fleet import Fleet
from hutch.gateway.guard import Access, Route
from hutch.results import Json

_REGISTRY = "openhands.invalid"
_UPSTREAMS_DEFAULT = "nikolaik/python-nodejs:python3.12-nodejs22"
_EXTRA_DEPS = re.compile(r"^# Install extra dependencies.*\n\s*(USER .*\n)?RUN ", re.MULTILINE)
_MAX_READ = 1 << 20
_MAX_REMEMBERED = 1000
# OpenHands waits 60 seconds for an answer, and sleeps 30 between its questions.
_SECONDS_TO_ANSWER = 50


def _dockerfile(context: IO[bytes]) -> str:
    """It sorts first in OpenHands' archive, so only the start of that is unpacked."""
    with contextlib.suppress(ValueError, zlib.error, tarfile.TarError):
        packed = base64.b64decode(context.read(_MAX_READ))
        start = zlib.decompressobj(wbits=31).decompress(packed, _MAX_READ)
        with tarfile.open(fileobj=io.BytesIO(start), mode="r:") as archive:
            for member in archive:
                if member.isreg() and member.name in ("Dockerfile", "./Dockerfile"):
                    return start[member.offset_data :][: member.size].decode()
    raise InvalidArgumentError("the context is a tar.gz in base64, which begins with a Dockerfile")


class RuntimeImages:
    def __init__(self) -> None:
        # By the name under which OpenHands asked. Each gives its base image.
        self._builds: dict[str, asyncio.Task[str | None]] = {}

    @staticmethod
    def _base(fleet: Fleet, image: str) -> str | None:
        """None is hutch's image for agents. OpenHands sends its default when it has no wish."""
        if fleet.policy.level != "full":
            raise UnsupportedError("OpenHands needs a gateway at the level full")
        try:
            fleet.policy.check_image(image)
        except PermissionDeniedError:
            if image != _UPSTREAMS_DEFAULT:
                raise
            is_chosen = fleet.policy.images or "image" in fleet.policy.base
            return fleet.policy.default_image if is_chosen else None
        return image

    @staticmethod
    async def _prepare(fleet: Fleet, base: str | None, has_user: bool) -> str:
        policy = fleet.policy
        asked = policy.widest_network().model_copy(update={"image": base or "debian"})
        options = policy.options(asked, None)
        # Without the policy's volumes and variables, which must not end up in an image.
        kept = ("cgroup_parent", "net", "allow_host", "add_host")
        builder = {name: policy.base[name] for name in kept if name in policy.base}
        builder |= {k: v for k, v in options.items() if k not in ("policy", "image", "pull")}
        if (base or "debian") == "debian":
            # Only Debian's packages and hutch's scripts run, so it is no caller's way out.
            builder = {k: v for k, v in builder.items() if k not in kept[1:]} | default_network()

        def prepare() -> str:
            uid = survey("full").openhands_uid("volume" in policy.base) if has_user else None
            return prepare_image(base, openhands_uid=uid, pull=options["pull"], network=builder)

        with fleet.place_for_one():
            return await in_thread(prepare)

    async def prepared(self, fleet: Fleet, image: str, has_user: bool) -> str:
        base = await self._builds[image] if image in self._builds else self._base(fleet, image)
        return await self._prepare(fleet, base, has_user)

    async def _prefix(self, call: Call) -> Json:
        return {"registry_prefix": _REGISTRY}

    def _begin(self, fleet: Fleet, target: str, image: str, refusal: str | None = None) -> None:
        # OpenHands shows a failed build's error, and only the status of a failed request.
        async def work() -> str | None:
            if refusal:
                raise UnsupportedError(refusal)
            base = self._base(fleet, image)
            await self._prepare(fleet, base, has_user=False)
            return base

        self._builds[target] = asyncio.create_task(work())
        if len(self._builds) > _MAX_REMEMBERED:
            del self._builds[next(iter(self._builds))]

    async def _exists(self, call: Call) -> Json:
        target = call.request.query_params.get("image", "")
        work = self._builds.get(target)
        is_made = bool(work and work.done() and not work.exception())
        # Only a build tells the base image, and an OpenHands from PyPI lacks the files to ask for
        # one. With one image there is nothing to tell.
        if call.fleet.policy.has_one_image and target.startswith(f"{_REGISTRY}/") and not is_made:
            if not work or work.done():
                self._begin(call.fleet, target, _UPSTREAMS_DEFAULT)
            await asyncio.wait([self._builds[target]], timeout=_SECONDS_TO_ANSWER)
        elif not is_made:
            return {"exists": False}
        return {"exists": True, "image": {"upload_time": time.time(), "image_size_bytes": 0}}

    async def _build(self, call: Call) -> Json:
        async with form_of(call) as form:
            context, target = form.get("context"), form.get("target_image")
            if not isinstance(context, UploadFile) or not isinstance(target, str):
                raise InvalidArgumentError("a build has the file context, and a target_image")
            dockerfile = await in_thread(functools.partial(_dockerfile, context.file))
        origin = re.search(r"^FROM\s+(\S+)", dockerfile, re.MULTILINE)
        if not origin or not re.fullmatch(shapes.IMAGE, origin[1]) or len(target) > 1000:
            raise InvalidArgumentError("the Dockerfile must begin FROM an image")
        refusal = "a gateway runs no runtime_extra_deps; build them into an image that it allows"
        has_extras = _EXTRA_DEPS.search(dockerfile)
        self._begin(call.fleet, target, origin[1], refusal if has_extras else None)
        return {"build_id": target}

    async def _status(self, call: Call) -> Json:
        target = call.request.query_params.get("build_id", "")
        if target not in self._builds:
            raise NotFoundError("there is no such build")
        work = self._builds[target]
        await asyncio.wait([work], timeout=_SECONDS_TO_ANSWER)
        if not work.done():
            return {"status": "WORKING"}
        if work.exception():
            return {"status": "FAILURE", "error": str(work.exception())}
        return {"status": "SUCCESS", "image": target}

    def routes(self) -> list[Route]:
        return [
            Route("GET", "/registry_prefix", Access.GATEWAY, self._prefix),
            Route("GET", "/image_exists", Access.GATEWAY, self._exists),
            Route("POST", "/build", Access.GATEWAY, self._build, upload=True),
            Route("GET", "/build_status", Access.GATEWAY, self._status),
        ]
