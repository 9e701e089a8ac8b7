"""Turns what a program wrote to a terminal into the text that the screen would show.

Runs on the host, on hostile text: the work and the result are bounded by the input's size.
"""

import re

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")
_TOKEN = re.compile(
    r"(?P<text>[^\x00-\x08\x0a-\x1f\x7f]+)"
    r"|\x1b\[(?P<numbers>[0-?]*)[ -/]*(?P<final>[@-~])?"
    r"|\x1b[\]P_^X][^\x07\x1b\n]*(?:\x07|\x1b\\)?"
    r"|\x1b[ -/]*[0-~]?"
    r"|(?P<key>.)",
    re.DOTALL,
)
_COLUMNS = 500


class _Screen:
    """Lines without end and a cursor. Of the ways to move it, it knows those of progress bars."""

    def __init__(self, spare_blanks: int) -> None:
        self.lines: list[list[str]] = [[]]
        self.row = self.column = 0
        self._spare_blanks = spare_blanks

    def put(self, text: str) -> None:
        line = self.lines[self.row]
        blanks = min(max(self.column - len(line), 0), self._spare_blanks)
        self._spare_blanks -= blanks
        line.extend(" " * blanks)
        self.column = min(self.column, len(line))
        line[self.column : self.column + len(text)] = text
        self.column += len(text)

    def press(self, key: str) -> None:
        if key == "\n":
            self.row, self.column = self.row + 1, 0
            if self.row == len(self.lines):
                self.lines.append([])
        elif key == "\r":
            self.column = 0
        elif key == "\b":
            self.column = max(self.column - 1, 0)

    def obey(self, final: str, number: int) -> None:
        count = number or 1
        if final in "AF":
            self.row = max(self.row - count, 0)
        if final in "BE":
            self.row = min(self.row + count, len(self.lines) - 1)
        if final in "EFG":
            self.column = count - 1 if final == "G" else 0
        if final in "CD":
            self.column = max(self.column + (count if final == "C" else -count), 0)
        if final in "JK":
            del self.lines[self.row][0 if number else self.column :]
        if final == "J" and not number:
            del self.lines[self.row + 1 :]


def render(output: str) -> list[str]:
    """The lines, with no escape sequence and no blank at their ends."""
    output = output.replace("\r\n", "\n")
    if not _CONTROL.search(output):
        return [line.rstrip() for line in output.split("\n")]
    screen = _Screen(spare_blanks=len(output) + _COLUMNS)
    for token in _TOKEN.finditer(output):
        if token["text"]:
            screen.put(token["text"])
        elif token["key"]:
            screen.press(token["key"])
        elif token["final"]:
            number = token["numbers"][:4]
            screen.obey(token["final"], min(int(number), _COLUMNS) if number.isdigit() else 0)
    return ["".join(line).rstrip() for line in screen.lines]
