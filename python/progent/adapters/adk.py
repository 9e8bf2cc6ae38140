"""Guards the tools of Google's Agent Development Kit."""

import inspect
from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any

from google.adk.plugins.base_plugin import BasePlugin
from google.adk.tools.function_tool import FunctionTool

from progent import _functions
from progent.adapters._gate import Call, Gate, in_tool, text_of
from progent.enforcer import Enforcer
from progent.exceptions import ProgentBlockedError, ProgentTerminatedError

# The permitted call that this task is running, with the context that ADK made for it.
_permitted = ContextVar[tuple[object, Call] | None]("permitted", default=None)


class ProgentPlugin(BasePlugin):
    """Judges the tool calls of every agent in an app, and gives the model a denial as `{"error": …}`. List it last.

    A terminate rule ends the run with ADK's `RuntimeError`, whose cause is the `ProgentTerminatedError`. Tools whose
    names match a glob in `exempt` are not judged.
    """

    def __init__(self, enforcer: Enforcer | None = None, *, exempt: Iterable[str] = ()) -> None:
        super().__init__(name="progent")
        self._gate = Gate(enforcer, exempt)

    async def on_user_message_callback(self, *, invocation_context: Any, user_message: Any) -> None:
        for part in user_message.parts or ():
            if part.text:
                self._gate.add_user_message(part.text)

    async def before_model_callback(self, *, callback_context: Any, llm_request: Any) -> None:
        self._gate.raise_if_terminated()

    async def before_tool_callback(
        self, *, tool: Any, tool_args: dict[str, Any], tool_context: Any
    ) -> dict[str, Any] | None:
        try:
            await self._gate.authorize_async(call := self._call(tool, tool_args))
        except ProgentTerminatedError:
            raise
        except ProgentBlockedError as error:
            return {"error": error.for_model()}
        # ADK runs each call in a task of its own, so these end with the call.
        _permitted.set((tool_context, call))
        in_tool.set(True)
        return None

    async def after_tool_callback(self, *, tool: Any, tool_args: Any, tool_context: Any, result: Any) -> None:
        context, call = _permitted.get() or (None, None)
        # ADK also comes here after a denial, and after an error that a callback has answered.
        if call is None or context is not tool_context:
            return
        fields = result if isinstance(result, dict) else {}
        if any(fields.get(it) for it in ("error", "isError", "is_error")) or fields.get("status") == "error":
            self._gate.add_error(call.tool, result)
        elif hasattr(tool, "raw_mcp_tool"):
            self._gate.add_result(call, text_of(fields.get("content") or result))
        else:
            # ADK puts a result that is no dict under this key.
            self._gate.add_result(call, fields["result"] if fields.keys() == {"result"} else result)

    async def on_tool_error_callback(self, *, tool: Any, tool_args: Any, tool_context: Any, error: Exception) -> None:
        _permitted.set(None)
        self._gate.add_error(tool.name, error)

    def _call(self, tool: Any, args: dict[str, Any]) -> Call:
        if not isinstance(tool, FunctionTool):
            return self._gate.call(tool.name, args, _declared_schema(tool))
        # ADK builds models from the arguments in this way, after the callbacks. It passes other values on unchecked.
        args = tool._preprocess_args(dict(args))
        declared = inspect.signature(tool.func).parameters.values()
        named = [it for it in declared if it.kind not in (it.VAR_POSITIONAL, it.VAR_KEYWORD)]
        if len(named) < len(declared):
            # It wraps a tool of another library, whose arguments only the declaration gives.
            return self._gate.call(tool.name, args, _declared_schema(tool))
        named = [it for it in named if it.name not in tool._ignore_params]
        typed = _functions.parameters(tool.func, tool.name)["properties"]
        given = {it.name: args[it.name] for it in named if it.name in args}
        call = self._gate.call(tool.name, given, {"properties": {it.name: typed[it.name] for it in named}})
        defaults = {it.name: it.default for it in named if it.default is not it.empty}
        return Call(tool.name, defaults | call.args, call.parameters)


def _declared_schema(tool: Any) -> dict[str, Any] | None:
    if served := getattr(tool, "raw_mcp_tool", None):
        return dict(served.model_dump(by_alias=True)["inputSchema"])
    declaration = tool._get_declaration()
    if declaration is None or (declaration.parameters_json_schema or declaration.parameters) is None:
        return None
    schema = declaration.parameters_json_schema
    return dict(schema or declaration.parameters.json_schema.model_dump(mode="json", by_alias=True, exclude_none=True))
