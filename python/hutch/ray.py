"""Sandboxes on a Ray cluster. Ray does all the scheduling; this tells it what a sandbox needs.

`Pool` runs in the driver. `_run` and `_stored_images` run on the nodes.
"""

from __future__ import annotations

import contextlib
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Mapping
from typing import Any, TypeVar

import ray
from ray.exceptions import (
    LocalRayletDiedError,
    NodeDiedError,
    ObjectLostError,
    OutOfMemoryError,
    RayError,
    RayTaskError,
    WorkerCrashedError,
)
from ray.util.scheduling_strategies import (
    In,
    NodeAffinitySchedulingStrategy,
    NodeLabelSchedulingStrategy,
)
from tqdm.auto import tqdm

from hutch import images
from hutch.errors import InvalidArgumentError, StoppedError
from hutch.results import Json
from hutch.sandbox import Sandbox

__all__ = ["NodeLostError", "Pool"]

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_Job = tuple[Any, Json]
# The nodes that hold each image.
_Holders = defaultdict[str, set[str]]

_LOSSES = (
    LocalRayletDiedError,
    NodeDiedError,
    ObjectLostError,
    OutOfMemoryError,
    WorkerCrashedError,
)
_SURVEY_SECONDS = 30
# Enough queued work for the autoscaler to see, yet later items gain from what earlier ones pulled.
_QUEUED_PER_PLACE = 4
_MIN_QUEUED = 64
_SIZE = re.compile(r"(\d+\.?\d*|\.\d+) *(?:([kmgt])i?)?b?", re.IGNORECASE)


class NodeLostError(StoppedError):
    """The sandbox's node or worker process is gone. Its work may have run; it is not repeated."""

    kind = "node_lost"


def _memory(size: object) -> int:
    if size in (None, "none"):
        return 0
    if not (match := _SIZE.fullmatch(str(size))):
        raise InvalidArgumentError(f"memory: {size!r} is not a size; write it like 512m or 2G")
    return int(float(match[1]) * (1 << 10 * " kmgt".index((match[2] or " ").lower())))


def _cpus(count: object) -> float:
    """A sandbox with no limit counts as one CPU."""
    if count in (None, "none"):
        return 1
    if not re.fullmatch(r"\d+\.?\d*|\.\d+", str(count)):
        raise InvalidArgumentError(f"cpus: {count!r} is not a number; write it like 0.5 or 2")
    return float(str(count)) or 1


def _image_name(options: Json) -> str:
    """Docker's spellings of one name as one. A slip here would cost only a pull."""
    name = options.get("image") or "debian"
    return re.sub(r"^((index\.)?docker\.io/)?(library/)?|:latest$", "", name)


def _stored_images() -> list[str]:
    return [image["name"] for image in images.list_images()]


def _survey() -> _Holders:
    """A node that does not answer counts as holding nothing."""
    ask = ray.remote(num_cpus=0, max_retries=0)(_stored_images)
    nodes = ray.nodes()  # type: ignore[no-untyped-call]
    asked = {
        ask.options(scheduling_strategy=NodeAffinitySchedulingStrategy(id, soft=False)).remote(): id
        for id in (node["NodeID"] for node in nodes if node["Alive"])
    }
    answered, silent = ray.wait(list(asked), num_returns=len(asked), timeout=_SURVEY_SECONDS)
    for question in silent:
        ray.cancel(question)
    holders: _Holders = defaultdict(set)
    for answer in answered:
        with contextlib.suppress(RayError):
            for name in ray.get(answer):
                holders[_image_name({"image": name})].add(asked[answer])
    return holders


def _placement(options: Json, holders: _Holders) -> Json:
    if options.get("url"):
        return {"num_cpus": 1}
    needs: Json = {"num_cpus": _cpus(options.get("cpus")), "memory": _memory(options.get("memory"))}
    if nodes := holders.get(_image_name(options)):
        preference: Json = {"ray.io/node-id": In(*sorted(nodes))}  # type: ignore[no-untyped-call]
        needs["scheduling_strategy"] = NodeLabelSchedulingStrategy({}, soft=preference)
    return needs


