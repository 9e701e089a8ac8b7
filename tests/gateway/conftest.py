"""`gateway` is shared. `serve` starts one with a test's own flags, as an ordinary user."""

import contextlib
import os
import re
import subprocess

import pytest
from gateway_kit import Gateway, install_package, remove_sandboxes, with_own_debian

INSTALLERS = re.compile("PIP_|UV_|SSL_CERT_")


@pytest.fixture(scope="session")
def new_store(stores, program):
    """A gateway has its store to itself."""
    install_package(program)
    made = []

    def make(kind):
        stores.add_debian(kind)
        made.append(with_own_debian(stores.open(kind)))
        return made[-1]

    yield make
    for caller in made:
        remove_sandboxes(caller)
        caller.clean_up()
        as_owner = ["unshare", "--map-auto", "--map-root-user"] if os.getuid() else []
        subprocess.run([*as_owner, "rm", "-rf", "--one-file-system", caller.home], check=True)


@pytest.fixture(scope="session")
def gateway(new_store):
    """It is this user's, so that it has the same cache of tools as the other tests."""
    caller = new_store("range" if os.getuid() else "root")
    caller.env |= {name: value for name, value in os.environ.items() if INSTALLERS.match(name)}
    caller.env["HUTCH_TOOLS"] = str(caller.home.with_name("tools"))
    flags = ["--image=debian", "--image=plain", "--image=no-such-*", "--publish=127.0.0.1"]
    with contextlib.closing(Gateway(caller, *flags)) as shared:
        yield shared


@pytest.fixture(scope="session")
def operator(new_store):
    """The command line, on the store that `serve` uses."""
    return new_store("range")


@pytest.fixture
def serve(operator):
    with contextlib.ExitStack() as started:
        yield lambda *flags, **how: started.enter_context(
            contextlib.closing(Gateway(operator, *flags, **how))
        )


@pytest.fixture
def place(gateway):
    return gateway.place


@pytest.fixture
def local(gateway):
    return gateway.caller


@pytest.fixture
def sandbox(gateway):
    with gateway.sandbox() as box:
        yield box
