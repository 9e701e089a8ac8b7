"""What a build may reach, in a world with no route out."""

import contextlib
import hashlib

import pytest
from build_kit import Builder
from network_kit import HOST_PORTS, PRIVATE_V4, UPSTREAM, url
from networks import SERVER_V4, Machine

pytest_plugins = ["network_kit"]

PUBLIC, PRIVATE, OWN = url("site.test"), url(PRIVATE_V4), url("127.0.0.1", HOST_PORTS[0])


@pytest.fixture
def build(world, caller):
    return Builder(world.adopt(caller("single", debian=False).with_empty_store()))


def fetching(address):
    return [f"FROM base\nRUN wget -qO /got {address}\n", f"FROM base\nADD {address} /got\n"]


def test_by_default_only_public_addresses_are_reached(build):
    for dockerfile in fetching(PUBLIC):
        build(dockerfile, net=None)
        assert build.sh("cat /got").startswith("hello site.test")
    for dockerfile in fetching(PRIVATE):
        assert f"add --allow-host {PRIVATE_V4}:80" in build.error(dockerfile, net=None)
        build(dockerfile, "--allow-host", f"{PRIVATE_V4}:80", net=None)
    for dockerfile in fetching(OWN):
        assert "line 2" in build.error(dockerfile, net=None)
        build(dockerfile, net="host")
        assert build.sh("cat /got") == "hello from the host"


def test_a_dockerfile_gets_no_more_network_than_the_build(build):
    for dockerfile in fetching(PUBLIC):
        assert "line 2" in build.error(dockerfile, net="none")
        assert "allow-list" in build.error(dockerfile, "--allow-host", "other.test", net=None)
    assert "--net host" in build.error("FROM base\nRUN --network=host true", net=None)
    command = f"wget -qO- {url(SERVER_V4)}"
    build(f"FROM base\nRUN --network=host {command}\nRUN --network=none ! {command}", net="host")


def test_the_default_network_needs_no_tun_and_follows_the_callers_proxy(build, world):
    dockerfile = fetching(url("site.test", path="/hello-build"))[0]
    build(dockerfile, net=None, env={"http_proxy": UPSTREAM})
    assert "/hello-build" in world.log("upstream")

    with contextlib.ExitStack() as stack:
        lonely = Machine(stack)
        lonely.give_tun("600")
        world.adopt(build.hutch, lonely)
        assert "needs /dev/net/tun" in build.error("FROM base\nRUN true", net="nat")
        assert "http://127.0.0.1:" in build("FROM base\nRUN echo $http_proxy", net=None)


def test_add_of_a_url(caller, world):
    build = Builder(world.adopt(caller("root", debian=False).with_empty_store()))
    served = world.www / "for-build.txt"
    served.write_text("one")
    address = url("site.test", path=f"/{served.name}?query")
    plain = f"FROM base\nADD {address} /in/\n"
    checked = plain.replace("ADD", f"ADD --checksum=sha256:{hashlib.sha256(b'one').hexdigest()}")
    build(checked, net=None)
    assert build.sh("stat -c '%n %a' /in/*; cat /in/*") == "/in/for-build.txt 600\none"
    assert "cached" in build(checked, net="none")
    assert "cached" in build(plain, net=None)

    served.write_text("two")
    assert "cached" not in build(plain, net=None)
    assert build.sh("cat /in/*") == "two"
    assert "digest" in build.error(checked, "--no-cache", net=None)
    served.unlink()
    refused = build.error(plain.replace("//", "//user:password@"), net=None)
    assert f"cannot fetch {address.removesuffix('?query')}: " in refused
    assert "404" in refused
