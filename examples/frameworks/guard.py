"""Judges a framework's in-process tool calls with one long-lived `progent check --batch`."""

import contextlib
import json
import subprocess
import threading
from collections.abc import Mapping
from typing import Self

NO_VERDICT = "Refused: Progent gave no verdict."


class Guard:
    """Fails closed: only an "allow" lets a call run. Safe to share between threads."""

    def __init__(self, policy: str, progent: str = "progent", timeout: float = 10) -> None:
        # Without --raw, a tool that shares a name with one of Progent's would be held to that tool's schema.
        command = [progent, "check", "-p", policy, "--batch", "--raw"]
        self._child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._timeout = timeout
        self._lock = threading.Lock()
        self._in_step = True

    def refusal(self, tool: str, args: Mapping[str, object]) -> str | None:
        """The text to give the model in place of a result, or None if the call may run."""
        return self.verdict(tool, args)[1]

    def verdict(
        self, tool: str, args: Mapping[str, object], context: Mapping[str, object] | None = None
    ) -> tuple[str, str | None]:
        """The decision, which is "none" if Progent gave none, and the refusal. Rules with `from` read `context`."""
        seen = {"context": dict(context)} if context else {}
        try:
            call = json.dumps({"tool": tool, "args": dict(args), **seen}, allow_nan=False)
        except (TypeError, ValueError, RecursionError) as error:
            return "deny", f"Refused: the arguments are not JSON: {error}"
        with self._lock:
            if not self._in_step:
                return "none", NO_VERDICT
            # After an exchange that broke off, the next line could be the answer to an earlier call.
            self._in_step = False
            try:
                verdict = json.loads(self._exchange(call))
                decision, reason = verdict["decision"], verdict["reason"]
            except (OSError, ValueError, KeyError, TypeError):
                return "none", NO_VERDICT
            self._in_step = True
        return decision, None if decision == "allow" else f"Refused by policy: {reason}"

    def _exchange(self, line: str) -> bytes:
        assert self._child.stdin and self._child.stdout
        watchdog = threading.Timer(self._timeout, self._child.kill)
        watchdog.start()
        try:
            self._child.stdin.write(line.encode() + b"\n")
            self._child.stdin.flush()
            return self._child.stdout.readline()
        finally:
            watchdog.cancel()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(BrokenPipeError), self._child:
            self._child.kill()
