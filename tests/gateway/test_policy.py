"""The operator's policy bounds what a caller may ask."""

import contextlib
import json
import os

import pytest
from gateway_kit import KEY, SECRET, Gateway

import hutch
from hutch import InvalidArgumentError, PermissionDeniedError
from hutch._program import Program
from hutch.gateway.member import BoundBackend
from hutch.gateway.policy import Policy
from hutch.gateway.shapes import Options
from hutch.gateway.units import LIMITS


def start(gateway, **options):
    """Past the client, which tidies some options itself."""
    return gateway.http.post("/v1/sandboxes", json={"options": options})


def test_by_default_nothing_of_the_host_can_be_asked_for(gateway):
    before = gateway.names()
    for options in [
        {"volume": ["/etc:/host:ro"]},
        {"volume": [".:/host"]},
        {"VOLUME": ["/etc:/host"]},
        {"env": ["GATEWAY_SECRET"]},
        {"env": {"GATEWAY_SECRET": None}},
        {"env": {"GATEWAY_SECRET\0": ""}},
        {"env_file": "/etc/passwd"},
        {"env-file": "/etc/passwd"},
        {"policy": "nested"},
        {"device": ["/dev/null"]},
        {"gpus": "all"},
        {"cgroup_parent": "/"},
        {"add_host": ["host:host-gateway"]},
        {"capabilities": ["SYS_NICE"]},
        {"net": "host"},
        {"net": "HOST"},
        {"net": "nat"},
        {"net": "private:a"},
        {"net": "none:a"},
        {"allow_host": ["127.0.0.1"]},
        {"publish": ["0.0.0.0:0:80"]},
        {"publish": ["127.0.0.1:5432:80"]},
        {"publish": ["0:80-90"]},
        {"level": "confined"},
        {"image": "host"},
        {"image": "alpine"},
        {"pull": "always"},
        {"memory": "5g"},
        {"memory": "none"},
        {"memory": 0},
        {"memory": -1},
        {"memory": "0.1"},
        {"pids": 4097},
        {"pids": "0.0001"},
        {"disk": "1t"},
        {"owner": 1},
    ]:
        assert start(gateway, **options).status_code in (400, 403), options
    assert gateway.names() == before


def test_only_listed_methods_and_params_reach_a_sandbox(gateway, sandbox):
    for method in ("hold", "release", "shell.attach", "shell.type", "exec.signal"):
        with pytest.raises(hutch.UnsupportedError):
            sandbox.call(method)
    for method, params in [
        ("exec", {"argv": ["true"], "tty": True}),
        ("exec", {"argv": ["true"], "fds": 1}),
        ("fork", {"owner": 1}),
    ]:
        with pytest.raises(InvalidArgumentError, match="does not take"):
            sandbox.call(method, **params)
    assert sandbox.inspect()["socket"] is sandbox.inspect()["supervisor_pid"] is None


def test_a_variable_that_is_passed_on_is_the_clients(gateway, monkeypatch):
    monkeypatch.setenv("MINE", "yes")
    for env in (["MINE", "GATEWAY_SECRET"], {"MINE": None, "GATEWAY_SECRET": None}):
        with gateway.sandbox(env=env) as box:
            seen = box.run("env; cat /proc/*/environ").output
            assert "MINE=yes" in seen and SECRET not in seen and KEY not in seen


def test_ports_are_published_only_as_allowed_by_whatever_way(sandbox):
    for asked in ({"host_address": "0.0.0.0"}, {"host_port": 5432}):
        with pytest.raises(PermissionDeniedError):
            sandbox.publish(80, **asked)
    assert sandbox.publish(80).host_address == "127.0.0.1"


def as_a_tool(gateway, box):
    policy = Policy("default", {}, "full", {}, publish_addresses=["127.0.0.1"])
    folder = gateway.caller.home / "sandboxes" / box.name
    record = {"level": "full", "key": box.inspect()["api_key"]}
    return hutch.Sandbox._around(BoundBackend(Program(), folder, record, policy, print), True)


