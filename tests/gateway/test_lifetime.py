"""Sandboxes end with their owner or when idle, and not with the gateway."""

import contextlib
import json
import os
import ssl
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from gateway_kit import KEY, Gateway
from harness import Process, wait_until

import hutch

OWNER = """
import hutch, os, sys
box = hutch.Sandbox(url=sys.argv[1])
stays = hutch.Sandbox(url=sys.argv[1], stay=True)
if os.fork() == 0:
    sys.exit(box.exec(["true"]).exit_code)
assert os.wait()[1] == 0
print(box.name, box.fork().name, stays.name, flush=True)
input()
"""


def start_owner(gateway):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    env = os.environ | {"HUTCH_API_KEY": KEY}
    return Process([sys.executable, "-c", OWNER, gateway.url], env=env, **pipes)


def renewals(gateway):
    lines = gateway.http.get("/metrics").text.splitlines()
    prefix = 'hutch_requests_total{route="PUT /v1/leases'
    return sum(float(line.split()[-1]) for line in lines if line.startswith(prefix))


def test_a_lease_lasts_while_its_owner_lives_and_over_a_restart(serve):
    gateway = serve("--lease=4s")
    with start_owner(gateway) as owner:
        *owned, stays = owner.stdout.readline().split()
        gateway.kill()
        gateway.start_again()
        # Four of them take the lease's whole time.
        wait_until(lambda: renewals(gateway) >= 6, 60)
        assert {*owned, stays} == set(gateway.names())
        owner.kill()
    wait_until(lambda: gateway.names() == [stays], 60)


def test_an_owner_that_exits_takes_its_sandboxes_at_once(gateway):
    with start_owner(gateway) as owner:
        *owned, stays = owner.stdout.readline().split()
        assert {*owned, stays} <= set(gateway.names())
        owner.communicate("\n")
    assert {*owned, stays} & set(gateway.names()) == {stays}
    hutch.Sandbox.attach(stays, **gateway.place).remove()


@pytest.mark.parametrize("how", ["kill", "terminate"])
def test_sandboxes_keys_and_commands_outlive_the_gateway(serve, how):
    gateway = serve()
    box, stopped = gateway.sandbox(), gateway.sandbox()
    stopped.restore("debian")
    stopped.stop()
    key, link = box.inspect()["api_key"], box.call("link", port=80)
    box.run("x=41")
    with ThreadPoolExecutor() as pool:
        cut_off = pool.submit(box.run, "echo ran >>/log; until [ -e /go ]; do sleep 0.05; done")
        wait_until(lambda: box.shells()[0]["state"] == "running", 60)
        getattr(gateway.process, how)()
        gateway.process.wait()
        assert isinstance(cut_off.exception(), hutch.StoppedError)
    with pytest.raises(hutch.StoppedError, match="cannot reach the gateway"):
        box.run("true")

    gateway.start_again()
    again = hutch.Sandbox.attach(box.name, url=gateway.url, api_key=key)
    again.write("/go", "")
    assert again.wait().exit_code == 0
    assert box.run("echo $((x + 1)); cat /log").output == "42\nran\n"
    assert box.call("link", port=80) == link
    stopped.resume()
    assert stopped.run("true").exit_code == 0


def test_an_idle_sandbox_is_stopped_and_later_removed(serve):
    gateway = serve("--idle=2s", "--keep=none")
    busy = gateway.sandbox()

    def begin():
        """On a slow machine it may be idle before its command has come."""
        with contextlib.suppress(hutch.StoppedError):
            busy.resume()
            stream = busy.stream("echo on; sleep 785")
            return next(stream) and stream

    def states():
        """As the page asks, which must not count as use."""
        sandboxes = gateway.http.get("/v1/activity").json()["sandboxes"]
        return {facts["name"]: facts["state"] for facts in sandboxes}

    with wait_until(begin, 60):
        idle = gateway.sandbox()
        wait_until(lambda: states()[idle.name] == "stopped", 60)
        assert states()[busy.name] == "running"
    gateway.kill()
    stricter = serve("--keep=0.2s")
    wait_until(lambda: stricter.caller.json("ls") == [], 60)


def test_a_sandboxs_key_cannot_renew_the_operators_timeout_for_ever(serve, operator):
    gateway = serve("--timeout=1h")
    box = gateway.sandbox()
    own = hutch.Sandbox.attach(box.name, url=gateway.url, api_key=box.inspect()["api_key"])
    own.stop()
    own.resume()
    gateway.kill()
    path = operator.home / "sandboxes" / box.name / "gateway.json"
    record = json.loads(path.read_text())
    path.write_text(json.dumps(record | {"granted": time.time() - 3601}))
    gateway.start_again()
    own.resume()
    own.pause()
    own.resume()
    own.stop()
    with pytest.raises(hutch.PermissionDeniedError, match="--timeout"):
        own.resume()
    box.resume()
    own.stop()
    own.resume()
    assert own.exec(["true"]).exit_code == 0


def test_a_start_that_a_crash_cut_off_leaves_no_sandbox(serve, operator):
    pending = operator.home / "gateway/pending"
    operator.host("mkdir", "-p", pending)
    operator.host("touch", pending / "box-0123456789ab")
    for name in ("box-0123456789ab-2", "own"):
        operator("start", "--name", name)
    serve("--lease=1s")
    wait_until(lambda: [facts["name"] for facts in operator.json("ls")] == ["own"], 60)


def test_a_store_has_one_gateway(gateway):
    with pytest.raises(AssertionError, match="another gateway serves"):
        Gateway(gateway.caller)


def test_a_unix_socket_is_served_and_taken_over_after_a_crash(serve, operator):
    path = operator.folder() / "socket"
    gateway = serve(f"--listen=unix:{path}")
    assert gateway.url == f"unix://{path}"
    box = gateway.sandbox()
    gateway.kill()
    gateway.start_again()
    assert "".join(box.stream("echo hi")) == "hi\n"


def test_https_is_served_and_its_certificate_checked(serve, operator, monkeypatch):
    folder = operator.folder()
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=a -keyout key -out cert -addext"
    operator.host(*request.split(), "subjectAltName=IP:127.0.0.1", cwd=folder)
    gateway = serve(f"--tls-cert={folder}/cert", f"--tls-key={folder}/key")
    with pytest.raises(hutch.StoppedError, match="certificate"):
        gateway.names()
    monkeypatch.setattr(
        "hutch._http._tls", lambda: ssl.create_default_context(cafile=folder / "cert")
    )
    with gateway.sandbox() as box:
        with box.stream("echo on; sleep 786") as stream:
            next(stream)
        assert box.run("echo free").output == "free\n"


def test_the_client_needs_only_the_standard_library(gateway):
    code = "import hutch, sys; print(hutch.Sandbox(url=sys.argv[1]).run('echo hi').output)"
    env = {"PYTHONPATH": os.path.dirname(hutch.__path__[0]), "HUTCH_API_KEY": KEY, "PATH": ""}
    assert subprocess.check_output([sys.executable, "-Sc", code, gateway.url], env=env) == b"hi\n\n"
