"""These tests make images, so they have a store of their own, which starts with Debian's."""

import os
import subprocess
import sys

import pytest
import ray_cluster
import swe_tasks
from harness import wait_until

import hutch


@pytest.fixture(scope="session")
def own_store(stores):
    kind = "root" if os.getuid() == 0 else "single"
    stores.add_debian(kind)
    cached = stores.cached(kind)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HUTCH_PROGRAM", str(cached.program))
        patch.setenv("HUTCH_NO_PULL", "1")
        patch.setenv("HUTCH_TOOLS", str(cached.home.with_name("tools")))
        # For `hutch mcp` and `hutch serve`, which look for the package's entry point there.
        patch.setenv("PATH", os.path.dirname(sys.executable), prepend=":")
        with ray_cluster.copy_of_store(cached.home, "debian") as store:
            patch.setenv("HUTCH_HOME", str(store))
            yield store


@pytest.fixture(autouse=True)
def leaves_no_sandbox(own_store):
    yield
    # One whose owner was killed, as an MCP client may do, goes a moment later.
    wait_until(lambda: hutch.list_sandboxes() == [], 60)


@pytest.fixture(scope="session")
def tasks(own_store):
    return swe_tasks.make_tasks(3)


@pytest.fixture(scope="session")
def as_root():
    if os.getuid() != 0:
        pytest.skip("this needs a network namespace or several ids: run the tests as root")


@pytest.fixture
def offline(as_root):
    """The frameworks like to fetch price lists and tokenizers."""
    with ray_cluster.offline():
        yield


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def gateway(own_store):
    """The URL of a gateway whose sandboxes, unlike local ones, have a limit on processes."""
    flags = ["--listen=0", "--pids=321", "--spare-memory=none", "--spare-disk=none"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HUTCH_API_KEY", "the-key-of-the-gateway")
        command = [os.environ["HUTCH_PROGRAM"], "serve", *flags]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                yield server.stdout.readline().strip()
            finally:
                server.kill()
