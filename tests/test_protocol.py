"""JSON-RPC itself: bad input, slow clients, and who may connect."""

import json
import os
import random
import socket

import pytest
from harness import RpcError, wait_until


def request(**fields):
    return json.dumps({"jsonrpc": "2.0", "id": 7, **fields}).encode()


BAD_LINES = {
    "broken JSON": (b'{"jsonrpc":', -32700, "parse_error"),
    "trailing text": (request(method="inspect") + b" x", -32700, "parse_error"),
    "invalid UTF-8": (b'{"method":"\xff"}', -32700, "parse_error"),
    "a raw NUL": (b'{"method":"a\0"}', -32700, "parse_error"),
    "a broken escape": (request(method="inspect")[:-2] + rb'\users"}', -32700, "parse_error"),
    "deep nesting": (b"[" * 100000, -32600, "too_large"),
    "too many values": (b"[" + b"0," * 300000 + b"0]", -32600, "too_large"),
    "an oversized line": (b'"' + b"x" * (65 << 20) + b'"', -32600, "too_large"),
    "a batch": (b"[" + request(method="inspect") + b"]", -32600, "invalid_request"),
    "no version": (b'{"id":7,"method":"inspect"}', -32600, "invalid_request"),
    "a method of the wrong type": (request(method=1), -32600, "invalid_request"),
    "an unknown method": (request(method="shell.rnu"), -32601, "unknown_method"),
    "params in a list": (request(method="shell.run", params=["ls"]), -32602, "invalid_params"),
}


@pytest.mark.parametrize("name", BAD_LINES)
def test_a_bad_line_gets_one_error_and_everyone_carries_on(hutch, box, name):
    line, code, kind = BAD_LINES[name]
    other = hutch.attach(box.name)
    box.socket.sendall(line + b"\n")
    error = box.read()["error"]
    assert (error["code"], error["data"]["kind"]) == (code, kind)
    assert box.out("echo same") + other.out("echo other") == "same\nother\n"
    assert not box.replies


@pytest.mark.parametrize(
    ("params", "words"),
    [
        ({}, "'command' is required"),
        ({"command": 1}, "'command' must be a string"),
        ({"command": ":", "timeout": "1"}, "'timeout' must be a number"),
        ({"command": ":", "timeout": -1}, "0 or more"),
        ({"command": ":", "timeuot": 1}, "did you mean timeout"),
        ({"command": ":", "on_timeout": "die"}, "keep kill"),
        ({"command": ":", "max_output": 1e12}, "at most"),
        ({"command": "rm /tmp/a\0b"}, "NUL"),
        ({"command": ":", "fds": 1}, "0 arrived"),
    ],
)
def test_a_bad_param_is_named(box, params, words):
    with pytest.raises(RpcError, match=words) as refusal:
        box.call("shell.run", **params)
    assert refusal.value.code == -32602


def test_null_params_blank_lines_and_crlf_are_accepted(box):
    params = {"command": "echo hi", "timeout": None}
    box.socket.sendall(b"\r\n\n" + request(id="text", method="shell.run", params=params) + b"\r\n")
    reply = box.read()
    assert (reply["id"], reply["result"]["output"]) == ("text", "hi\n")


def test_a_notification_is_carried_out_with_no_reply(box):
    box.socket.sendall(b'{"jsonrpc":"2.0","method":"shell.run","params":{"command":"echo hi"}}\n')
    assert box.call("shell.wait")["output"] == "hi\n"
    assert not box.replies


def test_a_client_that_shuts_its_writing_side_still_gets_the_reply(box):
    box.socket.sendall(request(method="shell.run", params={"command": "sleep 0.1; echo hi"}))
    box.socket.shutdown(socket.SHUT_WR)
    assert box.read()["result"]["output"] == "hi\n"
    assert box.lines.read() == b""


