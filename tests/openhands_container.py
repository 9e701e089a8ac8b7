"""OpenHands' web server in a container, as deploy/openhands has it. Too slow for every run:

    PYTHONPATH=scripts python3 -m pytest tests/openhands_container.py

It needs root and micromamba. Compose reads each file, and runc runs what it says. The model's
replies are scripted, and data/openhands-stand-in stands in for OpenHands' image.
"""

import contextlib
import json
import os
import re
import subprocess
import time
import urllib.request
from dataclasses import replace
from pathlib import Path

import pytest
from checkout import REPOSITORY
from deploy_kit import HOST, Images, Settings, conda_programs, deployed
from harness import wait_until
from scripted_model import ScriptedModel, call

DEPLOY = REPOSITORY / "deploy/openhands"
UID = 1000
PATIENCE = 1800
RUBY = "FROM debian\nRUN apt-get update && apt-get install -y ruby ruby-webrick\n"


def service_of(file, workspace="/project"):
    compose = conda_programs("compose", "docker-compose") / "docker-compose"
    command = [compose, "--file", DEPLOY / file, "config", "--format=json"]
    output = subprocess.check_output(command, env=os.environ | {"WORKSPACE": str(workspace)})
    return json.loads(output)["services"]["openhands"]


def settings_of(file, folder):
    """The service's volumes are made in `folder`."""
    service = service_of(file)
    flags = dict(re.split("[:=]", each, maxsplit=1) for each in service.get("security_opt", []))
    assert not {"privileged", "cap_add", "user", "network_mode", "pid"} & service.keys()
    assert "seccomp" not in flags or (DEPLOY / flags["seccomp"]).exists()
    volumes = {
        each["target"]: folder / each["target"].split("/")[-1] for each in service["volumes"]
    }
    assert "/var/run/docker.sock" not in volumes
    # The image has no compiled modules, and each start would spend a minute on them.
    volumes["/var/cache/python"] = folder.parent / "python"
    quick = {"PYTHONPYCACHEPREFIX": "/var/cache/python", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    for source in volumes.values():
        source.mkdir(parents=True, exist_ok=True)
        os.chown(source, UID, UID)
    return Settings(
        env=service["environment"] | quick,
        restricted=service.get("cap_drop") == ["ALL"] and "no-new-privileges" in flags,
        profile="hutch" if "seccomp" in flags else "docker",
        unmask=("/proc", "/sys") if flags.get("systempaths") == "unconfined" else (),
        tun=any(device["source"] == "/dev/net/tun" for device in service.get("devices", [])),
        init=service.get("init", False),
        volumes=volumes,
        ports=[port["target"] for port in service["ports"]],
    )


@pytest.fixture(scope="module")
def image(program):
    images, build = Images(program), service_of("compose.yaml")["build"]
    assert build == service_of("compose.confined.yaml")["build"]
    images.build("openhands-stand-in", REPOSITORY / "tests/data/openhands-stand-in")
    images.build("openhands", build["context"], build["dockerfile"], BASE="openhands-stand-in")
    return images.unpack("openhands")


@pytest.fixture
def volumes(scratch):
    """HUTCH_TEST_VOLUMES names a folder that keeps them, so that the next run installs nothing."""
    return Path(os.environ.get("HUTCH_TEST_VOLUMES", scratch))


def fetch(url, body=None):
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"Content-Type": "application/json"})
    with urllib.request.urlopen(request, timeout=PATIENCE) as reply:
        return reply.read().decode()


