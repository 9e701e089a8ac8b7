"""A conversation's sandbox: connect, attach, close, reopen and delete, and its ports."""

import asyncio
import contextlib
import os
import signal
import socket
import urllib.request

import pytest
from harness import wait_until
from openhands.core.exceptions import (
    AgentRuntimeDisconnectedError,
    AgentRuntimeNotFoundError,
    AgentRuntimeUnavailableError,
)
from runtime_kit import extend, out, run

import hutch


def state(runtime):
    return runtime.sandbox.inspect()["state"]


def fetch(url):
    with contextlib.suppress(OSError):
        return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).read()


def assert_serves(runtime):
    (url, port), _ = runtime.web_hosts.items()
    out(runtime, "echo page >index.html; python -m http.server $APP_PORT_1 &>/dev/null &")
    assert out(runtime, "echo $APP_PORT_1") == str(port)
    assert wait_until(lambda: fetch(url), 60) == b"page\n"


def test_connect_reports_its_steps_and_starts_no_tool(connect):
    connect()  # so that the layers are cached
    heard = []
    runtime = connect(status_callback=lambda level, status, text: heard.append(status.name))
    assert heard == ["STARTING_RUNTIME", "RUNTIME_STARTED", "READY"]
    assert runtime.runtime_initialized and runtime.vscode_url is None
    assert "python" not in out(runtime, "ps -eo comm")


def test_close_keeps_the_files_and_delete_does_not(connect):
    first = connect("a conversation/with an id that is no name, " * 3)
    out(first, "echo kept >file")
    first.close()
    first.close()
    assert state(first) == "stopped"
    second = connect(first.sid)
    assert (out(second, "cat file"), second.web_hosts) == ("kept", first.web_hosts)
    asyncio.run(second.delete(first.sid))
    asyncio.run(second.delete(first.sid))
    assert connect(first.sid).list_files() == []


def test_an_attached_runtime_makes_nothing_and_stops_nothing(connect):
    with pytest.raises(AgentRuntimeNotFoundError):
        connect(attach_to_existing=True)
    owner = connect()
    run(owner, "sleep 600", timeout=0.1)
    visitor = connect(owner.sid, attach_to_existing=True)
    assert visitor.web_hosts == owner.web_hosts
    assert "NOT executed" in run(visitor, "true").metadata.suffix
    visitor.close()
    assert state(owner) == "running"


def test_a_runtime_that_is_kept_alive_keeps_its_shell(config, connect):
    config.sandbox.keep_runtime_alive = True
    first = connect()
    out(first, "cd /tmp; unexported=1")
    first.close()
    assert out(connect(first.sid), "echo $PWD $unexported") == "/tmp 1"


def test_a_dead_sandbox_is_a_disconnect_and_can_be_reopened(connect):
    first = connect()
    out(first, "echo kept >file")
    os.kill(first.sandbox.inspect()["supervisor_pid"], signal.SIGKILL)
    wait_until(lambda: state(first) == "stopped")
    with pytest.raises(AgentRuntimeDisconnectedError, match="stopped"):
        run(first, "echo again >>file")
    assert out(connect(first.sid), "cat file") == "kept"


def test_a_dev_server_is_reached_even_after_its_port_was_taken(connect):
    first = connect()
    assert_serves(first)
    first.close()
    with socket.create_server(("127.0.0.1", next(iter(first.web_hosts.values())))):
        second = connect(first.sid)
        assert second.web_hosts.keys() != first.web_hosts.keys()
        assert_serves(second)


def test_ports_come_from_the_range_and_a_full_one_is_named(config, connect):
    extend(config, port_range="20000-20999")
    assert all(20000 <= port <= 20999 for port in connect().web_hosts.values())
    with socket.create_server(("127.0.0.1", 0)) as taken:
        extend(config, port_range="{0}-{0}".format(taken.getsockname()[1]))
        with pytest.raises(AgentRuntimeUnavailableError, match="widen port_range"):
            connect("test-no-port")
    assert "openhands-test-no-port" not in [box["name"] for box in hutch.list_sandboxes()]
