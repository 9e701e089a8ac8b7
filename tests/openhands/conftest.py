"""Fixtures: OpenHands' configuration, and runtimes that are connected and later deleted."""

import asyncio
import os
import runpy
import uuid
from pathlib import Path

import pytest

OFFLINE = Path(__file__).parent / "offline"
runpy.run_path(str(OFFLINE / "sitecustomize.py"))


@pytest.fixture
def config(local, tmp_path, monkeypatch):
    """On the small image, with no network, and with ports on loopback."""
    from openhands.core.config import OpenHandsConfig

    monkeypatch.setenv("HUTCH_OPENHANDS_OPTIONS", '{"net": "none"}')
    config = OpenHandsConfig(enable_browser=False, file_store_path=str(tmp_path / "state"))
    config.sandbox.base_container_image = "debian"
    config.sandbox.runtime_binding_address = "127.0.0.1"
    return config


@pytest.fixture
def workspace(config, tmp_path):
    """A folder of the host as the workspace."""
    folder = tmp_path / "project"
    folder.mkdir()
    config.sandbox.volumes = f"{folder}:/workspace:rw"
    return folder


@pytest.fixture
def connect(config):
    from openhands.events import EventStream
    from openhands.llm.llm_registry import LLMRegistry
    from openhands.storage.memory import InMemoryFileStore

    from hutch.openhands import NativeRuntime

    made = []

    def connect(sid=None, **arguments):
        sid = sid or f"test-{uuid.uuid4().hex[:10]}"
        events = EventStream(sid, InMemoryFileStore())
        made.append(NativeRuntime(config, events, LLMRegistry(config), sid, **arguments))
        asyncio.run(made[-1].connect())
        return made[-1]

    yield connect
    for runtime in made:
        runtime.close()
        runtime.event_stream.close()
        asyncio.run(NativeRuntime.delete(runtime.sid))


@pytest.fixture
def runtime(connect):
    return connect()


@pytest.fixture
def program_env(config, tmp_path):
    """The variables with which to start OpenHands as a program."""
    return os.environ | {
        "PYTHONPATH": f"{os.environ['PYTHONPATH']}:{OFFLINE}",
        "HOME": str(tmp_path),
        "FILE_STORE_PATH": str(tmp_path / "state"),
        "RUNTIME": "native",
        "SANDBOX_BASE_CONTAINER_IMAGE": "debian",
        "SANDBOX_RUNTIME_BINDING_ADDRESS": "127.0.0.1",
        "LLM_MODEL": "openai/scripted",
        "LLM_API_KEY": "none",
        "LLM_NATIVE_TOOL_CALLING": "true",
        "LLM_NUM_RETRIES": "1",
    }
