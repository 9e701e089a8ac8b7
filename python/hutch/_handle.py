"""What the parts of `Sandbox` share."""

from hutch._backend import Backend, finish
from hutch.results import Json


def given(**params: object) -> Json:
    """Those that are not None."""
    return {name: value for name, value in params.items() if value is not None}


class Handle:
    _backend: Backend

    def call(self, method: str, /, **params: object) -> Json:
        """Any method of the protocol, as docs/protocol.md has it."""
        return finish(self._backend.exchange(method, given(**params)))
