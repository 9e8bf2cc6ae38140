"""Draws docs/demo.svg from what `progent demo` shows in tmux: python3 scripts/picture.py PROGRAM > docs/demo.svg"""

import html
import os
import re
import shlex
import subprocess
import sys
import tempfile

COLUMNS = 100
CELL_WIDTH, LINE_HEIGHT, GAP_HEIGHT, MARGIN = 7.8, 17, 6, 14
DIM = "#8b949e"
COLOURS = {"31": "#ff7b72", "32": "#56d364", "33": "#e3b341", "34": "#79c0ff", "35": "#d2a8ff", "36": "#76e3ea"}


def capture(program: str) -> list[str]:
    """The screen from the first request to the first refused question, with its colour codes."""
    with tempfile.TemporaryDirectory() as folder:
        tmux = ["tmux", "-u", "-f", "/dev/null", "-S", f"{folder}/socket"]
        line = f"env -u NO_COLOR {shlex.quote(os.path.abspath(program))} demo; tmux wait-for -S done; cat"
        subprocess.run([*tmux, "new-session", "-d", "-x", str(COLUMNS), "-y", "200", line], check=True)
        try:
            subprocess.run([*tmux, "wait-for", "done"], check=True, timeout=60)
            screen = subprocess.check_output([*tmux, "capture-pane", "-e", "-p"], encoding="utf-8")
        finally:
            subprocess.run([*tmux, "kill-server"], check=True)
    end = screen.index("\n", screen.index("The demo answers no."))
    return screen[screen.index("> ") : end].splitlines()


def draw(lines: list[str]) -> str:
    rows, y, colour, bold, dim = [], 8, "", False, False
    for line in lines:
        spans, column = "", 0
        for codes, text in re.findall(r"\x1b\[([0-9;]*)m|([^\x1b]+)", line):
            for code in [] if text else codes.split(";"):
                reset = code in ("", "0")
                colour = "" if reset or code == "39" else COLOURS.get(code, colour)
                bold = code == "1" or (bold and not reset and code != "22")
                dim = code == "2" or (dim and not reset and code != "22")
            if text.strip():
                fill = colour or (DIM if dim else "")
                style = (f' fill="{fill}"' if fill else "") + (' font-weight="bold"' if bold else "")
                x = MARGIN + (column + len(text) - len(text.lstrip())) * CELL_WIDTH
                spans += f'<tspan x="{x:.1f}"{style}>{html.escape(text.strip(), quote=False)}</tspan>'
            column += len(text)
        y += LINE_HEIGHT if spans else GAP_HEIGHT
        rows += [f'<text y="{y}" xml:space="preserve">{spans}</text>'] if spans else []
    size = f'width="{COLUMNS * CELL_WIDTH + 2 * MARGIN:.0f}" height="{y + MARGIN}"'
    font = 'font-family="DejaVu Sans Mono, Menlo, Consolas, monospace" font-size="13" fill="#e6edf3"'
    head = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>',
        "<title>progent demo, as a terminal showed it</title>",
        f'<rect {size} rx="8" fill="#0d1117"/>',
    ]
    return "\n".join([*head, *rows, "</svg>"])


if __name__ == "__main__":
    print(draw(capture(sys.argv[1])))
