"""Guards the tools of the Claude Agent SDK, with its hooks."""

import dataclasses
import re
from collections.abc import Iterable
from typing import Any

from claude_agent_sdk import ClaudeAgentOptions, HookMatcher

from progent.adapters._gate import Gate, text_of
from progent.enforcer import Enforcer
from progent.exceptions import ProgentBlockedError, ProgentTerminatedError
from progent.logger import get_logger

# The host waits a minute by default, which is too short for a person's answer.
_TIMEOUT_SECONDS = 24 * 60 * 60
# These tools cannot have the host submit a prompt of the model's wording, as CronCreate can, except inside a tag.
_PLAIN_TOOLS = re.compile(
    "mcp__.*|Agent|Bash|Edit|Glob|Grep|NotebookEdit|Read|TodoWrite|ToolSearch|WebFetch|WebSearch|Write"
)


def secure_options(
    options: ClaudeAgentOptions, enforcer: Enforcer | None = None, *, exempt: Iterable[str] = ()
) -> ClaudeAgentOptions:
    """A copy of the options, with hooks that judge each call under the host's name for the tool.

    The model gets a denial as the tool's result, and a terminate rule stops the host. The host's own permissions still
    apply to an allowed call. Tools whose names match a glob in `exempt` are not judged.
    """
    ours = _Hooks(Gate(enforcer, exempt))
    hooks = dict(options.hooks or {})
    callbacks: dict[Any, Any] = {
        "UserPromptSubmit": ours.on_prompt,
        "PreToolUse": ours.before_tool,
        "PostToolUse": ours.after_tool,
        "PostToolUseFailure": ours.after_failure,
    }
    for event, callback in callbacks.items():
        # Unless it is told to block, the host lets a call through when its hook fails or times out.
        matcher = HookMatcher(hooks=[callback], timeout=_TIMEOUT_SECONDS, on_failure="block")
        hooks[event] = [*hooks.get(event, ()), matcher]
    return dataclasses.replace(options, hooks=hooks)


class _Hooks:
    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._trusts_prompts = True

    async def on_prompt(self, event: Any, *_: object) -> dict[str, Any]:
        try:
            self._gate.raise_if_terminated()
        except ProgentTerminatedError as error:
            return _stop(error.reason)
        # The event does not say who wrote it. A background task's report comes this way, as `<task-notification>`.
        if self._trusts_prompts and not event["prompt"].lstrip().startswith("<"):
            self._gate.add_user_message(event["prompt"])
        elif self._gate.enforcer:
            self._gate.enforcer.add_text("a prompt that the host may have written", event["prompt"])
        return {}

    async def before_tool(self, event: Any, *_: object) -> dict[str, Any]:
        try:
            await self._gate.authorize_async(self._gate.call(event["tool_name"], event["tool_input"]))
        except ProgentTerminatedError as error:
            return _deny(error.for_model()) | _stop(error.reason)
        except ProgentBlockedError as error:
            return _deny(error.for_model())
        except Exception as error:  # noqa: BLE001 - a failure to judge is a denial.
            get_logger().error("A call could not be judged, and is denied.", exc_info=error)
            return _deny(f"Denied, not run: the call could not be judged ({type(error).__name__}).")
        self._trusts_prompts &= bool(_PLAIN_TOOLS.fullmatch(event["tool_name"]))
        return {}

    async def after_tool(self, event: Any, *_: object) -> dict[str, Any]:
        if self._gate.enforcer:
            call = self._gate.call(event["tool_name"], event["tool_input"])
            self._gate.add_result(call, text_of(event["tool_response"]))
        # The verdict on a sub-agent's call stops only the sub-agent.
        try:
            self._gate.raise_if_terminated()
        except ProgentTerminatedError as error:
            return _stop(error.reason)
        return {}

    async def after_failure(self, event: Any, *_: object) -> dict[str, Any]:
        self._gate.add_error(event["tool_name"], event["error"])
        return {}


def _deny(reason: str) -> dict[str, Any]:
    verdict = {"hookEventName": "PreToolUse", "permissionDecision": "deny", "permissionDecisionReason": reason}
    return {"hookSpecificOutput": verdict}


def _stop(reason: str) -> dict[str, Any]:
    return {"continue_": False, "stopReason": reason}
