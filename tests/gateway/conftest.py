"""`gateway` is shared and allows much; `serve` starts one with a test's own flags."""

import contextlib
import os
import subprocess

import pytest
from gateway_kit import Gateway, install_package, remove_sandboxes, with_own_debian


@pytest.fixture(scope="session")
def new_store(stores, program):
    """A gateway has its store to itself."""
    kind = "range"
    stores.add_debian(kind)
    install_package(program)
    made = []

    def make():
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
    flags = ["--image=debian", "--image=no-such-*", "--publish=127.0.0.1"]
    with contextlib.closing(Gateway(new_store(), *flags)) as shared:
        yield shared


@pytest.fixture(scope="session")
def operator(new_store):
    """The command line, on the store that `serve` uses."""
    return new_store()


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
