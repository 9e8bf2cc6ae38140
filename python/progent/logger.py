"""Logs calls and decisions to the standard logger `progent`."""

import logging
import os
import sys
from typing import Any

from progent._text import printable

DEFAULT_LOG_LEVEL = os.environ.get("PROGENT_LOG_LEVEL", "INFO").upper()


class ProgentLogger:
    """A standard logger, as `logger`, with two more kinds of message."""

    def __init__(self, name: str = "progent") -> None:
        self.logger = logging.getLogger(name)

    def debug(self, msg: str, **kwargs: Any) -> None:
        self.logger.debug(msg, **kwargs)

    def info(self, msg: str, **kwargs: Any) -> None:
        self.logger.info(msg, **kwargs)

    def warning(self, msg: str, **kwargs: Any) -> None:
        self.logger.warning(msg, **kwargs)

    def error(self, msg: str, **kwargs: Any) -> None:
        self.logger.error(msg, **kwargs)

    def tool_call(self, tool_name: str, arguments: dict[str, Any]) -> None:
        """Logs a call at INFO, with its arguments in full."""
        self.info(printable(f"Tool call: {tool_name} {arguments!r}"))

    def progent_decision(self, tool_name: str, allowed: bool, reason: str = "") -> None:
        """Logs an allowed call at INFO, and a blocked one at WARNING."""
        text = f"{'ALLOWED' if allowed else 'BLOCKED'}: {tool_name}" + (f" - {reason}" if reason else "")
        (self.info if allowed else self.warning)(printable(text))


_logger = ProgentLogger()


def get_logger() -> ProgentLogger:
    """The one logger that the package writes to."""
    return _logger


def configure_logging(level: str | int | None = None, log_file: str | os.PathLike[str] | None = None) -> None:
    """Sends the log to standard output, and to `log_file` if there is one, and nowhere else.

    The level defaults to `PROGENT_LOG_LEVEL`, and a name that is no level counts as INFO.
    """
    handlers: list[logging.Handler] = [logging.StreamHandler(sys.stdout)]
    if log_file:
        handlers.append(logging.FileHandler(log_file, encoding="utf-8"))
    for handler in handlers:
        handler.setFormatter(logging.Formatter("%(asctime)s %(name)s %(levelname)s %(message)s"))
    if not isinstance(level, int):
        level = logging.getLevelNamesMapping().get((level or DEFAULT_LOG_LEVEL).upper(), logging.INFO)
    logger = _logger.logger
    replaced = logger.handlers
    logger.handlers = handlers
    logger.propagate = False
    logger.setLevel(level)
    for handler in replaced:
        handler.close()
