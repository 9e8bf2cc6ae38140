"""Text from models and tools, on its way to a log or a terminal."""

import threading

_terminal = threading.Lock()


def printable(text: str) -> str:
    """`text` with its control characters spelt out, so that it cannot forge a line or move the cursor."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def brief(value: object, limit: int = 200) -> str:
    """The start of a value's `repr`."""
    text = repr(value)
    return text if len(text) <= limit else text[:limit] + "..."


def confirm(*lines: str) -> bool:
    """Asks on the terminal. Only `y` agrees, and having nobody to ask is a no."""
    # With two questions open, a yes to one could be read by the other.
    with _terminal:
        print(*map(printable, lines), "Allow this? [y/N]", sep="\n", flush=True)
        try:
            return input().strip().lower() == "y"
        except (EOFError, OSError):
            return False
