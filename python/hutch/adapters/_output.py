"""What the adapters share about a command's output."""

from collections.abc import Sequence

MAX_OUTPUT = 32 << 20
"""The most that the protocol keeps of one stream."""


def merged(argv: Sequence[str]) -> list[str]:
    """The same command, with both streams on one pipe, so that they stay in order."""
    return ["/bin/sh", "-c", 'exec "$@" 2>&1', "sh", *argv]


def marked(text: str, cut_at: int | None) -> str:
    """Shows where the middle of a long output was left out."""
    if cut_at is None:
        return text
    return f"{text[:cut_at]}\n[hutch left out the middle of this output]\n{text[cut_at:]}"
