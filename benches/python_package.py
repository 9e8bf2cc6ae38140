"""Times the installed Python package: the median of many batches of one call."""

import logging
import statistics
import timeit
from collections.abc import Callable
from contextlib import suppress

import progent


def rule(effect: int, argument: str, pattern: str) -> tuple[int, int, dict[str, object], int]:
    return (1, effect, {argument: {"type": "string", "pattern": pattern}}, 0)


def report(label: str, call: Callable[[], object]) -> None:
    call()
    print(f"  {label}: {statistics.median(timeit.repeat(call, number=1000, repeat=21)) * 1000:.1f} µs")


def blocked() -> None:
    with suppress(progent.ProgentBlockedError):
        progent.check_tool_call("write", {"file_path": ".env"})


POLICY = {
    "write": [rule(0, "file_path", r"^(?!.*\.env)(?!.*\.secret).*$")],
    "run": [*(rule(1, "command", rf"\bforbidden{n}\b") for n in range(19)), rule(0, "command", "^(ls|git)( .*)?$")],
}
progent.update_security_policy(POLICY)
logging.getLogger("progent").setLevel(logging.ERROR)
enforcer = progent.Enforcer(POLICY)

report("one pattern", lambda: progent.check_tool_call("write", {"file_path": "src/main.py", "content": "pass"}))
report("the last of 20 patterns", lambda: progent.check_tool_call("run", {"command": "git status"}))
report("one pattern, on text beyond ASCII", lambda: progent.check_tool_call("write", {"file_path": "résumé.txt"}))
report("blocked, with its reason", blocked)
report("Enforcer.check", lambda: enforcer.check("write", {"file_path": "src/main.py"}))
report("Enforcer.authorize", lambda: enforcer.authorize("write", {"file_path": "src/main.py"}))