def test_a_tool_cannot_publish_what_its_caller_could_not(gateway, sandbox):
    with pytest.raises(PermissionDeniedError):
        as_a_tool(gateway, sandbox).publish(80, host_address="0.0.0.0")
    assert as_a_tool(gateway, sandbox).publish(80).port == 80


def test_a_tools_call_does_not_pass_to_a_successor_of_the_same_name(gateway, sandbox):
    slow = as_a_tool(gateway, sandbox)
    assert slow.exec(["true"]).exit_code == 0
    sandbox.close()
    with gateway.sandbox(name=sandbox.name), pytest.raises(hutch.StoppedError, match="removed"):
        slow.exec(["true"])


def test_the_stores_other_sandboxes_and_images_are_out_of_reach(gateway, local, sandbox):
    own = local.start()
    local("snapshot", own.name, "no-such-secret-image")
    local("image", "tag", "no-such-secret-image", "secret")
    images = local.json("image", "ls")
    assert own.name not in gateway.names()
    for act in (
        lambda: hutch.Sandbox.attach(own.name, **gateway.place),
        lambda: gateway.sandbox("no-such-secret-imag"),
    ):
        with pytest.raises(hutch.NotFoundError) as raised:
            act()
        assert "secret-image" not in str(raised.value)
    assert gateway.http.delete(f"/v1/sandboxes/{own.name}").status_code == 404
    assert gateway.http.delete("/v1/snapshots/secret").status_code == 404
    with pytest.raises(PermissionDeniedError):
        sandbox.restore("secret")

    sandbox.write("/mine", "")
    assert sandbox.snapshot("secret") == "gateway.invalid/secret"
    assert all(image in local.json("image", "ls") for image in images)
    with gateway.sandbox("secret") as copy:
        assert copy.read("/mine") == ""
    sandbox.close()
    assert gateway.http.get("/v1/snapshots").json() == {"snapshots": ["gateway.invalid/secret"]}
    assert gateway.http.delete("/v1/snapshots/secret").status_code == 200
    assert local.json("image", "ls") == images


def test_a_name_that_passes_to_the_operator_takes_no_key_along(gateway, local):
    box = gateway.sandbox(name=local.new_name())
    box.run("true")
    local("rm", "-f", box.name)
    local("start", "--name", box.name)
    with pytest.raises(hutch.StoppedError):
        box.run("true")
    with pytest.raises(hutch.NotFoundError):
        box.inspect()
    box.remove()
    assert local("sh", box.name, "echo alive").stdout == "alive\n"


def test_what_the_operator_grants_and_no_more(serve, operator):
    top = operator.folder({"data/a": "a", "work/sub/b": "b", "closed/c": "c"})
    (top / "work/link").symlink_to(top / "closed")
    base = {"env": {"FROM": "policy"}, "memory": "1g", "ulimit": ["core=0"], "read_only": True}
    policy = operator.folder({"p.json": json.dumps(base)}) / "p.json"
    grants = [f"--volume={top}/data", f"--volume={top}/work:rw", "--net=private", "--cpus=1"]
    gateway = serve(f"--policy={policy}", *grants, "--allow-host=pkg.invalid", "--image=*")

    volumes = [f"{top}/data/:/data:ro", f"{top}/work:/work"]
    asked = {"net": "private:shop", "allow_host": "pkg.invalid", "cpus": 0.5}
    with gateway.sandbox(volume=volumes, **asked) as box:
        assert box.run("cat /data/a; echo $FROM >/work/new").output == "a"
        assert (top / "work/new").read_text() == "policy\n"
        assert box.stats().limits["memory"] == 1 << 30
        assert box.inspect()["private_network"]["name"] == "gateway-shop"
        with pytest.raises(PermissionDeniedError, match="--publish"):
            box.publish(80)

    for options in [
        {"volume": f"{top}/data:/data"},
        {"volume": f"{top}/data:/data:overlay"},
        {"volume": f"{top}/work/link:/x"},
        {"volume": f"{top}/work/sub:/x"},
        {"volume": f"{top}/work/../closed:/x"},
        {"volume": f"{top}/work:/../closed:/x:rw"},
        {"net": "private:shop"},
        {"allow_host": "other.invalid"},
        {"memory": "1025m"},
        {"cpus": 1.5},
        {"ulimit": "CORE=unlimited"},
        {"read_only": False},
        {"image": "host"},
    ]:
        with pytest.raises((PermissionDeniedError, InvalidArgumentError), match="gateway"):
            gateway.sandbox(**options)


