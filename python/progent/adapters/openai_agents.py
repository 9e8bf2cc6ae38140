"""Guards the tools of the OpenAI Agents SDK, with its tool guardrails."""

import copy
import inspect
import json
from collections.abc import Iterable
from typing import Any, TypeVar

from agents import (
    Agent,
    AgentsException,
    FunctionTool,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrail,
    ToolOutputGuardrail,
)
from agents import tool as tools

from progent.adapters._gate import Gate, in_tool, text_of
from progent.enforcer import Enforcer
from progent.exceptions import ProgentBlockedError, ProgentTerminatedError

A = TypeVar("A")


class _Terminated(ProgentTerminatedError, AgentsException):
    """The runner would turn any exception but its own into a `UserError`."""


def secure_agent(agent: A, enforcer: Enforcer | None = None, *, exempt: Iterable[str] = ()) -> A:
    """Changes the agent, and each that it hands off to or uses as a tool, so that their tool calls are judged.

    The model gets a denial as the tool's result, and a terminate rule raises `ProgentTerminatedError`. Tools whose
    names match a glob in `exempt` are not judged. Any other tool that is no function or MCP tool raises `TypeError`.
    """
    _Guard(Gate(enforcer, exempt)).secure(agent)
    return agent


class _Guard:
    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        # The `usage` of the latest run whose input has been taken in. A run has one such object throughout.
        self._run: object = None

    def secure(self, agent: Any) -> None:
        if not isinstance(agent, Agent):
            raise TypeError(f"expected an Agent, and not {type(agent).__name__}")
        if earlier := getattr(agent, "_progent_gate", None):
            if earlier.enforcer is not self._gate.enforcer:
                raise ValueError(
                    f"the agent {agent.name!r} has another enforcer; make new agents for each conversation"
                )
            return
        unguarded: Any = type(agent)

        async def get_all_tools(this: Any, *args: Any, **kwargs: Any) -> list[Any]:
            # The runner asks on every turn, so this covers MCP tools and whatever was added since.
            self._gate.raise_if_terminated()
            self._secure_others(this)
            return [self._guarded(tool) for tool in await unguarded.get_all_tools(this, *args, **kwargs)]

        for tool in agent.tools:
            self._require_judgeable(tool)
        # With a class of its own, the agent's clones are guarded too.
        members = {"get_all_tools": get_all_tools, "_progent_gate": self._gate}
        agent.__class__ = type(unguarded.__name__, (unguarded,), members)
        self._secure_others(agent)

    def _secure_others(self, agent: Any) -> None:
        for tool in agent.tools:
            if inner := getattr(tool, "_agent_instance", None):
                self.secure(inner)
        for handoff in agent.handoffs:
            if isinstance(handoff, Agent):
                self.secure(handoff)
            elif getattr(handoff.on_invoke_handoff, "_progent_guard", None) is not self:
                handoff.on_invoke_handoff = self._securing(handoff.on_invoke_handoff)
        for server in agent.mcp_servers:
            _mark_errors_of(server)

    def _securing(self, invoke: Any) -> Any:
        """A hand-off may choose its agent only when it is made."""

        async def invoke_and_secure(*args: Any) -> Any:
            self.secure(agent := await invoke(*args))
            return agent

        vars(invoke_and_secure)["_progent_guard"] = self
        return invoke_and_secure

    def _require_judgeable(self, tool: Any) -> None:
        if not isinstance(tool, FunctionTool) and not self._gate.is_exempt(tool.name):
            raise TypeError(
                f"calls of a {type(tool).__name__} cannot be judged; remove it, or pass exempt=[{tool.name!r}]"
            )

    def _guarded(self, tool: Any) -> Any:
        self._require_judgeable(tool)
        if not isinstance(tool, FunctionTool):
            return tool

        async def judge(data: Any) -> Any:
            return await self._judge(tool, data.context)

        guarded = copy.copy(tool)
        guarded.tool_input_guardrails = [*(tool.tool_input_guardrails or ()), ToolInputGuardrail(judge, "progent")]
        guarded.tool_output_guardrails = [
            *(tool.tool_output_guardrails or ()),
            ToolOutputGuardrail(self._note, "progent"),
        ]
        if (explain := tools.resolve_function_tool_failure_error_function(tool)) not in (
            None,
            tools.default_tool_error_function,
        ):
            tools.set_function_tool_failure_error_function(guarded, _marking_failure(explain))
        return guarded

    async def _judge(self, tool: Any, context: Any) -> Any:
        self._add_user_messages(context)
        try:
            args = json.loads(context.tool_arguments or "{}")
        except ValueError:
            args = None
        try:
            call = self._gate.call(tool.qualified_name, args, tool.params_json_schema)
            await self._gate.authorize_async(call)
        except ProgentTerminatedError as error:
            raise _Terminated(error.tool_name, error.arguments, error.reason) from None
        except ProgentBlockedError as error:
            return ToolGuardrailFunctionOutput.reject_content(error.for_model())
        context._progent_call = call
        # The runner gives each call a task of its own, so this ends with the call.
        in_tool.set(True)
        return ToolGuardrailFunctionOutput.allow()

    def _note(self, data: Any) -> Any:
        context = data.context
        # A call that was resumed after a sub-agent's pause has a new context.
        call = getattr(context, "_progent_call", None)
        if call is None or any(getattr(context, it, False) for it in (_FAILED, tools._DEFAULT_FAILURE_HANDLED_ATTR)):
            self._gate.add_error(context.tool_name, text_of(data.output))
        else:
            self._gate.add_result(call, text_of(data.output))
        return ToolGuardrailFunctionOutput.allow()

    def _add_user_messages(self, context: Any) -> None:
        if in_tool.get() or context.usage is self._run:
            return
        self._run = context.usage
        for item in context.turn_input:
            if item.get("role") == "user" and isinstance(text := text_of(item["content"]), str):
                self._gate.add_user_message(text)


# Errors reach an output guardrail as ordinary results, so their contexts are marked with this attribute.
_FAILED = "_progent_failed"


def _marking_failure(explain: Any) -> Any:
    def mark_and_explain(context: Any, error: Exception) -> Any:
        setattr(context, _FAILED, True)
        return explain(context, error)

    return mark_and_explain


def _mark_errors_of(server: Any) -> None:
    """Only a server's extractor of custom data is told whether a result is an error."""
    extract = getattr(server, "custom_data_extractor", None)
    if hasattr(extract, _FAILED):
        return

    async def mark_and_extract(result: Any) -> Any:
        setattr(result.run_context, _FAILED, result.is_error)
        data = extract(result) if extract else None
        return await data if inspect.isawaitable(data) else data

    setattr(mark_and_extract, _FAILED, True)
    server.custom_data_extractor = mark_and_extract
