"""HTTP and WebSockets to a server inside, which is hostile."""

import socket

import pytest
from gateway_kit import KEY, connect_websocket, start_server
from harness import wait_until
from websockets.exceptions import ConnectionClosed, InvalidStatus


@pytest.fixture(scope="module")
def box(gateway):
    with gateway.sandbox() as served:
        start_server(gateway, served)
        yield served


@pytest.fixture
def port(box):
    return f"/v1/sandboxes/{box.name}/ports/8000"


def test_a_request_arrives_as_it_was_sent_but_for_keys_and_cookies(gateway, box, port):
    own = box.inspect()["api_key"]
    headers = {"X-Session-API-Key": own, "X-API-Key": "the apps", "Cookie": "a=b", "Other": "kept"}
    for base in (port + "/", box.call("link", port=8000)["url"]):
        reply = gateway.http.put(f"{base}a%2Fb/%C3%A9?x=%20", content="body", headers=headers)
        seen = reply.json()
        assert (seen["verb"], seen["path"], seen["body"]) == ("PUT", "/a%2Fb/%C3%A9?x=%20", "body")
        assert (seen["headers"]["other"], seen["headers"]["x-api-key"]) == ("kept", "the apps")
        assert not any(secret in reply.text for secret in (KEY, own, "a=b"))


def test_only_harmless_headers_come_back(gateway, port):
    harmful = ["Set-Cookie", "Service-Worker-Allowed", "Clear-Site-Data", "X-Accel-Redirect"]
    query = dict.fromkeys([*harmful, "Content-Security-Policy", "ETag"], "x")
    reply = gateway.http.get(f"{port}/", params=query | {"status": 302, "Location": "/login"})
    assert (reply.status_code, reply.headers["Location"]) == (302, f"{port}/login")
    assert reply.headers["ETag"] == "x" and not any(name in reply.headers for name in harmful)
    assert reply.headers["Content-Security-Policy"].startswith("sandbox ")


def test_no_redirect_leads_a_callers_key_out_of_the_port(gateway, box, port):
    def led_to(place, client=gateway.http, base=f"{port}/"):
        reply = client.get(f"{base}a/b", params={"status": 307, "Location": place})
        return reply.headers.get("Location")

    link = box.call("link", port=8000)["url"]
    for place in ("https://other.invalid/", f"{gateway.url}/v1/sandboxes"):
        assert led_to(place, gateway.keyless, link) == place
        assert led_to(place) is led_to(place, base=link) is None
    for place in ("//other.invalid/", "/%2e%2E/x", "/..\\x", "http://localhost:8000/../x", "//["):
        assert led_to(place) is None, place
    for place in ("../../../x?y=/../", "http://localhost:8000/x?y=/../"):
        assert led_to(place) == f"{port}/x?y=/../"


def test_a_reply_is_streamed_until_the_caller_leaves(gateway, box, port):
    with gateway.http.stream("GET", f"{port}/?endless=1") as reply:
        assert next(reply.iter_lines()) == "more"
    wait_until(lambda: box.exec(["test", "-e", "/hung-up"]).exit_code == 0, 60)


def test_a_port_with_no_server_is_named(gateway, box):
    reply = gateway.http.get(f"/v1/sandboxes/{box.name}/ports/81/")
    assert reply.status_code == 502 and "port 81" in reply.text
    assert gateway.http.get(f"/v1/sandboxes/{box.name}/ports/99999/").status_code == 400
    assert gateway.http.get(f"/v1/sandboxes/{box.name}/ports/{'9' * 5000}/").status_code == 404


def test_a_sandbox_takes_few_of_the_hosts_ports(gateway, sandbox):
    paths = [f"/v1/sandboxes/{sandbox.name}/ports/{port}/" for port in (*range(1, 34), 1)]
    assert [gateway.http.get(path).status_code for path in paths] == [502] * 32 + [413, 502]


def test_a_websocket_carries_text_bytes_and_its_end(gateway, box, port):
    for path, key in ((f"{port}/", KEY), (box.call("link", port=8000)["url"], None)):
        with connect_websocket(gateway, f"{path}live?a=b", key, subprotocols=["hmr"]) as live:
            assert (live.subprotocol, live.recv()) == ("hmr", "/live?a=b None")
            for message in ("é", b"\0\xff"):
                live.send(message)
                assert live.recv() == message
            live.send("close")
            with pytest.raises(ConnectionClosed, match="4001"):
                live.recv()


def test_the_gateway_follows_no_redirect_to_its_own_neighbours(gateway, port):
    with socket.create_server(("127.0.0.1", 0)) as neighbour:
        address = f"127.0.0.1:{neighbour.getsockname()[1]}"
        reply = gateway.http.get(f"{port}/?status=302&Location=http://{address}/")
        assert reply.status_code == 302
        with pytest.raises(InvalidStatus):
            connect_websocket(gateway, f"{port}/?status=302&Location=ws://{address}/", KEY)
        neighbour.setblocking(False)
        with pytest.raises(BlockingIOError):
            neighbour.accept()
