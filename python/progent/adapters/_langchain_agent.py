"""The middleware for LangChain's `create_agent`."""

from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from langchain.agents.middleware import AgentMiddleware
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_core.utils.function_calling import convert_to_openai_function

from progent.adapters._gate import Call, Gate, in_tool
from progent.adapters._langchain_tools import ToolGuard, add_result, is_stock
from progent.enforcer import Enforcer
from progent.exceptions import ProgentBlockedError, ProgentTerminatedError


class ProgentMiddleware(AgentMiddleware):
    """Judges each tool call of an agent, and gives the model a denial as a `ToolMessage`. List it last.

    A terminate rule raises `ProgentTerminatedError`. Tools whose names match a glob in `exempt` are not judged.
    """

    def __init__(self, enforcer: Enforcer | None = None, *, exempt: Iterable[str] = ()) -> None:
        super().__init__()
        self._gate = Gate(enforcer, exempt)

    def before_agent(self, state: Any, runtime: Any) -> None:
        # Earlier ones were taken in on their own turn, or are summaries that a model wrote.
        for message in state["messages"][-1:]:
            if isinstance(message, HumanMessage):
                self._gate.add_user_message(message.text)

    def wrap_model_call(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        self._gate.raise_if_terminated()
        return handler(request)

    async def awrap_model_call(self, request: Any, handler: Callable[[Any], Awaitable[Any]]) -> Any:
        self._gate.raise_if_terminated()
        return await handler(request)

    def wrap_tool_call(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        try:
            if guarded := self._guarded(request):
                return handler(guarded)
            self._gate.authorize(call := self._call(request))
            with _in_tool():
                add_result(self._gate, call, result := handler(request))
            return result
        except ProgentBlockedError as error:
            return _denial(request, error)

    async def awrap_tool_call(self, request: Any, handler: Callable[[Any], Awaitable[Any]]) -> Any:
        try:
            if guarded := self._guarded(request):
                return await handler(guarded)
            await self._gate.authorize_async(call := self._call(request))
            with _in_tool():
                add_result(self._gate, call, result := await handler(request))
            return result
        except ProgentBlockedError as error:
            return _denial(request, error)

    def _guarded(self, request: Any) -> Any:
        """The request with a guarded copy of its tool, or None if the call might not go through the tool's function."""
        tool = request.tool
        if tool is None or not all(is_stock(tool, it) for it in ("invoke", "ainvoke", "run", "arun")):
            return None
        # Other agents may share the tool, under other enforcers.
        copy = tool.model_copy()
        ToolGuard(tool, self._gate).install(copy)
        return request.override(tool=copy)

    def _call(self, request: Any) -> Call:
        schema = convert_to_openai_function(request.tool)["parameters"] if request.tool else None
        return self._gate.call(request.tool_call["name"], request.tool_call["args"], schema)


@contextmanager
def _in_tool() -> Iterator[None]:
    token = in_tool.set(True)
    try:
        yield
    finally:
        in_tool.reset(token)


def _denial(request: Any, error: ProgentBlockedError) -> ToolMessage:
    if isinstance(error, ProgentTerminatedError):
        raise error
    call = request.tool_call
    return ToolMessage(error.for_model(), tool_call_id=call["id"], name=call["name"], status="error")
