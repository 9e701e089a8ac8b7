"""Runs OpenHands' own tests/runtime, unedited, on NativeRuntime. See scripts/test-upstream.

Their conftest.py knows only its own runtimes, so this puts ours in DockerRuntime's place, which
selects the strictest assertions.
"""

import asyncio

import pytest
from openhands.runtime.impl.docker import docker_runtime

from hutch.openhands import NativeRuntime

docker_runtime.DockerRuntime = NativeRuntime


def needs_a_sandbox(item):
    return "runtime_cls" in item.fixturenames or "docker_runtime" in item.name


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[item for item in items if not needs_a_sandbox(item)])
    items[:] = filter(needs_a_sandbox, items)
    for item in items:
        given = getattr(item, "callspec", None)
        assert not given or given.params["runtime_cls"] is NativeRuntime


@pytest.fixture(autouse=True)
def delete_sandboxes(monkeypatch):
    """They only close their runtimes, which keeps the files."""
    made, connect = [], NativeRuntime.connect

    async def note_and_connect(runtime):
        made.append(runtime)
        await connect(runtime)

    monkeypatch.setattr(NativeRuntime, "connect", note_and_connect)
    yield
    for runtime in made:
        runtime.close()
        runtime.event_stream.close()
        asyncio.run(NativeRuntime.delete(runtime.sid))