class WebServer:
    """What OpenHands' page asks of its server, from outside the container."""

    def __init__(self, container, model):
        self.container, self.model, self.url = container, model, container.url(3000)
        wait_until(self.is_up, PATIENCE)
        llm = {"llm_model": "openai/gpt-4o", "llm_api_key": "none", "agent": "CodeActAgent"}
        self("settings", llm | {"llm_base_url": f"http://{HOST}:{model.port}/v1"})

    def is_up(self):
        assert self.container.is_running()
        with contextlib.suppress(OSError):
            return fetch(f"{self.url}/alive")

    def __call__(self, route, body=None):
        return json.loads(fetch(f"{self.url}/api/{route}", body))

    def states(self, conversation):
        events = self(f"{conversation}/events?reverse=true&limit=1")["events"]
        return [event.get("extras", {}).get("agent_state") for event in events]

    def wait_for_the_user(self, conversation):
        def is_waiting():
            log = self.container.log()
            assert "Runtime initialization failed" not in log and "Error creating" not in log
            if self.model.steps or self(conversation)["status"] != "RUNNING":
                return False
            return self.states(conversation) == ["awaiting_user_input"]

        deadline = time.monotonic() + PATIENCE
        while not is_waiting():
            assert time.monotonic() < deadline
            # The server allows ten requests a second.
            time.sleep(1)

    def begin(self):
        made = self("conversations", {})
        conversation = f"conversations/{made['conversation_id']}"
        self.wait_for_the_user(conversation)
        return conversation

    def reopen(self, conversation):
        self(f"{conversation}/start", {})
        self.wait_for_the_user(conversation)

    def have_run(self, conversation, *steps):
        """What each step gave. Text is a command."""
        self.model.steps += [run(step) if isinstance(step, str) else step for step in steps]
        self.model.steps.append("Done.")
        self(f"{conversation}/message", {"message": "Follow the script."})
        self.wait_for_the_user(conversation)
        results = self.model.tool_results()[-len(steps) :]
        print(*results, sep="\n-----\n")
        return results

    def dev_port(self, conversation):
        url, port = min(self(f"{conversation}/web-hosts")["hosts"].items())
        assert url == f"http://localhost:{port}"
        return port

    def editor_page(self, conversation):
        url = self(f"{conversation}/vscode-url")["vscode_url"]
        port, rest = re.fullmatch(r"http://localhost:(\d+)(.*)", url).groups()
        browser = urllib.request.build_opener(urllib.request.HTTPCookieProcessor())
        outside = self.container.url(int(port)) + rest

        def page():
            """There is none until the editor is installed."""
            with contextlib.suppress(ConnectionError), browser.open(outside) as reply:
                return reply.read().decode()
            time.sleep(1)

        return wait_until(page, PATIENCE)


def run(command):
    return call("execute_bash", command=command, timeout=PATIENCE, security_risk="LOW")


def serve(command, port):
    return f"{command} &>/dev/null & until curl -so /dev/null localhost:{port}; do sleep 0.2; done"


def levels(container):
    return {each["level"] for each in container.json("ls")}


def test_the_old_file_is_valid_and_holds_the_socket():
    volumes = service_of("compose.before.yaml")["volumes"]
    assert "/var/run/docker.sock" in [each["source"] for each in volumes]


def test_at_the_full_level(image, volumes):
    settings = settings_of("compose.yaml", volumes / "full")
    settings.env["SANDBOX_BASE_CONTAINER_IMAGE"] = "my-ruby"
    workspace = settings.volumes["/workspace"]
    (workspace / "Dockerfile").write_text(RUBY)
    with ScriptedModel([]) as model:
        with deployed(image, settings) as container:
            status = container.host("cat", "/proc/1/status").stdout
            assert f"Uid:\t{UID}" in status and "CapBnd:\t0000000000000000" in status
            container.host("which", "ruby", status=1)
            container("image", "build", "-t", "my-ruby", "/workspace", timeout=PATIENCE)
            server = WebServer(container, model)
            conversation = server.begin()
            port = server.dev_port(conversation)
            ruby, _, pried, cell, page, _ = server.have_run(
                conversation,
                """ruby -e 'puts "<p>Ruby says #{6 * 7}"' | tee index.html""",
                serve(f"ruby -run -e httpd . -p {port}", port),
                "ls /app /.openhands; curl -sS localhost:3000",
                call("execute_ipython_cell", code="6 * 7", security_risk="LOW"),
                call("browser", code=f"goto('http://localhost:{port}')", security_risk="LOW"),
                "echo kept | sudo tee /opt/outside-the-workspace",
            )
            assert "Ruby says 42" in ruby and "42" in cell and "Ruby says 42" in page
            assert pried.count("No such file") == 2 and "Failed to connect" in pried
            assert "Ruby says 42" in fetch(container.url(port))
            assert "workbench" in server.editor_page(conversation)
            assert levels(container) == {"full"}
            assert (workspace / "index.html").stat().st_uid == UID
        with deployed(image, settings) as container:
            server = WebServer(container, model)
            server.reopen(conversation)
            [files] = server.have_run(conversation, "cat index.html /opt/outside-the-workspace")
            assert "Ruby says 42\nkept" in files


