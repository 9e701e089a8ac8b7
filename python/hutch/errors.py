"""The errors that hutch raises: a class for each group of the protocol's kinds."""


class HutchError(Exception):
    """Any failure of hutch. `kind` is stable, and the message names the cause and the fix."""

    kind = "failed"

    def __init__(self, message: str, kind: str | None = None) -> None:
        super().__init__(message)
        if kind:
            self.kind = kind


class InvalidArgumentError(HutchError, ValueError):
    """An option or argument is wrong."""

    kind = "invalid_params"


class NotFoundError(HutchError, FileNotFoundError):
    """There is no such file, image, sandbox, shell or user."""

    kind = "not_found"


class ExistsError(HutchError, FileExistsError):
    """The name, path or port is taken."""

    kind = "exists"


class PermissionDeniedError(HutchError, PermissionError):
    """The user may not do that, or the file is read-only."""

    kind = "permission_denied"


class IsDirectoryError(HutchError, IsADirectoryError):
    """A file was expected."""

    kind = "is_directory"


class NotDirectoryError(HutchError, NotADirectoryError):
    """A folder was expected."""

    kind = "not_directory"


class EditError(HutchError):
    """The text to replace matched never, or more than once."""

    kind = "no_match"


class TooLargeError(HutchError):
    """Something is past a stated limit."""

    kind = "too_large"


class BusyError(HutchError):
    """The shell has a command, or there is no room for more. Nothing was started."""

    kind = "busy"


class PausedError(HutchError):
    """The sandbox is paused."""

    kind = "paused"


class StoppedError(HutchError):
    """The sandbox has stopped or is lost. A command in flight may have run; none is repeated."""

    kind = "stopped"


class UnsupportedError(HutchError):
    """This host or level cannot do that."""

    kind = "unsupported"


class ToolError(HutchError):
    """A tool inside the sandbox cannot be installed, or has crashed."""

    kind = "tool_failed"


class CommandError(HutchError):
    """From a result's check(): the command failed, or has not ended."""

    kind = "command_failed"


_CLASSES: dict[str, type[HutchError]] = {
    **{error.kind: error for error in HutchError.__subclasses__()},
    "ambiguous": EditError,
    "bad_pattern": InvalidArgumentError,
    "parse_error": InvalidArgumentError,
    "port_in_use": ExistsError,
    "read_only": PermissionDeniedError,
    "unknown_method": UnsupportedError,
    "unknown_shell": NotFoundError,
    "unknown_user": NotFoundError,
}


def error_of(kind: str, message: str) -> HutchError:
    """The error for one of the protocol's kinds."""
    return _CLASSES.get(kind, HutchError)(message, kind)
