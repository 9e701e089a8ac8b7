"""OpenHands' wire form: an action is {action, args, timeout?}, and an observation is this."""

from hutch.results import Json


def observation(kind: str, content: str, /, **extras: object) -> Json:
    """OpenHands passes `extras` to the constructor of the class for `kind`."""
    return {"observation": kind, "content": content, "extras": extras}


def error(message: str) -> Json:
    return observation("error", message)
