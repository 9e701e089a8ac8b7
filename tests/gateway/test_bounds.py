"""Counts, sizes and rates past their bounds are refused, and what runs is kept."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from gateway_kit import KEY

import hutch
from hutch.gateway.room import free_memory


def raw(gateway, data):
    """The reply to bytes that need not be a whole request."""
    with socket.create_connection(("127.0.0.1", gateway.http.base_url.port), 60) as connection:
        connection.sendall(data)
        return connection.recv(4096)


def head(path, *lines):
    return "\r\n".join([f"POST {path} HTTP/1.1", "Host: a", *lines, "", ""]).encode()


def test_counts_hold_against_forks_and_races(serve):
    gateway = serve("--max-sandboxes=3", "--max-snapshots=1")
    first = gateway.sandbox()
    with pytest.raises(hutch.BusyError, match="at most 3"):
        first.fork_many(3)
    paths = [f"/v1/sandboxes/{first.name}/fork"] + ["/v1/sandboxes"] * 11
    with ThreadPoolExecutor(len(paths)) as pool:
        replies = list(pool.map(gateway.http.post, paths))
    assert sorted(reply.status_code for reply in replies) == [200] * 2 + [429] * 10
    assert len(gateway.caller.json("ls")) == 3

    first.snapshot("one")
    first.snapshot("one")
    with pytest.raises(hutch.BusyError, match="at most 1 snapshots"):
        first.snapshot("two")
    first.close()
    assert gateway.http.delete("/v1/snapshots/one").status_code == 200
    gateway.sandbox().close()


@pytest.mark.parametrize("what", ["memory", "disk"])
def test_a_full_host_starts_nothing_and_keeps_what_runs(serve, what):
    roomy = serve()
    name = roomy.sandbox(stay=True).name
    roomy.kill()
    full = serve(f"--spare-{what}=4000t")
    box = hutch.Sandbox.attach(name, **full.place)
    for path in ("/v1/sandboxes", f"/v1/sandboxes/{name}/fork"):
        reply = full.http.post(path)
        assert (reply.status_code, reply.headers["Retry-After"]) == (503, "1")
    with pytest.raises(hutch.BusyError, match=f"{what} is full"):
        box.snapshot("big")
    assert box.run("echo alive").output == "alive\n"


def test_a_containers_limit_counts_as_the_hosts(tmp_path):
    files = {"memory.max": "1000\n", "memory.current": "900\n", "memory.stat": "inactive_file 50\n"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert free_memory(tmp_path) == 150
    (tmp_path / "memory.max").write_text("max\n")
    assert free_memory(tmp_path) > 1 << 20


def test_bodies_and_uploads_are_refused_at_their_limits(serve, tmp_path):
    gateway = serve("--max-body=100k", "--max-upload=1m")
    box = gateway.sandbox()
    box.write("/fits", bytes(1000 << 10))
    assert box.run(": '" + '\\",[' * 12_000 + "'").exit_code == 0
    assert box.run(": " + "a" * 90_000).exit_code == 0
    (tmp_path / "big").write_bytes(bytes(20 << 20))
    for act in (
        lambda: box.run(": " + "a" * 200_000),
        lambda: box.exec(["true"] + [""] * 20_000),
        lambda: box.write("/fits", bytes(20 << 20)),
        lambda: box.exec(["cat"], stdin=bytes(2 << 20)),
        lambda: box.upload(tmp_path / "big", "/fits"),
    ):
        with pytest.raises(hutch.TooLargeError):
            act()
    assert box.stat("/fits").size == 1000 << 10

    # Before any of the body has come; and one of unknown length, without its end.
    key, path = f"X-API-Key: {KEY}", f"/v1/sandboxes/{box.name}"
    for route in ("/shell.run", "/ports/80/"):
        assert b" 413 " in raw(gateway, head(path + route, key, "Content-Length: 9999999999"))
    chunked = head(f"{path}/exec", key, "Transfer-Encoding: chunked") + b"19001\r\n"
    assert b" 413 " in raw(gateway, chunked + bytes(0x19001))
    assert b" 401 " in raw(gateway, head(f"{path}/exec", "Content-Length: 50"))


def test_a_head_or_a_nesting_without_end_is_refused(gateway):
    start = b"GET /health HTTP/1.1\r\nHost: a\r\nLong: "
    assert b" 200 " in raw(gateway, start + b"a" * 60_000 + b"\r\n\r\n")
    assert b" 400 " in raw(gateway, start.ljust(64 << 10, b"a"))
    for body in (b"[" * 10_000, b"\xff", b"[]", b'{"lease": NaN}'):
        assert gateway.http.post("/v1/sandboxes", content=body).status_code == 400


def test_an_upload_that_is_cut_off_changes_nothing(gateway, sandbox):
    lines = [f"X-API-Key: {KEY}", "Content-Type: application/octet-stream", "Content-Length: 999"]
    with socket.create_connection(("127.0.0.1", gateway.http.base_url.port)) as connection:
        connection.sendall(head(f"/v1/sandboxes/{sandbox.name}/exec", *lines))
        connection.sendall(b'{"argv": ["tee", "/half"]}\nsome of it')
        connection.shutdown(socket.SHUT_WR)
        assert connection.recv(1) == b""
    assert sandbox.exec(["test", "-e", "/half"]).exit_code == 1


def test_a_key_past_its_rate_waits_and_slows_no_other(serve):
    gateway = serve("--rate=2")
    box = gateway.sandbox()
    own = box.inspect()["api_key"]
    path = f"/v1/sandboxes/{box.name}/stats"
    with gateway.client(own) as hasty, ThreadPoolExecutor(20) as pool:
        assert {reply.status_code for reply in pool.map(hasty.post, [path] * 40)} == {200, 429}
    patient = hutch.Sandbox.attach(box.name, url=gateway.url, api_key=own)
    assert [patient.run("echo $((++n))").output for _ in range(3)] == ["1\n", "2\n", "3\n"]
    assert gateway.http.post(path).status_code == 200


def test_a_command_may_write_much_before_it_has_read_all(sandbox):
    data = "a" * (8 << 20)
    assert sum(len(chunk.text) for chunk in sandbox.exec_stream(["cat"], stdin=data)) == len(data)


def test_a_sandbox_that_holds_its_pipes_blocks_only_its_own_transfers(gateway, sandbox):
    # The first byte shows that the gateway has begun to fill the pipe.
    hold = ["sh", "-c", "head -c1; exec 3<&0; sleep 784 <&3 >/dev/null 2>&1 &"]
    with pytest.raises(hutch.BusyError, match="unfinished transfers"):
        for _ in range(200):
            sandbox.exec(hold, stdin=bytes(80_000))
    assert sandbox.run("echo alive").output == "alive\n"
    with gateway.sandbox() as other:
        assert other.exec(["cat"], stdin="free").stdout == "free"