# With no retries, Ray also never runs it again to rebuild a lost result.
@ray.remote(max_retries=0)
def _run(function: Callable[[Sandbox, Any], Any], job: _Job) -> tuple[str, Any]:
    item, options = job
    with Sandbox(**options) as box:
        return ray.get_runtime_context().get_node_id(), function(box, item)


def _error_from(error: RayError) -> Exception:
    """The function's own exception, or the loss of its node. Ray's account is its cause."""
    own: Exception = error
    if isinstance(error, RayTaskError):
        own = error.cause if isinstance(error.cause, Exception) else error
    elif isinstance(error, _LOSSES):
        own = NodeLostError(f"the sandbox was lost with its node or worker: {error}")
    if own is not error:
        own.__cause__ = error
    return own


def _queue_length(cpus_each: float) -> int:
    places = ray.cluster_resources().get("CPU", 0) / cpus_each
    return max(_MIN_QUEUED, int(_QUEUED_PER_PLACE * places))


def _outcomes(
    function: Callable[[Sandbox, Any], Any], jobs: list[_Job]
) -> Generator[tuple[int, Any], None, None]:
    """Each job's index and its result or error, as they end. Closing this cancels the rest."""
    holders, shared = _survey(), ray.put(function)
    smallest = min((_cpus(options.get("cpus")) for _, options in jobs), default=1)
    unsent = iter(enumerate(jobs))
    sent: dict[ray.ObjectRef[Any], int] = {}
    try:
        for done in range(len(jobs)):
            if done % _MIN_QUEUED == 0:  # the cluster may have grown
                most = _queue_length(smallest)
            for index, job in itertools.islice(unsent, max(0, most - len(sent))):
                sent[_run.options(**_placement(job[1], holders)).remote(shared, job)] = index
            [task], _ = ray.wait(list(sent))
            index = sent.pop(task)
            try:
                node, outcome = ray.get(task)
                holders[_image_name(jobs[index][1])].add(node)
            except RayError as error:
                outcome = _error_from(error)
            yield index, outcome
    finally:
        # Those that wait go first, or they would start in the room that the others leave.
        # Only force ends one that is blocked in a command; its sandbox goes with its process.
        for task in reversed(sent):
            ray.cancel(task, force=True)


class Pool:
    """Makes sandboxes on the nodes of a Ray cluster. `options` are those of `hutch.Sandbox`.

    Call ray.init() first to choose the cluster. hutch must be installed on each node.
    """

    def __init__(self, image: str | None = None, **options: Any) -> None:
        self._options = {"image": image, **options}
        _placement(self._options, defaultdict(set))
        if not ray.is_initialized():
            ray.init()

    def placement(self, **options: Any) -> Json:
        """Ray's options for a task or actor of your own that will make such a sandbox."""
        return _placement(self._options | options, _survey())

    def map(
        self,
        function: Callable[[Sandbox, _Item], _Result],
        items: Iterable[_Item],
        *,
        options: Callable[[_Item], Mapping[str, Any]] | None = None,
        progress: bool = True,
    ) -> list[_Result | Exception]:
        """Calls `function(sandbox, item)` once for each item, beside a new sandbox on some node.

        The results are in the items' order, and a call that failed gives its exception.
        `options(item)` is laid over the pool's options.
        """
        jobs = [(item, {**self._options, **(options(item) if options else {})}) for item in items]
        for _, settings in jobs:
            _placement(settings, defaultdict(set))  # refuses a bad size before anything runs
        results: list[_Result | Exception] = [NotImplemented] * len(jobs)
        failed = 0
        with (
            tqdm(total=len(jobs), unit="sandbox", disable=not progress) as bar,
            contextlib.closing(_outcomes(function, jobs)) as outcomes,
        ):
            for index, outcome in outcomes:
                results[index] = outcome
                failed += isinstance(outcome, Exception)
                bar.set_postfix(failed=failed, refresh=False)
                bar.update()
        return results