def test_mangled_requests_never_end_the_supervisor(hutch, box):
    pick = random.Random(3)
    samples = [
        request(method="file.stat", params={"path": "/etc"}),
        request(method="shell.resize", params={"rows": 1, "columns": 2}),
        request(method="logs", params={"tail": 1}),
    ]
    box.last_id = 100000
    for _ in range(1000):
        line = bytearray(pick.choice(samples))
        for _ in range(pick.randint(1, 3)):
            line[pick.randrange(len(line))] = pick.choice(b'{}[]",:\\u0-e9 \xc3\xff')
        box.socket.sendall(line + b"\n")
        box.call("shell.list")
    assert hutch.attach(box.name).out("echo alive") == "alive\n"


def test_a_client_that_stops_reading_stalls_nobody(hutch, box):
    deaf = hutch.attach(box.name)
    flood = deaf.send("shell.run", command="seq 5000000; touch /tmp/done", stream=True, shell="a")
    for _ in range(50):
        deaf.send("inspect")
    wait_until(lambda: box.run("test -e /tmp/done")["exit_code"] == 0, 60)

    pieces = [deaf.result(flood)] + [n["params"] for n in deaf.notifications]
    assert sum(len(p["output"]) + p.get("dropped_bytes", 0) for p in pieces) == 38888896


def test_a_process_in_a_sandbox_is_refused_even_if_it_reaches_the_socket(each_hutch):
    box = each_hutch.start()
    folder = each_hutch.folder()
    each_hutch.host("ln", box.info["socket"], folder / "socket")
    (folder / "socket").chmod(0o666)
    client = (
        "import socket, sys; s = socket.socket(socket.AF_UNIX); s.connect(sys.argv[1]); "
        f"s.send({request(method='shell.list')!r} + b'\\n') if len(sys.argv) > 2 else 0; "
        "print(s.recv(999))"
    )
    outside = each_hutch.host("/usr/bin/python3", "-c", client, folder / "socket", "ask")
    assert '"result"' in outside.stdout
    inside = each_hutch("run", "-v", f"{folder}:/v", "--", "python3", "-c", client, "/v/socket")
    assert "permission_denied" in inside.stdout


def test_the_socket_of_a_deep_store_is_reachable(hutch):
    deep = hutch.with_empty_store()
    deep.env["HUTCH_HOME"] += "/long" * 30
    assert deep.start("--image", "host").out("echo hi") == "hi\n"


def test_a_long_id_comes_back_as_it_was_sent(box):
    box.socket.sendall(request(id=1798204406123456789, method="shell.list") + b"\n")
    assert box.read()["id"] == 1798204406123456789


def test_a_long_id_can_be_named_by_another_request(box):
    box.last_id = 1798204406123456  # a time in microseconds
    sleeper = box.send("exec", argv=["sleep", "777"])
    box.call("exec.signal", request=sleeper, signal=9)
    assert box.result(sleeper)["exit_code"] == 137


@pytest.mark.parametrize("sign", ["", "-"])
def test_a_long_id_with_a_zero_in_front_comes_back_as_valid_json(box, sign):
    line = f'{{"jsonrpc":"2.0","id":{sign}0617283945061728394,"method":"shell.list"}}\n'
    box.socket.sendall(line.encode())
    assert box.read()["id"] == float(f"{sign}617283945061728394")


def test_a_pipe_passed_with_a_refused_request_is_closed_and_not_handed_on(box):
    stale, fresh = os.pipe(), os.pipe()
    socket.send_fds(box.socket, [b"not JSON\n"], [stale[1]])
    box.call("file.read", pipes=[fresh[1]], path="/etc/hostname")
    for (reader, writer), expected in [(stale, ""), (fresh, f"{box.name}\n")]:
        os.close(writer)
        with open(reader) as piped:
            assert piped.read() == expected


def test_what_a_client_sent_just_before_it_left_is_carried_out(hutch, box):
    leaver = hutch.attach(box.name)
    leaver.send("shell.run", command="yes", stream=True)
    leaver.read()
    leaver.send("shell.interrupt")
    leaver.close()
    assert box.call("shell.wait", timeout=20)["exit_code"] == 130