def test_with_no_flags(image, volumes):
    settings = settings_of("compose.confined.yaml", volumes / "confined")
    assert (settings.profile, settings.unmask, settings.tun) == ("docker", (), False)
    with ScriptedModel([]) as model:
        with deployed(image, settings) as container:
            server = WebServer(container, model)
            conversation = server.begin()
            port = server.dev_port(conversation)
            _, _, pried, cell, _ = server.have_run(
                conversation,
                "python3 -c 'print(\"Python says\", 6 * 7)' >index.html",
                serve(f"python3 -m http.server {port}", port),
                "cat /.openhands/settings.json; touch /app/planted",
                call("execute_ipython_cell", code="6 * 7", security_risk="LOW"),
                "echo kept >~/outside-the-workspace",
            )
            assert pried.count("Permission denied") == 2 and "42" in cell
            container.host("sh", "-ec", "cat /.openhands/settings.json; touch /app/planted")
            assert "Python says 42" in fetch(container.url(port))
            assert levels(container) == {"confined"}
        with deployed(image, settings) as container:
            server = WebServer(container, model)
            server.reopen(conversation)
            [files] = server.have_run(conversation, "cat index.html ~/outside-the-workspace")
            assert "Python says 42\nkept" in files


# What the web server does for a new conversation, once for each set of variables.
CONNECT = """
import asyncio, json, os, sys
from openhands.core.config import load_openhands_config
from openhands.core.setup import create_runtime
usual = dict(os.environ)
for variables in json.loads(sys.argv[1]):
    os.environ.clear()
    os.environ.update(usual | variables)
    try:
        runtime = create_runtime(load_openhands_config())
        asyncio.run(runtime.connect())
        runtime.sandbox.remove()
    except Exception as failure:
        print(type(failure).__name__, failure)
"""


def options(**given):
    return {"HUTCH_OPENHANDS_OPTIONS": json.dumps(given)}


def assert_is_documented(output, *beginnings):
    """The page quotes each message from these words on, and marks with … what it leaves out."""
    print(output)
    page = (REPOSITORY / "docs/docker-in-docker.md").read_text()
    for words in beginnings:
        [quote] = re.findall(f"`({re.escape(words)}[^`]*)`", page)
        assert all(piece.strip() in output for piece in quote.split("…")), quote


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"profile": "docker"}, "cannot run at the full level: a seccomp"),
        ({"unmask": ()}, "cannot run at the full level: parts"),
    ],
)
def test_a_missing_flag_is_named(image, scratch, change, words):
    settings = settings_of("compose.yaml", scratch / "mistakes")
    with deployed(image, replace(settings, args=["sleep", "inf"], **change)) as container:
        result = container("run", "--level=full", "--image=host", "true", status=125)
        assert_is_documented(result.stderr, words)


def test_a_store_of_another_user_is_named(image, scratch):
    settings = settings_of("compose.yaml", scratch / "strangers")
    os.chown(settings.volumes["/var/lib/hutch"], UID + 1, -1)
    with deployed(image, replace(settings, args=["sleep", "inf"])) as container:
        assert_is_documented(container("ls", status=125).stderr, "the store")


def test_wrong_settings_are_named(image, volumes):
    settings = settings_of("compose.yaml", volumes / "mistakes")
    settings.env |= options(level="full", image="host") | {"ENABLE_BROWSER": "false"}
    mistakes = {
        "/dev/net/tun cannot": {},
        "the volume": {"SANDBOX_VOLUMES": "/home/me/project:/workspace"},
        "no port from": {"HUTCH_OPENHANDS_PORTS": "21000-21000"},
        "a confined sandbox has no": options(level="confined"),
        "a confined sandbox cannot": options(level="confined", net="host", image="ruby:3"),
        "PermissionError": {"FILE_STORE_PATH": "/root/.openhands"},
    }
    with deployed(image, replace(settings, args=["sleep", "inf"], tun=False)) as container:
        changes = json.dumps(list(mistakes.values()))
        result = container.host("python", "-c", CONNECT, changes, timeout=PATIENCE)
        assert_is_documented(result.stdout + result.stderr, *mistakes)
