"""A small stdio MCP server for the tests, with a tool for each way to behave."""

import json
import os
import sys

PAGES = {None: (["count"], "more"), "more": (["variable", "hang", "die"], None)}
calls = 0


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def call(name, arguments):
    global calls
    calls += 1
    if name == "die":
        with open("/tmp/deaths", "a") as file:
            file.write("x")
        sys.exit("out of cheese")
    send(id="mine", method="ping")
    assert json.loads(sys.stdin.readline()) == {"jsonrpc": "2.0", "id": "mine", "result": {}}
    text = os.environ[arguments["name"]] if name == "variable" else str(calls)
    return {"content": [{"type": "text", "text": text}]}


print("a banner, which is not JSON", flush=True)
while line := sys.stdin.readline():
    request = json.loads(line)
    method, params = request["method"], request.get("params", {})
    if method == "initialize":
        send(id=request["id"], result={"protocolVersion": params["protocolVersion"]})
    elif method == "tools/list":
        names, cursor = PAGES[params.get("cursor")]
        send(id=request["id"], result={"tools": [{"name": n} for n in names], "nextCursor": cursor})
    elif method == "tools/call" and params["name"] == "unknown":
        send(id=request["id"], error={"code": -32602, "message": "no such tool"})
    elif method == "tools/call" and params["name"] != "hang":
        send(id=request["id"], result=call(params["name"], params["arguments"]))
