"""No key, a wrong key or another sandbox's gets nothing, on any route of the table."""

import re

import pytest
from gateway_kit import KEY, Gateway, connect_websocket, start_runtime, start_server
from websockets.exceptions import InvalidStatus

import hutch
from hutch.gateway.app import route_table
from hutch.gateway.guard import Access
from hutch.gateway.monitor import Metrics

TABLE = route_table(Metrics())
VERBS = {"ANY": ["GET", "POST", "PUT", "DELETE", "OPTIONS", "PATCH"]}


def path_of(route, name, token):
    values = {"name": name, "port": "8000", "token": token, "tool": "python", "rest": ""}
    path = re.sub(r"\{(\w+)(:\w+)?\}", lambda match: values.get(match[1], "x"), route.path)
    return f"{path}?tkn={token}"


def statuses(gateway, route, path, key, header="Authorization"):
    if route.verb == "WEBSOCKET":
        try:
            with connect_websocket(gateway, path, key):
                return {101}
        except InvalidStatus as refusal:
            return {refusal.response.status_code}
    headers = {header: f"Bearer {key}" if header == "Authorization" else key} if key else {}
    return {
        gateway.keyless.request(verb, path, headers=headers).status_code
        for verb in VERBS.get(route.verb, [route.verb])
    }


def token_of(box, port):
    return box.call("link", port=port)["url"].split("/")[-2]


@pytest.fixture
def victim(gateway):
    """A sandbox for which every route has a meaning."""
    runtime = start_runtime(gateway, "victim", "--no-enable-browser").json()
    box = hutch.Sandbox.attach(runtime["runtime_id"], **gateway.place)
    start_server(gateway, box)
    yield box
    box.remove()


def test_only_two_routes_are_open_and_they_tell_nothing(gateway, sandbox):
    paths = [route.path for route in TABLE if route.access is Access.ANYONE]
    assert paths == ["/health", "/"]
    for path in paths:
        reply = gateway.keyless.get(path)
        assert reply.status_code == 200 and sandbox.name not in reply.text


def test_every_other_route_refuses_strangers(gateway, victim, sandbox):
    others = sandbox.inspect()["api_key"]
    own = victim.inspect()["api_key"]
    strangers = [(None, "Authorization"), (KEY[:-1], "X-API-Key"), (own + "x", "Authorization")]
    strangers += [(others, name) for name in ("Authorization", "X-API-Key", "X-Session-API-Key")]

    def traces():
        return victim.read("/requests"), [e for e in victim.events() if e["event"] != "output"]

    before = traces()
    for route in TABLE:
        if route.access is Access.ANYONE:
            continue
        refusal = {403} if route.verb == "WEBSOCKET" else {401}
        for key, header in strangers:
            # Another sandbox's link, and this one's to another port.
            for token in (token_of(sandbox, 8000), token_of(victim, 8001)):
                path = path_of(route, victim.name, token)
                assert statuses(gateway, route, path, key, header) == refusal, (route, key)
    assert traces() == before


def test_each_route_lets_in_whom_it_says(gateway, victim):
    own, token = victim.inspect()["api_key"], token_of(victim, 8000)
    # These would not end, or would start an editor. Other tests let them in.
    left_out = ("/{name}/mcp/sse", "/{name}/vscode")
    ends = ("pause", "resume", "stop", "{name}")
    for route in sorted(TABLE, key=lambda r: (r.path.endswith(ends), r.verb == "DELETE")):
        path = path_of(route, victim.name, token).replace("/python", "/no-such-tool")
        if route.access is Access.GATEWAY:
            assert statuses(gateway, route, path, own) <= {401, 403}, route
        elif route.path not in left_out:
            key = own if route.access is Access.SANDBOX else None
            assert not statuses(gateway, route, path, key) & {401, 403}, route
    assert victim.name not in gateway.names()


def test_a_stranger_cannot_tell_which_sandboxes_exist(gateway, sandbox):
    replies = [gateway.keyless.get(f"/v1/sandboxes/{name}") for name in (sandbox.name, "nothing")]
    assert replies[0].text == replies[1].text


def test_a_sandboxs_key_serves_the_client_but_makes_nothing(gateway, sandbox):
    own = {"url": gateway.url, "api_key": sandbox.inspect()["api_key"]}
    box = hutch.Sandbox.attach(sandbox.name, **own)
    assert box.run("echo hi").output == "hi\n"
    for act in (
        box.fork,
        lambda: box.snapshot("mine"),
        lambda: box.restore("debian"),
        lambda: hutch.Sandbox(**own),
        lambda: hutch.list_sandboxes(**own),
    ):
        with pytest.raises(hutch.PermissionDeniedError):
            act()
    with sandbox.fork() as child, pytest.raises(hutch.PermissionDeniedError):
        hutch.Sandbox.attach(child.name, **own)


def test_the_key_is_made_once_or_read_from_a_file(serve, operator):
    first = serve(env={})
    path = operator.home / "gateway/key"
    assert str(path) in first.log and path.stat().st_mode & 0o777 == 0o600
    key = path.read_text().strip()
    first.kill()
    first.start_again()
    assert hutch.list_sandboxes(url=first.url, api_key=key) == []
    first.kill()
    saved = operator.folder({"key": "\ufeffas-notepad-saves-it\r\n"}) / "key"
    second = serve(f"--key-file={saved}")
    assert hutch.list_sandboxes(url=second.url, api_key="as-notepad-saves-it") == []
    assert second.http.get("/v1/sandboxes").status_code == 401


@pytest.mark.parametrize("key", ["", "short"])
def test_a_weak_key_is_refused(operator, key):
    with pytest.raises(AssertionError, match="one word of 16"):
        Gateway(operator, env={"HUTCH_API_KEY": key})


def test_the_client_takes_its_key_from_the_variable(gateway, monkeypatch):
    monkeypatch.delenv("HUTCH_API_KEY", raising=False)
    with pytest.raises(hutch.InvalidArgumentError, match="HUTCH_API_KEY"):
        hutch.list_sandboxes(url=gateway.url)
    monkeypatch.setenv("HUTCH_API_KEY", KEY)
    assert isinstance(hutch.list_sandboxes(url=gateway.url), list)