def test_a_volume_cannot_hold_the_key_the_policy_or_another_volume(operator):
    top = operator.folder({"key": KEY, "p.json": "{}", "sub/a": ""})
    own = {"whole.json": f"{top}:/work", "part.json": f"{top}/sub:/work:ro"}
    policies = operator.folder({name: json.dumps({"volume": text}) for name, text in own.items()})
    (top / "own.json").write_text('{"volume": ".:/work"}')
    (policies / "link.json").symlink_to(top / "p.json")
    for flags, words in [
        ([f"--policy={top}/own.json"], "could replace"),
        ([f"--policy={policies}/whole.json", f"--key-file={top}/key"], "holds"),
        ([f"--policy={policies}/whole.json", f"--volume={top}/sub"], "could replace"),
        ([f"--policy={policies}/part.json", f"--volume={top}:rw"], "could replace"),
        ([f"--policy={policies}/link.json", f"--volume={top}:rw"], "could replace"),
        ([f"--volume={top}", f"--key-file={top}/key"], "holds"),
        ([f"--volume={top}:rw", f"--policy={top}/p.json"], "could replace"),
        ([f"--volume={top}:rw", f"--volume={top}/sub"], "could replace"),
        ([f"--volume={operator.home}/sandboxes"], "in the store"),
    ]:
        with pytest.raises(AssertionError, match=words):
            Gateway(operator, *flags).close()


@pytest.mark.parametrize(
    ("pattern", "image", "is_pulled"),
    [
        ("alpine:3", "alpine:3", True),
        ("registry.example/team/*", "registry.example/team/a:1", True),
        ("*", "10.0.0.1:5000/a", False),
        ("python:*", "python:5000/a", False),
    ],
)
def test_no_caller_chooses_the_registry(pattern, image, is_pulled):
    assert Policy("default", {}, "full", {}, [pattern]).check_image(image) == is_pulled


def test_every_public_host_means_names_but_no_way_to_the_host():
    def allows(base, rule):
        policy = Policy("default", base, "full", dict.fromkeys(LIMITS, 0), hosts=["0.0.0.0/0"])
        with contextlib.suppress(PermissionDeniedError):
            return policy.options(Options(allow_host=[rule]), None)["allow_host"] == [rule]

    assert allows({}, "*.pkg.example:443") and allows({}, "llm.internal")
    assert not any(allows({}, rule) for rule in ("10.0.0.1", "10.0.0.0/8", "::/0", "0x7f.0x1"))
    assert not allows({"add_host": ["llm.internal:host-gateway"]}, "llm.internal")


def test_a_confined_gateway_keeps_its_key_from_its_sandboxes(serve, operator):
    gateway = serve("--level=confined", env={"HUTCH_API_KEY": KEY})
    assert start(gateway, image="debian").status_code == 403
    with gateway.sandbox() as box:
        assert box.level == "confined"
        assert (
            KEY.encode()
            in operator.host("cat", f"/proc/{gateway.process.pid}/environ", text=False).stdout
        )
        record = operator.home / "sandboxes" / box.name / "gateway.json"
        assert os.path.exists(record)
        seen = box.run(f"cat /proc/{gateway.process.pid}/environ {record}; env").output
        assert KEY not in seen and box.inspect()["api_key"] not in seen
