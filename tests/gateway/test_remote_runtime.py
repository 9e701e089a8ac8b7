"""OpenHands' Remote Runtime API and action server, asked as its RemoteRuntime asks."""

import base64
import io
import json
import tarfile
import uuid
import zipfile

import pytest
from gateway_kit import start_runtime

import hutch

DEFAULT = "FROM nikolaik/python-nodejs:python3.12-nodejs22\n"
MCP_SERVER = """
import json, sys
for line in sys.stdin:
    request = json.loads(line)
    result = {"protocolVersion": "2025-06-18", "tools": [{"name": "one", "inputSchema": {}}]}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


class Runtime:
    def __init__(self, gateway, *flags, **body):
        self.session = f"a/{uuid.uuid4()}"
        self.facts = start_runtime(gateway, self.session, *flags, **body).raise_for_status().json()
        self.id = {"runtime_id": self.facts["runtime_id"]}
        self.http = gateway.client(None)
        self.http.base_url = self.facts["url"]
        self.http.headers["X-Session-API-Key"] = self.facts["session_api_key"]

    def act(self, action, **args):
        request = {"action": {"action": action, "args": args, "timeout": 100}}
        return self.http.post("/execute_action", json=request)

    def run(self, command):
        return self.act("run", command=command, blocking=True).raise_for_status().json()["content"]


@pytest.fixture
def runtime(gateway):
    flags = ["--working-dir", "/project", "--username", "openhands", "--no-enable-browser"]
    made = Runtime(gateway, *flags, environment={"GREETING": "hi"})
    with made.http:
        yield made
    gateway.http.post("/stop", json=made.id)


def zipped(files, method=zipfile.ZIP_DEFLATED):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", method) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


def build(gateway, dockerfile):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        member = tarfile.TarInfo("./Dockerfile")
        member.size = len(dockerfile)
        archive.addfile(member, io.BytesIO(dockerfile.encode()))
    prefix = gateway.http.get("/registry_prefix").json()["registry_prefix"]
    target = f"{prefix}/runtime:{uuid.uuid4().hex}"
    assert gateway.http.get("/image_exists", params={"image": target}).json() == {"exists": False}
    context = {"context": ("context.tar.gz", base64.b64encode(packed.getvalue()))}
    started = gateway.http.post("/build", files=context, data={"target_image": target}).json()
    while (status := gateway.http.get("/build_status", params=started).json())[
        "status"
    ] == "WORKING":
        pass
    return status


def test_a_runtime_is_found_paused_resumed_and_stopped(gateway, runtime):
    def status():
        return gateway.http.get(f"/sessions/{runtime.session}").json().get("status")

    assert gateway.http.get(f"/runtime/{runtime.id['runtime_id']}").json()["pod_status"] == "ready"
    assert runtime.http.get("/alive").json() == {"status": "ok"}
    assert runtime.run("echo $GREETING $USER $PWD | tee kept") == "hi openhands /project"
    assert runtime.http.get("/server_info").json()["uptime"] > 0
    assert runtime.facts in gateway.http.get("/list").json()["runtimes"]
    assert start_runtime(gateway, runtime.session).json() == runtime.facts
    gateway.http.post("/pause", json=runtime.id).raise_for_status()
    assert (status(), runtime.act("run", command="true").status_code) == ("paused", 503)
    gateway.http.post("/resume", json=runtime.id).raise_for_status()
    assert (status(), runtime.run("cat kept")) == ("running", "hi openhands /project")
    gateway.http.post("/stop", json=runtime.id).raise_for_status()
    assert gateway.http.get(f"/sessions/{runtime.session}").status_code == 404


def test_a_build_runs_nothing_of_the_callers_and_keeps_to_the_policy(gateway):
    gateway.caller("image", "tag", "debian", "plain")
    built = build(gateway, "FROM plain\nRUN touch /ran\n")
    assert gateway.http.get("/image_exists", params={"image": built["image"]}).json()["exists"]
    runtime = Runtime(gateway, "--no-enable-browser", image=built["image"])
    assert runtime.run("ls /ran 2>/dev/null; whoami") == "root"
    gateway.http.post("/stop", json=runtime.id)

    assert "--image alpine" in build(gateway, "FROM alpine\n")["error"]
    extra = DEFAULT + "# Install extra dependencies if specified\n\nUSER openhands\nRUN id\n"
    assert "runtime_extra_deps" in build(gateway, extra)["error"]
    assert gateway.http.post("/build", files={"context": b"no"}).status_code == 400
    assert start_runtime(gateway, "other", image="host").status_code == 403
    assert start_runtime(gateway, "other", command="agent-server").status_code == 422


def test_a_gateway_with_one_image_needs_no_build(serve, operator):
    operator("image", "tag", "debian", "plain")
    gateway = serve("--image=plain")
    image = gateway.http.get("/registry_prefix").json()["registry_prefix"] + "/runtime:any"
    assert gateway.http.get("/image_exists", params={"image": image}).json()["exists"]
    assert Runtime(gateway, "--no-enable-browser", image=image).run("whoami") == "root"


def test_files_go_in_and_out(runtime):
    def upload(name, content, **query):
        files = {"file": (name, content)}
        return runtime.http.post(
            "/upload_file", params={"destination": "/project/in", **query}, files=files
        )

    upload("../one.txt", b"one").raise_for_status()
    upload("x", zipped({"sub/two": "two", "../../up": "up"}), recursive="true").raise_for_status()
    listed = runtime.http.post("/list_files", json={"path": "in"}).json()
    assert listed == ["sub/", "one.txt", "up"]
    runtime.run("ln -s /etc/hostname in/link")
    reply = runtime.http.get("/download_files", params={"path": "/project/in"})
    with zipfile.ZipFile(io.BytesIO(reply.content)) as archive:
        assert archive.read("sub/two") == b"two"
        assert archive.read("link").decode().strip() == runtime.id["runtime_id"]
    assert upload("broken.zip", b"no").status_code == 400
    assert upload("..", b"no").status_code == 400


def test_no_zip_fills_the_gateways_disk(serve):
    runtime = Runtime(serve("--max-upload=1m", "--image=plain"), "--no-enable-browser")
    for bomb, status in [
        (zipped({"zeros": bytes(2 << 20)}), 413),
        (zipped({"a/" * 300 + "deep": ""}), 413),
        (zipped({"small": "a"}, zipfile.ZIP_BZIP2), 400),
    ]:
        reply = runtime.http.post("/upload_file?destination=/tmp", files={"file": ("a.zip", bomb)})
        assert reply.status_code == status
    runtime.run("mkdir /fits /sparse /links; truncate -s 900k /fits/a; truncate -s 1T /sparse/a")
    runtime.run("ln -s /fits/a /links/a; ln -s /fits/a /links/b")
    for path, status in {"/fits": 200, "/sparse": 413, "/links": 413}.items():
        assert runtime.http.get("/download_files", params={"path": path}).status_code == status


def test_a_bad_action_is_refused_and_the_shell_lives(runtime):
    assert runtime.act("dance").json()["observation"] == "error"
    assert runtime.act("read", path="/etc/passwd", start="one").status_code == 400
    assert runtime.http.post("/execute_action", json={"action": 1}).status_code == 400
    assert runtime.run("echo alive") == "alive"


def test_a_stdio_mcp_server_is_reached_over_sse(gateway, runtime):
    box = hutch.Sandbox.attach(runtime.id["runtime_id"], **gateway.place)
    box.write("/tmp/server.py", MCP_SERVER)
    servers = [{"name": "test", "command": "python3", "args": ["/tmp/server.py"], "env": {}}]
    assert runtime.http.post("/update_mcp_server", json=servers).json()["router_error_log"] == ""
    with runtime.http.stream("GET", "/mcp/sse") as events:
        data = (line[len("data: ") :] for line in events.iter_lines() if line.startswith("data"))
        endpoint = events.url.join(next(data))
        asked = runtime.http.post(
            endpoint, json={"jsonrpc": "2.0", "id": 7, "method": "tools/list"}
        )
        reply = json.loads(next(data))
    assert (asked.status_code, reply["id"]) == (202, 7)
    assert [tool["name"] for tool in reply["result"]["tools"]] == ["one"]
