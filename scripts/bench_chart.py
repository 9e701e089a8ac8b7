"""Draws the benchmark's start times as the SVG in docs/performance.md."""

import json
from html import escape
from pathlib import Path

ROW, LABELS, BARS, WIDTH = 22, 150, 380, 640
# A bar is cut off at this many times the longest of hutch's.
LONGEST = 3


def draw_starts(medians: Path) -> str:
    groups = [json.loads(line) for line in medians.read_text().splitlines()]
    full = LONGEST * max(times["hutch"] for _, times in groups)
    shapes, y = [], 0
    for caller, times in groups:
        y += ROW + 6
        title = f"Start, run true, exit: {caller}"
        shapes.append(f'<text x="8" y="{y - 6}" font-weight="bold">{title}</text>')
        for name, seconds in sorted(times.items(), key=lambda item: item[1]):
            length = round(BARS * min(seconds / full, 1))
            colour = "#c2571a" if name == "hutch" else "#9aa4ad"
            figure = f"{seconds * 1e3:.1f} ms{' (cut off)' * (seconds > full)}"
            shapes += [
                f'<text x="{LABELS - 8}" y="{y + 14}" text-anchor="end">{escape(name)}</text>',
                f'<rect x="{LABELS}" y="{y + 2}" width="{length}" height="16" fill="{colour}"/>',
                f'<text x="{LABELS + length + 6}" y="{y + 14}">{figure}</text>',
            ]
            y += ROW
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH + 20}" height="{y + 8}"'
    head += ' font-family="sans-serif" font-size="13">'
    return "\n".join([head, '<rect width="100%" height="100%" fill="white"/>', *shapes, "</svg>\n"])
